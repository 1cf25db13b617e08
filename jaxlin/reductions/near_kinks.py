"""Piecewise-linear losses on tall data: solve on the rows that lie near a kink.

Where the other rows stand, their losses are linear, so two mean rows can stand in for
them all. Those never overstate the loss, and are exact while no row changes sides; an
optimum at which none has is therefore the whole problem's.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, highest, loop, namespace, put
from jaxlin.design import Design, store
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.problem import Problem, stack_kinks
from jaxlin.problem.sums import Sums
from jaxlin.reductions.row_sample import sample_of
from jaxlin.solvers import AugmentedLagrangian, Solver
from jaxlin.solvers.base import Result
from jaxlin.solvers.lagrangian import Multipliers

_ATTEMPTS = 4


class _Listed(PiecewiseLinear):
    """Its targets are each row's own (at, left, right), for each term."""

    def kinks(self, y: Array) -> list[tuple[Array, Array, Array]]:
        return list(zip(*y, strict=True))


def near_count(n_rows: int, size: int) -> int:
    """A rounded fit is off by about √(p/n), which moves some √(n·p) rows across."""
    return int(1.5 * (n_rows * size) ** 0.5) + 50


class _Attempt(NamedTuple):
    result: Result
    nearness: Array  # of each row
    missing: Array  # the number of rows that crossed a kink
    tries: Array


class NearKinks(Solver):
    inner: Solver = AugmentedLagrangian()

    def run(self, problem: Problem, theta: Array) -> Result:
        xp, design = namespace(theta), problem.design
        solver = self.inner.replace(tol=self.tol, max_iter=self.max_iter)
        if design.outputs:  # each has other rows near its kinks
            return solver.run(problem, theta)
        kinks = xp.stack(stack_kinks(problem.y, problem.loss))
        theta = _round(self.tol, sample_of(problem) or problem, theta, 1.0, 3.0)
        theta = _round(self.tol, problem, theta, 0.25, 0.3)
        away, counted = problem.predict(theta) - kinks[0], problem.weight > 0
        right_of, usual = away > 0, near_count(design.n_rows, design.size)
        count = usual

        def attempt(last: _Attempt) -> _Attempt:
            nonlocal count
            if (
                xp is np
            ):  # in a trace, rows that crossed take the places of the farthest
                count += min(last.missing, count)
            index = highest(last.nearness, min(count, design.n_rows))
            index, far = xp.sort(index), put(counted, index, False)
            result = solver.run(_merged(problem, kinks, index, far, right_of), theta)
            now = problem.predict(result.theta) - kinks[0]
            blur = design.eps**0.75 * (abs(now) + abs(kinks[0]))
            crossed = (xp.where(right_of, -now, now) > blur).any(axis=0) & far
            slope = put(
                xp.where(right_of, kinks[2], kinks[1]), index, result.work.slope[:, :-2]
            )
            # A fit that ran away says little about which rows matter.
            nearness = xp.where(
                crossed & (crossed.sum() < count), np.inf, last.nearness
            )
            result = result._replace(work=Multipliers(slope))
            return _Attempt(result, nearness, crossed.sum(), last.tries + 1)

        def going(last: _Attempt) -> Array:
            hopeful = last.result.converged & (
                count + xp.minimum(last.missing, count) <= 3 * usual
            )
            return (last.tries == 0) | (
                hopeful & (last.missing > 0) & (last.tries < _ATTEMPTS)
            )

        nearness = xp.where(counted, -abs(away).min(axis=0), -np.inf)
        unset = Result(theta, 0.0, False, 0, Multipliers(0 * away))
        end = loop(xp, going, attempt, _Attempt(unset, nearness, 0, 0))
        return solver.run(problem, theta) if xp is np and end.missing else end.result


def _round(
    tol: Array, problem: Problem, theta: Array, narrowing: float, optimality: float
) -> Array:
    """One rough step, with the rounding centred on each kink so that it adds no bias."""
    step, state = AugmentedLagrangian(tol).start(problem, theta)
    _, left, right = stack_kinks(problem.y, problem.loss)
    work = Multipliers((left + right) / 2, narrowing * state.work.width)
    return step(state._replace(optimality=np.float64(optimality), work=work)).theta


def _merged(
    problem: Problem, kinks: Array, index: Array, far: Array, right_of: Array
) -> Problem:
    """The rows at `index`, and a mean of the `far` ones for each sign of slope."""
    xp, design = namespace(kinks), problem.design
    at = kinks[0] if problem.offset is None else kinks[0] - problem.offset
    pulls = xp.where(right_of, kinks[2], kinks[1]) * (problem.weight * far)
    pulls = xp.maximum(xp.stack([pulls, -pulls]), 0)
    totals = pulls.sum(axis=(1, 2))
    pulls /= (totals + (totals == 0))[:, None, None]

    means = xp.stack([(pulls * at).sum(axis=(1, 2)), *np.array([[0, -1], [1, 0]])])
    means = means[:, None] * (np.arange(len(at)) == 0)[:, None]
    own = xp.stack([at[:, index], *kinks[1:, :, index]])
    rows = [design.matrix.rows(index).toarray(), design.matrix.tdot(pulls.sum(axis=1))]
    dtype = design.matrix.dtype
    return Problem(
        Design(store(xp.concatenate(rows), dtype), design.intercept),
        xp.concatenate([own, means], axis=-1, dtype=dtype),
        xp.concatenate([problem.weight[index], totals], dtype=dtype),
        _Listed(),
        problem.penalty,
        sums=Sums(),
    )
