"""Least-squares gradients in doubled precision, from error-free sums and products."""

import numpy as np

from jaxlin.backend import Array
from jaxlin.problem.data import Data
from jaxlin.threads import share_out

Pair = tuple[Array, Array]  # a value, and what rounding took from it


def _two_sum(a: Array, b: Array) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(a: Array) -> Pair:
    """Two numbers of 26 bits each, whose products with other halves are exact."""
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _two_product(a: Array, b: Array) -> Pair:
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product = a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _sum(terms: Array, errors: Array, axis: int) -> Pair:
    # Adding and removing a large power of two cuts each term at a common bit, and
    # the upper parts then add up without rounding, in any order.
    bound = abs(terms).sum(axis=axis, keepdims=True)
    pivot = np.ldexp(4.0, np.frexp(bound)[1])
    upper = (terms + pivot) - pivot
    return _two_sum(upper.sum(axis=axis), ((terms - upper) + errors).sum(axis=axis))


def downhill(data: Data, target: int, coef: Array, intercept: float) -> Array:
    """Minus the loss's gradient in the centred design's unknowns."""
    n, p = data.matrix.shape
    y, model = data.response[target], np.append(-coef, [-intercept, 1.0])

    def part(span: slice) -> Array:
        rows = data.matrix.piece(span)
        rows = np.column_stack([rows, np.ones(len(rows)), y[span]])
        residual, rest = _sum(*_two_product(rows, model), axis=1)
        if data.weight is not None:
            residual, error = _two_product(residual, data.weight[span])
            rest = error + rest * data.weight[span]
        terms, errors = _two_product(rows, residual[:, None])
        return np.stack(_sum(terms, errors + rows * rest[:, None], axis=0))

    height = max(8, 2**14 // (p + 2))
    if n <= height:
        sums = part(slice(0, n))[0]
    else:
        shares = share_out(lambda spans: [part(span) for span in spans], n, height)
        parts = np.stack([block for share in shares for block in share])
        sums = _sum(parts[:, 0], parts[:, 1], axis=0)[0]
    sums = sums / data.total
    sums[:p] -= data.shift * sums[p]
    return sums[: p + data.intercept]
