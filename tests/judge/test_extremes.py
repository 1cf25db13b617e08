"""Placeholders in X and y, wide offsets, and means at the edge of their domain."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin.design import store
from jaxlin.judge.batch import vouch
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task
from jaxlin.runtime.fit import fitting
from tests.certificate import Objective, value
from tests.fuzz import checks
from tests.fuzz.cases import draw

from .truth import (
    curvature,
    each_storage,
    newton,
    quantile_program,
    unknowns,
    with_ones,
)

PLACEHOLDERS = pytest.mark.parametrize("far", [99_999, 1e9, 1e13, 1e15])


def patients(loss, far):
    """Data, and the same after two rows that any sensible fit predicts perfectly."""
    rng = np.random.default_rng(61)
    X = np.c_[rng.normal(size=260), rng.uniform(20, 80, 260), rng.random(260) < 0.4]
    z = X @ [0.5, -0.05, 0.4] + 2.5
    y = rng.poisson(np.exp(z)) if loss == "poisson" else z + rng.logistic(size=260) > 0
    return X, 1.0 * y, np.r_[[[0.3, far, 1], [-1, far, 0]], X], np.r_[0.0, 0.0, y]


@each_storage
@PLACEHOLDERS
@pytest.mark.parametrize(
    "model, loss, l2",
    [
        (jl.LogisticRegression(), "logistic", 1 / 260),
        (jl.LogisticRegression(penalty=None), "logistic", 0),
        (jl.PoissonRegressor(alpha=0), "poisson", 0),
        (jl.LinearSVC(), "squared_hinge", 1 / 260),
    ],
)
def test_far_rows_on_their_own_side_change_nothing(model, loss, l2, far, storage):
    X, y, X_far, y_far = patients(loss, far)
    best = newton(loss, X, y, l2, tied=loss == "squared_hinge")
    assert_allclose(unknowns(model.fit(storage(X_far), y_far)), best, 5e-3)


@each_storage
@pytest.mark.parametrize(
    "model, loss",
    [(jl.LogisticRegression(), "logistic"), (jl.LinearSVC(), "squared_hinge")],
)
def test_a_penalised_fit_bears_fifteen_nines(model, loss, storage):
    X, y, X_far, y_far = patients(loss, 1e15 - 1)
    best = newton(loss, X, y, 1 / 260, tied=loss == "squared_hinge")
    assert_allclose(unknowns(model.fit(storage(X_far), y_far)), best, 5e-3)


@pytest.mark.parametrize("far", [1e9, 1e15])
def test_far_rows_in_a_sweep_and_in_folds(far):
    X, y, X_far, y_far = patients("logistic", far)
    grid = jl.sweep(jl.LogisticRegression(), X_far, y_far, C=[0.01, 10])
    chosen = jl.LogisticRegressionCV(Cs=[0.01, 10], cv=3).fit(X_far, y_far)
    for model, C in zip(
        [*grid, chosen], [0.01, 10, np.ravel(chosen.C_)[0]], strict=True
    ):
        assert_allclose(unknowns(model), newton("logistic", X, y, 1 / 260 / C), 5e-3)


@each_storage
@PLACEHOLDERS
@pytest.mark.parametrize(
    "model, loss",
    [
        (jl.LogisticRegression(penalty=None), "logistic"),
        (jl.PoissonRegressor(alpha=0), "poisson"),
    ],
)
def test_far_rows_leave_the_standard_errors(model, loss, far, storage):
    X, y, X_far, y_far = patients(loss, far)
    A = with_ones(X)
    information = A.T * curvature(loss, A @ newton(loss, X, y), y) @ A
    errors = np.roll(np.sqrt(np.linalg.inv(information).diagonal()), 1)
    table = jl.summary(model.fit(storage(X_far), y_far), storage(X_far), y_far)
    assert_allclose(table.std_error, errors, 1e-3)


def prices(size):
    rng = np.random.default_rng(62)
    X = rng.normal(size=(240, 4)) * [1, 10, 0.1, 1]
    y = X @ [2, 0.1, -5, 0] + rng.standard_t(4, 240)
    y[[7, 100, 101]] = size, size, -size
    return X, y


@each_storage
@pytest.mark.parametrize("size", [1e6, 1e10, 1e15])
def test_quantiles_ignore_the_size_of_outliers(size, storage):
    X, y = prices(size)
    grid = jl.sweep(jl.QuantileRegressor(alpha=0), storage(X), y, quantile=[0.2, 0.9])
    for model in [*grid, jl.QuantileRegressor(alpha=0).fit(storage(X), y)]:
        best = quantile_program(*prices(1e3), model.quantile)[0]
        assert_allclose(unknowns(model), best, atol=1e-4)


@each_storage
@pytest.mark.parametrize("size", [1e6, 1e10, 1e15])
def test_svr_ignores_the_size_of_outliers(size, storage):
    X, y = prices(1e3)
    A = with_ones(X)

    def dual(u):
        return (A.T @ u) @ (A.T @ u) / 2 - u @ y, A @ (A.T @ u) - y

    options = {"ftol": 0, "gtol": 1e-10}
    u = optimize.minimize(
        dual, 0 * y, jac=True, bounds=[(-1, 1)] * 240, options=options
    )
    model = jl.LinearSVR().fit(storage(X), prices(size)[1])
    goal = Objective("epsilon", l2=1 / 240, tied=1)
    assert_allclose(
        240 * value(goal, X, y, model.coef_, model.intercept_), -u.fun, 2e-7
    )


@each_storage
@pytest.mark.parametrize("size", [1e6, 1e10, 1e15])
def test_huber_ignores_the_size_of_outliers(size, storage):
    X, y = prices(size)
    A = with_ones(X)

    def gradient(point):
        u = np.clip((y - A @ point[:-1]) / point[-1], -1.35, 1.35)
        return np.append(A.T @ u, u @ u - len(u))

    start = np.append(quantile_program(*prices(1e3), 0.5)[0], 1)
    model = jl.HuberRegressor(alpha=0).fit(storage(X), y)
    best = optimize.root(gradient, start, tol=1e-12).x
    assert_allclose(np.append(unknowns(model), model.scale_), best, atol=3e-3)


@each_storage
@pytest.mark.parametrize("widest", [40, 250, 600])
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_an_offset_that_lacks_its_logarithm(alpha, widest, storage):
    rng = np.random.default_rng(63)
    X, nights = rng.normal(size=(350, 3)), rng.uniform(1, widest, 350).round()
    y = 1.0 * rng.poisson(4 * nights / widest * np.exp(0.3 * X[:, 1]))
    model = jl.PoissonRegressor(alpha=alpha).fit(storage(X), y, offset=nights)
    start = np.log(y.sum()) - special.logsumexp(nights)
    best = newton("poisson", X, y, alpha, offset=nights, start=start)
    found = model.predict(X, offset=nights)
    assert_allclose(found.sum(), y.sum(), 1e-3)
    assert_allclose(unknowns(model), best, 1e-3, 1e-2)


@each_storage
@pytest.mark.parametrize("far", [1e18, 1e25, 9.97e36, 1e100])
@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        jl.LogisticRegression(),
        jl.LogisticRegression(penalty=None),
        jl.LinearSVC(),
        jl.LinearSVC(loss="hinge"),
        jl.LinearSVC(penalty="l1"),
        jl.PoissonRegressor(alpha=0),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fill_value_is_fitted_or_reported(model, flag, far, storage):
    rng = np.random.default_rng(67)
    X = rng.normal(size=(200, 2))
    X[:, 0] = 2 * (X[:, 0] > 1.3) if flag else X[:, 0]
    y = 1.0 * (X[:, 0] + rng.logistic(size=200) > 0)
    X[0, 0], y[0] = -1e4, 0  # already far enough to cost nothing
    best = model.fit(X, y).coef_
    X[0, 0] = -far
    model.fit(storage(X), y)
    assert model.converged_ or str(model) != "LogisticRegression()"
    assert not model.converged_ or abs(model.coef_ - best).max() < 1e-2


@pytest.mark.parametrize("power", [1.5, 2])
def test_amounts_under_a_wide_offset(power):
    rng = np.random.default_rng(65)
    X, days = rng.normal(size=(200, 2)), rng.uniform(1, 365, 200).round()
    y = rng.gamma(2, size=200)
    model = jl.GammaRegressor() if power == 2 else jl.TweedieRegressor(power=power)
    mean = model.fit(X, y, offset=days).predict(X, offset=days)
    slope = (mean - y) * mean ** (1 - power)
    gradient = slope @ with_ones(X) / 200 + np.append(model.coef_, 0)
    assert abs(gradient).max() < 1e-3 * abs(slope).mean()


def test_a_sweep_of_a_loss_that_is_not_convex_equals_separate_fits():
    rng = np.random.default_rng(66)
    X, y = rng.normal(size=(60, 8)), rng.lognormal(0, 2, 60)
    model, alphas = jl.TweedieRegressor(power=3), [1, 1e-2, 1e-4]
    for alpha, member in zip(alphas, jl.sweep(model, X, y, alpha=alphas), strict=True):
        alone = model.set_params(alpha=alpha).fit(X, y)
        assert_allclose(member.coef_, alone.coef_, 1e-12)


@each_storage
@pytest.mark.parametrize("seed", range(3))
def test_an_additive_poisson_model_with_a_mean_of_zero(seed, storage):
    rng = np.random.default_rng([64, seed])
    X = np.c_[rng.uniform(0, 6, 180), rng.random(180) < 0.5]
    y = 1.0 * rng.poisson(np.maximum(X @ [0.8, 0.3] - 0.9, 0))
    A, seen = with_ones(X), y > 0

    def deviance(theta):
        mean = A @ theta
        return (mean - y).mean() + y[seen] @ np.log(
            y[seen] / mean[seen].clip(1e-9)
        ) / 180

    valid = optimize.LinearConstraint(A, 0)
    best = optimize.minimize(deviance, [0.5, 0.1, 0.5], constraints=valid, tol=1e-13)
    assert (A @ best.x).min() < 1e-8
    model = jl.TweedieRegressor(power=1, link="identity", alpha=0).fit(storage(X), y)
    assert model.predict(X).min() >= 0
    assert_allclose(deviance(unknowns(model)), best.fun, 1e-6)


def test_an_exact_fit_is_not_vouched_for_by_sums_that_cancel():
    rng = np.random.default_rng(68)
    X = rng.normal(size=(30, 3))
    y = X @ [1.0, 2, 3]
    data = Data(store(X, float), y[None], intercept=False)
    assert data.moments
    task = Task(jl.losses.Squared(), Regulariser())
    near = Fit(np.array([1.0, 2, 3 + 5e-8]), 0.0, False, np.inf, 1, "cholesky")
    with fitting(data):
        assert not vouch(data, data, [task], [near], 0)


def test_penalty_factors_of_zero_leave_the_least_norm():
    x = np.arange(9.0)
    model = jl.Lasso(penalty_factor=[0, 0]).fit(np.c_[x, x], 2 * x + np.cos(x))
    assert_allclose(*model.coef_)


def test_hubers_scale_stays_positive_where_half_the_rows_are_fitted_exactly():
    case = draw(73901, plain=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        (model,) = case.fit()
    assert model.scale_ > 0
    assert checks.judge(case, model, not model.converged_).status != "miss"
