"""Models that put any loss with any penalty, and the objectives that they claim."""

from dataclasses import replace

import numpy as np
from scipy import special

import jaxlin as jl
from jaxlin import losses, penalties
from tests.fuzz.basis import FACTORED
from tests.fuzz.features import pick
from tests.fuzz.goal import Shaped, side_by_side

#: name -> odds, family of target.
MODELS = {
    "CoxRegressor": (8, "times"),
    "NegativeBinomialRegressor": (6, "spread counts"),
    "GroupLasso": (4, "real"),
    "MultiTaskLasso": (2, "real"),
    "MultiTaskElasticNet": (1, "real"),
    "GeneralRegressor": (7, None),
    "GeneralClassifier": (4, "labels"),
}
#: loss -> the goal's name for it, its setting, and the family of target.
LOSSES = {
    losses.Squared(): ("squared", 0, "real"),
    losses.Huber(1.0): ("fixed_huber", 1.0, "real"),
    losses.Quantile(0.3): ("quantile", 0.3, "real"),
    losses.Poisson(): ("tweedie", 1, "counts"),
    losses.Gamma(): ("tweedie", 2, "amounts"),
    losses.NegativeBinomial(0.5): ("negative_binomial", 0.5, "spread counts"),
    losses.Cox(): ("cox", "efron", "times"),
    None: ("logistic", 0, "labels"),
    losses.SquaredHinge(): ("squared_hinge", 0, "labels"),
    losses.Hinge(): ("hinge", 0, "labels"),
}
_PENALTIES = {"Group": 4, "Quadratic": 2, "MCP": 2, "SCAD": 1, "ElasticNet": 1}


def choose(rng):
    """As `models.choose`."""
    name = pick(rng, {name: odds for name, (odds, _) in MODELS.items()})
    family, params, count = MODELS[name][1], {}, 1
    if name.startswith("General"):
        labels = family == "labels"
        fits = [key for key, row in LOSSES.items() if (row[2] == "labels") == labels]
        params["loss"] = loss = pick(rng, fits + fits[:1])
        family, count = LOSSES[loss][2], 1 + labels + (loss is None) * rng.integers(2)
    elif name.startswith("Multi") or (name == "GroupLasso" and rng.random() < 0.2):
        count = pick(rng, [2, 2, 3])
    elif name == "CoxRegressor":
        params["ties"] = pick(rng, ["efron", "breslow"])
    elif name == "NegativeBinomialRegressor":
        params["dispersion"] = pick(rng, [None, None, None, 1e-6, 0.3, 20.0])
    return name, params, family, int(count)


def largest(name, family, count, size):
    """The most rows and columns that the challenger can take for such a model."""
    joint = name in MODELS and name not in ("CoxRegressor", "NegativeBinomialRegressor")
    columns = FACTORED // count - 12 if joint else 10**6
    if family == "times":
        return 160 if size == "small" else 500, columns
    return 4000 if joint else 10**6, columns


