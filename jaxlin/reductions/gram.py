"""Traced least squares as a small quadratic, which the judge can read as well.

Where the Gram matrix has too few digits for the gradient, it still has enough for a
correction: the gradient then comes from the data, in iterative refinement.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, loop, only_if
from jaxlin.judge.least_squares import NEGLIGIBLE, gap_despite, granted, yardstick
from jaxlin.judge.typical import null_loss
from jaxlin.judge.verdict import prediction_error
from jaxlin.linalg.cholesky import checked_cholesky
from jaxlin.linalg.ridges import solve_with_ridge
from jaxlin.problem.hessian import Explicit
from jaxlin.problem.problem import Problem
from jaxlin.problem.quadratic import Quadratic, squared_error
from jaxlin.solvers.base import Result, Solver
from jaxlin.solvers.proximal import minimise

_ROUNDS = 10


def gram_of(problem: Problem, exact: bool) -> Explicit:
    """Unless it is to be `exact`, its products have the precision of the stored values."""
    design = problem.design
    if exact:
        return Explicit(problem.moment("gram"), design.eps)
    gram, eps = design.matrix.quick_gram(problem.weight, design.intercept)
    # Rounding may have left it indefinite.
    return Explicit(
        gram + jnp.diag(eps * gram.diagonal()) if eps > design.eps else gram, eps
    )


def at_constant(problem: Problem, gram: Explicit) -> Quadratic:
    """The loss about a constant prediction, for which one pass is enough."""
    design, y = problem.design, problem.response
    level = (y @ problem.weight) * design.intercept
    pull, anchor = (
        problem.weight * (level - y),
        level * (np.arange(design.size) == design.size - 1),
    )
    hessian = gram.replace(eps=design.eps)
    return Quadratic(
        hessian, anchor, pull @ (level - y) / 2, design.tdot(pull), problem.penalty
    )


def _optimality(
    problem: Problem,
    q: Quadratic,
    eps: float,
    condition: Array,
    theta: Array,
    tol: Array,
) -> Array:
    """The judge's bound. The errors of the Gram matrix, `eps`, count against the fit."""
    design, squares, slope = problem.design, q.hessian.diagonal, q.slope(theta)
    away, size = jnp.sqrt(squares @ (theta - q.anchor) ** 2), jnp.sqrt(2 * q.value)
    blur = 4 * (eps * away + design.eps * size)
    objective, doubt = q.objective(theta, slope), blur * (away + size)
    least, most = jnp.maximum(objective - doubt, 0), objective + doubt
    condition = jnp.where(condition**2 * eps < 0.01, condition, np.inf)
    bend = granted(condition, tol) * squares
    gap = gap_despite(blur * jnp.sqrt(squares), q.penalty, theta, slope, bend, most)
    rounding = 0.5 * prediction_error(theta, squares, design.offset_of_unknowns()) ** 2

    def measured() -> Array:
        y, weight = problem.response, problem.weight
        null = null_loss(y, weight, problem.loss)
        return yardstick(least, most, rounding, null, y**2 @ weight).optimality(gap)

    optimality = only_if(
        gap + rounding >= NEGLIGIBLE * least, measured, jnp.sqrt(gap / least)
    )
    # Without a penalty, a singular problem has a shortest answer still to be found.
    return jnp.where((condition < np.inf) | ~q.penalty.unheld().all(), optimality, 1.0)


class _Round(NamedTuple):
    anchor: tuple[Array, Array, Array]  # θ, and the loss and its gradient there
    result: Result
    going: Array
    count: Array


def solve(
    solver: Solver, problem: Problem, first: Quadratic, eps: float, theta: Array
) -> Result:
    """The result's `optimality` is the judge's. `eps` is that of the Gram matrix."""
    penalty, gram = problem.penalty, first.hessian.matrix
    known = None if penalty.smooth else checked_cholesky(gram, penalty.l2).condition

    def again(last: _Round) -> _Round:
        condition: Array
        q, condition = Quadratic(first.hessian, *last.anchor, penalty), known
        if penalty.smooth:
            step, condition = solve_with_ridge(
                gram, penalty.l2, q.gradient + penalty.l2 * q.anchor
            )
            theta, steps = q.anchor - step, 1
        else:
            theta, _, _, steps, _ = minimise(
                q, last.result.theta, solver.tol, solver.max_iter
            )
        optimality = _optimality(problem, q, eps, condition, theta, solver.tol)
        result = Result(
            theta, optimality, optimality <= solver.tol, last.result.n_iter + steps
        )
        # The bound on a singular problem shows no progress until it is all but exact.
        nearer = (optimality < 0.5 * last.result.optimality) | (last.count < 3)
        # Results in float64 deserve the digits that the Gram matrix has squared away.
        blunt = (eps < 1e-12) & (last.count == 0) & (condition**2 * eps > 1e-9)
        wanted = (optimality > solver.tol) | blunt
        going = wanted & nearer & (last.count < _ROUNDS) & jnp.isfinite(theta.sum())
        anchor = only_if(
            going,
            lambda: (theta, *squared_error(problem, theta, problem.design)),
            last.anchor,
        )
        return _Round(anchor, result, going, last.count + 1)

    unset = Result(theta, np.inf, False, 0)
    start = _Round((first.anchor, first.value, first.gradient), unset, True, 0)
    return loop(jnp, lambda last: last.going, again, start).result
