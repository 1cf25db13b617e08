"""How far a task's penalty must be scaled up before the fit stops changing."""

import numpy as np

from jaxlin.backend import Array, fetch
from jaxlin.losses import PiecewiseLinear, Quantile
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task
from jaxlin.runtime.fit import fit_all

_TIGHT = 1e-10  # a threshold is as inexact as the fit that it comes from


def _problem(data: Data, task: Task) -> Problem:
    return data.problem(task.loss, task.regulariser(data), task.target)


def threshold(data: Data, task: Task) -> float:
    """The least factor at which each penalised unknown rests as near zero as it may.

    It is infinite if the penalty only shrinks them.
    """
    problem = _problem(data, task)
    held, zeroed = _reach(problem.penalty)
    if not held.any() or (held & ~zeroed).any():
        return np.inf if held.any() else 0.0
    problem, theta = _null_fit(data, task, problem, held)
    if problem.least_squares and data.sums.by_gram:
        level = data.design.unknowns(
            0 * data.shift, data.level[task.target], data.shift
        )
        gradient = (theta - level) @ data.moments.gram - data.moments.cross[task.target]
    else:
        gradient = problem.gradient(problem.probe(problem.offset, theta)[1])
    top = _dual_norm(problem.penalty, theta, held * gradient)
    if isinstance(task.loss, PiecewiseLinear) and top:
        return _past_kinks(data, task, problem, theta, top)
    return top


def _reach(penalty: Regulariser) -> tuple[Array, Array]:
    """The unknowns that it acts on, and those that it can bring to rest."""
    if penalty.closed_form:
        bare = penalty.replace(lower=None, upper=None)
        rough = ~bare.replace(l2=0 * bare.l2).unheld()
        pinned = penalty.lower is not None and penalty.lower == penalty.upper
        return ~bare.unheld(), (rough | pinned) & penalty.selects
    point = 2 + np.cos(np.arange(len(penalty.l2)) ** 2.0)
    pushed = penalty.scaled(1e100).prox(point, 0 * point + 1)
    return abs(pushed - point) > 1e-9, pushed == 0


def _null_fit(
    data: Data, task: Task, problem: Problem, held: Array
) -> tuple[Problem, Array]:
    """θ with the `held` unknowns at rest and the others fitted, as is any dispersion."""
    design, penalty, p = problem.design, problem.penalty, len(data.shift)
    theta, intercept = problem.origin(), data.intercept and not held[p]
    lower, upper = (
        np.where(held[:p], theta[:p], edge if side is None else side[:p])
        for side, edge in ((penalty.lower, -np.inf), (penalty.upper, np.inf))
    )
    (columns,) = np.nonzero((lower != 0) | (upper != 0))
    if not len(columns):
        if not task.loss.is_open and (problem.least_squares or not intercept):
            return problem, np.where(held, 0, theta)
        columns = np.arange(1)  # a design needs one; its bounds keep it out
    lower, upper = lower[columns], upper[columns]
    bounded = np.isfinite(lower).any() or np.isfinite(upper).any()
    part = data.replace(
        matrix=data.matrix.columns(columns), intercept=intercept, row_spaces={}
    )
    terms = Regulariser(0.0, None, lower, upper) if bounded else Regulariser()
    fit = _exact_fit(part, task, terms)
    if task.loss.is_open:
        problem = problem.replace(loss=task.loss.replace(dispersion=fit.sigma))
    coef = np.zeros((*fit.coef.shape[:-1], p))
    coef[..., columns] = fit.coef
    return problem, design.unknowns(coef, np.asarray(fit.intercept), data.shift)


def _exact_fit(data: Data, task: Task, penalty: Regulariser) -> Fit:
    exact = Task(task.loss, penalty, task.target, tol=_TIGHT)
    if task.target is not None or task.loss.n_outputs or not penalty.is_plain:
        return fit_all(data, [exact])[0]
    # Only the penalty joined the targets.
    fits = fit_all(data, [exact._replace(target=k) for k in range(len(data.y))])
    coef, intercept = zip(*((fit.coef, fit.intercept) for fit in fits), strict=True)
    return fits[0]._replace(coef=np.array(coef), intercept=np.array(intercept))


