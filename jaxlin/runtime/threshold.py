"""How far a task's penalty must be scaled up before the fit stops changing."""

import numpy as np

from jaxlin.backend import Array, fetch
from jaxlin.losses import PiecewiseLinear, Quantile
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Task
from jaxlin.runtime.fit import fit_all

_TIGHT = 1e-10  # a threshold is as inexact as the fit that it comes from
_STEP = 2.0**-10  # short enough for the proximal map of a concave penalty


def _problem(data: Data, task: Task) -> Problem:
    return data.problem(task.loss, task.regulariser(data), task.target)


def threshold(data: Data, task: Task) -> float:
    """The least factor at which each penalised unknown rests as near zero as it may.

    It is infinite if the penalty only shrinks them.
    """
    problem = _problem(data, task)
    penalty = problem.penalty
    held, zeroed = _reach(penalty)
    if not held.any() or (held & ~zeroed).any():
        return np.inf if held.any() else 0.0
    theta = _null_fit(data, task, problem, held)
    if problem.least_squares and data.sums.by_gram:
        less = theta - data.design.unknowns(
            0 * data.shift, data.level[task.target], data.shift
        )
        gradient = less @ data.moments.gram - data.moments.cross[task.target]
    else:
        gradient = problem.gradient(problem.probe(problem.offset, theta)[1])
    top = _dual_norm(penalty, theta, held * gradient)
    if isinstance(task.loss, PiecewiseLinear) and top:
        return _past_kinks(data, task, problem, theta, top)
    return top


def _reach(penalty: Regulariser) -> tuple[Array, Array]:
    """The unknowns that it acts on, and those that it can bring to rest."""
    if penalty.separable:
        l1 = 0 * penalty.l2 if penalty.l1 is None else penalty.l1
        return l1 + penalty.l2 > 0, l1 > 0
    point = 2 + np.cos(np.arange(len(penalty.l2)) ** 2.0)
    pushed = penalty.scaled(1e100).prox(point, 0 * point + _STEP)
    return pushed != point, pushed == 0


def _null_fit(data: Data, task: Task, problem: Problem, held: Array) -> Array:
    """θ with the `held` unknowns at rest, and the others fitted."""
    design, penalty, p = problem.design, problem.penalty, len(data.shift)
    theta, fixed = problem.origin(), held[:p]
    intercept = data.intercept and not held[p]
    lower, upper = (
        np.where(fixed, theta[:p], edge if side is None else side[:p])
        for side, edge in ((penalty.lower, -np.inf), (penalty.upper, np.inf))
    )
    (columns,) = np.nonzero((lower != 0) | (upper != 0))
    if not len(columns):
        if not intercept or problem.least_squares:
            return np.where(held, 0, theta)
        columns = np.arange(1)  # a design needs one; its bounds keep it out
    lower, upper = lower[columns], upper[columns]
    bounded = np.isfinite(lower).any() or np.isfinite(upper).any()
    part = data.replace(
        matrix=data.matrix.columns(columns), intercept=intercept, row_spaces={}
    )
    terms = Regulariser(0.0, None, lower, upper) if bounded else Regulariser()
    fit = fit_all(part, [_exact(task, terms)])[0]
    coef = np.zeros((*fit.coef.shape[:-1], p))
    coef[..., columns] = fit.coef
    return design.unknowns(coef, np.asarray(fit.intercept), data.shift)


def _exact(task: Task, penalty: Regulariser) -> Task:
    return task._replace(
        penalty=penalty, method="auto", tol=_TIGHT, max_iter=None, start=None
    )


