"""Fit a list of tasks to one data set, sharing whatever work they can."""

import contextlib

import numpy as np

from jaxlin.backend import resolution
from jaxlin.design import SMALL
from jaxlin.devices import full_precision
from jaxlin.judge.batch import vouch
from jaxlin.losses import Squared
from jaxlin.plan import table
from jaxlin.plan.climb import climb, verdict_line
from jaxlin.plan.routes import take
from jaxlin.plan.table import Plan
from jaxlin.plan.traits import Traits, kind
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Report, Tick
from jaxlin.threads import single_blas

_EPS = 2.0**-52, 2.0**-23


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
    with fitting(data):
        for members in groups.values():
            if len(members) > 1:  # from strong penalties to weak, for the warm starts
                members.sort(key=lambda i: -tasks[i].terms.strength())
            found = _fit_group(data, [tasks[i] for i in members], tick, plan, report)
            fits.update(zip(members, found, strict=True))
    return [fits[i] for i in range(len(tasks))]


def _fit_group(
    data: Data, tasks: list[Task], tick: Tick, plan: Plan | None, report: Report
) -> list[Fit]:
    work = data if data.sums.by_gram else data.narrowed
    if not isinstance(tasks[0].loss, Squared):
        work, data = work.robust, data.robust
    plan = plan or table.plan(Traits.of_tasks(work, tasks))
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
        if i not in vouched:
            fits[i] = climb(data, task, fit, max(task.tol, least), ladder, report)
            continue
        fits[i] = vouched[i]
        if report:
            report(verdict_line(route, True, fits[i].optimality, fits[i].n_iter))
    return fits
