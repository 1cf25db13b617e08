"""Lassos, and bounds, on a wide host matrix: solve on a few columns, and check the rest.

A round solves for several penalties in turn, and one pass over X checks them all. The
columns and their tableau carry over to the next round.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array, highest
from jaxlin.problem.data import Data
from jaxlin.problem.quadratic import Quadratic
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Task
from jaxlin.reductions.columns import Columns
from jaxlin.solvers.base import Result
from jaxlin.solvers.block_pivoting import LARGEST
from jaxlin.solvers.pivoting import EXACT, ActiveSet
from jaxlin.solvers.proximal.spectral import approach
from jaxlin.solvers.working_set import set_size
from jaxlin.threads import in_shares

_MOST = 4000  # columns, beyond which their Gram matrix is too dear
_AHEAD = 40  # tasks in a round, at most
_ENTERING = 120  # columns whose pivots take about as long as a round's pass
_BLUR = 1e-13  # in a gradient, as a share of the most that it can be at first
_OVERFIT = 2.3  # how far the penalty may fall below what the absent columns need


def rank(data: Data) -> int:
    """The number of rows that count, which bounds the rank."""
    weighted = data.weight is not None and not data.on_device
    return int(np.count_nonzero(data.weight)) if weighted else data.matrix.shape[0]


class _Point(NamedTuple):
    """A fit, with the loss's gradient for all the columns."""

    theta: Array
    loss: Array
    gradient: Array
    strength: Array  # of the penalty that it was fitted to; zero if it was only a step


class _Ranking(NamedTuple):
    priority: Array  # each column's expected pressure, or infinity if it is in use
    used: int
    entering: int


