"""The central path of a piecewise-linear loss, and Newton's steps along it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from jaxlin.backend import Array
from jaxlin.runtime.devices import to_host
from jaxlin.solvers.lagrangian import stack_kinks
from jaxlin.solvers.linalg import LinearMap
from jaxlin.solvers.problem import Problem

#: From the rows' weights and a ridge to the inverse of that Gram matrix.
Invert = Callable[[Array, Array], LinearMap]

_SIDES = np.array([[1.0], [-1.0]])


class Point(NamedTuple):
    theta: Array
    error: Array
    room: Array  # (2, terms): each slope's distance from its left and right limits
    excess: Array  # (2, terms): the negative and the positive part of each error

    def moved(self, length: float, step: Self) -> "Point":
        return Point(*(a + length * b for a, b in zip(self, step, strict=True)))


class CentralPath:
    """The rows' kinks and the L1 terms, as one list of max(left·e, right·e), weighted.

    On the path, room·excess is the same for all of them. At the optimum it is zero.
    """

    def __init__(self, problem: Problem, invert: Invert) -> None:
        self.design, self.invert = problem.design, invert
        self.l2, l1 = problem.penalty.l2, problem.penalty.l1
        at, left, right = map(to_host, stack_kinks(problem.y, problem.loss))
        self.shape, n = at.shape, at.shape[1]
        self.at = at if problem.offset is None else at - to_host(problem.offset)
        # An L1 term is a row of the usual weight, which sees one coefficient.
        self.factor = np.zeros(0) if l1 is None else n * l1
        ones = np.ones_like(self.factor)
        weight = to_host(problem.weight) * (left < right)
        self.weight = np.append(weight, (self.factor > 0) / n)
        self.live = self.weight > 0
        self.left = np.append(left, -ones) - ~self.live
        self.right = np.append(right, ones)

    def start(self, theta: Array) -> tuple[Point, float]:
        """A point well inside, and the mean size of its errors."""
        error = self.errors(theta)
        size = abs(error) @ self.weight
        room = np.tile((self.right - self.left) / 2, (2, 1))
        return Point(theta, error, room, np.maximum(-_SIDES * error, 0) + size), size

    def refreshed(self, point: Point) -> Point:
        """With its errors computed anew from θ."""
        error = self.errors(point.theta)
        excess = np.maximum(-_SIDES * error, 0) + point.excess.min(axis=0)
        return point._replace(error=error, excess=excess)

    def change(self, step: Array) -> Array:
        rows = np.tile(to_host(self.design.dot(step)), self.shape[0])
        return np.append(rows, self.factor * step[: len(self.factor)]) * self.live

    def errors(self, theta: Array) -> Array:
        return self.change(theta) - np.append(self.at, 0 * self.factor) * self.live

    def value(self, theta: Array, error: Array) -> float:
        loss = np.maximum(self.left * error, self.right * error)
        return loss @ self.weight + 0.5 * self.l2 @ theta**2

    def gap(self, point: Point) -> float:
        """The duality gap, once the slopes balance the penalty."""
        return ((point.room * point.excess) @ self.weight).sum()

    def slopes(self, point: Point) -> Array:
        # From the nearer limit, which keeps the digits of a slope close to zero.
        below, above = point.room
        return np.where(below < above, self.left + below, self.right - above)

    def _split(self, values: Array) -> tuple[Array, Array]:
        values, count = self.weight * values, self.at.size
        own = values[count:] * self.factor if len(self.factor) else 0.0
        return values[:count].reshape(self.shape).sum(axis=0), own

    def hessian(self, point: Point) -> tuple[Array, Array, Array]:
        """Each term's curvature, and the rows' weights and the ridge that they sum to."""
        curvature = 1 / (point.excess / point.room).sum(axis=0)
        rows, own = self._split(curvature)
        return curvature, rows, self.l2 + (own * self.factor if len(self.factor) else 0)

    def newton(self, point: Point) -> Callable[..., tuple[Point, float]]:
        """Factor once. The result gives a step towards a `gap`, and how far it may go."""
        theta, error, room, excess = point
        curvature, *hessian = self.hessian(point)
        inverse, slope = self.invert(*hessian), self.slopes(point)
        count = 2 * self.weight.sum()

        def towards(gap: float, correction: Array = 0.0) -> tuple[Point, float]:
            wanted = (gap / count - correction) / room
            miss = error + wanted[0] - wanted[1]
            rows, own = self._split(slope + curvature * miss)
            step = inverse(-self.design.tdot(rows) - own - self.l2 * theta)
            move = self.change(step)
            opening = _SIDES * (curvature * (move + miss))
            shrink = opening / room
            growth = wanted - excess - excess * shrink
            fastest = -min(shrink.min(), (growth / excess).min())
            return Point(step, move, opening, growth), 1 / max(fastest, 1e-9)

        return towards
