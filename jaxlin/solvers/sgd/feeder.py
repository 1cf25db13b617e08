"""Feed data to the compiled epoch, for several runs at once and a bounded time a call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.aligned import aligned_zeros
from jaxlin.backend import Array, bounded_jit, on_device
from jaxlin.design import SMALL, staging
from jaxlin.design.batches import SparseRows, power_of_two
from jaxlin.design.shards import EVERYWHERE
from jaxlin.progress import Tick
from jaxlin.solvers.minibatches import Table
from jaxlin.solvers.sgd.epoch import Descent, Iterate, Monitor, is_running

_EPOCHS_PER_CALL = 64
_WORK_PER_CALL = 2**26  # roughly, numbers read
_STEP_OVERHEAD = 2000  # in the same unit
_BRIEF_STEP = 2**15  # in the same unit: anything less is not worth threads
_ACCELERATED_STEPS = 2**12  # in a call: there, any step takes much the same time
_CHUNK = 2**19  # entries in a block of rows that the host gathers
_BUFFERS = 3


class Lanes(NamedTuple):
    """Runs that read the same batches, stacked."""

    descent: Descent
    target: Array
    iterate: Iterate


def _advance(
    table: Table, lanes: Lanes, orders: Array, controls: Array
) -> tuple[Iterate, Array, Array]:
    """Visit `first:last` of the rows' order up to `passes` times.

    Returns the iterates, the orders, and each pass's objectives.
    """
    given = table.layout(), EVERYWHERE, EVERYWHERE, EVERYWHERE
    return table.shards.map(_passes, given, EVERYWHERE)(table, lanes, orders, controls)


_advance_accelerated = bounded_jit(_advance, large=True)


def _passes(
    table: Table, lanes: Lanes, orders: Array, controls: Array
) -> tuple[Iterate, Array, Array]:
    first, last, stride, passes, closes = controls
    order, shuffle = orders

    def one(lane: Lanes, order: Array) -> Iterate:
        descent, target, old = lane
        own = table.replace(target=target)
        new = descent.visit(own, order, (first, last, stride), old)
        return new._replace(
            monitor=jnp.where(closes, descent.close(new).monitor, new.monitor)
        )

    def unless_stopped(lane: Lanes, order: Array) -> Iterate:
        going, new = is_running(lane.iterate, lane.descent), one(lane, order)
        return jax.tree.map(lambda a, b: jnp.where(going, a, b), new, lane.iterate)

    def epoch(state: tuple[Any, ...]) -> tuple[Any, ...]:
        iterate, order, curve, done = state
        # Applying one permutation over and over is far cheaper than drawing new ones.
        order = jnp.where(first == 0, order[shuffle], order)
        now = lanes._replace(iterate=iterate)
        if len(lanes.target) == 1:  # a batch of one would slow the products down
            iterate = one(jax.tree.map(lambda a: a[0], now), order)
            iterate = jax.tree.map(lambda a: a[None], iterate)
        else:
            iterate = jax.vmap(unless_stopped, (0, None))(now, order)
        return (
            iterate,
            order,
            curve.at[done].set(Monitor(*iterate.monitor.T).objective),
            done + 1,
        )

    def going(state: tuple[Any, ...]) -> Array:
        return (state[3] < passes) & is_running(state[0], lanes.descent).any()

    curve = jnp.zeros((_EPOCHS_PER_CALL, len(lanes.target)), lanes.iterate.theta.dtype)
    iterate, order, curve, _ = jax.lax.while_loop(
        going, epoch, (lanes.iterate, order, curve, 0)
    )
    return iterate, jnp.stack([order, shuffle]), curve


class Feeder:
    """Runs epochs over a table of arrays on the host, or on devices."""

    def __init__(
        self, table: Table, entries: int, seed: int | None, mapped: bool, real: Array
    ) -> None:
        """Without a `seed`, the rows keep their order. `mapped` rows lie in a file.

        Only the `real` rows are visited, if that mask is given.
        """
        self.table, self.seed, self.mapped = table, seed, mapped
        self.length = table.y.shape[-1]
        self.places = np.arange(self.length, dtype=np.int32)
        self.places = self.places if real is None else self.places[real]
        self.n_rows = len(self.places)
        rows, size = table.rows, len(table.rows.shift)
        self.step_cost = (
            table.capacity * entries // self.n_rows + 8 * size + _STEP_OVERHEAD
        )
        self.streams = False
        self.accelerated = staging.is_accelerated(rows.values)
        brief = self.step_cost < _BRIEF_STEP
        scatters = isinstance(rows, SparseRows) and entries > SMALL
        self.advance = (
            _advance_accelerated
            if self.accelerated
            else staging.compiled(_advance, brief, scatters)
        )
        if on_device(rows.values):
            return
        self.streams = mapped or staging.needs_huge_copy(rows)
        if self.streams:
            self.length = table.capacity * max(1, _CHUNK // (size * table.capacity))
        else:
            self.length = staging.bucket(self.length)
            self.table = self._with_rows(
                staging.resident(rows, self.length), slice(None)
            )

    def _with_rows(self, rows: Any, index: Any) -> Table:
        def place(array: Array) -> Array:
            if array is None:
                return None
            picked = array if isinstance(index, slice) else array.take(index, -1)
            return staging.padded(picked, self.length)

        table = self.table
        return table.replace(
            rows=rows,
            y=place(table.y),
            offset=place(table.offset),
            notes=place(table.notes),
        )

    def run(
        self, lanes: Lanes, stride: int, closes: bool, tick: Tick
    ) -> tuple[Iterate, Array]:
        """Run until every lane stops, or else one epoch that is left unjudged.

        Returns the iterates, and their objectives as (epochs, lanes).
        """
        rng = None if self.seed is None else np.random.default_rng(self.seed)
        curves, epochs = [], 0
        steps = max(1, _WORK_PER_CALL // (len(lanes.target) * self.step_cost))
        if self.accelerated:
            steps = _ACCELERATED_STEPS
        rounds = self._streamed if self.streams else self._resident
        for iterate, curve in rounds(lanes, rng, stride, steps * stride, closes):
            iterate = iterate._replace(monitor=np.asarray(iterate.monitor))
            monitor = Monitor(*iterate.monitor.T)
            fresh = int(monitor.epochs.max()) - epochs if closes else 1
            curves.append(np.asarray(curve)[:fresh])
            epochs += fresh
            for _ in range(fresh):
                tick()
            if not (closes and is_running(iterate, lanes.descent).any()):
                break
        return jax.tree.map(np.asarray, iterate), np.concatenate(curves)

    def _resident(
        self, lanes: Lanes, rng: Any, stride: int, reach: int, closes: bool
    ) -> Iterator[tuple[Iterate, Array]]:
        n = self.n_rows
        orders = np.tile(np.arange(self.length, dtype=np.int32), (2, 1))
        orders[0, :n] = self.places
        if rng is not None:
            orders[1, :n] = rng.permutation(n)
        passes = min(max(reach // n, 1), _EPOCHS_PER_CALL) if closes else 1
        while True:
            for first in range(0, n, reach):
                last = min(first + reach, n)
                controls = np.int32([first, last, stride, passes, closes and last == n])  # type: ignore[arg-type]
                iterate, orders, curve = self.advance(
                    self.table, lanes, orders, controls
                )
                lanes = lanes._replace(iterate=jax.block_until_ready(iterate))
            yield iterate, curve

    def _streamed(
        self, lanes: Lanes, rng: Any, stride: int, reach: int, closes: bool
    ) -> Iterator[tuple[Iterate, Array]]:
        """The host gathers the next block while the kernel works on the last."""
        rows, n = self.table.rows, self.n_rows
        values, shape = rows.values, (self.length, len(rows.shift))
        buffers = [aligned_zeros(shape, rows.shift.dtype) for _ in range(_BUFFERS)]
        readers: list[Any] = [None] * _BUFFERS
        direct = values.flags.c_contiguous and values.dtype == rows.shift.dtype
        orders = np.tile(np.arange(self.length, dtype=np.int32), (2, 1))
        lanes, orders, rows = jax.device_put((lanes, orders, rows.replace(values=None)))
        height = min(self.length, reach)
        while True:
            for k, index in enumerate(self._blocks(rng, height)):
                jax.block_until_ready(readers[k % _BUFFERS])
                block = buffers[k % _BUFFERS]
                if direct:
                    values.take(index, 0, block[: len(index)], "clip")
                else:
                    block[: len(index)] = values[index]
                table = self._with_rows(
                    rows.replace(values=jax.device_put(block)), index
                )
                ends = closes and (k + 1) * height >= n
                controls = np.int32([0, len(index), stride, 1, ends])  # type: ignore[arg-type]
                iterate, _, curve = self.advance(table, lanes, orders, controls)
                lanes, readers[k % _BUFFERS] = lanes._replace(iterate=iterate), curve
            yield iterate, curve

    def _blocks(self, rng: Any, height: int) -> Iterator[Array]:
        n, values = self.n_rows, self.table.rows.values
        # A file, or a matrix stored by columns, is slow to read at scattered rows.
        in_runs = self.mapped or values.flags.fnc
        run = max(1, power_of_two(height) // 256) if in_runs else 1
        order = np.arange(n) if rng is None else rng.permutation(-(-n // run))
        if rng is not None and run > 1:
            order = (order[:, None] * run + np.arange(run)).ravel()
            order = order[order < n]
        for start in range(0, n, height):
            index = self.places[order[start : start + height]]
            yield index if rng is None or run == 1 else rng.permutation(index)
