"""Seeded awkward problems for the structured penalties, and a solver that shares no code."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from jaxlin import losses, penalties
from jaxlin.estimators.general import GeneralRegressor

FLAWS = "none", "units", "duplicates", "wide", "sparse", "dummies", "correlated", "far"
LOSSES = {
    "squared": losses.Squared(),
    "logistic": losses.Logistic(),
    "poisson": losses.Poisson(),
    "median": losses.Quantile(0.5),
}


class Case(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    loss: str
    penalty: Any

    def fit(self):
        X = sparse.csr_array(self.X) if "sparse" in self.name else self.X
        model = GeneralRegressor(LOSSES[self.loss], self.penalty)
        return model.fit(X, self.y, self.weight)


def features(flaw, rng):
    n, p = rng.integers(40, 200), rng.integers(4, 25)
    if flaw == "wide":
        n, p = rng.integers(15, 40), rng.integers(50, 260)
    X = rng.normal(size=(n, p))
    if flaw == "duplicates":
        X[:, -2:] = X[:, :2] + rng.choice([0, 1e-6]) * X[:, -2:]
    if flaw == "sparse":
        X *= rng.random((n, p)) < 0.2
    if flaw == "dummies":
        X[:, :4] = np.eye(4)[rng.integers(0, 4, n)]
    if flaw == "correlated":
        X = X[:, :1] + 0.02 * X
    z = X[:, :4] @ rng.normal(size=4)
    if flaw == "units":
        X *= 10 ** rng.uniform(-4, 4, p)
    if flaw == "far":
        X[:, 1] = 1.7e9 + 1e6 * X[:, 1]
    return X, (z - z.mean()) / (z.std() or 1)


def draw(seed, kind):
    rng = np.random.default_rng(seed)
    flaw, loss = FLAWS[seed % len(FLAWS)], str(rng.choice(list(LOSSES)))
    X, z = features(flaw, rng)
    n, p = X.shape
    y = z + 0.5 * rng.normal(size=n)
    if loss == "logistic":
        y = 1.0 * (z + rng.logistic(size=n) > 0)
    if loss == "poisson":
        y = 1.0 * rng.poisson(np.exp(0.7 * z))
    weight = rng.integers(0, 4, n) if rng.random() < 0.4 else np.ones(n)
    alpha = 10 ** rng.uniform(-3 if kind in ("group", "quadratic") else -1.5, -0.5)
    root = np.diff(np.eye(p), rng.integers(0, 3), axis=0)
    penalty = {
        "group": penalties.Group(alpha, rng.integers(0, max(2, p // 3), p)),
        "quadratic": penalties.Quadratic(alpha, root.T @ root),
        "mcp": penalties.MCP(alpha, rng.uniform(1.5, 8)),
        "scad": penalties.SCAD(alpha, rng.uniform(2.5, 8)),
    }[kind]
    name = f"{kind} {seed}: {flaw}, {loss}, {n} x {p}, alpha {alpha:.2g}"
    return Case(name, X, y, weight / weight.sum(), loss, penalty)


def rows(loss, z, y, blur):
    """Each row's value, slope and curvature."""
    if loss == "squared":
        return (z - y) ** 2 / 2, z - y, 1 + 0 * z
    if loss == "logistic":
        mean = special.expit(z)
        return np.logaddexp(0, z) - y * z, mean - y, mean * special.expit(-z)
    if loss == "poisson":
        return special.kl_div(y, np.exp(z)), np.exp(z) - y, np.exp(z)
    size = np.hypot(z - y, blur)
    return size / 2, (z - y) / (size + 1e-300) / 2, blur**2 / (size**3 + 1e-300) / 2


def convex_terms(penalty, w):
    """(matrix, labels, strengths): the penalty itself, or its tangent at w if concave."""
    p, alpha = len(w), penalty.alpha
    if isinstance(penalty, penalties.Quadratic):
        return alpha * penalty.matrix, np.arange(p), np.zeros(p)
    if isinstance(penalty, penalties.Group):
        sizes = np.bincount(penalty.groups)
        return np.zeros((p, p)), penalty.groups, alpha * np.sqrt(sizes)
    slope = alpha - abs(w) / penalty.gamma
    if isinstance(penalty, penalties.SCAD):
        slope = (penalty.gamma * alpha - abs(w)) / (penalty.gamma - 1)
    return np.zeros((p, p)), np.arange(p), slope.clip(0, alpha)


def possible_gain(case, coef, intercept):
    """The share of the objective that Newton's method gains, as its rounded kinks sharpen."""
    matrix, labels, strengths = convex_terms(case.penalty, coef)
    mean, same = case.weight @ case.X, labels[:, None] == labels
    Z = np.column_stack([case.X - mean, np.ones(len(case.y))])[case.weight > 0]
    y, weight = case.y[case.weight > 0], case.weight[case.weight > 0]
    given = theta = np.append(coef, intercept + mean @ coef)

    def model(theta, blur):
        w, (value, slope, bend) = theta[:-1], rows(case.loss, Z @ theta, y, blur)
        squares = np.bincount(labels, w**2, len(strengths))
        norms = np.sqrt(squares + (blur / (strengths + 1e-9)) ** 2)
        value = weight @ value + strengths @ (norms - blur / (strengths + 1e-9))
        return value + w @ matrix @ w / 2, weight * slope, weight * bend, norms[labels]

    start = best = model(given, 0.0)[0]
    for blur in start * np.logspace(-2, -10, 9):
        for _ in range(15):
            value, slope, bend, norms = model(theta, blur)
            w, stiff = theta[:-1], strengths[labels] / norms
            gradient = slope @ Z + np.append(stiff * w + matrix @ w, 0)
            own = stiff * (np.eye(len(w)) - same * np.outer(w / norms, w / norms))
            hessian = (Z.T * bend) @ Z + np.pad(own + matrix, (0, 1))
            unit = (abs(hessian.diagonal()) + 1e-300) ** -0.5
            system = hessian * unit * unit[:, None] + 1e-14 * np.eye(len(unit))
            step = -unit * np.linalg.solve(system, unit * gradient)
            if not -gradient @ step > 1e-12 * start:
                break
            ends = (theta + step / 2**k for k in range(40))
            theta = next((end for end in ends if model(end, blur)[0] < value), theta)
        best = min(best, model(theta, 0.0)[0])
    return (start - best) / (start + 1e-9)
