"""L-BFGS, SAG and SAGA, where an estimator asks for them by name."""

from collections.abc import Callable

import numpy as np

from jaxlin import solvers
from jaxlin.backend import Array
from jaxlin.design import staging
from jaxlin.devices import full_precision
from jaxlin.problem.problem import Problem
from jaxlin.problem.task import Task
from jaxlin.solvers.base import Result, iterate

_FIRST_ORDER = {"lbfgs": solvers.LBFGS, "sag": solvers.SAG, "saga": solvers.SAGA}
_TINY_BUDGET = 20  # a max_iter up to this asks for an unfinished fit
_PATIENCE = 300  # steps, after which a second-order method is the quicker way to finish


def solve_by_name(
    task: Task,
    problem: Problem,
    theta: Array,
    otherwise: Callable[[Task, Problem, Array], tuple[Result, str]],
) -> tuple[Result, str]:
    """Run the task's method; `otherwise` does what it leaves undone."""
    solver = _FIRST_ORDER[task.method](task.tol)
    budget = min(task.max_iter or _PATIENCE, _PATIENCE)
    values = problem.design.matrix.device_array
    with full_precision(), staging.beside(values):
        if isinstance(solver, solvers.SAGA):
            solver = solver.replace(seed=staging.common_seed(task.seed, values))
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
