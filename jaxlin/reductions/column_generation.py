"""Piecewise-linear losses with an L1 penalty on wide data: add columns as they are needed.

The multipliers of a fit to some columns give the others' gradient. Unlike `WorkingSet`,
this never drops a column: with multipliers that are not unique, it could cycle.
"""

import numpy as np

from jaxlin.backend import Array
from jaxlin.problem.problem import Problem
from jaxlin.problem.sums import Sums
from jaxlin.reductions import near_kinks
from jaxlin.solvers import AugmentedLagrangian, interior
from jaxlin.solvers.base import Result

_LEAST = 100  # columns that a round may add


def solve(solver: AugmentedLagrangian, problem: Problem, theta: Array) -> Result:
    design, penalty = problem.design, problem.penalty
    (n, p), on_host = design.matrix.shape, type(problem.y) is np.ndarray
    if penalty.l1 is None or not on_host or p < max(4 * _LEAST, n / 4):
        return near_kinks.solve(solver, problem, theta)
    held = (theta != 0) | (penalty.l1 == 0) | (np.arange(design.size) >= p)
    slope = problem.evaluate(problem.predict(theta)).slope
    result: Result | None = None
    while 2 * np.count_nonzero(held) < p:
        violation = abs(penalty.violation(theta, design.tdot(slope)))
        excess = np.where(held, 0, violation / penalty.l1)
        wanted = np.count_nonzero(excess > 1e-9)
        if result is not None and not wanted:
            return result._replace(theta=theta)
        count = int(np.clip(wanted, 1, max(_LEAST, int(held.sum()) // 2)))
        held[np.argpartition(-excess[:p], count)[:count]] = True
        index = np.flatnonzero(held)
        part = problem.replace(
            design=design.columns(index[index < p]),
            penalty=penalty.at(index),
            sums=Sums(),
        )
        result = interior.solve(solver, part, theta[index])
        if not result.converged:
            break
        theta = np.zeros(design.size)
        theta[index] = result.theta
        slope = result.work.slope.sum(axis=0) * problem.weight
    return near_kinks.solve(solver, problem, theta)
