"""The challenger's method, followed until θ itself is accurate."""

import numpy as np

from tests.fuzz.challenger import Path

_SHRINK, _LAST = 0.05, 1e-12  # the barrier's cost, relative to the objective
_STEPS_PER_LEVEL = 40


@np.errstate(all="ignore")
def follow(goal, start, first=1e-2, tilt=0.0):
    """The end of the path from `start`, and whether Newton's method settled there."""
    size = goal.size(start)
    if not np.isfinite(size):
        return start, False
    path = Path(goal, start, size, tilt)
    level = size * (first if path.barrier.count or path.groups else _LAST)
    while True:
        last = level <= 2 * _LAST * size
        enough = level * (1e-6 if last else 0.1 / max(len(path.groups), 1))
        for _ in range(_STEPS_PER_LEVEL):
            if not (expected := path.advance(level)) > enough:
                break
        size = min(size, goal.size(path.unknowns()))
        if last and level <= 10 * _LAST * size:
            return path.unknowns(), bool(expected < 0.1 * level)
        level = max(level * _SHRINK, _LAST * size)


def from_scratch(goal):
    start = goal.origin()
    if goal.loss == "additive_poisson":  # its means must be positive
        start[goal.unpenalised] = goal.share @ goal.y
    return follow(goal, start)
