"""A problem's rows, from which the stochastic solvers draw their batches."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, Frozen, static
from jaxlin.design import Design
from jaxlin.design.batches import Rows
from jaxlin.design.shards import EVERYWHERE, Shards


class Batch(NamedTuple):
    design: Design
    index: Array
    y: Array
    offset: Array
    notes: Array  # zero for the rows that only fill the batch up

    def predict(self, theta: Array) -> Array:
        z = self.design.dot(theta)
        return z if self.offset is None else z + self.offset


class Table(Frozen):
    """Row-sized arrays run along their last axis, and may be padded past the rows."""

    rows: Rows
    y: Array
    offset: Array
    notes: Array  # (kinds, rows): weights, and whatever else a solver keeps by row
    intercept: bool = static()
    outputs: int | None = static()
    capacity: int = static()  # the most rows in a batch
    shards: Shards = static(default=Shards())
    target: Array = None  # which of several rows of `y` and `offset` to read

    def batch(self, order: Array, start: Array, count: Array) -> Batch:
        """The `count` rows that `order` lists from `start` on.

        A device gets only its own among them, so its sums need `shards.total`.
        """
        size = min(self.capacity, len(order))
        first = jnp.minimum(start, len(order) - size)
        places = jnp.arange(size, dtype="int32") + (first - start)
        index = jax.lax.dynamic_slice(order, [first], [size])
        live = (places >= 0) & (places < count)
        index, live = self.shards.own(index, live, self.y.shape[-1])

        def pick(array: Array) -> Array:
            if array is None:
                return None
            lane = ... if self.target is None or array.ndim == 1 else self.target
            return array.at[lane, index].get(mode="clip")

        design = Design(self.rows.take(index, live), self.intercept, self.outputs)  # type: ignore[arg-type]
        notes = jnp.where(live, jnp.take(self.notes, index, -1, mode="clip"), 0)
        return Batch(design, index, pick(self.y), pick(self.offset), notes)

    def layout(self) -> Self:
        """How its arrays are split, for `shards.map`."""
        y, offset, notes = self.shards.along_last((self.y, self.offset, self.notes))
        rows = self.rows.replace(values=self.shards.along(0), shift=EVERYWHERE)
        return self.replace(rows=rows, y=y, offset=offset, notes=notes)


def usual_batch(n_rows: int) -> int:
    """The default batch where a step has little fixed cost."""
    return 16 if n_rows <= 2**12 else 32 if n_rows <= 2**15 else 128


def least_batch(rows: Rows, n_rows: int) -> int:
    """The rows that a step's fixed cost calls for, if more than usual; otherwise one."""
    least = rows.least_batch(n_rows)
    return least if least > usual_batch(n_rows) else 1


def capacity_for(rows: Rows, n_rows: int) -> int:
    """The default batch. It depends on shapes alone, so values never cause a compilation."""
    return max(usual_batch(n_rows), least_batch(rows, n_rows))
