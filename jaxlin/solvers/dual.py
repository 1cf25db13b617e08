"""Losses with kinks and an L2 penalty, through the dual: a quadratic over a box.

Its unknowns are the rows' weighted slopes. Projected gradient steps of Barzilai and
Borwein's lengths (Dai and Fletcher, 2005) move those of a working set of rows, in float32,
and a pass over X in float64 checks them all. The intercept, by far the stiffest direction,
is solved for within the projection. Several targets advance together, on the first axis.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, LinearMap, ratio
from jaxlin.problem.problem import Problem, stack_kinks

_ROUND = 60  # steps, after which the working set is chosen anew
_DIGITS = 1e-5  # what a round in float32 can leave of the errors that it begins with
_FAR = 1e12  # a limit that stands for none


def _dots(a: Array, b: Array) -> Array:
    return np.vecdot(a, b)[:, None]


class _Box(NamedTuple):
    """Each unknown costs ½·soft·a², and lies within low and high."""

    low: Array
    high: Array
    soft: Array

    def gap(self, a: Array, push: Array) -> Array:
        """The rows' duality gap, if `push` is minus the dual's gradient."""
        far = push / (self.soft + 1e-20)
        np.minimum(np.maximum(far, self.low - a, out=far), self.high - a, out=far)
        return _dots(far, push - 0.5 * self.soft * far)


class _Round:
    """Changes to the working set's unknowns, in units that give each a curvature of one.

    The intercept's change is `level`. It adds `unit` times that to the pushes, and is
    right when the `imbalance`, which grows by unit·change + ridge·level, is zero.
    """

    def __init__(self, box: _Box, unit: Array, push: Array, imbalance: Array) -> None:
        self.box, self.unit, self.push, self.imbalance = box, unit, push, imbalance
        self.change, self.level = np.zeros_like(unit), np.zeros_like(imbalance)
        self.reach = unit * ((box.low < 0) & (box.high > 0))  # of the free unknowns
        self.usual = _dots(unit, unit) / unit.shape[1]

    def _project(self, step: Array, ridge: float) -> tuple[Array, Array]:
        """Take a projected step. Returns it, and the change of the intercept."""
        box, unit, old = self.box, self.unit, self.change
        centre, lift = old + step * self.push, 0 * step
        low, high, solved = lift - np.inf, lift + np.inf, lift < 0
        # Newton's first guess is exact if the same unknowns stay free.
        excess = self.imbalance + step * _dots(self.reach, self.push)
        for _ in range(60):
            if ridge < np.inf:
                slope = step * np.maximum(_dots(self.reach, unit), self.usual) + ridge
                guess = lift - excess / slope
                inside = (low < guess) & (guess < high)
                guess = np.where(inside, guess, (low + high) / 2)
                lift = np.where(solved | ~np.isfinite(guess), lift, guess)
            loose = centre + (step * lift) * unit
            new = np.minimum(np.maximum(loose, box.low), box.high)
            move, self.reach = new - old, unit * (new == loose)
            if ridge == np.inf:
                break
            excess = self.imbalance + _dots(move, unit) + ridge * lift
            solved = excess**2 <= 0.1 * self.usual * _dots(move, move)
            if solved.all():
                break
            low, high = (
                np.where(excess < 0, lift, low),
                np.where(excess > 0, lift, high),
            )
        self.change, self.level, self.imbalance = new, self.level + lift, excess
        return move, lift

    def descend(
        self, kernel: LinearMap, ridge: float, step: Array, enough: Array
    ) -> int:
        """Until the gap is `enough`, or else small beside the gain. Updates `step`."""
        box, unit, gain = self.box, self.unit, 0.0
        for count in range(1, _ROUND + 1):
            move, lift = self._project(step, ridge)
            image = kernel(move) + box.soft * move
            self.push += lift * unit - image
            bend = _dots(move, image)
            gain = gain + _dots(move, self.push) + 0.5 * bend
            if count % 2:
                length = ratio(_dots(move, move), bend)
            else:  # on the free unknowns, without what the intercept takes up
                if ridge < np.inf:
                    mean = ratio(_dots(self.reach, image), _dots(self.reach, unit))
                    image -= mean * unit
                length = ratio(bend, _dots(image * (self.reach > 0), image))
            np.copyto(step, np.minimum(length, 1e3), where=length > 0)
            goal = 0.1 * gain if enough is None else enough
            if not (count % 3 or (box.gap(self.change, self.push) > goal).any()):
                break
        return count


class _Dual:
    """The unknowns, one for each term of each row's loss, and the model that they make."""

    def __init__(self, problem: Problem, norms: Array) -> None:
        self.matrix, l2 = problem.design.matrix, problem.penalty.l2
        self.l2 = l2[: self.matrix.shape[1]]
        self.ridge = float(l2[-1]) if problem.design.intercept else np.inf
        at, left, right = stack_kinks(problem.y, problem.loss)
        self.limits = left, right
        if (
            len(at) == 2 and (at[0] == at[1]).all()
        ):  # with no room between, they are one
            at, left, right = at[:1], left[:1] + left[1:], right[:1] + right[1:]
        at, left, right = map(np.hstack, (at, left, right))
        self.terms = at.shape[1] // len(norms)
        self.weight = self._tiled(problem.weight)
        soft = problem.loss.kink_width * ratio(1.0, self.weight)
        self.box = _Box(self.weight * left, self.weight * right, soft)
        self.unit = (self._tiled(norms) + soft + 1e-6 * (norms.mean() or 1)) ** -0.5
        self.at = at if problem.offset is None else at - self._tiled(problem.offset)
        self.a, self.push = np.zeros(at.shape), -self.at
        self.level = np.zeros((len(at), 1))
        # Each round's numbers are near one in these units, whatever the data's.
        self.size = np.sqrt(
            _dots(self.push * self.unit, self.push * self.unit) / at.shape[1]
        )
        self.size += self.size == 0

    def _tiled(self, values: Array) -> Array:
        return values if self.terms == 1 else np.tile(values, self.terms)

    def round(self, index: Array) -> _Round:
        """`index` is into the flattened unknowns."""
        row, a = index % len(self.unit), self.a.take(index)
        unit, (low, high, soft) = self.unit.take(row), self.box
        ends = [(end.take(index) - a) / (unit * self.size) for end in (low, high)]
        imbalance = self.a.sum(axis=1, keepdims=True)
        imbalance += self.ridge * self.level if self.ridge < np.inf else 0
        parts = [*np.clip(ends, -_FAR, _FAR), soft.take(row) * unit**2, unit]
        parts += [self.push.take(index) * unit / self.size, imbalance / self.size]
        *box, unit, push, imbalance = (part.astype(np.float32) for part in parts)
        return _Round(_Box(*box), unit, push, imbalance)

    def accept(self, index: Array, done: _Round) -> None:
        """Add a round's changes, and pass over X for all the pushes."""
        a = self.a.take(index) + self.size * done.change * done.unit
        for own, end in zip(done.box[:2], self.box, strict=False):
            a = np.where(done.change == own, end.take(index), a)
        self.a.put(index, a)
        self.level = self.level + self.size * done.level
        sums = self.a.reshape(len(a), self.terms, -1).sum(axis=1)
        self.coef = self.matrix.tdot(sums) / -self.l2
        z = self._tiled(self.matrix.dot(self.coef))
        self.push = z + self.level - self.at - self.box.soft * self.a
        if self.ridge == 0:  # the kernels' rows need not be centred
            drift = self.size * done.push / done.unit - self.push.take(index)
            drift = drift.mean(axis=1, keepdims=True)
            self.level, self.push = self.level + drift, self.push + drift

    def value(self) -> Array:
        """The dual objective, which is the least that the primal one can be."""
        return 0.5 * _dots(self.a, self.push - self.at)

    def room(self) -> Array:
        """How far from its nearer limit a step would leave each unknown."""
        (low, high, _), move = self.box, self.unit**2 * self.push
        below, above = self.a - low, high - self.a
        room = np.where(below < above, below + move, above - move)
        room[:, self.weight == 0] = -np.inf
        return room


