"""Newton's method for smooth losses; with a rough penalty, proximal Newton."""

import numpy as np

from jaxlin.backend import (
    Array,
    clip,
    inner,
    namespace,
    pick,
    ratio,
    resolution,
    static,
)
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.curvature import total_size
from jaxlin.problem.hessian import Form, require_memory
from jaxlin.problem.problem import Problem, Trial
from jaxlin.problem.quadratic import Quadratic
from jaxlin.solvers.base import Solver, State, Step, first_state
from jaxlin.solvers.linesearch import search
from jaxlin.solvers.newton import tails
from jaxlin.solvers.newton.hessians import NEARLY_THERE, Hessians, Memory
from jaxlin.solvers.proximal import minimise, patience

_STALLS = 4  # models in a row that were not solved, after which the host gives up


class Newton(Solver):
    """For smooth losses with any penalty. Tall data gets its Hessian from a sample.

    `form` is how the Hessian is held: "matrix", "operator", "refined" (the operator,
    preconditioned by the matrix), or None for the cheaper of the first two.
    """

    max_iter: Array = 200
    form: Form | None = static(default=None)

    def check(self, problem: Problem) -> None:
        self.require(not isinstance(problem.loss, PiecewiseLinear), "a smooth loss")
        if self.form in ("matrix", "refined"):
            require_memory(problem.design.size, "Newton's method")

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        return NewtonSteps(problem, self.form).start(
            problem, theta, self.tol, needs_z=False
        )


class NewtonCG(Newton):
    """Newton's method with each step solved by conjugate gradients."""

    form: Form | None = static(default="operator")


class NewtonSteps(Hessians):
    """Newton's method on one design. Each `start` may bring its own loss and penalty."""

    stalls = 0

    def start(
        self,
        problem: Problem,
        theta: Array,
        tol: Array,
        z: Array = None,
        needs_z: bool = True,
    ) -> tuple[Step, State]:
        """`z` is θ's predictions, if they are at hand.

        Unless the caller `needs_z` at the end, the last step is spared its pass.
        """
        xp, design, penalty = namespace(theta), self.design, problem.penalty
        eps, flats = design.eps, problem.loss.has_flats
        # Where steps are exact or cheap, further digits are almost free.
        cheap = self.sample is None or design.matrix.entries <= 2**19
        share = 0.5 if self.form == "operator" else 1e-2 if cheap else 1.0
        if self.by_choice or (
            xp is np and (self.form, self.sample) == ("matrix", None)
        ):
            share = 0.1  # the last step squares that
        share = pick(
            tol < 0.02, share, max(share, 0.1)
        )  # a rough fit has no use for them
        aim = xp.maximum(tol * share, 0.1 * eps**0.5)

        def step(state: State) -> State:
            theta, memory = state.theta, state.work
            local = memory.trial.local
            gradient = problem.gradient(memory.trial).astype(theta.dtype, copy=False)
            value = abs(local.value + penalty(theta)) + floor
            matrix, exact, damping = memory.matrix, memory.exact, memory.damping
            if flats:
                damping = damping * ratio(total_size(local.slope) ** 2, value)
            if self.form != "operator":
                matrix, exact = self.matrix(problem, gradient, damping, state)
            hessian = self.hessian(problem, matrix, local, damping, value, state)
            accuracy = clip(xp.sqrt(state.optimality), 0.05, 0.3)
            downhill = -gradient - penalty.l2 * theta
            if penalty.smooth:
                direction = self.direction(hessian, downhill, penalty.l2, accuracy)
                target = theta + direction
            else:
                model = Quadratic(hessian, theta, local.value, gradient, penalty)
                solved = minimise(model, theta, tol, patience(xp, 100), accuracy)
                target, direction = solved.theta, solved.theta - theta
            descent = abs(
                inner(downhill, direction) - penalty.rough_change(theta, target)
            )
            optimality = xp.sqrt(ratio(descent, value))
            if (
                xp is np
                and not needs_z
                and optimality <= aim < state.optimality < NEARLY_THERE
                and tails.is_still(problem, memory.trial, memory.move)
            ):
                return State(
                    target, optimality, np.True_, memory._replace(matrix=matrix)
                )
            # Long steps keep the settled rows moving, which would hide a tail's course.
            on_tail = (optimality < 1e-2) & problem.loss.has_tails
            longest = pick(on_tail, 1.0, 1e6) if penalty.smooth else 1.0
            move, trial = search(
                problem, memory.trial, theta, target, direction, descent, longest
            )
            t = trial.length
            theta = pick(t == 1, target, theta + t * direction)
            if not penalty.smooth:
                theta = penalty.feasible(theta)
            # A long step shows that the decrement understated the distance.
            optimality = optimality * xp.sqrt(xp.maximum(t, 1))
            slow = optimality > 0.5 * state.optimality
            done = (optimality <= aim) | (slow & (optimality <= resolution(eps)))
            optimality, done = tails.check(problem, trial, move, optimality, done)
            if xp is np and not penalty.smooth:
                self.stalls = (self.stalls + 1) * (solved.n_iter == patience(xp, 100))
                done = done | (self.stalls >= _STALLS)
            done = done | ((t == 0) & (exact | (self.sample is None)))
            slow = (slow & (optimality < NEARLY_THERE)) | (t < 0.2)
            damping = memory.damping
            if flats:
                change = pick(t < 0.3, 1 / xp.maximum(t, 0.1), pick(t < 0.7, 0.5, 0.1))
                damping = clip(damping * change, eps, 1.0)
            move = move if xp is np else None
            work = Memory(
                trial,
                matrix,
                gradient,
                t * direction,
                move,
                damping,
                slow,
                exact | slow,
            )
            return State(theta, optimality, done, work)

        zero = xp.zeros((), theta.dtype)[()]
        if z is None:
            trial = problem.probe(problem.offset, theta)[1]
        else:
            trial = Trial(zero, z, problem.evaluate(z))
        # An exact fit has no objective to be relative to; its rounding errors serve.
        floor = eps * (
            trial.local.curvature.along(trial.z) + eps**0.5 * abs(trial.local.value)
        )
        shape = (0, 0) if self.form == "operator" else (design.size, design.size)
        matrix = xp.zeros(shape, theta.dtype)
        memory = Memory(
            trial, matrix, theta, theta, None, zero + 1e-2, zero > 0, zero > 0
        )
        return step, first_state(theta, memory)
