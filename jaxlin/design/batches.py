"""A matrix laid out so that a compiled loop can read any few of its rows."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, Frozen, namespace, static
from jaxlin.design import products

# On a CPU and on an accelerator: the entries that are read in the time it takes to start
# a step, and the fewest steps to which an epoch is cut to save that time.
_STARTUP = 2**15, 2**22
_FEWEST_STEPS = 512, 128


def power_of_two(least: float) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()


class _DenseBatch(NamedTuple):
    values: Array
    shift: Array = None

    def dot(self, w: Array) -> Array:
        return products.dot(self.values, self.shift, w)

    def tdot(self, r: Array) -> Array:
        return products.tdot(self.values, self.shift, r)


class DenseRows(Frozen):
    """`values − shift`."""

    values: Array
    shift: Array
    accelerated: bool = static(default=False)

    #: Whether a batch can read and change just its own columns' coefficients.
    scatters: ClassVar[bool] = False

    @property
    def by_columns(self) -> bool:
        """Whether scattered rows are slow to read, on the host."""
        return self.values.flags.fnc

    def gather(self, index: Array, out: Array) -> None:
        """On the host, copy the `values` at `index` to the top of `out`."""
        if self.values.flags.c_contiguous and self.values.dtype == out.dtype:
            self.values.take(index, 0, out[: len(index)], "clip")
        else:
            out[: len(index)] = self.values[index]

    def take(self, index: Array, live: Array) -> _DenseBatch:
        """The rows at `index`. Those that are not `live` may come back as anything."""
        rows = self.values.at[index].get(mode="clip")
        return _DenseBatch(rows.astype(self.shift.dtype) - self.shift)

    def norms(self, metric: Array) -> Array:
        """Each row's squared length, with a factor on each column's square."""
        centred = self.values - self.shift
        centred *= centred
        if namespace(centred) is jnp:  # XLA would write the squares out for a product
            return (centred * metric).sum(axis=1)
        return centred.dot(metric)

    def least_batch(self, n_rows: int) -> int:
        """The fewest rows that are worth a step's fixed cost."""
        worth = _STARTUP[self.accelerated] / len(self.shift)
        return power_of_two(min(worth, n_rows / _FEWEST_STEPS[self.accelerated]))


class BorrowedRows(DenseRows):
    """Most rows lie end to end in `values`, a run of the caller's own memory.

    The run lacks the first `skipped` entries. It serves the rows from `first` on, as far
    as it has room; the others are in `rest`.
    """

    rest: Array = None
    skipped: Array = None
    first: int = static(default=1)

    def take(self, index: Array, live: Array) -> _DenseBatch:
        p = len(self.shift)
        end = len(self.values) // p
        starts = index.astype(self.skipped.dtype) * p - self.skipped
        rows = jax.vmap(lambda start: jax.lax.dynamic_slice(self.values, [start], [p]))
        early, late = index < self.first, index >= end
        place = early * index + late * (index - end + self.first)
        others = self.rest.at[place].get(mode="clip")
        values = jnp.where((early | late)[:, None], others, rows(starts))
        # With a shift, products multiply and sum, which XLA runs faster.
        nothing = jnp.zeros_like(self.shift)
        return _DenseBatch(values.astype(self.shift.dtype) - self.shift, nothing)


