"""SAG and SAGA: stochastic steps that remember every row's slope, and so converge."""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import (
    Array,
    Frozen,
    bounded_jit,
    fetch,
    kernel,
    loop,
    namespace,
    pick,
    static,
)
from jaxlin.design import staging
from jaxlin.design.shards import EVERYWHERE
from jaxlin.losses import Loss, PiecewiseLinear
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.solvers import scaling
from jaxlin.solvers.base import Solver, State, Step, first_state
from jaxlin.solvers.minibatches import Table, as_key, capacity_for, lowered, row_norms

_LEAST_STEPS = 64  # in an epoch, so that tiny data does not run out of them


class _Point(NamedTuple):
    theta: Array
    objective: Array
    gradient: Array
    slope: Array  # of each row's weighted loss
    bend: Array  # each row's weighted curvature


class _Steps(Frozen):
    loss: Loss
    penalty: Regulariser
    length: Array
    boost: Array  # SAGA counts a batch's news once for every batch; SAG counts it once
    order: Array
    n_rows: Array
    unbiased: bool = static()


@functools.partial(bounded_jit, large=True, donate_argnums=3)
def _visit(
    table: Table, steps: _Steps, draws: tuple[Array, ...], state: tuple[Array, ...]
) -> tuple[Array, ...]:
    """Step with the batches that `chosen[first:last]` name."""
    held = EVERYWHERE, EVERYWHERE, table.shards.along_last(state[2])
    given = table.layout(), EVERYWHERE, EVERYWHERE, held
    return table.shards.map(_steps, given, held)(table, steps, draws, state)


