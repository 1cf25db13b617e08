"""The central path of a problem with kinks or bounds, and Newton's steps along it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from jaxlin.backend import Array, LinearMap, add_at
from jaxlin.devices import to_host
from jaxlin.judge.typical import typical
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.problem import Local, Problem, stack_kinks

#: From the rows' curvature and a ridge to the inverse of that Hessian, on all the
#: unknowns or on those that a third argument marks.
Invert = Callable[..., LinearMap]

_SIDES = np.array([[1.0], [-1.0]])
_STEEP = 1e150  # the limit on a bound's multiplier
_SCALE_WEIGHT = 0.1  # of σ's own term


class Point(NamedTuple):
    theta: Array
    error: Array
    room: Array  # (2, terms): each slope's distance from its left and right limits
    excess: Array  # (2, terms): the negative and the positive part of each error
    pull: Array = 0.0  # the slopes of a smooth loss's model
    sigma: Array = (
        0.0  # Huber's scale, and how far the slopes' mean square is below one
    )

    def moved(self, length: float, step: Self) -> "Point":
        return Point(*(a + length * b for a, b in zip(self, step, strict=True)))


class CentralPath:
    """The rows' kinks, the L1 terms and the bounds, as one weighted list of terms.

    Each is the largest u·error − ½·width·u² for a slope u within limits. On the path,
    room·excess is the same for all of them; at the optimum it is zero. A loss without
    kinks comes as a quadratic `model` instead. With `sigma`, the rows' width is fitted.
    """

    def __init__(
        self,
        problem: Problem,
        invert: Invert,
        model: Local | None = None,
        sigma: float | None = None,
    ) -> None:
        self.design, self.invert, self.model = problem.design, invert, model
        self.penalty, self.sigma, n = problem.penalty, sigma, problem.design.n_rows
        self.xp = xp = problem.design.namespace()
        at = left = right = np.zeros((0, n))
        if model is None:
            at, left, right = map(to_host, stack_kinks(problem.y, problem.loss))
            at = at if problem.offset is None else at - to_host(problem.offset)
        self.shape, self.count = at.shape, at.size
        self.width = 0.0 if model is not None else problem.loss.kink_width
        weight = to_host(problem.weight) * (left < right)

        # The penalty's terms are like rows of the usual weight that see one unknown.
        self.index, self.factor, self.target, *limits = _terms(problem)
        self.at = xp.append(at, self.factor * self.target)
        self.weight = xp.append(weight, (self.factor > 0) / n)
        self.live = self.weight > 0
        self.left = xp.append(left, limits[0]) - ~self.live
        self.right = xp.append(right, limits[1])
        self.rows = np.arange(len(self.at)) < self.count

    def start(self, theta: Array, scale: Array = None) -> tuple[Point, float]:
        """A point well inside, and the usual size of its errors, which `scale` limits."""
        xp, error, span = self.xp, self.errors(theta), self.right - self.left
        size = abs(error) @ self.weight
        if scale is not None:
            usual = typical(abs(error), self.live & self.rows) if self.count else 0.0
            size = xp.maximum(
                usual, scale**0.5 if self.width and not self.sigma else scale
            )
        # A slope that has no limit on one side starts near the other.
        near = xp.where(self.rows & (self.width != 0), size / (self.width or 1), 1.0)
        near = xp.where(span < _STEEP / 2, span / 2, near)
        room = xp.where(xp.stack([self.left, -self.right]) > -_STEEP / 2, near, span)
        excess = xp.maximum(-_SIDES * error, 0) * (room == near) + size * near / room
        # Far errors start near their limits, or they would hold every step back.
        nearer = xp.minimum(100 * size / excess, 1)
        room = room * nearer + (room * (1 - nearer))[::-1]
        pull = 0.0 if self.model is None else to_host(self.model.slope)
        sigma = 0.0 if self.sigma is None else np.array([max(self.sigma, size), 0.5])
        return Point(theta, error, room, excess, pull, sigma), size

    def _spread(self, rows: Array, step: Array) -> Array:
        own = self.factor * step[self.index]
        return self.xp.append(self.xp.tile(rows, self.shape[0]), own) * self.live

    def errors(self, theta: Array) -> Array:
        rows = to_host(self.design.dot(theta)) if self.count else 0.0
        return self._spread(rows, theta) - self.at * self.live

    def _widths(self, point: Point) -> Array:
        width = self.width if self.sigma is None else point.sigma[0]
        return width * self.rows if width else 0.0

    def value(self, point: Point) -> float:
        """The objective, apart from a smooth loss, with the path's slopes."""
        slope, error = self.slopes(point), point.error
        terms = abs(slope * (error - 0.5 * self._widths(point) * slope)) @ self.weight
        return terms + 0.5 * self.penalty.bend(point.theta)(point.theta) @ point.theta

    def gap(self, point: Point) -> float:
        """The duality gap, once the slopes balance the penalty."""
        own = 0.0 if self.sigma is None else np.prod(point.sigma) / 2
        return ((point.room * point.excess) @ self.weight).sum() + own

    def slopes(self, point: Point) -> Array:
        # From the nearer limit, which keeps the digits of a slope close to zero.
        below, above = point.room
        return self.xp.where(below < above, self.left + below, self.right - above)

    def row_slopes(self, point: Point) -> Array:
        return (self.slopes(point) * self.live)[: self.count].reshape(self.shape)

    def _split(self, values: Array, power: int) -> tuple[Array, Array]:
        """The weighted sums of the terms' values for each row, and for each unknown."""
        values = self.weight * values
        own = values[self.count :] * self.factor**power
        rows = values[: self.count].reshape(self.shape).sum(axis=0)
        return rows, add_at(self.index, own, self.design.size)

    def hessian(self, point: Point) -> tuple[Array, Curvature, Array]:
        """Each term's curvature, and what they sum to for the rows and the unknowns."""
        bend = 1 / (self._widths(point) + (point.excess / point.room).sum(axis=0))
        rows, own = self._split(bend, 2)
        curvature = Curvature(rows) if self.model is None else self.model.curvature
        return bend, curvature, self.penalty.l2 + own

    def newton(self, point: Point) -> Callable[..., tuple[Point, float]]:
        """Factor once. The result gives a step towards a `gap`, and how far it may go."""
        theta, error, room, excess, pull, sigma = point
        bend, curvature, ridge = self.hessian(point)
        inverse, slope = self.invert(curvature, ridge), self.slopes(point)
        count = 2 * self.weight.sum() + _SCALE_WEIGHT * (self.sigma is not None)
        error = error - self._widths(point) * slope

        def respond(slope: Array, miss: Array, pull: Array, cost: Array) -> list[Array]:
            """The changes of θ, the predictions and the slopes that restore the balance."""
            rows, own = self._split(slope + bend * miss, 1)
            step = inverse(-self.design.tdot(rows + pull) - own - cost)
            moved = to_host(self.design.dot(step))
            move = self._spread(moved if self.count else 0.0, step)
            return [step, moved, move, bend * (move + miss)]

        if self.sigma is not None:
            leverage = self.weight * self.rows * slope
            per_sigma = respond(0.0, -slope * self.rows, 0.0, 0.0)

        def towards(gap: float, correction: Array = 0.0) -> tuple[Point, float]:
            wanted = (gap / count - correction) / room
            miss = error + wanted[0] - wanted[1]
            parts = respond(slope, miss, pull, self.penalty.bend(theta)(theta))
            change: Array = 0.0
            fastest = 1e-9
            if self.sigma is not None:
                (width, slack), goal = sigma, 2 * _SCALE_WEIGHT * gap / count
                owed = 1 - leverage @ (slope + 2 * parts[3]) - goal / width
                wider = owed / (2 * leverage @ per_sigma[3] - slack / width)
                parts = [a + wider * b for a, b in zip(parts, per_sigma, strict=True)]
                change = np.array([wider, (goal - slack * wider) / width - slack])
                fastest = max(fastest, -(change / sigma).min())
            step, moved, move, steeper = parts
            opening = _SIDES * steeper
            shrink = opening / room
            growth = wanted - excess - excess * shrink
            fastest = -self.xp.minimum(shrink, growth / excess).min(initial=-fastest)
            pulled = 0.0 if self.model is None else to_host(curvature.times(moved))
            return Point(step, move, opening, growth, pulled, change), 1 / fastest

        return towards


def _terms(problem: Problem) -> list[Array]:
    """For each term of the penalty: its unknown, factor, kink, and limits on its slope."""
    penalty, design, xp = problem.penalty, problem.design, problem.design.namespace()
    places, terms = [np.zeros(0, int)], [np.zeros((4, 0))]

    def add(used: Array, *columns: Array) -> None:
        kept = (
            used if xp is np else slice(None)
        )  # a trace keeps the others, as idle terms
        places.append(np.arange(design.size)[kept])
        idle = np.array([[0.0], [0.0], [0.0], [1.0]])
        terms.append(
            xp.where(used, xp.stack(xp.broadcast_arrays(*columns)), idle)[:, kept]
        )

    if penalty.l1 is not None:
        add(penalty.l1 > 0, design.n_rows * penalty.l1, 0.0, -1.0, 1.0)
    for bound, limits in (penalty.lower, (-_STEEP, 0)), (penalty.upper, (0, _STEEP)):
        if bound is not None:
            length = xp.sqrt(xp.tile(problem.moment("squares"), design.outputs or 1))
            length = xp.where(length > 0, length, 1) * design.n_rows**0.5
            add(xp.isfinite(bound), length, bound, *limits)
    return [np.concatenate(places), *xp.hstack(terms)]
