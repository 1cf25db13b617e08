"""Mehrotra's primal-dual interior-point method (SIAM J. Optim. 2, 1992).

For piecewise-linear losses it needs some fifteen factorisations, where the augmented
Lagrangian needs sixty to find which rows lie on a kink. Its steps depend neither on the
columns' units nor on their correlations, so with accurate solves it is the last resort.
"""

from collections.abc import Iterator

import numpy as np

from jaxlin.backend import Array, LinearMap
from jaxlin.devices import to_host
from jaxlin.problem.accurate import Factors, accurate_inverse
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Explicit, cheaper_form
from jaxlin.problem.problem import Local, Problem
from jaxlin.solvers import AugmentedLagrangian
from jaxlin.solvers.base import Result, run
from jaxlin.solvers.interior.central_path import CentralPath, Point
from jaxlin.solvers.lagrangian import Multipliers

#: With Gram matrices, and with accurate solves: the most steps, and the relative gap.
_STEPS, _GAPS = (60, 200), (1e-10, 1e-11)
#: Unknowns up to which it beats conjugate gradients: with L1 terms or bounds, and without.
_FACTORED = 2500, 600


def _advance(path: CentralPath, point: Point) -> tuple[Point, float]:
    towards = path.newton(point)
    trial, reach = towards(0.0)
    now, reach = path.gap(point), min(reach, 1)
    then = path.gap(point.moved(reach, trial))
    step, reach = towards(now * (then / now) ** 3, reach * trial.room * trial.excess)
    length = min(0.995 * reach, 1)
    if length < 0.05:  # too near the edge for bold steps
        step, reach = towards(0.8 * now)
        length = min(0.9 * reach, 1)
    return point.moved(length, step), length


def _follow(
    path: CentralPath, point: Point, gap: float, most: int, value: tuple[float, float]
) -> tuple[Point, int]:
    """Step until the relative `gap`, for an objective that is held within `value`."""
    unbalanced, largest = 1.0, 0.0
    for steps in range(1, most + 1):  # noqa: B007
        new, length = _advance(path, point)
        if not np.isfinite(path.gap(new) + new.theta.sum()):
            break
        point, unbalanced = new, unbalanced * (1 - length)
        # Summed steps keep the rounding errors of the largest θ on the way.
        size = abs(point.theta).max()
        if size < largest / 100:
            point, largest = path.refreshed(point), size
        largest = max(largest, size)
        if path.gap(point) <= gap * np.clip(path.value(point), *value) and (
            unbalanced <= 1e4 * gap
        ):
            break
    return point, steps


def applies(problem: Problem) -> bool:
    """Whether factorisations beat the augmented Lagrangian's conjugate gradients."""
    design = problem.design
    on_host = type(problem.y) is np.ndarray and design.matrix.dtype == np.float64
    most = _FACTORED[problem.penalty.smooth]
    return on_host and (cheaper_form(design) == "matrix" or design.size <= most)


def solve(solver: AugmentedLagrangian, problem: Problem, theta: Array) -> Result:
    """For a piecewise-linear loss, from Gram matrices; or else run `solver`."""
    if not applies(problem):
        return run(solver, problem, theta)
    design = problem.design

    def invert(curvature: Curvature, ridge: Array, free: Array = None) -> LinearMap:
        gram = Explicit(design.gram(curvature.weight), design.eps**1.2)
        if free is None:
            return gram.inverse(ridge)
        return lambda rhs: gram.solve(rhs, ridge, free, 0.0)

    path = CentralPath(problem, invert)
    point, size = path.start(theta)
    most = min(_STEPS[0], solver.max_iter)
    point, steps = _follow(path, point, _GAPS[0], most, (1e-6 * size, np.inf))
    theta, slopes, _ = _finish(path, point)
    return Result(theta, 0.0, steps < most, steps, Multipliers(slopes, None, None))


def to_the_end(
    problem: Problem,
    theta: Array,
    scale: tuple[float, float],
    model: Local | None = None,
    sigma: float | None = None,
    gap: float = 0.0,
) -> Iterator[tuple[Array, Array, float | None]]:
    """The end of the path: θ, the rows' slopes, and σ. The objective is within `scale`.

    First with exact zeros and bounds, and then, should those have cost anything, without.
    A relative `gap` ends the path early.
    """
    design, factors = problem.design, Factors()

    def invert(curvature: Curvature, ridge: Array, free: Array = None) -> LinearMap:
        if free is None:
            return accurate_inverse(design, curvature, ridge, ridge >= 0, factors)
        return accurate_inverse(design, curvature, ridge, free)

    path = CentralPath(problem, invert, model, sigma)
    point = path.start(theta, scale[1])[0]
    point = _follow(path, point, max(gap, _GAPS[1]), _STEPS[1], scale)[0]
    yield _finish(path, point)
    yield _answer(path, point)


def _answer(path: CentralPath, point: Point) -> tuple[Array, Array, float | None]:
    sigma = None if path.sigma is None else point.sigma[0]
    return path.penalty.feasible(point.theta), path.row_slopes(point), sigma


def _finish(path: CentralPath, point: Point) -> tuple[Array, Array, float | None]:
    """Put slopes on their limits, and unknowns on their kinks, that only approach them."""
    # A step to the end of the path leaves little of what vanishes there.
    step, reach = path.newton(point)(0.0)
    at_limit = point.room + step.room <= 0.3 * point.room
    on_kink = (point.excess + step.excess).sum(axis=0) <= 0.3 * point.excess.sum(axis=0)
    design, hessian, index = path.design, path.hessian(point)[1:], path.index
    closing, away = on_kink[path.count :], point.theta[index] - path.target
    if closing.any():
        # A term that is too faint to have been felt yet only looks closed.
        cheap = away**2 * design.squares(hessian[0].diagonal())[index] <= path.gap(
            point
        )
        closing &= cheap | (abs(away + step.theta[index]) <= 0.3 * abs(away))
    if np.isfinite(step.theta.sum()):
        point = point.moved(1.0 if reach > 0.9 else reach, step)
    theta, free = point.theta.copy(), np.ones(len(point.theta), bool)
    if closing.any():  # and the others make up for them
        index = index[closing]
        theta[index], free[index] = path.target[closing], False
        lost = design.tdot(hessian[0].times(to_host(design.dot(point.theta - theta))))
        theta += path.invert(*hessian, free)(lost)
    return _answer(path, point._replace(theta=theta, room=point.room * ~at_limit))
