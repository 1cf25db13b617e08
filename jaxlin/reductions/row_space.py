"""With an L2 penalty or none, a wide problem is a rows × rows one in disguise.

The optimal coefficients lie in the span of the rows, so the fit runs in a basis of it.
Columns that the penalty leaves free stay as they are, beside that basis.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxlin.backend import Array
from jaxlin.design import EVERY, store
from jaxlin.linalg.cholesky import checked_cholesky
from jaxlin.linalg.pseudoinverse import row_basis
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Terms
from jaxlin.problem.task import Fit, Task

_LOADED = 2**22  # entries in a dense piece that takes little room


class RowSpace(NamedTuple):
    """The data's rows in the new basis, and the map from its coefficients to ours."""

    rows: Array
    lift: Callable[[Array], Array]
    shift: Array
    constant: Array  # what each new coefficient adds to every prediction
    factor: Array = np.float64(1)  # the penalty's, on the new columns

    def reduce(self, data: Data) -> Data:
        return data.replace(
            matrix=store(self.rows, data.matrix.dtype),
            offsets=None,
            blur=0.0,
            row_spaces={},
        )

    def task(self, task: Task) -> Task:
        terms = task.terms._replace(l2=np.max(task.terms.l2) * self.factor)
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
    """The per-feature factor of which each L2 penalty is a multiple, if any."""
    if not all(terms.smooth for terms in all_terms):
        return None
    patterns = [
        t.l2 / np.max(t.l2) if np.any(t.l2) else np.float64(1) for t in all_terms
    ]
    same = all(np.allclose(pattern, patterns[0], 1e-14, 0) for pattern in patterns[1:])
    return patterns[0] if same else None


def row_space(data: Data, factor: Array) -> RowSpace | None:
    """For a penalty proportional to Σ factor·w². None if it has no good, small basis."""
    if factor is None or np.sum(factor == 0) >= min(data.matrix.shape):
        return None
    key = np.asarray(factor).tobytes()
    if key not in data.row_spaces:
        space = _row_space(data, (factor > 0) * (factor + (factor == 0)) ** -0.5)
        if space is not None and not np.all(factor):
            space = _with_free(space, data, np.flatnonzero(factor == 0))
        data.row_spaces[key] = space
    return data.row_spaces[key]


def _with_free(space: RowSpace, data: Data, free: Array) -> RowSpace:
    size, none = space.rows.shape[1], np.zeros(len(free))

    def lift(coef: Array) -> Array:
        whole = space.lift(coef[:, :size])
        whole[:, free] = coef[:, size:]
        return whole

    rows = np.hstack([space.rows, data.design.matrix.piece(EVERY, free)])
    constant, factor = np.append(space.constant, none), np.append(np.ones(size), none)
    return RowSpace(rows, lift, space.shift, constant, factor)


def _row_space(data: Data, scale: Array) -> RowSpace | None:
    matrix, n = data.design.matrix, data.matrix.shape[0]
    kernel = matrix.row_gram(np.broadcast_to(scale, matrix.shape[1]))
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
    if large and (matrix.sparse or data.streamed):  # not to be loaded whole
        return None
    scaled = (data.matrix.piece(EVERY) - data.shift) * scale
    rows, basis = row_basis(scaled, data.design.eps)
    return RowSpace(
        rows, lambda coef: coef @ basis * scale, data.shift, np.zeros(rows.shape[1])
    )
