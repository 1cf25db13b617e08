"""Take the dual route, on which tasks that share a penalty advance together."""

import itertools
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.solvers.dual import solve_dual
from jaxlin.threads import for_each

_LANES = 16
_ENTRIES = 2**24  # in the rows that they may gather together


def fit_duals(data: Data, tasks: list[Task], patience: int) -> list[Fit]:
    """There are none if any coefficient is unpenalised, or any fit needs more steps."""
    fits: list[Fit] = []
    for _, group in itertools.groupby(tasks, lambda task: id(task.penalty)):
        found = _together(data, list(group), patience)
        if None in found:
            return []
        fits += found
    return fits


def _together(data: Data, tasks: list[Task], patience: int) -> list[Any]:
    first, matrix = tasks[0], data.design.matrix
    penalty, p = first.regulariser(data), matrix.shape[1]
    if not (penalty.l2[:p] > 0).all():
        return [None]
    data.squares()  # which checks the values
    norms, fits = matrix.row_squares(np.zeros(p), 1 / penalty.l2[:p]), list[Any](tasks)
    most = min(patience, first.max_iter or patience)

    def fit(some: slice) -> None:
        targets: Array = np.array([task.target for task in tasks[some]])
        problem = data.problem(first.loss, penalty, targets)
        answer = None if None in fits else solve_dual(problem, norms, first.tol, most)
        if answer is None:
            fits[some.start] = None
            return
        models = zip(*data.design.model(answer.theta, data.shift), strict=True)
        fits[some] = [
            Fit(*model, False, np.inf, answer.n_iter, "dual-gradient", slopes=slopes)
            for model, slopes in zip(models, answer.slopes.swapaxes(0, 1), strict=True)
        ]

    for_each(fit, len(tasks), int(np.clip(_ENTRIES // (matrix.entries + 1), 1, _LANES)))
    return fits
