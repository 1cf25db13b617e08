"""Many targets go through the engine as one task, and must equal one fit for each."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone

import jaxlin as jl


def problem(n, p, count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * np.logspace(-1, 2, p) + 3
    signal = X / X.std(axis=0) @ rng.normal(size=(p, count))
    return X, signal + rng.normal(size=(n, count)), rng.uniform(0, 2, n)


@pytest.mark.parametrize("count", [16, 17, 150])
@pytest.mark.parametrize("kind", ["tall", "wide", "sparse", "repeated column"])
@pytest.mark.parametrize(
    "model",
    [jl.LinearRegression(), jl.Ridge(), jl.ElasticNet(0.1), jl.Ridge(positive=True)],
    ids=repr,
)
def test_each_target_gets_its_own_fit(model, kind, count):
    X, y, weight = problem(*((12, 210) if kind == "wide" else (60, 8)), count)
    X = {"sparse": sparse.csr_array(X), "repeated column": X[:, [0, 0, 1]]}.get(kind, X)
    together = clone(model).fit(X, y, weight)
    assert together.converged_ and together.intercept_.shape == (count,)
    for k in 0, count - 1:
        alone = clone(model).fit(X, y[:, k], weight)
        np.testing.assert_allclose(together.coef_[k], alone.coef_, 1e-5, 1e-6)
        assert together.intercept_[k] == pytest.approx(alone.intercept_, abs=1e-4)
    if isinstance(model, jl.ElasticNet):
        assert len(together.n_iter_) == len(together.dual_gap_) == count


@pytest.mark.parametrize("model", [jl.Ridge(), jl.Lasso()], ids=repr)
def test_a_sweep_of_many_targets(model):
    X, y, _ = problem(60, 8, 20)
    swept = jl.sweep(model, X, y, alpha=[0.01, 1.0])
    alone = clone(model).set_params(alpha=1.0).fit(X, y[:, 7])
    np.testing.assert_allclose(swept.coef_[1, 7], alone.coef_, atol=1e-8)


@pytest.mark.parametrize("shape", [(700, 5, 300), (30, 25, 3), (30, 300, 3)])
def test_leave_one_out_scores_without_keeping_the_residuals(shape):
    X, y, weight = problem(*shape)
    X[1:, 0] = 0  # the first row's leverage is all but one
    settings = {"alphas": np.logspace(-2, 4, 25), "alpha_per_target": True}
    model = jl.RidgeCV(**settings).fit(X, y, weight)
    peer = linear_model.RidgeCV(gcv_mode="svd", **settings).fit(X, y, weight)
    np.testing.assert_allclose(model.best_score_, peer.best_score_, 1e-6)
    np.testing.assert_array_equal(model.alpha_, peer.alpha_)
