"""Least squares with a smooth penalty: conjugate gradients on the data itself.

The three solvers differ only in the preconditioner. With a factorisation the first step
is already the answer, and later ones win back the digits that rounding took from it.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.backend import (
    Array,
    LinearMap,
    fetch,
    inner,
    kernel,
    namespace,
    pick,
    ratio,
)
from jaxlin.batching import batched_on_cpu
from jaxlin.design import Design
from jaxlin.linalg import traced_cholesky
from jaxlin.linalg.cholesky import cho_solve
from jaxlin.linalg.pseudoinverse import pseudoinverse
from jaxlin.linalg.traced_qr import qr, shard_count
from jaxlin.problem.curvature import Curvature, total
from jaxlin.problem.hessian import Explicit, Operator, is_wide_and_dense, require_memory
from jaxlin.problem.problem import Problem, advance
from jaxlin.solvers.base import Result, Solver, State, Step, first_state, iterate


def has_kernel_form(design: Design, most_rows: int = 8000) -> bool:
    """Whether to invert through a rows × rows matrix, which needs the rows together."""
    wide = is_wide_and_dense(design, most_rows)
    return wide and shard_count(design.matrix.toarray()) == 1


def factor_once(matrix: Array, ridge: Array) -> tuple[Array, Array, Array]:
    """A traced factor, the diagonal, and a lower bound on the condition number."""
    diagonal = _diagonal(matrix) + ridge
    diagonal = diagonal + (diagonal == 0)
    on_diagonal = np.eye(len(matrix), dtype=bool)
    factor = traced_cholesky.factor(jnp.where(on_diagonal, diagonal, matrix))
    growth = (diagonal / _diagonal(factor) ** 2).max()
    return factor, diagonal, jnp.where(factor[-1, -1] > 0, growth, jnp.inf)


def is_mild(growth: Array, eps: float) -> Array:
    """Whether a solve with the Gram matrix needs no refinement against the data."""
    return growth < eps**-0.25


class _Search(NamedTuple):
    error: Array
    gradient: Array
    direction: Array
    size: Array
    floor: Array


class ConjugateGradient(Solver):
    """Needs only products with X. For squared loss with an L2 penalty or none."""

    max_iter: Array = 10_000

    def check(self, problem: Problem) -> None:
        self.require(
            problem.least_squares and problem.penalty.smooth,
            "the squared loss, with an L2 penalty or none and no bounds",
        )

    def preconditioner(self, problem: Problem) -> LinearMap:
        return Operator.of_squares(problem).inverse(problem.penalty.l2)

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        step, state = self._before_start(problem, theta)
        return step, first_state(theta, step(state).work)

    def _before_start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        """The step, and a state at zero from which it goes to θ without a search."""
        xp = namespace(theta)
        design, weight, l2 = problem.design, problem.weight, problem.penalty.l2
        precondition = self.preconditioner(problem)
        aim = xp.maximum(self.tol**2, 0.1 * design.eps**0.5)

        def step(state: State) -> State:
            s = state.work
            started, move = s.size >= 0, design.dot(s.direction)
            bend = total(move, _weigh(move, weight)[0]) + inner(
                l2 * s.direction, s.direction
            )
            length = pick(started, ratio(-inner(s.gradient, s.direction), bend), 1.0)
            theta = state.theta + length * s.direction
            error = advance(s.error, length, move)
            pull, loss = _weigh(error, weight)
            gradient = design.tdot(pull) + l2 * theta
            newton = -precondition(gradient)
            value = fetch(loss) + inner(l2 * theta, theta)
            floor = pick(started, s.floor, design.eps * value)
            size = abs(inner(gradient, newton))
            optimality = xp.sqrt(ratio(size, value + floor))
            done = started & (optimality <= aim)
            if type(self) is not ConjugateGradient:
                theta = theta + done * newton  # the last correction is already paid for
            direction = newton + ratio(size, s.size) * s.direction
            search = _Search(error, gradient, direction, size, floor)
            return State(theta, optimality, done, search)

        error = _error_at_zero(problem.y, problem.offset)
        zero, unset = xp.zeros_like(theta), xp.asarray(-1, theta.dtype)[()]
        return step, first_state(zero, _Search(error, zero, theta, unset, unset))


class Cholesky(ConjugateGradient):
    """Factors the Gram matrix, or the kernel matrix of a wide X."""

    max_iter: Array = 100

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not has_kernel_form(problem.design):
            require_memory(problem.design.size, "Cholesky")

    def preconditioner(self, problem: Problem) -> LinearMap:
        design, l2 = problem.design, problem.penalty.l2
        if has_kernel_form(design):
            return Operator.of(design, Curvature(problem.weight)).by_rows(l2)
        return Explicit(problem.moment("gram"), design.eps).inverse(l2)

    def from_summary(self, problem: Problem) -> Result:
        """A traced solve without the data, `converged` if the conditioning is good."""
        q, l2, eps = problem.summary, problem.penalty.l2, problem.design.eps
        factor, diagonal, growth = factor_once(q.hessian.matrix, l2)
        step = cho_solve(factor, -q.gradient - l2 * q.anchor)
        # Cancellation in θ is another lower bound on the condition number.
        spread = inner(diagonal * step, step)
        growth = jnp.maximum(growth, ratio(spread, 2 * q.value))
        converged = is_mild(growth, eps) & jnp.isfinite(spread)
        return Result(q.anchor + step, eps * growth, converged, np.int32(1))

    def from_data(self, problem: Problem, theta: Array) -> Result:
        """`run`, with the start inside the loop, which halves what is compiled."""
        step, state = self._before_start(problem, theta)
        result = iterate(step, state, self.tol, self.max_iter + 1, problem.design.eps)
        return result._replace(n_iter=result.n_iter - 1)


class SVD(ConjugateGradient):
    """Factors a dense X itself: slower than `Cholesky`, with twice the digits."""

    max_iter: Array = 100

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require(not problem.design.matrix.sparse, "a dense X")
        require_memory(problem.design.size, "SVD")

    def preconditioner(self, problem: Problem) -> LinearMap:
        design, l2 = problem.design, problem.penalty.l2
        rows = design.dot(jnp.eye(design.size, dtype=l2.dtype)).T
        root = qr(jnp.sqrt(problem.weight)[:, None] * rows)[1]
        stacked = jnp.concatenate([root, jnp.diag(jnp.sqrt(l2))])
        factor = batched_on_cpu(
            lambda A: pseudoinverse(A, design.eps, design.intercept)
        )
        return factor(stacked).solve_normal


@kernel
def _weigh(error: Array, weight: Array) -> tuple[Array, Array]:
    pull = weight * error
    return pull, pull @ error


@kernel
def _error_at_zero(y: Array, offset: Array) -> Array:
    return -y if offset is None else offset - y


def _diagonal(matrix: Array) -> Array:
    """As a strided slice: `diagonal()` gathers, which takes longer to compile."""
    return lax.slice(matrix.reshape(-1), (0,), (matrix.size,), (len(matrix) + 1,))
