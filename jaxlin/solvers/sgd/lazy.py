"""Epochs on wide sparse rows, in which a step touches only its batch's columns.

The penalty, which touches them all, is applied after each stretch of steps, as in the
truncated gradient method (Langford, Li and Zhang, 2009). One run for each class shares
the batches: θ is (unknowns, lanes), so that a column's coefficients lie together.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin.backend import Array
from jaxlin.solvers.minibatches import Table
from jaxlin.solvers.sgd.epoch import Descent, Iterate, Monitor, Schedule, is_running

_DECAY = 0.25  # the share by which the penalty may shrink θ at once
_SWEEPS = 8  # the entries in a stretch, for each column
LANES_LAST: Any = Iterate(1, 1, 1, None, 0)


class _Stretch(NamedTuple):
    """The unknowns are `theta` + `spread`·(centring's direction)."""

    start: Array
    theta: Array
    spread: Array
    level: Array  # the prediction for an empty row
    length: Array  # the sum of the steps
    monitor: Array


def _each(descent: Descent, function: Any, axes: tuple[Any, ...], out: Any) -> Any:
    """Map a method over the lanes, which differ only in their schedules."""
    own = descent.replace(loss=None, penalty=None, schedule=0, metric=None)
    return lambda *arguments: jax.vmap(function, (own, *axes), out)(descent, *arguments)


def close(descent: Descent, iterate: Iterate) -> Array:
    """The monitors at the end of an epoch."""
    return _each(descent, lambda d, i: d.close(i).monitor, (LANES_LAST,), 0)(iterate)


def visit(
    descent: Descent,
    table: Table,
    order: Array,
    span: tuple[Array, ...],
    iterate: Iterate,
) -> Iterate:
    """As `Descent.visit`. A fourth note is each centred row's product with `direction`."""
    (first, last, stride), rows, metric = span, table.rows, descent.metric
    p, running = len(rows.shift), is_running(iterate, descent)
    # Centring adds one direction to every gradient, so only its multiple is kept.
    empty_row = jnp.append(-rows.shift, jnp.ones(len(metric) - p, metric.dtype))
    direction = metric * empty_row
    stiffness = direction @ empty_row
    longest = _SWEEPS * p // (rows.per_row * rows.values.shape[1]) + 1
    decay = Schedule(*descent.schedule.T).decay

    def step(s: _Stretch) -> _Stretch:
        count = jnp.minimum(stride, last - s.start)
        batch = table.batch(order, s.start, count)
        along = batch.notes[3] - rows.shift @ direction[:p]  # for the uncentred row
        entries, count = batch.design.matrix, count.astype(metric.dtype)
        z = entries.lanes_dot(s.theta) + along[:, None] * s.spread + s.level
        z = z if batch.offset is None else z + jnp.atleast_2d(batch.offset).T

        def respond(lane: Descent, z: Array, y: Array, packed: Array) -> Any:
            monitor = Monitor(*packed)
            slope, eta, sums = lane.respond(z, y, batch.notes[:3], monitor, count)
            eta = eta * Schedule(*lane.schedule).gain * count
            return -eta * slope, eta, jnp.stack(monitor.after(count, *sums[:2]))

        lanes = _each(descent, respond, (1, 0, 0), (1, 0, 0))
        move, length, monitor = lanes(z, batch.y, s.monitor)
        move = jnp.where(running, move, 0)
        total = move.sum(axis=0)
        return _Stretch(
            s.start + stride,
            entries.lanes_add(s.theta, move, metric),
            s.spread + total,
            s.level + along @ move + stiffness * total,
            s.length + running * length,
            jnp.where(running[:, None], monitor, s.monitor),
        )

    def stretch(state: tuple[Array, Iterate]) -> tuple[Array, Iterate]:
        start, old = state
        # Stretches of about one length, so that none at the end is very short.
        end = start - (start - last) // -((start - last) // longest)

        def going(s: _Stretch) -> Array:
            return (s.start < end) & ~(s.length * decay > _DECAY).any()

        zero = jnp.zeros(len(running), metric.dtype)
        level = (empty_row[:, None] * old.theta).sum(axis=0)
        s = _Stretch(start, old.theta, zero, level, zero, old.monitor)
        s = jax.lax.while_loop(going, step, s)
        theta = s.theta + direction[:, None] * s.spread
        count = (jnp.minimum(s.start, last) - start).astype(metric.dtype)

        def finish(lane: Descent, now: Iterate, length: Array, runs: Array) -> Iterate:
            memory = length / count * lane.horizon(Monitor(*now.monitor), count)
            new = lane.averaged(lane.descend(now, 0.0, length, memory), count)
            return jax.tree.map(lambda a, b: jnp.where(runs, a, b), new, now)

        new = old._replace(theta=theta, monitor=s.monitor)
        lanes = _each(descent, finish, (LANES_LAST, 0, 0), LANES_LAST)
        return s.start, lanes(new, s.length, running)

    return jax.lax.while_loop(lambda s: s[0] < last, stretch, (first, iterate))[1]
