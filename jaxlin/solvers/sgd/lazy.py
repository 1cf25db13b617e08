"""Epochs on wide sparse rows, in which a step touches only its batch's columns.

The penalty, which touches them all, is applied after each stretch of steps, as in the
truncated gradient method (Langford, Li and Zhang, 2009). One run for each class shares
the batches: θ is (unknowns, lanes), so that a column's coefficients lie together.
"""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from jaxlin.backend import Array
from jaxlin.design.batches import SparseRows
from jaxlin.solvers.minibatches import Table
from jaxlin.solvers.sgd.epoch import Descent, Iterate, Monitor, Schedule, is_running

_DECAY = 0.25  # the share by which the penalty may shrink θ at once
_SWEEPS = 8  # the entries in a stretch, for each column


class _Stretch(NamedTuple):
    """The unknowns are `theta` + `spread`·(centring's direction)."""

    start: Array
    theta: Array
    spread: Array
    level: Array  # the prediction for an empty row
    length: Array  # the sum of the steps
    monitor: Array


def _across(descent: Descent) -> Descent:
    """With its numbers laid out to broadcast against the lanes."""
    penalty, metric = jax.tree.map(
        lambda a: a[:, None], (descent.penalty, descent.metric)
    )
    return descent.replace(penalty=penalty, metric=metric, schedule=descent.schedule.T)


def close(descent: Descent, iterate: Iterate) -> Array:
    """The monitors at the end of an epoch."""
    lanes = _across(descent)
    cost = 0.5 * lanes.penalty.l2 * iterate.theta**2
    if lanes.penalty.l1 is not None:
        cost += lanes.penalty.l1 * abs(iterate.theta)
    return lanes.judged(iterate.monitor.T, cost.sum(axis=0)).T


def visit(
    descent: Descent,
    table: Table,
    targets: Array,
    order: Array,
    span: tuple[Array, ...],
    iterate: Iterate,
) -> Iterate:
    """As `Descent.visit`, with `targets` as (rows, lanes).

    The table's fourth note is each centred row's product with `direction`.
    """
    (first, last, stride), metric = span, descent.metric
    rows = cast(SparseRows, table.rows)
    p, running = len(rows.shift), is_running(iterate, descent)
    # Centring adds one direction to every gradient, so only its multiple is kept.
    empty_row = jnp.append(-rows.shift, jnp.ones(len(metric) - p, metric.dtype))
    direction = metric * empty_row
    stiffness = direction @ empty_row
    longest = _SWEEPS * p // (rows.per_row * rows.values.shape[1]) + 1
    lanes = _across(descent)
    schedule = Schedule(*lanes.schedule)

    def step(s: _Stretch) -> _Stretch:
        count = jnp.minimum(stride, last - s.start)
        batch = table.batch(order, s.start, count)
        along = batch.notes[3] + rows.shift @ direction[:p]  # for the uncentred row
        entries: Any = batch.design.matrix
        count = count.astype(metric.dtype)
        z = entries.lanes_dot(s.theta) + along[:, None] * s.spread + s.level
        z = z if batch.offset is None else z + jnp.atleast_2d(batch.offset).T
        y, monitor = targets.at[batch.index].get(mode="clip"), Monitor(*s.monitor)
        slope, eta, sums = lanes.respond(
            z, y, batch.notes[:3, :, None], monitor, count, 0
        )
        length = jnp.where(running, eta * schedule.gain * count, 0)
        move = jnp.where(running, -length * slope, 0)
        total = move.sum(axis=0)
        return _Stretch(
            s.start + stride,
            entries.lanes_add(s.theta, move, metric),
            s.spread + total,
            s.level + along @ move + stiffness * total,
            s.length + length,
            jnp.where(running, jnp.stack(monitor.after(count, *sums[:2])), s.monitor),
        )

    def stretch(state: tuple[Array, Iterate]) -> tuple[Array, Iterate]:
        start, old = state
        # Stretches of about one length, so that none at the end is very short.
        end = start - (start - last) // -((start - last) // longest)

        def going(s: _Stretch) -> Array:
            return (s.start < end) & ~(s.length * schedule.decay > _DECAY).any()

        zero = jnp.zeros(len(running), metric.dtype)
        level = (empty_row[:, None] * old.theta).sum(axis=0)
        s = _Stretch(start, old.theta, zero, level, zero, old.monitor)
        s = jax.lax.while_loop(going, step, s)
        theta = s.theta + direction[:, None] * s.spread
        count = (jnp.minimum(s.start, last) - start).astype(metric.dtype)
        now = old._replace(theta=theta, monitor=s.monitor)
        memory = s.length / count * lanes.horizon(Monitor(*s.monitor), count)
        new = lanes.averaged(lanes.descend(now, 0.0, s.length, memory), count)
        return s.start, jax.tree.map(lambda a, b: jnp.where(running, a, b), new, now)

    iterate = iterate._replace(monitor=iterate.monitor.T)
    iterate = jax.lax.while_loop(lambda s: s[0] < last, stretch, (first, iterate))[1]
    return iterate._replace(monitor=iterate.monitor.T)
