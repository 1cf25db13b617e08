"""A preconditioner, balanced along known flat directions (Mandel, 1993)."""

import numpy as np

from jaxlin.backend import Array, LinearMap


def balanced(
    inverse: LinearMap, groups: list[Array], ridge: Array, size: float
) -> LinearMap:
    """For a matrix in which only `ridge` resists moving all of a group's unknowns alike.

    Each such move has a tiny eigenvalue, which would cost conjugate gradients many steps.
    `ridge` has a row for each output, and `size` is that of the largest entries.
    """
    sums = np.zeros((len(groups), ridge.shape[-1]))
    for row, group in zip(sums, groups, strict=True):
        row[group] = 1
    held = np.where((ridge @ sums.T > 0) @ sums, ridge, 1)
    held = held * ((1 / (held @ sums.T)) @ sums)
    stiffness = (
        ridge @ sums.T + 1e-10 * size
    )  # or rounding would be sent far along them

    def apply(rhs: Array) -> Array:
        totals = rhs.reshape(ridge.shape) @ sums.T
        x = inverse(rhs - (totals @ sums * held).ravel()).reshape(ridge.shape)
        return (x + (totals / stiffness - (held * x) @ sums.T) @ sums).ravel()

    return apply
