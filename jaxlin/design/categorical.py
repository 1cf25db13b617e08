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
    A level that `columns` has dropped gets a spare column, after the last.
    """

    def __init__(self, numbers: Array, at: Array, codes: Array, spans: Array) -> None:
        self.numbers, self.at, self.codes, self.spans = numbers, at, codes, spans
        self.shape = len(codes), len(at) + int(np.diff(spans).sum())
        self.dtype, self.entries = numbers.dtype, numbers.size + codes.size
        self._height = max(_BLOCK, 8 * self.shape[1]) // (len(at) + len(spans) + 1) + 1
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
            shape = len(codes), self.shape[1] + len(self.spans)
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
        spare = np.zeros((len(self.spans), *w.shape[:-1]), self.dtype)
        slopes, levels = w[..., self.at], np.concatenate([w.T, spare])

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
            return sums[: self.shape[1]].T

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
        counts = np.diff(self.spans)
        own = np.subtract(self.codes.T, self.spans[:, :1], order="C", dtype=np.int32)
        own, cells = np.minimum(own, counts, out=own), np.empty(n, np.intp)
        spans = [slice(*span) for span in self.spans]
        for a, rows in enumerate(spans):
            totals = np.bincount(own[a], weight, counts[a, 0] + 1)
            np.fill_diagonal(gram[rows, rows], totals[:-1])
            for b, columns in enumerate(spans[:a]):  # two meet in their cross table
                height, width = counts[[a, b], 0] + 1
                np.add(np.multiply(own[a], width, out=cells), own[b], out=cells)
                sums = np.bincount(cells, weight, height * width)
                table = sums.reshape(height, width)[:-1, :-1]
                gram[rows, columns], gram[columns, rows] = table, table.T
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
        index = np.asarray(index)
        if (np.diff(index) <= 0).any():
            return self._csr.columns(index)
        spans, kept = np.searchsorted(index, self.spans), np.isin(self.at, index)
        (live,) = np.nonzero(spans[:, 1] > spans[:, 0])
        place = np.empty(self.shape[1] + len(spans), np.int32)
        for spare, a in enumerate(live, len(index)):
            place[slice(*self.spans[a])] = place[self.shape[1] + a] = spare
        place[index] = np.arange(len(index))
        codes = np.empty((self.shape[0], len(live)), np.int32)

        def fill(span: slice) -> None:
            codes[span] = place[self.codes[span][:, live]]

        for_each(fill, len(codes), self._height)
        numbers = self.numbers if kept.all() else self.numbers[kept]
        return type(self)(numbers, place[self.at[kept]], codes, spans[live])

    def without_offsets(self, weight: Array) -> tuple[Self | CSR, Array]:
        """Subtract a typical value from columns whose mean would cancel their digits."""
        share = weight / weight.sum()
        mean, offset = self.tdot(share), np.zeros(self.shape[1], self.dtype)
        if (
            np.delete(mean, self.at).max(initial=0) > 1 - 1e-5
        ):  # codes cannot take a level off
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
        whole = sparse.csr_array(parts, (n, self.shape[1] + len(self.spans)))
        whole.resize(self.shape)
        return CSR(whole)

    def __getattr__(self, name: str) -> Any:
        """What is seldom asked for is left to a copy in compressed rows."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._csr, name)
