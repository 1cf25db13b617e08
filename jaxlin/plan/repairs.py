"""The accurate methods that take up a fit which the judge has refused."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin import solvers
from jaxlin.backend import Array, ratio
from jaxlin.devices import like_rows
from jaxlin.judge import Verdict, judge
from jaxlin.judge.separation import at_infinity
from jaxlin.judge.verdict import prediction_error
from jaxlin.plan.solvers import choose
from jaxlin.problem import least_norm
from jaxlin.problem.accurate import Factors, accurate_inverse, on_columns
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Local, Problem, Trial
from jaxlin.problem.sums import Sums
from jaxlin.problem.task import Fit, Task
from jaxlin.reductions.row_space import row_space, shared_pattern
from jaxlin.solvers import interior
from jaxlin.solvers.base import run
from jaxlin.solvers.linesearch import search

_STEPS = 100
_MODERATE = 1e5  # a linear prediction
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


class Ladder:
    def __init__(self, data: Data, task: Task, tol: float) -> None:
        self.data, self.task, self.tol = data, task, tol
        self.problem = data.problem(task.loss, task.regulariser(data), task.target)
        self.factors, self.barrier = Factors(), 0.0
        self.held, self.escape = self.problem.penalty.l2 < 0, np.zeros(0)

    def judged(
        self, theta: Array, slopes: Array = None, sigma: float | None = None
    ) -> Answer:
        if slopes is not None and self.data.on_device:
            slopes = like_rows(self.problem.y, slopes)
        verdict = judge(self.problem, theta, self.tol, slopes, sigma)
        if np.isfinite(verdict.objective) and verdict.escape.any():  # which is a proof
            self.escape = verdict.escape.reshape(-1, self.problem.design.width).max(
                axis=0
            )
        if self.barrier:
            bias = (self.barrier / verdict.scale) ** 0.5
            verdict = verdict._replace(optimality=np.hypot(verdict.optimality, bias))
        return Answer(theta, slopes, sigma, verdict)

    def passes(self, answer: Answer) -> bool:
        # Where no optimum exists, usable predictions are all there is to get.
        tol = max(self.tol, 1e-3) if answer.verdict.escape.any() else self.tol
        return bool(answer.verdict.optimality <= tol)

    def better(self, old: Answer, new: Answer) -> Answer:
        return (
            new
            if not self.passes(old) and (self.passes(new) or new.beats(old))
            else old
        )

    def origin(self) -> Answer:
        problem, theta, sigma = self.problem, self.problem.origin(), None
        if self.task.joint_scale:
            sigma = (
                float(abs(problem.predict(theta) - problem.y) @ problem.weight) or 1.0
            )
        return self.judged(theta, None if sigma is None else 0 * problem.y[None], sigma)

    def _columns(self, last: Answer) -> tuple[Problem, Array]:
        """The problem on the columns that are in use, or have been, or are pushed most."""
        problem, penalty, design = (
            self.problem,
            self.problem.penalty,
            self.problem.design,
        )
        if penalty.l1 is None or design.width <= _FEW_COLUMNS:
            return problem, np.arange(design.size)
        self.held |= (last.theta != 0) | (penalty.l1 == 0)
        push = ratio(abs(last.verdict.gradient), penalty.l1) * ~self.held
        count = min(max(_FEW_COLUMNS // 2, int(self.held.sum()) // 2), design.size - 1)
        self.held[np.argpartition(-push, count)[:count]] = True
        part, index = on_columns(design, self.held)
        return problem.replace(
            design=part, penalty=penalty.at(index), sums=Sums()
        ), index

    def step(self, last: Answer, gain: float) -> Iterator[Answer]:
        """Solve the problem, or else Newton's model of it, with accurate factors.

        While the last step's relative `gain` is large, a rough solution will do.
        """
        (problem, index), verdict = self._columns(last), last.verdict
        theta = last.theta[index]

        def whole(own: Array) -> Array:
            theta = np.zeros(len(last.theta))
            theta[index] = own
            return theta

        if problem.loss.kink_width is not None:
            scale = verdict.floor, verdict.scale
            for own, *rest in interior.to_the_end(
                problem, theta, scale, None, last.sigma
            ):
                yield self.judged(whole(own), *rest)
            return

        start = problem.probe(problem.offset, theta)[1]
        extra = 1e-6 * min(verdict.gap, verdict.scale) / (1 + start.z**2)
        if gain < 1e-6 and not (problem.least_squares or verdict.escape.any()):
            # A far row's last trace of curvature can outweigh a whole column's.
            near = problem.evaluate(
                at_infinity(problem, start.z, start.local.slope, verdict.scale)
            )
            bending = near.curvature.diagonal() > 0
            if (~bending & (problem.weight > 0)).any():
                curvature = near.curvature.precise().raised(
                    extra * bending, problem.weight
                )
                model = near._replace(curvature=curvature)
                own = next(self._newton(problem, theta, start, model, verdict, gain))
                bold = self.judged(whole(own))
                if verdict.objective - bold.verdict.objective > 1e-8 * verdict.scale:
                    yield bold
                    return
        curvature = (
            start.local.curvature.precise()
            if verdict.escape.any()
            else verdict.curvature
        )
        if not problem.least_squares:  # where the loss is flat, keep the step finite
            curvature = curvature.raised(extra, problem.weight)
        model = start.local._replace(curvature=curvature)
        for own in self._newton(problem, theta, start, model, verdict, gain):
            yield self.judged(whole(own))

    def _newton(
        self,
        problem: Problem,
        theta: Array,
        start: Trial,
        model: Local,
        verdict: Verdict,
        gain: float,
    ) -> Iterator[Array]:
        """The ends of line searches towards the minimum of the quadratic `model`."""
        design, penalty = problem.design, problem.penalty
        downhill = -design.tdot(model.slope) - penalty.l2 * theta
        if penalty.smooth:
            inverse = accurate_inverse(
                design, model.curvature, penalty.l2, theta == theta, self.factors, 1e-2
            )
            targets = iter([theta + inverse(downhill)])
        else:
            scale, gap = (verdict.scale,) * 2, min(0.01 * gain**2, 1e-5)
            ends = interior.to_the_end(problem, theta, scale, model, None, gap)
            targets = (end[0] for end in ends)
        longest = 16.0 if penalty.smooth and not verdict.escape.any() else 1.0
        for target in map(problem.canonical, targets):
            step = target - theta
            descent = abs(downhill @ step - penalty.rough_change(theta, target))
            length = search(problem, start, theta, target, step, descent, longest)[
                1
            ].length
            yield target if length == 1 else theta + length * step
            if length > 0.5 and gain > 1e-6:
                return

    def of(self, fit: Fit) -> Answer:
        """The verdict on a fit, which is first made the shortest of its kind."""
        design, shift = self.problem.design, self.data.shift
        theta = design.unknowns(fit.coef, np.asarray(fit.intercept), shift)
        return (
            self.shortest(theta, fit.slopes, fit.sigma)
            if fit.dependent
            else self.judged(theta, fit.slopes, fit.sigma)
        )

    def shortest(self, theta: Array, *hints: Array) -> Answer:
        if not np.isfinite(theta).all():
            return self.judged(theta, *hints)
        short = self.problem.canonical(
            least_norm.shortest(self.data, theta), self.data.shift
        )
        answer = self.judged(short, *hints)
        if self.passes(answer):
            return answer
        plain = self.judged(theta, *hints)
        return self.better(answer, plain)

    def in_row_space(self, steps: int) -> tuple[Answer, int] | None:
        data = self.data
        space = row_space(data, shared_pattern([self.task.terms]))
        if space is None:
            return None
        small = Ladder(space.reduce(data), space.task(self.task), 0.1 * self.tol)
        answer, steps = small.ascend(small.origin(), steps)
        if self.task.wants_least_norm:
            answer = small.shortest(*answer[:3])
        fit = Fit(*small.model(answer.theta), False, np.inf, steps, "")
        (fit,) = space.expand([fit._replace(slopes=answer.slopes, sigma=answer.sigma)])
        return self.of(fit), steps

    def from_inside(self, steps: int) -> tuple[Answer, int]:
        """Near the edge of the loss's domain by a barrier, which a small target makes.

        From here on the judge sees the last barrier, and its weight counts as a gap.
        """
        given, theta = self.problem, self.problem.origin()
        edge = given.loss.edge(given.y) & (given.weight > 0)
        answer = self.judged(theta)
        size, blur = answer.verdict.scale, 2.0**29 if self.data.single else 1.0
        for _ in range(12):
            size, last = size / 10, (self.problem, self.barrier, answer)
            self.problem, self.barrier = given.replace(y=given.y + size * edge), 0.0
            answer, steps = self.ascend(self.judged(answer.theta), steps)
            self.barrier = size * float(edge @ given.weight)
            error = prediction_error(
                answer.theta,
                given.rough_squares(),
                self.data.design.offset_of_unknowns(),
            )
            if ((given.predict(answer.theta) < 10 * blur * error) & edge).any():
                self.problem, self.barrier, answer = (
                    last  # rounding would cross the edge
                )
                break
            if self.barrier < 0.1 * self.tol**2 * answer.verdict.scale:
                break
        return self.judged(answer.theta), steps

    def moderate(self, best: Answer, steps: int) -> tuple[Answer, int]:
        """Start again, held back by a faint ridge, if an escape has gone needlessly far."""
        problem, penalty = self.problem, self.problem.penalty
        if (
            not (abs(problem.predict(best.theta)) * (problem.weight > 0)).max()
            > _MODERATE
        ):
            return best, steps
        squares = np.tile(self.escape > 0, problem.design.outputs or 1) * np.tile(
            self.data.squares(), problem.design.outputs or 1
        )
        held = problem.replace(
            penalty=penalty.replace(l2=penalty.l2 + 1e-9 * best.verdict.scale * squares)
        )
        theta = run(choose(held).replace(max_iter=50), held, problem.origin()).theta
        again, steps = self.ascend(self.judged(theta), steps)
        lost = again.verdict.objective - best.verdict.objective
        return again if lost <= 1e-5 * best.verdict.scale else best, steps

    def model(self, theta: Array) -> tuple[Array, Array]:
        theta = self.problem.canonical(theta, self.data.shift)
        return self.problem.design.model(theta, self.data.shift)

    def ascend(self, best: Answer, steps: int) -> tuple[Answer, int]:
        """Step for as long as that helps. Returns the best answer, and the steps so far."""
        most = min(self.task.max_iter or solvers.Solver.max_iter, steps + _STEPS)
        last, idle = self.origin() if best.verdict.blurred else best, 0
        gain = last.verdict.optimality**2
        while not self.passes(best) and steps < most and idle < _PATIENCE:
            steps, before, found = steps + 1, last.verdict, []
            for answer in self.step(last, gain):
                if self.passes(answer):
                    return answer, steps
                found.append(answer)
            last = found[-1] if found[-1].beats(found[0]) else found[0]
            now = last.verdict
            if not np.isfinite(now.optimality):
                break
            best = last if last.beats(best) else best
            earlier, gain = gain, max(before.objective - now.objective, 0) / now.scale
            # Gains that grow from nothing are those of a far row on its way down a tail.
            stalled = gain <= min(1e-10, 1.2 * earlier) and now.gap >= 0.7 * before.gap
            idle = 0 if gain > 1e-6 else idle + stalled
        return best, steps
