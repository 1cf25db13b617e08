"""An optimality check in plain NumPy and SciPy that shares no code with the package.

A point is optimal if some subgradient of the objective is zero. This finds the smallest
one by bounded least squares, in a metric that whitens the columns, so that neither their
units nor their correlations can hide a violation.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

EPS = np.finfo(float).eps


class Objective(NamedTuple):
    """mean(loss) + l1·|w| + ½·l2·w², with `tied` of that on the intercept."""

    loss: str
    setting: float = 0.0
    l1: object = 0.0
    l2: object = 0.0
    lower: object = -np.inf
    upper: object = np.inf
    tied: float = 0.0
    intercept: bool = True


def row_loss(name, a, z, y):
    if name == "multinomial":
        return special.logsumexp(z, axis=1) - z[np.arange(len(y)), y.astype(int)]
    r, sign = y - z, 2 * y - 1
    short = 1 - sign * z
    return {
        "squared": lambda: r**2 / 2,
        "huber": lambda: np.where(abs(r) <= a, r**2 / 2, a * abs(r) - a**2 / 2),
        "epsilon": lambda: np.maximum(abs(r) - a, 0),
        "squared_epsilon": lambda: np.maximum(abs(r) - a, 0) ** 2,
        "quantile": lambda: np.maximum(a * r, (a - 1) * r),
        "logistic": lambda: np.logaddexp(0, -sign * z),
        "hinge": lambda: np.maximum(short, 0),
        "perceptron": lambda: np.maximum(short - 1, 0),
        "squared_hinge": lambda: np.maximum(short, 0) ** 2,
        "modified_huber": lambda: np.where(
            short > 2, 4 * (short - 1), np.maximum(short, 0) ** 2
        ),
        "poisson": lambda: np.exp(z) - y - y * z + special.xlogy(y, y),
        "gamma": lambda: z - np.log(y) + y * np.exp(-z) - 1,
        "tweedie": lambda: (
            y ** (2 - a) / ((1 - a) * (2 - a))
            - y * np.exp((1 - a) * z) / (1 - a)
            + np.exp((2 - a) * z) / (2 - a)
        ),
    }[name]()


def row_slope(name, a, z, y):
    if name == "multinomial":
        return special.softmax(z, axis=1) - np.eye(z.shape[1])[y.astype(int)]
    r, sign = y - z, 2 * y - 1
    short = 1 - sign * z
    return {
        "squared": lambda: -r,
        "huber": lambda: -np.clip(r, -a, a),
        "epsilon": lambda: -np.sign(r) * (abs(r) > a),
        "squared_epsilon": lambda: -2 * np.sign(r) * np.maximum(abs(r) - a, 0),
        "quantile": lambda: np.where(r > 0, -a, 1 - a),
        "logistic": lambda: -sign * special.expit(-sign * z),
        "hinge": lambda: -sign * (short > 0),
        "perceptron": lambda: -sign * (short > 1),
        "squared_hinge": lambda: -2 * sign * np.maximum(short, 0),
        "modified_huber": lambda: -2 * sign * np.clip(short, 0, 2),
        "poisson": lambda: np.exp(z) - y,
        "gamma": lambda: 1 - y * np.exp(-z),
        "tweedie": lambda: np.exp((2 - a) * z) - y * np.exp((1 - a) * z),
    }[name]()


def _unknowns(goal, X, coef, intercept):
    """The design, the unknowns, and the penalty's numbers for each of them."""
    p = X.shape[1]
    theta = np.asarray(coef, float).reshape(p, -1)
    terms = [np.broadcast_to(t, p) for t in (goal.l1, goal.l2, goal.lower, goal.upper)]
    if goal.intercept:
        X = np.column_stack([X, np.ones(len(X))])
        theta = np.vstack([theta, np.reshape(intercept, (1, -1))])
        last = goal.tied * terms[0].mean(), goal.tied * terms[1].mean(), -np.inf, np.inf
        terms = [np.append(t, v) for t, v in zip(terms, last, strict=True)]
    return X, theta, *(t[:, None] for t in terms)


