"""A search along a Newton step. It uses the step's predictions and reads no data."""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, inner, loop, namespace, pick
from jaxlin.solvers.curvature import total
from jaxlin.solvers.problem import Local, Problem, advance

_MAX_TRIALS = 60


class Trial(NamedTuple):
    length: Array
    z: Array
    local: Local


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
    move: Array,
    descent: Array,
) -> Trial:
    """Find where the objective's slope along the step has shrunk from `descent`.

    Slopes stay accurate long after differences of values have drowned in rounding. The
    rough part of the penalty is replaced by its chord, which lies above it.
    """
    xp, penalty = namespace(theta), problem.penalty
    pull = inner(penalty.l2 * theta, direction) + penalty.rough_change(theta, target)
    stiffness = inner(penalty.l2 * direction, direction)
    longest = 1e6 if penalty.smooth else 1.0
    noise = 64 * problem.design.eps * abs(start.local.value)
    flat = 0.1 * descent

    def step(s: _Bracket) -> _Bracket:
        t = s.next
        z = advance(start.z, t, move)
        local = problem.evaluate(z)
        slope = total(move, local.slope) + pull + t * stiffness
        rise = local.value - start.local.value + t * (pull + 0.5 * t * stiffness)
        falling = (slope <= 0) & (rise < np.inf)
        # Only a full step lands on exact zeros, so a rough penalty is lenient with it.
        level = abs(slope) <= pick(t == longest, 0.7 * descent, flat)
        accepted = pick(falling, level | (t >= longest), level & (rise <= noise))
        accepted = accepted | ((descent <= noise) & (abs(rise) <= noise))
        low, high = pick(falling, t, s.low), pick(falling, s.high, t)
        if xp is np and accepted:
            return _Bracket(Trial(t, z, local), low, high, t, accepted, s.tries)
        newton = t - slope / (local.curvature.along(move) + stiffness)
        split = pick(low > 0, xp.sqrt(low * high), high / 10)
        split = pick(high < np.inf, split, xp.minimum(4 * t, longest))
        # Far up an exponential wall, Newton's method comes down too slowly.
        reach = pick(
            falling, xp.minimum(high, 4 * t), pick(slope < 10 * descent, t, split)
        )
        inside = (low < newton) & (newton < reach) & (s.tries % 4 < 3)
        following = pick(inside, xp.minimum(newton, longest), split)
        narrow = (low > 0.99 * high) & falling
        following = pick((low > 0.99 * high) | (s.tries == _MAX_TRIALS), low, following)
        over = accepted | narrow | (s.tries > _MAX_TRIALS) | (descent != descent)
        return _Bracket(Trial(t, z, local), low, high, following, over, s.tries + 1)

    zero = 0 * start.length
    first = _Bracket(start, zero, zero + np.inf, zero + 1, zero > 0, 0)
    return loop(xp, lambda s: ~s.accepted, step, first).trial
