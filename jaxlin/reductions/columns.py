"""A changing set of a host matrix's columns, each gathered once."""

import math

import numpy as np

from jaxlin.backend import Array
from jaxlin.linalg.tableau import Symmetric
from jaxlin.linalg.tiled_gram import tiled_gram
from jaxlin.problem.data import Data
from jaxlin.threads import for_each, in_shares

_CACHED = 2**16  # entries in a block that is gathered and then read again
_RESERVED = 4_000_000  # entries; memory costs nothing until it is written to
_BY_SLOT = "index", "means", "diagonal", "values", "_unit", "_in_gram", "_in_unit"


def _resized(array: Array, size: int, most: int) -> Array:
    """`array` with `size` rows. It is a view of a longer one, to make growing cheap."""
    room = array if array.base is None else array.base
    if size > len(room):
        length = max(3 * size, _RESERVED // math.prod(array.shape[1:]))
        room = np.empty((min(length, most), *array.shape[1:]), array.dtype)
        room[: len(array)] = array
    return room[:size]


class Columns:
    """Each slot of `values` holds a column, centred and times the root of the weights.

    Centring is exact, which takes the intercept out of the problem. The set serves as
    the Hessian of a `Quadratic`.
    """

    def __init__(self, data: Data) -> None:
        self.data, self.eps = data, data.design.eps
        self.root = np.sqrt(data.shares, dtype=float)
        self.index, self.means, self.diagonal = (
            np.zeros(0, int),
            np.zeros(0),
            np.zeros(0),
        )
        self.values = np.empty((0, len(self.root)))
        self._unit = np.empty(self.values.shape, np.float32)
        self._gram = Symmetric(np.zeros((0, 0)))
        self._in_gram, self._in_unit = np.zeros(0, bool), np.zeros(0, bool)

    def _resize(self, size: int) -> None:
        for name in _BY_SLOT:
            array = _resized(getattr(self, name), size, self.data.matrix.shape[1])
            setattr(self, name, array)

    def keep(self, mask: Array) -> Array:
        """Drop the other slots. Returns where each that remains has come from."""
        size = int(mask.sum())
        gaps, last = (~mask[:size]).nonzero()[0], size + mask[size:].nonzero()[0]
        source = np.arange(len(mask))
        for array in (source, self.index, self.means, self.diagonal, self.values):
            array[gaps] = array[last]
        self._in_gram[:] = self._in_unit[gaps] = False
        self._resize(size)
        return source[:size]

    def put(self, slots: Array, index: Array, rounded: bool = False) -> None:
        """Gather the columns at `index` into `slots`, which may lengthen the set."""
        self._resize(max(len(self.index), int(slots.max(initial=-1)) + 1))
        self.index[slots] = index
        self._in_gram[slots] = self._in_unit[slots] = False
        shares = self.root**2 / (self.root @ self.root)
        even, read = (
            self.data.weight is None,
            self.data.design.matrix.some_columns(index),
        )

        def gather(span: slice) -> None:
            block = read(span)
            at, means = slots[span], block.dot(shares) * self.data.intercept
            block -= means[:, None]
            block *= self.root[0] if even else self.root
            self.values[at], self.means[at] = block, means
            self.diagonal[at] = np.vecdot(block, block)
            if rounded:  # now, while it is in cache
                self._round(at, block)

        for_each(gather, len(index), max(8, _CACHED // len(shares)))

    def dot(self, v: Array) -> Array:
        return v.dot(self.values).dot(self.values.T)

    def products(self, slots: Array) -> Array:
        """Some rows of the Gram matrix."""
        size, some = len(self.index), self.values[slots]
        rows = np.empty((len(slots), size))

        def multiply(span: slice) -> None:
            np.matmul(some, self.values[span].T, out=rows[:, span])

        in_shares(multiply, size, size * some.size)
        return rows

    @property
    def matrix(self) -> Array:
        """The Gram matrix."""
        stale = (~self._in_gram).nonzero()[0]
        if 2 * len(stale) >= len(self.index):
            tall = self.values.T
            self._gram = Symmetric(
                tiled_gram(lambda i, j: tall[i, j], tall.shape, float)
            )
        elif len(stale):
            self._gram.put(stale, self.products(stale))
        self._in_gram[:] = True
        return self._gram.values

    def rounded(self) -> "Rounded":
        stale = (~self._in_unit).nonzero()[0]

        def fill(span: slice) -> None:
            self._round(stale[span], self.values[stale[span]])

        for_each(fill, len(stale), max(8, _CACHED // len(self.root)))
        return Rounded(self._unit, np.sqrt(self.diagonal))

    def _round(self, slots: Array, block: Array) -> None:
        squares = self.diagonal[slots, None]
        block *= (squares + (squares == 0)) ** -0.5
        self._unit[slots], self._in_unit[slots] = block, True


class Rounded:
    """The same Hessian through unit columns in float32, for rough work."""

    eps = float(np.finfo(np.float32).eps)

    def __init__(self, unit: Array, norms: Array) -> None:
        self.unit, self.norms, self.diagonal = unit, norms, norms**2

    def dot(self, v: Array) -> Array:
        scaled = (v * self.norms).astype(np.float32)
        return self.unit.dot(scaled.dot(self.unit)) * self.norms
