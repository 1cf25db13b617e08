"""The sizes that most rows have, which a few corrupt ones cannot change."""

import numpy as np

from jaxlin.backend import Array, fetch, kernel, namespace
from jaxlin.losses import Loss

_ROWS = 60


def typical(values: Array, counted: Array) -> Array:
    """The median, along the last axis, of the `counted` values; zero if there are none."""
    xp = namespace(values, counted)
    ordered = xp.sort(xp.where(counted, values, float("inf")), axis=-1)
    count = counted.sum(axis=-1, keepdims=True)
    middle = xp.take_along_axis(ordered, xp.maximum(count - 1, 0) // 2, axis=-1)
    return xp.where(count > 0, middle, 0)[..., 0]


def some_rows(values: Array) -> Array:
    """A few dozen, at an odd spacing so that alternating rows all take part."""
    return values[..., :: values.shape[-1] // _ROWS | 1]


@kernel
def _on_all(y: Array, weight: Array, loss: Loss) -> Array:
    level = typical(y, (weight > 0) & (y != 0))[..., None]
    z = loss.baseline(level) + 0 * y
    values = loss.derivatives(z, y)[0]
    return typical(values, (weight > 0) & (y != level) & (values > 0))


@kernel
def _on_some(y: Array, weight: Array, loss: Loss) -> Array:
    return _on_all(some_rows(y), some_rows(weight), loss)


def null_loss(y: Array, weight: Array, loss: Loss) -> Array:
    """A typical row's loss under a good constant prediction."""
    if loss.of_labels:
        return 1.0
    found = fetch(_on_some(y, weight, loss))
    if namespace(found) is np and not found.all():
        return fetch(_on_all(y, weight, loss))  # the rows that differ are rare
    return found
