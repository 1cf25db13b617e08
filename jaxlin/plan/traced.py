"""Take a plan's route with fixed shapes, for any multiple of a problem's penalty."""

import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, ratio, resolution
from jaxlin.judge import judge
from jaxlin.linalg.cholesky import checked_cholesky
from jaxlin.losses import PiecewiseLinear
from jaxlin.plan.solvers import solver_of
from jaxlin.plan.table import Plan, Rung, plan
from jaxlin.plan.traits import Traits
from jaxlin.problem.accurate import is_factored
from jaxlin.problem.hessian import cheaper_form
from jaxlin.problem.problem import Problem
from jaxlin.problem.sums import Sums
from jaxlin.reductions import gram
from jaxlin.reductions.reweighting import Reweighted
from jaxlin.reductions.row_space import traced_row_space
from jaxlin.solvers import SGD, Solver
from jaxlin.solvers.base import Result
from jaxlin.solvers.lagrangian import Multipliers


def plan_of(problem: Problem, named: Solver | None) -> Plan:
    """A solver that is named is the only rung."""
    if named is None:
        return plan(Traits.of_problem(problem))
    named.check(problem)
    return Plan((Rung(type(named).__name__),))


def tolerance(problem: Problem, asked: Array) -> Array:
    return jnp.maximum(asked, resolution(problem.design.eps))


def scaled(problem: Problem, alpha: Array) -> Problem:
    return (
        problem
        if alpha is None
        else problem.replace(penalty=problem.penalty.scaled(alpha))
    )


class Route:
    """What the fits to one problem share. With `several`, its Gram matrix is exact."""

    def __init__(
        self,
        whole: Problem,
        named: Solver | None,
        limits: tuple[Array, int | None],
        centred: bool,
        several: bool,
    ) -> None:
        rung, (tol, max_iter) = plan_of(whole, named).routes[0], limits
        self.whole, self.tol = whole, tolerance(whole, tol)
        self.space = self.summary = None
        self.problem = problem = whole
        if "row space" in rung.reductions:
            self.space = traced_row_space(whole, centred)
            self.problem = problem = self.space.problem(whole)
        design = problem.design
        self.solver = named or solver_of(rung, self.tol, max_iter, is_factored(design))
        if named and not problem.penalty.convex:
            self.solver = Reweighted(self.tol, inner=named)
        if "gram" in rung.reductions:
            self.gram = gram.gram_of(problem, several)
            self.summary = gram.at_constant(problem, self.gram)
        elif problem.least_squares and cheaper_form(design) == "matrix":
            self.problem = problem.replace(
                sums=Sums(problem.moment("gram"), problem.moment("squares"))
            )
        elif named is None and not isinstance(problem.loss, PiecewiseLinear):
            self.problem = problem.replace(
                design=design.replace(matrix=design.matrix.rough())
            )
        #: Whether a start saves nothing, so that fits may as well go side by side.
        self.direct = self.summary is not None and problem.penalty.smooth

    def start(self, theta: Array = None) -> Array:
        """In the unknowns that `fit` starts from, given those of the whole problem."""
        problem = self.problem
        if theta is not None and self.space is None:
            return problem.penalty.feasible(problem.canonical(theta))
        return (
            problem.origin()
            if self.summary is None
            else problem.penalty.feasible(self.summary.anchor)
        )

    def fit(self, alpha: Array, start: Array) -> tuple[Array, Result]:
        """A start for the next fit, and this one, as a brief judge finds it."""
        problem = scaled(self.problem, alpha)
        if self.summary is None:
            result = self.solver.run(problem, start)
        else:
            result = gram.solve(
                self.solver, problem, self.summary, self.gram.eps, start
            )
        start = jnp.where(jnp.isfinite(result.theta).all(), result.theta, start)
        theta, whole = result.theta, scaled(self.whole, alpha)
        if self.space is not None:
            theta = self.space.theta(problem.design, theta)
        slopes = result.work.slope if isinstance(result.work, Multipliers) else None
        result = result._replace(theta=whole.canonical(theta), work=slopes)
        # SGD gets close, and keeps its own stopping rule.
        if (self.summary is not None and self.space is None) or isinstance(
            self.solver, SGD
        ):
            return start, result
        if theta.dtype != np.float64:
            return start, result._replace(
                converged=result.converged & _is_resolved(problem)
            )
        optimality = judge(whole, result.theta, self.tol, slopes, brief=True).optimality
        converged = optimality <= self.tol
        if (
            whole.penalty.smooth and slopes is None
        ):  # a shorter answer may be left to find
            converged &= whole.penalty.l2.any()
        return start, result._replace(optimality=optimality, converged=converged)


def _is_resolved(problem: Problem) -> Array:
    """A device without float64 has no judge. A solver's measure holds if no columns cancel."""
    design, squares = problem.design.replace(outputs=None), problem.moment("squares")
    l2 = problem.penalty.l2[: design.width]
    growth = (
        design.width
        * ratio(squares, l2 + design.eps * squares)[: design.matrix.shape[1]].max()
    )
    if is_factored(design):
        growth = checked_cholesky(problem.moment("gram"), l2).condition ** 2
    return growth * design.eps < 1e-2
