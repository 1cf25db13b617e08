"""A working set along a path, for any smooth loss and a penalty that selects columns.

A round guesses the next few fits from the last two, solves them together on the columns
that they may use, and checks the others in one pass.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, highest
from jaxlin.losses import Squared
from jaxlin.problem.problem import Problem
from jaxlin.problem.stacks import by_column, gradients
from jaxlin.solvers.base import Result
from jaxlin.solvers.douglas_rachford import Splitting

_AHEAD = 12  # fits in a round
_SPAN = 2.6  # the ratio of a round's strengths
_NEAR = 0.9  # the pressure from which a column is held
_ROUGH = 3e-2  # an error that still ranks the columns
_STAGES = 12  # rough rounds, after which one that holds every column it needs is exact
_LARGEST = 4000  # the side of a matrix to invert


class _Point(NamedTuple):
    multiple: float
    theta: Array
    gradient: Array


class Continuation:
    """Fits falling `multiples` of the problem's penalty, starting from θ."""

    def __init__(self, problem: Problem, multiples: Array, theta: Array) -> None:
        self.problem, self.multiples = problem, multiples
        gradient = problem.gradient(problem.probe(problem.offset, theta)[1])
        self.known = [_Point(np.inf, theta, gradient)]
        self.done = self.rounds = 0
        self.needed = np.zeros(len(theta), bool)  # by fits that have to be done again
        self.linear = isinstance(problem.loss, Squared)

    def _guess(self, multiple: float, index: Array = slice(None)) -> _Point:
        """On the line through the two nearest fits, for the unknowns at `index`."""
        above = [point for point in self.known if point.multiple >= multiple]
        last = above[-1] if above else self.known[0]
        earlier = [p for p in above if np.inf > p.multiple > 1.001 * last.multiple]
        theta, gradient = last.theta[index], last.gradient[index]
        if not earlier:
            return _Point(multiple, theta, gradient)
        before = earlier[-1]
        places = np.array([multiple, last.multiple, before.multiple])
        plain, logged = (
            min((a[1] - a[0]) / (a[2] - a[1]), 25) for a in (places, np.log(places))
        )
        move = (plain if self.linear else logged) * (theta - before.theta[index])
        now, old = gradient / last.multiple, before.gradient[index] / before.multiple
        gradient = multiple * (now + logged * (now - old))
        return _Point(multiple, theta + move * (theta != 0), gradient)

    def _plan(self) -> tuple[Array, Array, bool]:
        """A round's multiples and columns, and whether it is only a stage on the way."""
        design, penalty = self.problem.design, self.problem.penalty
        in_use = penalty.by_group(1.0 * (self.known[-1].theta != 0) + self.needed) > 0
        used = by_column(design, in_use | penalty.unheld())
        block = penalty.block_size()
        room = max(used.sum(), 30 * block, 150)
        waiting = self.multiples[self.done :]
        count = int((waiting[:_AHEAD] * _SPAN > waiting[0]).sum())
        while True:
            pushed = penalty.pressure(self._guess(waiting[count - 1]).gradient)
            priority = np.where(used, np.inf, by_column(design, pushed))
            priority /= waiting[count - 1]
            entering = (priority > 1).sum() - used.sum()
            if entering <= room or count == 1:
                break
            count = int(0.7 * count)
        more = min(2 * entering + 40 * block, 1.5 * room)
        size = max(int(min((priority > _NEAR).sum(), used.sum() + more)), 1)
        columns = np.sort(highest(priority, size))
        # With columns missing, a weak penalty would only overfit the ones that are there.
        absent = np.delete(priority, columns).max(initial=0)
        leap = len(waiting) == 1 or self.rounds == self.done == 0
        many = (priority > waiting[0] / waiting[count - 1]).sum() > 1.25 * used.sum()
        far = absent > 1 or (leap and many and self.rounds < _STAGES)
        return waiting[: 1 if far else count] * max(absent / 1.5, 1), columns, far

    def results(self, goal: float, max_iter: int) -> Iterator[Result]:
        """Ends early where this method does not suit the data."""
        problem, penalty, failures = self.problem, self.problem.penalty, 0
        while self.done < len(self.multiples) and failures < 2:
            multiples, columns, far = self._plan()
            if min(len(columns), problem.design.n_rows) > _LARGEST:
                return
            last = self.known[-1].theta
            part, index = problem.columns(columns, last)
            guesses = [self._guess(multiple, index) for multiple in multiples]
            _, thetas, slopes = map(np.array, zip(*guesses, strict=True))
            thetas *= part.penalty.room(last[index], thetas - last[index]) > 1
            thetas, middle = part.penalty.feasible(thetas), len(multiples) // 2
            centre = part.replace(penalty=part.penalty.scaled(multiples[middle]))
            ends = Splitting(centre, thetas).run(
                multiples / multiples[middle], thetas, slopes, _ROUGH if far else goal
            )
            self.rounds += 1
            if not (ends.error < np.inf).all() or self.rounds > min(max_iter, 60):
                return
            thetas = np.zeros((len(multiples), len(last)))
            thetas[:, index], slopes = ends.theta, gradients(problem, ends.slopes)
            pressure = penalty.pressure(slopes) / multiples[:, None]
            pressure[:, index] = 0
            whole, exact = pressure.max(axis=1) <= 1 + goal, ends.error <= goal
            earlier = [point for point in self.known if point.multiple > multiples[0]]
            new = zip(multiples, thetas, slopes, strict=True)
            self.known = earlier[-3:] + [_Point(*each) for each in new]
            count = int(np.append(whole & exact & (not far), False).argmin())
            again = slice(count, -1)  # the last fit speaks for itself
            self.needed = ((pressure[again] > 1) | (thetas[again] != 0)).any(axis=0)
            for theta, error in zip(thetas[:count], ends.error, strict=False):
                yield Result(theta, error, True, self.rounds)
            if count:
                self.done, self.rounds, failures = self.done + count, 0, 0
            elif ends.error[0] > (1.0 if far else goal):
                failures += 1
