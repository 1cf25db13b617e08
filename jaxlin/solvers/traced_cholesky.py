"""Cholesky under a trace, batched in a way that cannot deadlock.

On a CPU, jaxlib spreads a batched LAPACK call over XLA's threads and waits for it on one
of them. If as many such calls run at once as there are threads, they wait for ever. So
there the members of a batch go one at a time.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxlin.backend import Array


def _factor(matrix: Array) -> Array:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def _solve(factor: Array, rhs: Array) -> Array:
    columns = rhs.reshape(-1, len(factor)).T
    return jax.scipy.linalg.cho_solve((factor, True), columns).T.reshape(rhs.shape)


def _batched(single: Callable[..., Array]) -> custom_vmap:
    function = custom_vmap(single)

    def in_turn(*batches: Array) -> Array:
        return jax.lax.map(lambda member: function(*member), batches)

    @function.def_vmap
    def rule(size: int, batched: list[bool], *args: Array) -> tuple[Array, bool]:
        if not batched[0]:  # one factor, for many right-hand sides
            return function(*args), True
        batches = [
            a if is_batched else jnp.broadcast_to(a, (size, *a.shape))
            for a, is_batched in zip(args, batched, strict=True)
        ]
        everywhere_else = jax.vmap(single)
        return jax.lax.platform_dependent(
            *batches, cpu=in_turn, default=everywhere_else
        ), True

    return function


factor, solve = _batched(_factor), _batched(_solve)
