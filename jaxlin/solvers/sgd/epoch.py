"""An epoch of stochastic gradient descent, and the verdict at its end."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, Frozen, clip, ratio, static
from jaxlin.losses import Loss
from jaxlin.problem.regulariser import Regulariser
from jaxlin.solvers.minibatches import Table
from jaxlin.solvers.scaling import secant_curvature

_COOLING, _WARMING, _COLDEST = 0.5, 1.1, 0.1
_SAFE = 0.75  # of the step that would just level the steepest direction
_MOST_BOOST = 16
_ADAPTIVE_CUT, _ADAPTIVE_FLOOR = 0.2, 1e-6


class Schedule(NamedTuple):
    """A run's numbers. After t rows, a row's step is gain·eta / (1 + rate·t)^power."""

    eta: Array
    rate: Array
    power: Array
    gain: Array
    guard: Array  # rows are kept from overshooting with steps up to this
    natural: Array  # the rows in a step that needs no momentum
    top: Array  # the Gram matrix's largest eigenvalue
    curvature: Array
    horizon: Array  # the most rows over which the penalty's pull is averaged
    average_from: Array
    cools: Array  # whether an epoch that makes things worse halves the step
    adaptive: Array
    n_rows: Array
    null: Array  # the loss of a constant prediction, or zero for an absolute `tol`
    tol: Array
    patience: Array
    max_iter: Array
    validates: Array
    decay: Array  # the rate at which the penalty shrinks θ, where it is applied lazily


class Monitor(NamedTuple):
    """How a run is going."""

    seen: Array = 0.0
    averaged: Array = 0.0
    loss: Array = 0.0  # summed over the epoch so far
    held_loss: Array = 0.0
    heat: Array = 1.0  # a factor on the schedule
    objective: Array = float("inf")
    best: Array = float("inf")
    stalls: Array = 0.0
    epochs: Array = 0.0
    settled: Array = 0.0

    def after(self, count: Array, loss: Array, held_loss: Array) -> "Monitor":
        return self._replace(
            seen=self.seen + count,
            loss=self.loss + loss,
            held_loss=self.held_loss + held_loss,
        )


class Iterate(NamedTuple):
    theta: Array
    pull: Array  # a subgradient of the penalty at θ, or None for plain proximal steps
    mean: Array  # of the iterates, or None
    inner: Any  # the optax state, the recent mean gradient for momentum, or None
    monitor: Array  # a packed `Monitor`

    def answer(self) -> Array:
        if self.mean is None:
            return self.theta
        return jnp.where(Monitor(*self.monitor).averaged > 0, self.mean, self.theta)


class Descent(Frozen):
    """What stays the same throughout a run. `metric` scales each coordinate's step.

    The `Schedule`, like the `Monitor`, is packed in one array and unpacked where it is used:
    each loose scalar would cost a kernel to compile and an argument to pass.
    """

    loss: Loss
    penalty: Regulariser
    schedule: Array
    metric: Array
    optimizer: Any = static()
    textbook: bool = static()
    passive: str | None = static(default=None)  # "pa1" or "pa2"

    def visit(
        self, table: Table, order: Array, span: tuple[Array, ...], iterate: Iterate
    ) -> Iterate:
        """Step through `order[first:last]`, `stride` rows at a time.

        The table's notes are each row's weight, validation weight and squared length.
        """
        first, last, stride = span

        def step(i: Array, iterate: Iterate) -> Iterate:
            theta, monitor, schedule = (
                iterate.theta,
                Monitor(*iterate.monitor),
                Schedule(*self.schedule),
            )
            start = first + i * stride
            count = jnp.minimum(stride, last - start)
            batch = table.batch(order, start, count)
            count = count.astype(theta.dtype)
            z = batch.predict(theta)
            slope, eta, sums = self.respond(z, batch.y, batch.notes, monitor, count)
            gradient, sums = table.shards.total((batch.design.tdot(slope), sums))
            loss, held_loss, slopes = sums
            if self.optimizer is None:
                if iterate.inner is not None:
                    bend = schedule.gain * secant_curvature(loss, slopes) * (loss > 0)
                    stable = (
                        monitor.heat
                        * _SAFE
                        / (schedule.top * jnp.maximum(schedule.curvature, bend))
                    )
                    stable = jnp.maximum(stable, eta * schedule.natural) / count
                    eta = jnp.minimum(eta, _MOST_BOOST * stable)
                    iterate, gradient = _with_momentum(iterate, gradient, eta / stable)
                eta = eta * schedule.gain
                memory = eta * self.horizon(monitor, count)
                iterate = self.descend(iterate, gradient, eta * count, memory)
            else:
                iterate = self._optimise(iterate, gradient, loss / count)
            packed = jnp.stack(monitor.after(count, loss, held_loss))
            return self.averaged(iterate._replace(monitor=packed), count)

        return jax.lax.fori_loop(0, -((first - last) // stride), step, iterate)

    def respond(
        self,
        z: Array,
        y: Array,
        notes: Array,
        monitor: Monitor,
        count: Array,
        axis: int | None = None,
    ) -> tuple[Array, Array, tuple[Array, ...]]:
        """A batch's weighted slopes over its `count`, and one row's step.

        Also its sums of the loss, of the held-out loss and of the squared slope.
        """
        (weight, held, norm), schedule = notes, Schedule(*self.schedule)
        value, slope, _ = self.loss.derivatives(z, y)
        value = jnp.where(weight + held == 0, 0, value).astype(self.metric.dtype)
        slope = jnp.where(weight == 0, 0, slope).astype(value.dtype)
        terms = value * weight, value * held, slope**2 * weight
        sums = tuple(term.sum(axis) for term in terms)
        slope = weight * slope / count
        if self.optimizer is not None:
            return slope, None, sums
        age = 1 + schedule.rate * (monitor.seen + (count - 1) / 2)
        eta = monitor.heat * schedule.eta / age**schedule.power
        if self.passive:  # just far enough to satisfy the row (Crammer et al., 2006)
            reach = eta * norm * (1 if self.textbook else schedule.gain)
            if self.passive == "pa1":
                return slope * jnp.minimum(ratio(value, reach), 1), eta, sums
            return slope * value / (reach + 0.5), eta, sums
        # A far or heavy row would overshoot; this fades as the step shrinks.
        reach = jnp.minimum(eta, schedule.guard) * schedule.curvature * weight * norm
        return slope / jnp.maximum(reach, 1), eta, sums

    def horizon(self, monitor: Monitor, count: Array) -> Array:
        """The rows over which the penalty's pull is averaged."""
        most = Schedule(*self.schedule).horizon
        return jnp.maximum(jnp.minimum(monitor.seen / 4, most), count)

    def averaged(self, iterate: Iterate, count: Array) -> Iterate:
        """With θ counted in the mean for the last `count` rows."""
        if iterate.mean is None:
            return iterate
        monitor, start = (
            Monitor(*iterate.monitor),
            Schedule(*self.schedule).average_from,
        )
        fresh = clip(monitor.seen + 1 - start, 0, count)
        monitor = monitor._replace(averaged=monitor.averaged + fresh)
        share = fresh / jnp.maximum(monitor.averaged, 1)
        mean = iterate.mean + share * (iterate.theta - iterate.mean)
        return iterate._replace(mean=mean, monitor=jnp.stack(monitor))

    def descend(
        self, iterate: Iterate, gradient: Array, step: Array, memory: Array
    ) -> Iterate:
        theta, penalty = iterate.theta, self.penalty
        if iterate.pull is None:
            step = step * self.metric
            return iterate._replace(theta=penalty.prox(theta - step * gradient, step))
        if self.textbook:
            theta = theta * jnp.maximum(1 - step * penalty.l2, 0) - step * gradient
            if penalty.separable:
                penalty = penalty.replace(l2=0.0)
            return iterate._replace(theta=penalty.prox(theta, step * self.metric))
        move = -step * self.metric * (gradient + iterate.pull)
        return self._settle(iterate, move, memory)

    def _optimise(self, iterate: Iterate, gradient: Array, value: Array) -> Iterate:
        import optax  # slow to import

        root = jnp.sqrt(self.metric)
        update, inner = optax.with_extra_args_support(self.optimizer).update(
            root * (gradient + iterate.pull),
            iterate.inner,
            iterate.theta / root,
            value=value + self.penalty(iterate.theta),
        )
        inner = jax.tree.map(lambda a, b: a.astype(b.dtype), inner, iterate.inner)
        move = (root * update).astype(root.dtype)
        return self._settle(
            iterate._replace(inner=inner), move, Schedule(*self.schedule).gain
        )

    def _settle(self, iterate: Iterate, move: Array, memory: Array) -> Iterate:
        """A proximal step that remembers the penalty's pull.

        Its fixed point is the optimum whatever made the move, so any optimiser will do.
        With a `memory` of one step it is the plain proximal step; with a longer one, a
        zero stays a zero until the *average* gradient exceeds the penalty.
        """
        step = jnp.maximum(memory * self.metric, jnp.finfo(move.dtype).tiny ** 0.75)
        loose = iterate.theta + move + step * iterate.pull
        theta = self.penalty.prox(loose, step)
        return iterate._replace(theta=theta, pull=(loose - theta) / step)

    def close(self, iterate: Iterate) -> Iterate:
        cost = self.penalty(iterate.theta)
        return iterate._replace(monitor=self.judged(iterate.monitor, cost))

    def judged(self, packed: Array, cost: Array) -> Array:
        """End an epoch: judge its objective, adapt the step, and say whether to stop."""
        schedule, monitor = Schedule(*self.schedule), Monitor(*packed)
        objective = monitor.loss / schedule.n_rows + cost
        watched = jnp.where(
            schedule.validates, monitor.held_loss / schedule.n_rows, objective
        )
        # Between the two, neither an exact fit nor a hopeless one goes on for ever.
        scale = jnp.where(schedule.null > 0, jnp.sqrt(abs(watched) * schedule.null), 1)
        improved = watched < monitor.best - schedule.tol * scale
        stalls = jnp.where(improved, 0, monitor.stalls + 1)
        stalled = stalls >= schedule.patience
        cut = (
            stalled
            & (schedule.adaptive > 0)
            & (monitor.heat * schedule.eta > _ADAPTIVE_FLOOR)
        )
        change = jnp.where(objective > monitor.objective, _COOLING, _WARMING)
        # Noise alone raises the objective every other epoch, so cooling without a floor
        # freezes a run short of the optimum. One of known length cools as its end nears.
        left = 1 - (monitor.epochs + 1) / schedule.max_iter
        floor = jnp.where(jnp.isinf(schedule.patience), left, _COLDEST)
        heat = jnp.where(
            schedule.cools, clip(change * monitor.heat, floor, 1), monitor.heat
        )
        monitor = monitor._replace(
            loss=0 * objective,
            held_loss=0 * objective,
            heat=jnp.where(cut, _ADAPTIVE_CUT * heat, heat),
            objective=objective,
            best=jnp.minimum(monitor.best, watched),
            stalls=jnp.where(cut, 0, stalls),
            epochs=monitor.epochs + 1,
            settled=(stalled & ~cut).astype(objective.dtype),
        )
        return jnp.stack(monitor)


def _with_momentum(
    iterate: Iterate, gradient: Array, boost: Array
) -> tuple[Iterate, Array]:
    """Nesterov's mean of recent gradients, which bears `boost` times the stable step.

    With it, a large batch gets as far as its rows would have in small ones.
    """
    share, slope = 1 / jnp.maximum(boost, 1), gradient + iterate.pull
    trend = iterate.inner + share * (slope - iterate.inner)
    return iterate._replace(inner=trend), trend + share * (slope - trend) - iterate.pull


def is_running(iterate: Iterate, descent: Descent) -> Array:
    monitor, schedule = Monitor(*iterate.monitor.T), Schedule(*descent.schedule.T)
    alive = (monitor.epochs == 0) | (abs(monitor.objective) < float("inf"))
    return alive & (monitor.settled == 0) & (monitor.epochs < schedule.max_iter)
