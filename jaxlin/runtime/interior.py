"""Mehrotra's primal-dual interior-point method (SIAM J. Optim. 2, 1992).

For piecewise-linear losses it needs some fifteen factorisations, where the augmented
Lagrangian needs sixty to find which rows lie on a kink. Its steps depend neither on the
columns' units nor on their correlations, so with accurate solves it is the last resort.
"""

from collections.abc import Iterator

import numpy as np

from jaxlin.backend import Array
from jaxlin.runtime.central_path import CentralPath, Point
from jaxlin.runtime.devices import to_host
from jaxlin.solvers import AugmentedLagrangian
from jaxlin.solvers.accurate import accurate_inverse
from jaxlin.solvers.base import Result, State, iterate
from jaxlin.solvers.curvature import Curvature
from jaxlin.solvers.hessian import Explicit, cheaper_form
from jaxlin.solvers.lagrangian import Multipliers
from jaxlin.solvers.linalg import LinearMap
from jaxlin.solvers.problem import Local, Problem

_STEPS = 40, 200  # for a start, and to the end
_GAP = 1e-8  # relative to the objective, at which the kinks are handed over
_END = 1e-11  # the same, where nothing takes over
_WIDTH = 1e-4  # of the kinks' rounding at the handover, on the same scale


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
) -> Point:
    """Step until the relative `gap`, for an objective that is held within `value`."""
    unbalanced, largest = 1.0, 0.0
    for _ in range(most):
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
    return point


def _approach(problem: Problem, theta: Array) -> State | None:
    def invert(curvature: Curvature, ridge: Array) -> LinearMap:
        design = problem.design
        return Explicit(design.gram(curvature.weight), design.eps**1.2).inverse(ridge)

    path = CentralPath(problem, invert)
    point, size = path.start(theta)
    point = _follow(path, point, _GAP, _STEPS[0], (0, np.inf))
    value, slope = path.value(point), path.row_slopes(point)
    if not path.gap(point) <= 1e3 * _GAP * value:
        return None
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


def to_the_end(
    problem: Problem,
    theta: Array,
    scale: tuple[float, float],
    model: Local | None = None,
    sigma: float | None = None,
) -> Iterator[tuple[Array, Array, float | None]]:
    """The end of the path: θ, the rows' slopes, and σ. The objective is within `scale`.

    First with exact zeros and bounds, and then, should those have cost anything, without.
    """
    design, everywhere = problem.design, np.ones(problem.design.size, bool)
    path = CentralPath(
        problem,
        lambda *system: accurate_inverse(design, *system, everywhere),
        model,
        sigma,
    )
    point = path.start(theta, scale[1])[0]
    point = _follow(path, point, _END, _STEPS[1], scale)
    # A step to the end of the path leaves little of what vanishes there.
    step = path.newton(point)(0.0)[0]
    at_limit = point.room + step.room <= 0.3 * point.room
    on_kink = (point.excess + step.excess).sum(axis=0) <= 0.3 * point.excess.sum(axis=0)
    exact = point._replace(room=point.room * ~at_limit)
    sigma = None if sigma is None else point.sigma[0]
    theta = _on_kinks(path, point, on_kink[path.count :])
    yield problem.penalty.feasible(theta), path.row_slopes(exact), sigma
    yield problem.penalty.feasible(point.theta), path.row_slopes(point), sigma


def _on_kinks(path: CentralPath, point: Point, closing: Array) -> Array:
    """Put on their kinks the unknowns that only approach them, and let the rest make up."""
    theta, free = point.theta.copy(), np.ones(len(point.theta), bool)
    if not closing.any():
        return theta
    theta[path.index[closing]], free[path.index[closing]] = path.target[closing], False
    design, (_, curvature, ridge) = path.design, path.hessian(point)
    lost = design.tdot(curvature.times(to_host(design.dot(point.theta - theta))))
    return theta + accurate_inverse(design, curvature, ridge, free)(lost)
