"""Losses with kinks and an L2 penalty, through the dual: a quadratic over a box.

Its unknowns are the rows' weighted slopes. Projected gradient steps of Barzilai and
Borwein's lengths (Dai and Fletcher, 2005) move those of a working set of rows, and a pass
over X checks the rest. The intercept, which is by far the stiffest direction, is solved
for within the projection. Several targets advance together, along the first axis.
"""

import copy
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, LinearMap, ratio
from jaxlin.problem.problem import Problem, stack_kinks

_LOOK = 3  # steps between looks at the gap
_ROUND = 60  # steps, after which the working set is chosen anew
_SPREAD,_FIRST,_SLACK,_HASTE=2,.03,1.15,1
_DIGITS = 1e-5  # what a round in float32 can leave of the errors that it begins with


def _dots(a: Array, b: Array) -> Array:
    return np.vecdot(a, b)[:, None]


class _Box(NamedTuple):
    """Each unknown costs ½·soft·a², and lies within low and high."""

    low: Array
    high: Array
    soft: Array

    def gap(self, a: Array, push: Array) -> Array:
        """The rows' duality gap, if `push` is minus the dual's gradient."""
        far = push / (self.soft + 1e-30)
        far = np.minimum(np.maximum(far, self.low - a, out=far), self.high - a, out=far)
        return _dots(far, push - 0.5 * self.soft * far)


class _Round:
    """Changes to the working set's unknowns, in units that give each a curvature of one.

    The intercept's change is `level`. It moves each unknown's push by `unit` times that,
    and is balanced when unit·change + ridge·level + imbalance is zero.
    """

    def __init__(self, box: _Box, unit: Array, ridge: float, imbalance: Array) -> None:
        self.box, self.unit, self.ridge, self.imbalance = box, unit, ridge, imbalance
        self.change, self.level = np.zeros_like(unit), np.zeros_like(unit[:, :1])
        self.reach = unit * ((box.low < 0) & (box.high > 0))  # of the free unknowns

    def move(self, push: Array, step: Array) -> tuple[Array, Array]:
        """Take a projected step. Returns it, and the change of the intercept."""
        box, unit, old, ridge = self.box, self.unit, self.change, self.ridge
        centre, lift = old + step * push, 0 * step
        low, high = lift - np.inf, lift + np.inf
        # The first guess is exact if the same unknowns stay free.
        excess, solved = self.imbalance + step * _dots(self.reach, push), lift < 0
        for _ in range(60):
            if ridge < np.inf:
                slope = step * np.maximum(_dots(self.reach, unit), 1e-3 * unit[:, :1] ** 2)
                guess = lift - excess / (slope + ridge)
                guess = np.where((low < guess) & (guess < high), guess, (low + high) / 2)
                lift = np.where(solved | (excess == 0), lift, guess)
            loose = centre + (step * lift) * unit
            new = np.minimum(np.maximum(loose, box.low), box.high)
            move, self.reach = new - old, unit * (new == loose)
            if ridge == np.inf:
                break
            excess = self.imbalance + _dots(move, unit) + ridge * lift
            solved = excess**2 <= 1e-3 * _dots(move, move) * unit[:, :1] ** 2
            if solved.all():
                break
            low, high = np.where(excess < 0, lift, low), np.where(excess > 0, lift, high)
        self.change, self.level, self.imbalance = new, self.level + lift, excess
        return move, lift

    def descend(self, push: Array, kernel: LinearMap, step: Array, enough: Array) -> int:
        """Returns the number of steps, and leaves the last length in `step`."""
        box, unit = self.box, self.unit
        for count in range(1, _ROUND + 1):
            move, lift = self.move(push, step)
            image = kernel(move) + box.soft * move
            push -= image
            push += lift * unit
            bend = _dots(move, image)
            if count % 2:
                length = ratio(_dots(move, move), bend)
            else:  # on the free unknowns, without what the intercept takes up
                if self.ridge < np.inf:
                    image -= ratio(_dots(self.reach, image), _dots(self.reach, unit)) * unit
                length = ratio(bend, _dots(image * (self.reach > 0), image))
            np.copyto(step, np.minimum(length, 1e3), where=length > 0)
            if not (count % _LOOK or (box.gap(self.change, push) > enough).any()):
                break
        return count


class Answer(NamedTuple):
    theta: Array
    slopes: Array  # (targets, terms, rows)
    n_iter: int


