"""The verdict on one fit, from its coefficients and the data."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, fetch, namespace, only_if, pick, resolution
from jaxlin.design import SMALL, Design
from jaxlin.judge.balance import Bound, Claim, by_newton, by_penalty, by_prox
from jaxlin.judge.duals import Concomitant, Dual, Piecewise, Smooth
from jaxlin.judge.gap import Yardstick, leniency
from jaxlin.judge.null_space import escape_in_null_space
from jaxlin.judge.separation import at_infinity, escape, may_escape
from jaxlin.judge.typical import null_loss, some_rows, typical
from jaxlin.losses import Huber, OfResidual, PiecewiseLinear, Quantile, RiskSets
from jaxlin.problem.curvature import Curvature, total, total_size
from jaxlin.problem.problem import Problem, stack_kinks
from jaxlin.problem.quadratic_form import QuadraticForm

EPS = float(np.finfo(float).eps)
UNAVOIDABLE = 100 * EPS  # the relative error of a prediction whose terms do not cancel
#: An exact fit is measured against these shares of a typical loss: one is added to its
#: objective, and the other is left to rounding. For smooth losses, and for kinked ones.
FLOORS = (1e-10, 1e-13), (1e-6, 1e-9)
_ROWS_PER_UNKNOWN = (
    12  # in the first sample whose curvature bounds that of all the rows
)


class Verdict(NamedTuple):
    """`optimality` is the root of the objective's relative distance from its infimum."""

    optimality: Array
    objective: Array
    scale: Array  # what the gap is measured against
    floor: Array  # the least that that can be
    gap: Array
    escape: Array  # not zero on the unknowns that can grow for ever
    blurred: Array  # the coefficients are so large that rounding decides
    coarse: Array  # in float32 they would spoil the predictions
    gradient: Array  # of the loss, after a Newton step
    curvature: Curvature  # as much of it as that step could count on


def scale_of(objective: Array, usual: Array, null: Array, floor: float) -> Array:
    """The objective, unless a few rows make it far larger than `usual` ones would."""
    xp = namespace(objective, usual)
    return xp.minimum(objective, xp.where(usual > 0, 10 * usual, np.inf)) + floor * null


def prediction_error(theta: Array, squares: Array, shift: Array) -> Array:
    """The typical rounding error of x·w + b, from the size of its terms."""
    return (
        0.25 * EPS * namespace(theta).sqrt((theta * theta) @ (squares + 2 * shift**2))
    )


def is_coarse(rounding: Array, size: Array, kinked: bool = False) -> Array:
    """Whether float32's rounding would add a thousandth of `size` to the objective."""
    return rounding * 2.0 ** (29 if kinked else 58) > 1e-3 * size


