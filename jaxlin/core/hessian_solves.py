"""Solves with the Hessian at an optimum, which its derivatives need."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, LinearMap, only_if
from jaxlin.core.moments import written_out
from jaxlin.linalg.cholesky import cho_solve
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Explicit, Operator, cheaper_form, sample_size
from jaxlin.problem.problem import Problem
from jaxlin.solvers.direct import factor_once, has_kernel_form, is_mild

_CG_STEPS = 2000
_TERMS = 30

#: Maps the Hessian and a right-hand side to the solution, on the free coordinates.
Solve = Callable[[LinearMap, Array], Array]


def by_iteration(
    fixed: Problem, hessian: Operator, jitter: Array, free: Array
) -> Solve:
    design, eps, smooth = fixed.design, fixed.design.eps, fixed.penalty.smooth
    ridge = fixed.penalty.l2 + jitter
    if hessian.matrix is None and cheaper_form(design) == "matrix":
        matrix = hessian.curvature.gram(design, sample_size(design, 100))
        hessian = hessian.replace(matrix=Explicit(matrix, eps))
    if smooth and has_kernel_form(design, 2000):
        precondition = hessian.by_rows(ridge)
    else:
        precondition = hessian.inverse(ridge, None if smooth else free)

    def solve(matvec: LinearMap, rhs: Array) -> Array:
        def jittered(b: Array) -> Array:
            return conjugate_gradients(matvec, precondition, b, eps**0.7, _CG_STEPS)[0]

        return _without_jitter(jittered, jitter, rhs, eps)

    return solve


def _without_jitter(solve: LinearMap, jitter: Array, rhs: Array, eps: float) -> Array:
    """Take back the jitter's bias, which shows where columns nearly cancel.

    Each term of the series answers the jitter on the last. Along a direction in which
    the optimum is not unique they do not shrink, and the jitter stays.
    """

    def add_term(state: tuple[Array, ...]) -> tuple[Array, ...]:
        total, push, last, _, count = state
        term = solve(push)
        size = jitter @ term**2
        shrinks = (count == 0) | (size < 0.8 * last)
        total = total + jnp.where(shrinks, term, 0)
        going = shrinks & (size > eps**0.5 * abs(total @ rhs)) & (count < _TERMS)
        return total, jitter * term, size, going, count + 1

    first = jnp.zeros_like(rhs), rhs, jnp.zeros((), rhs.dtype), True, 0
    return jax.lax.while_loop(lambda state: state[3], add_term, first)[0]


def by_summary(fixed: Problem, jitter: Array, free: Array) -> Solve:
    """Least squares reads the data again only if it is badly conditioned."""
    gram = fixed.summary.hessian
    on_face = gram.matrix
    if not fixed.penalty.smooth:
        on_face = jnp.where(free & free[:, None], on_face, 0)
    factor, diagonal, growth = factor_once(on_face, fixed.penalty.l2)
    doubtful = ~is_mild(growth, gram.eps) & ~jnp.isnan(diagonal.sum())

    def on_data(rhs: Array) -> Array:
        design, curvature = written_out(fixed).design, Curvature(fixed.weight)
        hessian = Operator(design, curvature, gram.diagonal, matrix=gram)
        solve = by_iteration(fixed, hessian, jitter, free)
        ridge = fixed.penalty.l2 + jitter
        return solve(lambda v: free * (hessian.dot(v) + ridge * v), rhs)

    return lambda _, rhs: only_if(
        doubtful, lambda: on_data(rhs), cho_solve(factor, rhs)
    )
