"""The estimators' arguments under `jit`, `vmap` and `grad`. Values are not checked."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, is_traced, namespace
from jaxlin.core.arrays import as_floats, as_matrix, refuse_lossy_float32, staged
from jaxlin.design import Matrix


def has_tracers(*values: Any) -> bool:
    """Without a search through every row of a long list."""
    for value in values:
        if value is None or type(value) is np.ndarray or isinstance(value, Iterator):
            continue
        if is_traced(value[:1000] if type(value) in (list, tuple) else value):
            return True
    return False


def as_traced_matrix(X: Any) -> Matrix:
    matrix = as_matrix(X)
    refuse_lossy_float32(X if matrix.array is None else matrix.array, "X")
    return jax.tree.map(lambda a: jnp.asarray(staged(a)), matrix)


def as_traced(values: Array, name: str) -> Array:
    """Numbers with their rows along the last axis, in the precision of JAX's mode."""
    if values is None:
        return None
    refuse_lossy_float32(values.T, name)
    return jnp.asarray(staged(as_floats(values, name)))


def mean(values: Array, weight: Any) -> Array:
    """Over the rows, which are the first axis."""
    if weight is None:
        return values.mean(axis=0)
    weight = namespace(values).asarray(weight, values.dtype)
    return (values.T * weight).sum(axis=-1) / weight.sum()


def like(y: Any, predicted: Array) -> Array:
    """The y of a score."""
    y = jnp.asarray(y)
    if y.size != predicted.size or len(y) != len(predicted):
        raise ValueError(
            f"y has shape {y.shape}, but the predictions have {predicted.shape}."
        )
    return y.reshape(predicted.shape)


def r_squared(y: Any, predicted: Array, weight: Any) -> Array:
    """As scikit-learn's, averaged over the targets."""
    y = like(y, predicted).astype(predicted.dtype)
    error, spread = (mean((y - z) ** 2, weight) for z in (predicted, mean(y, weight)))
    return jnp.where(
        spread > 0, 1 - error / (spread + (spread == 0)), error == 0
    ).mean()
