"""The verdict on one fit, from its coefficients and the data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, branch, fetch, namespace, pick
from jaxlin.design import Sparse
from jaxlin.design.sampling import draw_rows
from jaxlin.judge.balance import Bound, Claim, by_newton, by_penalty
from jaxlin.judge.duals import Concomitant, Dual, Piecewise, Smooth
from jaxlin.judge.gap import Yardstick
from jaxlin.judge.separation import escape
from jaxlin.judge.typical import null_model, some_rows, typical
from jaxlin.losses import PiecewiseLinear, Quantile
from jaxlin.solvers import tails
from jaxlin.solvers.base import resolution
from jaxlin.solvers.curvature import Curvature, total
from jaxlin.solvers.lagrangian import stack_kinks
from jaxlin.solvers.problem import Problem

EPS = float(np.finfo(float).eps)
#: An exact fit is measured against these shares of a typical loss: one is added to its
#: objective, and the other is left to rounding. For smooth losses, and for kinked ones.
FLOORS = (1e-10, 1e-13), (1e-6, 1e-9)
_ROWS_PER_UNKNOWN = (
    20  # in the first sample whose curvature bounds that of all the rows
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


def _samples(problem: Problem, curvature: Curvature) -> Iterator[Array]:
    """Ever larger sets of rows, if their Hessian is far cheaper than that of them all."""
    design, n = problem.design, problem.design.n_rows
    if type(problem.y) is not np.ndarray or isinstance(design.matrix, Sparse):
        return
    size = max(_ROWS_PER_UNKNOWN * design.width, n // 40, 1000)
    while 4 * size <= n:
        weight = curvature.diagonal()
        yield np.unique(
            draw_rows(weight.sum(axis=0) if design.outputs else weight, n, size)
        )
        size *= 6


def judge(
    problem: Problem,
    theta: Array,
    tol: Array,
    slopes: Array = None,
    sigma: Array = None,
) -> Verdict:
    """Bound θ's distance from the optimum, no more tightly than `tol` calls for.

    The problem is in float64. A loss
    with kinks needs the `slopes` that its solver ended with. With `sigma`, the loss is
    Huber's over a scale that is fitted too.
    """
    xp, design, penalty, loss = (
        namespace(theta),
        problem.design,
        problem.penalty,
        problem.loss,
    )
    weight, y = problem.weight, problem.y
    level, null = null_model(
        problem.response, weight, loss if sigma is None else Quantile()
    )

    dual: Dual
    if slopes is None and not isinstance(loss, PiecewiseLinear):
        trial = problem.probe(problem.offset, theta)[1]
        z, (value, slope, curvature) = trial.z, trial.local
        dual, gradient = (
            Smooth(weight, slope, curvature.precise(), z, y, loss),
            trial.gradient,
        )
        kind: type[Dual] = Smooth
    else:
        z, gradient, kind = problem.predict(theta), None, Piecewise
        loss = loss if sigma is None else loss.replace(delta=loss.delta * sigma)
        value = problem.replace(loss=loss).evaluate(z).value
        value = value if sigma is None else value / sigma + sigma / 2
    kinked = isinstance(loss, PiecewiseLinear)
    floors = FLOORS[kinked or sigma is not None]
    cost = penalty(theta)
    objective = value + cost

    def usual_at_fit() -> Array:
        losses = loss.derivatives(some_rows(z), some_rows(y))[0]
        found = fetch(typical(losses, some_rows(weight) > 0))
        return xp.maximum(null, found if sigma is None else found / sigma) + cost

    usual = branch(xp, objective > 10 * null, usual_at_fit, lambda: null + 0 * cost)
    scale = scale_of(objective, usual, null, floors[0])
    if kind is Piecewise:
        kinks = stack_kinks(y, problem.loss)
        slopes = 0 * kinks[0] if slopes is None else slopes
        if sigma is None:
            dual = Piecewise.of(z, kinks, loss.kink_width, weight, slopes, scale)
        else:
            dual = Concomitant.of(z, kinks, sigma, weight, slopes, scale)
            dual = dual.balanced(objective)
    gradient = design.tdot(dual.slope) if gradient is None else gradient

    shift = design.offset_of_unknowns()
    harmless = floors[1] * null + dual.cost_of_rounding(100 * EPS * level)

    def measured(squares: Array) -> Yardstick:
        rounding = dual.cost_of_rounding(prediction_error(theta, squares, shift))
        return Yardstick(objective, scale, rounding, harmless)

    def on_sensitive_rows() -> Yardstick:
        minded = dual.sensitivity()
        return measured(design.squares(minded) / (fetch(minded.sum()) + 1e-300))

    rough = measured(
        xp.tile(problem.rough_squares(), design.outputs or 1) / (design.outputs or 1)
    )
    doubtful = 16 * rough.rounding > 1e-10 * scale
    yardstick = branch(xp, doubtful, on_sensitive_rows, lambda: rough)

    away = 0 * theta
    samples = list(_samples(problem, dual.curvature))
    if tails.has_tails(loss):
        away = escape(
            problem, theta, dual.slope, null + (null == 0), next(iter(samples), None)
        )
        if xp is np and away.any():  # the rest of the fit is judged, without the tails
            dual = dual.replace(trusting=True)
            yardstick = yardstick._replace(
                harmless=1e-9 * (null or 1), scale=scale + 0.1 * (null or 1)
            )

    goal = yardstick.goal(xp.maximum(tol, resolution(EPS)))
    claim = Claim(penalty, theta, gradient, yardstick, goal)
    bound = Bound(objective, 0 * objective, gradient, dual)

    def unless_proved(bound: Bound, better: object) -> Bound:
        undecided = (bound.gap > goal) & xp.isfinite(objective)
        return branch(xp, undecided, better, lambda: bound)

    for rows in samples:
        found = unless_proved(
            bound, lambda: by_newton(design.rows(rows), dual.rows(rows), claim)
        )
        bound = bound._replace(gap=min(bound.gap, found.gap))
    bound = unless_proved(
        bound, lambda: bound._replace(gap=by_penalty(design, dual, claim))
    )
    bound = unless_proved(bound, lambda: by_newton(design, dual, claim))

    # Once a step shows a gain, there is no point in bounding it.
    shown = (bound.gain > goal) & (not dual.is_hint)
    gap = xp.fmin(pick(shown, bound.gain, bound.gap), objective)
    optimality = pick(xp.isfinite(objective), yardstick.optimality(gap), np.nan)
    blurred = yardstick.rounding > yardstick.most_rounding
    return Verdict(
        optimality,
        objective,
        scale,
        floors[0] * null,
        gap,
        away,
        blurred,
        is_coarse(yardstick.rounding, null + scale, kinked),
        bound.gradient,
        bound.dual.curvature,
    )
