"""A large host array, read in place by blocks of rows.

It may have any numeric type and memory order, or be a `numpy.memmap`; it is never copied.
"""

import mmap
import threading
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from jaxlin.backend import Array, static
from jaxlin.design.batches import DenseRows, Rows
from jaxlin.design.dense import Dense, is_mild
from jaxlin.design.finite import require_finite
from jaxlin.design.matrix import EVERY, Matrix
from jaxlin.design.resident import Resident
from jaxlin.design.sampling import draw_rows
from jaxlin.devices import full_precision, native
from jaxlin.progress import rows_read
from jaxlin.threads import add_up, for_each, in_shares

SMALL = 2**18  # entries: up to this, threads and blocks cost more than they save
_CACHED = 2**16  # entries in a block that is written and then read again
_REREAD = 2**20  # entries in a block that BLAS reads in place
_STREAMED = 2**24  # entries in a block that is sent to a device
_LOADABLE = 2**23  # entries: a mapped file up to this size may be copied like any array


class Blocks(Matrix):
    """`values[index][:, chosen] − shift`. Each block is a `Dense`.

    Blocks go to `device` for Gram matrices only: sending one takes longer than the host
    needs for any product with a vector.
    """

    values: Array
    shift: Array
    index: Array = None
    mild: bool = static(default=True)  # products may correct for the shift afterwards
    device: Any = static(default=None)
    chosen: Array = None

    blocked = True
    traced = False

    @property
    def shape(self) -> tuple[int, int]:
        rows = self.values if self.index is None else self.index
        return len(rows), len(self.shift)

    @property
    def dtype(self) -> Any:
        return self.shift.dtype

    @property
    def streamed(self) -> bool:
        owner = self.values
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, mmap.mmap) and self.values.size > _LOADABLE

    def raw(self, span: Any) -> Array:
        rows = span if self.index is None else self.index[span]
        if self.chosen is None:
            return self.values[rows]
        return self.values[
            rows if isinstance(rows, slice) else rows[:, None], self.chosen
        ]

    @property
    def accelerated(self) -> bool:
        return self.device is not None

    def astype(self, dtype: Any) -> Self:
        return self.replace(shift=self.shift.astype(dtype))

    def shifted(self, shift: Array) -> Self:
        return self.replace(shift=(self.shift + shift).astype(self.dtype))

    def centred_at(self, shift: Array, weight: Array) -> Self:
        return self.shifted(shift).replace(mild=False)

    def toarray(self) -> Array:
        return self.piece(EVERY, EVERY, self.dtype)

    def piece(self, rows: Any, columns: Any = EVERY, dtype: Any = float) -> Array:
        values = self.raw(rows)[:, columns]
        return np.subtract(
            values, self.shift[columns], out=np.empty_like(values, dtype)
        )

    def some_columns(self, index: Array) -> Callable[[slice], Array]:
        if self.index is not None or self.chosen is not None:
            return super().some_columns(index)

        def read(span: slice) -> Array:
            block = self.values.T[index[span]].astype(float, copy=False)
            block -= self.shift[index[span], None]
            return block

        return read

    def require_finite(self) -> None:
        require_finite(self.values, "X")

    def batches(self) -> Rows:
        return DenseRows(self.raw(EVERY), self.shift)

    def row_squares(self, step: Array, metric: Array) -> Array:
        squares, shift = np.empty(self.shape[0]), (self.shift + step).astype(self.dtype)

        def fill(span: slice) -> None:
            squares[span] = DenseRows(self.raw(span), shift).norms(
                metric.astype(self.dtype)
            )

        for_each(fill, len(squares), self._height(_CACHED, 4))
        return squares

    def _block(self, span: slice) -> Dense:
        return Dense(self.raw(span), self.shift)

    def _height(self, entries: int, least: int = 8) -> int:
        if self.values.flags.fnc:
            least = max(least, 256)  # shorter runs down a column waste cache lines
        return max(least, entries // self.shape[1])

    @property
    def _direct(self) -> bool:
        """Whether BLAS can read the values as they are."""
        values, plain = self.values, self.index is None and self.chosen is None
        unit_stride = values.itemsize in values.strides and min(values.strides) > 0
        return self.mild and plain and values.dtype == self.dtype and unit_stride

    def centred(self, weight: Array) -> tuple[Self, Array]:
        count = int(np.clip(SMALL // 4 // self.shape[1], 16, 1000))
        sample = Dense(
            self.raw(draw_rows(weight, self.shape[0], count)).astype(self.dtype)
        )
        even = np.full(count, 1 / count, self.dtype)
        sample, shift = sample.centred(even)
        mild = is_mild(shift, sample.squares(even))
        return self.replace(shift=shift, mild=mild), shift - self.shift

    def dot(self, w: Array) -> Array:
        w = w.astype(self.dtype, copy=False)
        z = np.zeros((*w.shape[:-1], self.shape[0]), self.dtype)
        if not w.any():
            return z
        direct, level = self._direct, (w @ self.shift)[..., None]

        def fill(span: slice) -> None:
            if direct:
                np.subtract(Dense(self.values[span]).dot(w), level, out=z[..., span])
            else:
                z[..., span] = self._block(span).dot(w)

        height = self._height(_REREAD if direct else _CACHED, 64 if w.ndim > 1 else 8)
        height = min(height, _CACHED * 2 * w.shape[-1] // w.size + 8)
        for_each(fill, self.shape[0], height)
        return z

    def tdot(self, r: Array) -> Array:
        n, p = self.shape
        if not self._direct:
            return add_up(
                lambda s: self._block(s).tdot(r[..., s]),
                n,
                self._height(_CACHED),
            )
        wide = n <= p and self.dtype == np.float64 and not self.streamed
        if wide and (r.ndim > 1 or self.values.flags.fnc):
            # Shared out by columns, there are no large partial results to add up.
            r, sums = r.astype(self.dtype), np.empty((*r.shape[:-1], p), self.dtype)
            in_shares(
                lambda s: np.matmul(r, self.values[:, s], out=sums[..., s]),
                p,
                (r.size + 10 * n) * p,  # a read costs ten multiplications
            )
        else:
            height = self._height(_REREAD if self.dtype == np.float64 else SMALL, 500)
            sums = add_up(lambda s: Dense(self.values[s]).tdot(r[..., s]), n, height)
        return sums - r.sum(axis=-1, keepdims=True) * self.shift

    def squares(self, weight: Array) -> Array:
        return add_up(
            lambda s: self._block(s).squares(weight[..., s]),
            self.shape[0],
            self._height(_CACHED, 4),
        )

    def gram(self, weight: Array, ones: bool, extra: Array = None) -> Array:
        def term(span: slice, block: Dense) -> Array:
            share = weight if weight.ndim == 0 else weight[span]
            return block.gram(share, ones, None if extra is None else extra[:, span])

        n, p = self.shape
        # The rows that fill no block stay on the host, since each height would compile.
        full = max(_STREAMED // p, 8)
        sent = 0 if self.device is None else n - n % full
        # Tall blocks suit BLAS, but Ctrl-C has to wait for one.
        height = self._height(_CACHED, min(max(1000, p), 1700))
        height = min(height, -(-n // 2)) if n * p * p > 3e7 else height

        def on_host(span: slice) -> Array:
            span = slice(sent + span.start, sent + span.stop)
            return term(span, self._block(span))

        gram = add_up(on_host, n - sent, height)
        for start in range(0, sent, full):
            span = slice(start, start + full)
            with full_precision():
                block = jax.device_put(native(self.raw(span)), self.device)
                gram = gram + term(span, Resident(block, self.shift))
            if (report := rows_read.get()) is not None:
                report(full)
        return gram

    def by_blocks(
        self, work: Callable[[slice], Any], outputs: int
    ) -> tuple[Array, Any]:
        n, lock = self.shape[0], threading.Lock()
        joined: list[Any] = []

        def term(span: slice) -> Array:
            sums, rows = work(span)
            leaves, tree = jax.tree.flatten(rows)
            with lock:
                if not joined:
                    wholes = [np.empty((*a.shape[:-1], n), a.dtype) for a in leaves]
                    joined.extend([wholes, tree])
            for whole, part in zip(joined[0], leaves, strict=True):
                whole[..., span] = part
            return sums

        height = self._height(_REREAD if self._direct else SMALL, 64)
        sums = add_up(
            term,
            n,
            min(height, _CACHED // 2 // outputs + 256),
        )
        return sums, joined[1].unflatten(joined[0])

    def rows(self, index: Array) -> Matrix:
        if isinstance(index, slice) and not self._direct:
            count = len(range(*index.indices(self.shape[0])))
            if count * self.shape[1] <= SMALL:  # converted once, for several products
                return Dense(np.subtract(self.raw(index), self.shift, dtype=self.dtype))
        if self.index is not None:
            return self.replace(index=self.index[index])
        if isinstance(index, slice):
            return self.replace(values=self.values[index])
        return self.replace(index=index)

    def gathered(self, index: Array) -> Matrix:
        if self.streamed and len(index) * self.shape[1] > _LOADABLE // 8:
            return self.rows(index)
        return host_matrix(self.piece(index, EVERY, self.dtype), self.dtype)

    def columns(self, index: Array) -> Matrix:
        shift = self.shift[index]
        if (
            self.shape[0] * len(index) > min(self.entries // 16, 2**27)
            and self.streamed
        ):
            chosen = index if self.chosen is None else self.chosen[index]
            return self.replace(chosen=chosen, shift=shift)
        picked = np.empty((self.shape[0], len(index)), self.dtype)

        def fill(span: slice) -> None:
            np.subtract(self.raw(span)[:, index], shift, out=picked[span])

        for_each(fill, self.shape[0], max(16, _CACHED // len(index)))
        return host_matrix(picked, self.dtype)


def host_matrix(values: Array, dtype: Any) -> Dense | Blocks:
    if values.size <= SMALL:
        return Dense(np.asarray(values, dtype))
    return Blocks(np.asarray(values), np.zeros(values.shape[1], dtype))
