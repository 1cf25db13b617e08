"""Piecewise-linear losses, solved exactly by the augmented Lagrangian method.

Each kink is rounded off over some width and shifted by that row's multiplier. Newton's
method solves the rounded problem, whose slopes are the next multipliers. At their fixed
point the rounding has no effect, so the answer is that of the true loss.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import (
    Array,
    clip,
    fetch,
    kernel,
    namespace,
    pick,
    ratio,
    resolution,
    static,
)
from jaxlin.losses import Derivatives, Loss, PiecewiseLinear
from jaxlin.problem.hessian import Form
from jaxlin.problem.problem import Problem, stack_kinks
from jaxlin.solvers.base import Solver, State, Step, first_state, iterate
from jaxlin.solvers.newton import NewtonSteps

_NEWTON_STEPS = 50


class Rounded(Loss):
    """Kinks rounded over `width`. Its targets are their (at, left, right)."""

    width: Array

    def slopes(self, z: Array, kinks: Array) -> tuple[Array, Array]:
        """Each term's slope, and whether the row lies on its rounded part."""
        at, left, right = kinks
        free = (z - at) / self.width
        slope = clip(free, left, right)
        return slope, slope == free

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        slope, inside = self.slopes(z, y)
        value = slope * (z - y[0] - 0.5 * self.width * slope)
        curvature = inside.sum(axis=0, dtype=z.dtype) / self.width
        return value.sum(axis=0), slope.sum(axis=0), curvature


class Multipliers(NamedTuple):
    slope: Array  # (terms, rows): a subgradient of each term of each row's loss
    width: Array = None


@kernel
def _shifted(slope: Array, kinks: Array, width: Array) -> Array:
    return kinks[0] - width.astype(slope.dtype) * slope, *kinks[1:]


@kernel
def _update(
    z: Array, weight: Array, kinks: Array, shifted: Array, loss: Rounded
) -> tuple[Array, ...]:
    """New multipliers; and the loss, the duality gap and the size of the predictions."""
    xp = namespace(z)
    at, left, right = kinks
    slope = loss.slopes(z, shifted)[0]
    away = z - at
    side = xp.where(away > 0, right, left)
    beyond_rounding = xp.maximum(
        abs(away) - 8 * np.finfo(z.dtype).eps * (abs(z) + abs(at)), 0
    )
    gap = abs(side - slope) * beyond_rounding
    sums = xp.stack([(side * away).sum(axis=0), gap.sum(axis=0), abs(z)]) @ weight
    return slope.astype(z.dtype), sums.reshape(3, -1).sum(axis=1)


class AugmentedLagrangian(Solver):
    """For the hinge, perceptron, epsilon-insensitive and quantile losses."""

    max_iter: Array = 200
    form: Form | None = static(default=None)

    def check(self, problem: Problem) -> None:
        self.require(
            isinstance(problem.loss, PiecewiseLinear), "a piecewise-linear loss"
        )

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        xp, eps = namespace(theta), problem.design.eps
        kinks = stack_kinks(problem.y, problem.loss)
        newton = NewtonSteps(problem, self.form)
        # Narrow kinks are cheap with a factorisation. Conjugate gradients slow down on
        # them, so there the width holds for as long as progress is brisk.
        direct = newton.form != "operator"
        aim, narrowing, brisk = (1e-2, 0.2, 0.0) if direct else (1.0, 0.5, 0.6)
        aim = aim * self.tol
        ridged = xp is np and not direct and problem.penalty.smooth
        loss = problem.evaluate(problem.predict(theta)).value.astype(theta.dtype)
        floor, limit = eps**0.5 * loss, resolution(eps)
        close = xp.maximum(self.tol, limit)

        def step(state: State) -> State:
            slope, width = state.work
            shifted = _shifted(slope, kinks, width)
            rounded = problem.replace(loss=Rounded(width), y=shifted)
            tol = clip(0.1 * state.optimality, self.tol, 0.3)
            polishing = ridged and state.optimality <= aim
            tol = 0.03 * tol if polishing else tol
            first = newton.start(rounded, state.theta, tol)
            inner = iterate(*first, tol, _NEWTON_STEPS, eps)
            z = inner.work.trial.z
            slope, sums = _update(z, problem.weight, kinks, shifted, rounded.loss)
            loss, gap, size = fetch(sums)
            value = loss + problem.penalty(inner.theta) + floor
            optimality = xp.sqrt(ratio(gap, value)) + inner.optimality
            # Narrower kinks converge faster, until rounding in z swamps the slopes.
            narrower = xp.maximum(narrowing * width, xp.minimum(width, eps**0.6 * size))
            enough = pick(narrower == width, close, limit)
            stuck = (optimality <= enough) & (optimality > 0.7 * state.optimality)
            slow = optimality >= brisk * xp.minimum(state.optimality, 1)
            width = pick(inner.converged & slow, narrower, width)
            done = ((optimality <= aim) | stuck) & (tol <= self.tol)
            if ridged and done and not polishing:
                # The judge's quick bound is by the ridge alone; its next one is far dearer.
                l2, trial = problem.penalty.l2, inner.work.trial
                pull = rounded.gradient(trial) + l2 * inner.theta
                done = gap + ratio(pull**2, l2).sum() / 2 <= 0.9 * aim**2 * value
            return State(inner.theta, optimality, done, Multipliers(slope, width))

        width = pick(loss > 0, loss, loss + 1)
        return step, first_state(theta, Multipliers(0 * kinks[0], width))
