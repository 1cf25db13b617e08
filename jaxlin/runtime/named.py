"""Solvers by scikit-learn's names."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin import solvers
from jaxlin.backend import Array, on_device
from jaxlin.design import Sparse
from jaxlin.losses import PiecewiseLinear
from jaxlin.runtime import staging
from jaxlin.runtime.devices import full_precision
from jaxlin.runtime.task import Task
from jaxlin.solvers.base import Result, Solver, iterate
from jaxlin.solvers.hessian import require_memory
from jaxlin.solvers.problem import Problem
from jaxlin.solvers.sag import Layout

_NAMES = {
    solvers.AugmentedLagrangian: "augmented-lagrangian",
    solvers.ConjugateGradient: "sparse_cg",
    solvers.Newton: "newton",
    solvers.NewtonCG: "newton-cg",
    solvers.ProximalGradient: "proximal-gradient",
    solvers.WorkingSet: "working-set",
}
_FIRST_ORDER = {"lbfgs": solvers.LBFGS, "sag": solvers.SAG, "saga": solvers.SAGA}
_TINY_BUDGET = 20  # a max_iter up to this asks for an unfinished fit
_PATIENCE = 300  # steps, after which a second-order method is the quicker way to finish
_LARGEST_COPY = 2**28  # entries


def named_solver(task: Task, problem: Problem) -> Solver | None:
    """The algorithm that scikit-learn's solver name stands for, where it applies."""
    smooth_loss = not isinstance(problem.loss, PiecewiseLinear)
    if task.method == "newton-cholesky" and smooth_loss:
        require_memory(problem.design.size, "solver='newton-cholesky'")
        return solvers.Newton(form="matrix")
    if task.method == "newton-cg" and smooth_loss:
        return solvers.NewtonCG()
    if problem.least_squares and problem.penalty.smooth:
        return solvers.ConjugateGradient()
    return None


def name_of(solver: Solver) -> str:
    if getattr(solver, "form", None) == "matrix":
        return "newton-cholesky"
    return _NAMES[type(solver)]


def solve_by_name(
    task: Task,
    problem: Problem,
    theta: Array,
    otherwise: Callable[[Task, Problem, Array], tuple[Result, str]],
) -> tuple[Result, str]:
    """Run L-BFGS, SAG or SAGA if one is named; `otherwise` does what it leaves undone."""
    if not _applies(task.method, problem):
        return otherwise(task, problem, theta)
    solver = _FIRST_ORDER[task.method](task.tol)
    budget = min(task.max_iter or _PATIENCE, _PATIENCE)
    values = getattr(problem.design.matrix, "values", None)
    with full_precision(), staging.beside(values):
        if isinstance(solver, solvers.SAGA):
            solver = solver.replace(seed=staging.common_seed(task.seed, values))
            first = solver.start_on(_layout(problem), problem, theta)
        else:
            first = solver.start(problem, theta)
        result = iterate(*first, task.tol, budget, problem.design.eps)
    finished = result.converged and result.n_iter < budget
    # Without a penalty the optimum may be one of many, or not exist, which these
    # methods cannot tell.
    if budget <= _TINY_BUDGET or (finished and not problem.penalty.unheld().all()):
        return result, task.method
    # An unfinished, unpenalised run may have drifted far along a flat direction.
    adrift = problem.penalty.unheld().all() and not finished
    theta = theta if adrift or not np.isfinite(result.theta).all() else result.theta
    rest, name = otherwise(task._replace(max_iter=None), problem, theta)
    name = task.method if finished else f"{task.method}+{name}"
    return rest._replace(n_iter=result.n_iter), name


def _applies(method: str, problem: Problem) -> bool:
    if method not in _FIRST_ORDER or isinstance(problem.loss, PiecewiseLinear):
        return False
    if not (problem.penalty.smooth or method == "saga"):
        return False
    return method == "lbfgs" or _can_draw_from(problem.design.matrix)


def _can_draw_from(matrix: Any) -> bool:
    """SAG draws rows at random, which needs them all in the memory of JAX's devices."""
    if isinstance(matrix, Sparse) or on_device(matrix.values):
        return True
    streamed = getattr(matrix, "streamed", False)
    return not streamed and matrix.values.size <= _LARGEST_COPY


def _layout(problem: Problem) -> Layout:
    rows = staging.rows_of(problem.design.matrix)
    norms = functools.partial(staging.row_norms, problem.design.matrix, rows.shift)
    if on_device(rows.values):  # copies, since the compiled loop writes to its slopes
        return Layout(rows, norms, jnp.copy, problem.design.n_rows)
    length = staging.bucket(problem.design.n_rows)
    dtype = problem.design.matrix.dtype

    def place(array: Array) -> Array:
        kind = dtype if array.dtype.kind == "f" else None
        return jax.device_put(staging.padded(array, length, -1, kind))

    return Layout(staging.resident(rows, length), norms, place, length)
