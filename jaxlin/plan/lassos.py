"""Least squares with L1 terms or bounds. Fits with many penalties share their work."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.losses import Squared
from jaxlin.plan.table import Rung
from jaxlin.problem.data import Data
from jaxlin.problem.hessian import Explicit
from jaxlin.problem.problem import Problem
from jaxlin.problem.quadratic import Quadratic
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task, regularisers
from jaxlin.reductions import screening
from jaxlin.solvers import ProximalGradient, WorkingSet
from jaxlin.solvers.base import Result
from jaxlin.solvers.pivoting import EXACT, ActiveSet
from jaxlin.solvers.proximal import minimise, patience
from jaxlin.threads import in_shares

#: For each target, the strengths and the θ of its last two fits.
_Latest = dict[int, list[tuple[float, Array]]]


def fit_lassos(rung: Rung, data: Data, tasks: list[Task]) -> Iterator[tuple[int, Fit]]:
    """Fit tasks that are in order of falling strength. Yields each one's place and fit."""
    from_moments = "gram" in rung.reductions
    if isinstance(tasks[0].target, range):
        yield from enumerate(_all_targets(data, task) for task in tasks)
        return
    if rung.solver == "proximal-gradient":
        yield from enumerate(_in_batches(data, tasks, from_moments, {}))
        return
    paths: dict[int, list[int]] = {}
    for place, task in enumerate(tasks):
        paths.setdefault(task.target, []).append(place)
    apart = len(paths) == len(tasks) > 4
    follow = _on_moments if from_moments else _by_screening
    for places in paths.values():
        for place, fit in zip(
            places, follow(data, [tasks[i] for i in places]), strict=True
        ):
            yield place, fit
        if apart and not place and np.count_nonzero(fit.coef) < 100:
            # With so few columns in use, the passes over X are all that costs.
            yield from enumerate(_in_batches(data, tasks[1:], False, {}), 1)
            return


def _all_targets(data: Data, task: Task) -> Fit:
    """A range of targets, as one matrix iteration for each cacheful."""
    penalty, results = task.regulariser(data), []
    count = 1 + len(task.target) // max(25, 2**17 // data.design.size**2)
    for some in np.array_split(task.target, count):
        q, theta = (
            _quadratic(data, some, penalty),
            penalty.feasible(_origin(data, some)),
        )
        results.append(minimise(q, theta, task.tol, patience(np, _budget(task))))
    model = data.design.model(np.vstack([r.theta for r in results]), data.shift)
    steps = max(result.n_iter for result in results)
    return Fit(*model, False, np.inf, steps, "proximal-gradient")


def _on_moments(data: Data, tasks: list[Task]) -> Iterator[Fit]:
    solver, theta = (
        ActiveSet(screening.rank(data), in_shares),
        _start(data, tasks[0], {}),
    )
    for first in range(0, len(tasks), 25):
        batch = tasks[first : first + 25]
        q = _quadratic(data, tasks[0].target, regularisers(batch, data))
        penalty = q.penalty.at(0)
        thetas = solver.follow(q, penalty.feasible(theta))
        theta = thetas[-1]
        if len(batch) == 1:
            q, thetas = q.replace(penalty=penalty), theta
            if solver.tableau is None:  # block pivots end only on an exact face
                yield from _fits(data, batch, Result(theta, 0.0, True, 1), "active-set")
                continue
        slope = q.slope(thetas)
        optimality = q.optimality(thetas, slope)
        result = Result(thetas, optimality, optimality <= EXACT, 1)
        if not result.converged.all():  # too badly conditioned for the tableau
            tol = min(task.tol for task in batch)
            thetas = np.where(np.isfinite(thetas), thetas, q.penalty.feasible(q.anchor))
            result = minimise(q, thetas, tol, patience(np, _budget(batch[0])))
            theta = np.atleast_2d(result.theta)[-1]
            solver.forget()
        yield from _fits(data, batch, result, "active-set")


