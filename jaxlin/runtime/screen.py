"""The judge's bound for many least-squares fits at once.

It is tried from the sums at hand, and then from one pass that the fits share. Those that
it cannot vouch for are left to be judged one by one.
"""

from collections.abc import Callable

import numpy as np

from jaxlin.backend import Array, fetch, inner
from jaxlin.judge.gap import GRANTED, Yardstick, leniency, penalty_gap
from jaxlin.judge.typical import null_loss
from jaxlin.judge.verdict import (
    EPS,
    FLOORS,
    UNAVOIDABLE,
    is_coarse,
    prediction_error,
    scale_of,
)
from jaxlin.losses import Squared
from jaxlin.runtime.data import Data
from jaxlin.runtime.factor import checked_cholesky
from jaxlin.runtime.task import Fit, Task
from jaxlin.solvers.regulariser import Regulariser

_PIECE = 2**21  # entries in the predictions, or the gradients, of several fits


class _Batch:
    def __init__(
        self, data: Data, tasks: list[Task], fits: list[Fit], tol: Array
    ) -> None:
        self.data, self.tasks, self.tol = data, tasks, tol
        self.granted = GRANTED * leniency(tol)[:, None]
        self.targets = np.array([task.target for task in tasks])
        coef = np.array([fit.coef for fit in fits])
        intercept = np.array([fit.intercept for fit in fits])
        self.theta = data.design.unknowns(coef, intercept, data.shift)
        # About the targets' level, which keeps the digits of the residuals.
        self.about_level = self.theta.copy()
        self.about_level[:, -1] -= data.level[self.targets]
        self.least = np.array([fit.condition for fit in fits])[:, None] ** -2.0 / 2

    def penalty(self, index: Array = slice(None)) -> Regulariser:
        if all(task.terms is self.tasks[0].terms for task in self.tasks):
            return self.tasks[0].regulariser(self.data).at(index)
        return Regulariser.stack(
            [t.regulariser(self.data).at(index) for t in self.tasks]
        )

    def verdicts(
        self, objective: Array, gap: Array, squares: Array
    ) -> tuple[Array, Array]:
        data, shift = self.data, self.data.design.offset_of_unknowns()
        error = prediction_error(self.theta, squares, shift) * (data.design.eps / EPS)
        rounding, scale, harmless = 0.5 * error**2, objective, 0.0
        if not (np.maximum(gap, rounding) <= 1e-16 * objective).all():
            distinct, place = np.unique(self.targets, return_inverse=True)
            null = null_loss(data.response[distinct], data.shares, Squared())
            null, floors = null[place], FLOORS[0]
            size = (data.level**2 + data.variance)[self.targets]
            scale = scale_of(objective, null, null, floors[0])
            harmless = floors[1] * null + 0.5 * UNAVOIDABLE**2 * size
        optimality = Yardstick(objective, scale, rounding, harmless).optimality(gap)
        if data.single:
            coarse = is_coarse(rounding, data.variance[self.targets] + objective)
            optimality[coarse] = np.inf  # for the judge to report
        return optimality, gap

    def from_sums(self) -> tuple[Array, Array]:
        gram, cross, square, _ = self.data.moments
        cross, square, squares = (
            cross[self.targets],
            square[self.targets],
            gram.diagonal(),
        )
        penalty, theta = self.penalty(), self.about_level
        gradient = theta @ gram - cross
        # The sums' own rounding counts against the fit.
        size = np.sqrt(theta**2 @ squares + square)
        noise = 4 * self.data.design.eps * size
        loss = 0.5 * (square + np.vecdot(theta, gradient - cross)) - noise * size
        objective = np.maximum(loss, 0) + penalty(self.theta)[:, 0]
        outward = (
            penalty.violation(self.theta, gradient) if penalty.l1 is not None else 0
        )
        outward = np.where(outward == 0, gradient + penalty.l2 * self.theta, outward)
        gradient += np.copysign(noise[:, None] * np.sqrt(squares), outward)

        def given(least: Array) -> tuple[Array, Array]:
            granted = np.maximum(least, self.granted) * squares
            gap = penalty_gap(penalty, self.theta, gradient, granted, objective)
            return self.verdicts(objective, gap, squares)

        found = given(self.least)
        if (found[0] <= self.tol).all() or self.least.all():
            return found
        if "condition" not in self.data.known:
            self.data.known["condition"] = checked_cholesky(gram, 0.0).condition
        return given(self.data.known["condition"] ** -2.0)

    def from_data(self) -> tuple[Array, Array]:
        data, design, theta = self.data, self.data.design, self.theta
        used = theta.any(axis=0)
        used[design.matrix.shape[1] :] = used[0] = True
        part, own = design, self.about_level
        if (
            20 * np.count_nonzero(used) < design.size * min(len(theta), 8)
            and not data.on_device
        ):
            part, own = (
                design.columns(np.flatnonzero(used[: len(data.shift)])),
                own[:, used],
            )
        z = part.dot(own[0])[None] if len(own) == 1 else part.dot(own)
        miss = z - (data.response[self.targets] - data.level[self.targets, None])
        mean = fetch(miss @ data.shares) * (data.intercept and data.centre)
        miss = miss - mean[:, None]
        pull = miss * data.even_shares
        gradient = design.tdot(pull[0])[None] if len(pull) == 1 else design.tdot(pull)

        # Unknowns at zero that no fit pushes beyond its L1 term have nothing to gain.
        for task, each in zip(self.tasks, gradient, strict=True):
            used[: len(data.shift)] |= abs(each[: len(data.shift)]) > (
                0.0 if task.terms.l1 is None else task.terms.l1
            )
        index = slice(None) if used.all() else np.flatnonzero(used)
        penalty, squares = self.penalty(index), data.problem_squares()
        granted = np.maximum(self.least, self.granted) * squares[index]
        loss = 0.5 * (fetch(inner(pull, miss))[:, 0] + mean**2)
        objective = loss + penalty(theta[:, index])[:, 0]
        gap = penalty_gap(
            penalty, theta[:, index], gradient[:, index], granted, objective
        )
        return self.verdicts(objective, gap + 0.5 * mean**2, squares)


def vouch(
    work: Data, data: Data, tasks: list[Task], fits: list[Fit], tols: list[float]
) -> dict[int, Fit]:
    """The fits that are optimal, by their places. `work` has the solvers' precision."""
    good: dict[int, Fit] = {}

    def attempt(
        data: Data, bound: Callable[[_Batch], tuple[Array, Array]], length: int
    ) -> None:
        kinds: dict[tuple[bool, ...], list[int]] = {}
        for i, task in enumerate(tasks):
            if i not in good and type(task.loss) is Squared and not fits[i].dependent:
                kinds.setdefault(tuple(t is None for t in task.terms), []).append(i)
        most = max(1, _PIECE // length)
        for places in (
            p[i : i + most] for p in kinds.values() for i in range(0, len(p), most)
        ):
            tol = np.array([tols[i] for i in places])
            batch = _Batch(
                data, [tasks[i] for i in places], [fits[i] for i in places], tol
            )
            for i, optimality, gap in zip(
                places, *(a.tolist() for a in bound(batch)), strict=True
            ):
                if optimality <= tols[i]:
                    good[i] = fits[i]._replace(
                        converged=True, optimality=optimality, gap=gap
                    )

    if "gram" in work.known and "moments" in vars(work):
        attempt(work, _Batch.from_sums, work.design.size)
    if len(good) < len(fits):
        attempt(data, _Batch.from_data, max(data.matrix.shape))
    return good
