"""The judge's duality gap for the fits along a path, from one pass that they share."""

import numpy as np

from jaxlin.backend import Array
from jaxlin.judge.balance import intercepts, leveller
from jaxlin.judge.duals import Smooth
from jaxlin.judge.gap import GRANTED, Yardstick, penalty_gap
from jaxlin.judge.separation import may_escape
from jaxlin.judge.typical import null_loss
from jaxlin.judge.verdict import FLOORS, is_coarse, prediction_error, scale_of
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.stacks import by_column, gradients, places, predictions
from jaxlin.problem.task import Fit, Task, paths

_PIECE = 2**21  # entries in the predictions, or the gradients, of several fits


def vouch_along_paths(
    data: Data, tasks: list[Task], fits: list[Fit], tol: float
) -> dict[int, Fit]:
    """The optimal ones among fits whose solver has left next to no gradient."""
    good, hopeful = {}, [i for i, fit in enumerate(fits) if fit.optimality <= tol**2]
    for members, multiples in paths([tasks[i] for i in hopeful]):
        first = tasks[hopeful[members[0]]]
        problem = data.problem(first.loss, first.regulariser(data), first.target)
        design = problem.design
        most = 1 + _PIECE // (design.size + design.n_rows * (design.outputs or 1))
        for start in range(0, len(members), most):
            some = [hopeful[k] for k in members[start : start + most]]
            thetas = [design.unknowns(*fits[i][:2], data.shift) for i in some]
            found = _bounds(problem, multiples[start:], np.array(thetas), data.single)
            for i, (optimality, gap) in zip(some, found, strict=True):
                if optimality <= max(tasks[i].tol, tol):
                    good[i] = fits[i]._replace(
                        converged=True, optimality=optimality, gap=gap
                    )
    return good


def _bounds(
    problem: Problem, multiples: Array, thetas: Array, single: bool
) -> list[tuple[float, float]]:
    """Each fit's optimality and gap. They are infinite where more must be looked into."""
    design, penalty, loss = problem.design, problem.penalty, problem.loss
    used = by_column(design, thetas != 0)
    used[0], part, index = True, problem, slice(None)
    if 10 * used.sum() < len(used) and not design.matrix.sparse:
        part, index = problem.columns(np.flatnonzero(used), thetas[0])
    null = np.mean(null_loss(problem.response, problem.weight, loss))
    values, duals, moves = [], [], []
    for z in predictions(part, thetas[:, index]):
        local = problem.evaluate(z)
        dual = Smooth.of(problem, z, local)
        level = leveller(design, dual.curvature, penalty)(local.slope.sum(axis=-1))
        values.append(local.value)
        duals.append(dual)
        moves.append(0 * z + level)
    pairs = zip(duals, moves, strict=True)
    slopes = gradients(
        problem, np.array([d.slope + d.curvature.times(m) for d, m in pairs])
    )

    # Unknowns at zero that no fit pushes beyond its penalty have nothing to gain.
    pushed = ~(penalty.pressure(slopes) <= multiples[: len(thetas), None])
    index = places(design, np.flatnonzero(used | by_column(design, pushed)))
    own, free = penalty.restricted(index, thetas[0]), intercepts(design, penalty)[index]
    sizes = np.resize(problem.rough_squares(), design.size), design.offset_of_unknowns()
    floor, harmless = FLOORS[0]

    def bound(k: int) -> tuple[float, float]:
        dual, theta, scaled = duals[k], thetas[k, index], own.scaled(multiples[k])
        objective = values[k] + (cost := scaled(theta))
        scale = scale_of(objective, null + cost, null, floor)
        rounding = dual.cost_of_rounding(prediction_error(thetas[k], *sizes))
        if (
            not rounding <= 1e-11 * scale
            or (single and is_coarse(rounding, null + scale))
            or (loss.has_tails and may_escape(problem, dual.slope, null + (null == 0)))
            or dual.overdrawn(moves[k]).any()
        ):
            return np.inf, np.inf
        granted = GRANTED * dual.stiffness(scale).sum() * free
        gap = penalty_gap(scaled, theta, slopes[k, index], granted, objective)
        gap = float(gap + dual.gap(moves[k]))
        yardstick = Yardstick(objective, scale, rounding, harmless * null)
        return float(yardstick.optimality(gap)), gap

    return [bound(k) for k in range(len(thetas))]
