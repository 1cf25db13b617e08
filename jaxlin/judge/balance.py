"""Move a dual point until it balances the penalty, by a Newton step solved to accuracy.

Each iterate of conjugate gradients is a dual point, so its gap is an upper bound on the
distance from the optimum. A direction that the iteration has not yet seen stays in the
gradient that is left over, which only the penalty's own curvature can answer for.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import (
    Array,
    LinearMap,
    fetch,
    inner,
    loop,
    namespace,
    pick,
    put,
    ratio,
)
from jaxlin.design import Design
from jaxlin.judge.duals import Dual
from jaxlin.judge.gap import GRANTED, GRANTED_BY_MEAN, Yardstick, penalty_gap
from jaxlin.linalg.cholesky import cho_solve, cholesky
from jaxlin.problem.accurate import Stages, factored_inverse, on_columns
from jaxlin.problem.curvature import Curvature, Softmax
from jaxlin.problem.hessian import Operator
from jaxlin.problem.regulariser import Regulariser

_ROUNDS = 6
_SAMPLE = 1000  # rows


class Claim(NamedTuple):
    """That θ is optimal. `gradient` is that of the dual point's slopes, on all the rows."""

    penalty: Regulariser
    theta: Array
    gradient: Array
    yardstick: Yardstick
    goal: Array  # the gap that is small enough
    leniency: Array
    one_sided: bool  # the loss may let go of a row, however far that then moves

    def gap(self, gradient: Array, granted: Array) -> Array:
        objective = self.yardstick.objective
        return penalty_gap(self.penalty, self.theta, gradient, granted, objective)


class Bound(NamedTuple):
    gap: Array  # an upper bound
    gain: Array  # what a Newton step expects to gain
    gradient: Array  # after that step
    dual: Dual  # without the curvature that the step could not count on


def intercepts(design: Design, penalty: Regulariser) -> Array:
    """Which unknowns are free intercepts. They are solved for among the rows alone."""
    place = np.arange(design.size) % design.width == design.matrix.shape[1]
    return place & penalty.unheld()


def leveller(
    design: Design, curvature: Curvature, penalty: Regulariser
) -> Callable[[Array], Array]:
    """From the gradient in the intercepts to the move of the predictions that zeroes it."""
    if not design.intercept:
        return lambda _: np.float64(0)
    matrix, free = fetch(curvature.of_levels()), penalty.unheld()[-1]
    if not design.outputs:
        return lambda pull: -ratio(free * pull, matrix)
    if not matrix.ndim:  # only the penalty joins the outputs
        each = fetch(curvature.diagonal().sum(axis=-1))
        return lambda pull: -ratio(free * pull, each)[:, None]
    factor = cholesky(matrix, 0.0, 8 * design.eps)
    return lambda pull: -cho_solve(factor, free * pull)[:, None]


class _Search(NamedTuple):
    step: Array
    move: Array
    gradient: Array
    direction: Array
    size: Array
    descent: Array  # minus the slope along `direction`
    gain: Array
    gap: Array
    going: Array
    count: Array


def _newton(
    design: Design,
    dual: Dual,
    claim: Claim,
    rough: Array,
    free: Array,
    granted: Array,
    start: _Search,
) -> _Search:
    """Balance the `free` unknowns, on which the penalty's rough part has the slope `rough`."""
    xp, curvature, penalty = namespace(claim.theta), dual.curvature, claim.penalty
    level, ridge = leveller(design, curvature, penalty), penalty.l2 + granted
    moving = free & ~intercepts(design, penalty)
    fixed = rough + penalty.l2 * claim.theta

    def apart(v: Array) -> Array:
        """Without what all classes share, which changes no probability."""
        if not isinstance(curvature, Softmax):
            return v
        v, shared = design.unflatten(v), design.unflatten(free).all(axis=0)
        return (v - shared * v.mean(axis=0)).reshape(-1)

    def run(inverse: LinearMap, most: int, _: bool, last: _Search) -> _Search:
        def aimed(s: _Search) -> _Search:
            residual = free * (s.gradient + fixed + ridge * s.step)
            newton = -apart(inverse(apart(residual)))
            size, newton = -inner(residual, newton), moving * newton
            gap = dual.gap(s.move) + claim.gap(s.gradient, granted)
            # With the free unknowns balanced, what is left is due to the others.
            unsolved = (residual**2 / (ridge + 1e-200)).sum() > 0.01 * claim.goal
            going = ~(gap <= claim.goal) & unsolved & (size > 0)
            going = going & (dual.is_hint | (s.gain <= 2 * claim.goal))
            direction = newton + ratio(size, s.size) * s.direction
            return s._replace(
                direction=direction,
                size=size,
                descent=-inner(residual, direction),
                gap=gap,
                going=going,
            )

        def step(s: _Search) -> _Search:
            move = design.dot(s.direction)
            lift = level(fetch(curvature.times(move).sum(axis=-1)))
            move, pull = move + lift, design.unflatten(s.gradient)[..., -1]
            descent = s.descent - (pull * xp.squeeze(lift)).sum()
            bend = curvature.along(move) + inner(ridge * s.direction, s.direction)
            length = ratio(descent, bend)
            # What rounding leaves in the intercepts' gradient goes with the next step.
            move = length * move + level(pull)
            moved = s._replace(
                step=s.step + length * s.direction,
                move=s.move + move,
                gradient=s.gradient + design.tdot(curvature.times(move)),
                gain=s.gain + 0.5 * length * descent,
                count=s.count + 1,
            )
            return aimed(moved)

        first = aimed(last._replace(size=0 * last.size, count=0 * last.count))
        return loop(xp, lambda s: s.going & (s.count < most), step, first)

    return Stages((design, curvature, ridge, free)).run(run, lambda s: s.going, start)


