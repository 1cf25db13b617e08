"""A start for piecewise-linear losses, by Mehrotra's interior-point method.

It needs some fifteen factorisations, where the augmented Lagrangian needs sixty to find
which rows lie on a kink. That method then takes over, to finish exactly and to judge.
"""

import numpy as np

from jaxlin.backend import Array
from jaxlin.runtime.central_path import CentralPath, Point
from jaxlin.solvers import AugmentedLagrangian
from jaxlin.solvers.base import Result, State, iterate
from jaxlin.solvers.hessian import Explicit, cheaper_form
from jaxlin.solvers.lagrangian import Multipliers
from jaxlin.solvers.linalg import LinearMap
from jaxlin.solvers.problem import Problem

_STEPS = 40
_GAP = 1e-8  # relative to the objective, at which the kinks are handed over
_WIDTH = 1e-4  # of their rounding then, on the same scale


def _advance(path: CentralPath, point: Point) -> Point:
    towards = path.newton(point)
    trial, reach = towards(0.0)
    now, reach = path.gap(point), min(reach, 1)
    then = path.gap(point.moved(reach, trial))
    step, reach = towards(now * (then / now) ** 3, reach * trial.room * trial.excess)
    return point.moved(min(0.995 * reach, 1), step)


def _approach(problem: Problem, theta: Array) -> State | None:
    def invert(weight: Array, ridge: Array) -> LinearMap:
        design = problem.design
        return Explicit(design.gram(weight), design.eps**1.2).inverse(ridge)

    path = CentralPath(problem, invert)
    point, size = path.start(theta)
    for _ in range(_STEPS):
        point = _advance(path, point)
        value, gap = path.value(point.theta, point.error), path.gap(point)
        if not gap > _GAP * value:
            break
    if not gap <= 1e3 * _GAP * value:
        return None
    slope = (path.slopes(point) * path.live)[: path.at.size].reshape(path.shape)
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