def _by_screening(data: Data, tasks: list[Task]) -> Iterator[Fit]:
    penalty = _problem(data, tasks[0]).penalty  # which also checks the values
    path = screening.Screening(
        data, tasks, penalty.feasible(_start(data, tasks[0], {}))
    )
    for result in path.results(_budget(tasks[0])):
        batch = tasks[path.done - len(result.theta) : path.done]
        yield from _fits(data, batch, result, "working-set")
    if path.done < len(tasks):
        yield from _take_over(data, tasks[path.done :], path.last.theta, path.rounds)


def _take_over(
    data: Data, tasks: list[Task], theta: Array, spent: int
) -> Iterator[Fit]:
    """Finish what screening could not, from where it had got to after `spent` rounds."""
    first, *rest = (task._replace(start=None) for task in tasks)
    left = _budget(first) - spent
    # Uncentred columns can be parallel to rounding, where pivots leave a bad start.
    latest = {first.target: [(0.0, theta)]} if data.intercept or not left else {}
    fit = next(_in_batches(data, [first._replace(max_iter=left)], False, latest))
    yield fit._replace(n_iter=fit.n_iter + spent)
    yield from _in_batches(data, rest, False, latest)


def _in_batches(
    data: Data, tasks: list[Task], from_moments: bool, latest: _Latest
) -> Iterator[Fit]:
    """Advance several fits as one matrix iteration, starting from the batch before."""
    size = 25 if from_moments and data.total > 2 * data.design.size else 10
    for first in range(0, len(tasks), size):
        batch = tasks[first : first + size]
        penalty = _together([task.regulariser(data) for task in batch])
        target = _together([task.target for task in batch])
        theta = penalty.feasible(_together([_start(data, t, latest) for t in batch]))
        tol, max_iter = min(task.tol for task in batch), _budget(batch[0])
        if from_moments:
            name = "proximal-gradient"
            result = minimise(
                _quadratic(data, target, penalty), theta, tol, patience(np, max_iter)
            )
        else:
            problem = data.problem(Squared(), penalty, target)
            solver = WorkingSet if penalty.l1 is not None else ProximalGradient
            name = "working-set" if solver is WorkingSet else "proximal-gradient"
            result = solver(tol, max_iter).run(problem, theta)
        for task, theta in zip(batch, np.atleast_2d(result.theta), strict=True):
            last = latest.get(task.target, [])[-1:]
            latest[task.target] = [*last, (task.penalty.strength(), theta)]
        yield from _fits(data, batch, result, name)


def _budget(task: Task) -> int:
    return ProximalGradient.max_iter if task.max_iter is None else task.max_iter


def _together(items: list[Any]) -> Any:
    """Stacked, except that plain vectors are quicker than a batch of one."""
    if len(items) == 1:
        return items[0]
    return (
        Regulariser.stack(items)
        if isinstance(items[0], Regulariser)
        else np.array(items)
    )


def _fits(data: Data, tasks: list[Task], result: Result, name: str) -> Iterator[Fit]:
    models = data.design.model(result.theta.reshape(len(tasks), -1), data.shift)
    for coef, intercept in zip(*models, strict=True):
        yield Fit(coef, intercept, False, np.inf, result.n_iter, name)


def _start(data: Data, task: Task, latest: _Latest) -> Array:
    """Between changes of sign, a lasso's coefficients are linear in its strength."""
    if task.start is not None:
        return data.design.unknowns(*task.start, data.shift)
    if task.target not in latest:
        return _origin(data, task.target)
    (far, older), (near, theta) = latest[task.target][0], latest[task.target][-1]
    if not far > near > 0:
        return theta
    guess = theta + (theta - older) * min(
        (near - task.penalty.strength()) / (far - near), 25
    )
    return guess * (guess * theta > 0)


def _origin(data: Data, target: Array) -> Array:
    theta = np.zeros((*np.shape(target), data.design.size))
    theta[..., -1] = data.level[target]
    return theta


def _quadratic(data: Data, target: Array, penalty: Regulariser) -> Quadratic:
    moments = data.moments
    value = moments.square[target] / 2
    value = value[:, None] if value.ndim else value
    hessian = Explicit(moments.gram, data.design.eps)
    return Quadratic(
        hessian, _origin(data, target), value, -moments.cross[target], penalty
    )


def _problem(data: Data, task: Task) -> Problem:
    return data.problem(Squared(), task.regulariser(data), task.target)
