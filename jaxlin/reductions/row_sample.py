"""A start for a fit to tall data, from a fit to a sample of its rows."""

import numpy as np

from jaxlin.backend import Array
from jaxlin.design import SMALL, draw_rows, store
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.problem import Problem
from jaxlin.problem.sums import Sums
from jaxlin.solvers import Newton
from jaxlin.solvers.newton import NewtonSteps

_ROWS_PER_UNKNOWN = 40


def sample_of(problem: Problem) -> Problem | None:
    """The problem on some of the rows, if that is much smaller."""
    design, n = problem.design, problem.design.n_rows
    size = max(_ROWS_PER_UNKNOWN * design.width, min(n // 25, 50_000))
    if design.matrix.entries <= SMALL or not design.matrix.picks_rows or 6 * size > n:
        return None
    part = problem.rows(draw_rows(problem.weight, n, size))
    held = part.design
    if not design.matrix.streamed:  # memory may be too small even for a sample
        held = design.replace(matrix=store(held.matrix.toarray(), design.matrix.dtype))
    weight = design.namespace().full(size, 1 / size, problem.weight.dtype)
    return part.replace(design=held, weight=weight, sums=Sums())


def rough_start(problem: Problem, origin: Array) -> Array:
    """The early steps of a fit are far from the optimum, and a sample serves as well."""
    unfit = isinstance(problem.loss, PiecewiseLinear) or problem.loss.couples_rows
    part = None if unfit else sample_of(problem)
    if part is None:
        return origin
    # A sample can be separable, or miss a column, where the whole is not. Some ten
    # rows' worth of ridge keeps its fit finite.
    bend = part.evaluate(part.predict(origin)).curvature.diagonal().sum(axis=-1).mean()
    ridge = 10 / len(part.weight) * bend * part.moment("squares")
    ridge[part.design.matrix.shape[1] :] = 0
    ridge = np.tile(ridge, part.design.outputs or 1)
    part = part.replace(penalty=part.penalty.replace(l2=part.penalty.l2 + ridge))
    newton = NewtonSteps(part, None)
    if newton.form == "matrix":  # steps this rough need no better a Hessian
        newton.sample = _ROWS_PER_UNKNOWN // 3 * part.design.width
    step, state = newton.start(part, origin, Newton.tol)
    for _ in range(8):
        state = step(state)
        if state.done or not state.optimality > 0.3:
            break
    return state.theta if state.optimality <= 0.3 else origin
