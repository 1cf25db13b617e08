"""Every solver name reaches the same optimum, on raw columns."""

import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin import losses, penalties, solvers

rng = np.random.default_rng(0)
Z = rng.normal(size=(300, 4))
X = Z * [1e6, 0.1, 300.0, 1.0] + [1.7e9, 0.0, 2e4, 5.0]
y = Z @ [1.0, -1.0, 0.5, 0.0] + rng.logistic(size=300)
FIRST_ORDER = ["lbfgs", "sag", "saga"]


@pytest.mark.parametrize("name", [*FIRST_ORDER, "newton-cg", "newton-cholesky"])
@pytest.mark.parametrize(
    "labels", [y > 0, np.digitize(y, [-1, 1])], ids=["two", "three"]
)
def test_logistic(name, labels):
    model = jl.LogisticRegression(solver=name, max_iter=100, random_state=0).fit(
        X, labels
    )
    want = jl.LogisticRegression().fit(X, labels).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), want, atol=1e-5)
    assert model.solver_ == name


@pytest.mark.parametrize("name", [*FIRST_ORDER, "svd", "cholesky", "sparse_cg"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_ridge(name, storage):
    model = jl.Ridge(solver=name, random_state=0).fit(storage(X), y)
    np.testing.assert_allclose(
        model.predict(X), jl.Ridge().fit(X, y).predict(X), atol=1e-4
    )
    assert model.solver_ == name


@pytest.mark.parametrize("name", FIRST_ORDER)
def test_only_saga_takes_an_l1_penalty_itself(name):
    model = jl.LogisticRegression("l1", C=0.1, random_state=0)
    want = model.fit(X, y > 0).coef_
    np.testing.assert_allclose(
        model.set_params(solver=name).fit(X, y > 0).coef_, want, 1e-4
    )
    assert (model.solver_ == name) == (name == "saga")


def test_the_automatic_solver_finishes_unless_the_budget_is_tiny():
    close = Z + 300 * Z[:, :1]
    model = jl.LogisticRegression(solver="saga", max_iter=30, random_state=0)
    want = jl.LogisticRegression().fit(close, y > 0).coef_
    np.testing.assert_allclose(model.fit(close, y > 0).coef_, want, atol=1e-5)
    assert model.solver_ == "saga+newton"
    for name in FIRST_ORDER:
        with pytest.warns(ConvergenceWarning):
            model.set_params(solver=name, max_iter=2).fit(close, y > 0)


@pytest.mark.parametrize("solver", [solvers.LBFGS(), solvers.SAG(), solvers.SAGA()])
def test_through_solve(solver):
    want = jl.LogisticRegression(alpha=3.0).fit(X, y > 0).coef_[0]
    with jax.enable_x64(True):
        fit = jl.solve(
            X, y > 0, loss=losses.Logistic(), penalty=penalties.L2(0.01), solver=solver
        )
    assert fit.converged
    np.testing.assert_allclose(fit.coef, want, 1e-4)


def test_lbfgs_does_not_leave_an_exact_fit_for_a_plateau():
    A, coef = np.column_stack([np.arange(5), np.ones(5, int)]), [0.2, -0.1]
    model = jl.TweedieRegressor(power=0, link="log", alpha=0, fit_intercept=False)
    model.set_params(solver="lbfgs", tol=1e-8).fit(A, np.exp(np.dot(A, coef)))
    np.testing.assert_allclose(model.coef_, coef, 1e-6)
