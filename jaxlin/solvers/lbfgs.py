"""Limited-memory BFGS: optax's directions, in scaled coordinates."""

import functools
from typing import Any, NamedTuple

from jaxlin.backend import (
    Array,
    bounded_jit,
    fetch,
    inner,
    namespace,
    ratio,
    resolution,
    static,
)
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.problem import Problem
from jaxlin.solvers import scaling
from jaxlin.solvers.base import Solver, State, Step, first_state
from jaxlin.solvers.linesearch import Trial, search


class _History(NamedTuple):
    trial: Trial
    pairs: Any  # optax's state


def _transformation(memory: int) -> Any:
    import optax  # slow to import

    return optax.scale_by_lbfgs(memory)


@functools.partial(bounded_jit, large=True, static_argnums=0)
def _remember(memory: int, point: Array) -> Any:
    return _transformation(memory).init(point)


@functools.partial(bounded_jit, large=True, static_argnums=0, donate_argnums=1)
def _uphill(memory: int, pairs: Any, gradient: Array, point: Array) -> Any:
    # Only this compiles when the data is on the host, and it never sees a row.
    return _transformation(memory).update(gradient, pairs, point)


class LBFGS(Solver):
    """For smooth losses with an L2 penalty or none. It keeps `memory` past steps."""

    memory: int = static(default=20)

    def check(self, problem: Problem) -> None:
        self.require(not isinstance(problem.loss, PiecewiseLinear), "a smooth loss")
        self.require(problem.penalty.smooth, "an L2 penalty without bounds, or none")

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        xp, design, penalty = namespace(theta), problem.design, problem.penalty
        z = problem.predict(theta)
        local = problem.evaluate(z)
        floor = design.eps * (local.curvature.along(z) + design.eps**0.5 * local.value)
        curvature = scaling.secant_curvature(
            local.value, fetch(scaling.slope_squared(problem, local))
        )
        squares = xp.tile(problem.moment("squares"), design.outputs or 1)
        # In these units the objective and its curvature are both near one.
        unit = abs(local.value + penalty(theta)) + floor
        unit = unit + (unit == 0)
        root = xp.sqrt(unit * scaling.inverse_scales(curvature * squares + penalty.l2))
        root = root.astype(theta.dtype)
        # The decrement comes from an inexact Hessian, so it must be well below `tol`.
        aim = xp.maximum(1e-3 * self.tol, 0.1 * design.eps**0.5)

        def step(state: State) -> State:
            theta, (trial, pairs) = state.theta, state.work
            gradient = problem.gradient(trial) + penalty.l2 * theta
            scaled = (root * gradient / unit).astype(theta.dtype)
            uphill, pairs = _uphill(self.memory, pairs, scaled, theta / root)
            direction = -root * fetch(uphill)
            descent = abs(inner(gradient, direction))
            value = abs(trial.local.value + penalty(theta)) + floor
            target = theta + direction
            trial = search(problem, trial, theta, target, direction, descent, 1e6)[1]
            t = trial.length
            gain = xp.maximum(descent * xp.maximum(t, 1), unit * inner(scaled, scaled))
            optimality = xp.sqrt(ratio(gain, value)).astype(theta.dtype)
            stuck = (t == 0) | (
                (optimality <= resolution(design.eps) / 3)
                & (optimality > state.optimality)
            )
            done = (optimality <= aim) | stuck
            return State(
                theta + t * direction, optimality, done, _History(trial, pairs)
            )

        trial = Trial(xp.zeros((), theta.dtype)[()], z, local)
        pairs = _remember(self.memory, theta)
        return step, first_state(theta, _History(trial, pairs))
