"""Positive semi-definite systems, by Cholesky factorisation."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.linalg import lapack

from jaxlin.backend import Array, loop, namespace, stack_map
from jaxlin.linalg import traced_cholesky

_RETRIES = 5


def _attempt(matrix: Array, diagonal: Array) -> tuple[Array, Array]:
    """Factor `matrix` with its diagonal replaced; also say whether that failed."""
    if namespace(matrix, diagonal) is np:
        work = np.array(matrix, diagonal.dtype)
        work.flat[:: len(work) + 1] = diagonal
        work = work if work.flags.fnc else work.T
        potrf = lapack.dpotrf if work.dtype == np.float64 else lapack.spotrf
        factor, failed = potrf(work, lower=True, clean=False, overwrite_a=True)
        return factor, failed != 0
    whole = jnp.where(np.eye(len(matrix), dtype=bool), diagonal, matrix)
    factor = traced_cholesky.factor(whole)
    return factor, ~(factor[-1, -1] > 0) & jnp.isfinite(diagonal.sum())


def cholesky(matrix: Array, ridge: Array, jitter: float) -> Array:
    """A lower factor of `matrix + diag(ridge)`, its diagonal raised by `jitter` of itself.

    Rounding can leave a singular matrix indefinite, so the jitter grows until the
    factorisation succeeds. Only the lower triangle of the result means anything.
    """
    xp = namespace(matrix, ridge)
    diagonal = matrix.diagonal() + ridge
    diagonal = diagonal + (diagonal == 0)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tries = state[2]
        lift = (1 + jitter * 30**tries) * diagonal
        return *_attempt(matrix, lift.astype(diagonal.dtype)), tries + 1

    first = matrix.astype(diagonal.dtype, copy=False), True, 0
    return loop(xp, lambda s: s[1] & (s[2] <= _RETRIES), attempt, first)[0]


def cho_solve(factor: Array, rhs: Array) -> Array:
    """Solve for each vector along the last axis of `rhs`."""
    if namespace(factor, rhs) is np:
        potrs = lapack.dpotrs if factor.dtype == np.float64 else lapack.spotrs
        if rhs.ndim == 2 and len(rhs) > 50 * len(factor):  # products are far quicker
            trtri = lapack.dtrtri if factor.dtype == np.float64 else lapack.strtri
            inverse = np.tril(trtri(factor, lower=True)[0])
            return rhs @ inverse.T @ inverse
        return potrs(factor, rhs.T, lower=True)[0].T
    return traced_cholesky.solve(factor, rhs)


def solve_on(
    free: Array, matrix: Array, ridge: Array, rhs: Array, jitter: float
) -> Array:
    """Solve on the `free` coordinates and return zero on the others."""
    xp = namespace(free, matrix, rhs)
    if rhs.ndim > 1:

        def lane(free: Array, ridge: Array, rhs: Array) -> Array:
            return solve_on(free, matrix, ridge, rhs, jitter)

        shared = xp is np and len(matrix) > 200 and free.any()
        if shared and (ridge.ndim == 1 or (ridge == ridge[0]).all()):
            common = free[free.any(axis=1)].all(axis=0)
            if np.count_nonzero(common) > 100:
                ridge = np.atleast_2d(ridge)[0] + jitter * matrix.diagonal()
                return _solve_sharing(common, free, matrix, ridge, rhs, jitter)
        if xp is np and len(matrix) <= 48 and len(rhs) > 8:
            return _solve_together(free, matrix, ridge, rhs, jitter)
        return stack_map(xp, lane, *xp.broadcast_arrays(free, ridge, rhs))
    if xp is jnp:
        masked = jnp.where(free & free[:, None], matrix, 0)
        return cho_solve(cholesky(masked, ridge, jitter), jnp.where(free, rhs, 0))
    index = free.nonzero()[0]
    solution = np.zeros(len(rhs))
    if len(index):
        part = matrix.take(index, 0).take(index, 1)
        solution[index] = cho_solve(cholesky(part, ridge[index], jitter), rhs[index])
    return solution


def _solve_together(
    free: Array, matrix: Array, ridge: Array, rhs: Array, jitter: float
) -> Array:
    """Tiny systems, for which a call each would cost more than the arithmetic."""
    diagonal = matrix.diagonal() + ridge
    scale = free * (diagonal + (diagonal <= 0)) ** -0.5
    blocks = scale[:, :, None] * matrix * scale[:, None]
    # Rounding cannot take a pivot through this much.
    np.einsum("kii->ki", blocks)[:] = 1 + len(matrix) * max(jitter, 1e-15)
    return scale * np.linalg.solve(blocks, (scale * rhs)[..., None])[..., 0]


def _solve_sharing(
    common: Array, free: Array, matrix: Array, ridge: Array, rhs: Array, jitter: float
) -> Array:
    """Eliminate once the coordinates that every lane has; little is left for each."""
    base, rest = np.flatnonzero(common), np.flatnonzero(free.any(axis=0) & ~common)
    rows = matrix.take(base, 0)
    factor = cholesky(rows.take(base, 1), ridge[base], jitter)
    sides = np.concatenate([rows.take(rest, 1).T, (rhs * free)[:, base]])
    sides = solve_lower(factor, sides)
    edge, known = sides[: len(rest)], sides[len(rest) :]
    reduced = matrix[np.ix_(rest, rest)] - edge @ edge.T
    np.fill_diagonal(reduced, np.maximum(reduced.diagonal(), 0))
    solution = np.zeros(rhs.shape)
    solution[:, rest] = solve_on(
        free[:, rest], reduced, ridge[rest], rhs[:, rest] - known @ edge.T, jitter
    )
    back = known - solution[:, rest] @ edge
    solution[:, base] = solve_lower(factor, back, transposed=True)
    return solution


class CholeskyFactor(NamedTuple):
    """Of a matrix divided by `scale` on both sides."""

    lower: Array
    scale: Array
    condition: float

    def solve_normal(self, rhs: Array) -> Array:
        return cho_solve(self.lower, rhs / self.scale) / self.scale

    @property
    def root(self) -> Array:
        """W with W·Wᵀ equal to the inverse."""
        return lapack.dtrtri(self.lower, lower=True)[0].T / self.scale[:, None]


def solve_lower(lower: Array, rhs: Array, transposed: bool = False) -> Array:
    """Solve with a lower triangle, for each vector along the last axis of `rhs`."""
    if namespace(lower, rhs) is np:
        return lapack.dtrtrs(lower, rhs.T, lower=True, trans=int(transposed))[0].T
    return traced_cholesky.SOLVE_LOWER[transposed](lower, rhs)


def checked_cholesky(matrix: Array, ridge: Array) -> CholeskyFactor:
    """`condition` estimates that of a square root; it is infinite on failure."""
    xp = namespace(matrix, ridge)
    scale = xp.sqrt(matrix.diagonal() + ridge)
    scale += scale == 0
    unit = matrix / scale
    unit /= scale[:, None]
    if xp is not np:
        lower = traced_cholesky.factor(xp.where(np.eye(len(unit), dtype=bool), 1, unit))
        return CholeskyFactor(lower, scale, traced_cholesky.condition(lower))
    unit.flat[:: len(unit) + 1] = 1
    norm = lapack.dlange("1", unit.T)
    lower, failed = lapack.dpotrf(unit.T, lower=True, overwrite_a=True)
    inverse = 0.0 if failed else lapack.dpocon(lower, norm, uplo="L")[0]
    return CholeskyFactor(lower, scale, inverse**-0.5 if inverse > 0 else np.inf)
