"""Repairs that change the problem for a while, and ascend on that."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, choose, in_float32, loop, pick, put
from jaxlin.judge.balance import granted_by_columns
from jaxlin.judge.separation import may_escape, spent_rows
from jaxlin.judge.verdict import prediction_error
from jaxlin.plan.accurate_steps import AccurateSteps
from jaxlin.plan.ladder import Answer, Ladder
from jaxlin.solvers import Newton

_MODERATE = 1e5  # a linear prediction


def in_row_space(ladder: Ladder, best: Answer, steps: int) -> tuple[Answer, int]:
    space = ladder.row_space() if steps < ladder.max_iter else None
    if space is None:
        return best, steps
    problem = space.problem(ladder.problem)
    shift = np.zeros(problem.design.matrix.shape[1])
    small = dataclasses.replace(
        ladder, problem=problem, shift=shift, tol=0.1 * ladder.tol
    )
    answer, steps = small.ascend(small.origin(), steps)
    if ladder.least_norm:
        answer = small.shortest(*answer[:3])
    theta = space.theta(problem.design, answer.theta)
    return ladder.better(best, ladder.judged(theta, *answer[1:3])), steps


class _Barrier(NamedTuple):
    answer: Answer
    size: Array
    steps: Array
    going: Array
    count: Array


def from_inside(ladder: Ladder, best: Answer, steps: Array) -> tuple[Answer, Array]:
    """Near the edge of the loss's domain by a barrier, which a small target makes.

    From here on the ladder's judge sees the last barrier, whose weight counts as a gap.
    """
    given, xp = ladder.problem, ladder.xp
    edge = given.loss.edge(given.y) & (given.weight > 0)
    share, blur = edge @ given.weight, 2.0**29 if ladder.single else 1.0
    sizes = given.rough_squares(), given.design.offset_of_unknowns()
    lifts = ladder.single and given.design.intercept

    def lowered(last: _Barrier) -> _Barrier:
        size = last.size / 10
        inner = dataclasses.replace(
            ladder, problem=given.replace(y=given.y + size * edge)
        )
        answer, steps = inner.ascend(inner.opened(last.answer.theta), last.steps)
        error = 10 * (1.0 if lifts else blur) * prediction_error(answer.theta, *sizes)
        crosses = (
            (given.predict(answer.theta) < error) & edge
        ).any()  # once it is rounded
        going = (size * share > 0.1 * ladder.tol**2 * answer.verdict.scale) & (
            last.count < 12
        )
        new = _Barrier(answer, size, steps, going, last.count + 1)
        return choose(crosses, last._replace(going=np.False_), new)

    start = ladder.opened(pick(edge.any(), given.origin(), best.theta))
    first = _Barrier(start, given.objective(start.theta), steps, True, 1)
    answer, size, steps, *_ = loop(xp, lambda last: last.going, lowered, first)
    ladder.problem, ladder.barrier = (
        given.replace(y=given.y + size * edge),
        size * share,
    )
    return ladder.judged(answer.theta) if xp is np else answer._replace(
        verdict=ladder.biased(answer.verdict)
    ), steps


def kept_inside(ladder: Ladder, best: Answer) -> Answer:
    """With an intercept that keeps the rows in the loss's domain, once rounded to float32."""
    problem, xp, theta = ladder.problem, ladder.xp, best.theta
    design = problem.design
    if not (ladder.single and design.intercept and problem.loss.has_edge):
        return best
    coef, intercept = design.model(theta, ladder.shift)
    rounded = design.unknowns(in_float32(coef), intercept, ladder.shift)
    z = xp.minimum(problem.predict(theta), problem.predict(rounded))
    error = prediction_error(
        theta, problem.rough_squares(), design.offset_of_unknowns()
    )
    margin = 2.0**-24 * abs(intercept) + 2.0**29 * error
    lift = xp.maximum(margin - xp.where(problem.weight > 0, z, np.inf).min(), 0)
    return best._replace(theta=put(theta, -1, theta[-1] + lift))


def moderated(ladder: Ladder, best: Answer, steps: int) -> tuple[Answer, int]:
    """Start again, held back by a faint ridge, if an escape has gone needlessly far."""
    problem, penalty = ladder.problem, ladder.problem.penalty
    if not (abs(problem.predict(best.theta)) * (problem.weight > 0)).max() > _MODERATE:
        return best, steps
    squares = (ladder.escape > 0) * problem.moment("squares")
    faint = 1e-9 * best.verdict.scale * np.tile(squares, problem.design.outputs or 1)
    held = problem.replace(penalty=penalty.replace(l2=penalty.l2 + faint))
    theta = Newton(max_iter=50).run(held, problem.origin()).theta
    again, steps = ladder.ascend(ladder.judged(theta), steps)
    lost = again.verdict.objective - best.verdict.objective
    return again if lost <= 1e-5 * best.verdict.scale else best, steps


def damped(ladder: Ladder, best: Answer, steps: int) -> tuple[Answer, int]:
    """Start again if rounding has blurred a fit, clear of what the judge takes for null."""
    start, design = ladder.origin(), ladder.problem.design
    bend = start.verdict.curvature.diagonal()
    ladder.steps = AccurateSteps(1e-3 * granted_by_columns(design, bend))
    again, steps = ladder.ascend(start, steps)
    return ladder.better(best, again), steps


def seek_escape(ladder: Ladder, best: Answer) -> None:
    """Columns that are bounded can fit some rows so well that a fit has no reason to show
    an escape. One to the directions that have no end does.
    """
    problem, penalty = ladder.problem, ladder.problem.penalty
    bounds = penalty.lower, penalty.upper
    if not problem.loss.has_tails or all(bound is None for bound in bounds):
        return
    slope = problem.evaluate(problem.predict(best.theta)).slope
    if not (may_escape(problem, slope, 1.0) and spent_rows(problem, slope, 1.0).any()):
        return
    lower, upper = (
        np.where(penalty.unheld() & (bound is None or np.isinf(bound)), end, 0.0)
        for bound, end in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    cone = problem.replace(penalty=penalty.replace(lower=lower, upper=upper))
    inner = dataclasses.replace(ladder, problem=cone)
    inner.ascend(inner.origin(), 0)
    ladder.escape = inner.escape
