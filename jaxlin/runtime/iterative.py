"""Run a solver on concrete data, and escalate to a stronger one where it falls short."""

import functools
from collections.abc import Iterator

import numpy as np

from jaxlin import solvers
from jaxlin.backend import Array
from jaxlin.design import Design
from jaxlin.losses import PiecewiseLinear
from jaxlin.runtime import careful, few_columns, least_norm
from jaxlin.runtime.blocks import SMALL
from jaxlin.runtime.data import Data
from jaxlin.runtime.factor import checked_cholesky
from jaxlin.runtime.huber import fit_with_scale
from jaxlin.runtime.lockstep import in_lockstep
from jaxlin.runtime.named import name_of, named_solver, solve_by_name
from jaxlin.runtime.single import offer_single
from jaxlin.runtime.subsample import rough_start
from jaxlin.runtime.task import Fit, Task
from jaxlin.solvers.base import Result, run
from jaxlin.solvers.choice import choose
from jaxlin.solvers.hessian import cheaper_form, fits_in_memory
from jaxlin.solvers.newton_hessians import Memory
from jaxlin.solvers.problem import Problem

_MOST_LANES = 32

#: Steps after which slow progress is put down to the data's conditioning.
_PATIENCE: dict[type, int] = {
    solvers.AugmentedLagrangian: 25,
    solvers.ConjugateGradient: 1000,
    solvers.Newton: 50,
    solvers.NewtonCG: 50,
}


def fit_iteratively(data: Data, tasks: list[Task]) -> Iterator[Fit]:
    """Each task starts from the last one that had the same target."""
    latest: dict[int, Array] = {}
    for batch in _batches(data, tasks):
        problems = [data.problem(t.loss, t.regulariser(data), t.target) for t in batch]
        fits = [
            functools.partial(_fit, data, latest, task, problem)
            for task, problem in zip(batch, problems, strict=True)
        ]
        design = problems[0].design
        yield from in_lockstep(design, fits) if len(fits) > 1 else [fits[0](design)]


def _batches(data: Data, tasks: list[Task]) -> Iterator[list[Task]]:
    """Runs of tasks with different targets, such as classes, that can share passes."""
    n, entries = data.matrix.shape[0], data.matrix.entries
    # Each lane holds a dozen numbers for each row. Compiled solvers cannot pause.
    most = min(_MOST_LANES, max(entries // (2**6 if data.streamed else 8), 2**20) // n)
    if (
        entries <= SMALL
        or data.on_device
        or tasks[0].method in ("lbfgs", "sag", "saga")
    ):
        most = 1
    batch: list[Task] = []
    for task in tasks:
        if batch and (len(batch) >= most or task.target in [t.target for t in batch]):
            yield batch
            batch = []
        batch.append(task)
    yield batch


def _fit(
    data: Data, latest: dict[int, Array], task: Task, problem: Problem, design: Design
) -> Fit:
    problem = problem.replace(design=design)
    theta = _start(data, task, problem, latest)
    scale = None
    if task.joint_scale:
        result, scale = fit_with_scale(problem, theta, task.tol, task.max_iter or 200)
        name = "newton"
    else:
        result, name = solve_by_name(
            task, problem, theta, functools.partial(_solve, data)
        )
    unpenalised = problem.penalty.smooth and problem.penalty.lets_escape()
    close = result.converged or result.optimality <= solvers.Solver.tol
    if close and unpenalised and _nearly_singular(problem, result):
        result = result._replace(theta=least_norm.by_factoring(data, result.theta))
    if result.converged:
        latest[task.target] = result.theta
    result = result._replace(theta=problem.canonical(result.theta, data.shift))
    return Fit.of(design, data.shift, result, name)._replace(extra=scale)


def _start(data: Data, task: Task, problem: Problem, latest: dict[int, Array]) -> Array:
    if task.start is None:
        theta = latest.get(task.target)
    else:
        theta = problem.design.unknowns(*task.start, data.shift)
    origin = problem.origin()
    if theta is None:
        return (
            origin
            if task.method != "auto" or task.joint_scale
            else rough_start(problem, origin)
        )
    theta = problem.penalty.feasible(problem.canonical(theta))

    def value(theta: Array) -> Array:
        return problem.evaluate(problem.predict(theta)).value + problem.penalty(theta)

    # A model of other data can be far worse than no model.
    return theta if task.start is None or value(theta) <= value(origin) else origin


def _solve(
    data: Data, task: Task, problem: Problem, theta: Array
) -> tuple[Result, str]:
    solver = named_solver(task, problem) or choose(problem)
    if type(solver) is solvers.Newton:
        offer_single(problem)
    budget = task.max_iter or solver.max_iter
    can_refine = fits_in_memory(2 * problem.design.size)
    patience = _PATIENCE.get(type(solver), budget) if can_refine else budget
    kinked = isinstance(problem.loss, PiecewiseLinear)
    has_matrix = cheaper_form(problem.design) == "matrix"
    if kinked and not has_matrix:
        patience *= 3  # its steps are shorter by design
    solver = solver.replace(tol=task.tol, max_iter=min(budget, patience))
    if isinstance(solver, solvers.AugmentedLagrangian):
        result = few_columns.solve(solver, problem, theta)
    else:
        result = run(solver, problem, theta)
    by_sets = isinstance(solver, solvers.WorkingSet)
    left = budget - result.n_iter
    if (can_refine or by_sets) and left > 0 and _needs_refining(problem, result):
        stronger = _refined(solver, task.tol, left)
        if kinked and has_matrix and problem.penalty.replace(l1=None).smooth:
            again = careful.solve(data, stronger, problem, result.theta)
        else:
            again = run(stronger, problem, result.theta)
        if again.converged or not result.converged:
            result = again._replace(n_iter=result.n_iter + again.n_iter)
    if isinstance(solver, solvers.ConjugateGradient):
        result = result._replace(theta=least_norm.by_products(problem, result.theta))
    return result, name_of(solver)


def _refined(solver: solvers.Solver, tol: float, max_iter: int) -> solvers.Solver:
    if isinstance(solver, solvers.WorkingSet):
        return solvers.WorkingSet(tol, max_iter, refined=True)
    if isinstance(solver, solvers.AugmentedLagrangian):
        return solvers.AugmentedLagrangian(tol, max_iter, form="refined")
    return solvers.Newton(tol, max_iter, form="refined")


def _needs_refining(problem: Problem, result: Result) -> bool:
    if not np.isfinite(result.optimality):
        return False
    if not result.converged:
        return True
    return _nearly_singular(problem, result)  # which may hide a direction of descent


def _nearly_singular(problem: Problem, result: Result) -> bool:
    if not isinstance(result.work, Memory) or not result.work.matrix.size:
        return False
    low, high = problem.penalty.face(result.theta)
    free = np.flatnonzero((low < result.theta) & (result.theta < high))
    if problem.design.outputs:
        free = free[free >= problem.design.width]  # softmax leaves one class redundant
    if not len(free):
        return False
    limit, l2 = problem.design.eps**-0.35, problem.penalty.l2[free]
    if (len(free) * result.work.matrix.diagonal()[free] < limit**2 * l2).all():
        return False  # the penalty alone bounds the condition number
    matrix = result.work.matrix.take(free, 0).take(free, 1)
    return checked_cholesky(matrix, l2).condition > limit
