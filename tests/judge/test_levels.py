"""One-hot factors, whose levels are redundant, beside columns in raw units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold

import jaxlin as jl
from tests.certificate import Objective, violation
from tests.problems import MODELS

from .truth import each_storage, one_hot, projection


def factors(rng, n, *counts):
    each = [one_hot(rng.permutation(n) % count, count) for count in counts]
    return sparse.hstack(each).tocsr()


def shops(n, count, seed=31):
    """Levels and turnover, and the same with that column standardised."""
    rng = np.random.default_rng(seed)
    H, turnover = factors(rng, n, count), rng.gamma(2, 4e7, n).round()
    standard = (turnover - turnover.mean()) / turnover.std()
    y = H @ rng.normal(size=count) + 0.7 * standard + rng.normal(size=n)
    return *(sparse.hstack([H, c[:, None]]).tocsr() for c in (turnover, standard)), y


@pytest.mark.parametrize(
    "n, count, dense", [(300, 40, True), (1500, 450, True), (7000, 2300, False)]
)
@pytest.mark.parametrize(
    "model",
    [jl.LinearRegression(), jl.Ridge(0), jl.TweedieRegressor(alpha=0)],
    ids=repr,
)
def test_levels_beside_a_raw_column(model, n, count, dense):
    X, plain, y = shops(n, count)
    model.fit(X.toarray() if dense else X, y)
    assert_allclose(model.predict(X), projection(plain, y), atol=1e-4)
    # The shortest coefficients leave what all the levels share to the intercept.
    assert abs(model.coef_[:-1].mean()) < 1e-6


@each_storage
@pytest.mark.parametrize("name", ["logistic", "poisson", "gamma", "median", "hinge"])
def test_other_losses_on_levels_beside_a_raw_column(name, storage):
    X, _, y = shops(400, 25)
    X, (model, kind, goal) = X.toarray(), MODELS[name](1e-3, 400)
    y = {"binary": y > 0, "counts": np.exp(y / 2) // 1, "amounts": np.exp(y)}.get(
        kind, y
    )
    model.fit(storage(X), 1.0 * y)
    assert violation(goal, X, 1.0 * y, model.coef_.T, model.intercept_) < 1e-3


def test_a_sweep_down_to_no_penalty_on_levels_beside_a_raw_column():
    X, plain, y = shops(6000, 2100)
    grid = jl.sweep(jl.Ridge(), X, y, alpha=[1e-7, 0])
    assert_allclose(grid.predict(X), [projection(plain, y)] * 2, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"positive": True}, {"bounds": (None, 0)}, {"bounds": (2, 40)}], ids=str
)
@pytest.mark.parametrize(
    "counts, dense", [((60, 7, 3), True), ((60, 7, 3), False), ((1100, 30), False)]
)
def test_bounds_that_the_intercept_can_absorb_cost_nothing(counts, dense, options):
    rng = np.random.default_rng(32)
    X = factors(rng, 3 * counts[0] + 100, *counts)
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=X.shape[0])
    model = jl.LinearRegression(**options).fit(X.toarray() if dense else X, y)
    least = np.sum((y - projection(X, y)) ** 2)
    assert_allclose(np.sum((y - model.predict(X)) ** 2), least, 1e-6)
    assert (model.coef_.clip(*options.get("bounds", (0, None))) == model.coef_).all()


def lasso_gap(X, y, model, alpha):
    """The relative duality gap, from a scaled residual."""
    residual, n = y - model.predict(X), len(y)
    primal = residual @ residual / (2 * n) + alpha * abs(model.coef_).sum()
    u = residual - residual.mean()
    u = u * min(1, n * alpha / abs(X.T @ u).max())
    return 1 - (u @ y - u @ u / 2) / n / primal


@pytest.mark.parametrize("counts, dense", [((90, 12, 4), True), ((700, 150, 9), False)])
def test_a_batch_of_lassos_on_factors(counts, dense):
    rng = np.random.default_rng(33)
    X = factors(rng, 4 * counts[0], *counts)
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=X.shape[0])
    X = X.toarray() if dense else X
    for model in jl.sweep(jl.Lasso(), X, y, alpha=np.geomspace(1e-2, 1e-5, 6)):
        assert lasso_gap(X, y, model, model.alpha) < 1e-4


def test_a_default_lasso_cv_on_sparse_factors():
    rng = np.random.default_rng(36)
    X = factors(rng, 3600, 800, 120, 15)
    y = X @ rng.normal(size=935) + rng.normal(size=3600)
    model = jl.LassoCV().fit(X, y)
    assert model.mse_path_.mean(axis=1).min() < 0.6 * y.var()
    assert lasso_gap(X, y, model, model.alpha_) < 1e-4


@each_storage
def test_lasso_folds_on_factors_equal_separate_fits(storage):
    rng = np.random.default_rng(34)
    X = factors(rng, 700, 130, 30, 5).toarray()
    y = X @ rng.normal(size=165) + rng.normal(size=700)
    # A little ridge makes the predictions unique on held-out rows too.
    model = jl.ElasticNetCV(l1_ratio=0.99, alphas=12, cv=3).fit(storage(X), y)
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        alpha = model.alphas_[-1]
        alone = jl.ElasticNet(alpha, l1_ratio=0.99).fit(X[train], y[train])
        goal = Objective("squared", l1=0.99 * alpha, l2=0.01 * alpha)
        assert violation(goal, X[train], y[train], alone.coef_, alone.intercept_) < 1e-3
        error = np.mean((y[test] - alone.predict(X[test])) ** 2)
        assert_allclose(model.mse_path_[-1, fold], error, 1e-3)


@pytest.mark.parametrize("count, dense", [(80, True), (80, False), (1300, False)])
def test_a_batch_of_lassos_on_levels_and_times(count, dense):
    rng, n = np.random.default_rng(35), 5 * count
    H = factors(rng, n, count)
    times = np.c_[rng.integers(0, 6e7, n), rng.integers(60, 7200, n)] * 1.0
    y = H @ rng.normal(size=count) + times[:, 1] / 2000 + rng.normal(size=n)
    X = sparse.hstack([H, 1.6e9 + times.cumsum(axis=1)]).tocsr()
    basis = np.linalg.qr(np.c_[np.ones(n), times])[0]
    grid = jl.sweep(
        jl.Lasso(), X.toarray() if dense else X, y, alpha=[2e-3, 3e-4, 2e-5]
    )
    for model in grid:
        # The times' coefficients are tiny, so they are as good as unpenalised.
        residual, coef = y - model.predict(X), model.coef_[:count]
        assert np.linalg.norm(basis.T @ residual) < 1e-4 * np.linalg.norm(residual)
        pull = H.T @ residual / n / model.alpha
        assert abs(pull).max() < 1.01
        assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), 1e-2)
