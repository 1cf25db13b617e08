"""A problem's rows, from which the stochastic solvers draw their batches."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, Frozen, namespace, static
from jaxlin.design import Design, Matrix, staging
from jaxlin.design.batches import Rows
from jaxlin.design.shards import EVERYWHERE, Shards
from jaxlin.problem.problem import Problem

_WORK_PER_CALL = 2**26  # roughly, numbers read
_STEP_OVERHEAD = 2000  # in the same unit
_ACCELERATED_STEPS = 2**12  # in a call: there, any step takes much the same time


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
    shards: Shards = static()
    lazy: bool = static(default=False)  # a step touches only its batch's columns
    target: Array = None  # which of several rows of `y` and `offset` to read

    @classmethod
    def of(cls, problem: Problem, rows: Rows, notes: Array, capacity: int) -> Self:
        design, shards = problem.design, Shards.of(rows.values)
        shape = design.intercept, design.outputs, capacity, shards
        return cls(rows, problem.y, problem.offset, notes, *shape)

    def with_rows(self, rows: Rows, length: int, index: Array = None) -> Self:
        """For the host's `rows`, which are those at `index`, padded to `length`."""

        def place(array: Array) -> Array:
            picked = array if index is None else array.take(index, -1)
            return staging.padded(picked, length)

        y, offset, notes = jax.tree.map(place, (self.y, self.offset, self.notes))
        return self.replace(rows=rows, y=y, offset=offset, notes=notes)

    def staged(self) -> Self:
        """With the host's rows in JAX's hands. Any others are there already."""
        if namespace(self.rows.values) is not np:
            return self
        length = staging.bucket(self.y.shape[-1])
        return self.with_rows(staging.resident(self.rows, length), length)

    def step_cost(self, matrix: Matrix) -> int:
        """Roughly, the numbers that a step reads."""
        n, p = matrix.shape
        products = self.capacity * matrix.entries // n
        if self.lazy:  # and the lanes share the overhead
            return products + _STEP_OVERHEAD // 20
        products += 8 * p
        return products * (self.outputs or 1) + _STEP_OVERHEAD

    def steps_per_call(self, cost: int) -> int:
        """Few enough that Ctrl-C gets its turn."""
        if self.rows.accelerated:
            return _ACCELERATED_STEPS
        return max(1, _WORK_PER_CALL // cost)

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
            lane: Any = ... if self.target is None or array.ndim == 1 else self.target
            lane = lane[:, None] if np.ndim(lane) else lane
            return array.at[lane, index].get(mode="clip")

        design = Design(self.rows.take(index, live), self.intercept, self.outputs)  # type: ignore[arg-type]
        notes = jnp.where(live, jnp.take(self.notes, index, -1, mode="clip"), 0)
        return Batch(design, index, pick(self.y), pick(self.offset), notes)

    def layout(self) -> Self:
        """How its arrays are split, for `shards.map`."""
        y, offset, notes = self.shards.along_last((self.y, self.offset, self.notes))
        rows = self.rows.replace(values=self.shards.along(0), shift=EVERYWHERE)
        return self.replace(rows=rows, y=y, offset=offset, notes=notes)


def row_norms(design: Design, rows: Rows, metric: Array, drift: Array = 0.0) -> Array:
    """The design's squared row lengths, with a factor on each column's square."""
    p = len(rows.shift)
    if namespace(metric) is np:  # the storage's way needs no copy of the rows
        norms = design.matrix.row_squares(drift + np.zeros(p), metric[:p])
    else:
        norms = rows.norms(metric[:p].astype(rows.shift.dtype))
    return norms + metric[p : design.width].sum().astype(norms.dtype)


def lowered(tree: Any, dtype: Any) -> Any:
    """Its numbers in the precision of the steps. A trace's integers may be indices."""

    def lower(a: Array) -> Array:
        if namespace(a) is np:
            return np.asarray(a, dtype)
        return a.astype(dtype) if jnp.issubdtype(a.dtype, jnp.floating) else a

    return jax.tree.map(lower, tree)


def as_key(seed: Array) -> Array:
    """From an integer, or a PRNG key of either kind."""
    if jnp.issubdtype(jnp.asarray(seed).dtype, jax.dtypes.prng_key):
        return seed
    return jax.random.wrap_key_data(seed) if jnp.ndim(seed) else jax.random.key(seed)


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
