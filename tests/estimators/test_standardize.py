"""`standardize` is a fit to scaled columns, and an infinite factor one to fewer."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import jaxlin as jl

from .common import PLAIN, assert_same_fit, each, make_data, make_weights, tight

PENALISED = PLAIN[1:]
UNITS = np.array([1e-4, 1.0, 30.0, 1e5])


def deviations(X, weight=None):
    centred = X - np.average(X, axis=0, weights=weight)
    spread = np.sqrt(np.average(centred**2, axis=0, weights=weight))
    return np.where(np.ptp(X, axis=0) > 0, spread, 1)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@each(PENALISED)
def test_it_is_the_fit_to_scaled_columns(model, intercept, storage):
    (X, y), weight = make_data(model), make_weights()
    X = np.column_stack([X * UNITS, np.full(len(X), 0.3)])
    model, unit = tight(model, fit_intercept=intercept), deviations(X, weight)
    scaled = clone(model).fit(X / unit, y, weight)
    model.set_params(standardize=True).fit(storage(X), y, weight)
    model.coef_ = model.coef_ * unit
    assert_same_fit(model, scaled, 1e-5)


def test_large_columns_far_from_zero_with_rows_of_no_weight():
    X, y = make_data(n=70_000)
    X, weight = X * UNITS + [0, 1e9, 0, 0], 1.0 * (np.arange(len(y)) % 7 > 0)
    X = np.column_stack([X, np.where(weight, 0.1, 5.0)])
    model = jl.Ridge(1e4, standardize=True).fit(X, y, weight)
    X, y = X[weight > 0], y[weight > 0]
    scaled = jl.Ridge(1e4).fit((X - X[0]) / deviations(X), y)
    assert_allclose(model.coef_ * deviations(X), scaled.coef_, atol=1e-8)


@pytest.mark.parametrize("p", [4, 250])
def test_each_fold_has_its_own_deviations(p):
    X, y = make_data(p=p)
    X[:20, 0] *= 1e7
    X[:, 3] = np.arange(60) < 3
    alphas = [0.3, 0.1]
    chosen = jl.LassoCV(alphas=alphas, cv=3, standardize=True, tol=1e-9).fit(X, y)
    for i, (train, test) in enumerate(KFold(3).split(X)):
        scaled = X / deviations(X[train])
        for alpha, error in zip(alphas, chosen.mse_path_[:, i], strict=True):
            fit = jl.Lasso(alpha, tol=1e-9).fit(scaled[train], y[train])
            miss = fit.predict(scaled[test]) - y[test]
            assert error == pytest.approx(np.mean(miss**2), rel=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_stream_takes_the_deviations_of_all_its_rows(intercept):
    (X, y), weight = make_data(), make_weights()
    X = np.column_stack([X * UNITS, np.full(len(X), 0.3)])
    ridge = jl.Ridge(20.0, standardize=True, fit_intercept=intercept)
    stream = jl.Incremental(ridge)
    for rows in np.array_split(np.arange(60), 7):
        stream.partial_fit(X[rows], y[rows], weight[rows])
    assert_allclose(stream.predict(X), ridge.fit(X, y, weight).predict(X), rtol=1e-8)


@pytest.mark.slow
def test_sgd_nears_the_standardised_optimum_whole_and_in_chunks():
    X, y = make_data(n=600)
    X = (X * UNITS)[np.argsort(X[:, 0])]  # so that no chunk shows the first's spread
    exact = jl.Ridge(0.5 * 600, standardize=True).fit(X, y).coef_ * UNITS
    sgd = jl.SGDRegressor(alpha=0.5, standardize=True, random_state=0, eta0=0.003)
    assert_allclose(clone(sgd).fit(X, y).coef_ * UNITS, exact, atol=0.04)
    for k in range(300):
        sgd.partial_fit(X[k % 6 * 100 :][:100], y[k % 6 * 100 :][:100])
    assert_allclose(sgd.coef_ * UNITS, exact, atol=0.06)


def test_normalize_contradicts_it():
    with pytest.raises(ValueError, match="contradicts"):
        jl.Ridge(standardize=True, normalize=True).fit(*make_data())


@each([*PENALISED, jl.Ridge(0.0), jl.LassoCV(alphas=4, cv=3), jl.RidgeCV(cv=3)])
def test_an_infinite_factor_leaves_a_feature_out(model):
    X, y = make_data(model)
    fewer = tight(model, penalty_factor=[0, 2, 1]).fit(X[:, 1:], y)
    model = tight(model, penalty_factor=[np.inf, 0, 2, 1]).fit(X, y)
    assert not model.coef_[..., 0].any()
    model.coef_ = model.coef_[..., 1:]
    assert_same_fit(model, fewer, 1e-5)


def test_a_left_out_feature_cannot_be_bounded_away_from_zero():
    model = jl.Lasso(penalty_factor=[np.inf, 1, 1, 1], bounds=(0.5, None))
    with pytest.raises(ValueError, match="infinite penalty_factor"):
        model.fit(*make_data())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jl.Ridge, jl.Lasso, jl.PoissonRegressor])
@pytest.mark.parametrize("n", [60, 3])
def test_both_under_a_trace(float32, kind, n):
    X, y = make_data(n=n)
    X = np.column_stack([X * UNITS, np.full(n, 0.3)]).astype("float32")
    factor = np.array([1, np.inf, 2, 1, 1])

    def coef(X, factor):
        return kind(alpha=0.1, standardize=True, penalty_factor=factor).fit(X, y).coef_

    traced, unit = jax.jit(coef)(X, factor), deviations(X)
    assert traced[1] == 0
    assert_allclose(traced * unit, coef(X, factor) * unit, atol=1e-4)


@pytest.mark.slow
def test_the_derivative_goes_through_the_deviations():
    X, y = make_data()
    turn = np.random.default_rng(2).normal(size=X.shape)

    def size(t):
        return (jl.Ridge(30.0, standardize=True).fit(X + t * turn, y).coef_ ** 2).sum()

    assert jax.grad(size)(0.0) == pytest.approx((size(1e-6) - size(-1e-6)) / 2e-6, 1e-5)


@each([jl.Ridge(), jl.LogisticRegression(warm_start=True), jl.LinearSVC(loss="hinge")])
def test_most_of_a_wide_table_can_be_left_out(model):
    X, y = make_data(model, p=300, classes=3)
    kept = np.arange(300) % 10 == 1
    fewer = tight(model).fit(X[:, kept], y)
    model = tight(model, penalty_factor=np.where(kept, 1, np.inf)).fit(X, y).fit(X, y)
    assert not model.coef_[..., ~kept].any()
    assert_allclose(model.coef_[..., kept], fewer.coef_, atol=1e-6)


def test_the_warning_of_separation_counts_left_out_columns():
    X, _ = make_data()
    model = jl.LogisticRegression(penalty_factor=[np.inf, 1, 0, 1])
    with pytest.warns(ConvergenceWarning, match="for ever: x2"):
        model.fit(X, X[:, 2] > 0.5)