class Screening:
    """Fits tasks that share a target, from strong penalties to weak."""

    def __init__(self, data: Data, tasks: list[Task], theta: Array) -> None:
        self.data, self.tasks, self.p = data, tasks, data.matrix.shape[1]
        self.rank = rank(data)
        self.columns, self.solver = Columns(data), ActiveSet(self.rank, in_shares)
        self.level = data.level[tasks[0].target]
        self.y = self.columns.root * (data.response[tasks[0].target] - self.level)
        self.strengths = [task.penalty.strength() for task in tasks]
        self.last = self.earlier = _Point(theta, np.nan, None, 0.0)
        self.done = self.rounds = 0
        self.needed = np.zeros(self.p, bool)  # by fits that have to be done again

    def results(self, max_iter: int) -> Iterator[Result]:
        """Those of the next few tasks at a time.

        Ends early where this method does not suit; `last` is then a start for another.
        """
        used = self.last.theta[: self.p].nonzero()[0]
        if len(used) > _MOST:
            return
        self.columns.put(np.arange(len(used)), used)
        self._move(self.last.theta[used][None], [0.0])
        failures = 0
        while self.done < len(self.tasks) and self.rounds < max_iter and failures < 2:
            penalties, ranking = self._plan()
            size = set_size(ranking.used, ranking.entering, self.rank, self.p)
            if size > _MOST or not np.isfinite(self.last.gradient.sum()):
                return
            self.rounds += 1
            points = self._round(penalties, ranking, size)
            if points is None:
                continue
            result, inexact = self._check(penalties, points)
            if len(result.theta):
                self.done, self.rounds, failures = self.done + len(result.theta), 0, 0
                yield result
            if inexact:
                self.solver.forget()
                failures += 1

    def _penalty(self, ahead: int) -> Regulariser:
        return self.tasks[self.done + ahead].regulariser(self.data)

    def _pressure(
        self, penalty: Regulariser, gradient: Array, index: Array = slice(None)
    ) -> Array:
        """Where there are only bounds, a coefficient at zero bears what rounding adds."""
        if penalty.l1 is None:
            squares = self.data.bare.rough_squares()[index]
            penalty = penalty.replace(l1=_BLUR * np.sqrt(squares * (self.y @ self.y)))
        return penalty.pressure(gradient)

    def _move(self, coefs: Array, strengths: list[float]) -> _Point:
        """Go on to the last of some fits on the columns. Returns them all, stacked."""
        columns, design = self.columns, self.data.design
        misses = coefs @ columns.values - self.y
        pull = misses * columns.root
        gradients = design.tdot(pull[0] if len(pull) == 1 else pull)
        thetas = np.zeros((len(coefs), design.size))
        thetas[:, columns.index] = coefs
        thetas[:, self.p :] = (self.level - coefs @ columns.means)[:, None]
        losses = np.vecdot(misses, misses) / 2
        points = _Point(thetas, losses, gradients.reshape(thetas.shape), strengths)
        each = [self.earlier, self.last, *map(_Point, *points, strict=False)]
        stronger = (point for point in each[::-1] if point.strength > strengths[-1])
        self.earlier, self.last = next(stronger, self.earlier), each[-1]
        return points

    def _rank(self, penalty: Regulariser, strength: float) -> _Ranking:
        last, earlier, gradient = self.last, self.earlier, self.last.gradient
        if earlier.strength > last.strength > strength > 0:
            # Between changes of sign, the gradient is linear in the strength.
            reach = (last.strength - strength) / (earlier.strength - last.strength)
            gradient = gradient + min(reach, 25) * (gradient - earlier.gradient)
        priority = np.minimum(self._pressure(penalty, gradient)[: self.p], 1e100)
        used = (self.needed | (last.theta[: self.p] != 0)).nonzero()[0]
        priority[used] = np.inf
        return _Ranking(priority, len(used), int((priority > 1).sum()) - len(used))

    def _plan(self) -> tuple[list[Regulariser], _Ranking]:
        """The penalties to take on in a round, and the columns' ranking for them."""
        room = 1 + 2**21 // sum(self.data.matrix.shape)
        count = min(len(self.tasks) - self.done, _AHEAD, room) if self.rounds < 2 else 1
        while True:
            penalty = self._penalty(count - 1)
            ranking = self._rank(penalty, self.strengths[self.done + count - 1])
            budget = min(_ENTERING + ranking.used / 6, self.rank)
            if count == 1 or ranking.entering <= budget:
                return [*map(self._penalty, range(count - 1)), penalty], ranking
            count = max(1, int(count * max(budget / ranking.entering, 0.7)))

    def _admit(self, priority: Array, size: int, rounded: bool) -> Array:
        """Hold the `size` columns of highest priority. Returns the slots that changed."""
        index, wanted = self.columns.index, np.zeros(self.p, bool)
        wanted[highest(priority, size)] = True
        spare = (~(wanted[index] | self.solver.basis(len(index)))).nonzero()[0]
        spare = spare[np.argsort(priority[index[spare]])]
        wanted[index] = False
        new = wanted.nonzero()[0]
        slots = np.sort(np.append(np.arange(len(index), size), spare)[: len(new)])
        self.columns.put(slots, new[: len(slots)], rounded)
        return slots

    def _held(self, penalties: list[Regulariser]) -> Regulariser:
        return Regulariser.stack([each.at(self.columns.index) for each in penalties])

    def _model(self, penalty: Regulariser, hessian: Any) -> Quadratic:
        """The problem on the columns that are held."""
        index, last = self.columns.index, self.last
        theta, slope = last.theta[index], last.gradient[index]
        return Quadratic(hessian, theta, last.loss, slope, penalty)

    def _is_rough(self, penalty: Regulariser, ranking: _Ranking, size: int) -> bool:
        """Whether gradient steps on the columns beat pivots on their Gram matrix."""
        _, used, entering = ranking
        few = 12 if self.solver.tableau is None else 2 * _ENTERING + used / 4
        regular = used < self.rank or penalty.l2.any()
        regular = regular and self.solver.gains_by_gradients(size, penalty)
        large = size > max(LARGEST, len(self.y) / 4)
        return entering > few and regular and large and self.rounds < 12

    def _round(
        self, penalties: list[Regulariser], ranking: _Ranking, size: int
    ) -> _Point | None:
        """Solve on the best columns. Returns the fits, unless they were only a step."""
        columns, solver, single = self.columns, self.solver, len(penalties) == 1
        rough = single and self._is_rough(penalties[0], ranking, size)
        if rough:
            solver.forget()
        slots = self._admit(ranking.priority, size, rough)
        held = self._held(penalties)
        # With columns missing, a weak penalty would only overfit the ones that are there.
        factor = np.delete(ranking.priority, columns.index).max(initial=0) / _OVERFIT
        raised = (
            single and held.l1 is not None and 1 < factor < 1e50 and self.rounds < 30
        )
        if raised:
            held = held.replace(l1=factor * held.l1)
        theta = held.at(0).feasible(self.last.theta[columns.index])
        if rough:
            q = self._model(held.at(0), columns.rounded())
            if raised or ranking.entering > ranking.used / 4:
                self._move(approach(q, theta, 1e-3, 24)[0][None], [0.0])
                return None
            # This may be the last round. Its Gram matrix needs only the likely columns.
            theta, slope = approach(q, theta, 1e-3, 60)
            likely = (
                (theta != 0)
                | (q.anchor != 0)
                | (self._pressure(q.penalty, slope, columns.index) > 0.97)
            )
            theta, held = (
                theta[columns.keep(likely | self.needed[columns.index])],
                self._held(penalties),
            )
        solver.exchange(slots, columns.products, held.l2[0])
        thetas = solver.follow(self._model(held, columns), theta, far=not rough)
        if raised:
            self._move(thetas, [0.0])
            return None
        return self._move(thetas, self.strengths[self.done : self.done + len(thetas)])

    def _check(
        self, penalties: list[Regulariser], points: _Point
    ) -> tuple[Result, bool]:
        """The results up to the first that is no optimum, and whether rounding spoilt it."""
        index, held = self.columns.index, self._held(penalties)
        # If shrinking the residual by so little satisfies the others, they have no gain.
        limit = 1 + max(1e-9, 100 * self.columns.eps)
        pairs = zip(penalties, points.gradient, strict=True)
        missing = ~np.array([self._pressure(a, b)[: self.p] <= limit for a, b in pairs])
        missing[:, index] = False
        theta, slope = points.theta[:, index], points.gradient[:, index]
        hessian: Any = self.columns
        q = Quadratic(hessian, theta, points.loss[:, None], slope, held)
        optimality = q.optimality(theta, slope)
        exact = np.append(optimality <= EXACT, True)
        count = (exact & np.append(~missing.any(axis=1), False)).argmin()
        # The last fit is where the next round starts, so it can speak for itself.
        good, again = slice(count), slice(count, -1)
        self.needed = (missing[again] | (points.theta[again, : self.p] != 0)).any(
            axis=0
        )
        status = optimality[good], exact[good], self.rounds
        return Result(points.theta[good], *status), not exact[count]
