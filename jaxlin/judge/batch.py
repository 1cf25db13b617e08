"""The judge's bound for many least-squares fits at once.

It is tried from the sums at hand, and then from one pass that the fits share. Those that
it cannot vouch for are left to be judged one by one.
"""

from collections.abc import Callable

import numpy as np

from jaxlin.backend import Array, fetch, inner
from jaxlin.judge.along_path import vouch_along_paths
from jaxlin.judge.gap import penalty_gap
from jaxlin.judge.least_squares import NEGLIGIBLE, gap_despite, granted, yardstick
from jaxlin.judge.typical import null_loss
from jaxlin.judge.verdict import EPS, is_coarse, prediction_error
from jaxlin.linalg.cholesky import checked_cholesky
from jaxlin.losses import Squared
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task, regularisers

_PIECE = 2**21  # entries in the predictions, or the gradients, of several fits

Verdicts = tuple[Array, Array]  # each fit's optimality and gap


class _Batch:
    def __init__(
        self, data: Data, tasks: list[Task], fits: list[Fit], tol: float
    ) -> None:
        self.data, self.tasks, self.tol = data, tasks, tol
        self.targets = np.array([task.target for task in tasks]).ravel()
        coef = np.array([fit.coef for fit in fits]).reshape(len(self.targets), -1)
        self.theta = self.about_level = coef
        self.uncentred = np.square(self.theta) @ np.square(data.design.offsets)
        if data.intercept:
            last = coef @ data.shift + np.array([fit.intercept for fit in fits]).ravel()
            self.theta = np.concatenate([self.theta, last[:, None]], axis=1)
            # Taking the targets' level off keeps the digits of the residuals.
            self.about_level = self.theta.copy()
            self.about_level[:, -1] -= data.level.take(self.targets)
        self.condition = max(fit.condition for fit in fits)

    def _rounding(self, squares: Array) -> Array:
        design = self.data.design
        error = prediction_error(self.theta, squares, design.offset_of_unknowns())
        return (0.5 * (design.eps / EPS) ** 2) * error**2

    def _verdicts(
        self, objective: Array, most: Array, gap: Array, rounding: Array
    ) -> Verdicts:
        """The true objective lies between `objective` and `most`."""
        data = self.data
        distinct, place = np.unique(self.targets, return_inverse=True)
        null = null_loss(data.response[distinct], data.shares, Squared())[place]
        size = (data.level**2 + data.variance)[self.targets]
        measure = yardstick(objective, most, rounding, null, size)
        optimality = measure.optimality(gap)
        if data.single:  # the judge reports those that float32 cannot hold
            optimality[is_coarse(rounding, null + measure.scale)] = np.inf
        return optimality, gap

    def from_sums(self) -> Verdicts:
        data, theta = self.data, self.about_level
        gram, cross, square, _ = data.moments
        cross, square = cross.take(self.targets, 0), square.take(self.targets)
        penalty, squares = regularisers(self.tasks, data), gram.diagonal()
        gradient = theta @ gram - cross
        # The sums' own rounding counts against the fit.
        size = (theta * theta) @ squares + square
        noise = 4 * data.design.eps
        loss = 0.5 * (square + np.vecdot(theta, gradient - cross)) - noise * size
        objective = np.maximum(loss, 0) + penalty(self.theta)[:, 0]
        violation = penalty.violation(self.theta, gradient)

        if self.condition == np.inf:
            if data.sums.condition is None:
                data.sums.condition = checked_cholesky(gram, 0.0).condition
            self.condition = data.sums.condition
        # With a condition number, the gradient's length is enough.
        length = (violation * violation) @ (1 / (squares + 1e-300))
        gap = 2 * self.condition**2 * (length + noise**2 * len(gram) * size)
        share = gap / objective
        blur = noise**2 * self.uncentred / objective
        if (share + blur).max() < NEGLIGIBLE and not data.single:
            return np.sqrt(share), gap

        most = objective + 2 * noise * size
        blur, bend = (
            noise * np.sqrt(size[:, None] * squares),
            granted(self.condition, self.tol),
        )
        gap = gap_despite(blur, penalty, self.theta, gradient, bend * squares, most)
        return self._verdicts(objective, most, gap, self._rounding(squares))

    def from_data(self) -> Verdicts:
        data, design, p = self.data, self.data.design, len(self.data.shift)
        used: Array = self.theta[:, :p].any(axis=0)
        used[0] = True
        part, own = design, self.about_level
        gathers = not (data.on_device or design.matrix.sparse)
        if gathers and 20 * np.count_nonzero(used) < p * min(len(own), 8):
            part = design.columns(np.flatnonzero(used))
            own = own[:, np.append(used, [True] * data.intercept) > 0]
        z = part.dot(own[0])[None] if len(own) == 1 else part.dot(own)
        miss = z - (data.response[self.targets] - data.level[self.targets, None])
        mean = fetch(miss @ data.shares) * (data.intercept and data.centre)
        miss = miss - mean[:, None]
        pull = miss * data.even_shares
        gradient = design.tdot(pull[0])[None] if len(pull) == 1 else design.tdot(pull)

        # Unknowns at zero that no fit pushes beyond its L1 term have nothing to gain.
        for task, each in zip(self.tasks, gradient, strict=True):
            used |= abs(each[:p]) > (
                0.0 if task.penalty.l1 is None else task.penalty.l1
            )
        columns: Array = slice(None)
        index: Array = columns
        if not used.all():
            columns = np.flatnonzero(used)
            index = np.append(columns, np.arange(p, design.size))
        penalty, squares = (
            regularisers(self.tasks, data, columns),
            data.bare.rough_squares(),
        )
        theta, bend = (
            self.theta[:, index],
            granted(self.condition, self.tol) * squares[index],
        )
        loss = 0.5 * (fetch(inner(pull, miss))[:, 0] + mean**2)
        objective = loss + penalty(theta)[:, 0]
        gap = penalty_gap(penalty, theta, gradient[:, index], bend, objective)
        return self._verdicts(
            objective, objective, gap + 0.5 * mean**2, self._rounding(squares)
        )


