"""Sums over segments, and running sums, along the first axis."""

import jax
import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from jaxlin.backend import Array, add_at, namespace


def scale_rows(factor: Array, values: Array) -> Array:
    return (factor * values.T).T


def segment_sums(index: Array, factor: Array, values: Array, size: int) -> Array:
    """The sums of factor·values over the rows that share each `index`."""
    if values.ndim == 1 or namespace(values) is not np:
        return add_at(index, scale_rows(factor, values), size)
    n = len(index)
    members = sparse.csc_array((factor, index, np.arange(n + 1)), (size, n))
    return (members @ values.reshape(n, -1)).reshape(size, *values.shape[1:])


def segment_max(index: Array, values: Array, size: int, least: float) -> Array:
    xp = namespace(values)
    top = xp.full(size, least, values.dtype)
    if xp is not np:
        return top.at[index].max(jax.lax.stop_gradient(values))
    np.maximum.at(top, index, values)
    return top


def carried(decay: Array, values: Array, reverse: bool = False) -> Array:
    """What reaches each place of a sum that is multiplied by `decay`, then gains `values`.

    That is x with x[0] = 0 and x[k + 1] = decay[k]·x[k] + values[k].
    """
    if namespace(decay, values) is not np:

        def step(total: Array, term: tuple[Array, Array]) -> tuple[Array, Array]:
            return term[0] * total + term[1], total

        return jax.lax.scan(step, 0 * values[0], (decay, values), reverse=reverse)[1]
    if reverse:
        return carried(decay[::-1], values[::-1])[::-1]
    sums = np.empty(values.shape)
    sums[0], kept = 0, np.ones(len(decay) - 1)
    np.cumprod(decay[1:-1], out=kept[1:])
    if kept[-1:].min(initial=1) > 1e-100:
        kept = kept.reshape(-1, *[1] * (values.ndim - 1))
        np.cumsum(values[:-1] / kept, axis=0, out=sums[1:])
        sums[1:] *= kept
        return sums
    sums[1:], bands = values[:-1], np.stack([decay, -decay], dtype=float)
    solved = lapack.dtbtrs(bands, sums.reshape(len(sums), -1), "L", diag="U")[0]
    return solved.reshape(sums.shape)


def carried_log(values: Array, least: float) -> Array:
    """The log of the sum of exp(values) before each place; `least` for the first."""
    xp = namespace(values)
    values = xp.concatenate([xp.full(1, least, values.dtype), values[:-1]])
    if xp is np:
        return np.logaddexp.accumulate(values)
    step = lambda total, value: (xp.logaddexp(total, value),) * 2  # noqa: E731
    return jax.lax.scan(step, values[0], values)[1]
