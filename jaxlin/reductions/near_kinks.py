"""Piecewise-linear losses on tall data: solve on the rows that lie near a kink.

Where the other rows stand, their losses are linear, so two mean rows can stand in for
them all. Those never overstate the loss, and are exact while no row changes sides; an
optimum at which none has is therefore the whole problem's.
"""

import numpy as np

from jaxlin.backend import Array
from jaxlin.design import Design, store
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.problem import Problem, stack_kinks
from jaxlin.problem.sums import Sums
from jaxlin.reductions.row_sample import sample_of
from jaxlin.solvers import AugmentedLagrangian, interior
from jaxlin.solvers.base import Result
from jaxlin.solvers.lagrangian import Multipliers

_ATTEMPTS = 4
_FEW = 2**15  # entries: up to this, a step costs the same on any number of rows


class _Listed(PiecewiseLinear):
    """Its targets are each row's own (at, left, right), for each term."""

    def kinks(self, y: Array) -> list[tuple[Array, Array, Array]]:
        return list(zip(*y, strict=True))


def _near_count(problem: Problem) -> int:
    """A rounded fit is off by about √(p/n), which moves some √(n·p) rows across."""
    n, size = problem.design.n_rows, problem.design.size
    return int(1.5 * (n * size) ** 0.5) + 50


def _applies(problem: Problem) -> bool:
    design = problem.design
    dense = type(problem.y) is np.ndarray and not design.matrix.sparse
    share = 16 if getattr(design.matrix, "streamed", False) else 2.5
    large = design.matrix.entries > _FEW
    return dense and large and share * _near_count(problem) < design.n_rows


def solve(solver: AugmentedLagrangian, problem: Problem, theta: Array) -> Result:
    if not _applies(problem):
        return interior.solve(solver, problem, theta)
    design, kinks = problem.design, np.array(stack_kinks(problem.y, problem.loss))
    theta = _round(solver, sample_of(problem) or problem, theta, 1.0, 3.0)
    theta = _round(solver, problem, theta, 0.25, 0.3)
    away = problem.predict(theta) - kinks[0]
    counted, count = problem.weight > 0, _near_count(problem)
    distance = np.where(counted, abs(away).min(axis=0), np.inf)
    near, right_of = np.zeros(design.n_rows, bool), away > 0
    for _ in range(_ATTEMPTS):
        near[np.argpartition(distance, count)[:count]] = True
        result = interior.solve(solver, _merged(problem, kinks, near, right_of), theta)
        now = problem.predict(result.theta) - kinks[0]
        blur = design.eps**0.75 * (abs(now) + abs(kinks[0]))
        crossed = (np.where(right_of, -now, now) > blur).any(axis=0) & counted & ~near
        if not crossed.any():
            slope = np.where(right_of, kinks[2], kinks[1])
            slope[:, near] = result.work.slope[:, :-2]
            return result._replace(work=result.work._replace(slope=slope))
        if np.count_nonzero(crossed) < count:
            near |= crossed
        else:  # the fit ran away, and says little about which rows matter
            count *= 2
        if (
            np.count_nonzero(near) + count > 3 * _near_count(problem)
            or not result.converged
        ):
            break
    return interior.solve(solver, problem, theta)


def _round(
    solver: AugmentedLagrangian,
    problem: Problem,
    theta: Array,
    narrowing: float,
    optimality: float,
) -> Array:
    """One rough step, with the rounding centred on each kink so that it adds no bias."""
    step, state = solver.start(problem, theta)
    _, left, right = stack_kinks(problem.y, problem.loss)
    work = Multipliers((left + right) / 2, None, narrowing * state.work.width)
    return step(state._replace(optimality=np.float64(optimality), work=work)).theta


def _merged(problem: Problem, kinks: Array, near: Array, right_of: Array) -> Problem:
    """The near rows, and a mean row for each sign of slope."""
    design, index = problem.design, np.flatnonzero(near)
    at = kinks[0] if problem.offset is None else kinks[0] - problem.offset
    pulls = np.where(right_of, kinks[2], kinks[1]) * (problem.weight * ~near)
    signs = np.array([1.0, -1.0])
    pulls = np.maximum(signs[:, None, None] * pulls, 0)
    totals = pulls.sum(axis=(1, 2))
    pulls /= (totals + (totals == 0))[:, None, None]

    means = np.zeros((3, len(at), 2))
    means[:, 0] = (pulls * at).sum(axis=(1, 2)), [0, -1], [1, 0]
    own = np.stack([at[:, index], *kinks[1:, :, index]])
    rows = [design.matrix.piece(index), design.matrix.tdot(pulls.sum(axis=1))]
    dtype = design.matrix.dtype
    return Problem(
        Design(store(np.concatenate(rows), dtype), design.intercept),
        np.concatenate([own, means], axis=-1, dtype=dtype),
        np.concatenate([problem.weight[index], totals], dtype=dtype),
        _Listed(),
        problem.penalty,
        sums=Sums(),
    )
