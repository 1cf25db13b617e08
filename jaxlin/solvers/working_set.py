"""Wide L1 problems: solve on the few columns that matter, and check the rest."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, fetch, namespace, on_device, put, static
from jaxlin.design import Design
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.hessian import Form, cheaper_form
from jaxlin.problem.problem import Problem
from jaxlin.problem.quadratic import squared_error, violation_size
from jaxlin.problem.regulariser import UserRegulariser
from jaxlin.problem.sums import Sums
from jaxlin.solvers.base import Solver, State, Step
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.proximal import ProximalGradient, patience
from jaxlin.solvers.proximal.refinement import run_refined

_ROUGH = 3e-3  # an optimality above which many columns are still missing
_REFINED_STEPS = 25  # in a round; at rounding level they can creep on for ever


class _Survey(NamedTuple):
    priority: Array  # per column: positive if it should enter
    used: Array
    slope: Array


class WorkingSet(Solver):
    """For an L1 or elastic-net penalty with a smooth loss, when few columns are used.

    On the host the set grows as needed. A trace must fix its `size`; if more columns
    than that are in use, they take turns. `refined` is for columns that nearly cancel:
    see `Newton`.
    """

    max_iter: Array = 200
    size: int | None = static(default=None)
    refined: bool = static(default=False)

    def check(self, problem: Problem) -> None:
        matrix, penalty = problem.design.matrix, problem.penalty
        self.require(
            not isinstance(problem.loss, PiecewiseLinear)
            and not isinstance(penalty, UserRegulariser)
            and penalty.l1 is not None
            and not (matrix.sparse and matrix.traced),
            "a smooth loss, an L1 term and a dense X",
        )

    def _choose(self, survey: _Survey, problem: Problem) -> Array:
        priority, used, _ = survey
        xp, matrix = namespace(priority), problem.design.matrix
        if xp is not np:
            size = min(
                len(used), self.size or int(np.clip(1.25 * matrix.shape[0], 64, 1500))
            )
            stay = used & (used.sum() < 0.9 * size)
            return jax.lax.top_k(xp.where(stay, np.inf, priority), size)[1]
        count, wanted = int(used.sum()), int((priority[~used] > 0).sum())
        # Up to this many columns, their Gram matrix costs less than a pass over X.
        cheap = 100 if matrix.sparse else min((10 * len(used)) ** 0.5, matrix.shape[0])
        # A few near misses are cheap now, and often save a round.
        size = count + int(min(2 * wanted + 20 + count // 8, max(cheap, count, 30)))
        # A lasso uses no more columns than there are rows.
        size = min(size, int(max(1.2 * matrix.shape[0], 1.15 * count + 20)))
        if on_device(problem.y):  # each size costs a compilation, so there are few
            size = max(128, 1 << int(size - 1).bit_length())
        size = min(size, len(used))
        return np.sort(
            np.argpartition(np.where(used, -np.inf, -priority), size - 1)[:size]
        )

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        xp, design, penalty = namespace(theta), problem.design, problem.penalty
        p, eps, squared = design.matrix.shape[1], design.eps, problem.least_squares
        spread = xp.tile(problem.rough_squares(), design.outputs or 1)
        spread = spread + np.finfo(theta.dtype).tiny ** 0.5
        # Among nearly parallel columns, a tiny violation can hide a large gain.
        aim = xp.maximum(1e-8 * self.tol, 100 * eps)

        def per_column(values: Array) -> Array:
            return values.reshape(-1, design.width).max(axis=0)[:p]

        def survey(
            part: Problem, inside: Array, theta: Array, index: Any
        ) -> tuple[Array, _Survey]:
            """The worst violation outside `index`, from the working set's predictions."""
            if squared:
                value, gradient = squared_error(part, inside, design)
                diagonal = spread
            else:
                local = part.evaluate(part.predict(inside))
                value, gradient = local.value, design.tdot(local.slope)
                diagonal = spread * (fetch(local.curvature.diagonal().sum()) + eps)
            value = value + part.penalty(inside) if xp is np else value + penalty(theta)
            excess = abs(gradient) - penalty.l1
            priority = excess.reshape(-1, design.size).max(axis=0) / xp.sqrt(diagonal)
            used = (theta != 0).reshape(-1, design.size).any(axis=0)
            # Only a few coordinates can be in violation, and the host looks at just those.
            few = (
                np.flatnonzero((priority > 0) | used)
                if xp is np
                else xp.arange(design.size)
            )
            some, at = penalty.at((..., few)), theta[..., few]
            violation = some.violation(at, gradient[..., few])
            sizes = violation_size(violation, at, diagonal[few] + some.l2, value, eps)
            worst = sizes.reshape(-1, max(len(few), 1)).max(axis=0, initial=0)
            priority = put(
                priority, few, xp.where(worst > 0, worst, xp.minimum(priority[few], 0))
            )
            outside = put(xp.ones(design.size, bool), index, False)[few]
            missed = (sizes * outside).max(axis=-1, initial=0) + 0 * gradient.sum(
                axis=-1
            )
            return missed, _Survey(per_column(priority), per_column(used), gradient)

        def restrict(columns: Array, theta: Array) -> tuple[Problem, Array]:
            index = xp.append(columns, p) if design.intercept else columns
            index = (
                design.width * xp.arange(design.outputs or 1)[:, None] + index
            ).ravel()
            narrow = design.columns(columns)
            part = problem.replace(
                design=narrow, sums=None, penalty=penalty.at((..., index))
            )
            if xp is not np:  # columns in use may have been left out
                return part.replace(
                    offset=problem.predict(theta.at[index].set(0))
                ), index
            if squared and _affords_gram(narrow):
                part = part.replace(sums=Sums(narrow.gram(part.weight), by_gram=True))
            return part, index

        def step(state: State) -> State:
            part, index = restrict(self._choose(state.work, problem), state.theta)
            # While the set is still far from complete, a rough fit ranks columns as well.
            worst = state.optimality.max()
            wanted = ((state.work.priority > 0) | state.work.used).sum()
            rough = xp is np and 200 < len(index) < wanted and worst > _ROUGH
            solver: Solver
            if self.refined:
                form: Form = "refined" if _affords_gram(part.design) else "operator"
                solver, rough = Newton(self.tol, _REFINED_STEPS, form), False
            elif squared:
                solver = ProximalGradient(
                    self.tol, patience(xp, 1000), 0.02 * worst if rough else 0.0
                )
            else:
                solver = Newton(1e3 * self.tol if rough else self.tol)
            inner = run_refined(solver, part, state.theta[..., index])
            theta = put(state.theta, index, inner.theta)
            missed, found = survey(part, inner.theta, theta, index)
            optimality = xp.maximum(missed, inner.optimality)
            done = (missed <= aim) & (not rough)
            if xp is np and not (rough or inner.converged.all()):
                done |= True  # more rounds would stall too
            return State(theta, optimality, done, found)

        optimality, found = survey(problem, theta, theta, np.zeros(0, int))
        return step, State(theta, optimality, optimality < 0, found)


def _affords_gram(design: Design) -> bool:
    dense = not design.matrix.sparse
    return (dense and design.size <= 4000) or cheaper_form(design) == "matrix"
