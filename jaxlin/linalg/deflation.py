"""A diagonal preconditioner, balanced along known flat directions (Mandel, 1993)."""

import numpy as np

from jaxlin.backend import Array, LinearMap


def deflated(diagonal: Array, ridge: Array, groups: list[Array]) -> LinearMap:
    """For a matrix in which only `ridge` resists moving all of a group's unknowns alike.

    Each such move has a tiny eigenvalue, which would cost conjugate gradients many steps.
    """
    sums = np.zeros((len(groups), len(diagonal)))
    for row, group in zip(sums, groups, strict=True):
        row[group] = 1
    held = sums * np.where((sums @ ridge > 0)[:, None], ridge, 1)
    held /= held.sum(axis=1, keepdims=True)
    # Rounding errors must not be sent far along them.
    stiffness = sums @ (ridge + 1e-10 * diagonal)

    def apply(rhs: Array) -> Array:
        totals = sums @ rhs
        x = (rhs - totals @ held) / diagonal
        return x + (totals / stiffness - held @ x) @ sums

    return apply
