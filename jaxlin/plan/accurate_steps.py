"""Steps whose linear systems are solved to accuracy, for a fit that the judge refused."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlin.backend import Array, choose, namespace, pick, put
from jaxlin.judge import Verdict
from jaxlin.judge.separation import at_infinity
from jaxlin.problem.accurate import Factors, accurate_inverse
from jaxlin.problem.hessian import Explicit, Operator, cheaper_form
from jaxlin.problem.problem import Local, Problem, Trial
from jaxlin.problem.quadratic import Quadratic
from jaxlin.problem.stacks import by_column
from jaxlin.solvers import interior
from jaxlin.solvers.linesearch import search
from jaxlin.solvers.proximal import minimise
from jaxlin.solvers.working_set import choose_columns

_FEW_COLUMNS = 300  # up to this many, all are solved for


class AccurateSteps:
    """What one step leaves the next: its factors, and on the host its columns."""

    def __init__(self, damping: Array = 0.0) -> None:
        self.factors, self.damping = Factors(), damping
        self.held: Array = False

    def _columns(
        self, problem: Problem, theta: Array, gradient: Array
    ) -> tuple[Problem, Array]:
        """A working set that drops no column."""
        design, l1 = problem.design, problem.penalty.l1
        if l1 is None or design.width <= _FEW_COLUMNS or design.matrix.traced:
            return problem, slice(None)
        used = self.held | by_column(design, (theta != 0) | (l1 == 0))
        push = by_column(design, abs(gradient) / (l1 + (l1 == 0)))
        columns = choose_columns(problem, push, used, keeps=True)
        self.held = put(used, columns, True)
        return problem.columns(columns, theta)

    def proposals(
        self, given: Problem, start: interior.End, verdict: Verdict, gain: Array
    ) -> Iterator[interior.End]:
        """Solutions of the problem, or else of Newton's model of it, the likeliest first.

        While the last step's relative `gain` is large, a rough solution will do.
        """
        whole = given.replace(penalty=given.penalty.majorant(start[0]))
        problem, index = self._columns(whole, start[0], verdict.gradient)
        xp, theta, loss = namespace(start[0]), start[0][index], problem.loss

        def lifted(own: Array) -> Array:
            return put(0 * start[0], index, own)

        # A trace cannot change from the loss's own slopes to a path's.
        listed = loss.kink_width == 0 or (loss.kink_width is not None and xp is np)
        if listed and (problem.penalty.separable or not problem.penalty.selects):
            scale = verdict.floor, verdict.scale
            for own, slopes, sigma in interior.to_the_end(
                problem, theta, scale, None, start[2]
            ):
                yield lifted(own), slopes, sigma
            return

        trial, escapes = problem.probe(problem.offset, theta)[1], verdict.escape.any()
        extra = 1e-6 * xp.minimum(verdict.gap, verdict.scale) / (1 + trial.z**2)
        if xp is np and gain < 1e-6 and not (problem.least_squares or escapes):
            # A far row's last trace of curvature can outweigh a whole column's.
            near = problem.evaluate(
                at_infinity(problem, trial.z, trial.local.slope, verdict.scale)
            )
            bending = near.curvature.diagonal() > 0
            if (~bending & (problem.weight > 0)).any():
                curvature = near.curvature.precise().raised(
                    extra * bending, problem.weight
                )
                model = near._replace(curvature=curvature)
                bold = lifted(
                    next(self._newton(problem, theta, trial, model, verdict, gain))
                )
                if verdict.objective - given.objective(bold) > 1e-8 * verdict.scale:
                    yield bold, None, None
                    return
        curvature = choose(escapes, trial.local.curvature.precise(), verdict.curvature)
        if not problem.least_squares:  # where the loss is flat, keep the step finite
            curvature = curvature.raised(extra, problem.weight)
        model = trial.local._replace(curvature=curvature)
        for own in self._newton(problem, theta, trial, model, verdict, gain):
            yield lifted(own), None, None

    def _newton(
        self,
        problem: Problem,
        theta: Array,
        start: Trial,
        model: Local,
        verdict: Verdict,
        gain: Array,
    ) -> Iterator[Array]:
        """The ends of line searches towards the minimum of the quadratic `model`."""
        xp, design, penalty = namespace(theta), problem.design, problem.penalty
        downhill = -design.tdot(model.slope) - penalty.l2 * theta
        if penalty.smooth:
            system = design, model.curvature, penalty.l2 + self.damping, theta == theta
            targets = iter(
                [theta + accurate_inverse(*system, self.factors, 1e-2)(downhill)]
            )
        elif penalty.separable:
            scale, gap = (verdict.scale,) * 2, xp.minimum(0.01 * gain**2, 1e-5)
            targets = (
                end[0]
                for end in interior.to_the_end(problem, theta, scale, model, None, gap)
            )
        else:
            targets = iter([_by_prox(problem, theta, model, -downhill, gain)])
        longest = pick(verdict.escape.any(), 1.0, 16.0) if penalty.smooth else 1.0
        for target in map(problem.canonical, targets):
            step = target - theta
            descent = abs(downhill @ step - penalty.rough_change(theta, target))
            length = search(problem, start, theta, target, step, descent, longest)[
                1
            ].length
            yield pick(length == 1, target, theta + length * step)
            if length > 0.5 and gain > 1e-6:
                return


def _by_prox(
    problem: Problem, theta: Array, model: Local, gradient: Array, gain: Array
) -> Array:
    """On all the columns and, once that gains nothing, with one step for all of them."""
    design = problem.design
    penalty: Any = problem.penalty
    if not penalty.closed_form:
        penalty = choose(gain < 1e-10, penalty.undivided(), penalty)
    hessian = Operator.of(design, model.curvature)
    if cheaper_form(design) == "matrix":
        hessian = hessian.replace(
            matrix=Explicit(model.curvature.gram(design), design.eps)
        )
    q = Quadratic(hessian, theta, model.value, gradient, penalty)
    return minimise(q, theta, 1e-4, 20 if penalty.closed_form else 100).theta
