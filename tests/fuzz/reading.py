"""The objectives that an estimator's documentation claims, and its answers to them."""

import numpy as np
from scipy import sparse

from tests.fuzz import composed
from tests.fuzz.basis import dense
from tests.fuzz.goal import Goal


def plain_model(model):
    """The kind and parameters of the single fit that `model` stands for."""
    name = type(model).__name__
    if name == "Incremental":
        return plain_model(model.estimator)
    params = model.get_params()
    if name in composed.MODELS and hasattr(model, "coef_"):
        params["dispersion"] = getattr(model, "dispersion_", None)
        params["fitted"] = model.coef_
    if name.endswith("CV"):
        name, params["alpha"] = name[:-2], model.alpha_
        params["l1_ratio"] = np.ravel(getattr(model, "l1_ratio_", 0))[0]
    return name, params


def _loss_and_penalty(name, params, total):
    """The loss, its setting, the strength beside the mean loss, and the L1 share."""
    alpha, ratio = params.get("alpha"), params.get("l1_ratio") or 0.0
    if name in composed.MODELS:
        return composed.loss_and_penalty(name, params)
    if name == "LinearRegression":
        return "squared", 0, 0.0, 0.0
    if name.startswith("Ridge"):
        return "squared", 0, np.asarray(alpha) / total, 0.0
    if name in ("Lasso", "ElasticNet"):
        return "squared", 0, alpha, 1.0 if name == "Lasso" else ratio
    if name == "HuberRegressor":
        return "huber", params["epsilon"], 2 * alpha / total, 0.0
    if name == "QuantileRegressor":
        return "quantile", params["quantile"], alpha, ratio
    if name == "LogisticRegression":
        alpha = 1 / (params.get("C") or 1) if alpha is None else alpha
        ratio = {"l1": 1.0, "l2": 0.0}.get(params["penalty"], ratio)
        return "logistic", 0, 0.0 if params["penalty"] is None else alpha / total, ratio
    if name.startswith("LinearSV"):
        loss = params["loss"].removesuffix("_insensitive")
        ratio = float(params.get("penalty") == "l1")
        return loss, params.get("epsilon", 0), 1 / (params["C"] * total), ratio
    power = params.get("power", 1 if name == "PoissonRegressor" else 2)
    if power == 0:
        return "squared", 0, alpha, ratio
    additive = params.get("link") == "identity"
    return "additive_poisson" if additive else "tweedie", power, alpha, ratio


def _targets(name, params, y):
    """One target for each separate fit, and the number of outputs in each."""
    name = "LogisticRegression" if name == "GeneralClassifier" else name
    if name not in ("LogisticRegression", "LinearSVC", "RidgeClassifier"):
        return list(np.reshape(y, (len(y), -1)).T.astype(float)), 1
    classes, codes = np.unique(y, return_inverse=True)
    count = len(classes)
    one_vs_rest = params.get("multi_class") == "ovr" or _ties_intercept(name, params)
    if name == "LogisticRegression" and count > 2 and not one_vs_rest:
        return [codes * 1.0], count
    each = [1.0 * (codes == k) for k in (range(count) if count > 2 else [1])]
    return [2 * t - 1 for t in each] if name == "RidgeClassifier" else each, 1


def _ties_intercept(name, params):
    return name.startswith("LinearSV") or params.get("solver") == "liblinear"


def _row_weights(params, y, weight):
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, float)
    chosen = params.get("class_weight")
    if chosen is None:
        return weight
    classes, codes = np.unique(y, return_inverse=True)
    if chosen == "balanced":
        return (
            weight * (weight.sum() / len(classes) / np.bincount(codes, weight))[codes]
        )
    return weight * np.array([chosen[label] for label in classes.tolist()])[codes]


def design_of(X, intercept):
    n, p = X.shape
    filled = X.nnz if sparse.issparse(X) else np.count_nonzero(X)
    ones = np.ones((n, int(intercept)))
    if p > 100 and filled < 0.1 * n * p:
        return sparse.hstack([sparse.csr_array(X), sparse.csr_array(ones)], "csr")
    return np.hstack([X.toarray() if sparse.issparse(X) else X, ones])


def goals(name, params, X, y, sample_weight=None, offset=None):
    """One goal for each target or one-vs-rest class, without the rows of no weight."""
    weight = _row_weights(params, y, sample_weight)
    rows, p = np.flatnonzero(weight), X.shape[1]
    loss, setting, strength, ratio = _loss_and_penalty(name, params, weight.sum())
    # Cox's loss ignores an intercept, which lets the challenger centre the columns.
    intercept = bool(params["fit_intercept"]) or loss == "cox"
    targets, outputs = ([y], 1) if loss == "cox" else _targets(name, params, y)
    units = (
        _deviations(X[rows], weight[rows]) if params.get("standardize") else np.ones(p)
    )
    offset = np.zeros(len(y)) if offset is None else offset
    offset = np.broadcast_to(
        offset.reshape(len(y), -1), (len(y), len(targets) * outputs)
    )

    def per_unknown(features, last):
        return np.append(np.broadcast_to(features, p), [last] * intercept)[:, None]

    factor = 1.0 if params.get("penalty_factor") is None else params["penalty_factor"]
    tied = 1 / params["intercept_scaling"] if _ties_intercept(name, params) else 0.0
    lower, upper = params.get("bounds") or (None, None)
    lower, upper = (
        -np.inf if lower is None else lower,
        np.inf if upper is None else upper,
    )
    lower = np.maximum(lower, 0) if params.get("positive") else lower
    design = design_of(X[rows], intercept)
    found = [
        Goal(
            design,
            target[rows],
            weight[rows] / weight.sum(),
            offset[rows, k : k + outputs],
            "multinomial" if outputs > 1 else loss,
            setting,
            alpha * ratio * per_unknown(factor * units, tied),
            alpha * (1 - ratio) * per_unknown(factor * units**2, tied**2),
            per_unknown(lower, -np.inf),
            per_unknown(upper, np.inf),
            intercept,
        )
        for k, target in enumerate(targets)
        for alpha in [np.broadcast_to(strength, len(targets))[k]]
    ]
    return (
        composed.completed(name, params, found, units)
        if name in composed.MODELS
        else found
    )


def _deviations(X, weight):
    X = dense(X).astype(np.longdouble)
    X = X - X[0]
    X -= weight @ X / weight.sum()
    deviations = np.sqrt(weight @ X**2 / weight.sum()).astype(float)
    return np.where(deviations > 0, deviations, 1)


def answers(model, goals):
    """The fitted θ for each goal."""
    theta = np.atleast_2d(np.asarray(model.coef_, float))
    first, intercept = goals[0], np.broadcast_to(model.intercept_, len(theta))
    if first.loss == "cox":
        intercept = -np.median(first.design[:, : theta.size] @ theta.T, axis=0)
    if sum(goal.origin().size for goal in goals) > theta.size:
        theta = np.column_stack([theta, intercept])
    if len(goals) == first.offset.shape[1] == 1:  # several targets may be side by side
        theta = theta.reshape(1, -1)
    return np.split(theta.T, len(goals), axis=1)
