"""A Hessian with some coordinates eliminated, kept up to date as they come and go.

With W the inverse of the Hessian H on the basis B, and N the rest, the tableau is

    [ −W        W·H_BN              ]
    [ H_NB·W    H_NN − H_NB·W·H_BN  ]

It maps changes of (the gradient on B, θ on N) to those of (−θ on B, the gradient on N).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from jaxlin.backend import Array

#: Runs an action on the parts of `range(count)`; in threads, if it is much work.
Share = Callable[[Callable[[slice], Any], int, float], None]

SINGULAR = 1e-11  # a column is dependent if so little of its square is left


def in_turn(action: Callable[[slice], Any], count: int, work: float) -> None:
    action(slice(0, count))


def _part(matrix: Array, rows: Array, columns: Array) -> Array:
    part = np.empty((len(rows), len(columns)))
    for start in range(0, len(rows), 64):  # so that the temporary stays in cache
        span = slice(start, start + 64)
        matrix[rows[span]].take(columns, 1, part[span], "clip")
    return part


class Symmetric:
    """A symmetric matrix with room to grow."""

    def __init__(self, values: Array) -> None:
        self.values = self._room = values

    def put(self, slots: Array, rows: Array) -> None:
        """Replace some rows and columns. Longer rows enlarge the matrix."""
        old, size = len(self.values), rows.shape[1]
        if size > len(self._room):
            self._room = np.empty((size + min(size, 800),) * 2)
            self._room[:old, :old] = self.values
        self.values = self._room[:size, :size]
        self.values[slots] = rows
        for start in range(0, size, 32):  # strided writes are slow beyond the cache
            self.values[start : start + 32, slots] = rows[:, start : start + 32].T


class _Factored:
    """The tableau through a Cholesky factor: quick to make, but slow to read."""

    def __init__(self, gram: Array, ridge: Array, wanted: Array) -> None:
        self.gram, self.ridge, self.reads = gram, ridge, 0
        base = wanted.nonzero()[0]
        block = self._block(base)
        diagonal = block.diagonal().copy()
        factor, failed = lapack.dpotrf(block.T, lower=1, clean=0, overwrite_a=1)
        if failed or (factor.diagonal() ** 2 <= 100 * SINGULAR * diagonal).any():
            root = np.sqrt(diagonal + (diagonal <= 0))
            unit = self._block(base) / root / root[:, None]
            factor, order, rank, _ = lapack.dpstrf(unit.T, 1e-7, lower=1)
            order = order[:rank] - 1
            factor = np.asfortranarray(factor[:rank, :rank] * root[order, None])
            base = base[order]
        self.basic = np.zeros(len(gram), bool)
        self.basic[base] = True
        self.base, self.rest, self.factor = base, (~self.basic).nonzero()[0], factor
        self.edge = _part(gram, base, self.rest)

    def _block(self, index: Array) -> Array:
        block = _part(self.gram, index, index)
        block.ravel()[:: len(index) + 1] += self.ridge[index]
        return block

    def _through(self, side: Array, result: Array) -> Array:
        self.reads += 1
        if len(side):
            half = blas.dtrsv(self.factor, side, lower=1)
            result[self.base] = x = blas.dtrsv(self.factor, half, lower=1, trans=1)
            result[self.rest] -= x @ self.edge
        return result

    def times(self, v: Array) -> Array:
        return self._through(-v[self.base], np.zeros(len(v)))

    def column(self, k: int) -> Array:
        if self.basic[k]:
            return self._through(-1.0 * (self.base == k), np.zeros(len(self.gram)))
        own = self.gram[k].copy()
        own[k] += self.ridge[k]
        return self._through(own[self.base], own)

    def written_out(self) -> Array:
        base, rest, size = self.base, self.rest, len(self.base)
        inverse = np.zeros((0, 0))
        if size:
            inverse = np.tril(lapack.dpotri(self.factor, lower=1)[0])
            inverse += np.tril(inverse, -1).T
        whole, side = np.empty(self.gram.shape), inverse @ self.edge
        whole[:size, :size], whole[:size, size:] = -inverse, side
        whole[size:, :size] = side.T
        whole[size:, size:] = self._block(rest) - self.edge.T @ side
        order = np.argsort(np.concatenate([base, rest]))
        return _part(whole, order, order)


class Tableau:
    """For the Hessian `gram + diag(ridge)`, on an independent part of `wanted`.

    A pivot is a change of rank one. Those are collected, and applied as one product.
    """

    def __init__(
        self, gram: Array, ridge: Array, wanted: Array, share: Share = in_turn
    ) -> None:
        self.ridge, self._share = ridge, share
        self._old: _Factored | Symmetric = _Factored(gram, ridge, wanted)
        self.basic = self._old.basic.copy()
        self._clear()

    def _clear(self) -> None:
        size = len(self.basic)
        self._vectors = np.empty((24 + size // 8, size))
        self._factors = np.empty(len(self._vectors))
        self._count = 0
        # A pivot replaces its own row and column, which subtracting would only blur.
        self._intact = np.ones(size)

    @property
    def extensible(self) -> bool:
        return isinstance(self._old, Symmetric)

    def times(self, v: Array) -> Array:
        """The product with a vector that is zero outside the basis."""
        old, count = self._old, self._count
        seen = v * self._intact if count else v
        result = old.values @ seen if isinstance(old, Symmetric) else old.times(seen)
        if count:
            vectors = self._vectors[:count]
            result *= self._intact
            result -= (vectors.dot(v) * self._factors[:count]).dot(vectors)
        return result

    def column(self, k: int) -> Array:
        if (
            isinstance(self._old, _Factored)
            and self._old.reads > 12 + len(self.basic) // 10
        ):
            self._old = Symmetric(self._old.written_out())
        old, vectors = self._old, self._vectors[: self._count]
        change = (vectors[:, k] * self._factors[: self._count]).dot(vectors)
        if not self._intact[k]:
            return -change
        own = old.values[k] if isinstance(old, Symmetric) else old.column(k)
        return own * self._intact - change

    def pivot(self, k: int, column: Array) -> Array:
        """Move `k` into or out of the basis. Returns minus its column after that."""
        if self._count == len(self._vectors):
            self._flush()
        count, leaving = self._count, self.basic[k]
        self._vectors[:count, k] = self._intact[k] = 0
        vector = self._vectors[count]
        vector[:] = column
        vector[k] = 1 if leaving else -1
        self._factors[count] = factor = 1 / column[k]
        self._count, self.basic[k] = count + 1, not leaving
        return vector * factor if leaving else None

    def _flush(self) -> Symmetric:
        if isinstance(self._old, _Factored):
            self._old = Symmetric(self._old.written_out())
        values, vectors = self._old.values, self._vectors[: self._count]
        scaled = vectors * self._factors[: self._count, None]
        replaced = (self._intact == 0).nonzero()[0]

        def update(span: slice) -> None:
            for start in range(span.start, span.stop, 256):
                part = slice(start, min(start + 256, span.stop))
                values[part, replaced] = 0
                values[part] -= scaled[:, part].T @ vectors

        if self._count:
            values[replaced] = 0
            self._share(update, len(values), len(values) * vectors.size)
        self._count, self._intact[:] = 0, 1
        return self._old

    def exchange(self, slots: Array, rows: Array, ridge: Array) -> None:
        """Put new coordinates, with these `rows` of the Gram matrix, outside the basis."""
        matrix, base = self._flush(), self.basic.nonzero()[0]
        old, size = len(self.basic), rows.shape[1]
        edge, new = rows.take(base, 1), rows.copy()
        new[:, base] = 0

        def eliminate(span: slice) -> None:
            new[:, span] -= edge @ matrix.values[base, span]

        self._share(eliminate, old, old * edge.size)
        own = rows.take(slots, 1) + np.diag(ridge[slots])
        new[:, slots] = own - new.take(base, 1) @ edge.T
        matrix.put(slots, new)
        self.ridge = ridge
        if size > old:
            self.basic = np.append(self.basic, np.zeros(size - old, bool))
            self._clear()
