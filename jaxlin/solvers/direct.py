"""Least squares with a smooth penalty: conjugate gradients on the data itself.

The three solvers differ only in the preconditioner. With a factorisation the first step
is already the answer, and later ones win back the digits that rounding took from it.
"""

import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, LinearMap, fetch, inner, kernel, namespace, ratio
from jaxlin.batching import batched_on_cpu
from jaxlin.linalg.conjugate_gradients import Krylov
from jaxlin.linalg.pseudoinverse import pseudoinverse
from jaxlin.linalg.traced_qr import qr
from jaxlin.problem.accurate import factored_inverse, is_wide
from jaxlin.problem.curvature import Curvature, total
from jaxlin.problem.hessian import Explicit, Operator, require_memory
from jaxlin.problem.problem import Problem, advance
from jaxlin.solvers.base import Solver, State, Step, first_state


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
        if xp is np and type(self) is ConjugateGradient and l2.any():
            aim = max(aim, 1e-3 * self.tol)  # here every digit costs steps

        def step(state: State) -> State:
            s, error = state.work
            move = design.dot(s.direction)
            bend = total(move, _weigh(move, weight)[0])
            bend = bend + inner(l2 * s.direction, s.direction)
            length = ratio(inner(s.residual, s.direction), bend)
            # Carrying the errors, not the gradient, keeps the digits of a QR solve.
            error = advance(error, length, move)
            pull, loss = _weigh(error, weight)
            s = s.advance(length, lambda x: -design.tdot(pull) - l2 * x, precondition)
            value = fetch(loss) + inner(l2 * s.x, s.x) + floor
            optimality = xp.sqrt(ratio(abs(s.size), value))
            return State(s.x, optimality, optimality <= aim, (s, error))

        error = advance(problem.predict(theta), -1.0, problem.y)
        pull, loss = _weigh(error, weight)
        floor = design.eps * (fetch(loss) + inner(l2 * theta, theta))
        first = Krylov.at(theta, -design.tdot(pull) - l2 * theta, precondition)
        return step, first_state(theta, (first, error))


class Cholesky(ConjugateGradient):
    """Factors the Gram matrix, or the kernel matrix of a wide X."""

    max_iter: Array = 100

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not is_wide(problem.design):
            require_memory(problem.design.size, "Cholesky")

    def preconditioner(self, problem: Problem) -> LinearMap:
        design, l2 = problem.design, problem.penalty.l2
        if is_wide(design):
            return factored_inverse(design, Curvature(problem.weight), l2, l2 == l2)
        return Explicit(problem.moment("gram"), design.eps).inverse(l2)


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
