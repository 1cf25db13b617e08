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
from jaxlin.losses import Loss, PiecewiseLinear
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
from jaxlin.solvers.linalg import ratio
from jaxlin.solvers.linesearch import Trial, search
from jaxlin.solvers.problem import Local, Problem
from jaxlin.solvers.proximal import Quadratic, minimise

_NEARLY_THERE = 0.03  # below this optimality the Hessian has all but stopped changing


class Memory(NamedTuple):
    """What a step leaves for the next."""

    trial: Trial
    matrix: Array
    gradient: Array
    step: Array
    damping: Array
    slow: Array
    exact: Array  # a sample of the rows has been found wanting


class Newton(Solver):
    """For smooth losses with any penalty. Tall data gets its Hessian from a sample.

    `form` is how the Hessian is held: "matrix", "operator", "refined" (the operator,
    preconditioned by the matrix), or None for the cheaper of the first two.
    """

    max_iter: Array = 200
    form: Form | None = static(None)

    def check(self, problem: Problem) -> None:
        self.require(not isinstance(problem.loss, PiecewiseLinear), "a smooth loss")
        if self.form in ("matrix", "refined"):
            require_memory(problem.design.size, "Newton's method")

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        return NewtonSteps(problem, self.form).start(problem, theta, self.tol)


class NewtonCG(Newton):
    """Newton's method with each step solved by conjugate gradients."""

    form: Form | None = static("operator")


class NewtonSteps:
    """Newton's method on one design, for any losses that are fitted to it in turn."""

    def __init__(self, problem: Problem, form: Form | None) -> None:
        self.design = design = problem.design
        self.form = form or cheaper_form(design)
        self.sample = sample_size(design, 50) if self.form == "matrix" else None
        # Where the loss is flat, least-squares curvature stands in for the missing one.
        self.metric = None
        if problem.loss.has_flats:
            xp, outputs = namespace(problem.penalty.l2), design.outputs or 1
            if self.form == "operator":
                self.metric = xp.tile(problem.moment("squares"), outputs)
            else:
                gram = problem.moment("gram")
                self.metric = (
                    gram
                    if outputs == 1
                    else xp.kron(xp.eye(outputs, dtype=gram.dtype), gram)
                )

    def _matrix(
        self, curvature: Curvature, gradient: Array, state: State
    ) -> tuple[Array, Array]:
        """The Hessian matrix, and whether samples are no longer trusted."""
        xp, memory = namespace(gradient), state.work

        def full() -> tuple[Array, Array]:
            return curvature.gram(self.design).astype(state.theta.dtype), np.True_

        if self.sample is None:
            return full()

        def sampled() -> tuple[Array, Array]:
            matrix = curvature.gram(self.design, self.sample).astype(state.theta.dtype)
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
        return branch(xp, self.metric is not None or stale, fresh, corrected)

    def _hessian(
        self,
        problem: Problem,
        matrix: Array,
        local: Local,
        damping: Array,
        value: Array,
    ) -> Hessian:
        design, xp = self.design, namespace(problem.penalty.l2)
        if self.form == "operator":
            extra = 0.0 if self.metric is None else damping * self.metric
            return Operator.of(design, local.curvature, extra)
        curvature = local.curvature
        if self.metric is not None:
            matrix = matrix + damping * self.metric
        if isinstance(curvature, Softmax) and problem.penalty.smooth:
            # Moving all classes together changes nothing; stiffen that direction.
            mean = design.unflatten(matrix.diagonal()).mean(axis=0) / design.outputs
            matrix = matrix + xp.tile(xp.diag(mean), (design.outputs, design.outputs))
        explicit = Explicit(matrix, design.eps)
        if self.form == "matrix":
            return explicit
        if self.metric is not None:
            curvature = Curvature(curvature.weight + damping * problem.weight)
        floor = 30 * design.size * design.eps**1.25 * value
        return Operator(design, curvature, explicit.diagonal, 0.0, explicit, floor)

    def start(
        self, problem: Problem, theta: Array, tol: Array, z: Array = None
    ) -> tuple[Step, State]:
        """`z` is θ's predictions, if they are at hand."""
        xp, design, penalty = namespace(theta), self.design, problem.penalty
        eps = design.eps
        # Exact steps converge so fast that further digits are almost free.
        quick = self.form != "operator" and self.sample is None
        aim = xp.maximum(tol * (1e-2 if quick else 1e-1), 0.1 * eps**0.5)

        def step(state: State) -> State:
            theta, memory = state.theta, state.work
            _, z, local = memory.trial
            gradient = design.tdot(local.slope).astype(theta.dtype, copy=False)
            value = abs(local.value + penalty(theta)) + floor
            matrix, exact = memory.matrix, memory.exact
            if self.form != "operator":
                matrix, exact = self._matrix(local.curvature, gradient, state)
            damping = memory.damping
            if self.metric is not None:
                damping = damping * ratio(fetch(_size(local.slope)) ** 2, value)
            hessian = self._hessian(problem, matrix, local, damping, value)
            accuracy = clip(xp.sqrt(state.optimality), 0.05, 0.3)
            if penalty.smooth:
                downhill = -gradient - penalty.l2 * theta
                direction = hessian.solve(downhill, penalty.l2, None, accuracy)
                target = theta + direction
            else:
                model = Quadratic(hessian, theta, local.value, gradient, penalty)
                target = minimise(model, theta, tol, 100, accuracy).theta
                direction = target - theta
            descent = -inner(gradient + penalty.l2 * theta, direction)
            descent = abs(descent - penalty.rough_change(theta, target))
            move = design.dot(direction)
            trial = search(
                problem, memory.trial, theta, target, direction, move, descent
            )
            t = trial.length
            theta = pick(t == 1, target, theta + t * direction)
            if not penalty.smooth:
                theta = penalty.feasible(theta)
            # A long step shows that the decrement understated the distance.
            optimality = xp.sqrt(ratio(descent * xp.maximum(t, 1), value))
            slow = optimality > 0.5 * state.optimality
            stuck = slow & (optimality <= resolution(eps))
            done = (optimality <= aim) | stuck
            optimality, done = _check_tails(
                problem, trial, move, optimality, done, t > 0
            )
            slow = (slow & (optimality < _NEARLY_THERE)) | (t < 0.2)
            change = pick(t < 0.3, 1 / xp.maximum(t, 0.1), pick(t < 0.7, 0.5, 0.1))
            damping = clip(memory.damping * change, eps, 1.0)
            done = done | ((t == 0) & (exact | (self.sample is None)))
            work = Memory(
                trial, matrix, gradient, t * direction, damping, slow, exact | slow
            )
            return State(theta, optimality, done, work)

        z = problem.predict(theta) if z is None else z
        local = problem.evaluate(z)
        # An exact fit has no objective to be relative to; its rounding errors serve.
        floor = eps * (local.curvature.along(z) + eps**0.5 * abs(local.value))
        zero = xp.zeros((), theta.dtype)[()]
        shape = (0, 0) if self.form == "operator" else (design.size, design.size)
        matrix = xp.zeros(shape, theta.dtype)
        memory = Memory(
            Trial(zero, z, local), matrix, theta, theta, zero + 1e-2, zero > 0, zero > 0
        )
        return step, first_state(theta, memory)


