"""A linear solve whose derivatives come from its equations, not from its method."""

from collections.abc import Callable

import jax


def _tied[T](tree: T) -> T:
    """JAX can transpose a solve only if all its sides have tangents, so they share one."""
    zero = sum(0 * leaf.sum() for leaf in jax.tree.leaves(tree))
    return jax.tree.map(lambda leaf: leaf + zero, tree)


def linear_solve[T](
    product: Callable[[T], T],
    sides: T,
    solve: Callable[[T], T],
    transposed: Callable[[T], T],
) -> T:
    return jax.lax.custom_linear_solve(
        lambda x: _tied(product(x)),
        _tied(sides),
        lambda _, b: solve(b),
        lambda _, b: transposed(b),
    )