def _samples(problem: Problem, dual: Dual) -> Iterator[Array]:
    """Ever larger sets of rows, if their Hessian is far cheaper than that of them all."""
    design, n, xp = problem.design, problem.design.n_rows, problem.design.namespace()
    size = max(_ROWS_PER_UNKNOWN * design.width, n // 64, 500)
    apart = design.matrix.picks_rows and not problem.loss.couples_rows
    if not apart or (xp is not np and design.matrix.entries < SMALL):
        return
    bending, count = None, n
    if problem.loss.has_flats:
        bends = (dual.curvature.weight > 0).reshape(-1, n).any(axis=0)
        bending = np.flatnonzero(bends) if xp is np else None
        count, size = (n, 3 * size) if bending is None else (len(bending), size)
    while 4 * size <= n and count:
        rows = np.arange(0, count, count // size | 1)
        yield rows if bending is None else bending[rows]
        size *= 6 if xp is np else n  # each sample lengthens a trace


class _Standing(NamedTuple):
    """Where a fit stands, before anything is solved."""

    z: Array
    dual: Dual
    gradient: Array
    objective: Array
    size: Array  # the objective, with any negative terms counted as positive
    scale: Array


def _scale(
    problem: Problem,
    z: Array,
    objective: Array,
    cost: Array,
    null: Array,
    floor: float,
    sigma: Array = 1.0,
) -> Array:
    def usual() -> Array:
        if problem.loss.couples_rows:
            return null + cost
        loss, some, y, weight = some_rows(problem.loss, z, problem.y, problem.weight)
        losses = abs(loss.derivatives(some, y)[0]).reshape(-1, len(weight)).sum(axis=0)
        at_fit = fetch(typical(losses, weight > 0)) / sigma
        return namespace(cost).maximum(null, at_fit) + cost

    size = only_if(objective > 10 * null, usual, null + 0 * cost)
    return scale_of(objective, size, null, floor)


def _by_derivatives(
    problem: Problem, theta: Array, null: Array, floor: float
) -> _Standing:
    trial, cost = problem.probe(problem.offset, theta)[1], problem.penalty(theta)
    loss = trial.local.value
    if problem.loss.is_users:
        values = problem.loss.derivatives(trial.z, problem.y)[0]
        loss = fetch(
            total_size(
                namespace(values).where(problem.weight > 0, values * problem.weight, 0)
            )
        )
    size = loss + abs(cost)
    scale = _scale(problem, trial.z, size, abs(cost), null, floor)
    dual = Smooth.of(problem, trial.z, trial.local)
    return _Standing(
        trial.z, dual, problem.gradient(trial), trial.local.value + cost, size, scale
    )


def _by_slopes(
    problem: Problem,
    theta: Array,
    null: Array,
    floor: float,
    slopes: Array,
    sigma: Array,
) -> _Standing:
    z, cost, weight = problem.predict(theta), problem.penalty(theta), problem.weight
    kinks, loss = stack_kinks(problem.y, problem.loss), problem.loss
    slopes = 0 * kinks[0] if slopes is None else slopes
    dual: Dual
    if sigma is None:
        objective = problem.evaluate(z).value + cost
        size = objective + (abs(cost) - cost)
        scale = _scale(problem, z, size, abs(cost), null, floor)
        dual = Piecewise.of(z, kinks, loss.kink_width, weight, slopes, scale)
    else:
        problem = problem.replace(loss=Huber(loss.delta * sigma))  # type: ignore[attr-defined]
        objective = problem.evaluate(z).value / sigma + sigma / 2 + cost
        objective = size = objective if sigma > 0 else np.float64(np.inf)
        scale = _scale(problem, z, objective, cost, null, floor, sigma)
        dual = Concomitant.of(z, kinks, sigma, weight, slopes, scale).balanced(scale)
    return _Standing(z, dual, problem.design.tdot(dual.slope), objective, size, scale)


def _at_infinity(problem: Problem, now: _Standing, null: Array) -> _Standing:
    """With the rows that escape at the end of their tails, so that the rest is judged."""
    if problem.loss.couples_rows:  # no row has a tail of its own
        return now._replace(scale=now.scale + null)
    z = at_infinity(problem, now.z, now.dual.slope, null)
    local = problem.evaluate(z)
    dual, gradient = Smooth.of(problem, z, local), problem.design.tdot(local.slope)
    return now._replace(dual=dual, gradient=gradient, scale=now.scale + null)


def _yardstick(
    problem: Problem, theta: Array, now: _Standing, harmless: Array
) -> Yardstick:
    xp, design, dual = namespace(theta), problem.design, now.dual
    shift, outputs = design.offset_of_unknowns(), design.outputs or 1

    def measured(squares: Array, harmless: Array) -> Yardstick:
        rounding = dual.cost_of_rounding(prediction_error(theta, squares, shift))
        return Yardstick(now.size, now.scale, rounding, harmless)

    def on_sensitive_rows() -> Yardstick:
        share = dual.sensitivity()
        share = share / (share.sum() + 1e-300)
        size = 0.0  # of the targets, whose own rounding no fit can avoid
        if isinstance(problem.loss, OfResidual):
            size = xp.sqrt(total(share * problem.y, problem.y))
        plain = dual.cost_of_rounding(UNAVOIDABLE * size)
        return measured(design.squares(share), harmless + plain)

    squares = problem.rough_squares()
    rough = measured(
        xp.tile(squares / outputs, outputs) if outputs > 1 else squares, harmless
    )
    return only_if(rough.rounding > 1e-11 * now.scale, on_sensitive_rows, rough)


def _bound(
    design: Design, dual: Dual, claim: Claim, samples: Iterator[Array], brief: bool
) -> Bound:
    """The cheapest bound that meets the claim's goal, or else the tightest."""
    xp, objective = namespace(claim.theta), claim.yardstick.objective
    bound = Bound(objective, 0 * objective, claim.gradient, dual)

    def unless_proved(better: Callable[[], Bound]) -> Bound:
        return only_if((bound.gap > claim.goal) & xp.isfinite(objective), better, bound)

    penalty = claim.penalty
    if not penalty.separable:
        if penalty.closed_form and penalty.selects:
            bound = bound._replace(gap=by_penalty(design, dual, claim))
        if brief and penalty.selects:
            return bound
        return unless_proved(lambda: by_prox(design, dual, claim))
    for rows in samples:
        some = design.gathered(rows), dual.rows(rows)
        bound = bound._replace(gap=by_newton(*some, claim).gap)
        if xp is np and not bound.gap > claim.goal:
            break
    bound = unless_proved(lambda: bound._replace(gap=by_penalty(design, dual, claim)))
    return bound if brief else unless_proved(lambda: by_newton(design, dual, claim))


def judge(
    problem: Problem,
    theta: Array,
    tol: Array,
    slopes: Array = None,
    sigma: Array = None,
    brief: bool = False,
) -> Verdict:
    """Bound θ's distance from the optimum, no more tightly than `tol` calls for.

    The problem is in float64. A piecewise-linear loss needs the `slopes` that its solver
    ended with. With `sigma`, the loss is Huber's over a scale that is fitted too.
    A `brief` judge refuses what it would take a search or the whole Hessian to accept.
    """
    if not (given := problem.penalty).convex:  # θ is stationary if it minimises this
        convex = given.majorant(theta)
        found = judge(problem.replace(penalty=convex), theta, tol, slopes, sigma, brief)
        return found._replace(objective=found.objective + given(theta) - convex(theta))
    xp, loss = namespace(theta), problem.loss
    kinked = isinstance(loss, PiecewiseLinear)
    floor, harmless = FLOORS[kinked or sigma is not None]
    null = null_loss(
        problem.response, problem.weight, loss if sigma is None else Quantile()
    )
    null = null.mean() if np.ndim(null) else null  # over coupled outputs
    if isinstance(loss, RiskSets):  # ties keep the likelihood itself from being exact
        floor = floor + 1e-4 * fetch(loss.tied) / (null + (null == 0))
    if kinked or slopes is not None:
        now = _by_slopes(problem, theta, null, floor, slopes, sigma)
    else:
        now = _by_derivatives(problem, theta, null, floor)
    away, doubtful, size = 0 * theta, False, null + (null == 0)
    if loss.has_tails and brief:
        doubtful = may_escape(problem, now.dual.slope, size)
    elif loss.has_tails:
        away = escape(problem, theta, now.dual.slope, size, _samples(problem, now.dual))
        if isinstance(problem.penalty, QuadraticForm):
            away = away + escape_in_null_space(
                problem, theta, now.z, now.dual.slope, size
            )
        now = only_if(away.any(), lambda: _at_infinity(problem, now, size), now)

    yardstick = _yardstick(problem, theta, now, harmless * null)
    tol = xp.maximum(tol, resolution(EPS))
    goal = yardstick.goal(tol)
    claim = Claim(
        problem.penalty,
        theta,
        now.gradient,
        yardstick,
        goal,
        leniency(tol),
        loss.of_labels or loss.has_tails,
    )
    # Under a trace, a brief judge has already tried a sample.
    samples = _samples(problem, now.dual) if brief or xp is np else iter(())
    bound = _bound(problem.design, now.dual, claim, samples, brief)
    # Once a step shows a gain, there is no point in bounding it.
    shown = (bound.gain > goal) & (not now.dual.is_hint)
    gap = xp.fmin(pick(shown, bound.gain, bound.gap), now.size)
    optimality = pick(doubtful, 1.0, yardstick.optimality(gap))
    return Verdict(
        optimality=pick(xp.isfinite(now.objective), optimality, np.nan),
        objective=now.objective,
        scale=now.scale,
        floor=floor * null,
        gap=gap,
        escape=away,
        blurred=yardstick.rounding > yardstick.most_rounding,
        coarse=is_coarse(yardstick.rounding, null + now.scale, kinked),
        gradient=bound.gradient,
        curvature=bound.dual.curvature,
    )