class _Dual:
    """The unknowns, one for each term of each row's loss, and the model that they make."""

    def __init__(self, problem: Problem, norms: Array) -> None:
        self.design, self.l2 = problem.design, problem.penalty.l2
        self.ridge = float(self.l2[-1]) if self.design.intercept else np.inf
        at, left, right = (np.hstack(a) for a in stack_kinks(problem.y, problem.loss))
        self.terms = at.shape[1] // self.design.n_rows
        self.weight = np.tile(problem.weight, self.terms)
        soft = problem.loss.kink_width * ratio(1.0, self.weight)
        self.box = _Box(self.weight * left, self.weight * right, soft)
        self.unit = (np.tile(norms + 1e-6 * (norms.mean() or 1), self.terms) + soft) ** -0.5
        self.at = at if problem.offset is None else at - np.tile(problem.offset, self.terms)
        self.a, self.push = np.zeros(at.shape), -self.at
        self.level = np.zeros((len(at), 1))
        self.step = np.full((len(at), 1), 0.5, np.float32)

    def round(self, index: Array) -> tuple[_Round, Array]:
        """And its pushes. `index` is into the flattened unknowns."""
        row, a = index % len(self.unit), self.a.take(index)
        unit, (low, high, soft) = self.unit.take(row), self.box
        ends = ((np.clip(end.take(index) - a, -1e12 * unit, 1e12 * unit) / unit) for end in (low, high))
        # The common factor on the intercept's units keeps them near one.
        imbalance = self.a.sum(axis=1, keepdims=True) + np.nan_to_num(self.ridge, posinf=0) * self.level
        parts = *ends, soft.take(row) * unit**2, unit, imbalance, self.push.take(index) * unit
        *box, unit, imbalance, push = (part.astype(np.float32) for part in parts)
        return _Round(_Box(*box), unit, self.ridge, imbalance), push

    def accept(self, index: Array, done: _Round, push: Array = None) -> None:
        """Add a round's changes, and pass over X for all the pushes."""
        a = self.a.take(index) + done.change * self.unit.take(index % len(self.unit))
        for own, end in zip(done.box[:2], self.box, strict=False):
            a = np.where(done.change == own, end.take(index), a)
        self.a.put(index, a)
        self.level = self.level + done.level
        matrix = self.design.matrix
        sums = self.a.reshape(len(a), self.terms, -1).sum(axis=1)
        self.coef = matrix.tdot(sums) / -self.l2[: matrix.shape[1]]
        z = np.tile(matrix.dot(self.coef), self.terms)
        self.push = z + self.level - self.at - self.box.soft * self.a
        if self.ridge == 0 and push is not None:  # the kernels' rows are not centred
            drift = (push / done.unit - self.push.take(index)).mean(axis=1, keepdims=True)
            self.level, self.push = self.level + drift, self.push + drift

    def value(self) -> Array:
        """The dual objective, which is the least that the primal one can be."""
        return -0.5 * (_dots(self.a, self.at) - _dots(self.a, self.push))

    def room(self) -> Array:
        """How far from its nearer bound a step would leave each unknown."""
        (low, high, _), a = self.box, self.a
        below, above, move = a - low, high - a, self.unit**2 * self.push
        return np.where(below < above, below + move, above - move)


def solve_dual(problem: Problem, norms: Array, tol: float, most: int) -> Answer | None:
    """For the targets in `problem.y`, or None if `most` steps are too few.

    `norms` are the rows' squared lengths, with each column's square over its ridge.
    """
    dual, design = _Dual(problem, norms), problem.design
    (count, width), (low, high, _) = dual.a.shape, dual.box
    every, scale = np.arange(count * width).reshape(count, width), dual.l2**-0.5
    # A first step shows how few rows matter, as for a rare class, and a second which.
    trial, (first, push) = copy.copy(dual), dual.round(every)
    first.move(push, dual.step)
    trial.a = dual.a.copy()
    trial.accept(every, first)
    size = _SPREAD * ratio(abs(trial.a).sum(axis=1) ** 2, np.vecdot(trial.a, trial.a)).max()
    room, steps, enough = trial.room(), 0, _FIRST * trial.box.gap(trial.a, trial.push)
    while steps < most:
        size = min(int(size) + 64, width)
        room[:, dual.weight == 0] = -np.inf
        row = np.sort(np.argpartition(room, width - size)[:, width - size :])
        index = row + every[:, :1]
        kernel = design.matrix.kernels(row % design.n_rows, dual.unit[row], scale)
        own, push = dual.round(index)
        steps += own.descend(push, kernel, dual.step, enough)
        dual.accept(index, own, push)
        gap, goal = dual.box.gap(dual.a, dual.push), 0.8 * tol**2 * dual.value()
        if (gap <= goal).all():
            theta = np.hstack([dual.coef, dual.level])[:, : design.size]
            slopes = ratio(dual.a, dual.weight).reshape(count, dual.terms, -1)
            return Answer(theta, slopes, steps)
        room, free = dual.room(), (low < dual.a) & (dual.a < high)
        pushed = np.count_nonzero((room > 0) & ~free, axis=1)
        room[free], free = np.inf, np.count_nonzero(free, axis=1)
        size = _SLACK * (free + np.minimum(pushed, free + 64)).max()
        # While many rows still enter, an exact answer on these would be wasted.
        share = np.clip(_HASTE * pushed / (1 + free), _DIGITS, 0.2)[:, None]
        enough = np.maximum(goal / 1.5, gap * share**2)
    return None
