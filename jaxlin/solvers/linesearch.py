"""A search along a Newton step. One product gives the predictions at every length."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, inner, kernel, loop, namespace, on_device, pick
from jaxlin.problem.curvature import total
from jaxlin.problem.problem import Problem, Trial, advance

_MAX_TRIALS = 60


class _Bracket(NamedTuple):
    trial: Trial
    low: Array
    high: Array
    next: Array
    accepted: Array
    tries: Array


def search(
    problem: Problem,
    start: Trial,
    theta: Array,
    target: Array,
    direction: Array,
    descent: Array,
    longest: Array,
) -> tuple[Array, Trial]:
    """Find where the objective's slope along `direction` has shrunk from `descent`.

    Returns the full step's change to the predictions, and the trial that was accepted.
    The rough part of the penalty is replaced by its chord, which lies above it.
    """
    penalty = problem.penalty
    pull = inner(penalty.l2 * theta, direction) + penalty.rough_change(theta, target)
    stiffness = inner(penalty.l2 * direction, direction)
    line = start.local.value, pull, stiffness, descent, longest
    if not on_device(start.z):
        return _search(start.z, problem, direction, line)
    # Each call to a device, and each host argument, costs as much as a small pass.
    bare = problem.replace(penalty=None, sums=None)
    move, trial = _search_and_gradient(start.z, bare, direction, np.array(line, float))
    answers = jax.device_get((trial.length, trial.local.value, trial.gradient))
    length, value, gradient = (answer[()] for answer in answers)
    return move, Trial(length, trial.z, trial.local._replace(value=value), gradient)


@kernel
def _search_and_gradient(
    z: Array, problem: Problem, direction: Array, line: Array
) -> tuple[Array, Trial]:
    move, trial = _search(z, problem, direction.astype(line.dtype), line)
    return move, trial._replace(gradient=problem.gradient(trial))


def _search(
    origin: Array, problem: Problem, direction: Array, line: Array
) -> tuple[Array, Trial]:
    """It goes by slopes, which stay accurate after values have drowned in rounding."""
    xp, (value, pull, stiffness, descent, longest) = namespace(direction), line
    move, full = problem.probe(origin, direction)
    noise = 64 * problem.design.eps * abs(value)
    # A gradient in hand is worth more than a slightly better length.
    flat = (0.1 if full.gradient is None else 0.3) * descent

    def judge(s: _Bracket) -> _Bracket:
        t, _, local, _ = s.trial
        slope = total(move, local.slope) + pull + t * stiffness
        rise = local.value - value + t * (pull + 0.5 * t * stiffness)
        # A loss that is not convex may level out far uphill, where slopes mislead.
        falling = (slope <= 0) & (rise <= 0.01 * abs(value) + descent)
        # Only a full step lands on exact zeros, so a rough penalty is lenient with it.
        level = abs(slope) <= pick(t == longest, 0.7 * descent, flat)
        accepted = pick(falling, level | (t >= longest), level & (rise <= noise))
        accepted = accepted | ((descent <= noise) & (abs(rise) <= noise))
        if xp is np and accepted:
            return s._replace(accepted=accepted)
        low, high = pick(falling, t, s.low), pick(falling, s.high, t)
        newton = t - slope / (local.curvature.along(move) + stiffness)
        split = pick(low > 0, xp.sqrt(low * high), high / 10)
        split = pick(high < np.inf, split, xp.minimum(4 * t, longest))
        # Far up an exponential wall, Newton's method comes down too slowly.
        reach = pick(
            falling, xp.minimum(high, 4 * t), pick(slope < 10 * descent, t, split)
        )
        inside = (low < newton) & (newton < reach) & (s.tries % 4 < 3)
        following = pick(inside, xp.minimum(newton, longest), split)
        narrow = low > 0.99 * high
        following = pick(narrow | (s.tries == _MAX_TRIALS), low, following)
        over = (
            accepted
            | (narrow & falling)
            | (s.tries > _MAX_TRIALS)
            | (descent != descent)
        )
        return _Bracket(s.trial, low, high, following, over, s.tries + 1)

    def step(s: _Bracket) -> _Bracket:
        z = advance(origin, s.next, move)
        return judge(s._replace(trial=Trial(s.next, z, problem.evaluate(z))))

    zero = 0 * full.length
    first = judge(_Bracket(full, zero, zero + np.inf, zero, zero > 0, 0))
    return move, loop(xp, lambda s: ~s.accepted, step, first).trial
