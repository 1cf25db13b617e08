"""Cholesky under a trace, batched in a way that cannot deadlock.

On a CPU, jaxlib spreads a batched LAPACK call over XLA's threads and waits for it on one
of them. If as many such calls run at once as there are threads, they wait for ever. So
there a batch of tiny matrices uses array arithmetic, and larger ones go one at a time.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxlin.backend import Array

_TINY = 16


def _factor(matrix: Array) -> Array:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def _solve(factor: Array, rhs: Array) -> Array:
    columns = rhs.reshape(-1, len(factor)).T
    return jax.scipy.linalg.cho_solve((factor, True), columns).T.reshape(rhs.shape)


def _factor_by_columns(matrix: Array) -> Array:
    place = jnp.arange(len(matrix))

    def column(j: Array, lower: Array) -> Array:
        rest = matrix[j] - (lower * lower[j]).sum(axis=1)
        return lower.at[:, j].set(jnp.where(place >= j, rest, 0) / jnp.sqrt(rest[j]))

    return jax.lax.fori_loop(0, len(matrix), column, jnp.zeros_like(matrix))


def _solve_by_rows(factor: Array, rhs: Array) -> Array:
    def substitute(x: Array, row: Array, j: Array) -> Array:
        others = (jnp.where(jnp.arange(len(row)) == j, 0, row) * x).sum(axis=-1)
        return x.at[..., j].set((x[..., j] - others) / row[j])

    size = len(factor)
    x = jax.lax.fori_loop(0, size, lambda j, x: substitute(x, factor[j], j), rhs)
    return jax.lax.fori_loop(
        1, size + 1, lambda k, x: substitute(x, factor[:, size - k], size - k), x
    )


def _batched(single: Callable[..., Array], plain: Callable[..., Array]) -> custom_vmap:
    function = custom_vmap(single)

    @function.def_vmap
    def rule(size: int, batched: list[bool], matrix: Array, *rest: Array) -> Array:
        if not batched[0]:  # one factor, for many right-hand sides
            return function(matrix, *rest), True
        pairs = zip(rest, batched[1:], strict=True)
        rest = tuple(
            a if b else jnp.broadcast_to(a, (size, *a.shape)) for a, b in pairs
        )
        on_cpu = jax.vmap(plain)
        if matrix.shape[-1] > _TINY:
            on_cpu = lambda *args: jax.lax.map(lambda one: function(*one), args)  # noqa: E731
        return jax.lax.platform_dependent(
            matrix, *rest, cpu=on_cpu, default=jax.vmap(single)
        ), True

    return function


factor = _batched(_factor, _factor_by_columns)
solve = _batched(_solve, _solve_by_rows)
