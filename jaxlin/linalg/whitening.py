"""The inverse of a Hessian, as accurate as from a QR factorisation of the data.

A Gram matrix squares the data's condition number, so it is trusted only on the columns
that a pivoted Cholesky factorisation finds independent. What each other column adds to
those is measured by products with the data, and so on with what is left of these. It is
Cholesky QR with reorthogonalisation, on only the directions that need it.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from jaxlin.backend import Array, LinearMap
from jaxlin.linalg.cholesky import cho_solve

_TRUSTED = 1e-8  # the least pivot, as a share of the diagonal
_LEVELS = 6


def _pivoted(unit: Array, least: float) -> tuple[Array, Array, Array]:
    """A factor on the coordinates whose pivots exceed `least`, those, and the others."""
    rank, order = 0, np.arange(len(unit))
    if np.isfinite(unit.trace()) and unit.diagonal().max(initial=0) > least:
        unit, order, rank, _ = lapack.dpstrf(unit.T, least, lower=1, overwrite_a=1)
        order = order - 1
    return np.asfortranarray(unit[:rank, :rank]), order[:rank], order[rank:]


class Whitened(NamedTuple):
    inverse: LinearMap
    null: Array  # a row for each direction that the inverse leaves out


def whiten(gram: Array, ridge: Array, product: LinearMap, noise: Array) -> Whitened:
    """Invert `gram + diag(ridge)`. `product` multiplies by `gram`, from the data.

    A direction v is left out, as null, if its curvature is below `noise`·v².
    """
    diagonal = gram.diagonal() + ridge
    present = diagonal > 0
    scale = np.sqrt(np.where(present, diagonal, 1))
    unit = gram / scale
    unit /= scale[:, None]
    np.fill_diagonal(unit, present)
    lower, base, rest = _pivoted(unit, _TRUSTED)
    rest, whitened, null = rest[present[rest]], gram[:0], [gram[:0]]

    def inverse(rhs: Array) -> Array:
        x = (rhs @ whitened.T) @ whitened if len(whitened) else np.zeros(rhs.shape)
        if len(base):
            x[..., base] += cho_solve(lower, rhs[..., base] / scale[base]) / scale[base]
        return x

    left = -inverse(gram[rest])
    left[np.arange(len(rest)), rest] = 1
    for _ in range(_LEVELS):
        if not len(left):
            break
        image = product(left) + ridge * left
        energy, length = np.vecdot(image, left), np.sqrt(left**2 @ diagonal)
        real = energy > 2 * (left**2 @ noise)
        null.append(left[~real])
        left, image, energy, length = (a[real] for a in (left, image, energy, length))
        left = left - inverse(image)
        # A pivot must stand clear of the products' rounding, and of what was taken out.
        blur = np.maximum(_TRUSTED * energy, 1e-14 * length * np.sqrt(energy))
        blur = np.sqrt(np.maximum(blur, left**2 @ noise))
        own = left @ image.T / blur / blur[:, None]
        factor, new, rest = _pivoted(own.copy(), 1.0)
        sides = np.hstack([left[new] / blur[new, None], own[np.ix_(new, rest)]])
        if len(new):
            sides = solve_triangular(factor, sides, lower=True, check_finite=False)
        fresh, overlap = np.hsplit(sides, [len(gram)])
        whitened = np.vstack([whitened, fresh])
        left = left[rest] - (overlap * blur[rest]).T @ fresh
    return Whitened(inverse, np.vstack([*null, left]))