def _steps(
    table: Table, steps: _Steps, draws: tuple[Array, ...], state: tuple[Array, ...]
) -> tuple[Array, ...]:
    chosen, first, last = draws

    def step(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, gradient, slopes = state
        start = chosen[i] * table.capacity
        batch = table.batch(steps.order, start, steps.n_rows - start)
        weight = batch.notes[0]
        slope = steps.loss.derivatives(batch.predict(theta), batch.y)[1]
        news = jnp.where(weight == 0, 0, weight * slope - slopes[..., batch.index])
        news = news.astype(theta.dtype)
        change = table.shards.total(batch.design.tdot(news))
        estimate = gradient + (steps.boost * change if steps.unbiased else change)
        theta = steps.penalty.prox(theta - steps.length * estimate, steps.length)
        return theta, gradient + change, slopes.at[..., batch.index].add(news)

    return jax.lax.fori_loop(first, last, step, state)


@kernel
def _bends(bend: Array, weight: Array, least: Array, norms: Array) -> Array:
    """The rows' total curvature, and the largest along any one of them."""
    xp = namespace(bend)
    bend = xp.maximum(bend, least * weight)
    return xp.stack([bend.sum(), (bend * norms).max()])


class SAGA(Solver):
    """For smooth losses with any penalty. `max_iter` counts epochs.

    Each epoch ends with an exact gradient, which measures the optimality, refreshes the
    remembered slopes and sets the next step from the curvature there.
    """

    max_iter: Array = 5000
    seed: Array = 0

    unbiased: ClassVar[bool] = True

    def check(self, problem: Problem) -> None:
        self.require(not isinstance(problem.loss, PiecewiseLinear), "a smooth loss")

    def _draws(
        self, n: int, n_batches: int, count: int, xp: object
    ) -> tuple[Array, Callable[[Array], Array]]:
        """An order that deals the rows into batches, and each epoch's choice of batches."""
        if xp is np:
            rng = np.random.default_rng(self.seed)
            return rng.permutation(n), lambda _: rng.integers(n_batches, size=count)
        key = as_key(self.seed)
        return jax.random.permutation(key, n), lambda epoch: jax.random.randint(
            jax.random.fold_in(key, epoch), (count,), 0, n_batches
        )

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        xp, design, penalty = namespace(theta), problem.design, problem.penalty
        n, dtype, fast = design.n_rows, theta.dtype, design.matrix.dtype

        def survey(theta: Array) -> _Point:
            local = problem.evaluate(problem.predict(theta))
            bend = local.curvature.diagonal()
            bend = bend.max(axis=0) if bend.ndim > 1 else bend
            objective = (local.value + penalty(theta)).astype(dtype)
            gradient = design.tdot(local.slope).astype(dtype)
            return _Point(theta, objective, gradient, local.slope, bend)

        first = survey(theta)
        curvature = scaling.secant_curvature(
            first.objective,
            scaling.slope_squared(problem, first),  # type: ignore[arg-type]
        )
        diagonal = curvature * xp.tile(problem.moment("squares"), design.outputs or 1)
        metric = penalty.common_step(scaling.inverse_scales(diagonal + penalty.l2))
        single = metric[: design.width].astype(dtype)
        top = scaling.top_eigenvalue(design, problem.weight, single)
        rows = design.matrix.batches()
        norms, capacity = row_norms(design, rows, single), capacity_for(rows, n)

        table = Table.of(problem, rows, problem.weight[None], capacity).staged()
        table = jax.device_put(table) if namespace(table.y) is np else table
        length, n_batches = table.y.shape[-1], -(-n // capacity)
        count = max(n_batches, _LEAST_STEPS)
        per_call = min(table.steps_per_call(table.step_cost(design.matrix)), count)
        order, draw = self._draws(n, n_batches, count, xp)
        order = xp.pad(order.astype("int32"), (0, length - n))
        floor = design.eps * abs(first.objective)
        aim = xp.maximum(1e-3 * self.tol, 30 * design.eps)

        def epoch(point: _Point, step: Array, number: Array) -> Array:
            numbers = lowered((problem.loss, penalty, step, float(n_batches)), fast)
            steps = _Steps(*numbers, order, np.int32(n), self.unbiased)  # type: ignore[call-arg]
            chosen = xp.zeros(max(length // capacity + 1, count), "int32")
            chosen = xp.concatenate([draw(number).astype("int32"), chosen[count:]])

            def some(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                state, at = carry
                end = xp.minimum(at + per_call, count).astype("int32")
                state = _visit(table, steps, (chosen, at, end), state)
                return jax.block_until_ready(state) if xp is np else state, end

            # The slopes are copied, since the compiled loop writes to them.
            slopes = staging.padded(point.slope, length, -1, fast)
            state = *lowered((point.theta, point.gradient), fast), slopes
            end = loop(xp, lambda c: c[1] < count, some, (state, np.int32(0)))[0]
            return penalty.feasible(fetch(end[0]).astype(dtype))

        def step(state: State) -> State:
            old, trust, number = state.work
            # Where the loss is flat just now, a little of its usual curvature stands in.
            bends = _bends(old.bend, problem.weight, 0.02 * curvature, norms)
            total, largest = fetch(bends)
            stiffness = top * total + n_batches * largest
            new = survey(epoch(old, trust * metric / stiffness, number))
            noise = 64 * design.eps * abs(old.objective) + floor
            better = new.objective <= old.objective + noise
            point = _Point(*(pick(better, a, b) for a, b in zip(new, old, strict=True)))
            trust = xp.minimum(trust * pick(better, 1.1, 0.6), 2).astype(dtype)
            value = point.objective + floor
            optimality = scaling.optimality(
                penalty, point.theta, point.gradient, diagonal, value, design.eps
            )
            done = (optimality <= aim) | (trust < 1e-6)
            return State(point.theta, optimality, done, (point, trust, number + 1))

        return step, first_state(theta, (first, xp.asarray(0.5, dtype)[()], 0))


class SAG(SAGA):
    """`SAGA`'s forerunner: it steps along the mean of the remembered slopes."""

    unbiased = False

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require(problem.penalty.smooth, "an L2 penalty without bounds, or none")
