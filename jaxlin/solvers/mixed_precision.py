"""Ridge with hundreds of rows and columns, whose Gram or kernel matrix is the whole cost.

That matrix is formed and factored in float32, in half the time and memory, and the
answer is refined against the data in float64. If it is too badly conditioned for that,
nothing is returned and the fit is left to the float64 methods.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from jaxlin.backend import Array
from jaxlin.design import Matrix
from jaxlin.linalg.tiled_gram import Reader, tiled_gram
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task

_CORNER = 48  # columns whose conditioning is looked at first
_WORST = 1e6  # condition number
_AIM = 1e-12  # relative error
_REFINEMENTS = 12
_EPS = float(np.finfo(np.float32).eps)


class _System(NamedTuple):
    """(gain·BᵀB + diag(ridge))·x = b, for a tall B and one x for each target."""

    read: Reader  # B, in float32
    shape: tuple[int, int]
    gain: float
    ridge: Array
    residual: Callable[[Array], Array]  # b less the left side, in float64
    coefficients: Callable[[Array], Array]
    excluded: Array = None  # a unit vector to which x and b are orthogonal


def fit_mixed(data: Data, tasks: list[Task]) -> list[Fit] | None:
    """Fits that share one penalty, or None."""
    (n, p), l2 = data.matrix.shape, tasks[0].regulariser(data).l2
    if any((task.regulariser(data).l2 != l2).any() for task in tasks[1:]):
        return None
    if l2[p:].any() or (p > n and not l2[:p].all()):
        return None
    # Exact means take the intercept out of the system.
    matrix, targets = data.design.matrix, [task.target for task in tasks]
    mean = matrix.tdot(data.shares) if data.intercept else 0.0
    matrix = matrix.shifted(mean)
    y = data.response[targets] - data.level[targets, None]
    system = (_by_rows if p > n else _by_columns)(data, matrix, y, l2[:p])
    factor = _factorise(system) if _is_promising(system) else None
    found = None if factor is None else _refine(system, factor, len(tasks))
    if found is None:
        return None
    x, steps, condition = found
    condition = 2 * condition**0.5 if p <= n else np.inf
    return [
        Fit(
            coef,
            level - coef @ (data.shift + mean),
            False,
            np.inf,
            steps,
            "cholesky",
            condition=condition,
        )
        for coef, level in zip(system.coefficients(x), data.level[targets], strict=True)
    ]


def _reader(
    data: Data, matrix: Matrix, column_scale: Array = None
) -> tuple[Reader, float]:
    """The weighted rows, and a factor that their products still lack."""
    root = None if data.weight is None else np.sqrt(data.shares, dtype=np.float32)

    def read(rows: slice, columns: slice) -> Array:
        block = matrix.piece(rows, columns, np.float32)
        if root is not None:
            block *= root[rows, None]
        if column_scale is not None:
            block *= column_scale[columns]
        return block

    return read, 1 / data.total if root is None else 1.0


def _by_columns(data: Data, matrix: Matrix, y: Array, l2: Array) -> _System:
    read, gain = _reader(data, matrix)

    def residual(coef: Array) -> Array:
        return matrix.tdot(data.even_shares * (y - matrix.dot(coef))) - l2 * coef

    return _System(read, matrix.shape, gain, l2, residual, lambda coef: coef)


def _by_rows(data: Data, matrix: Matrix, y: Array, l2: Array) -> _System:
    """The unknowns are the weighted residuals, of which the coefficients are a sum."""
    (n, p), root, least = matrix.shape, np.sqrt(data.shares), l2.min()
    scale = np.sqrt(least / l2, dtype=np.float32)
    read, gain = _reader(data, matrix, None if (scale == 1).all() else scale)

    def coefficients(x: Array) -> Array:
        return matrix.tdot(root * x) / l2

    def residual(x: Array) -> Array:
        return root * (y - matrix.dot(coefficients(x)) if x.any() else y) - x

    return _System(
        lambda columns, rows: read(rows, columns).T,
        (p, n),
        gain / least,
        np.ones(n),
        residual,
        coefficients,
        root if data.intercept else None,
    )


def _is_promising(system: _System) -> bool:
    """Most failures show in a corner of the matrix, or in its being nearly square."""
    height, width = system.shape
    corner = system.gain * tiled_gram(system.read, (height, _CORNER), float)
    ridge = system.ridge[:_CORNER]
    diagonal = corner.diagonal() + ridge
    unit = (corner + np.diag(ridge)) / np.sqrt(np.outer(diagonal, diagonal))
    if not np.isfinite(unit).all():
        return False
    smallest, *_, largest = np.linalg.eigvalsh(unit)
    least = np.median(ridge / diagonal) + smallest * (1 - (width / height) ** 0.5) ** 2
    return bool(4 * largest < _WORST * least)


class _Factor(NamedTuple):
    """Of the system's matrix divided by `scale` on both sides."""

    lower: Array
    scale: Array

    def times(self, v: Array) -> Array:
        half = blas.strmv(self.lower, v, lower=True, trans=1)
        return blas.strmv(self.lower, half, lower=True)

    def divide(self, v: Array) -> Array:
        half = blas.strsv(self.lower, v, lower=True)
        return blas.strsv(self.lower, half, lower=True, trans=1)

    def solve(self, rhs: Array) -> Array:
        rhs = rhs / self.scale
        size = abs(rhs).max() or 1.0  # within float32's range
        return self.divide(rhs / size) / self.scale * size

    def condition(self) -> float:
        """From a few steps of the power method towards each end of the spectrum."""
        product = 1.0
        for apply in self.times, self.divide:
            v = np.cos(np.arange(len(self.scale)) ** 2.0)
            for _ in range(4):
                v = apply(v / np.linalg.norm(v))
            product *= float(np.linalg.norm(v))
        return product


def _factorise(system: _System) -> _Factor | None:
    matrix = tiled_gram(system.read, system.shape, np.float32).T
    if system.excluded is not None:
        # Centring left that direction with no eigenvalue. Give it an ordinary one.
        level, u = matrix.diagonal().mean(), system.excluded
        matrix = blas.ssyr(level, u, lower=True, a=matrix, overwrite_a=True)
    scale = np.sqrt(system.gain * matrix.diagonal().astype(float) + system.ridge)
    to_unit = (system.gain**0.5 / scale).astype(np.float32)
    matrix *= to_unit
    matrix *= to_unit[:, None]
    np.fill_diagonal(matrix, 1)
    lower, failed = lapack.spotrf(matrix, lower=True, clean=False, overwrite_a=True)
    return None if failed else _Factor(lower, scale)


def _refine(
    system: _System, factor: _Factor, count: int
) -> tuple[Array, int, float] | None:
    """The solution, the number of corrections, and the system's condition number."""
    condition, u = factor.condition(), system.excluded
    if not condition < _WORST:
        return None

    def project(v: Array) -> Array:
        return v if u is None else v - np.outer(v @ u, u)

    x, previous = np.zeros((count, len(factor.scale))), np.inf
    for steps in range(_REFINEMENTS):
        step = project(np.array([factor.solve(r) for r in project(system.residual(x))]))
        x += step
        moved, size = (np.linalg.norm(v * factor.scale, axis=1) for v in (step, x))
        change = float((moved / (size + (size == 0))).max())
        if not change < previous / 2:
            return None
        error = change * max(change / previous, _EPS * condition)
        if error < _AIM:
            return x, steps, condition
        previous = change
    return None
