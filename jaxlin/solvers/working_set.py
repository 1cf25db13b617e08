"""Wide L1 problems: solve on the few columns that matter, and check the rest."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, fetch, namespace, on_device, static
from jaxlin.design import Design, Sparse
from jaxlin.losses import PiecewiseLinear
from jaxlin.solvers.base import Solver, State, Step, resolution, run
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.problem import Problem
from jaxlin.solvers.proximal import ProximalGradient, squared_error, violation_size
from jaxlin.solvers.regulariser import UserRegulariser

_FIRST_SIZE = 100


def applies(problem: Problem) -> bool:
    design, penalty = problem.design, problem.penalty
    traced_sparse = isinstance(design.matrix, Sparse) and design.namespace() is not np
    unsuited = isinstance(problem.loss, PiecewiseLinear) or isinstance(
        penalty, UserRegulariser
    )
    return penalty.l1 is not None and not (traced_sparse or unsuited)


class _Survey(NamedTuple):
    priority: Array  # per column: positive if it should enter
    used: Array
    slope: Array


class WorkingSet(Solver):
    """For an L1 or elastic-net penalty with a smooth loss, when few columns are used.

    On the host the set grows as needed. A trace must fix its `size`; if more columns
    than that are in use, they take turns.
    """

    max_iter: Array = 200
    size: int | None = static(None)

    def check(self, problem: Problem) -> None:
        self.require(applies(problem), "a smooth loss, an L1 term and a dense X")

    def _choose(self, survey: _Survey, n_rows: int, compiled: bool) -> Array:
        priority, used, _ = survey
        xp = namespace(priority)
        if xp is not np:
            size = min(len(used), self.size or int(np.clip(1.25 * n_rows, 64, 1500)))
            stay = used & (used.sum() < 0.9 * size)
            return jax.lax.top_k(xp.where(stay, np.inf, priority), size)[1]
        count = np.count_nonzero(used)
        wanted = np.count_nonzero(priority[~used] > 0)
        # A few near misses are cheap now, and often save a round.
        size = count + min(2 * wanted + 20 + count // 8, max(_FIRST_SIZE, count))
        if compiled:  # each size costs a compilation, so there are few
            size = max(128, 1 << int(size - 1).bit_length())
        size = min(size, len(used))
        return np.sort(
            np.argpartition(np.where(used, -np.inf, -priority), size - 1)[:size]
        )

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        xp, design, penalty = namespace(theta), problem.design, problem.penalty
        p, eps = design.matrix.shape[1], design.eps
        squared = problem.least_squares
        solver = ProximalGradient(self.tol) if squared else Newton(self.tol)
        spread = xp.tile(problem.moment("squares"), design.outputs or 1)
        spread = spread + np.finfo(theta.dtype).tiny ** 0.5

        def per_column(values: Array) -> Array:
            return values.reshape(-1, design.width).max(axis=0)[:p]

        def survey(part: Problem, inside: Array, theta: Array) -> tuple[Array, _Survey]:
            """Check every column, using the predictions of the working set alone."""
            if squared:
                value, gradient = squared_error(part, inside, design)
                diagonal = spread
            else:
                local = part.evaluate(part.predict(inside))
                value, gradient = local.value, design.tdot(local.slope)
                diagonal = spread * (fetch(local.curvature.diagonal().sum()) + eps)
            diagonal = diagonal + penalty.l2
            violation = penalty.violation(theta, gradient)
            sizes = violation_size(
                violation, theta, diagonal, value + penalty(theta), eps
            )
            slack = xp.minimum(abs(gradient) - penalty.l1, 0) / xp.sqrt(diagonal)
            priority = per_column(xp.where(sizes > 0, sizes, slack))
            return sizes, _Survey(priority, per_column(theta != 0), gradient)

        def restrict(columns: Array, theta: Array) -> tuple[Problem, Array]:
            index = xp.append(columns, p) if design.intercept else columns
            index = (
                design.width * xp.arange(design.outputs or 1)[:, None] + index
            ).ravel()
            narrow: Design = design.replace(matrix=design.matrix.columns(columns))
            part = problem.replace(
                design=narrow, known=None, penalty=penalty.map(lambda a: a[..., index])
            )
            if xp is not np:  # columns in use may have been left out
                rest = problem.predict(theta.at[index].set(0))
                part = part.replace(offset=rest)
            return part, index

        def step(state: State) -> State:
            columns = self._choose(state.work, design.n_rows, on_device(problem.y))
            part, index = restrict(columns, state.theta)
            inner = run(solver, part, state.theta[..., index])
            if xp is np:
                theta = state.theta.copy()
                theta[..., index] = inner.theta
                outside = np.bincount(index, minlength=design.size) == 0
            else:
                theta = state.theta.at[index].set(inner.theta)
                outside = xp.ones(design.size, bool).at[index].set(False)
            sizes, found = survey(part, inner.theta, theta)
            missed = (sizes * outside).max(axis=-1)
            aim = xp.maximum(1e-3 * self.tol, 1e-2 * resolution(eps))
            optimality = xp.maximum(missed, inner.optimality)
            return State(theta, optimality, missed <= aim, found)

        sizes, found = survey(problem, theta, theta)
        optimality = sizes.max(axis=-1)
        return step, State(theta, optimality, optimality < 0, found)