def _levelled(design: Design, dual: Dual, claim: Claim) -> _Search:
    """The dual point with only the intercepts balanced."""
    gradient, move = claim.gradient, 0 * dual.slope
    if design.intercept:
        pull = design.unflatten(gradient)[..., -1]
        move = move + leveller(design, dual.curvature, claim.penalty)(pull)
        gradient = gradient + design.tdot(dual.curvature.times(move))
    zero, gap = 0 * claim.theta, dual.gap(move)
    return _Search(
        zero, move, gradient, zero, 0 * gap, 0 * gap, gap, gap, np.True_, np.int64(0)
    )


def by_penalty(design: Design, dual: Dual, claim: Claim) -> Array:
    """The gap from the penalty's own curvature, which needs nothing solved."""
    xp, free = namespace(claim.theta), intercepts(design, claim.penalty)

    def levelled() -> Array:
        start = _levelled(design, dual, claim)
        stiffness = fetch(dual.stiffness(claim.yardstick.scale / claim.leniency).sum())
        gap = start.gap + claim.gap(start.gradient, GRANTED * stiffness * free)
        if xp is np and not gap <= claim.goal:
            return np.inf
        return pick(fetch(dual.overdrawn(start.move).any()), np.inf, gap)

    if design.intercept and (xp is not np or free.any()):
        return levelled()
    return dual.gap(0 * dual.slope) + claim.gap(claim.gradient, 0.0)


def by_prox(design: Design, dual: Dual, claim: Claim) -> Bound:
    """The gain of a proximal step, and the Newton decrement on the face that it reaches."""
    xp, theta, gradient = namespace(claim.theta), claim.theta, claim.gradient
    penalty: Any = claim.penalty
    # Where the loss is flat, the curvature that its slopes suggest keeps the steps finite.
    stiffness = dual.stiffness(claim.yardstick.scale / claim.leniency)
    curvature = dual.curvature
    gauge = curvature.gauge(design, penalty.unheld())
    diagonal = design.squares(curvature.diagonal() + stiffness)

    def gain_of(penalty: Any) -> Array:
        length = penalty.common_step(
            1 / xp.where(diagonal > 0, diagonal, diagonal.max())
        )
        new = penalty.prox(theta - length * gradient, length)
        return abs(inner(gradient, new - theta) + penalty.change(theta, new))

    def invert(ridge: Array, free: Array) -> LinearMap:
        return factored_inverse(design, curvature, ridge + gauge, free)

    hessian = Operator(design, curvature, None, gauge)
    tangent = penalty.tangent(theta, gradient, diagonal)
    first, pull = tangent.move, tangent.pull
    if (
        not penalty.closed_form
    ):  # what rounding may hide of the step counts against the fit
        blur = design.eps * abs(theta) * xp.cos(xp.arange(len(theta)) ** 2.0)
        pull = pull + blur / tangent.step
    second, found = penalty.face_inverse(tangent, hessian, invert, 1e-7)(
        pull - hessian.dot(first)
    )
    move, maps = design.dot(first + second), [penalty]
    gain = abs(inner(pull, first + second))
    if not penalty.closed_form:
        maps.append(penalty.undivided())
    elif penalty.selects:
        after = gradient + design.tdot(curvature.times(move))
        gain += penalty.unseen_gain(tangent, after, claim.yardstick.objective)
    gain += sum(map(gain_of, maps if penalty.selects else []))
    sound = found & ~fetch(dual.overdrawn(move).any())
    return Bound(pick(sound, gain + dual.gap(move), np.inf), gain / 2, gradient, dual)


