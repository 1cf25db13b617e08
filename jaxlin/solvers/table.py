"""A problem's rows, from which the stochastic solvers draw their batches."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlin.backend import Array, Frozen, static
from jaxlin.design import Design
from jaxlin.design.batches import Rows, power_of_two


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

    def batch(self, order: Array, start: Array, count: Array) -> Batch:
        """The `count` rows that `order` lists from `start` on."""
        places = jnp.arange(self.capacity, dtype="int32")
        index, live = order.at[start + places].get(mode="clip"), places < count

        def pick(array: Array) -> Array:
            return None if array is None else jnp.take(array, index, -1, mode="clip")

        design = Design(self.rows.take(index, live), self.intercept, self.outputs)  # type: ignore[arg-type]
        notes = jnp.where(live, pick(self.notes), 0)
        return Batch(design, index, pick(self.y), pick(self.offset), notes)


def capacity_for(rows: Rows, n_rows: int) -> int:
    """The default batch. It depends on shapes alone, so values never cause a compilation."""
    usual = 16 if n_rows <= 2**12 else 32 if n_rows <= 2**15 else 128
    return max(usual, min(rows.least_batch(), power_of_two(n_rows) // 32))
