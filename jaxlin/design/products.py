"""Products with a dense array less a shift, in the form that each backend runs fastest."""

import jax
import numpy as np

from jaxlin.backend import Array, kernel, namespace


def _read(values: Array, shift: Array) -> Array:
    return values if shift is None else values.astype(shift.dtype) - shift


def _fuses(values: Array, shift: Array, vector: Array) -> bool:
    """Whether to multiply and sum: XLA would write `values − shift` out for a product."""
    return shift is not None and vector.ndim == 1 and namespace(values) is not np


def _over_rows(values: Array, shift: Array, r: Array) -> Array:
    r = r.astype(values.dtype, copy=False)
    if type(values) is type(r) is np.ndarray and values.flags.forc:
        # `@` keeps the interpreter's lock if its result is small.
        return np.dot(r, values)
    return (values * r[:, None]).sum(axis=0) if _fuses(values, shift, r) else r @ values


@kernel
def columns(values: Array, index: Array) -> Array:
    return values[:, index]


def column_means(values: Array, shift: Array, weight: Array) -> Array:
    values = _read(values, shift)
    xp = namespace(values)
    if shift is None and xp is not np:
        shift = 0.0  # so that the sums below fuse, with no copy of the data
    # Averaging differences from one real row gives a constant column's exact value.
    # Under a trace, a masked sum finds that row without gathering sharded data.
    if xp is np:
        first, mean = (
            values[weight.argmax()],
            _over_rows(values, shift, weight / weight.sum()),
        )
        if not (abs(mean - first) <= 1e-4 * abs(first)).any():
            return mean  # no column is nearly constant
    else:
        # XLA takes half a minute to fold the argmax of a million equal constants.
        weight = jax.lax.optimization_barrier(weight)
        chosen = xp.arange(len(weight)) == weight.argmax()
        first = _over_rows(values, shift, chosen)
    return first + _over_rows(values - first, shift, weight / weight.sum())


@kernel
def dot(values: Array, shift: Array, w: Array) -> Array:
    values = _read(values, shift)
    w = w.astype(values.dtype, copy=False)
    if _fuses(values, shift, w):
        return (values * w).sum(axis=1)
    if w.ndim > 1:
        if type(values) is type(w) is np.ndarray and len(w) <= 16 < len(values) // 64:
            # This way round is quicker in OpenBLAS.
            return np.ascontiguousarray((values @ w.T).T)
        return w @ values.T
    return (
        values.dot(w)
        if type(w) is type(values) is np.ndarray and values.flags.forc
        else values @ w
    )


@kernel
def tdot(values: Array, shift: Array, r: Array) -> Array:
    values = _read(values, shift)
    return _over_rows(values, shift, r)


@kernel
def squares(values: Array, shift: Array, weight: Array) -> Array:
    values = _read(values, shift)
    return _over_rows(values * values, shift, weight)


@kernel
def gram(
    values: Array, shift: Array, weight: Array, ones: Array, extra: Array
) -> Array:
    xp = namespace(values, weight)
    n, p = values.shape
    dtype = (values if shift is None else shift).dtype
    if xp is not np:
        border = [
            xp.broadcast_to(ones, (n, ones.size)),
            *([] if extra is None else [extra.T]),
        ]
        block = xp.concatenate([_read(values, shift), *border], axis=1, dtype=dtype)
        return (block * xp.reshape(weight, (-1, 1)).astype(dtype)).T @ block
    # One buffer, multiplied by its own transpose, gets BLAS's symmetric routine.
    edge = p + ones.size
    width = edge if extra is None else edge + len(extra)
    block = np.empty((n, width), dtype, "F" if values.flags.fnc else "C")
    if shift is None:
        block[:, :p] = values
    else:
        np.subtract(values, shift, out=block[:, :p])
    block[:, p:edge] = 1
    if extra is not None:
        block[:, edge:] = extra.T
    if weight.ndim:
        block *= np.sqrt(weight, dtype=dtype)[:, None]
    gram = np.dot(block.T, block)
    if not weight.ndim:
        gram *= weight
    return gram
