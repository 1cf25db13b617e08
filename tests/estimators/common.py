"""Estimators, data and independent checks that the tests here share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.base import clone, is_classifier

import jaxlin as jl

PLAIN = [
    jl.LinearRegression(),
    jl.Ridge(),
    jl.Lasso(0.02),
    jl.ElasticNet(0.02),
    jl.RidgeClassifier(),
    jl.LogisticRegression(),
    jl.LinearSVC(),
    jl.LinearSVR(),
    jl.HuberRegressor(),
    jl.QuantileRegressor(alpha=0.01),
    jl.PoissonRegressor(alpha=0.1),
    jl.GammaRegressor(alpha=0.1),
    jl.TweedieRegressor(alpha=0.1, power=1.5),
]
CROSS_VALIDATED = [
    jl.RidgeCV(),
    jl.LassoCV(alphas=5, cv=3),
    jl.ElasticNetCV(alphas=5, cv=3),
    jl.LogisticRegressionCV(Cs=[0.1, 1.0], cv=3),
]
ALL = [*PLAIN, *CROSS_VALIDATED, jl.Incremental()]
STOCHASTIC = [jl.SGDRegressor(random_state=0), jl.SGDClassifier(random_state=0)]


def each(models):
    """Run a test with a fresh copy of each of these as `model`."""

    def decorate(test):
        return pytest.mark.parametrize("model", models, ids=repr, indirect=True)(test)

    return decorate


def make_data(model=None, n=60, p=4, classes=2, seed=0):
    """X with some zeros; y is labels for a classifier, and otherwise positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(0.5, 1, (n, p)) * (rng.random((n, p)) < 0.8)
    z = X[:, :4] @ np.array([1.0, -0.7, 0.4, 0.0])[:p] + rng.normal(0, 0.7, n)
    if model is not None and is_classifier(model):
        return X, np.argsort(np.argsort(z)) * classes // n
    return X, z - z.min() + 0.5


def target_for(model, y):
    """`make_data`'s y, in the form that a model of tasks, survival or counts takes."""
    name, i = type(model).__name__, np.arange(len(y))
    if name.startswith("MultiTask"):
        return np.c_[y, np.cos(i * i) - y, np.sin(i * i)]
    if name == "CoxRegressor":
        return np.c_[y.round(1), i % 4 > 0]
    return (y * y * (i % 3)).round() if name == "NegativeBinomialRegressor" else y


def make_weights(n=60):
    return np.random.default_rng(1).uniform(0.2, 3, n)


def tight(model, **params):
    return clone(model).set_params(**{"tol": 1e-9, **params})


def assert_same_fit(model, other, tol=1e-6):
    size = max(abs(other.coef_).max(), 1e-3)
    assert_allclose(model.coef_, other.coef_, rtol=tol, atol=tol * size)
    assert_allclose(model.intercept_, other.intercept_, rtol=tol, atol=tol * size)


def slope_and_strengths(model, z, y, s):
    """From the documented objective: d loss / dz for each row, and (l1, l2)."""
    t, name = 2 * y - 1, type(model).__name__
    alpha, ratio = getattr(model, "alpha", 0), getattr(model, "l1_ratio", 0) or 0
    if name in ("LinearRegression", "Ridge", "RidgeClassifier"):
        slope = z - (t if is_classifier(model) else y)
    elif name in ("Lasso", "ElasticNet"):
        slope = (z - y) / s.sum()
    elif name == "LogisticRegression":
        slope, alpha = special.expit(z) - y, 1 / (model.C or 1)
    elif name == "LinearSVC":
        slope, alpha = -2 * t * np.maximum(0, 1 - t * z), 1 / model.C
    elif name == "HuberRegressor":
        slope = np.clip((z - y) / model.scale_, -model.epsilon, model.epsilon)
    else:
        power = {"PoissonRegressor": 1, "GammaRegressor": 2}.get(name) or model.power
        slope = (np.exp(z) - y) * np.exp((1 - power) * z) / s.sum()
    return s * slope, alpha * ratio, alpha * (1 - ratio)


def assert_optimal(model, X, y, s=None, offset=0.0, tol=1e-6):
    """A proximal gradient step leaves the fit of a smooth loss where it is."""
    s = np.ones(len(y)) if s is None else s
    w, b = np.ravel(model.coef_), np.ravel(model.intercept_)[0]
    slope, l1, l2 = slope_and_strengths(model, X @ w + b + offset, y, s)
    factor = getattr(model, "penalty_factor", None)
    factor = 1.0 if factor is None else np.asarray(factor)
    lower, upper = model.bounds or (None, None)
    if getattr(model, "positive", False):
        lower = np.maximum(0, 0 if lower is None else lower)
    moved = w - (slope @ X + l2 * factor * w)
    moved = np.sign(moved) * np.maximum(abs(moved) - l1 * factor, 0)
    if lower is not None or upper is not None:
        moved = np.clip(moved, lower, upper)
    assert_allclose(moved, w, rtol=0, atol=tol * abs(slope).sum())
    if model.fit_intercept:
        pull = b / model.C / model.intercept_scaling**2 if hasattr(model, "loss") else 0
        assert abs(slope.sum() + pull) <= tol * abs(slope).sum()
