"""One problem's answers: their verdicts, their order, and the ascent from one to the next."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array, choose, loop, namespace, only_if, pick
from jaxlin.devices import like_rows
from jaxlin.judge import Verdict, judge
from jaxlin.plan.accurate_steps import AccurateSteps
from jaxlin.problem.least_norm import shortener
from jaxlin.problem.problem import Problem

_STEPS = 100
_PATIENCE = 3  # steps that lower neither the objective nor the gap


class Answer(NamedTuple):
    theta: Array
    slopes: Array
    sigma: float | None
    verdict: Verdict

    def beats(self, other: "Answer") -> Array:
        xp, mine, theirs = namespace(self.theta), self.verdict, other.verdict
        apart = abs(mine.objective - theirs.objective) > 1e-13 * abs(mine.objective)
        lower = pick(
            apart,
            mine.objective < theirs.objective,
            mine.optimality < theirs.optimality,
        )
        return xp.isfinite(mine.optimality) & (lower | ~xp.isfinite(theirs.optimality))


class _Ascent(NamedTuple):
    best: Answer
    last: Answer
    gain: Array
    idle: Array
    steps: Array


@dataclasses.dataclass
class Ladder:
    problem: Problem
    shift: Array  # what centring took from the columns
    tol: Array
    max_iter: Array
    least_norm: bool = False
    joint_scale: bool = False  # Huber's scale is one more unknown
    single: bool = False  # the answer will be rounded to float32
    row_space: Callable[[], Any] = lambda: None
    barrier: Array = None  # its weight, which counts as a gap

    def __post_init__(self) -> None:
        self.xp, self.steps = self.problem.design.namespace(), AccurateSteps()
        self.escape = np.zeros(0)  # by column, once the host has a proof

    def judged(
        self, theta: Array, slopes: Array = None, sigma: float | None = None
    ) -> Answer:
        design = self.problem.design
        if slopes is not None and design.matrix.device_array is not None:
            slopes = like_rows(self.problem.y, slopes)
        verdict = judge(self.problem, theta, self.tol, slopes, sigma)
        if self.xp is np and np.isfinite(verdict.objective) and verdict.escape.any():
            self.escape = verdict.escape.reshape(-1, design.width).max(axis=0)
        return Answer(theta, slopes, sigma, self.biased(verdict))

    def biased(self, verdict: Verdict) -> Verdict:
        if self.barrier is None:
            return verdict
        bias = (self.barrier / verdict.scale) ** 0.5
        return verdict._replace(optimality=self.xp.hypot(verdict.optimality, bias))

    def opened(self, theta: Array, slopes: Array = None) -> Answer:
        """An answer to ascend from. A trace leaves it to its one judge, in `ascend`."""
        if self.xp is np:
            return self.judged(theta, slopes)
        problem, origin = self.problem, self.problem.origin()
        own, plain = problem.objective(theta), problem.objective(origin)
        theta = pick(~(own <= plain) & self.xp.isfinite(plain), origin, theta)
        curvature = problem.evaluate(
            self.xp.zeros_like(problem.predict(theta))
        ).curvature
        none, zeros = np.float64(np.inf), self.xp.zeros_like(theta)
        verdict = Verdict(
            none,
            none,
            none,
            none,
            none,
            zeros,
            False,
            False,
            zeros,
            curvature.precise(),
        )
        return Answer(theta, slopes, None, verdict)

    def passes(self, answer: Answer) -> Array:
        # Where no optimum exists, usable predictions are all there is to get.
        optimality, escapes = answer.verdict.optimality, answer.verdict.escape.any()
        return (optimality <= self.tol) | (escapes & (optimality <= 1e-3))

    def better(self, old: Answer, new: Answer) -> Answer:
        return choose(~self.passes(old) & (self.passes(new) | new.beats(old)), new, old)

    def origin(self) -> Answer:
        problem, theta, sigma = self.problem, self.problem.origin(), None
        if self.joint_scale:
            sigma = (
                float(abs(problem.predict(theta) - problem.y) @ problem.weight) or 1.0
            )
        return self.judged(theta, None if sigma is None else 0 * problem.y[None], sigma)

    @functools.cached_property
    def _shortener(self) -> Callable[[Array], Array]:
        return shortener(self.problem)

    def shortest(self, theta: Array, *hints: Array) -> Answer:
        """The verdict on the shortest answer that predicts as θ does, if that is as good."""
        if not np.isfinite(theta).all():
            return self.judged(theta, *hints)
        answer = self.judged(
            self.problem.canonical(self._shortener(theta), self.shift), *hints
        )
        return (
            answer
            if self.passes(answer)
            else self.better(answer, self.judged(theta, *hints))
        )

    def _next(self, s: _Ascent) -> Answer:
        """The first proposal that passes, or else the best."""
        found = []
        for proposal in self.steps.proposals(
            self.problem, s.last[:3], s.last.verdict, s.gain
        ):
            found.append(self.judged(*proposal))
            if self.passes(found[-1]):
                return found[-1]
        return found[-1] if found[-1].beats(found[0]) else found[0]

    def _next_traced(self, s: _Ascent, may_step: bool) -> Answer:
        """The verdict on an `opened` answer, or else on the first proposal."""
        start, verdict = s.last[:3], s.last.verdict
        proposals = functools.partial(
            self.steps.proposals, self.problem, start, verdict, s.gain
        )
        stepping = may_step and verdict.objective < np.inf
        theta, slopes, _ = only_if(stepping, lambda: next(proposals()), start)
        if self.least_norm:  # unless it has proved to cost too much
            shortens = (s.idle < _PATIENCE - 1) & ~self.problem.penalty.l2.any()
            theta = pick(
                shortens, self.problem.canonical(self._shortener(theta)), theta
            )
        answer = self.judged(theta, slopes)
        proof = pick(answer.verdict.escape.any(), answer.verdict.escape, verdict.escape)
        return answer._replace(verdict=answer.verdict._replace(escape=proof))

    def ascend(
        self, best: Answer, steps: Array, may_step: bool = True
    ) -> tuple[Answer, Array]:
        """Step for as long as that helps. Returns the best answer, and the steps so far."""
        xp, last = self.xp, best
        if xp is np and best.verdict.blurred:
            last = self.origin()
        if xp is not np:
            steps = steps - 1  # the first round only judges
            _ = self.least_norm and self._shortener  # made outside the loop
        most = xp.minimum(self.max_iter, steps + _STEPS) if may_step else steps + 1

        def again(s: _Ascent) -> _Ascent:
            last = self._next(s) if xp is np else self._next_traced(s, may_step)
            before, now = s.last.verdict, last.verdict
            fresh = before.objective == np.inf
            best = choose(
                self.passes(last) | last.beats(s.best) | (fresh & (xp is not np)),
                last,
                s.best,
            )
            gain = xp.maximum(before.objective - now.objective, 0) / now.scale
            # Gains that grow from nothing are those of a far row on its way down a tail.
            stalled = (gain <= xp.minimum(1e-10, 1.2 * s.gain)) & (
                now.gap >= 0.7 * before.gap
            )
            idle = pick(
                xp.isfinite(now.optimality),
                pick(gain > 1e-6, 0, s.idle + stalled),
                _PATIENCE,
            )
            return _Ascent(
                best, last, pick(fresh, now.optimality**2, gain), idle, s.steps + 1
            )

        def going(s: _Ascent) -> Array:
            return (
                ~self.passes(s.best)
                & (s.steps < xp.maximum(most, steps + (xp is not np)))
                & (s.idle < _PATIENCE)
            )

        end = loop(
            xp, going, again, _Ascent(best, last, last.verdict.optimality**2, 0, steps)
        )
        return end.best, end.steps
