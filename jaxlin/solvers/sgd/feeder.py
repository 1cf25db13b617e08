"""Feed data to the compiled epoch, for several runs at once and a bounded time a call."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.aligned import aligned_zeros
from jaxlin.backend import Array, bounded_jit
from jaxlin.design import Matrix, staging
from jaxlin.design.batches import DenseRows, power_of_two
from jaxlin.design.shards import EVERYWHERE
from jaxlin.progress import Tick
from jaxlin.solvers.minibatches import Table
from jaxlin.solvers.sgd import lazy
from jaxlin.solvers.sgd.epoch import Descent, Iterate, Monitor, is_running

_EPOCHS_PER_CALL = 64
_BRIEF_STEP = 2**15  # numbers read: anything less is not worth threads
_CHUNK = 2**19  # entries in a block of rows that the host gathers


class Lanes(NamedTuple):
    """Runs that read the same batches: stacked, or else laid out as `lazy` says."""

    descent: Descent
    target: Array
    iterate: Iterate
    y: Array = None  # of lazy lanes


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
        descent, target, old, _ = lane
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
        if table.lazy:
            own, descent = table.replace(target=lanes.target), lanes.descent
            new = lazy.visit(
                descent, own, lanes.y, order, (first, last, stride), iterate
            )
            ends = (closes & is_running(iterate, descent))[:, None]
            monitor = jnp.where(ends, lazy.close(descent, new), new.monitor)
            iterate = new._replace(monitor=monitor)
        elif len(lanes.target) == 1:  # a batch of one would slow the products down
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
        self, table: Table, matrix: Matrix, seed: int | None, real: Array
    ) -> None:
        """Without a `seed`, the rows keep their order.

        Only the `real` rows are visited, if that mask is given.
        """
        rows, self.seed, self.mapped = table.rows, seed, matrix.streamed
        self.places = np.arange(matrix.shape[0], dtype=np.int32)
        self.places = self.places if real is None else self.places[real]
        self.step_cost, self.advance = table.step_cost(matrix), _advance_accelerated
        if not rows.accelerated:
            self.advance = staging.compiled(_advance, self.step_cost < _BRIEF_STEP)
        self.streams = self.mapped or staging.needs_huge_copy(rows)
        self.table = table if self.streams else table.staged()
        self.length = self.table.y.shape[-1]
        if self.streams:
            batches = max(1, _CHUNK // (matrix.shape[1] * table.capacity))
            self.length = batches * table.capacity

    def run(
        self, lanes: Lanes, stride: int, closes: bool, tick: Tick
    ) -> tuple[Iterate, Array]:
        """Run until every lane stops, or else one epoch that is left unjudged.

        Returns the iterates, and their objectives as (epochs, lanes).
        """
        rng = None if self.seed is None else np.random.default_rng(self.seed)
        n, descent = len(self.places), lanes.descent
        reach = stride * self.table.steps_per_call(len(lanes.target) * self.step_cost)
        orders, passes = np.tile(np.arange(self.length, dtype=np.int32), (2, 1)), 1
        if self.streams:
            lanes, orders = jax.device_put((lanes, orders))
            calls = self._streamed(rng, min(self.length, reach))
        else:
            orders[0, :n] = self.places
            if rng is not None:
                orders[1, :n] = rng.permutation(n)
            passes = min(max(reach // n, 1), _EPOCHS_PER_CALL) if closes else 1
            calls = itertools.cycle(
                (self.table, first, min(first + reach, n), first + reach >= n)
                for first in range(0, n, reach)
            )
        curves: list[Array] = []
        for table, first, last, ends in calls:
            controls = np.array(
                [first, last, stride, passes, closes and ends], np.int32
            )
            iterate, orders, curve = self.advance(table, lanes, orders, controls)
            # The host stays one call ahead, and gathers while the kernel works.
            jax.block_until_ready(lanes.iterate.theta)
            lanes = lanes._replace(iterate=iterate)
            if not ends:
                continue
            iterate = iterate._replace(monitor=np.asarray(iterate.monitor))
            epochs = int(Monitor(*iterate.monitor.T).epochs.max()) if closes else 1
            for objectives in np.asarray(curve)[: epochs - len(curves)]:
                curves.append(objectives)
                tick()
            if not (closes and is_running(iterate, descent).any()):
                break
        return jax.tree.map(np.asarray, iterate), np.array(curves)

    def _streamed(
        self, rng: Any, height: int
    ) -> Iterator[tuple[Table, int, int, bool]]:
        """Blocks of rows without end, their spans, and whether each ends an epoch."""
        rows, n = cast(DenseRows, self.table.rows), len(self.places)
        bare = jax.device_put(rows.replace(values=None))
        room = (self.length, len(rows.shift)), rows.shift.dtype
        buffers = itertools.cycle([aligned_zeros(*room), aligned_zeros(*room)])
        # A file, or a matrix stored by columns, is slow to read at scattered rows.
        in_runs = self.mapped or rows.by_columns
        run = max(1, power_of_two(height) // 256) if in_runs else 1
        while True:
            order = np.arange(n) if rng is None else rng.permutation(-(-n // run))
            if rng is not None and run > 1:
                order = (order[:, None] * run + np.arange(run)).ravel()
                order = order[order < n]
            for start in range(0, n, height):
                index, block = self.places[order[start : start + height]], next(buffers)
                index = index if rng is None or run == 1 else rng.permutation(index)
                rows.gather(index, block)
                some = bare.replace(values=jax.device_put(block))
                table = self.table.with_rows(some, self.length, index)
                yield table, 0, len(index), start + height >= n
