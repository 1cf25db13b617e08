"""Estimators and their options."""

import numpy as np

import jaxlin as jl
from tests.fuzz import composed
from tests.fuzz.features import pick

#: name -> odds, family of target.
_MODELS = {
    "LinearRegression": (10, "real"),
    "Ridge": (6, "real"),
    "Lasso": (7, "real"),
    "ElasticNet": (5, "real"),
    "LinearSVR": (5, "real"),
    "HuberRegressor": (6, "real"),
    "QuantileRegressor": (6, "real"),
    "RidgeCV": (2, "real"),
    "LassoCV": (1.5, "real"),
    "ElasticNetCV": (1, "real"),
    "Incremental": (3, "real"),
    "RidgeClassifier": (2, "labels"),
    "LogisticRegression": (18, "labels"),
    "LogisticRegressionCV": (1.5, "labels"),
    "LinearSVC": (9, "labels"),
    "PoissonRegressor": (7, "counts"),
    "GammaRegressor": (3, "amounts"),
    "TweedieRegressor": (5, None),
}
_SOLVERS = {
    "svd": 2, "cholesky": 2, "sparse_cg": 2, "lsqr": 2, "newton-cg": 3,
    "newton-cholesky": 3, "lbfgs": 0.5, "sag": 0.2, "saga": 0.3,
}  # fmt: skip
_JOINT = "GroupLasso", "MultiTaskLasso", "GeneralRegressor", "GeneralClassifier"
_LEAST_SQUARES = "LinearRegression", "Ridge", "Lasso", "ElasticNet"


def choose(rng):
    """A name, the parameters that y must suit, y's family, and its classes or targets."""
    name = pick(rng, {name: odds for name, (odds, _) in _MODELS.items()})
    family, params = _MODELS[name][1], {}
    if name == "TweedieRegressor":
        power = pick(rng, {0: 1, 1: 1, 1.2: 1, 1.5: 4, 1.9: 1, 3: 1})
        params = {"power": power} | ({"link": "identity"} if power == 1 else {})
        family = "real" if power == 0 else "counts" if power < 2 else "amounts"
    if family == "labels":
        return name, params, family, pick(rng, {2: 6, 3: 3, 4: 0.7})
    several = name in (*_LEAST_SQUARES, "Incremental") and rng.random() < 0.12
    return name, params, family, 2 if several else 1


def draw_strength(rng):
    return float(f"{10 ** rng.uniform(*pick(rng, {(-4, 0.5): 3, (-9, 3): 1})):.2g}")


def _strengths(rng):
    top = draw_strength(rng)
    return [float(f"{top * step:.2g}") for step in (10, 1, pick(rng, [0.3, 0.01]))]


def _logistic(rng, name):
    params = pick(rng, [{}, {}, {}, {"solver": "liblinear"}, {"multi_class": "ovr"}])
    ratio = pick(rng, {0: 4, 1: 3, 0.5: 1.5})
    if name.endswith("CV"):
        Cs = [100 * strength for strength in _strengths(rng)]
        return params | {"Cs": Cs, "l1_ratios": [ratio], "use_legacy_attributes": False}
    if rng.random() < 0.28:
        return params | {"penalty": None}
    return params | {"C": float(f"{0.01 / draw_strength(rng):.2g}"), "l1_ratio": ratio}


