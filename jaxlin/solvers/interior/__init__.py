"""Mehrotra's primal-dual interior-point method (SIAM J. Optim. 2, 1992).

For piecewise-linear losses it needs some fifteen factorisations, where the augmented
Lagrangian needs sixty to find which rows lie on a kink. Its steps depend neither on the
columns' units nor on their correlations, so with accurate solves it is the last resort.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array, LinearMap, choose, clip, loop, only_if, pick, put
from jaxlin.devices import to_host
from jaxlin.problem.accurate import Factors, accurate_inverse
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Explicit, Operator
from jaxlin.problem.problem import Local, Problem
from jaxlin.solvers.base import Result, Solver
from jaxlin.solvers.interior.central_path import CentralPath, Point
from jaxlin.solvers.lagrangian import Multipliers

#: With Gram matrices, and with accurate solves: the most steps, and the relative gap.
_STEPS, _GAPS = (60, 200), (1e-10, 1e-11)
#: Unknowns up to which it beats conjugate gradients: with L1 terms or bounds, and without.
FACTORED = 2500, 600

#: θ, the rows' slopes, and Huber's scale.
End = tuple[Array, Array, float | None]


class InteriorPoint(Solver):
    """For a piecewise-linear loss and a separable penalty, from Gram matrices."""

    def run(self, problem: Problem, theta: Array) -> Result:
        design = problem.design

        def invert(curvature: Curvature, ridge: Array, free: Array = None) -> LinearMap:
            gram = Explicit(design.gram(curvature.weight), design.eps**1.2)
            if free is None:
                return gram.inverse(ridge)
            return lambda rhs: gram.solve(rhs, ridge, free, 0.0)

        path = CentralPath(problem, invert)
        point, size = path.start(theta)
        most = path.xp.minimum(_STEPS[0], self.max_iter)
        point, steps = _follow(path, point, _GAPS[0], most, (1e-6 * size, np.inf))
        theta, slopes, _ = _finish(path, point)
        return Result(theta, 0 * size, steps < most, steps, Multipliers(slopes))


def to_the_end(
    problem: Problem,
    theta: Array,
    scale: tuple[Array, Array],
    model: Local | None = None,
    sigma: float | None = None,
    gap: Array = 0.0,
) -> Iterator[End]:
    """The end of the path, by accurate solves. The objective is within `scale`.

    First with exact zeros and bounds, and then, should those have cost anything, without.
    A relative `gap` ends the path early.
    """
    design, factors = problem.design, Factors()
    penalty: Any = problem.penalty

    def invert(curvature: Curvature, ridge: Array, free: Array = None) -> LinearMap:
        if not penalty.separable:  # a quadratic form
            hessian = Operator.of(design, curvature)
            at, held = (
                penalty.at_face(theta, theta, hessian.diagonal),
                penalty.replace(l2=ridge),
            )
            respond = held.face_inverse(at, hessian, None, 1e-10, 0.0)
            return lambda pull: respond(pull)[0]
        if free is None:
            return accurate_inverse(design, curvature, ridge, ridge >= 0, factors)
        return accurate_inverse(design, curvature, ridge, free)

    path = CentralPath(problem, invert, model, sigma)
    point = path.start(theta, scale[1])[0]
    point = _follow(path, point, path.xp.maximum(gap, _GAPS[1]), _STEPS[1], scale)[0]
    yield _finish(path, point)
    yield _end(path, point)


class _Try(NamedTuple):
    gap: Array  # at which the step aims
    correction: Array
    step: Point
    length: Array
    count: Array


def _advance(path: CentralPath, point: Point) -> tuple[Point, Array]:
    """A predictor, its corrector and, if that is too near the edge, a step inwards."""
    towards, now, xp = path.newton(point), path.gap(point), path.xp

    def attempt(last: _Try) -> _Try:
        step, reach = towards(last.gap, last.correction)
        length = xp.minimum(
            pick(last.count < 2, 1 - 0.005 * last.count, 0.9) * reach, 1
        )
        gap, correction = 0.8 * now, 0.0 * last.correction
        if xp is not np or not last.count:
            predicts, then = last.count == 0, path.gap(point.moved(length, step))
            gap = pick(predicts, now * (then / now) ** 3, gap)
            correction = predicts * length * step.room * step.excess
        return _Try(gap, correction, step, length, last.count + 1)

    def going(last: _Try) -> Array:
        return (last.count < 2) | ((last.count == 2) & (last.length < 0.05))

    none = 0.0 if xp is np else 0 * point.room
    end = loop(xp, going, attempt, _Try(0 * now, none, point, 0 * now, 0))
    return point.moved(end.length, end.step), end.length


class _Progress(NamedTuple):
    point: Point
    unbalanced: Array
    largest: Array
    steps: Array
    going: Array


def _follow(
    path: CentralPath, point: Point, gap: Array, most: Array, value: tuple[Array, Array]
) -> tuple[Point, Array]:
    """Step until the relative `gap`, for an objective that is held within `value`."""
    xp = path.xp

    def step(last: _Progress) -> _Progress:
        point, length = _advance(path, last.point)
        sound, size = (
            xp.isfinite(path.gap(point) + point.theta.sum()),
            abs(point.theta).max(),
        )
        point, unbalanced = (
            choose(sound, point, last.point),
            last.unbalanced * (1 - length),
        )
        # Summed steps keep the rounding errors of the largest θ on the way.
        shrunk = size < last.largest / 100
        point = point._replace(
            error=only_if(shrunk, lambda: path.errors(point.theta), point.error)
        )
        largest = pick(shrunk, size, xp.maximum(last.largest, size))
        near = path.gap(point) <= gap * clip(path.value(point), *value)
        going = sound & ~(near & (unbalanced <= 1e4 * gap)) & (last.steps + 1 < most)
        return _Progress(point, unbalanced, largest, last.steps + 1, going)

    end = loop(xp, lambda last: last.going, step, _Progress(point, 1.0, 0.0, 0, True))
    return end.point, end.steps


def _end(path: CentralPath, point: Point) -> End:
    sigma = None if path.sigma is None else point.sigma[0]
    return path.penalty.feasible(point.theta), path.row_slopes(point), sigma


def _finish(path: CentralPath, point: Point) -> End:
    """Put slopes on their limits, and unknowns on their kinks, that only approach them."""
    # A step to the end of the path leaves little of what vanishes there.
    step, reach = path.newton(point)(0.0)
    at_limit = point.room + step.room <= 0.3 * point.room
    on_kink = (point.excess + step.excess).sum(axis=0) <= 0.3 * point.excess.sum(axis=0)
    xp, design, hessian, index = (
        path.xp,
        path.design,
        path.hessian(point)[1:],
        path.index,
    )
    closing, away = (
        (on_kink & path.live)[path.count :],
        point.theta[index] - path.target,
    )
    if len(index):
        # A term that is too faint to have been felt yet only looks closed.
        cheap = away**2 * design.squares(hessian[0].diagonal())[index] <= path.gap(
            point
        )
        closing &= cheap | (abs(away + step.theta[index]) <= 0.3 * abs(away))
    moved = point.moved(pick(reach > 0.9, 1.0, reach), step)
    if path.sigma is not None:  # a full step may take it past zero
        moved = moved._replace(sigma=np.maximum(moved.sigma, 1e-6 * point.sigma))
    point = choose(xp.isfinite(step.theta.sum()), moved, point)

    def closed() -> Array:
        """The other unknowns make up for those that close."""
        places = xp.where(closing, index, design.size)  # the others go past the end
        theta = put(xp.append(point.theta, 0), places, path.target)[:-1]
        free = put(xp.ones(design.size + 1, bool), places, False)[:-1]
        lost = design.tdot(hessian[0].times(to_host(design.dot(point.theta - theta))))
        return theta + free * path.invert(*hessian, free)(lost)

    theta = only_if(len(index) > 0 and closing.any(), closed, point.theta)
    return _end(path, point._replace(theta=theta, room=point.room * ~at_limit))
