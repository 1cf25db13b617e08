"""Solvers by scikit-learn's names."""

from jaxlin import solvers
from jaxlin.losses import PiecewiseLinear
from jaxlin.runtime.task import Task
from jaxlin.solvers.base import Solver
from jaxlin.solvers.hessian import require_memory
from jaxlin.solvers.problem import Problem

_NAMES = {
    solvers.AugmentedLagrangian: "augmented-lagrangian",
    solvers.ConjugateGradient: "sparse_cg",
    solvers.Newton: "newton",
    solvers.NewtonCG: "newton-cg",
    solvers.WorkingSet: "working-set",
}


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