class Answer(NamedTuple):
    theta: Array
    slopes: Array  # (terms, targets, rows)
    n_iter: int


def solve_dual(problem: Problem, norms: Array, tol: float, most: int) -> Answer | None:
    """For the targets in `problem.y`, or None if `most` steps are too few.

    `norms` are the rows' squared lengths, with each column's square over its ridge.
    """
    dual, n = _Dual(problem, norms), len(norms)
    (count, width), (low, high, _) = dual.a.shape, dual.box
    every, scale = np.arange(count * width).reshape(count, width), dual.l2**-0.5
    whole = functools.cache(lambda: dual.matrix.kernels(every[0] % n, dual.unit, scale))
    # Where steps are cheap, further digits are almost free.
    smooth = problem.loss.kink_width and dual.matrix.entries < 2**15
    aim = max((1e-3 if smooth else 0.8) * tol**2, 1e-14)
    size, room, steps, enough = width, dual.a, 0, None
    step = np.full((count, 1), 0.5, np.float32)
    while steps < most:
        if size > width * max(0.4, 0.8 / count):  # the targets share their products
            index, kernel = every, whole()
        else:
            row = np.sort(np.argpartition(room, width - size)[:, width - size :])
            index = row + every[:, :1]
            kernel = dual.matrix.kernels(row % n, dual.unit[row], scale)
        own = dual.round(index)
        steps += own.descend(kernel, dual.ridge, step, enough)
        dual.accept(index, own)
        gap, goal = dual.box.gap(dual.a, dual.push), aim * dual.value()
        if (gap <= goal).all():
            theta = np.hstack([dual.coef, dual.level])[:, : problem.design.size]
            slopes = ratio(dual.a, dual.weight).reshape(count, dual.terms, n)
            return Answer(theta, np.clip(slopes.swapaxes(0, 1), *dual.limits), steps)
        if not np.isfinite(gap).all():
            break
        room, free = dual.room(), (low < dual.a) & (dual.a < high)
        pushed = np.count_nonzero((room > 0) & ~free, axis=1)
        room[free], free = np.inf, np.count_nonzero(free, axis=1)
        size = int(1.15 * (free + pushed).max()) + 64
        # While many rows still enter, an exact answer on these would be wasted.
        share = np.clip(0.1 * pushed / (1 + free), _DIGITS, 0.2)[:, None]
        enough = np.maximum(goal / 1.5, gap * share**2) / dual.size**2
    return None
