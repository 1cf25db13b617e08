"""Sparse entries on the host, multiplied by SciPy with the rows shared among threads."""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from jaxlin.backend import Array, LinearMap
from jaxlin.design.batches import SparseRows
from jaxlin.design.tiles import WIDEST_TILE, cut_rows
from jaxlin.threads import add_up, share_out

_THREADED = 500_000  # entries
_EXPANDED = 2**18  # entries in a block of rows that is expanded for BLAS


def _is_even(weight: Array) -> bool:
    if weight.ndim != 1 or not len(weight):
        return False
    return bool(weight[0] == weight[-1] and (weight == weight[0]).all())


class CSR:
    """The store of a `Sparse`. It shares the caller's arrays and never writes to them."""

    def __init__(self, values: Any) -> None:
        self.values = values
        self.shape, self.dtype, self.entries = values.shape, values.dtype, values.nnz
        self._parts: dict[tuple[int, int], Any] = {}

    @classmethod
    def of(cls, X: Any, dtype: Any) -> Self:
        values = sparse.csr_array(X, dtype=dtype)
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        return cls(values)

    def _part(self, span: slice) -> Any:
        """Some rows and their transpose, as views; SciPy's constructor would copy."""
        key = span.start, span.stop
        if key not in self._parts:
            shape = span.stop - span.start, self.shape[1]
            pointers = self.values.indptr[span.start : span.stop + 1]
            stored = slice(pointers[0], pointers[-1])
            views = sparse.csr_array(shape), sparse.csc_array(shape[::-1])
            for view in views:
                view.data, view.indices = (
                    self.values.data[stored],
                    self.values.indices[stored],
                )
                view.indptr = pointers - pointers[0]
            self._parts[key] = views
        return self._parts[key]

    def _map(self, function: Callable[[slice], Array]) -> list[Array]:
        n = self.shape[0]
        if self.entries < _THREADED:
            return [function(slice(0, n))]
        shares = share_out(lambda spans: [function(s) for s in spans], n, -(-n // 2))
        return [part for share in shares for part in share]

    def dot(self, w: Array) -> Array:
        if not w.any():
            return np.zeros((*w.shape[:-1], self.shape[0]), self.dtype)
        w = np.ascontiguousarray(w.T, self.dtype)
        parts = self._map(lambda s: (self._part(s)[0] @ w).T)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def tdot(self, r: Array) -> Array:
        r = r.astype(self.dtype, copy=False)
        return r[0] * self._sums if _is_even(r) else self._tdot(r)

    def _tdot(self, r: Array) -> Array:
        parts = self._map(lambda s: (self._part(s)[1] @ r[..., s].T).T)
        return functools.reduce(operator.iadd, parts)

    @functools.cached_property
    def _sums(self) -> Array:
        return self._tdot(np.ones(self.shape[0], self.dtype))

    @functools.cached_property
    def _sums_of_squares(self) -> Array:
        def term(span: slice) -> Array:
            columns = copy.copy(self._part(span)[1])
            columns.data = columns.data**2
            return columns @ np.ones(columns.shape[1], self.dtype)

        n, p = self.shape
        height = n * max(_EXPANDED, 4 * p) // max(self.entries, 1) + 1
        return add_up(term, n, height).astype(self.dtype)

    @functools.cached_property
    def squared(self) -> Self:
        X = self.values
        return type(self)(sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape))

    @functools.cached_property
    def spans(self) -> Array:
        """Runs of columns in which each row has just one entry, a one, as (first, end)."""
        X, count = self.values, self.entries // max(self.shape[0], 1)
        if (
            not count
            or self.entries % self.shape[0]
            or (np.diff(X.indptr) != count).any()
        ):
            return np.zeros((0, 2), int)
        slots = [
            (X.indices[k::count], X.data[k::count]) for k in range(min(count, 100))
        ]
        spans = np.array([(own.min(), own.max() + 1) for own, _ in slots])
        apart = np.r_[True, spans[:-1, 1] <= spans[1:, 0], len(slots) == count]
        ones = [(values == 1).all() for _, values in slots]
        return spans[apart[:-1] & apart[1:] & ones & (spans[:, 1] > spans[:, 0] + 1)]

    def squares(self, weight: Array) -> Array:
        if _is_even(weight):  # which needs no squared copy of the entries
            return weight[0].astype(self.dtype) * self._sums_of_squares
        return self.squared.tdot(weight)

    def gram(self, weight: Array) -> Array:
        n, p = self.shape

        def expanded(span: slice) -> Array:
            block = self._part(span)[0].toarray()
            if _is_even(weight[span]):
                return weight[span.start] * np.dot(block.T, block)
            block *= np.sqrt(weight[span, None])
            return np.dot(block.T, block)

        if self.entries > 0.07 * n * p:  # so full that BLAS wins, zeros and all
            return np.zeros((p, p)) + add_up(expanded, n, max(256, _EXPANDED // p))

        def term(span: slice) -> Array:
            rows, columns = self._part(span)
            return (
                columns.tocsr() @ (sparse.diags_array(weight[span]) @ rows)
            ).toarray()

        return sum(self._map(term))

    def astype(self, dtype: Any) -> Self:
        return self.of(self.values, dtype)

    def toarray(self) -> Array:
        return self.values.toarray()

    def row_gram(self, scale: Array) -> Array:
        rows = self.values @ sparse.diags_array(scale)
        return (rows @ rows.T).toarray()

    def kernels(self, index: Array, unit: Array, scale: Array) -> LinearMap:
        rows = self.values[index.ravel()]
        rows.data *= scale.take(rows.indices)
        rows.data *= unit.repeat(np.diff(rows.indptr))
        width = self.shape[1]
        if (
            index.ndim > 1
        ):  # one block for each, without the columns that it leaves empty
            width = 0
            for first, last in itertools.pairwise(rows.indptr[:: index.shape[1]]):
                own, place = rows.indices[first:last], np.zeros(len(scale), np.int32)
                place[own] = 1
                own[:] = (place.cumsum(out=place) + (width - 1)).take(own)
                width += int(place[-1])
        parts = rows.data.astype(np.float32), rows.indices, rows.indptr
        both = type(self)(sparse.csr_array(parts, (index.size, max(width, 1))))

        def times(a: Array) -> Array:
            own = a if index.ndim == 1 and len(a) > 1 else a.ravel()
            return np.ascontiguousarray(both.dot(both._tdot(own))).reshape(a.shape)

        return times

    def batches(self, shift: Array) -> SparseRows:
        # Coarse classes of row length, so that the folds of one data set share a layout.
        typical = 4 ** math.ceil(
            math.log(max(self.entries / self.shape[0], 1) / 1.45, 4)
        )
        width = int(np.clip(typical // 4, 4, WIDEST_TILE))
        values, index, counts = cut_rows(self.values, width)
        pointer = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
        return SparseRows(values, index, pointer, shift, max(1, int(typical) // width))

    def rows(self, index: Array) -> Self:
        return type(self)(self.values[index])

    def columns(self, index: Array) -> Self:
        parts = self._map(lambda span: self._part(span)[0][:, index])
        return type(self)(sparse.vstack(parts, format="csr"))

    def without_offsets(self, weight: Array) -> tuple[Self, Array]:
        """Subtract a typical value from columns so full that they can have one.

        Correcting for a timestamp's mean after a product would cancel its digits.
        """
        n, p = self.shape
        share = weight / weight.sum()
        mean = self.tdot(share)
        # Such a column is stored in all but a thousandth of the (weighted) rows.
        far = np.flatnonzero(mean**2 > 0.999 * self.squares(share))
        offset = np.zeros(p, self.dtype)
        if not len(far):
            return self, offset
        offset[far] = self.values[[int(share.argmax())]].toarray()[0, far]
        level = sparse.csr_array(np.ones((n, 1), self.dtype)) @ sparse.csr_array(
            offset[None]
        )
        return type(self)(self.values - level), offset
