"""Newton's method for smooth losses; with a rough penalty, proximal Newton."""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import (
    Array,
    branch,
    clip,
    fetch,
    inner,
    kernel,
    namespace,
    pick,
    static,
)
from jaxlin.losses import PiecewiseLinear
from jaxlin.solvers import tails
from jaxlin.solvers.base import Solver, State, Step, first_state, resolution
from jaxlin.solvers.curvature import Curvature, Softmax
from jaxlin.solvers.hessian import (
    Explicit,
    Form,
    Hessian,
    Operator,
    cheaper_form,
    require_memory,
    sample_size,
)
from jaxlin.solvers.linalg import LinearMap, ratio
from jaxlin.solvers.linesearch import search
from jaxlin.solvers.problem import Local, Problem, Trial
from jaxlin.solvers.proximal import minimise
from jaxlin.solvers.quadratic import Quadratic

_NEARLY_THERE = 0.03  # below this optimality the Hessian has all but stopped changing


class Memory(NamedTuple):
    """What a step leaves for the next."""

    trial: Trial
    matrix: Array
    gradient: Array
    step: Array
    move: Array
    damping: Array
    slow: Array
    exact: Array  # a sample of the rows has been found wanting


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


class NewtonSteps:
    """Newton's method on one problem. `start` may swap its loss and penalty."""

    def __init__(self, problem: Problem, form: Form | None) -> None:
        self.design = design = problem.design
        self.form = form or cheaper_form(design)
        self.sample = sample_size(design, 60) if self.form == "matrix" else None
        self.kept: LinearMap | None = None

    def _gram(
        self, problem: Problem, curvature: Curvature, damping: Array, sample: int | None
    ) -> Array:
        """Where the loss is flat, `damping` of least-squares curvature stands in."""
        if problem.loss.has_flats:
            if self._few_rows_bend(curvature):
                return curvature.gram(self.design) + damping * problem.moment("gram")
            curvature = curvature.plus(damping, problem.weight)
        return curvature.gram(self.design, sample)

    def _few_rows_bend(self, curvature: Curvature) -> bool:
        if type(curvature.weight) is not np.ndarray:
            return False
        few = 2 * self.sample if self.sample else self.design.n_rows // 2
        return bool(np.count_nonzero(curvature.weight > 0) <= few)

    def _matrix(
        self, problem: Problem, gradient: Array, damping: Array, state: State
    ) -> tuple[Array, Array]:
        """The Hessian matrix, and whether samples are no longer trusted."""
        xp, memory, dtype = namespace(gradient), state.work, state.theta.dtype
        curvature = memory.trial.local.curvature

        def full() -> tuple[Array, Array]:
            return self._gram(problem, curvature, damping, None).astype(
                dtype, copy=False
            ), np.True_

        if self.sample is None:
            return full()

        def sampled() -> tuple[Array, Array]:
            matrix = self._gram(problem, curvature, damping, self.sample).astype(dtype)
            return matrix, ((matrix.diagonal() == 0) & (gradient != 0)).any()

        def fresh() -> tuple[Array, Array]:
            matrix, wanting = branch(
                xp, memory.exact, lambda: (memory.matrix, np.True_), sampled
            )
            return branch(xp, wanting, full, lambda: (matrix, wanting))

        def corrected() -> tuple[Array, Array]:
            # The BFGS update: make the matrix agree with the last change of gradient.
            seen, expected = gradient - memory.gradient, memory.step @ memory.matrix
            matrix = memory.matrix + xp.outer(seen, ratio(seen, seen @ memory.step))
            matrix -= xp.outer(expected, ratio(expected, expected @ memory.step))
            return matrix, memory.exact

        stale = memory.slow | (state.optimality > _NEARLY_THERE)
        if problem.loss.has_flats:
            stale = xp is not np or stale or self._few_rows_bend(curvature)
        return branch(xp, stale, fresh, corrected)

    def _operator(
        self, problem: Problem, curvature: Curvature, damping: Array, state: State
    ) -> Operator:
        design, l2 = self.design, problem.penalty.l2
        xp, extra = namespace(l2), 0.0
        if problem.loss.has_flats:
            extra = damping * xp.tile(problem.moment("squares"), design.outputs or 1)
        if xp is not np or not (
            isinstance(curvature, Softmax) and problem.penalty.smooth
        ):
            return Operator.of(design, curvature, extra)
        # This preconditioner is dear, and still serves while the steps are short.
        if self.kept is None or state.optimality > 0.3 or state.work.slow:
            self.kept = Operator.of(design, curvature).inverse(l2)
        return Operator(design, curvature, None, kept=self.kept)

    def _hessian(
        self,
        problem: Problem,
        matrix: Array,
        local: Local,
        damping: Array,
        value: Array,
        state: State,
    ) -> Hessian:
        design, xp, curvature = (
            self.design,
            namespace(problem.penalty.l2),
            local.curvature,
        )
        flats = problem.loss.has_flats
        if self.form == "operator":
            return self._operator(problem, curvature, damping, state)
        if isinstance(curvature, Softmax) and problem.penalty.smooth:
            # Moving all classes together changes nothing; stiffen that direction.
            mean = design.unflatten(matrix.diagonal()).mean(axis=0) / design.outputs
            matrix = matrix + xp.tile(xp.diag(mean), (design.outputs, design.outputs))
        explicit = Explicit(matrix, design.eps)
        if self.form == "matrix":
            return explicit
        curvature = curvature.plus(damping, problem.weight) if flats else curvature
        floor = 30 * design.size * design.eps**1.25 * value
        return Operator(design, curvature, explicit.diagonal, 0.0, explicit, floor)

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
        aim = xp.maximum(tol * share, 0.1 * eps**0.5)

        def step(state: State) -> State:
            theta, memory = state.theta, state.work
            _, z, local, _ = memory.trial
            gradient = problem.gradient(memory.trial).astype(theta.dtype, copy=False)
            value = abs(local.value + penalty(theta)) + floor
            matrix, exact, damping = memory.matrix, memory.exact, memory.damping
            if flats:
                damping = damping * ratio(fetch(_size(local.slope)) ** 2, value)
            if self.form != "operator":
                matrix, exact = self._matrix(problem, gradient, damping, state)
            hessian = self._hessian(problem, matrix, local, damping, value, state)
            accuracy = clip(xp.sqrt(state.optimality), 0.05, 0.3)
            downhill = -gradient - penalty.l2 * theta
            if penalty.smooth:
                direction = hessian.solve(downhill, penalty.l2, None, accuracy)
                target = theta + direction
            else:
                model = Quadratic(hessian, theta, local.value, gradient, penalty)
                target = minimise(model, theta, tol, 100, accuracy).theta
                direction = target - theta
            descent = abs(
                inner(downhill, direction) - penalty.rough_change(theta, target)
            )
            optimality = xp.sqrt(ratio(descent, value))
            if (
                xp is np
                and not needs_z
                and optimality <= aim < state.optimality < _NEARLY_THERE
                and tails.is_still(problem, memory.trial, memory.move)
            ):
                return State(
                    target, optimality, np.True_, memory._replace(matrix=matrix)
                )
            # Long steps keep the settled rows moving, which would hide a tail's course.
            on_tail = (optimality < 1e-2) & tails.has_tails(problem.loss)
            longest = pick(on_tail, 1.0, 1e6) if penalty.smooth else 1.0
            move, trial = problem.probe(z, direction)
            trial = search(
                problem,
                memory.trial,
                trial,
                theta,
                target,
                direction,
                move,
                descent,
                longest,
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
            done = done | ((t == 0) & (exact | (self.sample is None)))
            slow = (slow & (optimality < _NEARLY_THERE)) | (t < 0.2)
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


@kernel
def _size(slope: Array) -> Array:
    return abs(slope).sum()
