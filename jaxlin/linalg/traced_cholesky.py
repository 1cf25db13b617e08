"""Cholesky under a trace.

On a CPU, a batch of tiny matrices is worked on a column at a time, with the batch along
the last axis so that it fills the vector registers. A LAPACK call for each takes longer.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.backend import Array
from jaxlin.batching import batched_on_cpu

_TINY = 16


def _factor(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def _solve(factor: Array, rhs: Array) -> Array:
    columns = rhs.reshape(-1, len(factor)).T
    return jax.scipy.linalg.cho_solve((factor, True), columns).T.reshape(rhs.shape)


def _solve_lower(transposed: bool, lower: Array, rhs: Array) -> Array:
    columns = rhs.reshape(-1, len(lower)).T
    solved = jax.scipy.linalg.solve_triangular(lower, columns, int(transposed), True)
    return solved.T.reshape(rhs.shape)


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, index, axis, allow_negative_indices=False)


def _factor_many(matrices: Array) -> Array:
    rest = matrices.T
    place = np.arange(len(rest), dtype=np.int32)

    def eliminate(carry: tuple[Array, Array], j: Array) -> tuple[Any, Array]:
        # Updating first and reading afterwards lets XLA update in place.
        rest, column = carry
        rest = rest - column[:, None] * column
        column = _at(rest, j)[0]
        column = jnp.where(place[:, None] >= j, column / lax.sqrt(_at(column, j)), 0)
        return (rest, column), column

    return lax.scan(eliminate, (rest, jnp.zeros_like(rest[0])), place)[1].T


def _solve_many(factors: Array, rhs: Array) -> Array:
    size, columns = factors.shape[1], factors.T
    place = np.arange(size, dtype=np.int32)[:, None]

    def substitute(step: Array, x: Array) -> Array:
        """Down through the factor, then back up through its transpose."""
        down, j = step < size, lax.min(step, 2 * size - 1 - step)
        line = lax.select(down, _at(columns, j)[0], _at(columns, j, 1)[:, 0])
        known = _at(x, j, x.ndim - 2) / _at(line, j)
        pending = jnp.where((place > j) == down, x - line * known, x)
        return jnp.where(place == j, known, pending)

    x = lax.fori_loop(0, 2 * size, substitute, jnp.moveaxis(rhs, 0, -1))
    return jnp.moveaxis(x, -1, 0)


_FACTOR = batched_on_cpu(_factor), batched_on_cpu(_factor, _factor_many)
_SOLVE = batched_on_cpu(_solve), batched_on_cpu(_solve, _solve_many)
SOLVE_LOWER = [
    batched_on_cpu(functools.partial(_solve_lower, t)) for t in (False, True)
]


def factor(matrix: Array) -> Array:
    """The lower factor. If there is none, its last entry is not positive."""
    return _FACTOR[len(matrix) <= _TINY](matrix)


def solve(factor: Array, rhs: Array) -> Array:
    """Solve for each vector along the last axis of `rhs`."""
    return _SOLVE[len(factor) <= _TINY](
        factor, rhs.astype(jnp.result_type(factor, rhs))
    )


def condition(lower: Array) -> Array:
    """About that of the factor of a matrix with a unit diagonal; infinite on failure."""
    size = len(lower)
    pivots = lax.slice(lower.reshape(-1), (0,), (lower.size,), (size + 1,))
    if size <= _TINY:  # the eigenvalues but the least have a product below e
        least = (pivots**2).prod() / np.e
    else:

        def iterate(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            image = solve(lower, state[0] * state[1])
            return image, lax.rsqrt(image @ image)

        probe = (
            np.cos(np.arange(size, dtype=lower.dtype) ** 2),
            np.ones((), lower.dtype),
        )
        least = lax.fori_loop(0, 3, iterate, probe)[1]
        least = jnp.minimum(least, (pivots**2).min()) / 2
    return jnp.where(least > 0, lax.rsqrt(least), np.inf)
