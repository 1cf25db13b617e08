"""Large ridge fits work in float32, and must not show it."""

import numpy as np
import pytest

import jaxlin as jl
from jaxlin import losses
from jaxlin.design import store
from jaxlin.plan.table import Plan, Rung
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Task
from jaxlin.runtime.fit import fit_all


def in_float32(X, Y, alpha, weight=None, intercept=True):
    """Fits by that route alone, with no repairs."""
    data = Data(store(X, float), Y, weight, intercept=intercept)
    tasks = [
        Task(losses.Squared(), Regulariser(alpha / data.total), k)
        for k in range(len(Y))
    ]
    return fit_all(data, tasks, plan=Plan((Rung("mixed-precision"),)))


def assert_is_ridge(found, X, y, alpha, weight=None, intercept=True):
    weight = np.ones(len(X)) if weight is None else weight
    share = weight / weight.sum() * intercept
    mean, level, root = share @ X, share @ y, np.sqrt(weight)
    scaled = root[:, None] * (X - mean) / alpha**0.5
    u, s, vt = np.linalg.svd(scaled, full_matrices=False)
    coef = (root * (y - level)) @ u * (s / (s * s + 1)) @ vt / alpha**0.5
    np.testing.assert_allclose(found[0], coef, atol=1e-10 * abs(coef).max())
    assert found[1] == pytest.approx(level - mean @ coef, rel=1e-9, abs=0)


@pytest.mark.parametrize("shape", [(700, 400), (400, 700)])
@pytest.mark.parametrize("intercept", [True, False])
def test_float32_is_refined_to_float64(shape, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + intercept * 1e3 * rng.normal(size=shape[1])
    y, weight = X[:, 0] + rng.normal(size=len(X)), rng.integers(0, 9, len(X)) * 1.0
    for A, weights in (X, weight), (np.asfortranarray(X), None):
        (fit,) = in_float32(A, y[None], 1.0, weights, intercept)
        assert fit.converged
        assert_is_ridge(fit, X, y, 1.0, weights, intercept)


@pytest.mark.parametrize("shape", [(700, 400), (400, 700)])
def test_uneven_penalties_and_targets_beyond_float32(shape):
    rng = np.random.default_rng(2)
    X, alpha = rng.normal(size=shape), rng.uniform(1, 9, shape[1])
    Y = rng.normal(size=(3, len(X))) * [[1e60], [1e-60], [0]]
    for fit, y in zip(in_float32(X, Y, alpha), Y, strict=True):
        assert_is_ridge(fit, X, y, alpha)


def test_bad_conditioning_is_left_to_float64():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(700, 400)), rng.normal(size=700)
    X[:, 300] = X[:, 200] + 1e-4 * X[:, 300]
    with pytest.raises(ValueError, match="No route"):
        in_float32(X, y[None], 1e-6)
    model = jl.Ridge(1e-6).fit(X, y)
    assert_is_ridge((model.coef_, model.intercept_), X, y, 1e-6)
    X[5, 300] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        jl.Ridge().fit(X, y)
