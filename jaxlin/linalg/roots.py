"""The root of a falling function of one number."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, clip, loop, namespace, pick


class Root(NamedTuple):
    at: Array
    miss: Array  # the function's value there
    note: Array  # and what else it returned
    error: Array
    low: Array
    high: Array
    next: Array
    count: Array


def falling_root(
    function: Callable[[Array], tuple[Array, Array]],
    start: Array,
    tol: float,
    rounds: Array = 60,
) -> Root:
    """Secant steps within a bracket, for a slope near −1. It ends on a point that it tried."""
    xp, far = namespace(start), np.inf + 0 * start

    def step(last: Root) -> Root:
        now, (miss, note) = last.next, function(last.next)
        low, high = pick(miss > 0, now, last.low), pick(miss > 0, last.high, now)
        slope = pick(last.count > 0, (miss - last.miss) / (now - last.at), -1)
        new = now + clip(-miss / xp.minimum(slope, -1e-6), -2.5, 2.5)
        inside = (low < new) & (new < high) & (last.count % 8 < 7)
        new = pick((high - low < np.inf) & ~inside, (low + high) / 2, new)
        error = xp.minimum(abs(miss), high - low)
        return Root(now, miss, note, error, low, high, new, last.count + 1)

    first = Root(start + 1, start, start, far, -far, far, start, 0)
    return loop(xp, lambda s: (s.error > tol) & (s.count < rounds), step, first)
