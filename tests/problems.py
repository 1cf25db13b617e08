"""Seeded data of awkward kinds, and each estimator beside the objective it claims."""

import numpy as np

import jaxlin as jl
from tests.certificate import Objective


def _correlated(rng, n, p, rho):
    lag = abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return rng.normal(size=(n, p)) @ np.linalg.cholesky(rho**lag).T


def _one_hot(rng, n):
    return np.column_stack([np.eye(5)[rng.integers(0, 5, n)], rng.normal(size=(n, 2))])


def _degenerate(rng, n):
    X = rng.normal(size=(n, 4))
    return np.column_stack(
        [X, X[:, 0], X[:, 1] + X[:, 2], np.zeros(n), np.full(n, 0.1)]
    )


def _outlier(rng, n):
    X = rng.normal(size=(n, 4))
    X[3, 1] = 1e6
    return X


KINDS = {
    "plain": lambda rng: rng.normal(size=(80, 6)),
    "mixed units": lambda rng: (rng.normal(size=(90, 6)) + 2) * np.logspace(-4, 7, 6),
    "timestamps": lambda rng: np.column_stack(
        [
            1.7e9 + rng.uniform(0, 86400, 100),
            rng.integers(0, 2, 100),
            rng.normal(size=100),
        ]
    ),
    "correlated": lambda rng: _correlated(rng, 100, 25, 0.999),
    "polynomial": lambda rng: rng.uniform(100, 900, (120, 1)) ** np.arange(1, 8),
    "one-hot": lambda rng: _one_hot(rng, 90),
    "degenerate": lambda rng: _degenerate(rng, 70),
    "outlier": lambda rng: _outlier(rng, 100),
    "square": lambda rng: _correlated(rng, 30, 30, 0.5) + 1,
    "wide": lambda rng: _correlated(rng, 25, 60, 0.6) + 1,
    "very wide": lambda rng: _correlated(rng, 30, 260, 0.6) * rng.lognormal(0, 2, 260),
}


def targets(rng, X, noise=1.0):
    spread = X.std(axis=0)
    standard = np.clip(
        (X - np.median(X, axis=0)) / np.where(spread > 1e-9, spread, 1), -4, 4
    )
    effect = rng.normal(size=X.shape[1]) * (rng.random(X.shape[1]) < 8 / X.shape[1])
    signal = standard @ effect
    signal = (signal - signal.mean()) / (signal.std() + 1e-9)
    noisy = 2 * signal + noise * rng.normal(size=len(X))
    return {
        "real": noisy + 10,
        "binary": (noisy > np.quantile(noisy, 0.6)) * 1.0,
        "classes": np.digitize(noisy, np.quantile(noisy, [0.3, 0.7])) * 1.0,
        "counts": rng.poisson(np.exp(signal.clip(-3, 3))) * 1.0,
        "amounts": rng.gamma(3, 50 * np.exp(signal.clip(-3, 3) / 2)),
    }


def _net(alpha, ratio):
    return {"l1": alpha * ratio, "l2": alpha * (1 - ratio)}


#: name -> (strength a, total weight S) -> estimator, kind of target, objective.
MODELS = {
    "ols": lambda a, S: (jl.LinearRegression(), "real", Objective("squared")),
    "nonnegative": lambda a, S: (
        jl.LinearRegression(positive=True), "real", Objective("squared", lower=0)),
    "ridge": lambda a, S: (jl.Ridge(a * S), "real", Objective("squared", l2=a)),
    "lasso": lambda a, S: (jl.Lasso(a), "real", Objective("squared", l1=a)),
    "boxed net": lambda a, S: (
        jl.ElasticNet(a, l1_ratio=0.7, bounds=(-0.3, 0.5)), "real",
        Objective("squared", **_net(a, 0.7), lower=-0.3, upper=0.5)),
    "logistic": lambda a, S: (
        jl.LogisticRegression(alpha=a * S), "binary", Objective("logistic", l2=a)),
    "l1 logistic": lambda a, S: (
        jl.LogisticRegression("l1", alpha=a * S), "binary", Objective("logistic", l1=a)),
    "liblinear": lambda a, S: (
        jl.LogisticRegression("l1", alpha=a * S, solver="liblinear"), "binary",
        Objective("logistic", l1=a, tied=1)),
    "softmax": lambda a, S: (
        jl.LogisticRegression(alpha=a * S), "classes", Objective("multinomial", l2=a)),
    "l1 softmax": lambda a, S: (
        jl.LogisticRegression("l1", alpha=a * S), "classes", Objective("multinomial", l1=a)),
    "svc": lambda a, S: (
        jl.LinearSVC(C=1 / (a * S)), "binary", Objective("squared_hinge", l2=a, tied=1)),
    "l1 svc": lambda a, S: (
        jl.LinearSVC("l1", C=1 / (a * S)), "binary", Objective("squared_hinge", l1=a, tied=1)),
    "hinge": lambda a, S: (
        jl.LinearSVC(loss="hinge", C=1 / (a * S)), "binary", Objective("hinge", l2=a, tied=1)),
    "l1 hinge": lambda a, S: (
        jl.LinearSVC("l1", "hinge", C=1 / (a * S)), "binary", Objective("hinge", l1=a, tied=1)),
    "svr": lambda a, S: (
        jl.LinearSVR(C=1 / (a * S), epsilon=0.2), "real",
        Objective("epsilon", 0.2, l2=a, tied=1)),
    "squared svr": lambda a, S: (
        jl.LinearSVR(C=1 / (a * S), epsilon=0.2, loss="squared_epsilon_insensitive"), "real",
        Objective("squared_epsilon", 0.2, l2=a, tied=1)),
    "quantile": lambda a, S: (
        jl.QuantileRegressor(quantile=0.8, alpha=a), "real", Objective("quantile", 0.8, l1=a)),
    "median": lambda a, S: (jl.QuantileRegressor(alpha=0), "real", Objective("quantile", 0.5)),
    "poisson": lambda a, S: (
        jl.PoissonRegressor(alpha=a, l1_ratio=0.5), "counts",
        Objective("poisson", **_net(a, 0.5))),
    "gamma": lambda a, S: (jl.GammaRegressor(alpha=0), "amounts", Objective("gamma")),
    "tweedie": lambda a, S: (
        jl.TweedieRegressor(power=1.5, alpha=a), "counts", Objective("tweedie", 1.5, l2=a)),
    "inverse gaussian": lambda a, S: (
        jl.TweedieRegressor(power=3, alpha=a), "amounts", Objective("tweedie", 3, l2=a)),
}  # fmt: skip