def vouch(
    work: Data, data: Data, tasks: list[Task], fits: list[Fit], least_tol: float
) -> dict[int, Fit]:
    """The optimal fits among some of one kind. `work` has the solvers' precision."""
    good: dict[int, Fit] = {}
    tol = max(min(task.tol for task in tasks), least_tol)
    stacked = isinstance(tasks[0].target, range)

    def attempt(data: Data, bound: Callable[[_Batch], Verdicts], length: int) -> None:
        waiting = [
            i for i, fit in enumerate(fits) if i not in good and not fit.dependent
        ]
        most = 1 if stacked else max(1, _PIECE // length)
        for first in range(0, len(waiting), most):
            places = waiting[first : first + most]
            batch = _Batch(
                data, [tasks[i] for i in places], [fits[i] for i in places], tol
            )
            found = bound(batch)
            optimalities, gaps = (each.tolist() for each in found)
            if stacked:
                optimalities, gaps = [float(found[0].max())], [found[1]]
            for i, optimality, gap in zip(places, optimalities, gaps, strict=True):
                if optimality <= max(tasks[i].tol, tol):
                    good[i] = fits[i]._replace(
                        converged=True, optimality=optimality, gap=gap
                    )

    if type(tasks[0].loss) is Squared and tasks[0].penalty.is_plain:
        if "moments" in vars(work):
            attempt(work, _Batch.from_sums, work.design.size)
        if len(good) < len(fits) and not stacked:
            attempt(data, _Batch.from_data, max(data.matrix.shape))
    elif fits[0].method == "douglas-rachford":
        return vouch_along_paths(data, tasks, fits, tol)
    return good
