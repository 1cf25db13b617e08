"""Judge a fit, and climb to stronger methods for as long as it falls short."""

import numpy as np

from jaxlin.plan.repairs import Answer, Ladder
from jaxlin.plan.table import Rung
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Report


def verdict_line(rung: Rung, accepted: bool, optimality: float, steps: int) -> str:
    verdict = "accepted" if accepted else "refused"
    return f"  {rung}: {verdict}, optimality {optimality:.1e}, n_iter {steps}"


def _repair(ladder: Ladder, rung: Rung, best: Answer, steps: int) -> tuple[Answer, int]:
    task = ladder.task
    ladder.data.squares()  # names the cause, if the values are at fault
    if rung.solver == "barrier":
        near = task.loss.edge(ladder.problem.y).any()
        return ladder.from_inside(steps) if near else (best, steps)
    best = ladder.better(best, ladder.origin())
    if "row space" in rung.reductions:
        lifted = steps < (task.max_iter or np.inf) and ladder.in_row_space(steps)
        return (ladder.better(best, lifted[0]), lifted[1]) if lifted else (best, steps)
    best, steps = ladder.ascend(best, steps)
    if ladder.passes(best) and task.wants_least_norm:
        best = ladder.shortest(*best[:3])
    return best, steps


def climb(
    data: Data,
    task: Task,
    fit: Fit,
    tol: float,
    rungs: tuple[Rung, ...],
    report: Report,
) -> Fit:
    """`fit` came from the first of the `rungs`."""
    ladder, steps = Ladder(data, task, tol), fit.n_iter
    first = best = ladder.of(fit)
    for height, rung in enumerate(rungs):
        if height:
            best, steps = _repair(ladder, rung, best, steps)
        accepted = ladder.passes(best)
        if report:
            report(verdict_line(rung, accepted, best.verdict.optimality, steps))
        if accepted:
            break
    if ladder.escape.any() and steps < (task.max_iter or np.inf):
        best, steps = ladder.moderate(best, steps)

    verdict, (coef, intercept) = best.verdict, (fit.coef, fit.intercept)
    if best is not first or fit.dependent:
        coef, intercept = ladder.model(best.theta)
    escapes = ladder.escape.any()
    return fit._replace(
        coef=coef,
        intercept=intercept,
        sigma=best.sigma,
        n_iter=steps,
        converged=ladder.passes(best) and not escapes,
        optimality=np.inf if escapes else float(verdict.optimality),
        gap=float(verdict.gap),
        escape=ladder.escape if escapes else None,
        blurred=bool(verdict.blurred),
        coarse=bool(verdict.coarse),
        slopes=best.slopes if task.joint_scale else None,
    )
