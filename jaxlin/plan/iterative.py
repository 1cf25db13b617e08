"""Step an iterative solver through a group of tasks, which share starts and passes."""

import functools
from collections.abc import Iterator

from jaxlin import solvers
from jaxlin.backend import Array
from jaxlin.design import SMALL, Design
from jaxlin.linalg.cholesky import checked_cholesky
from jaxlin.plan.first_order import solve_by_name
from jaxlin.plan.lockstep import in_lockstep
from jaxlin.plan.solvers import name_of, solver_of
from jaxlin.plan.table import Rung
from jaxlin.problem.accurate import can_factor
from jaxlin.problem.data import Data
from jaxlin.problem.float32_copy import offer_single
from jaxlin.problem.hessian import require_memory
from jaxlin.problem.problem import Problem
from jaxlin.problem.task import Fit, Task, paths
from jaxlin.reductions.continuation import Continuation
from jaxlin.reductions.row_sample import rough_start
from jaxlin.solvers.base import Result
from jaxlin.solvers.concomitant import fit_with_scale
from jaxlin.solvers.lagrangian import Multipliers
from jaxlin.solvers.newton.hessians import Memory

_MOST_LANES = 32
_PATHS = "douglas-rachford"
_SHORTEST_PATH = 4  # fewer L1 fits are quicker by Newton's method


def fit_iteratively(rung: Rung, data: Data, tasks: list[Task]) -> Iterator[Fit]:
    """Each task starts from the last one that had the same target."""
    latest: dict[int, Array] = {}
    followed = dict(_along_paths(data, tasks, latest)) if rung.start == _PATHS else {}
    left = [task for place, task in enumerate(tasks) if place not in followed]
    rest = _in_turn(rung, data, left, latest)
    return (followed.get(place) or next(rest) for place in range(len(tasks)))


def _along_paths(
    data: Data, tasks: list[Task], latest: dict[int, Array]
) -> Iterator[tuple[int, Fit]]:
    """The fits that continuation can finish, with their places."""
    for members, multiples in paths(tasks):
        first = tasks[members[0]]
        problem = data.problem(first.loss, first.regulariser(data), first.target)
        if problem.penalty.is_plain and len(members) < _SHORTEST_PATH:
            continue
        design, tol = problem.design, min(tasks[place].tol for place in members)
        # Where steps are cheap, further digits are almost free.
        goal = max(tol**2 * (1e-3 if design.matrix.entries < 2**16 else 0.5), 1e-13)
        path = Continuation(problem, multiples, _start(None, data, first, problem, {}))
        results = path.results(goal, first.max_iter or solvers.Solver.max_iter)
        for place, (theta, error, _, steps, _) in zip(members, results, strict=False):
            latest[first.target] = theta
            model = design.model(problem.canonical(theta, data.shift), data.shift)
            yield place, Fit(*model, True, float(error), steps, _PATHS)


def _in_turn(
    rung: Rung, data: Data, tasks: list[Task], latest: dict[int, Array]
) -> Iterator[Fit]:
    for batch in _batches(data, tasks):
        problems = [data.problem(t.loss, t.regulariser(data), t.target) for t in batch]
        fits = [
            functools.partial(_fit, rung, data, latest, task, problem)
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
    rung: Rung,
    data: Data,
    latest: dict[int, Array],
    task: Task,
    problem: Problem,
    design: Design,
) -> Fit:
    problem = problem.replace(design=design)
    theta = _start(rung.start, data, task, problem, latest)
    sigma = None
    if rung.solver == "concomitant":
        result, sigma = fit_with_scale(problem, theta, task.tol, task.max_iter or 200)
        name = "newton"
    elif rung.start == task.method:
        result, name = solve_by_name(
            task, problem, theta, functools.partial(_solve, rung)
        )
    else:
        result, name = _solve(rung, task, problem, theta)
    dependent = task.wants_least_norm and _may_be_singular(problem, result)
    if result.converged and task.loss.convex:  # else a start would choose the optimum
        latest[task.target] = result.theta
    result = result._replace(theta=problem.canonical(result.theta, data.shift))
    slopes = result.work.slope if isinstance(result.work, Multipliers) else None
    coef, intercept = design.model(result.theta, data.shift)
    status = bool(result.converged), float(result.optimality), int(result.n_iter), name
    return Fit(
        coef, intercept, *status, slopes=slopes, sigma=sigma, dependent=dependent
    )


def _start(
    how: str | None, data: Data, task: Task, problem: Problem, latest: dict[int, Array]
) -> Array:
    if task.start is None:
        theta = latest.get(task.target)
    else:
        theta = problem.design.unknowns(*task.start, data.shift)
    origin = problem.origin()
    if theta is None:
        return rough_start(problem, origin) if how == "row sample" else origin
    theta = problem.penalty.feasible(problem.canonical(theta))
    # A model of other data can be far worse than no model.
    good = task.start is None or problem.objective(theta) <= problem.objective(origin)
    return theta if good else origin


def _solve(
    rung: Rung, task: Task, problem: Problem, theta: Array
) -> tuple[Result, str]:
    solver = solver_of(rung, task.tol, task.max_iter, can_factor(problem.design.size))
    if rung.solver == "newton-cholesky":
        require_memory(problem.design.size, "solver='newton-cholesky'")
    if type(solver) is solvers.Newton:
        offer_single(problem)
    return solver.run(problem, theta), name_of(rung)


def _may_be_singular(problem: Problem, result: Result) -> bool:
    if not isinstance(result.work, Memory) or not result.work.matrix.size:
        return True
    first = (
        problem.design.width if problem.design.outputs else 0
    )  # one class is redundant
    matrix = result.work.matrix[first:, first:]
    return checked_cholesky(matrix, 0.0).condition > problem.design.eps**-0.35
