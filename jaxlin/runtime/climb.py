"""Judge a fit, and climb to stronger methods for as long as it falls short."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin import solvers
from jaxlin.backend import Array
from jaxlin.judge import Verdict, judge
from jaxlin.runtime import interior, least_norm
from jaxlin.runtime.data import Data
from jaxlin.runtime.devices import like_rows
from jaxlin.runtime.task import Fit, Task
from jaxlin.solvers.accurate import accurate_inverse, on_columns
from jaxlin.solvers.linalg import ratio
from jaxlin.solvers.linesearch import search
from jaxlin.solvers.problem import Problem

_STEPS = 100
_FEW_COLUMNS = 300  # up to this many, all are solved for
_PATIENCE = 3  # steps that lower neither the objective nor the gap


class Answer(NamedTuple):
    theta: Array
    slopes: Array
    sigma: float | None
    verdict: Verdict

    def beats(self, other: "Answer") -> bool:
        mine, theirs = self.verdict, other.verdict
        if not np.isfinite(mine.optimality) or not np.isfinite(theirs.optimality):
            return bool(np.isfinite(mine.optimality))
        if abs(mine.objective - theirs.objective) > 1e-13 * mine.objective:
            return bool(mine.objective < theirs.objective)
        return bool(mine.optimality < theirs.optimality)


class _Ladder:
    def __init__(self, data: Data, task: Task, tol: float) -> None:
        self.data, self.task, self.tol = data, task, tol
        self.problem = data.problem(task.loss, task.regulariser(data), task.target)
        self.held = self.problem.penalty.l2 < 0

    def judged(self, theta: Array, slopes: Array = None, sigma: float | None = None) -> Answer:
        if slopes is not None and self.data.on_device:
            slopes = like_rows(self.problem.y, slopes)
        return Answer(theta, slopes, sigma, judge(self.problem, theta, self.tol, slopes, sigma))

    def passes(self, answer: Answer) -> bool:
        return bool(answer.verdict.optimality <= self.tol)

    def origin(self, sigma: float | None) -> Answer:
        problem, theta = self.problem, self.problem.origin()
        if sigma is not None:
            sigma = float(abs(problem.predict(theta) - problem.y) @ problem.weight) or 1.0
        return self.judged(theta, None if sigma is None else 0 * problem.y[None], sigma)

    def _columns(self, last: Answer) -> tuple[Problem, Array]:
        """The problem on the columns that are in use, or have been, or are pushed most."""
        problem, penalty, design = self.problem, self.problem.penalty, self.problem.design
        if penalty.l1 is None or design.width <= _FEW_COLUMNS:
            return problem, np.arange(design.size)
        self.held |= (last.theta != 0) | (penalty.l1 == 0)
        push = ratio(abs(last.verdict.gradient), penalty.l1) * ~self.held
        count = min(max(_FEW_COLUMNS // 2, int(self.held.sum()) // 2), design.size - 1)
        self.held[np.argpartition(-push, count)[:count]] = True
        part, index = on_columns(design, self.held)
        return problem.replace(design=part, penalty=penalty.at(index), known={}), index

    def step(self, last: Answer) -> Iterator[Answer]:
        """Solve the problem, or else Newton's model of it, with accurate factors."""
        (problem, index), verdict = self._columns(last), last.verdict
        theta, design, penalty = last.theta[index], problem.design, problem.penalty

        def whole(own: Array) -> Array:
            theta = np.zeros(len(last.theta))
            theta[index] = own
            return theta

        if problem.loss.kink_width is not None:
            scale = verdict.floor, verdict.scale
            for own, *rest in interior.to_the_end(problem, theta, scale, None, last.sigma):
                yield self.judged(whole(own), *rest)
            return

        start = problem.probe(problem.offset, theta)[1]
        downhill = -problem.gradient(start) - penalty.l2 * theta
        # Where the loss is steep but flat, a little curvature keeps the step finite.
        curvature = verdict.curvature
        if penalty.smooth:
            inverse = accurate_inverse(design, curvature, penalty.l2, theta == theta)
            targets = iter([theta + inverse(downhill)])
        else:
            model, scale = start.local._replace(curvature=curvature), (verdict.scale,) * 2
            targets = (end[0] for end in interior.to_the_end(problem, theta, scale, model))
        for target in targets:
            step = target - theta
            descent = abs(downhill @ step - penalty.rough_change(theta, target))
            length = search(problem, start, theta, target, step, descent, 1.0)[1].length
            yield self.judged(whole(target if length == 1 else theta + length * step))
            if length < 1:
                return

    def shortened(self, answer: Answer) -> Answer:
        theta = least_norm.shortest(self.data, answer.theta)
        theta = self.problem.canonical(theta, self.data.shift)
        return self.judged(theta, answer.slopes, answer.sigma)


def climb(data: Data, task: Task, fit: Fit, tol: float) -> Fit:
    ladder = _Ladder(data, task, tol)
    problem, design = ladder.problem, ladder.problem.design
    theta = design.unknowns(fit.coef, np.asarray(fit.intercept), data.shift)
    best = ladder.judged(theta, fit.slopes, fit.sigma)
    steps, budget = fit.n_iter, task.max_iter or solvers.Solver.max_iter
    first = best
    if not ladder.passes(best):
        data.squares()  # names the cause, if the values are at fault
        origin = ladder.origin(fit.sigma)
        last = best = origin if origin.beats(best) else best
        if best.verdict.blurred:
            last = origin
        idle = 0
        while not ladder.passes(best) and steps < min(budget, fit.n_iter + _STEPS) and idle < _PATIENCE:
            steps, before, found = steps + 1, last, None
            for answer in ladder.step(last):
                if ladder.passes(answer):
                    best = found = answer
                    break
                found = answer if found is None or answer.beats(found) else found
            if not np.isfinite(found.verdict.optimality):
                break
            last = found
            best = last if last.beats(best) else best
            gain = before.verdict.objective - last.verdict.objective
            idle += not (gain > 1e-10 * last.verdict.scale or last.verdict.gap < 0.7 * before.verdict.gap)
        if best is not first and ladder.passes(best) and task.wants_least_norm:
            short = ladder.shortened(best)
            best = short if ladder.passes(short) else best

    verdict = best.verdict
    if best is not first:
        theta = problem.canonical(best.theta, data.shift)
        coef, intercept = design.model(theta, data.shift)
        fit = fit._replace(coef=coef, intercept=intercept, sigma=best.sigma, n_iter=steps)
    escape = verdict.escape.reshape(-1, design.width).max(axis=0)
    return fit._replace(
        converged=ladder.passes(best) and not escape.any(),
        optimality=np.inf if escape.any() else float(verdict.optimality),
        gap=float(verdict.gap),
        escape=escape if escape.any() else None,
        blurred=bool(verdict.blurred),
        slopes=None,
    )
