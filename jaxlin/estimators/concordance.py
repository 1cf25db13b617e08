"""Harrell's concordance index, in O(n log n)."""

from typing import Any

import numpy as np

from jaxlin.backend import Array, loop, namespace, put


def concordance(codes: Array, risk: Array, weight: Any) -> Array:
    """Of the pairs whose first event is known, the share in which it has the higher risk.

    `codes` are y as it is `ranked`. Equal risks count half, and a pair has the product of its
    weights. A row that is censored at the time of an event outlives it. NaN without pairs.
    """
    xp, event = namespace(codes, risk, weight), codes % 2
    weight = xp.ones_like(risk) if weight is None else weight / weight.max()
    order = xp.argsort(codes)
    codes, event, risk, weight = (a[order] for a in (codes, event, risk, weight))
    ends = xp.searchsorted(codes, codes)  # so many rows outlive each event
    known = _weight_before(weight)[ends]
    ordered = xp.sort(risk)
    below, upto = (xp.searchsorted(ordered, risk, side) for side in ("left", "right"))
    lower = _weight_below(below, weight, ends, xp.stack([below, upto])).mean(axis=0)
    with np.errstate(invalid="ignore"):
        return (event * weight) @ lower / ((event * weight) @ known)


def _weight_before(weight: Array) -> Array:
    xp = namespace(weight)
    return xp.concatenate([xp.zeros(1, weight.dtype), xp.cumsum(weight)])


def _weight_below(rank: Array, weight: Array, ends: Array, limits: Array) -> Array:
    """The weight of the rows before each of `ends` whose rank is below its limit.

    A wavelet matrix: rows are parted by each bit of their rank in turn, highest first,
    and a query follows the span of those that still share its limit's bits.
    """
    xp, n = namespace(rank), len(rank)

    def part(state: tuple[Array, ...]) -> tuple[Array, ...]:
        bit, rank, weight, span, total = state
        low, high = (rank >> bit) & 1 == 0, (limits >> bit) & 1 == 1
        lows, sums = (
            _weight_before(low.astype(rank.dtype)),
            _weight_before(low * weight),
        )

        def moved(place: Array, up: Array) -> Array:
            return xp.where(up, lows[-1] + place - lows[place], lows[place])

        total = total + high * (sums[span[1]] - sums[span[0]])
        to = moved(xp.arange(n), ~low)
        return (
            bit - 1,
            put(rank, to, rank),
            put(weight, to, weight),
            moved(span, high),
            total,
        )

    span = xp.stack([0 * ends, ends])[:, None] + 0 * limits
    first = n.bit_length() - 1, rank, weight, span, xp.zeros(limits.shape, weight.dtype)
    return loop(xp, lambda state: state[0] >= 0, part, first)[-1]
