"""A start for piecewise-linear losses, by Mehrotra's interior-point method.

It needs some fifteen factorisations, where the augmented Lagrangian needs sixty to find
which rows lie on a kink. That method then takes over, to finish exactly and to judge.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array
from jaxlin.solvers import AugmentedLagrangian
from jaxlin.solvers.base import Result, State, iterate
from jaxlin.solvers.hessian import Explicit, cheaper_form
from jaxlin.solvers.lagrangian import Multipliers, stack_kinks
from jaxlin.solvers.linalg import LinearMap
from jaxlin.solvers.problem import Problem

_STEPS = 40
_GAP = 1e-8  # relative to the objective, at which the kinks are handed over
_WIDTH = 1e-4  # of their rounding then, on the same scale


class _Terms:
    """The rows' kinks and the L1 terms, as one list of max(left·e, right·e), weighted."""

    def __init__(self, problem: Problem) -> None:
        self.problem, l1 = problem, problem.penalty.l1
        at, left, right = stack_kinks(problem.y, problem.loss)
        self.shape, n = at.shape, at.shape[1]
        self.at = at if problem.offset is None else at - problem.offset
        # An L1 term is a row of the usual weight, which sees one coefficient.
        self.factor = np.zeros(0) if l1 is None else n * l1
        ones = np.ones_like(self.factor)
        weight = np.append(problem.weight * (left < right), (self.factor > 0) / n)
        self.weight, self.live = weight, weight > 0
        self.left = np.append(left, -ones) - ~self.live
        self.right = np.append(right, ones)

    def change(self, step: Array) -> Array:
        rows = np.tile(self.problem.design.dot(step), self.shape[0])
        return np.append(rows, self.factor * step[: len(self.factor)]) * self.live

    def errors(self, theta: Array) -> Array:
        return self.change(theta) - np.append(self.at, 0 * self.factor) * self.live

    def _split(self, values: Array) -> tuple[Array, Array]:
        values, count = self.weight * values, self.at.size
        own = values[count:] * self.factor if len(self.factor) else 0.0
        return values[:count].reshape(self.shape).sum(axis=0), own

    def gradient(self, slope: Array) -> Array:
        rows, own = self._split(slope)
        return self.problem.design.tdot(rows) + own

    def inverse(self, curvature: Array) -> LinearMap:
        design, (rows, own) = self.problem.design, self._split(curvature)
        ridge = self.problem.penalty.l2 + (own * self.factor if len(self.factor) else 0)
        return Explicit(design.gram(rows), design.eps**1.2).inverse(ridge)


class _Point(NamedTuple):
    theta: Array
    error: Array
    room: Array  # (2, terms): each slope's distance from its left and right limits
    excess: Array  # (2, terms): the negative and the positive part of each error


_SIDES = np.array([[1.0], [-1.0]])


def _advance(terms: _Terms, point: _Point) -> _Point:
    theta, error, room, excess = point
    curvature = 1 / (excess / room).sum(axis=0)
    inverse, slope = terms.inverse(curvature), terms.left + room[0]

    def direction(aim: Array) -> tuple[_Point, float]:
        """Newton's step towards room·excess = aim, and the length that stays inside."""
        wanted = aim / room
        miss = error + wanted[0] - wanted[1]
        pull = terms.gradient(slope + curvature * miss)
        step = inverse(-pull - terms.problem.penalty.l2 * theta)
        move = terms.change(step)
        opening = _SIDES * (curvature * (move + miss))
        shrink = opening / room
        growth = wanted - excess - excess * shrink
        fastest = -min(shrink.min(), (growth / excess).min())
        return _Point(step, move, opening, growth), 1 / max(fastest, 1e-9)

    def mean(room: Array, excess: Array) -> float:
        return ((room * excess) @ terms.weight).sum() / (2 * terms.weight.sum())

    trial, reach = direction(0.0)
    now, reach = mean(room, excess), min(reach, 1)
    then = mean(room + reach * trial.room, excess + reach * trial.excess)
    step, reach = direction(now * (then / now) ** 3 - reach * trial.room * trial.excess)
    length = min(0.995 * reach, 1)
    return _Point(*(a + length * b for a, b in zip(point, step, strict=True)))


def _approach(problem: Problem, theta: Array) -> State | None:
    terms = _Terms(problem)
    error = terms.errors(theta)
    size = abs(error) @ terms.weight
    room = np.tile((terms.right - terms.left) / 2, (2, 1))
    point = _Point(theta, error, room, np.maximum(-_SIDES * error, 0) + size)
    for _ in range(_STEPS):
        point = _advance(terms, point)
        loss = np.maximum(terms.left * point.error, terms.right * point.error)
        value = loss @ terms.weight + 0.5 * problem.penalty.l2 @ point.theta**2
        gap = ((point.room * point.excess) @ terms.weight).sum()
        if not gap > _GAP * value:
            break
    if not gap <= 1e3 * _GAP * value:
        return None
    slope = ((terms.left + point.room[0]) * terms.live)[: terms.at.size]
    slope = slope.reshape(terms.shape)
    # A width turns slopes into errors, so it grows as a near-perfect fit's slopes vanish.
    width = _WIDTH * value / (slope.sum(axis=0) ** 2 @ problem.weight)
    work = Multipliers(slope, None, min(size, width))
    return State(point.theta, np.float64(_GAP**0.5), np.False_, work)


def solve(solver: AugmentedLagrangian, problem: Problem, theta: Array) -> Result:
    """Run `solver`, from an interior point's start if the problem allows one."""
    design, (step, state) = problem.design, solver.start(problem, theta)
    on_host = type(problem.y) is np.ndarray and design.matrix.dtype == np.float64
    unbounded = problem.penalty.replace(l1=None).smooth
    if on_host and unbounded and cheaper_form(design) == "matrix":
        near = _approach(problem, theta)
        if near is not None:
            result = iterate(
                step, near, solver.tol, min(solver.max_iter, 20), design.eps
            )
            if result.converged:
                return result
    return iterate(step, state, solver.tol, solver.max_iter, design.eps)
