"""An epoch of stochastic gradient descent, and the verdict at its end."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, Frozen, clip, static
from jaxlin.losses import Loss
from jaxlin.solvers.regulariser import Regulariser, UserRegulariser
from jaxlin.solvers.scaling import secant_curvature
from jaxlin.solvers.table import Table

_COOLING, _WARMING, _COLDEST = 0.5, 1.1, 0.1
_SAFE = 0.75  # of the step that would just level the steepest direction
_MOST_BOOST = 16
_ADAPTIVE_CUT, _ADAPTIVE_FLOOR = 0.2, 1e-6


class Pace(NamedTuple):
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


class Track(NamedTuple):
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


class Walker(NamedTuple):
    theta: Array
    pull: Array  # a subgradient of the penalty at θ
    mean: Array  # of the iterates, or None
    inner: Any  # the optax state, the recent mean gradient for momentum, or None
    track: Array  # a packed `Track`

    def answer(self) -> Array:
        if self.mean is None:
            return self.theta
        return jnp.where(Track(*self.track).averaged > 0, self.mean, self.theta)


class Descent(Frozen):
    """What stays the same throughout a run. `metric` scales each coordinate's step.

    The `Pace`, like the `Track`, is packed in one array and unpacked where it is used:
    each loose scalar would cost a kernel to compile and an argument to pass.
    """

    loss: Loss
    penalty: Regulariser
    pace: Array
    metric: Array
    optimizer: Any = static()
    textbook: bool = static()

    def visit(
        self, table: Table, order: Array, span: tuple[Array, ...], walker: Walker
    ) -> Walker:
        """Step through `order[first:last]`, `stride` rows at a time.

        The table's notes are each row's weight, validation weight and squared length.
        """
        first, last, stride = span

        def step(i: Array, walker: Walker) -> Walker:
            theta, track, pace = walker.theta, Track(*walker.track), Pace(*self.pace)
            start = first + i * stride
            count = jnp.minimum(stride, last - start)
            batch = table.batch(order, start, count)
            count = count.astype(theta.dtype)
            weight, held, norm = batch.notes
            value, slope, _ = self.loss.derivatives(batch.predict(theta), batch.y)
            value = jnp.where(weight + held == 0, 0, value).astype(theta.dtype)
            slope = jnp.where(weight == 0, 0, slope).astype(theta.dtype)
            sums = (
                (value * weight).sum(),
                (value * held).sum(),
                (slope**2 * weight).sum(),
            )
            slope = weight * slope / count
            if self.optimizer is None:
                age = 1 + pace.rate * (track.seen + (count - 1) / 2)
                eta = track.heat * pace.eta / age**pace.power
                # A far or heavy row would overshoot; this fades as the step shrinks.
                reach = jnp.minimum(eta, pace.guard) * pace.curvature * weight * norm
                slope = slope / jnp.maximum(reach, 1)
            gradient, sums = table.shards.total((batch.design.tdot(slope), sums))
            loss, held_loss, slopes = sums
            if self.optimizer is None:
                if walker.inner is not None:
                    bend = pace.gain * secant_curvature(loss, slopes) * (loss > 0)
                    stable = (
                        track.heat
                        * _SAFE
                        / (pace.top * jnp.maximum(pace.curvature, bend))
                    )
                    stable = jnp.maximum(stable, eta * pace.natural) / count
                    eta = jnp.minimum(eta, _MOST_BOOST * stable)
                    walker, gradient = _with_momentum(walker, gradient, eta / stable)
                memory = jnp.maximum(jnp.minimum(track.seen / 4, pace.horizon), count)
                eta = eta * pace.gain
                walker = self._descend(walker, gradient, eta * count, eta * memory)
            else:
                walker = self._optimise(walker, gradient, loss / count)
            track = track._replace(
                seen=track.seen + count,
                loss=track.loss + loss,
                held_loss=track.held_loss + held_loss,
            )
            if walker.mean is not None:
                fresh = clip(track.seen + 1 - pace.average_from, 0, count)
                track = track._replace(averaged=track.averaged + fresh)
                share = fresh / jnp.maximum(track.averaged, 1)
                mean = walker.mean + share * (walker.theta - walker.mean)
                walker = walker._replace(mean=mean)
            return walker._replace(track=jnp.stack(track))

        return jax.lax.fori_loop(0, -((first - last) // stride), step, walker)

    def _descend(
        self, walker: Walker, gradient: Array, step: Array, memory: Array
    ) -> Walker:
        theta, penalty = walker.theta, self.penalty
        if self.textbook:
            theta = theta * jnp.maximum(1 - step * penalty.l2, 0) - step * gradient
            if not isinstance(penalty, UserRegulariser):
                penalty = penalty.replace(l2=0.0)
            return walker._replace(theta=penalty.prox(theta, step * self.metric))
        move = -step * self.metric * (gradient + walker.pull)
        return self._settle(walker, move, memory)

    def _optimise(self, walker: Walker, gradient: Array, value: Array) -> Walker:
        import optax  # slow to import

        root = jnp.sqrt(self.metric)
        update, inner = optax.with_extra_args_support(self.optimizer).update(
            root * (gradient + walker.pull),
            walker.inner,
            walker.theta / root,
            value=value + self.penalty(walker.theta),
        )
        inner = jax.tree.map(lambda a, b: a.astype(b.dtype), inner, walker.inner)
        move = (root * update).astype(root.dtype)
        return self._settle(walker._replace(inner=inner), move, Pace(*self.pace).gain)

    def _settle(self, walker: Walker, move: Array, memory: Array) -> Walker:
        """A proximal step that remembers the penalty's pull.

        Its fixed point is the optimum whatever made the move, so any optimiser will do.
        With a `memory` of one step it is the plain proximal step; with a longer one, a
        zero stays a zero until the *average* gradient exceeds the penalty.
        """
        step = jnp.maximum(memory * self.metric, jnp.finfo(move.dtype).tiny ** 0.75)
        loose = walker.theta + move + step * walker.pull
        theta = self.penalty.prox(loose, step)
        return walker._replace(theta=theta, pull=(loose - theta) / step)

    def close(self, walker: Walker) -> Walker:
        """End an epoch: judge its objective, adapt the step, and say whether to stop."""
        pace, track = Pace(*self.pace), Track(*walker.track)
        objective = track.loss / pace.n_rows + self.penalty(walker.theta)
        watched = jnp.where(pace.validates, track.held_loss / pace.n_rows, objective)
        # Between the two, neither an exact fit nor a hopeless one goes on for ever.
        scale = jnp.where(pace.null > 0, jnp.sqrt(abs(watched) * pace.null), 1)
        improved = watched < track.best - pace.tol * scale
        stalls = jnp.where(improved, 0, track.stalls + 1)
        stalled = stalls >= pace.patience
        cut = stalled & (pace.adaptive > 0) & (track.heat * pace.eta > _ADAPTIVE_FLOOR)
        change = jnp.where(objective > track.objective, _COOLING, _WARMING)
        # Noise alone raises the objective every other epoch, so cooling without a floor
        # freezes a run short of the optimum. One of known length cools as its end nears.
        left = 1 - (track.epochs + 1) / pace.max_iter
        floor = jnp.where(jnp.isinf(pace.patience), left, _COLDEST)
        heat = jnp.where(pace.cools, clip(change * track.heat, floor, 1), track.heat)
        track = track._replace(
            loss=0 * objective,
            held_loss=0 * objective,
            heat=jnp.where(cut, _ADAPTIVE_CUT * heat, heat),
            objective=objective,
            best=jnp.minimum(track.best, watched),
            stalls=jnp.where(cut, 0, stalls),
            epochs=track.epochs + 1,
            settled=(stalled & ~cut).astype(objective.dtype),
        )
        return walker._replace(track=jnp.stack(track))


def _with_momentum(
    walker: Walker, gradient: Array, boost: Array
) -> tuple[Walker, Array]:
    """Nesterov's mean of recent gradients, which bears `boost` times the stable step.

    With it, a large batch gets as far as its rows would have in small ones.
    """
    share, slope = 1 / jnp.maximum(boost, 1), gradient + walker.pull
    trend = walker.inner + share * (slope - walker.inner)
    return walker._replace(inner=trend), trend + share * (slope - trend) - walker.pull


def is_running(walker: Walker, descent: Descent) -> Array:
    track, pace = Track(*walker.track.T), Pace(*descent.pace.T)
    alive = (track.epochs == 0) | (abs(track.objective) < float("inf"))
    return alive & (track.settled == 0) & (track.epochs < pace.max_iter)
