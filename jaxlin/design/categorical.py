"""Columns of numbers beside categories, which are held as one code for each row."""

import functools
from typing import Any, Self

import numpy as np
from scipy import sparse

from jaxlin.backend import Array
from jaxlin.design.csr import CSR
from jaxlin.threads import add_up, for_each

_BLOCK = 2**17  # entries that one call takes


class Coded:
    """The store of a `Sparse`, in which each level has a column of zeros and ones.

    `numbers` is (columns, rows), and lies in the columns `at`. `codes` is (rows,
    categories), and gives the column of each one, which lies within its category's span.
    """

    def __init__(self, numbers: Array, at: Array, codes: Array, spans: Array) -> None:
        self.numbers, self.at, self.codes, self.spans = numbers, at, codes, spans
        self.shape = len(codes), len(at) + int(np.diff(spans).sum())
        self.dtype, self.entries = numbers.dtype, numbers.size + codes.size
        width = len(at) + len(spans)
        self._height = max(_BLOCK, 8 * self.shape[1]) // width + 1
        self._parts: dict[tuple[int, int], Any] = {}

    @functools.cached_property
    def _pattern(self) -> tuple[Array, Array]:
        """The values and row pointers that all blocks share, so that they stay in cache."""
        count, height = len(self.spans), min(self._height, self.shape[0])
        pointers = count * np.arange(height + 1, dtype=self.codes.dtype)
        return np.ones(height * count, self.dtype), pointers

    def _part(self, span: slice) -> Any:
        """A block's indicators and their transpose, as SciPy's views of the codes."""
        key = span.start, span.stop
        if key not in self._parts:
            codes, (ones, pointers) = self.codes[span], self._pattern
            shape = len(codes), self.shape[1]
            views = sparse.csr_array(shape), sparse.csc_array(shape[::-1])
            for view in views:
                view.data, view.indices = ones[: codes.size], codes.ravel()
                view.indptr = pointers[: len(codes) + 1]
            self._parts[key] = views
        return self._parts[key]

    def dot(self, w: Array) -> Array:
        z = np.zeros((*w.shape[:-1], self.shape[0]), self.dtype)
        if not w.any():
            return z
        w = w.astype(self.dtype, copy=False)
        slopes, levels = w[..., self.at], np.ascontiguousarray(w.T)

        def fill(span: slice) -> None:
            effects = (self._part(span)[0] @ levels).T
            np.add(slopes @ self.numbers[:, span], effects, out=z[..., span])

        for_each(fill, self.shape[0], self._height)
        return z

    def _sums(self, r: Array, power: int) -> Array:
        r = r.astype(self.dtype, copy=False)

        def term(span: slice) -> Array:
            sums, numbers = (
                (self._part(span)[1] @ r[..., span].T),
                self.numbers[:, span],
            )
            sums[self.at] = (numbers if power == 1 else numbers**2) @ r[..., span].T
            return sums.T

        total = add_up(term, self.shape[0], self._height)
        return (np.zeros((*r.shape[:-1], self.shape[1])) + total).astype(self.dtype)

    def tdot(self, r: Array) -> Array:
        return self._sums(r, 1)

    def squares(self, weight: Array) -> Array:
        return self._sums(weight, 2)

    def gram(self, weight: Array) -> Array:
        n, p = self.shape
        gram = np.zeros((p, p))
        if len(self.at):
            edge = add_up(
                lambda s: self.rows(s).tdot(self.numbers[:, s] * weight[s]),
                n,
                4 * self._height,
            )
            gram[self.at], gram[:, self.at] = edge, np.transpose(edge)
        spans = [slice(*span) for span in self.spans]
        own = np.subtract(self.codes.T, self.spans[:, :1], order="C", dtype=np.intp)
        for a, rows in enumerate(spans):  # two categories meet in their cross table
            np.fill_diagonal(
                gram[rows, rows], np.bincount(own[a], weight, rows.stop - rows.start)
            )
            for b, columns in enumerate(spans[:a]):
                table = gram[rows, columns]
                cells = own[a] * table.shape[1] + own[b]
                table[:] = np.bincount(cells, weight, table.size).reshape(table.shape)
                gram[columns, rows] = table.T
        return gram

    def _with(self, numbers: Array, codes: Array) -> Self:
        return type(self)(numbers, self.at, codes, self.spans)

    def astype(self, dtype: Any) -> Self:
        if dtype == self.dtype:
            return self
        return self._with(self.numbers.astype(dtype), self.codes)

    def rows(self, index: Array) -> Self:
        return self._with(self.numbers[:, index], self.codes[index])

    def columns(self, index: Array) -> Self | CSR:
        place = np.full(self.shape[1], -1, self.codes.dtype)
        place[index] = np.arange(len(index))
        kept = place[self.at] >= 0
        if (np.diff(index) > 0).all():
            if kept.sum() == len(index):
                return CSR.of(self.numbers[kept].T, self.dtype)
            if (np.delete(place, self.at) >= 0).all():  # no level is dropped
                spans = place[self.spans - [0, 1]] + [0, 1]
                at, codes = place[self.at[kept]], place[self.codes]
                return type(self)(self.numbers[kept], at, codes, spans)
        return self._csr.columns(index)

    def without_offsets(self, weight: Array) -> tuple[Self | CSR, Array]:
        """Subtract a typical value from columns whose mean would cancel their digits."""
        share = weight / weight.sum()
        mean, offset = self.tdot(share), np.zeros(self.shape[1], self.dtype)
        if np.delete(mean, self.at).max() > 1 - 1e-5:  # codes cannot take a level off
            return self._csr.without_offsets(weight)
        squares = np.einsum("ij,ij,j->i", self.numbers, self.numbers, share)
        far = mean[self.at] ** 2 > 0.999 * squares
        if not far.any():
            return self, offset
        offset[self.at] = far * self.numbers[:, share.argmax()]
        return self._with(self.numbers - offset[self.at, None], self.codes), offset

    @functools.cached_property
    def _csr(self) -> CSR:
        n, width = self.shape[0], len(self.at) + len(self.spans)
        order = np.argsort(np.concatenate([self.at, self.spans[:, 0]]))
        slots = np.argsort(order)
        values, index = np.ones((n, width), self.dtype), np.empty((n, width), np.int32)
        values[:, slots[: len(self.at)]] = self.numbers.T
        index[:, slots[: len(self.at)]] = self.at
        index[:, slots[len(self.at) :]] = self.codes
        kind = sparse.get_index_dtype(maxval=values.size)
        parts = values.ravel(), index.ravel(), width * np.arange(n + 1, dtype=kind)
        return CSR(sparse.csr_array(parts, self.shape))

    def __getattr__(self, name: str) -> Any:
        """What is seldom asked for is left to a copy in compressed rows."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._csr, name)
