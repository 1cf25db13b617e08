"""Fit a list of tasks to one data set, sharing whatever work they can."""

import contextlib
import functools
from typing import Any

import numpy as np

from jaxlin.backend import resolution
from jaxlin.design import SMALL
from jaxlin.devices import full_precision
from jaxlin.judge.batch import vouch
from jaxlin.losses import Squared
from jaxlin.plan import table
from jaxlin.plan.climb import climb, verdict_line
from jaxlin.plan.ladder import Ladder
from jaxlin.plan.routes import take
from jaxlin.plan.table import Plan, Rung
from jaxlin.plan.traits import Traits, kind
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Report, Tick
from jaxlin.reductions.left_out import without_left_out
from jaxlin.reductions.row_space import row_space, shared_pattern
from jaxlin.runtime.dispersion import WithDispersion
from jaxlin.solvers import Solver
from jaxlin.threads import single_blas

_EPS = 2.0**-52, 2.0**-23
_TAKE_RANGES = Rung("normal-equations"), Rung("proximal-gradient", ("gram",))


def fitting(data: Data) -> contextlib.AbstractContextManager[object]:
    """The settings under which the runtime works; none outlives the block."""
    # BLAS starts no threads for tiny matrices, and needs them to factor huge ones.
    (n, p), quiet = data.matrix.shape, np.errstate(all="ignore")
    if n * p <= SMALL // 16 and p <= 20 and not data.on_device:
        return quiet
    with contextlib.ExitStack() as stack:
        stack.enter_context(quiet)
        if data.matrix.sparse or min(n, p) < 3000:
            stack.enter_context(single_blas())
        if data.on_device or data.matrix.entries > SMALL:
            stack.enter_context(full_precision())
        return stack.pop_all()


def fit_all(
    data: Data,
    tasks: list[Task],
    tick: Tick = lambda: None,
    plan: Plan | None = None,
    report: Report = None,
) -> list[Fit]:
    """One judged `Fit` for each task, in order. `tick` is called for each.

    Without a `plan`, each kind of task gets the table's.
    """
    groups: dict[object, list[int]] = {}
    for i, task in enumerate(tasks):
        groups.setdefault(kind(task), []).append(i)
    fits: dict[int, Fit] = {}
    with fitting(data), contextlib.ExitStack() as stack:
        if not tasks[0].penalty.closed_form:  # it is compiled
            stack.enter_context(full_precision())
        for members in groups.values():
            if len(members) > 1:  # from strong penalties to weak, for the warm starts
                members.sort(key=lambda i: -tasks[i].penalty.strength())
            found = _fit_group(data, [tasks[i] for i in members], tick, plan, report)
            fits.update(zip(members, found, strict=True))
    return [fits[i] for i in range(len(tasks))]


def _fit_group(
    data: Data, tasks: list[Task], tick: Tick, plan: Plan | None, report: Report
) -> list[Fit]:
    fits = without_left_out(
        data, tasks, functools.partial(fit_all, tick=tick, plan=plan, report=report)
    )
    if fits is not None:
        return fits
    if tasks[0].loss.is_open:
        search = WithDispersion(
            data, lambda task: _fit_group(data, [task], lambda: None, plan, report)[0]
        )
        return [(search(task), tick())[0] for task in tasks]
    work = data if data.sums.by_gram else data.narrowed
    if not isinstance(tasks[0].loss, Squared):
        work, data = work.robust, data.robust
    plan = plan or table.plan(Traits.of_tasks(work, tasks))
    stacked = isinstance(tasks[0].target, range)
    if stacked and plan.routes[0] not in _TAKE_RANGES:
        return _one_by_one(data, tasks, tick, plan, report)
    if report:
        report(f"plan: {plan}")
    for route in plan.routes:
        if (fits := take(route, work, tasks, tick)) is not None:
            break
    else:
        raise ValueError(f"No route of this plan takes the data: {plan}.")
    least = resolution(_EPS[data.single])
    vouched, ladder = vouch(work, data, tasks, fits, least), (route, *plan.repairs)
    for i, (task, fit) in enumerate(zip(tasks, fits, strict=True)):
        if i in vouched:
            fits[i] = vouched[i]
            if report:
                report(verdict_line(route, True, fits[i].optimality, fits[i].n_iter))
        elif stacked:
            (fits[i],) = _one_by_one(data, [task], lambda: None, plan, report)
        else:
            fits[i] = _judged(data, task, fit, max(task.tol, least), ladder, report)
    return fits


def _one_by_one(
    data: Data, tasks: list[Task], tick: Tick, plan: Plan, report: Report
) -> list[Fit]:
    """For tasks with a range of targets. Each fit has the status of its worst one."""
    targets: Any = tasks[0].target
    singles = [task._replace(target=k) for task in tasks for k in targets]
    fits = []
    found = _fit_group(data, singles, lambda: None, plan, report)
    for first in range(0, len(found), len(targets)):
        own = found[first : first + len(targets)]
        worst = max(own, key=lambda fit: (not fit.converged, fit.optimality))
        gaps: Any = np.array([fit.gap for fit in own])
        fits.append(
            worst._replace(
                coef=np.array([fit.coef for fit in own]),
                intercept=np.array([fit.intercept for fit in own]),
                gap=gaps,
                n_iter=max(fit.n_iter for fit in own),
                coarse=any(fit.coarse for fit in own),
            )
        )
        tick()
    return fits


def _judged(
    data: Data,
    task: Task,
    fit: Fit,
    tol: float,
    rungs: tuple[Rung, ...],
    report: Report,
) -> Fit:
    """`fit` came from the first of the `rungs`."""
    problem, shift = (
        data.problem(task.loss, task.regulariser(data), task.target),
        data.shift,
    )
    ladder = Ladder(
        problem,
        shift,
        tol,
        task.max_iter or Solver.max_iter,
        task.wants_least_norm,
        task.joint_scale,
        data.single,
        lambda: row_space(data, shared_pattern([task.penalty])),
    )
    coef, intercept = fit.coef, fit.intercept
    theta = problem.design.unknowns(coef, np.asarray(intercept), shift)
    first = (ladder.shortest if fit.dependent else ladder.judged)(
        theta, fit.slopes, fit.sigma
    )
    if not ladder.passes(first):
        data.squares()  # names the cause, if the values are at fault
    best, steps = climb(ladder, first, fit.n_iter, rungs, report)
    if best is not first or fit.dependent:
        coef, intercept = problem.design.model(
            problem.canonical(best.theta, shift), shift
        )
    verdict, escapes = best.verdict, ladder.escape.any()
    return fit._replace(
        coef=coef,
        intercept=intercept,
        sigma=best.sigma,
        n_iter=int(steps),
        converged=bool(ladder.passes(best) and not escapes),
        optimality=np.inf if escapes else float(verdict.optimality),
        gap=float(verdict.gap),
        escape=ladder.escape if escapes else None,
        blurred=bool(verdict.blurred),
        coarse=bool(verdict.coarse),
        slopes=best.slopes if task.joint_scale else None,
    )
