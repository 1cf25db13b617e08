"""The Hessians of Newton's method: exact, sampled, corrected, or matrix-free."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, LinearMap, branch, namespace, ratio
from jaxlin.design import Design
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.problem.accurate import can_factor, steps_worth_a_factor
from jaxlin.problem.curvature import Curvature, Softmax
from jaxlin.problem.hessian import (
    Explicit,
    Form,
    Hessian,
    Operator,
    cheaper_form,
    sample_size,
)
from jaxlin.problem.problem import Local, Problem, Trial
from jaxlin.solvers.base import State

NEARLY_THERE = 0.03  # below this optimality the Hessian has all but stopped changing
_SOLVES = 6  # that a factor may expect to serve
_LARGE = 400  # unknowns
_DEAR = 600  # products: a factor that costs as much as these is never formed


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


class Hessians:
    """Supplies the Hessian for each step on one design."""

    def __init__(self, problem: Problem, form: Form | None) -> None:
        self.design = design = problem.design
        self.form = form or cheaper_form(design)
        self.may_factor = form is None and can_factor(design.size)
        self.sample = sample_size(design, 60) if self.form == "matrix" else None
        # Where each matrix would take all the rows, products usually find a step sooner.
        self.by_choice = (
            (form, self.form, self.sample) == (None, "matrix", None)
            and design.size > _LARGE
            and design.matrix.picks_rows
            and not (design.matrix.traced or problem.loss.has_flats)
            and problem.penalty.smooth
            and bool(problem.penalty.l2[: design.matrix.shape[1]].all())
        )
        self.form = "operator" if self.by_choice else self.form
        self.kept: LinearMap | None = None
        self.rounding_shows = False
        self.factor: LinearMap | None = None

    def direction(
        self, hessian: Hessian, rhs: Array, ridge: Array, tol: Array
    ) -> Array:
        """The Newton step. Where products are too slow to find it, a factor takes over.

        Nested categories do that. The factor then preconditions the later steps.
        """
        matrix, patience = self.design.matrix, _DEAR
        if isinstance(hessian, Explicit):
            return hessian.solve(rhs, ridge, None, tol)
        if self.may_factor and (self.by_choice or matrix.sparse) and not matrix.traced:
            patience = steps_worth_a_factor(self.design, hessian.curvature)
        if patience >= _DEAR:
            return hessian.solve(rhs, ridge, None, tol)
        step, reached = conjugate_gradients(
            lambda v: hessian.dot(v) + ridge * v,
            self.factor or self.kept or hessian.inverse(ridge),
            rhs,
            tol,
            max(patience // _SOLVES, 8),
        )
        if reached and step.any():
            return step
        gram = hessian.curvature.gram(hessian.design)
        self.factor = Explicit(gram, hessian.eps).inverse(ridge + hessian.damping)
        return self.factor(rhs)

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
        if type(curvature.weight) is not np.ndarray or self.design.outputs:
            return False
        few = 2 * self.sample if self.sample else self.design.n_rows // 2
        return bool(np.count_nonzero(curvature.weight > 0) <= few)

    def matrix(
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
            # A sample that misses a rare column promises more than the whole loss.
            step = Explicit(matrix, self.design.eps).inverse(problem.penalty.l2)(
                gradient
            )
            unseen = ((matrix.diagonal() == 0) & (gradient != 0)).any()
            return matrix, unseen | (
                gradient @ step > 1e3 * abs(memory.trial.local.value)
            )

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

        stale = memory.slow | (state.optimality > NEARLY_THERE)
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
        design, curvature = self._in_single(problem, curvature, state)
        if xp is not np or not (
            isinstance(curvature, Softmax) and problem.penalty.smooth
        ):
            return Operator.of(design, curvature, extra)
        operator = Operator(design, curvature, None)
        # This preconditioner is dear, and still serves while the steps are short.
        if self.kept is None or state.optimality > 0.5 or state.work.slow:
            self.kept = operator.inverse(l2)
        return operator.replace(kept=self.kept)

    def _in_single(
        self, problem: Problem, curvature: Curvature, state: State
    ) -> tuple[Design, Curvature]:
        """Use a float32 copy of X, if there is one, until progress shows its rounding."""
        single, memory = problem.sums and problem.sums.single, state.work
        self.rounding_shows |= bool(single and memory.slow and state.optimality < 1e-3)
        # Near a perfect fit, what curvature is left is a difference of probabilities.
        if single is None or self.rounding_shows or memory.trial.local.value < 1e-3:
            return self.design, curvature
        return self.design.replace(matrix=single), jax.tree.map(_narrowed, curvature)

    def hessian(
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


def _narrowed(values: Array) -> Array:
    """In float32, without numbers so small that products with them would be slow."""
    values = values.astype(np.float32)
    return values * (values > 1e-20)
