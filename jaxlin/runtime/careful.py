"""Piecewise-linear losses on nearly dependent columns.

A Gram matrix hides what such columns do not share. This follows the central path to its
end, in cautious steps, with factors as accurate as QR's.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array
from jaxlin.runtime.central_path import CentralPath, Point
from jaxlin.runtime.data import Data
from jaxlin.runtime.devices import to_host
from jaxlin.runtime.factor import weighted_inverse
from jaxlin.solvers.base import Result, Solver, State, first_state, iterate
from jaxlin.solvers.problem import Problem

_STEPS = 300


class _Progress(NamedTuple):
    point: Point
    length: float = 1.0  # of the last step
    balanced: bool = False  # one full step makes the gap a true bound, for good
    largest: float = 0.0  # size of θ since the errors were last computed from it


def solve(data: Data, solver: Solver, problem: Problem, theta: Array) -> Result:
    path = CentralPath(problem, functools.partial(weighted_inverse, data))
    eps, norms = problem.design.eps, np.sqrt(problem.moment("squares"))
    aim = max(0.1 * solver.tol, 2 * eps**0.5)
    # An exact fit has no objective to be relative to; its rounding errors serve.
    floor = eps * abs(path.errors(0 * theta)) @ path.weight

    def step(state: State) -> State:
        point, length, balanced, largest = state.work
        shrink = 0.1 if length > 0.9 else 0.4 if length > 0.3 else 0.8
        move, reach = path.newton(point)(shrink * path.gap(point))
        length = min(0.95 * reach, 1)
        point, balanced = point.moved(length, move), balanced or length == 1
        # Summed steps keep the rounding errors of the largest θ on the way.
        size = abs(point.theta) @ norms
        if size < largest / 4:
            point, largest = path.refreshed(point), size
        value = path.value(point.theta, point.error) + floor
        optimality = np.sqrt(path.gap(point) / value) + (not balanced)
        work = _Progress(point, length, balanced, max(largest, size))
        return State(point.theta, optimality, optimality <= aim, work)

    first = first_state(theta, _Progress(path.start(theta)[0]))
    result = iterate(step, first, solver.tol, min(solver.max_iter, _STEPS), eps)
    if not result.converged:  # the middle of the path can be far worse than the start
        return result._replace(theta=theta, work=None)
    point = result.work.point
    if problem.penalty.l1 is not None:
        zeroed = _with_zeros(path, point)
        before = path.value(point.theta, point.error)
        after = path.value(zeroed, point.error + path.change(zeroed - point.theta))
        if after <= before * (1 + 10 * solver.tol**2) + floor:
            result = result._replace(theta=zeroed)
    return result._replace(work=None)


def _with_zeros(path: CentralPath, point: Point) -> Array:
    """Zero the coefficients that the path only approaches, and let the rest make up."""
    # A step to the end of the path leaves little of them, and the others as they are.
    end = point.theta + path.newton(point)(0.0)[0].theta
    zero = (abs(end) <= 0.1 * abs(point.theta)) & (path.factor > 0)
    design, (_, weight, ridge) = path.design, path.hessian(point)
    lost = design.tdot(weight * to_host(design.dot(zero * point.theta)))
    held = ridge + zero * 1e30 * (ridge + design.squares(weight))
    return np.where(zero, 0, point.theta + path.invert(weight, held)(lost * ~zero))
