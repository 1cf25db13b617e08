"""Least squares with a smooth penalty: conjugate gradients on the data itself.

The three solvers differ only in the preconditioner. With a factorisation the first step
is already the answer, and later ones win back the digits that rounding took from it.
"""

from typing import NamedTuple

from jaxlin.backend import Array, fetch, inner, kernel, namespace
from jaxlin.design import Dense
from jaxlin.solvers.base import Result, Solver, State, Step, first_state
from jaxlin.solvers.curvature import Curvature, total
from jaxlin.solvers.hessian import (
    Explicit,
    Operator,
    is_wide_and_dense,
    require_memory,
)
from jaxlin.solvers.linalg import LinearMap, cho_solve, cholesky, ratio
from jaxlin.solvers.problem import Problem, advance
from jaxlin.solvers.pseudoinverse import pseudoinverse

KERNEL_ROWS = 8000


class _Search(NamedTuple):
    error: Array
    gradient: Array
    direction: Array
    size: Array


class ConjugateGradient(Solver):
    """Needs only products with X. For squared loss with an L2 penalty or none."""

    max_iter: Array = 10_000

    def check(self, problem: Problem) -> None:
        self.require(
            problem.least_squares and problem.penalty.smooth,
            "the squared loss, with an L2 penalty or none and no bounds",
        )

    def preconditioner(self, problem: Problem) -> LinearMap:
        hessian = Operator.of(problem.design, Curvature(problem.weight))
        return hessian.inverse(problem.penalty.l2)

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        xp = namespace(theta)
        design, weight, l2 = problem.design, problem.weight, problem.penalty.l2
        precondition = self.preconditioner(problem)
        aim = xp.maximum(self.tol**2, 0.1 * design.eps**0.5)

        def descend(theta: Array, error: Array) -> tuple[Array, Array, Array]:
            pull, loss = _weigh(error, weight)
            gradient = design.tdot(pull) + l2 * theta
            return (
                gradient,
                -precondition(gradient),
                fetch(loss) + inner(l2 * theta, theta),
            )

        error = advance(problem.predict(theta), -1.0, problem.y)
        gradient, direction, value = descend(theta, error)
        floor = design.eps * value

        def step(state: State) -> State:
            s = state.work
            move = design.dot(s.direction)
            bend = total(move, _weigh(move, weight)[0]) + inner(
                l2 * s.direction, s.direction
            )
            length = ratio(-inner(s.gradient, s.direction), bend)
            theta = state.theta + length * s.direction
            error = advance(s.error, length, move)
            gradient, newton, value = descend(theta, error)
            size = abs(inner(gradient, newton))
            optimality = xp.sqrt(ratio(size, value + floor))
            done = optimality <= aim
            if type(self) is not ConjugateGradient:
                theta = theta + done * newton  # the last correction is already paid for
            direction = newton + ratio(size, s.size) * s.direction
            return State(
                theta, optimality, done, _Search(error, gradient, direction, size)
            )

        search = _Search(error, gradient, direction, -inner(gradient, direction))
        return step, first_state(theta, search)


class Cholesky(ConjugateGradient):
    """Factors the Gram matrix, or the kernel matrix of a wide X."""

    max_iter: Array = 100

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not is_wide_and_dense(problem.design, KERNEL_ROWS):
            require_memory(problem.design.size, "Cholesky")

    def preconditioner(self, problem: Problem) -> LinearMap:
        design, l2 = problem.design, problem.penalty.l2
        if is_wide_and_dense(design, KERNEL_ROWS):
            return Operator.of(design, Curvature(problem.weight)).by_rows(l2)
        return Explicit(problem.moment("gram"), design.eps).inverse(l2)

    def from_summary(self, problem: Problem) -> Result:
        """A solve without the data. It has `converged` if the conditioning is good."""
        q, l2, eps = problem.summary, problem.penalty.l2, problem.design.eps
        xp, diagonal = namespace(l2), q.hessian.diagonal + l2
        factor = cholesky(q.hessian.matrix, l2, eps)
        step = cho_solve(factor, -q.gradient - l2 * q.anchor)
        # Two lower bounds on the condition number: the pivots, and cancellation in θ.
        growth = (diagonal / factor.diagonal() ** 2).max()
        growth = xp.maximum(growth, ratio(inner(diagonal * step, step), 2 * q.value))
        converged = (growth < eps**-0.25) & xp.isfinite(step.sum())
        return Result(q.anchor + step, eps * growth, converged, xp.int32(1))


class SVD(ConjugateGradient):
    """Factors a dense X itself: slower than `Cholesky`, with twice the digits."""

    max_iter: Array = 100

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require(isinstance(problem.design.matrix, Dense), "a dense X")
        require_memory(problem.design.size, "SVD")

    def preconditioner(self, problem: Problem) -> LinearMap:
        design, l2 = problem.design, problem.penalty.l2
        xp = namespace(l2)
        rows = design.matrix.values  # type: ignore[attr-defined]
        if design.intercept:
            rows = xp.concatenate([rows, xp.ones_like(rows[:, :1])], axis=1)
        root = xp.linalg.qr(xp.sqrt(problem.weight)[:, None] * rows, mode="r")
        stacked = xp.concatenate([root, xp.diag(xp.sqrt(l2))])
        return pseudoinverse(stacked, design.eps, design.intercept).solve_normal


@kernel
def _weigh(error: Array, weight: Array) -> tuple[Array, Array]:
    pull = weight * error
    return pull, pull @ error
