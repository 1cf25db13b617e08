"""Sparse fits to wide data: solve on the few columns that matter, and check the rest."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import (
    Array,
    fetch,
    highest,
    namespace,
    on_device,
    only_if,
    pick,
    put,
    ratio,
    static,
)
from jaxlin.design import Design
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.curvature import Curvature, total_size
from jaxlin.problem.hessian import Operator, cheaper_form
from jaxlin.problem.problem import Problem, stack_kinks
from jaxlin.problem.quadratic import Quadratic, squared_error, violation_size
from jaxlin.problem.stacks import by_column
from jaxlin.problem.sums import Sums
from jaxlin.solvers.base import Result, Solver, State, Step
from jaxlin.solvers.interior import FACTORED, InteriorPoint
from jaxlin.solvers.lagrangian import AugmentedLagrangian, Multipliers
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.proximal import ProximalGradient, patience
from jaxlin.solvers.proximal.spectral import approach

_ROUGH = 3e-3  # an optimality above which many columns are still missing
_EXACT = 1e-11  # one that the judge can accept without a Hessian
_REFINED_STEPS = 25  # in a round; at rounding level they can creep on for ever


def set_size(
    used: int, entering: int, rank: int, columns: int, cheap: float = 0
) -> int:
    """How many columns to hold on the host. Up to `cheap` more cost next to nothing."""
    # Up to this many columns, their Gram matrix costs less than a pass over X.
    cheap = cheap or min((10 * columns) ** 0.5, rank)
    # A few near misses are cheap now, and often save a round.
    more = min(1.6 * entering + 20 + used // 8, max(cheap, used, 30))
    # A lasso uses no more columns than there are rows.
    return int(min(used + more, max(1.5 * rank, 1.5 * used + 20), columns))


def choose_columns(
    problem: Problem,
    priority: Array,
    used: Array,
    size: int | None = None,
    keeps: bool = False,
) -> Array:
    """Those in use, then by `priority`, which is positive if a column should enter.

    A set that `keeps` every column grows with more care.
    """
    xp, matrix = namespace(priority), problem.design.matrix
    n, p = matrix.shape
    if xp is not np:  # if too many are in use, they take turns
        size = min(p, size or int(np.clip(1.1 * n, 64, 1500)))
        return highest(
            xp.where(used & (used.sum() < 0.9 * size), np.inf, priority), size
        )
    entering, cheap = int((priority[~used] > 0).sum()), 100 * matrix.sparse
    size = set_size(int(used.sum()), entering, n, p, cheap)
    if keeps:
        size = min(used.sum() + np.clip(entering, 1, max(150, used.sum() // 2)), p)
    if on_device(problem.y):  # each size costs a compilation, so there are few
        size = min(max(128, 1 << int(size - 1).bit_length()), p)
    return np.sort(highest(np.where(used, np.inf, priority), size))


class _Survey(NamedTuple):
    priority: Array
    used: Array
    multipliers: Multipliers | None
    value: Array


class WorkingSet(Solver):
    """For a penalty that leaves few columns in use, such as L1.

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
            penalty.selects and not (matrix.sparse and matrix.traced),
            "a penalty that selects features, such as L1, and a dense X",
        )

    def _inner(self, part: Problem, enough: Array) -> Solver:
        """`enough` is the optimality at which a rough fit may stop, or else None."""
        design = part.design
        if isinstance(part.loss, PiecewiseLinear):
            factored = design.size <= FACTORED[0] and part.penalty.separable
            return (InteriorPoint if factored else AugmentedLagrangian)(self.tol, 75)
        if self.refined:
            form: Any = "refined" if _affords_gram(design) else "operator"
            return Newton(self.tol, _REFINED_STEPS, form)
        if part.least_squares:
            steps = patience(design.namespace(), 1000)
            return ProximalGradient(self.tol, steps, enough or 0.0)
        return Newton(1e3 * self.tol if enough else self.tol)

    def _traced(self, part: Problem, theta: Array, far: Array) -> tuple[Result, Array]:
        """A fit, and whether it is rough. A Gram matrix of fixed size is dear, so
        gradient steps go first. A few are enough if the set is `far` from whole.
        """
        solver, design = self._inner(part, None), part.design
        if not (part.least_squares and part.penalty.separable) or self.refined:
            return solver.run(part, theta), np.False_
        # Wide data is centred by a few rows, which gradient steps would feel.
        mean = design.matrix.tdot(part.weight) * (
            design.intercept & part.penalty.unheld()[-1]
        )
        design = design.replace(matrix=design.matrix.shifted(mean))
        part, theta = (
            part.replace(design=design),
            design.unknowns(*design.model(theta, 0 * mean), mean),
        )
        hessian = Operator(design, Curvature(part.weight), part.moment("squares"))
        q = Quadratic(hessian, theta, *squared_error(part, theta, design), part.penalty)
        exact = max(_EXACT, design.eps)
        near, slope = approach(
            q, theta, pick(far, 1e-4, exact), pick(far, 24, design.size // 2)
        )
        far, optimality = far & (near != theta).any(), q.optimality(near, slope)
        solved = (optimality <= 10 * exact) & ~_is_blurred(
            hessian.diagonal, near, q.value, design.eps
        )
        stepped = Result(near, pick(far, 1.0, optimality), ~far, 1)
        fit = only_if(
            ~far & ~solved,
            lambda: solver.run(part, near)._replace(work=None),
            stepped,
        )
        return fit._replace(
            theta=design.unknowns(*design.model(fit.theta, mean), 0 * mean)
        ), far

    def run(self, problem: Problem, theta: Array) -> Result:
        result = super().run(problem, theta)
        return result._replace(work=result.work.multipliers)

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        xp, design, penalty = namespace(theta), problem.design, problem.penalty
        eps, squared = design.eps, problem.least_squares
        kinked = isinstance(problem.loss, PiecewiseLinear)
        spread = xp.tile(problem.rough_squares(), design.outputs or 1)
        spread = spread + np.finfo(theta.dtype).tiny ** 0.5
        # Among nearly parallel columns, a tiny violation can hide a large gain.
        aim = xp.maximum(1e-8 * self.tol, 100 * eps)

        def survey(
            part: Problem, inside: Array, theta: Array, index: Array, kinks: Any
        ) -> tuple[Array, _Survey]:
            """The worst violation outside `index`, from the working set's predictions."""
            if squared:
                (value, gradient), bend = squared_error(part, inside, design), 1.0
            else:
                value, slope, curvature = part.evaluate(part.predict(inside))
                bend = fetch(curvature.diagonal().sum()) + eps
                if kinked:
                    bend = ratio(total_size(slope) ** 2, value + penalty(theta)) + eps
                    slope = (
                        slope
                        if kinks is None
                        else kinks.slope.sum(axis=0) * part.weight
                    )
                gradient = design.tdot(slope)
            value = value + (part.penalty(inside) if xp is np else penalty(theta))
            diagonal = spread * bend
            excess = penalty.excess(theta, gradient, diagonal).reshape(-1, design.size)
            priority = excess.max(axis=0) / xp.sqrt(diagonal)
            used = (theta != 0).reshape(-1, design.size).any(axis=0)
            # Only a few coordinates can be in violation, and the host looks at just those.
            few = np.flatnonzero((priority > 0) | used) if xp is np else slice(None)
            violation, at = (
                penalty.residual(theta, gradient, diagonal, few),
                theta[..., few],
            )
            sizes = violation_size(
                violation, at, diagonal[few] + penalty.l2[..., few], value, eps
            )
            worst = xp.atleast_2d(sizes).max(axis=0)
            priority = put(
                priority, few, xp.where(worst > 0, worst, xp.minimum(priority[few], 0))
            )
            if (
                kinked
            ):  # a vertex has the columns that pull hardest, whatever their length
                priority = xp.where(priority > 0, excess[0], priority)
            outside = put(xp.ones(design.size, bool), index, False)
            missed = (sizes * outside[few]).max(axis=-1, initial=0) + 0 * gradient.sum(
                axis=-1
            )
            # Multipliers need not be unique, so dropping a column could make them cycle.
            used = used | (kinked & ~outside)
            priority, used = (
                penalty.by_group(priority),
                penalty.by_group(1.0 * used) > 0,
            )
            return missed, _Survey(
                by_column(design, priority), by_column(design, used), kinks, value
            )

        def step(state: State) -> State:
            priority, used, _, before = state.work
            theta, columns = (
                state.theta,
                choose_columns(problem, priority, used, self.size, kinked),
            )
            part, index = problem.columns(columns, theta)
            if xp is not np:  # columns in use may have been left out
                rest = theta.at[index].set(0)
                offset = xp.zeros_like(problem.predict(rest)) + (
                    0 if part.offset is None else part.offset
                )
                part = part.replace(
                    offset=only_if(rest.any(), lambda: problem.predict(rest), offset)
                )
            elif squared and _affords_gram(part.design):
                part = part.replace(sums=Sums(by_gram=True))
            # While the set is still far from complete, a rough fit ranks columns as well.
            worst, wanted = state.optimality.max(), ((priority > 0) | used).sum()
            if xp is np:
                rough = 200 < len(index) < wanted and worst > _ROUGH
                rough = np.bool_(rough and not (self.refined or kinked))
                solver = self._inner(part, 0.02 * worst if rough else None)
                inner = solver.run(part, theta[..., index])
            else:
                inner, rough = self._traced(
                    part, theta[index], wanted > 1.05 * used.sum() + 2
                )
            theta = put(theta, index, inner.theta)
            missed, found = survey(part, inner.theta, theta, index, multipliers(inner))
            done = (missed <= aim) & ~rough
            if squared and xp is not np:
                # Where huge coefficients cancel, a Gram matrix gives only a correction.
                blurred = _is_blurred(spread, theta, found.value, eps)
                done &= ~blurred | (before - found.value <= self.tol**2 * found.value)
            if xp is np:
                done |= not (
                    rough or inner.converged.all()
                )  # more rounds would stall too
            elif not penalty.separable:  # its blocks may not be able to take turns
                done |= found.used.sum() >= 0.9 * len(columns)
            return State(theta, xp.maximum(missed, inner.optimality), done, found)

        def multipliers(inner: Result) -> Multipliers | None:
            return Multipliers(inner.work.slope) if kinked else None

        optimality, found = survey(problem, theta, theta, np.zeros(0, int), None)
        if kinked:
            found = found._replace(
                multipliers=Multipliers(0 * stack_kinks(problem.y, problem.loss)[0])
            )
        return step, State(theta, optimality, optimality < 0, found)


def _is_blurred(squares: Array, theta: Array, value: Array, eps: float) -> Array:
    """Whether coefficients cancel so nearly that rounding can hide a violation."""
    return squares @ theta**2 > eps**-0.4 * value


def _affords_gram(design: Design) -> bool:
    dense = not design.matrix.sparse
    return (dense and design.size <= 4000) or cheaper_form(design) == "matrix"
