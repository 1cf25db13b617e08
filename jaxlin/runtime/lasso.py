"""Least squares with L1 terms or bounds. Many penalties are solved as one batch."""

from collections.abc import Iterator

import numpy as np

from jaxlin.backend import Array
from jaxlin.losses import Squared
from jaxlin.runtime.data import Data
from jaxlin.runtime.task import Fit, Task
from jaxlin.solvers import Newton, ProximalGradient, WorkingSet
from jaxlin.solvers.base import Result, run
from jaxlin.solvers.hessian import Explicit
from jaxlin.solvers.linalg import ratio
from jaxlin.solvers.proximal import minimise
from jaxlin.solvers.quadratic import Quadratic
from jaxlin.solvers.regulariser import Regulariser


def fit_lassos(
    data: Data, tasks: list[Task], from_moments: bool
) -> Iterator[tuple[int, Fit]]:
    """Fit the tasks in order, in batches that each start from the one before."""
    design = data.design
    size = 25 if from_moments and data.total > 2 * design.size else 10
    latest: dict[int, list[tuple[float, Array]]] = {}
    for first in range(0, len(tasks), size):
        batch = tasks[first : first + size]
        penalties = [task.regulariser(data) for task in batch]
        targets = np.array([task.target for task in batch])
        starts = np.array([_start(data, task, latest) for task in batch])
        if len(batch) == 1:  # plain vectors are quicker than a batch of one
            penalty, target, theta = penalties[0], targets[0], starts[0]
        else:
            penalty, target, theta = Regulariser.stack(penalties), targets, starts
        tol = min(task.tol for task in batch)
        max_iter = batch[0].max_iter or ProximalGradient.max_iter
        theta = penalty.feasible(theta)
        if from_moments:
            name = "proximal-gradient"
            result = minimise(_quadratic(data, target, penalty), theta, tol, max_iter)
        else:
            problem = data.problem(Squared(), penalty, target)
            solver = WorkingSet if penalty.l1 is not None else ProximalGradient
            name = "working-set" if solver is WorkingSet else "proximal-gradient"
            result = run(solver(tol, max_iter), problem, theta)
        thetas = result.theta.reshape(len(batch), -1)
        coefs, intercepts = design.model(thetas, data.shift)
        optimality, converged = (
            result.optimality.reshape(-1),
            result.converged.reshape(-1),
        )
        blurred = _blurred(data, thetas, targets)
        gaps = _gap(penalty, result.theta, result.work.slope).reshape(-1)
        for i, task in enumerate(batch):
            last = latest.get(task.target, [])[-1:]
            latest[task.target] = [*last, (task.terms.strength(), thetas[i])]
            status = bool(converged[i]), float(optimality[i]), result.n_iter
            fit = Fit(coefs[i], intercepts[i], *status, name, float(gaps[i]))
            if from_moments and blurred[i] and result.n_iter < max_iter:
                fit = Fit.of(
                    design, data.shift, _sharpen(data, task, thetas[i]), "newton"
                )
            yield first + i, fit


def _start(
    data: Data, task: Task, latest: dict[int, list[tuple[float, Array]]]
) -> Array:
    """Between changes of sign, a lasso's coefficients are linear in its strength."""
    if task.start is not None:
        return data.design.unknowns(*task.start, data.shift)
    if task.target not in latest:
        return _origin(data, task.target)
    (far, older), (near, theta) = latest[task.target][0], latest[task.target][-1]
    if far == near:
        return theta
    guess = theta + (theta - older) * min(
        (near - task.terms.strength()) / (far - near), 25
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


def _gap(penalty: Regulariser, theta: Array, slope: Array) -> Array:
    """To first order, the duality gap of the rescaled residual."""
    violation = abs(penalty.violation(theta, slope))
    gap = np.vecdot(violation, abs(theta))
    if penalty.l1 is None:
        return gap
    excess = ratio(violation, penalty.l1).max(axis=-1)
    return gap + np.minimum(excess, 1) * np.vecdot(penalty.l1, abs(theta))


def _blurred(data: Data, thetas: Array, targets: Array) -> Array:
    """Where huge coefficients cancel, the Gram matrix has too few digits."""
    if "gram" not in data.known:
        return np.zeros(len(thetas), bool)
    p, moments = data.matrix.shape[1], data.moments
    reach = thetas[:, :p] ** 2 @ moments.gram.diagonal()[:p]
    return reach > data.design.eps**-0.4 * moments.square[targets]


def _sharpen(data: Data, task: Task, theta: Array) -> Result:
    problem = data.problem(Squared(), task.regulariser(data), task.target)
    return run(Newton(task.tol, form="refined"), problem, theta)
