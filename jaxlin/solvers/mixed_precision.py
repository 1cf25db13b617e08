"""Ridge with hundreds of rows and columns, whose Gram or kernel matrix is the whole cost.

That matrix is formed and factored in float32, in half the time and memory, and the
answer is refined against the data in float64. If it is too badly conditioned for that,
nothing is returned and the fit is left to the float64 methods.
"""

import numpy as np
from scipy.linalg import blas, lapack

from jaxlin.backend import Array, ratio
from jaxlin.linalg.cholesky import CholeskyFactor
from jaxlin.linalg.tiled_gram import Reader, tiled_gram
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.solvers.normal_equations import System, as_fits, refine

_CORNER = 48  # columns whose conditioning is looked at first
_WORST = 1e6  # condition number


def fit_mixed(data: Data, tasks: list[Task]) -> list[Fit] | None:
    """Fits that share one penalty, or None.

    If X is wide, the unknowns are the weighted residuals, of which the coefficients are
    a sum.
    """
    (n, p), l2 = data.matrix.shape, tasks[0].regulariser(data).l2
    if any((task.regulariser(data).l2 != l2).any() for task in tasks[1:]):
        return None
    if l2[p:].any() or (p > n and not l2[:p].all()):
        return None
    # Exact means take the intercept out of the system.
    matrix, targets = data.design.matrix, [task.target for task in tasks]
    mean = matrix.tdot(data.shares) if data.intercept else 0.0
    matrix, l2, level = matrix.shifted(mean), l2[:p], data.level[targets]
    y, root, wide = data.response[targets] - level[:, None], np.sqrt(data.shares), p > n
    gain = 1 / data.total if data.weight is None else 1.0
    row_scale = None if data.weight is None else root.astype(np.float32)
    uneven = wide and l2.min() < l2.max()
    column_scale = np.sqrt(l2.min() / l2, dtype=np.float32) if uneven else None

    def read(rows: slice, columns: slice) -> Array:
        block = matrix.piece(rows, columns, np.float32)
        if row_scale is not None:
            block *= row_scale[rows, None]
        if column_scale is not None:
            block *= column_scale[columns]
        return block

    def coefficients(x: Array) -> Array:
        return matrix.tdot(root * x) / l2 if wide else x

    def residual(x: Array) -> Array:
        misfit = y - matrix.dot(coefficients(x)) if x.any() else y
        if not wide:
            return matrix.tdot(data.even_shares * misfit) - l2 * x
        r = root * misfit - x
        return r if null is None else r - np.outer(r @ null, null)

    null = root if wide and data.intercept else None
    if wide:
        gain /= l2.min()
        factor = _factorise(lambda j, i: read(i, j).T, p, gain, np.ones(n), null)
    else:
        factor = _factorise(read, n, gain, l2)
    if factor is None:
        return None
    system, zero = System(residual, factor.scale**2), np.zeros((len(y), min(n, p)))
    x, steps = refine(system, zero, factor, data.design.eps)
    if x is None:
        return None
    coef, condition = coefficients(x), np.inf if wide else 2 * factor.condition
    model = coef, level - coef @ (data.shift + mean)
    return as_fits(model, max(steps - 1, 1), factor, condition)  # the first only solves


class _Float32Factor(CholeskyFactor):
    def solve_normal(self, rhs: Array) -> Array:
        rhs = rhs / self.scale
        size = abs(rhs).max(axis=1, keepdims=True)  # to stay within float32's range
        steps = [_divide(self.lower, v) for v in ratio(rhs, size)]
        return np.array(steps) / self.scale * size


def _factorise(
    read: Reader, height: int, gain: float, ridge: Array, null: Array = None
) -> CholeskyFactor | None:
    """Of gain·BᵀB + diag(ridge), for a tall B whose product with the unit `null` is zero."""
    if not _is_promising(read, height, gain, ridge):
        return None
    matrix = tiled_gram(read, (height, len(ridge)), np.float32).T
    if null is not None:
        # Centring left that direction with no eigenvalue. Give it an ordinary one.
        level = matrix.diagonal().mean()
        matrix = blas.ssyr(level, null, lower=True, a=matrix, overwrite_a=True)
    scale = np.sqrt(gain * matrix.diagonal().astype(float) + ridge)
    to_unit = (gain**0.5 / scale).astype(np.float32)
    matrix *= to_unit
    matrix *= to_unit[:, None]
    np.fill_diagonal(matrix, 1)
    lower, failed = lapack.spotrf(matrix, lower=True, clean=False, overwrite_a=True)
    condition = np.inf if failed else _condition(lower)
    return _Float32Factor(lower, scale, condition**0.5) if condition < _WORST else None


def _is_promising(read: Reader, height: int, gain: float, ridge: Array) -> bool:
    """Most failures show in a corner of the matrix, or in its being nearly square."""
    width, ridge = len(ridge), ridge[:_CORNER]
    corner = gain * tiled_gram(read, (height, len(ridge)), float)
    diagonal = corner.diagonal() + ridge
    unit = (corner + np.diag(ridge)) / np.sqrt(np.outer(diagonal, diagonal))
    if not np.isfinite(unit).all():
        return False
    smallest, *_, largest = np.linalg.eigvalsh(unit)
    least = np.median(ridge / diagonal) + smallest * (1 - (width / height) ** 0.5) ** 2
    return bool(4 * largest < _WORST * least)


def _condition(lower: Array) -> float:
    """Of L·Lᵀ, from a few steps of the power method towards each end of the spectrum."""
    product = 1.0
    for apply in _times, _divide:
        v = np.cos(np.arange(len(lower)) ** 2.0)
        for _ in range(4):
            v = apply(lower, v / np.linalg.norm(v))
        product *= float(np.linalg.norm(v))
    return product


def _times(lower: Array, v: Array) -> Array:
    return blas.strmv(lower, blas.strmv(lower, v, lower=True, trans=1), lower=True)


def _divide(lower: Array, v: Array) -> Array:
    """For one vector, this is six times as fast as LAPACK's `potrs`."""
    return blas.strsv(lower, blas.strsv(lower, v, lower=True), lower=True, trans=1)
