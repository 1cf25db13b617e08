"""Large ridge fits work in float32, and must not show it."""

import numpy as np
import pytest

import jaxlin as jl
from jaxlin.plan import routes
from jaxlin.solvers import mixed_precision


@pytest.fixture
def accepted(monkeypatch):
    """For each fit, whether float32 served."""
    seen = []

    def spy(*args):
        fits = mixed_precision.fit_mixed(*args)
        seen.append(fits is not None)
        return fits

    monkeypatch.setattr(routes, "fit_mixed", spy)
    monkeypatch.setattr("jaxlin.linalg.tiled_gram._TILE", 150)
    return seen


def assert_is_ridge(model, X, y, weight):
    share = weight / weight.sum() * model.fit_intercept
    mean, level, root = share @ X, share @ y, np.sqrt(weight)
    u, s, vt = np.linalg.svd(root[:, None] * (X - mean), full_matrices=False)
    coef = (root * (y - level)) @ u * (s / (s * s + model.alpha)) @ vt
    np.testing.assert_allclose(model.coef_, coef, atol=1e-10 * abs(coef).max())
    assert model.intercept_ == pytest.approx(level - mean @ coef, rel=1e-9)


@pytest.mark.parametrize("shape", [(700, 400), (400, 700)])
@pytest.mark.parametrize("intercept", [True, False])
def test_float32_is_refined_to_float64(accepted, shape, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + intercept * 1e3 * rng.normal(size=shape[1])
    y, weight = X[:, 0] + rng.normal(size=len(X)), rng.integers(0, 9, len(X)) * 1.0
    model = jl.Ridge(fit_intercept=intercept)
    assert_is_ridge(model.fit(X, y, weight), X, y, weight)
    assert_is_ridge(model.fit(np.asfortranarray(X), y), X, y, np.ones(len(X)))
    assert accepted == [True, True]


def test_bad_conditioning_is_left_to_float64(accepted):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(700, 400)), rng.normal(size=700)
    X[:, 300] = X[:, 200] + 1e-4 * X[:, 300]
    assert_is_ridge(jl.Ridge(1e-6).fit(X, y), X, y, np.ones(len(X)))
    X[5, 300] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        jl.Ridge().fit(X, y)
    assert accepted == [False, False]