def _dual_norm(penalty: Regulariser, theta: Array, gradient: Array) -> float:
    """The least multiple of the penalty that holds θ against this gradient."""
    if penalty.separable:
        down, up = (a + penalty.l2 * theta for a in penalty.one_sided_slopes(theta))
        slope = np.where(gradient < 0, up, down)
        return float(np.max(-gradient / slope, where=gradient != 0, initial=0))
    if not gradient.any():
        return 0.0
    step, low, high = 0 * theta + _STEP, -400.0, 400.0
    for _ in range(64):  # bisect the exponent
        middle = (low + high) / 2
        moved = penalty.scaled(2**middle).prox(-_STEP * gradient, step).any()
        low, high = (middle, high) if moved else (low, middle)
    return 2**high


def _past_kinks(
    data: Data, task: Task, problem: Problem, rest: Array, guess: float
) -> float:
    """Rows on a kink leave the gradient open, so ask for the best gain per unit of cost.

    Each fit's ratio is a lower bound, and rises to it (Dinkelbach, 1967).
    """
    terms, start = task.penalty, problem.evaluate(problem.predict(rest)).value
    if terms.separable:  # only the slope at rest matters
        at_rest = abs(rest[: len(data.shift)])
        terms = terms.replace(l1=terms.l1 + terms.l2 * at_rest, l2=0.0)
    own = terms.on_intercept
    terms = terms.replace(on_intercept=own and (own[0], 0.0))
    cost, best = task._replace(penalty=terms).regulariser(data), 0.0
    for _ in range(100):
        scaled = terms.scaled(guess).replace(on_intercept=own and (guess * own[0], 0.0))
        fit = fit_all(data, [_exact(task, scaled)])[0]
        theta = problem.design.unknowns(fit.coef, np.asarray(fit.intercept), data.shift)
        gain = start - problem.evaluate(problem.predict(theta)).value
        paid = cost(theta) - cost(rest)
        ratio = gain / paid if gain > 1e-9 * start and paid > 0 else 0.0
        if ratio > best * (1 + 1e-9):
            best = guess = float(ratio)
        elif best or guess * cost(1 / np.sqrt(_squares(problem))) < 1e-12 * start:
            break
        else:
            guess /= 4
    # At the threshold itself, a whole segment of fits is optimal.
    return best * (1 + 1e-6)


def _squares(problem: Problem) -> Array:
    """Each unknown's column's mean square; infinite where the column is zero."""
    squares = np.tile(problem.moment("squares"), problem.design.outputs or 1)
    return np.where(squares > 0, squares, np.inf)


def column_sizes(data: Data, task: Task) -> Array:
    """Each penalised column's root mean square, in the units that its penalty has."""
    problem = _problem(data, task)
    penalty, sizes = problem.penalty, np.sqrt(_squares(problem))
    if penalty.separable:
        sizes = sizes / (0 if penalty.l1 is None else penalty.l1)
    else:  # a block's own column may have no penalty of its own, but it has a pull
        point = 0 * penalty.l2 + 1.0
        step = 1e-6 * point.sum() / penalty(point)
        sizes = sizes * step / (point - penalty.prox(point, step * point))
    return sizes[np.isfinite(sizes) & (sizes > 0)]


def ridge_scales(data: Data, task: Task) -> Array:
    """Roughly the factor at which a smooth penalty halves each penalised coefficient."""
    loss = Quantile() if task.joint_scale else task.loss
    problem = _problem(data, task._replace(loss=loss))
    penalty, squares = problem.penalty, _squares(problem)
    local = problem.evaluate(problem.predict(problem.origin()))
    # That of a parabola with the same slopes and height; a kinked loss has none itself.
    share = problem.weight + (problem.weight == 0)
    curvature = fetch((local.slope**2 / share).sum()) / abs(2 * local.value)
    l2 = penalty.l2
    if not penalty.separable:
        point = np.sign(np.cos(np.arange(len(l2)) ** 2.0)) / np.sqrt(squares)
        l2 = 2 * penalty(point) * squares / len(l2)
    scales = (curvature if 0 < curvature < np.inf else 1) * squares / l2
    scales = scales[np.isfinite(scales) & (scales > 0)]
    return scales if scales.size else np.ones(1)