def _granted_by_means(design: Design, stiffness: Array) -> Array:
    return GRANTED_BY_MEAN * fetch(stiffness.sum()) * design.offset_of_unknowns() ** 2


def granted_by_columns(design: Design, stiffness: Array) -> Array:
    """The curvature that each unknown is granted, for rows of this `stiffness`."""
    return GRANTED * design.squares(stiffness) + _granted_by_means(design, stiffness)


def _without_far_rows(
    design: Design, granted: Array, stiffness: Array
) -> tuple[Array, bool]:
    """A row that dwarfs the rest of its column must not hide what they could gain.

    Also says whether its rounding errors have swallowed their gradient.
    """
    granted, lost = granted.reshape(-1, design.width).copy(), False
    columns = np.flatnonzero(granted[:, : design.matrix.shape[1]].max(axis=0) > 1)
    rows = np.arange(0, design.n_rows, design.n_rows // _SAMPLE | 1)
    for j, values in zip(columns, design.matrix.piece(rows, columns).T, strict=True):
        gaps = np.sort(np.diff(np.unique(values)))
        if len(gaps):
            ordinary = stiffness * (len(gaps) * gaps[(len(gaps) - 1) // 2]) ** 2
            lost |= granted[:, j].max() > 1e4 * ordinary
            granted[granted[:, j] > 1e-4 * ordinary, j] = 1e-8 * ordinary
    return granted.reshape(-1), lost


class _Round(NamedTuple):
    bound: Bound
    free: Array
    going: Array
    count: Array


def by_newton(design: Design, dual: Dual, claim: Claim) -> Bound:
    """The gap from the curvature of `design`'s rows, which may be only some of them."""
    xp, penalty, theta = namespace(claim.theta), claim.penalty, claim.theta

    def again(last: _Round) -> _Round:
        dual, seen = last.bound.dual, last.bound.gradient
        stiffness = dual.stiffness(claim.yardstick.scale / claim.leniency)
        granted, lost = GRANTED * design.squares(stiffness), False
        if claim.one_sided and xp is np and granted.max() > 1:
            granted, lost = _without_far_rows(design, granted, fetch(stiffness.sum()))
        granted += _granted_by_means(design, stiffness)
        # At a kink or a bound, the nearest slope that the penalty can have.
        rough = penalty.violation(theta, seen) - seen - penalty.l2 * theta
        if penalty.l1 is not None:
            rough = xp.where(inside, penalty.l1 * xp.sign(theta), rough)
        start = _levelled(design, dual, claim)

        part, index = on_columns(design, last.free)
        own = claim._replace(penalty=penalty.at(index), theta=theta[index])
        cut = start._replace(
            step=start.step[index],
            gradient=start.gradient[index],
            direction=start.direction[index],
        )
        end = _newton(
            part, dual, own, rough[index], last.free[index], granted[index], cut
        )
        gradient, gap = end.gradient, end.gap
        if part is not design:
            rest = claim.gradient + design.tdot(dual.curvature.times(end.move))
            gradient = put(rest, index, gradient)
            gap = dual.gap(end.move) + claim.gap(gradient, granted)

        overdrawn = dual.overdrawn(end.move)
        spoilt = fetch(overdrawn.any())
        entering = ~last.free & ~inside & (penalty.violation(theta, gradient) != 0)
        # An unknown that is all but at the edge of its face cannot follow the step.
        reach = theta + 1e-4 * put(0 * theta, index, end.step)
        stopped = inside & ((reach < low) | (reach > high))
        gap = pick(spoilt | lost | (gap != gap), np.inf, gap)
        hopeful = dual.is_hint | (end.gain <= 2 * claim.goal)
        going = (gap > claim.goal) & (
            hopeful & (spoilt | entering.any()) | stopped.any()
        )
        bound = Bound(gap, end.gain, gradient, dual.without(overdrawn & hopeful))
        return _Round(
            bound, (last.free | entering & hopeful) & ~stopped, going, last.count + 1
        )

    low, high = penalty.face(theta)
    inside = (low < theta) & (theta < high)
    unknown = Bound(np.inf + 0 * claim.goal, 0 * claim.goal, claim.gradient, dual)
    first = _Round(unknown, inside, xp.asarray(True)[()], 0)
    return loop(xp, lambda r: r.going & (r.count < _ROUNDS), again, first).bound
