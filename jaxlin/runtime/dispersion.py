"""A fit whose loss leaves its dispersion open."""

from collections.abc import Callable

import numpy as np

from jaxlin.backend import Array
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.solvers.dispersion import Counts, best_level

_SETTLED = 1e-7


class WithDispersion:
    """Fits tasks in turn, each from the last. A fit has its dispersion as `sigma`."""

    def __init__(self, data: Data, fit: Callable[[Task], Fit]) -> None:
        self.data, self.fit = data, fit
        self.starts: dict[bool, tuple[Array, Array]] = {}  # at the limit, and above it

    def __call__(self, task: Task) -> Fit:
        data, fits = self.data, {}
        problem = data.problem(task.loss, task.regulariser(data), task.target)
        counts = Counts.of(problem.y, problem.weight)

        def at(level: Array) -> tuple[Array, Array]:
            loss, start = counts.loss(level), self.starts.get(level > 0, task.start)
            fit = self.fit(task._replace(loss=loss, start=start))
            fits[level] = fit._replace(sigma=float(loss.dispersion))
            coef, intercept = fit.coef, np.asarray(fit.intercept)
            if fit.converged and task.penalty.separable:
                self.starts[level > 0] = coef, intercept
            theta = problem.design.unknowns(coef, intercept, data.shift)
            miss, value = counts.miss(level, problem.predict(theta))
            return miss, value + problem.penalty(theta)

        level, error = best_level(at, counts.widest, _SETTLED)
        fit = fits[level]._replace(n_iter=max(fit.n_iter for fit in fits.values()))
        if error <= _SETTLED:
            return fit
        return fit._replace(converged=False, optimality=max(fit.optimality, error))
