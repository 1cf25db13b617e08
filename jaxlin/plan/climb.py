"""Climb to stronger methods for as long as the judge refuses a fit."""

import numpy as np

from jaxlin.backend import Array
from jaxlin.plan import repairs
from jaxlin.plan.ladder import Answer, Ladder
from jaxlin.plan.table import Rung
from jaxlin.progress import Report


def verdict_line(rung: Rung, accepted: bool, optimality: float, steps: int) -> str:
    verdict = "accepted" if accepted else "refused"
    return f"  {rung}: {verdict}, optimality {optimality:.1e}, n_iter {steps}"


def _repair(ladder: Ladder, rung: Rung, best: Answer, steps: int) -> tuple[Answer, int]:
    if rung.solver == "barrier":
        near = ladder.problem.loss.edge(ladder.problem.y).any()
        return repairs.from_inside(ladder, best, steps) if near else (best, steps)
    best = ladder.better(best, ladder.origin())
    if "row space" in rung.reductions:
        return repairs.in_row_space(ladder, best, steps)
    best, steps = ladder.ascend(best, steps)
    if best.verdict.blurred and ladder.problem.penalty.smooth:
        best, steps = repairs.damped(ladder, best, steps)
    if ladder.passes(best) and ladder.least_norm:
        best = ladder.shortest(*best[:3])
    return best, steps


def climb(
    ladder: Ladder,
    best: Answer,
    steps: Array,
    rungs: tuple[Rung, ...],
    report: Report = None,
) -> tuple[Answer, Array]:
    """`best` came from the first of the `rungs`. Returns the best of all, and the steps."""
    if ladder.xp is not np:  # all the rungs that a trace has share one loop
        if Rung("barrier") in rungs:
            best, steps = repairs.from_inside(ladder, best, steps)
            return repairs.kept_inside(ladder, best), steps
        return ladder.ascend(best, steps, len(rungs) > 1)
    for height, rung in enumerate(rungs):
        if height:
            best, steps = _repair(ladder, rung, best, steps)
        accepted = ladder.passes(best)
        if report:
            report(verdict_line(rung, accepted, best.verdict.optimality, steps))
        if accepted:
            break
    if not ladder.escape.any():
        repairs.seek_escape(ladder, best)
    if ladder.escape.any() and steps < ladder.max_iter:
        return repairs.moderated(ladder, best, steps)
    return repairs.kept_inside(ladder, best), steps
