"""A traced solve with a matrix plus a ridge. Under `vmap`, ridges share one factorisation.

Ridges that lie on a line are diagonal in one basis, that of a generalised eigenproblem.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxlin.backend import Array, only_if, ratio
from jaxlin.linalg.cholesky import checked_cholesky, solve_lower
from jaxlin.linalg.whitening import eigh

_MANY = 12  # factorisations that take as long as one eigendecomposition
_SMALL = 32  # unknowns: a batch of so few is factored quickly


def _one(matrix: Array, ridge: Array, rhs: Array) -> tuple[Array, Array]:
    factor = checked_cholesky(matrix, ridge)
    return factor.solve_normal(rhs), factor.condition


def _along_line(matrix: Array, ridges: Array, sides: Array) -> tuple[Array, Array]:
    least = ridges.min(axis=0)
    span, factor = ridges.max(axis=0) - least, checked_cholesky(matrix, least)
    places = ratio((ridges - least) @ span, span @ span)[:, None]
    root = solve_lower(factor.lower, jnp.diag(1 / factor.scale))
    values, turn = eigh(jnp.nan_to_num(root.T * span @ root))
    basis = root @ turn
    shrink = jnp.expand_dims(1 + places * values, range(1, sides.ndim - 1))
    solved = (sides @ basis / shrink) @ basis.T
    # Float32 bends the line, which matters no more than its rounding of a Gram matrix.
    straight = (abs(least + places * span - ridges) <= 2e-7 * ridges).all()
    resolved = (factor.condition**2 + values[-1]) * jnp.finfo(matrix.dtype).eps < 1e-9
    return only_if(
        ~(straight & resolved),
        lambda: jax.lax.map(lambda each: _one(matrix, *each), (ridges, sides)),
        (solved, jnp.full(len(ridges), factor.condition)),  # a ridge only lowers it
    )


solve_with_ridge = custom_vmap(_one)
"""(matrix, ridge, rhs) to the solution, and `checked_cholesky`'s condition number."""


@solve_with_ridge.def_vmap
def _rule(
    size: int, batched: list[bool], matrix: Array, ridge: Array, rhs: Array
) -> Any:
    axes = [0 if each else None for each in batched]
    if batched[:2] == [False, True] and size > _MANY and len(matrix) > _SMALL:
        sides = rhs if batched[2] else jnp.broadcast_to(rhs, (size, *rhs.shape))
        return _along_line(matrix, ridge, sides), (True, True)
    if not any(batched[:2]):  # an outer `vmap` may yet bring ridges
        return solve_with_ridge(matrix, ridge, rhs), (True, False)
    return jax.vmap(_one, axes)(matrix, ridge, rhs), (True, True)
