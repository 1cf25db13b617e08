"""Take one route of a plan, with a group of tasks in order of falling strength."""

from collections.abc import Iterable

import numpy as np

from jaxlin.plan.duals import fit_duals
from jaxlin.plan.iterative import fit_iteratively
from jaxlin.plan.lassos import fit_lassos
from jaxlin.plan.table import Rung
from jaxlin.problem.data import Data
from jaxlin.problem.hessian import require_memory
from jaxlin.problem.least_norm import shortener
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick
from jaxlin.reductions.row_space import row_space, shared_pattern
from jaxlin.solvers.mixed_precision import fit_mixed
from jaxlin.solvers.normal_equations import fit_ridges

_LASSOS = "active-set", "proximal-gradient"


def take(rung: Rung, data: Data, tasks: list[Task], tick: Tick) -> list[Fit] | None:
    """The fits, not yet judged, or None if the route turns the data down."""
    if rung.reductions[:1] == ("row space",):
        return _in_row_space(
            rung._replace(reductions=rung.reductions[1:]), data, tasks, tick
        )
    placed: Iterable[tuple[int, Fit]]
    if rung.solver == "mixed-precision":
        placed = enumerate(fit_mixed(data, tasks) or [])
    elif rung.solver == "dual-gradient":
        placed = enumerate(fit_duals(data, tasks, rung.patience or 0))
    elif rung.solver == "normal-equations":
        require_memory(data.matrix.shape[1], f"solver={tasks[0].method!r}")
        placed = enumerate(fit_ridges(data, tasks))
    elif rung.solver in _LASSOS and rung.start is None and tasks[0].penalty.is_plain:
        placed = fit_lassos(rung, data, tasks)
    else:
        placed = enumerate(fit_iteratively(rung, data, tasks))
    fits = {}
    for place, fit in placed:
        if rung.patience and fit.n_iter >= rung.patience:
            return None
        fits[place] = _with_zeros(data, tasks[place], fit)
        tick()
    return [fits[place] for place in range(len(tasks))] if fits else None


def _with_zeros(data: Data, task: Task, fit: Fit) -> Fit:
    """A ridge holds at zero the sparse columns that only rows without a slope have."""
    loss, penalty = task.loss, task.penalty
    if not (data.matrix.sparse and loss.kink_width and fit.method == "newton"):
        return fit
    if (
        task.joint_scale
        or not (penalty.is_plain and penalty.smooth)
        or fit.coef.ndim > 1
    ):
        return fit
    problem = data.problem(loss, penalty, task.target)
    theta = problem.design.unknowns(fit.coef, np.asarray(fit.intercept), data.shift)
    support = problem.evaluate(problem.predict(theta)).slope != 0
    touched = data.matrix.squares(1.0 * support) > 0
    return fit._replace(coef=fit.coef * (touched | (penalty.l2 == 0)))


def _in_row_space(
    rung: Rung, data: Data, tasks: list[Task], tick: Tick
) -> list[Fit] | None:
    space = row_space(data, shared_pattern([task.penalty for task in tasks]))
    if space is None:
        return None
    small = space.reduce(data)
    fits = take(rung, small, [space.task(task) for task in tasks], tick)
    return fits and space.expand([_shortened(small, fit) for fit in fits], data.shift)


def _shortened(data: Data, fit: Fit) -> Fit:
    if not (fit.dependent and np.isfinite(fit.coef).all()):
        return fit
    design = data.design.replace(outputs=len(fit.coef) if fit.coef.ndim > 1 else None)
    theta = shortener(data.bare)(design.unknowns(fit.coef, fit.intercept, data.shift))
    coef, intercept = design.model(theta, data.shift)
    return fit._replace(coef=coef, intercept=intercept, dependent=False)
