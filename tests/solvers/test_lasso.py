"""Lassos on many columns, and whole paths of them, against the optimality conditions."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin.linalg.tableau import Tableau
from jaxlin.plan import lassos


def regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.6 * X[:, :-1]
    y = X[:, :: p // 20] @ rng.normal(size=len(X[0, :: p // 20])) + 2 * rng.normal(
        size=n
    )
    top = abs((y - y.mean()) @ X).max() / n
    return X + rng.uniform(-1, 1, p), y + 3, top


def violation(X, y, model, weight=None):
    """The largest breach of the optimality conditions, free of units."""
    share = np.ones(len(y)) if weight is None else weight
    share, w = share / share.sum(), model.coef_
    miss = X @ w + model.intercept_ - y
    factor = 1 if model.penalty_factor is None else model.penalty_factor
    l1, l2 = (model.alpha * factor * r for r in (model.l1_ratio, 1 - model.l1_ratio))
    X = X - model.fit_intercept * (share @ X)
    slope = (share * miss) @ X + l2 * w
    lower, upper = model.bounds or (0 if model.positive else -np.inf, np.inf)
    assert ((lower <= w) & (w <= upper)).all()
    rising = (w < upper) * (-slope - np.where(w < 0, -l1, l1))
    falling = (w > lower) * (slope + np.where(w > 0, l1, -l1))
    worst = (np.maximum(rising, falling) / np.sqrt(share @ X**2 + 1e-20)).max()
    return max(worst, model.fit_intercept * abs(share @ miss)) / y.std()


@pytest.fixture
def unaided(monkeypatch):
    """Gradient steps would hide the pivots' mistakes by finishing for them."""
    monkeypatch.delattr(lassos, "minimise")
    monkeypatch.delattr(lassos, "_in_batches")


SETTINGS = {
    "lasso": lambda p: {},
    "net": lambda p: {"l1_ratio": 0.5},
    "positive": lambda p: {"positive": True},
    "boxed": lambda p: {"bounds": (np.where(np.arange(p) % 97, -0.2, 0.01), 0.3)},
    "factors": lambda p: {"penalty_factor": np.arange(p) % 41 / 20},
    "origin": lambda p: {"fit_intercept": False},
}


@pytest.mark.parametrize("shape", [(40, 150), (60, 500), (300, 2000)])
@pytest.mark.parametrize("name", SETTINGS)
def test_single_fits_and_paths_are_exact(shape, name, unaided):
    X, y, top = regression(*shape)
    model = jl.ElasticNet(0.03 * top, **{"l1_ratio": 1, **SETTINGS[name](shape[1])})
    assert violation(X, y, model.fit(X, y)) < 1e-10
    path = jl.sweep(model, X, y, alpha=top * np.geomspace(1.1, 0.01, 30))
    assert max(violation(X, y, each) for each in path) < 1e-10


@pytest.mark.parametrize("form", [np.asfortranarray, np.float32, sparse.csr_array])
def test_weights_with_any_storage(form, unaided):
    X, y, top = regression(150, 2000)
    X = np.float32(X * (X > 0.5)).astype(float)
    weight = np.random.default_rng(1).integers(0, 3, len(y))
    alphas = top * np.array([0.01, 0.2, 0.2, 0.05, 0.06])
    path = jl.sweep(jl.Lasso(), form(X), y, sample_weight=weight, alpha=alphas)
    assert max(violation(X, y, each, weight) for each in path) < 1e-10


@pytest.mark.parametrize("p", [120, 600])
@pytest.mark.parametrize("blur", [0, 1e-7])
def test_copied_and_constant_columns_until_the_rows_are_used_up(p, blur):
    X, y, top = regression(30, p)
    X[:, p // 2 :] = -X[:, : p // 2] + blur * X[:, p // 2 :]
    X[:, 5] = 0.1
    path = jl.sweep(jl.Lasso(), X, y, alpha=top * np.geomspace(1, 1e-5, 12))
    assert max(violation(X, y, each) for each in path) < 1e-10
    assert violation(X, y, jl.Lasso(1e-5 * top).fit(X, y)) < 1e-10


@pytest.mark.parametrize("share", [0.5, 0.02])
def test_many_targets_and_a_warm_start(share):
    X, y, top = regression(150, 600)
    Y = y[:, None] + np.random.default_rng(1).normal(size=(len(y), 5))
    together = jl.Lasso(share * top).fit(X, Y)
    alone = jl.Lasso(share * top, warm_start=True)
    for y, coef in zip(Y.T, together.coef_, strict=True):
        assert violation(X, y, alone.fit(X, y)) < 1e-10
        np.testing.assert_allclose(coef, alone.coef_, atol=1e-8)


def test_running_out_of_rounds_warns():
    X, y, top = regression(100, 1000)
    with pytest.warns(ConvergenceWarning):
        model = jl.Lasso(0.01 * top, max_iter=2).fit(X, y)
    assert model.n_iter_ == 2 and model.optimality_ > model.tol


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_in_a_column_that_is_never_used_is_refused(bad):
    X, y, top = regression(200, 2000)
    X[101, 1777] = bad
    with pytest.raises(ValueError, match="NaN|infinity"):
        jl.Lasso(0.5 * top).fit(X, y)


def test_tableau_follows_pivots_and_exchanges():
    rng = np.random.default_rng(0)
    rows, ridge = rng.normal(size=(12, 40)), rng.uniform(0, 1, 15)
    tableau = Tableau(rows @ rows.T, ridge[:12], np.arange(12) < 5)
    for k in rng.integers(0, 12, 70):
        tableau.pivot(k, tableau.column(k))
    slots = np.append((~tableau.basic).argmax(), [12, 13, 14])
    rows = np.vstack([rows, np.zeros((3, 40))])
    rows[slots] = rng.normal(size=(4, 40))
    tableau.exchange(slots, rows[slots] @ rows.T, ridge)
    tableau.pivot(13, tableau.column(13))
    inputs = np.diag(1.0 * ~tableau.basic)  # θ outside the basis, the gradient on it
    hessian = rows @ rows.T + np.diag(ridge)
    theta = np.linalg.inv(np.where(tableau.basic[:, None], hessian, inputs))
    expected = np.where(tableau.basic[:, None], -theta, hessian @ theta)
    np.testing.assert_allclose([*map(tableau.column, range(15))], expected.T, atol=1e-9)


def test_nearly_parallel_columns_hide_no_gain():
    rng = np.random.default_rng(0)
    seconds = rng.uniform(0, 86400, (40, 800))
    X, y = 1.7e9 + seconds, seconds[:, :3].sum(axis=1) / 3e4 + rng.normal(size=40)
    coef = jl.Lasso(3000, fit_intercept=False).fit(X, y).coef_
    residual = y - X @ coef
    value = (residual**2).mean() / 2 + 3000 * abs(coef).sum()
    # Any residual whose correlations are within alpha gives a lower bound.
    pull = residual @ X / 40
    dual = residual - (pull.max() + pull.min()) / 2 / X.mean()
    dual *= min(1, 3000 / abs(dual @ X / 40).max())
    assert value - (dual @ y - dual @ dual / 2) / 40 < 1e-4 * value