class SparseRows(Frozen):
    """Rows cut into tiles of one width, less `shift`."""

    values: Array  # (tiles, width)
    index: Array  # (tiles, width)
    pointer: Array  # where each row's tiles start, and where the last row's end
    shift: Array
    per_row: int = static()  # about how many tiles a row has

    accelerated: ClassVar[bool] = False
    scatters: ClassVar[bool] = True

    def counts(self) -> Array:
        """On the host, how many entries each column has."""
        p = len(self.shift)
        return np.bincount(self.index.ravel(), minlength=p)[:p]

    def take(self, index: Array, live: Array) -> "_SparseBatch":
        first, last = self.pointer[index], self.pointer[index + 1]
        ends = jnp.cumsum(live * (last - first))
        batch = _SparseBatch(self, ends, last - ends)
        return batch.replace(first=jax.lax.optimization_barrier(batch.window(0)))

    def norms(self, metric: Array) -> Array:
        xp = namespace(self.values, metric)
        factor, shift = (
            xp.take(a, self.index, mode="clip") for a in (metric, self.shift)
        )
        tiles = (self.values * (self.values - 2 * shift) * factor).sum(axis=1)
        running = xp.concatenate([xp.zeros(1, tiles.dtype), xp.cumsum(tiles)])
        return xp.maximum(xp.diff(running[self.pointer]) + self.shift**2 @ metric, 0)

    def least_batch(self, n_rows: int) -> int:
        entries = self.per_row * self.values.shape[1]
        started = min(_STARTUP[0] / entries, n_rows / _FEWEST_STEPS[1])
        # Every step also touches all the coefficients.
        return power_of_two(
            max(started, min(2 * len(self.shift) / entries, n_rows / 12))
        )


type Rows = DenseRows | SparseRows


class _SparseBatch(Frozen):
    """Its tiles are read a window at a time, so a long row costs only its length."""

    rows: SparseRows
    ends: Array  # the batch's running count of tiles
    jump: Array  # from a tile's place in the batch to its place in `rows`
    first: Any = None  # window: most batches need no other, and both products read it

    def window(self, k: Array) -> tuple[Array, Array, Array]:
        """Each tile's row in the batch, its values and their columns."""
        rows, size = self.rows, len(self.ends) * self.rows.per_row
        place = k * size + jnp.arange(size, dtype=self.ends.dtype)
        starts = jnp.maximum(self.ends[:-1] - k * size, 0)
        owner = jnp.zeros_like(place).at[starts].add(1, mode="drop").cumsum()
        tile = place + self.jump[owner]
        values, index = (a.at[tile].get(mode="clip") for a in (rows.values, rows.index))
        return owner, jnp.where((place < self.ends[-1])[:, None], values, 0), index

    def _fold(self, add: Callable[..., Array], total: Array) -> Array:
        count = -(-self.ends[-1] // len(self.first[0]))
        return jax.lax.fori_loop(
            1,
            count,
            lambda k, total: add(total, *self.window(k)),
            add(total, *self.first),
        )

    def lanes_dot(self, w: Array) -> Array:
        """The uncentred rows times `w`, which has any further axis last."""

        def add(z: Array, owner: Array, values: Array, index: Array) -> Array:
            # Written out by column, this gathers three times as fast as a reduction.
            pairs = zip(values.T, index.T, strict=True)
            terms = (_across(v, w) * w.at[i].get(mode="clip") for v, i in pairs)
            return z.at[owner].add(sum(terms))

        return self._fold(add, jnp.zeros((len(self.ends), *w.shape[1:]), w.dtype))

    def lanes_add(self, w: Array, r: Array, metric: Array = None) -> Array:
        """`w` plus the transposed product with `r`, times a factor on each column."""

        def add(w: Array, owner: Array, values: Array, index: Array) -> Array:
            if metric is not None:
                values = values * metric.at[index].get(mode="clip")
            return w.at[index].add(_across(values, w) * r[owner][:, None], mode="drop")

        return self._fold(add, w)

    def dot(self, w: Array) -> Array:
        if w.ndim > 1:
            return jax.vmap(self.dot)(w)
        return self.lanes_dot(w) - w @ self.rows.shift

    def tdot(self, r: Array) -> Array:
        if r.ndim > 1:
            return jax.vmap(self.tdot)(r)
        return self.lanes_add(-r.sum() * self.rows.shift, r)


def _across(values: Array, w: Array) -> Array:
    return values if w.ndim == 1 else values[..., None]
