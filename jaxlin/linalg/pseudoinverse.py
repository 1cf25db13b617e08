"""Rank and minimum-norm solutions that do not depend on the columns' units."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import linalg

from jaxlin.backend import Array, loop, namespace
from jaxlin.batching import batched_on_cpu


class Pseudoinverse(NamedTuple):
    """For a matrix A: `root @ root.T` inverts AᵀA on the directions that A resolves."""

    root: Array
    rank: Array
    condition: Array  # of A with unit columns, on those directions

    def solve_normal(self, rhs: Array) -> Array:
        return (rhs @ self.root) @ self.root.T


def pseudoinverse(
    A: Array, eps: float, free_last: bool = False, magnitude: Array = None
) -> Pseudoinverse:
    """Factor an A that has at least as many rows as columns.

    Its solutions have the least norm, not counting the last coordinate if `free_last`,
    among those that A can be multiplied by without losing half the digits.
    `magnitude` holds the norms of the columns before centring, to which their rounding
    errors are proportional.
    """
    xp = namespace(A)
    width = A.shape[1]
    norm = xp.sqrt((A * A).sum(axis=0))
    scale = norm + (norm == 0)
    _, singular, vt = xp.linalg.svd(A / scale, full_matrices=False)
    # Recent LAPACK can report a zero singular value as 32·eps of the largest.
    noise = eps * (64 + width**0.5) * (1 + singular[0])
    if magnitude is not None:
        noise = noise + 2 * eps * xp.sqrt(vt**2 @ (magnitude * (norm > 0) / scale) ** 2)
    keep = singular > noise
    smallest = xp.where(keep, singular, np.inf).min()
    root = vt.T * (keep / xp.where(keep, singular, 1)) / scale[:, None]
    if xp is not np or not keep.all():
        null = vt[~keep].T if xp is np else (vt * ~keep[:, None])[::-1].T
        # A column outside every dependency still has rounding noise in the null
        # vectors, which would dominate them in the raw units of a small column.
        blur = xp.minimum(10 * xp.where(keep, 0, noise).max() / smallest, eps**0.5)
        involved = (null * null).sum(axis=1, keepdims=True) > blur**2
        counted = xp.arange(width) < width - free_last
        size = scale if magnitude is None else scale + abs(magnitude)
        root = shortest_mixtures(
            root,
            involved * null / scale[:, None],
            lambda move: xp.linalg.norm(A @ move, axis=0),
            counted,
            size,
            eps,
        )
    root = root * (norm > 0)[:, None]  # an empty column's coefficient is exactly zero
    return Pseudoinverse(root, keep.sum(), singular[0] / smallest)


def _fit(A: Array, sides: Array) -> Array:
    """Least squares, with zeros for A's columns of zeros and for `sides`' last rows."""
    xp = namespace(A)
    q, r = xp.linalg.qr(A)
    idle = xp.diag(r) == 0
    return xp.linalg.solve(r + xp.diag(idle), (q[: len(sides)] * ~idle).T @ sides)


def shortest_mixtures(
    root: Array,
    null: Array,
    felt: Callable[[Array], Array],
    counted: Array,
    size: Array,
    eps: float,
) -> Array:
    """Add to each column of `root` the mixture of `null`'s that leaves the least norm.

    A large column can stand in for a small one at little cost in norm, until their terms
    are too large to add up. So the mixtures are damped, no more than that takes.
    `felt` gives the size of each column's predictions, which is one for those of `root`.
    """
    xp, count = namespace(root), null.shape[1]
    # Householder QR is accurate row by row only if the large rows come first.
    order = xp.argsort(-abs(null * counted[:, None]).max(axis=1))
    rows, sides = ((a * counted[:, None])[order] for a in (null, root))

    def reach(vectors: Array) -> Array:
        return xp.linalg.norm(size[:, None] * vectors, axis=0)

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        damping = state[1]
        damped = xp.concatenate([rows, damping * xp.eye(count, dtype=root.dtype)])
        move = null @ (_fit if xp is np else batched_on_cpu(_fit))(damped, sides)
        harm = felt(move) - 16 * eps * reach(root)
        safe = (reach(move) <= reach(root) + eps**-0.5) & (harm <= eps**0.38)
        stronger = xp.maximum(100 * damping, 1e-3 / size.max())
        return (
            xp.where(safe.all(), root - move, root),
            stronger,
            safe.all(),
            state[3] + 1,
        )

    first = root, 0 * size[0], size[0] < 0, 0
    return loop(xp, lambda state: ~state[2] & (state[3] < 20), attempt, first)[0]


def row_basis(A: Array, eps: float) -> tuple[Array, Array]:
    """A wide A as a square matrix times orthonormal rows, accurate for every column.

    The square matrix has a column of zeros for each dependent row of A.
    """
    xp, squares = namespace(A), (A * A).sum(axis=0)
    # Householder QR is accurate row by row only if the large rows come first.
    order = xp.argsort(-squares)
    qr = linalg.qr if xp is np else jax.scipy.linalg.qr
    q, r, pivots = qr(A.T[order], mode="economic", pivoting=True)
    # What is left of a dependent row is rounding error, not a direction of its own.
    left = xp.sqrt(xp.cumsum(squares[order][::-1])[::-1])[: len(r)]
    real = abs(r.diagonal()) > 8 * len(r) ** 0.5 * eps * left
    return (r.T * real)[xp.argsort(pivots)], q[xp.argsort(order)].T
