"""A traced lasso whose huge coefficients cancel, solved again from its own answer.

There the Gram matrix has too few digits for the gradient, though enough for a correction.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxlin.backend import Array, namespace, only_if, ratio, resolution
from jaxlin.problem.hessian import Explicit
from jaxlin.problem.problem import Problem
from jaxlin.problem.quadratic import Quadratic, is_blurred, squared_error
from jaxlin.solvers.base import Result, Solver, run
from jaxlin.solvers.proximal import ProximalGradient

_ROUNDS = 30


class _Round(NamedTuple):
    anchor: tuple[Array, Array, Array]  # θ, and the loss and its gradient there
    result: Result
    going: Array
    count: Array


def run_refined(solver: Solver, problem: Problem, theta: Array) -> Result:
    """`run`, but a traced `ProximalGradient` fit that is blurred reads the data again."""
    if namespace(theta) is not jnp or not isinstance(solver, ProximalGradient):
        return run(solver, problem, theta)
    first, design = Quadratic.of(problem, theta), problem.design
    if not isinstance(first.hessian, Explicit):
        return run(solver, problem.replace(summary=first), theta)
    p, eps = design.matrix.shape[1], design.eps
    squares = jnp.where(jnp.arange(design.size) < p, first.hessian.diagonal, 0)
    close = jnp.maximum(solver.tol, resolution(eps))

    def again(last: _Round) -> _Round:
        q = Quadratic(first.hessian, *last.anchor, problem.penalty)
        result = run(solver, problem.replace(summary=q), last.result.theta)
        theta, slope = result.theta, result.work.slope
        reach = squares @ theta**2
        blurred = is_blurred(reach, 2 * first.value, eps)
        gain = abs(q.gain(q.anchor, q.gradient, theta, slope))
        moved = jnp.sqrt(ratio(gain, abs(q.objective(theta, slope)) + eps * reach))
        unsure = blurred & (moved > close)
        result = Result(
            theta,
            jnp.where(unsure, moved, result.optimality),
            result.converged & ~unsure,
            last.result.n_iter + result.n_iter,
        )
        going = unsure & (last.count < _ROUNDS) & (result.n_iter < solver.max_iter)
        anchor = only_if(
            going, lambda: (theta, *squared_error(problem, theta, design)), last.anchor
        )
        return _Round(anchor, result, going, last.count + 1)

    unset = Result(theta, 0 * theta[0], jnp.bool(False), jnp.int32(0))
    start = _Round((first.anchor, first.value, first.gradient), unset, True, 1)
    return lax.while_loop(lambda last: last.going, again, start).result
