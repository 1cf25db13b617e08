"""Kinked losses on columns that nearly cancel, against fits in a basis where none do."""

import numpy as np
import pytest
from scipy import linalg, optimize, sparse

import jaxlin as jl
from jaxlin import losses, solvers
from tests.certificate import Objective, value, violation
from tests.problems import MODELS

storages = pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])


def powers(low, high, degree, n=150):
    rng = np.random.default_rng(degree)
    x = rng.uniform(low, high, n)
    y = np.sin(9 * (x - low) / (high - low)) + 0.3 * rng.normal(size=n)
    return x[:, None] ** np.arange(1, degree + 1), y


def least_quantile_loss(X, y, alpha):
    """The median's objective, from the dual programme in an orthonormal basis."""
    n, p = X.shape
    rows = np.block(
        [[np.ones((n, 1)), X], [np.zeros((p, 1)), 2 * n * alpha * np.eye(p)]]
    )
    basis = linalg.qr(rows, mode="economic")[0]
    dual = optimize.linprog(
        -np.append(y, np.zeros(p)), A_eq=basis.T, b_eq=np.zeros(p + 1), bounds=(-1, 1)
    )
    return -dual.fun / (2 * n)


def assert_least(model, X, y, alpha):
    goal = Objective("quantile", 0.5, l1=alpha)
    found = value(goal, X, y, *model)
    assert found == pytest.approx(least_quantile_loss(X, y, alpha), rel=1e-6)


@storages
@pytest.mark.parametrize("alpha", [0, 1e-7])
@pytest.mark.parametrize("shape", [(1990, 2020, 4), (20, 80, 9), (0, 10, 10, 6000)])
def test_a_median_of_raw_powers(shape, alpha, storage):
    X, y = powers(*shape)
    model = jl.QuantileRegressor(alpha=alpha).fit(storage(X), y)
    assert_least((model.coef_, model.intercept_), X, y, alpha)


def test_zeros_stay_exact():
    X, y = powers(20, 80, 9)
    X = np.c_[X, 1e-9 * np.random.default_rng(0).normal(size=(len(X), 2))]
    model = jl.QuantileRegressor(alpha=1e-9).fit(X, y)
    assert_least((model.coef_, model.intercept_), X, y, 1e-9)
    assert not model.coef_[-2:].any()


def test_a_column_in_two_units_gets_no_huge_coefficients():
    X, y = powers(20, 80, 9)
    seconds = 1.7e9 + np.random.default_rng(0).uniform(0, 3600, len(X))
    model = jl.QuantileRegressor(alpha=0).fit(np.c_[X, seconds, seconds / 86400], y)
    coef = np.append(model.coef_[:-2], model.coef_[-2] + model.coef_[-1] / 86400)
    assert_least((coef, model.intercept_), np.c_[X, seconds], y, 0)


def test_bounds_that_do_not_bind_change_nothing():
    X, y = powers(20, 80, 9)
    model = jl.QuantileRegressor(alpha=0, bounds=(-1e12, 1e12)).fit(X, y)
    assert_least((model.coef_, model.intercept_), X, y, 0)


@storages
@pytest.mark.parametrize("name", ["svr", "hinge"])
@pytest.mark.parametrize("C", [1, 1e5])
def test_start_and_end_times(C, name, storage):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 200), rng.exponential(1, 200)
    X = np.c_[start, start + duration]
    y = duration + 0.3 * rng.normal(size=200)
    y = y if name == "svr" else 1.0 * (y > 1.5)
    model, _, goal = MODELS[name](1 / (200 * C), 200)
    # A rotation leaves an L2 penalty as it is.
    turned = np.c_[X.sum(axis=1), X[:, 1] - X[:, 0]] / 2**0.5
    model.fit(turned, y)
    best = goal, turned, y, model.coef_.T, model.intercept_
    assert violation(*best) < 1e-4
    model.fit(storage(X), y)
    found = value(goal, X, y, model.coef_.T, model.intercept_)
    assert found == pytest.approx(value(*best), rel=1e-6)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_classes_that_a_polynomial_separates(penalty):
    X, _ = powers(100, 900, 7)
    y = np.digitize(X[:, 0], [200, 230, 480, 500, 790, 820]) % 2
    model = jl.LinearSVC(penalty, "hinge", C=1e9).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() > 1 - 1e-5


def test_solve_says_when_its_method_is_not_enough():
    X, y = powers(20, 80, 9)
    assert not jl.solve(X, y, loss=losses.Quantile(0.5)).converged
    stronger = solvers.AugmentedLagrangian(form="refined")
    fit = jl.solve(X, y, loss=losses.Quantile(0.5), solver=stronger)
    assert fit.converged
    assert_least((np.asarray(fit.coef), float(fit.intercept)), X, y, 0)


def test_huber_on_raw_powers():
    X, y = powers(1990, 2020, 4)
    centred = (X[:, :1] - 2005) ** np.arange(1, 5)
    raw, best = (jl.HuberRegressor(alpha=0).fit(A, y) for A in (X, centred))
    np.testing.assert_allclose(raw.predict(X), best.predict(centred), atol=1e-4)