def _dual_norm(penalty: Regulariser, theta: Array, gradient: Array) -> float:
    """The least multiple of the penalty that holds θ against this gradient."""
    if penalty.is_plain:  # bounds may keep θ from zero
        lower, upper = (
            a if a is None else a - theta for a in (penalty.lower, penalty.upper)
        )
        penalty = Regulariser(0.0, penalty.l1 + penalty.l2 * abs(theta), lower, upper)
    if not gradient.any():
        return 0.0
    if penalty.closed_form:
        return float(penalty.pressure(gradient).max(initial=0))
    step, low, high = penalty.common_step(0 * theta + 2.0**-10), -400.0, 400.0
    for _ in range(64):  # bisect the exponent
        middle = (low + high) / 2
        moved = penalty.scaled(2**middle).prox(-step * gradient, step).any()
        low, high = (middle, high) if moved else (low, middle)
    return 2**high


def _past_kinks(
    data: Data, task: Task, problem: Problem, rest: Array, guess: float
) -> float:
    """Rows on a kink leave the gradient open, so seek the best gain per unit of cost.

    Each fit's ratio is a lower bound on that, and rises to it (Dinkelbach, 1967).
    """
    at_rest = abs(rest[: len(data.shift)])
    terms, own = task.penalty.majorant(at_rest), task.penalty.on_intercept
    if terms.is_plain:  # only the slope at rest matters
        terms = terms.replace(l1=terms.l1 + terms.l2 * at_rest)
    terms = terms.replace(l2=0.0, on_intercept=own and (own[0], 0.0))
    cost, best = task._replace(penalty=terms).regulariser(data), 0.0
    start = problem.evaluate(problem.predict(rest)).value
    for _ in range(100 if start else 0):
        scaled = terms.scaled(guess).replace(on_intercept=own and (guess * own[0], 0.0))
        fit = _exact_fit(data, task, scaled)
        theta = problem.design.unknowns(fit.coef, np.asarray(fit.intercept), data.shift)
        gain = start - problem.evaluate(problem.predict(theta)).value
        paid = cost(theta) - cost(rest)
        ratio = gain / paid if gain > 1e-9 * start and paid > 0 else 0.0
        if ratio > best * (1 + 1e-9):
            best = guess = float(ratio)
        elif best or guess * cost(_squares(problem) ** -0.5) < 1e-12 * start:
            break
        else:
            guess /= 4
    # At the threshold itself, a whole segment of fits is optimal.
    return best * (1 + 1e-6)


def _squares(problem: Problem) -> Array:
    """Each unknown's column's mean square; infinite where the column is zero."""
    squares = np.tile(problem.moment("squares"), problem.design.outputs or 1)
    return np.where(squares > 0, squares, np.inf)


def scales_of(data: Data, task: Task) -> tuple[Array, Array]:
    """For the unknowns with a rough term, their columns' sizes in that term's units.

    For those with a smooth one, roughly the factor at which it halves them.
    """
    task = task._replace(loss=Quantile()) if task.joint_scale else task
    problem = _problem(data, task)
    penalty, squares, theta = problem.penalty, _squares(problem), problem.origin()
    held, zeroed = _reach(penalty)
    sizes, l2 = zeroed * np.nan_to_num(np.sqrt(squares), posinf=0), penalty.l2
    if not penalty.closed_form:
        sizes = sizes / penalty.units  # type: ignore[attr-defined]
    elif penalty.selects:
        sizes = penalty.replace(lower=None, upper=None).pressure(sizes)
    if not l2.any() and (held & ~zeroed).any():  # take it for a ridge of the same value
        point = np.sign(np.cos(np.arange(len(l2)) ** 2.0)) / np.sqrt(squares)
        l2 = 2 * penalty(point) * squares / len(l2)
    if task.loss.is_open:
        problem, theta = _null_fit(data, task, problem, held)
    local = problem.evaluate(problem.predict(theta))
    # That of a parabola with the same slopes and height; a kinked loss has none itself.
    share = problem.weight + (problem.weight == 0)
    curvature = fetch((local.slope**2 / share).sum()) / abs(2 * local.value)
    scales = (curvature if 0 < curvature < np.inf else 1) * squares / l2
    return sizes[sizes > 0], scales[np.isfinite(scales) & (scales > 0)]
