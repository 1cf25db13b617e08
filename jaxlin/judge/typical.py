"""The sizes that most rows have, which a few corrupt ones cannot change."""

from typing import Any

import jax
import numpy as np

from jaxlin.backend import Array, fetch, kernel, namespace, only_if
from jaxlin.losses import Loss, RiskSets
from jaxlin.losses.deviances import LogLink

_ROWS = 60


def typical(values: Array, counted: Array) -> Array:
    """The median, along the last axis, of the `counted` values; zero if there are none."""
    xp = namespace(values, counted)
    ordered = xp.sort(xp.where(counted, values, float("inf")), axis=-1)
    count = counted.sum(axis=-1, keepdims=True)
    middle = xp.take_along_axis(ordered, xp.maximum(count - 1, 0) // 2, axis=-1)
    return xp.where(count > 0, middle, 0)[..., 0]


def on_rows[T](tree: T, index: Any, n_rows: int) -> T:
    """With some rows of its row-sized arrays, which a user's loss may have too."""
    return jax.tree.map(
        lambda a: a[..., index] if np.shape(a)[-1:] == (n_rows,) else a, tree
    )


def some_rows(loss: Loss, *arrays: Array) -> tuple[Any, ...]:
    """A few dozen, at an odd spacing so that alternating rows all take part."""
    n = arrays[0].shape[-1]
    index: Any = slice(None, None, n // _ROWS | 1)
    if namespace(*arrays) is not np:  # a slice would gather sharded rows whole
        index = np.arange(n)[index]
    return on_rows(loss, index, n) if vars(loss) else loss, *(
        a[..., index] for a in arrays
    )


@kernel
def _on_all(y: Array, weight: Array, loss: Loss) -> Array:
    level = typical(y, (weight > 0) & (y != 0))[..., None]
    z = loss.baseline(level) + 0 * y
    values = abs(loss.derivatives(z, y)[0])
    return typical(values, (weight > 0) & (y != level) & (values > 0))


@kernel
def _on_some(y: Array, weight: Array, loss: Loss) -> Array:
    loss, y, weight = some_rows(loss, y, weight)
    return _on_all(y, weight, loss)


@kernel
def _if_constant(y: Array, weight: Array, loss: Loss) -> Array:
    """As if y varied by a thousandth, since no prediction of exp(z) is exact."""
    values = loss.derivatives(loss.level(1.001 * y, weight, None) + 0 * y, y)[0]
    return abs(values * (y > 0)) @ weight


def null_loss(y: Array, weight: Array, loss: Loss) -> Array:
    """A typical row's loss under a good constant prediction."""
    if loss.of_labels:
        return 1.0
    if isinstance(loss, RiskSets):
        return fetch(loss.usual(weight))
    found = fetch(_on_some(y, weight, loss))

    def on_all() -> Array:
        least = fetch(_if_constant(y, weight, loss)) if isinstance(loss, LogLink) else 0
        if namespace(found) is np:
            return np.maximum(fetch(_on_all(y, weight, loss)), least)
        values = loss.derivatives(loss.level(y, weight, None) + 0 * y, y)[0]
        return abs(values) @ weight + least  # which needs no sort

    return only_if(~(found > 0).all(), on_all, found)  # the rows that differ are rare