def _own_parameters(rng, name, count):
    alpha, ratio = draw_strength(rng), pick(rng, [0.1, 0.5, 0.95])
    C, maybe = float(f"{0.01 / alpha:.2g}"), pick(rng, {alpha: 3, 0: 2})
    if name.startswith("Logistic"):
        return _logistic(rng, name)
    if name == "Ridge" and count > 1 and rng.random() < 0.5:
        return {"alpha": np.array([alpha, draw_strength(rng)])}
    return {
        "LinearRegression": {},
        "Ridge": {"alpha": pick(rng, {100 * alpha: 9, 0: 1})},
        "RidgeClassifier": {"alpha": 100 * alpha},
        "Lasso": {"alpha": alpha},
        "ElasticNet": {"alpha": alpha, "l1_ratio": ratio},
        "MultiTaskElasticNet": {"alpha": alpha, "l1_ratio": ratio},
        **dict.fromkeys(_JOINT, {"alpha": alpha}),
        "RidgeCV": {"alphas": _strengths(rng)},
        "LassoCV": {"alphas": pick(rng, [6, _strengths(rng)])},
        "ElasticNetCV": {"alphas": pick(rng, [6, _strengths(rng)]), "l1_ratio": ratio},
        "LinearSVC": {
            "C": C,
            "penalty": pick(rng, ["l2", "l2", "l1"]),
            "loss": pick(rng, ["hinge", "squared_hinge"]),
        },
        "LinearSVR": {
            "C": C,
            "epsilon": pick(rng, [0, 0.1, 1]),
            "loss": pick(rng, ["epsilon_insensitive", "squared_epsilon_insensitive"]),
        },
        "HuberRegressor": {
            "alpha": maybe,
            "epsilon": pick(rng, [1.05, 1.35, 1.35, 2.5]),
        },
        "QuantileRegressor": {
            "alpha": maybe,
            "quantile": pick(rng, [0.5, 0.5, 0.1, 0.8, 0.99]),
            "l1_ratio": pick(rng, [1, 1, 0, ratio]),
        },
    }.get(name, {"alpha": maybe, "l1_ratio": pick(rng, [0, 0, 1, ratio])})


def draw_bounds(rng, p):
    """Exact in float32, and now and then without room for zero."""
    lower = rng.choice([-np.inf, -1, 0], p)
    upper = rng.choice([np.inf, 0.5, 4], p)
    away = np.where(np.arange(p) == rng.integers(p), 2.0**-30, lower)
    return pick(
        rng, [(0, None), (-0.25, 0.5), (None, 0), (lower, upper), (away, upper)]
    )


def _shared_options(rng, known, params, y, p):
    options = {
        "fit_intercept": (0.15 * ("link" not in params), False),
        "bounds": (0.12 * ("store_cv_results" not in params), draw_bounds(rng, p)),
        "penalty_factor": (0.15, rng.choice([0, 1, 1, 1, 0.01, 30], p)),
        "solver": (0.06 * ("quantile" not in known), pick(rng, _SOLVERS)),
        "dtype": (0.03, "float32"),
        "warm_start": (0.1, True),
        "positive": (0.12, True),
        "intercept_scaling": (0.15, pick(rng, [0.1, 10, 1000])),
    }
    if "class_weight" in known and "cv" not in known:
        classes = np.unique(y).tolist()
        softmax = "l1_ratio" in known and not {"solver", "multi_class"} & set(params)
        uneven = dict(zip(classes, [0.2, 1, 5, 2], strict=False))
        if len(classes) == 2 or softmax:
            options["class_weight"] = 0.12, pick(rng, ["balanced", uneven])
    chosen = {
        key: value
        for key, (odds, value) in options.items()
        if rng.random() < odds and key in known
    }
    if "positive" in chosen:
        chosen.pop("bounds", None)
    return chosen


def build(rng, name, params, count, y, p):
    if name == "Incremental":
        inner = build(rng, pick(rng, _LEAST_SQUARES), {}, count, y, p)
        return jl.Incremental(inner.set_params(dtype="float64"))
    kind = getattr(jl, name)
    params = params | _own_parameters(rng, name, count)
    params |= composed.own_parameters(rng, name, p)
    if name in (*_JOINT, "MultiTaskElasticNet"):
        params["penalty_factor"] = None
    if (
        isinstance(params.get("penalty"), jl.penalties.MCP | jl.penalties.SCAD)
        and count > 2
    ):
        params["penalty"] = jl.penalties.Group(1.0, np.arange(p))
    if name == "RidgeCV":
        by_folds = {"cv": 3, "scoring": "neg_mean_squared_error"}
        params |= pick(rng, [by_folds, {"store_cv_results": True}])
    elif name.endswith("CV"):
        params["cv"] = 3
    return kind(**_shared_options(rng, kind().get_params(), params, y, p) | params)


def grid(rng, estimator):
    """The values to sweep over, or None for a single fit."""
    params = estimator.get_params(deep=False)
    name = "C" if params.get("C") else "alpha"
    value = params.get(name)
    if rng.random() > 0.09 or value is None or np.ndim(value):
        return None
    steps = rng.permutation([100, 10, 1, 0.1, 0.01])[: rng.integers(2, 5)]
    values = [float(f"{(value or 1e-3) * step:.2g}") for step in steps]
    return {name: values + [0.0] * (value == 0)}
