"""Products with a dense array less a shift, in the form that each backend runs fastest."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.backend import Array, is_tracer, kernel, namespace
from jaxlin.batching import batched_on_cpu, on_one_cpu
from jaxlin.design.shards import fold_blocks
from jaxlin.linalg.traced_qr import shard_count

CACHED = 2**19  # entries in a block on a CPU
_BLOCK = 2**25  # entries: enough to fill a GPU, and small beside its memory
_PANEL = 96  # columns
_NARROW = 12  # columns: a sum for each fits in the registers
_SHORT = 1000  # rows: a running sum of so few stays accurate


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
        z = w @ values.T
        # Fused with what follows, the product can take five times as long on a CPU.
        return lax.optimization_barrier(z) if is_tracer(z) else z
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
        return gram_by_blocks(values, shift, weight, bool(ones.size), extra, dtype)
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


def block_height(values: Array) -> int:
    """The rows that a trace takes at a time. A slice would gather sharded ones."""
    n, p = values.shape
    if shard_count(values) > 1:
        return n
    return max(CACHED // p, 4 * p) if on_one_cpu() else max(_BLOCK // p, 1)


def gram_by_blocks(
    values: Array, shift: Array, weight: Array, ones: bool, extra: Array, dtype: Any
) -> Array:
    """`gram` under a trace. Each block's products are in `dtype`."""
    n, p = values.shape
    whole = (values if shift is None else shift).dtype
    root = jnp.sqrt(jnp.broadcast_to(weight, n)).astype(dtype)
    border = jnp.ones((int(ones), n), dtype)
    if extra is not None:
        border = jnp.concatenate([border, extra], dtype=dtype)
    # XLA has no symmetric product, but panels of columns can skip the mirrored tiles.
    large = on_one_cpu() and values.size > CACHED // 4
    count = min(max(p // _PANEL, 1), 4) if large else 1
    spans = [slice(p * i // count, p * (i + 1) // count) for i in range(count)]

    def add(cut: Any, fresh: Array, total: Array) -> Array:
        scale, rows = cut(root, 0) * fresh, _read(cut(values, 0), shift)
        panels = [rows[:, span].astype(dtype) * scale[:, None] for span in spans]
        # Joined to the block, the border would spoil a width that suits the GPU's tiles.
        edge = cut(border, 1) * scale
        if p <= _NARROW and n <= _SHORT:
            return total + _tiny_gram(jnp.concatenate([*panels, edge.T], axis=1))
        # On a CPU, the products are twice as fast if the transposes are written out.
        turned = [lax.optimization_barrier(a.T) if large else a.T for a in panels]
        tiles = {
            (i, j): turned[i] @ panels[j] for i in range(count) for j in range(i + 1)
        }
        across = [_thin_product(edge, panel) for panel in panels]
        gram = [
            [tiles[i, j] if j <= i else tiles[j, i].T for j in range(count)]
            + [across[i].T]
            for i in range(count)
        ]
        return total + jnp.block([*gram, [*across, _thin_product(edge, edge.T)]])

    size = p + len(border)
    return fold_blocks(add, n, block_height(values), jnp.zeros((size, size), whole))


def _thin_product(edge: Array, block: Array) -> Array:
    if len(edge) > 4 or on_one_cpu():
        return edge @ block
    return (edge[:, :, None] * block).sum(axis=1)  # a matrix product leaves a GPU idle


def _gram_of_each(blocks: Array) -> Array:
    """For narrow matrices, one loop takes less time than a call to BLAS for each."""
    terms = [blocks * column for column in jnp.split(blocks, blocks.shape[2], axis=2)]
    zeros = [np.zeros((), blocks.dtype)] * len(terms)
    sums = lax.reduce(
        terms, zeros, lambda a, b: list(map(lax.add, a, b, strict=False)), (1,)
    )
    return jnp.stack(sums, axis=1)


_tiny_gram = batched_on_cpu(lambda block: block.T @ block, _gram_of_each)
