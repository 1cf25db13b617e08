"""A user's penalty, known by its value and its proximal map, on the shared engine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import losses, penalties, solvers
from jaxlin.design import store
from jaxlin.plan.table import Plan, Rung
from jaxlin.problem.as_regulariser import regulariser
from jaxlin.problem.data import Data
from jaxlin.problem.task import Task
from jaxlin.runtime.fit import fit_all


class Groups(penalties.Penalty):
    """The sum of the norms of runs of four coefficients."""

    alpha: float

    def __call__(self, w):
        return self.alpha * jnp.linalg.norm(w.reshape(-1, 4), axis=1).sum()

    def prox(self, w, step):
        norms = jnp.linalg.norm(w.reshape(-1, 4), axis=1).repeat(4)
        return w * jnp.maximum(1 - step * self.alpha / jnp.maximum(norms, 1e-30), 0)


class OwnL1(penalties.Penalty):
    alpha: float

    def __call__(self, w):
        return self.alpha * abs(w).sum()

    def prox(self, w, step):
        return jnp.sign(w) * jnp.maximum(abs(w) - step * self.alpha, 0)


class Ball(penalties.Penalty):
    """A constraint, which couples all the coefficients."""

    radius: float

    def __call__(self, w):
        return jnp.where(jnp.linalg.norm(w) > self.radius * (1 + 1e-9), jnp.inf, 0.0)

    def prox(self, w, step):
        return w * self.radius / jnp.maximum(jnp.linalg.norm(w), self.radius)


def make(n, p, decades=0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y = X[:, :8] @ rng.normal(size=8) + 0.3 * rng.normal(size=n)
    return X * 10 ** rng.uniform(-decades / 2, decades / 2, p // 4).repeat(4), y


def assert_group_optimum(X, y, loss, alpha, coef, intercept):
    coef = np.asarray(coef)
    slope = loss.derivatives(X @ coef + float(intercept), y)[1] / len(y)
    pull, groups = (-slope @ X).reshape(-1, 4), coef.reshape(-1, 4)
    norms = np.linalg.norm(groups, axis=1)
    used = norms > 0
    assert 0 < used.sum() < len(used) / 4 and abs(slope.sum()) < 1e-6
    assert_allclose(pull[used], alpha * (groups[used].T / norms[used]).T, atol=1e-4)
    assert np.linalg.norm(pull[~used], axis=1).max() < alpha


@pytest.mark.parametrize("front", ["climb", "solve"])
@pytest.mark.parametrize("loss", [losses.Squared(), losses.Logistic()], ids=str)
def test_a_group_penalty_runs_on_the_working_set(loss, front):
    X, y = make(80, 600)
    y, alpha = (y, 0.4) if loss == losses.Squared() else (1.0 * (y > 0), 0.12)
    if front == "solve":
        solver = solvers.WorkingSet(size=120)
        fit = jl.solve(X, y, loss=loss, penalty=Groups(alpha), solver=solver)
    else:
        plan = Plan((Rung("newton", ("working set",)),))
        task = Task(loss, regulariser(Groups(alpha)))
        (fit,) = fit_all(Data(store(X, float), y[None]), [task], plan=plan)
        assert fit.method == "working-set"
    assert fit.converged
    assert_group_optimum(X, y, loss, alpha, fit.coef, fit.intercept)


@pytest.mark.slow
def test_the_plan_gives_a_wide_problem_the_working_set():
    X, y = make(60, 1600)
    data, task = (
        Data(store(X, float), y[None]),
        Task(losses.Squared(), regulariser(Groups(0.5))),
    )
    (on_host,), traced = fit_all(data, [task]), jl.solve(X, y, penalty=Groups(0.5))
    assert on_host.method == "working-set" and on_host.converged and traced.converged
    assert_allclose(traced.coef, on_host.coef, atol=1e-4)


@pytest.mark.slow
def test_steps_are_scaled_to_the_columns():
    X, y = make(200, 32, decades=6)
    own, given = (jl.solve(X, y, penalty=p(0.05)) for p in (OwnL1, penalties.L1))
    assert own.converged and own.n_iter <= 4
    assert_allclose(own.coef, given.coef, rtol=1e-6)
    grouped = jl.solve(X, y, penalty=Groups(0.05))
    assert grouped.converged and grouped.n_iter <= 8


@pytest.mark.slow
def test_a_penalty_without_blocks_keeps_one_step():
    """On a ball, the optimum is the ridge fit of that norm."""
    X, y = make(100, 12, decades=2)
    ridge = jl.Ridge(30.0).fit(X, y).coef_
    fit = jl.solve(X, y, penalty=Ball(np.linalg.norm(ridge)))
    assert fit.converged
    assert_allclose(fit.coef, ridge, atol=1e-5)


def test_the_derivative_needs_no_matrix_of_all_the_coefficients():
    def size(alpha, X, Y):
        return jl.solve(X, Y, penalty=OwnL1(alpha)).coef.sum()

    shapes = (jax.ShapeDtypeStruct(s, "float32") for s in [(), (300, 512), (300, 100)])
    compiled = jax.jit(jax.grad(size)).lower(*shapes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**29