def _draw_groups(rng, p):
    return pick(
        rng, [np.arange(p) // pick(rng, [2, 5]), rng.integers(0, 1 + p // 3, p)]
    )


def own_parameters(rng, name, p):
    if name == "GroupLasso":
        return {"groups": _draw_groups(rng, p)}
    if not name.startswith("General"):
        return {}
    kind = pick(rng, _PENALTIES)
    steps = np.diff(np.eye(p), axis=0)
    root = pick(
        rng, [steps, rng.normal(size=(p + 2, p)), np.vstack([steps, np.eye(p)])]
    )
    arguments = {
        "Group": [_draw_groups(rng, p)],
        "Quadratic": [root.T @ root],
        "MCP": [pick(rng, [1.5, 3.0, 30.0])],
        "SCAD": [3.7],
        "ElasticNet": [0.5],
    }
    return {"penalty": getattr(penalties, kind)(1.0, *arguments[kind])}


def loss_and_penalty(name, params):
    """As `reading`'s, for the part of the penalty that is an elastic net."""
    alpha, ratio = params["alpha"], params.get("l1_ratio", 1.0)
    if name == "CoxRegressor":
        return "cox", params["ties"], alpha, ratio
    if name == "NegativeBinomialRegressor":
        return "negative_binomial", params["dispersion"], alpha, ratio
    if not name.startswith("General"):
        return "squared", 0, alpha * (1 - ratio), 0.0
    loss, penalty = LOSSES[params["loss"]][:2], params["penalty"]
    joint = isinstance(penalty, penalties.Group | penalties.Quadratic)
    return *loss, 0.0 if joint else alpha, getattr(penalty, "l1_ratio", 1.0)


def completed(name, params, goals, units):
    """The goals with the rest of their penalty. `units` multiply the coefficients."""
    penalty, alpha, first = params.get("penalty"), params["alpha"], goals[0]
    units = np.append(units, np.ones(int(first.intercept)))[:, None]
    p = len(units) - first.intercept
    if isinstance(penalty, penalties.Quadratic):
        values, vectors = np.linalg.eigh(penalty.matrix)
        kept = values > 1e-12 * values[-1]
        root = np.sqrt(alpha * values[kept, None]) * vectors.T[kept]
        root = np.pad(root, [(0, 0), (0, int(first.intercept))]) * units.T
        return [Shaped(**vars(first), root=root)]
    if isinstance(penalty, penalties.MCP | penalties.SCAD):
        # A stationary point minimises the lasso that has the penalty's slopes there.
        size = np.append(abs(params["fitted"]), [0] * first.intercept)[:, None] * units
        gamma = penalty.gamma
        slope = alpha - size / gamma
        if isinstance(penalty, penalties.SCAD):
            slope = (gamma * alpha - size) / (gamma - 1)
        l1 = np.clip(slope, 0, alpha) * units * (first.l1 > 0)
        return [replace(first, l1=l1)]
    if name.startswith("Multi"):
        groups, alpha = np.arange(p), alpha * params.get("l1_ratio", 1.0)
    elif name == "GroupLasso" or isinstance(penalty, penalties.Group):
        groups = params["groups"] if penalty is None else penalty.groups
    else:
        return goals
    _, labels, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    reach = units * np.append(np.sqrt(sizes)[labels], [0] * first.intercept)[:, None]
    labels = np.append(labels, np.full(int(first.intercept), -1))
    return [side_by_side(goals, alpha, labels, reach)] if alpha else goals


def dispersion_gain(goal, theta, rival):
    """What another dispersion gains, and the size of that likelihood. `rival` refits θ."""
    y, own = goal.y, goal.setting

    def value(a, theta):
        """And its rounding error."""
        z = goal.predict(theta)[:, 0]
        terms = [special.gammaln(y + 1), -y * z, np.exp(z)]
        if a:
            terms[2] = (y + 1 / a) * np.log1p(a * np.exp(z))
            terms += [
                special.gammaln(1 / a) - y * np.log(a),
                -special.gammaln(y + 1 / a),
            ]
        noise = 1e-14 * sum(map(abs, terms)) @ goal.share
        return sum(terms) @ goal.share + goal.penalties(theta).sum(), noise

    mine, noise = value(own, theta)
    others = [(a, theta) for a in own * np.array([0.5, 0.97, 0.997, 1.003, 1.03, 2])]
    others += [(a, theta) for a in np.logspace(-5, 2, 8)]
    for a in 0.0, own / 5, 5 * own + 0.3:
        others.append((a, rival(replace(goal, setting=a), theta)))
    gains = [mine - noise - sum(value(*other)) for other in others]
    return float(np.nanmax(gains) / (abs(mine) + 1e-300))


def is_logged(model):
    """Whether it predicts exp(x·w + b)."""
    loss = getattr(model, "loss", None)
    own = isinstance(loss, losses.Poisson | losses.Gamma | losses.NegativeBinomial)
    return own or isinstance(model, jl.NegativeBinomialRegressor)
