"""One NumPy judge for every library's answer.

An answer has scikit-learn's fitted attributes. Its score is a vector (one objective
per alpha, say), so that a single bad entry cannot hide in an average.
"""

from typing import Any

import numpy as np
from scipy.special import logsumexp, xlogy

from benchmarks.problem import Problem, Workload

POWERS = {"PoissonRegressor": 1, "GammaRegressor": 2}


def is_minimised(workload: Workload) -> bool:
    """Whether a lower score is better. Otherwise it must match the reference's."""
    derived = workload.call in ("predict", "predict-row", "grad")
    return not (derived or workload.estimator.endswith("CV"))


def score(p: Problem, answer: Any) -> np.ndarray:
    if p.call in ("predict", "predict-row"):
        return np.array([np.mean((answer - p.y[: len(answer)]) ** 2)])
    if p.call == "grad":
        return np.array([answer], dtype=float)
    if p.estimator.endswith("CV"):
        return _cv_errors(p, answer)

    coef = np.asarray(answer.coef_, dtype=float)
    intercept = np.asarray(answer.intercept_, dtype=float).reshape(-1)
    if p.call == "vmap":
        r = p.y - np.einsum("knp,kp->kn", p.X, coef) - intercept[:, None]
        each = 0.5 * np.mean(r**2, axis=1) + p.alpha * _penalty(coef, p.l1_ratio)
        # Means of a hundred fits at a time keep the saved results small.
        return np.array(
            [part.mean() for part in np.array_split(each, 100) if len(part)]
        )

    coef = np.atleast_2d(coef)
    z = np.asarray(p.X @ coef.T) + intercept
    if p.call in ("sweep", "path"):
        alphas = p.alphas / p.rows if p.estimator == "Ridge" else p.alphas
        loss = 0.5 * np.mean((p.y[:, None] - z) ** 2, axis=0)
        return loss + alphas * _penalty(coef, p.l1_ratio)
    return np.array([_objective(p, answer, z, coef, intercept)])


def _penalty(coef: np.ndarray, l1_ratio: float) -> np.ndarray:
    return np.sum(l1_ratio * np.abs(coef) + (1 - l1_ratio) / 2 * coef**2, axis=-1)


def _objective(
    p: Problem, answer: Any, z: np.ndarray, coef: np.ndarray, intercept: np.ndarray
) -> float:
    """scikit-learn's objective for the estimator, up to a constant factor."""
    get = p.params.get
    y = p.y.reshape(p.rows, -1)
    signs = 2.0 * (y == (np.arange(z.shape[1]) if z.shape[1] > 1 else 1)) - 1
    alpha, penalty = p.alpha, _penalty(coef, p.l1_ratio).sum()
    match p.estimator:
        case "LinearRegression":
            loss, alpha = (y - z) ** 2 / 2, 0
        case "Ridge" | "Lasso" | "ElasticNet":
            loss = (y - z) ** 2 / 2
        case "RidgeClassifier":
            loss, alpha = (signs - z) ** 2 / 2, alpha / p.rows
        case "SGDRegressor":
            loss, alpha = (y - z) ** 2 / 2, get("alpha", 1e-4)
        case "SGDClassifier":
            loss, alpha = np.maximum(0, 1 - signs * z), get("alpha", 1e-4)
        case "LogisticRegression" if z.shape[1] == 1:
            loss = np.logaddexp(0, -signs * z)
        case "LogisticRegression":
            loss = logsumexp(z, axis=1, keepdims=True) - np.take_along_axis(z, y, 1)
        case "LinearSVC" | "LinearSVR":
            if p.estimator == "LinearSVR":
                loss = np.maximum(0, np.abs(y - z) - get("epsilon", 0))
            else:
                power = 1 if get("loss") == "hinge" else 2
                loss = np.maximum(0, 1 - signs * z) ** power
            alpha = 1 / (get("C", 1.0) * p.rows)
            penalty += intercept @ intercept / 2
        case "HuberRegressor":
            scale, limit = float(answer.scale_), get("epsilon", 1.35)
            u = np.abs(y - z) / scale
            loss = scale * (1 + np.where(u < limit, u**2, 2 * limit * u - limit**2))
            alpha = 2 * get("alpha", 1e-4) / p.rows
        case "QuantileRegressor":
            q = get("quantile", 0.5)
            loss = np.maximum(q * (y - z), (q - 1) * (y - z))
        case "PoissonRegressor" | "GammaRegressor" | "TweedieRegressor":
            loss = _half_deviance(y, np.exp(z), get("power") or POWERS[p.estimator])
        case _:
            raise ValueError(f"no objective for {p.estimator}")
    if p.weights is not None:
        loss = loss * p.weights[:, None]
        if p.estimator not in ("Ridge", "LogisticRegression"):
            raise ValueError(f"no weighted objective for {p.estimator}")
    return float(loss.sum() / p.rows + alpha * penalty)


def _half_deviance(y: np.ndarray, mean: np.ndarray, power: float) -> np.ndarray:
    if power == 1:
        return xlogy(y, y / mean) - y + mean
    if power == 2:
        return np.log(mean / y) + y / mean - 1
    a, b = 1 - power, 2 - power
    return y**b / (a * b) - y * mean**a / a + mean**b / b


def _cv_errors(p: Problem, answer: Any) -> np.ndarray:
    if p.estimator == "RidgeCV":
        return np.array([-np.mean(answer.best_score_)])
    if p.estimator == "LogisticRegressionCV":
        # The layout and order of scores_ depend on scikit-learn's version.
        scores = answer.scores_
        scores = next(iter(scores.values())) if isinstance(scores, dict) else scores
        return np.sort(-np.mean(scores, axis=0).ravel())
    return np.mean(answer.mse_path_, axis=-1).ravel()
