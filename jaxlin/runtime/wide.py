"""With an L2 penalty or none, a wide problem is a rows × rows one in disguise.

The optimal coefficients lie in the span of the rows, so the fit runs in a basis of it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxlin.backend import Array
from jaxlin.design import Sparse
from jaxlin.runtime.blocks import host_matrix
from jaxlin.runtime.data import Data, dense_rows
from jaxlin.runtime.factor import checked_cholesky
from jaxlin.runtime.task import Fit, Task
from jaxlin.runtime.tiled_gram import tiled_gram
from jaxlin.solvers.pseudoinverse import row_basis
from jaxlin.solvers.regulariser import Terms

_LOADED = 2**22  # entries in a dense piece that takes little room


class RowSpace(NamedTuple):
    """The data's rows in the new basis, and the map from its coefficients to ours."""

    rows: Array
    lift: Callable[[Array], Array]
    shift: Array
    constant: Array  # what each new coefficient adds to every prediction

    def reduce(self, data: Data) -> Data:
        return data.replace(matrix=host_matrix(self.rows, data.matrix.dtype), memo={})

    def task(self, task: Task) -> Task:
        terms = task.terms._replace(l2=np.max(task.terms.l2))
        return task._replace(terms=terms, start=None)

    def expand(self, fits: list[Fit]) -> list[Fit]:
        shape = np.shape(fits[0].coef)[:-1]
        reduced = np.array([fit.coef for fit in fits]).reshape(-1, self.rows.shape[1])
        coefs = self.lift(reduced).reshape(len(fits), *shape, -1)
        levels = (reduced @ self.constant).reshape(
            coefs.shape[:-1]
        ) - coefs @ self.shift
        return [
            fit._replace(coef=coef, intercept=fit.intercept + level, condition=np.inf)
            for fit, coef, level in zip(fits, coefs, levels, strict=True)
        ]


def shared_pattern(all_terms: list[Terms]) -> Array | None:
    """The positive per-feature factor of which each L2 penalty is a multiple, if any."""
    if not all(terms.smooth for terms in all_terms):
        return None
    patterns = [
        t.l2 / np.max(t.l2) if np.any(t.l2) else np.float64(1) for t in all_terms
    ]
    same = all(np.allclose(pattern, patterns[0], 1e-14, 0) for pattern in patterns[1:])
    return patterns[0] if same and np.all(patterns[0] > 0) else None


def row_space(data: Data, factor: Array) -> RowSpace | None:
    """For a penalty proportional to Σ factor·w²; None if a sparse X has no good basis."""
    key = "row space", np.asarray(factor).tobytes()
    if key not in data.memo:
        data.memo[key] = _row_space(data, factor**-0.5)
    return data.memo[key]


def _row_space(data: Data, scale: Array) -> RowSpace | None:
    matrix, n = data.design.matrix, data.matrix.shape[0]
    kernel = _kernel(matrix, scale)
    if not np.isfinite(kernel.trace()):
        data.squares()  # names the cause
    # Centring removed one direction. A constant feature, which a free intercept makes
    # redundant, puts it back.
    level = kernel.trace() / n**2 * (data.intercept and data.centre)
    kernel += level
    factor = checked_cholesky(kernel, 0.0)
    if factor.condition < data.design.eps**-0.22 and kernel.diagonal().all():
        rows = factor.scale[:, None] * factor.lower

        def lift(coef: Array) -> Array:
            dual = linalg.solve_triangular(rows, coef.T, lower=True, trans="T")
            return matrix.tdot(dual.T) * scale**2

        constant = linalg.solve_triangular(rows, np.full(n, level), lower=True)
        return RowSpace(rows, lift, data.shift, constant)
    large = n * matrix.shape[1] > _LOADED
    if large and (
        isinstance(matrix, Sparse) or data.streamed
    ):  # not to be loaded whole
        return None
    scaled = (dense_rows(data.matrix, slice(None)) - data.shift) * scale
    rows, basis = row_basis(scaled, data.design.eps)
    return RowSpace(rows, lambda coef: coef @ basis * scale, data.shift, np.zeros(n))


def _kernel(matrix: Any, scale: Array) -> Array:
    """A·diag(scale²)·Aᵀ."""
    n, p = matrix.shape
    scale = np.broadcast_to(scale, p)
    shift = np.zeros(p) if matrix.shift is None else matrix.shift
    if isinstance(matrix, Sparse):
        rows = matrix.store.values @ sparse.diags_array(scale)  # type: ignore[attr-defined]
        half = rows @ (shift * scale) - (shift**2 @ scale**2) / 2
        return (rows @ rows.T).toarray() - half - half[:, None]

    def read(columns: slice, rows: slice) -> Array:
        block = matrix.values[rows, columns] - shift[columns]
        if (scale[columns] != 1).any():
            block *= scale[columns]
        return block.T

    return tiled_gram(read, (p, n), float)