def _predict(goal, X, theta):
    z = (X.astype(np.longdouble) @ theta).astype(float)
    return z if goal.loss == "multinomial" else z[:, 0]


def _counted(X, y, weight):
    keep = slice(None) if weight is None else weight > 0
    return X[keep], y[keep], None if weight is None else weight[keep]


def value(goal, X, y, coef, intercept, weight=None):
    X, y, weight = _counted(X, y, weight)
    X, theta, l1, l2, _, _ = _unknowns(goal, X, coef, intercept)
    loss = row_loss(goal.loss, goal.setting, _predict(goal, X, theta), y)
    return (
        np.average(loss, weights=weight) + (l1 * abs(theta) + l2 * theta**2 / 2).sum()
    )


def violation(goal, X, y, coef, intercept, weight=None):
    """About the square root of the objective's relative distance from its minimum."""
    f = value(goal, X, y, coef, intercept, weight)
    X, y, weight = _counted(X, y, weight)
    X, theta, l1, l2, lower, upper = _unknowns(goal, X, coef, intercept)
    if ((theta < lower) | (theta > upper)).any():
        return np.inf
    share = np.full(len(y), 1 / len(y)) if weight is None else weight / weight.sum()
    z = _predict(goal, X, theta)
    # Slopes count if they occur within rounding of z, or, at a kink, within 1e-7 of f.
    blur = 32 * EPS * (abs(X) @ abs(theta)).max(axis=1) + 32 * EPS * abs(y)
    kinked = goal.loss in ("epsilon", "quantile", "hinge", "perceptron")
    slope = row_slope(goal.loss, goal.setting, z, y).reshape(len(y), -1)
    left = right = slope[:, 0]
    if kinked:
        near = blur + 1e-7 * f
        left, right = (
            row_slope(goal.loss, goal.setting, z + d, y) for d in (-near, near)
        )
    loose = left != right
    if goal.intercept and not goal.tied:
        X = X - np.append(X[share.argmax(), :-1], 0)
    slope = slope * ~loose[:, None]
    gradient = (X.T.astype(np.longdouble) @ (share[:, None] * slope)).astype(float)
    gradient += l2 * theta + l1 * np.sign(theta)
    low = np.where(theta == lower, -np.inf, -l1 * (theta == 0))
    high = np.where(theta == upper, np.inf, l1 * (theta == 0))
    squared = goal.loss == "squared"
    bend = (
        1.0 if squared else max((share @ abs(slope).sum(axis=1)) ** 2 / (f + 1e-300), f)
    )
    stacked = np.vstack(
        [np.sqrt(bend * share)[:, None] * X, np.diag(np.sqrt(l2[:, 0]))]
    )
    if not np.isfinite(stacked).all():
        return np.inf
    scale = np.linalg.norm(stacked, axis=0)
    scale[scale == 0] = 1
    _, singular, vt = np.linalg.svd(stacked / scale, full_matrices=False)
    whiten = vt / scale / np.maximum(singular, 1e-9)[:, None]
    worst = 0.0
    for k in range(theta.shape[1]):
        free = low[:, k] < high[:, k]
        columns = whiten @ np.column_stack(
            [np.eye(len(scale))[:, free], X[loose].T * share[loose]]
        )
        left_over = whiten @ gradient[:, k]
        if columns.size:
            size = np.linalg.norm(columns, axis=0) + 1e-150
            bounds = (
                np.r_[low[free, k], left[loose]],
                np.r_[high[free, k], right[loose]],
            )
            left_over = optimize.lsq_linear(
                columns / size, -left_over, np.multiply(bounds, size), "bvls", tol=1e-14
            ).fun
        worst = max(worst, np.linalg.norm(left_over))
    rounding = np.sqrt((bend if not kinked else 0) * share @ blur**2)
    return max(worst - rounding, 0) / np.sqrt(f + 1e-300)