def _check_tails(
    problem: Problem,
    trial: Trial,
    move: Array,
    optimality: Array,
    done: Array,
    moved: Array,
) -> tuple[Array, Array]:
    """On a loss's exponential tail, a tiny decrement does not mean a tiny step.

    Keep going while predictions still move, unless they provably can move for ever.
    """
    loss, xp = problem.loss, namespace(optimality)
    if type(loss).wrong_way is Loss.wrong_way:
        return optimality, done
    eps = problem.design.eps
    perfect = trial.local.value < eps**0.625

    def look() -> tuple[Array, Array]:
        witness = pick(perfect, trial.z, move)
        travel, wrong = fetch(_tails(witness, trial.z, problem.y, problem.weight, loss))
        moving = (travel > 0.01) & moved
        escaping = moving & (wrong <= eps**0.6) & problem.penalty.lets_escape()
        settled = done & (perfect | ~moving | (optimality < 100 * eps))
        return pick(escaping, np.inf + 0 * optimality, optimality), escaping | settled

    return branch(xp, done | perfect | (optimality < eps**0.25), look, lambda: (optimality, done))


@kernel
def _tails(move: Array, z: Array, y: Array, weight: Array, loss: Loss) -> Array:
    xp = namespace(move)
    move = move * (weight > 0)
    wrong = loss.wrong_way(move, y).max() / abs(move).max()  # type: ignore[union-attr]
    return xp.stack([(abs(move) / (1 + abs(z))).max(), wrong])


@kernel
def _size(slope: Array) -> Array:
    return abs(slope).sum()
