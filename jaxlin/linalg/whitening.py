"""The inverse of a Hessian, as accurate as from a QR factorisation of the data.

A Gram matrix squares the data's condition number, so it is trusted only on the columns
that a pivoted Cholesky factorisation finds independent. What each other column adds to
those is measured by products with the data, and so on with what is left of these. It is
Cholesky QR with reorthogonalisation, on only the directions that need it.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from jaxlin.backend import Array, LinearMap, loop, namespace, only_if
from jaxlin.batching import batched_on_cpu
from jaxlin.linalg.cholesky import cho_solve, cholesky, solve_lower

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
    xp, diagonal = namespace(gram), gram.diagonal() + ridge
    present = diagonal > 0
    scale = xp.sqrt(xp.where(present, diagonal, 1))
    unit = gram / scale
    unit /= scale[:, None]
    if xp is not np:
        return _by_rotations(
            unit, present / scale, lambda v: product(v) + ridge * v, noise
        )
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
            sides = solve_lower(factor, sides.T).T
        fresh, overlap = np.hsplit(sides, [len(gram)])
        whitened = np.vstack([whitened, fresh])
        left = left[rest] - (overlap * blur[rest]).T @ fresh
    return Whitened(inverse, np.vstack([*null, left]))


def _by_rotations(
    unit: Array, scale: Array, product: LinearMap, noise: Array
) -> Whitened:
    """With fixed shapes: eigenvectors sort the directions, where the host has pivots."""
    identity = np.eye(len(unit), dtype=unit.dtype)
    lower = cholesky(
        jnp.where(identity, 1, unit), 0.0, np.finfo(unit.dtype).eps ** 0.75
    )
    root = solve_lower(lower, identity).T  # its rows are directions, for unit columns

    def rotate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        root, _, _, count = state
        own = root @ jnp.where(scale > 0, scale * product(root * scale), root).T
        values, turn = eigh(jnp.where(jnp.isfinite(own), own + own.T, identity) / 2)
        root = turn.T @ root
        null = values <= jnp.maximum(2 * ((root * scale) ** 2 @ noise), _TRUSTED**1.5)
        root = root / jnp.sqrt(jnp.maximum(values, _TRUSTED))[:, None]
        return root, null, (values[0] < 10 * _TRUSTED) & (count < 1), count + 1

    first = root, jnp.zeros(len(root), bool), (root * root).sum() > 1 / _TRUSTED, 0
    root, null, *_ = loop(jnp, lambda state: state[2], rotate, first)

    def parted() -> tuple[Array, Array]:
        """Rotations leave long stretches of the null directions in the others."""
        order, rest = jnp.argsort(~null), root * ~null[:, None]
        basis = _qr(root[order].T)[0].T * null[order, None]
        return rest - (rest @ basis.T) @ basis, basis

    kept, null = (a * scale for a in only_if(null.any(), parted, (root, 0 * identity)))
    return Whitened(lambda rhs: (rhs @ kept.T) @ kept, null)


eigh, _qr = batched_on_cpu(jnp.linalg.eigh), batched_on_cpu(jnp.linalg.qr)
