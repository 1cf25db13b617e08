"""A dense matrix that lives on one or several devices, for solvers stepped by the host."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxlin.backend import Array, fetch, kernel, static
from jaxlin.design.dense import Dense, column_means, is_mild
from jaxlin.design.sampling import draw_rows

_BLOCK = 2**25  # entries: enough to fill a GPU, and small beside its memory
_CENTRING = 2**22  # entries from which the shift is taken


class Resident(Dense):
    """Centring only records the shift, so that no second copy of X has to stay there."""

    mild: bool = static(default=True)  # products may correct for the shift afterwards

    def centred(self, weight: Array) -> tuple[Self, Array]:
        sample, share = self.sample(weight, max(_CENTRING // self.shape[1], 64))
        step, squares = fetch(_centre(sample.values, self.shift, share))
        shift = self.shift + step
        return self.replace(shift=shift, mild=is_mild(shift, squares)), step

    def sample(self, weight: Array, size: int) -> tuple[Self, Array]:
        """About `size` rows, and their weights. Each device draws from its own."""
        if self.shape[0] <= size:
            return self, weight
        values, share = _sample(self.values, weight, size, self.values.sharding)
        return self.replace(values=values), share

    def _corrects(self, vectors: Array) -> bool:
        """For a matrix product, XLA would write `values − shift` out."""
        return self.mild and vectors.ndim > 1 and self.values.dtype == self.dtype

    def dot(self, w: Array) -> Array:
        if type(w) is np.ndarray and not w.any():
            return _zeros(self.values, w.astype(self.dtype))
        return _dot(self.values, self.shift, w) if self._corrects(w) else super().dot(w)

    def tdot(self, r: Array) -> Array:
        if self._corrects(r):
            return fetch(_tdot(self.values, self.shift, r))
        return super().tdot(r)

    def gram(self, weight: Array, ones: bool, extra: Array = None) -> Array:
        sharding = self.values.sharding
        with jax.transfer_guard_host_to_device("allow"):
            return fetch(_gram(self.values, self.shift, weight, extra, ones, sharding))


def _row_axes(sharding: Any) -> tuple[str, ...]:
    """The axes of the mesh over which the rows are spread."""
    axes = sharding.spec[:1] if isinstance(sharding, NamedSharding) else ()
    return tuple(jax.tree.leaves(tuple(axes)))


def _each_device(
    function: Callable[..., Any], sharding: Any, inputs: Any, outputs: Any
) -> Callable[..., Any]:
    if not _row_axes(sharding):
        return function
    return jax.shard_map(
        function,
        mesh=sharding.mesh,
        in_specs=inputs,
        out_specs=outputs,
        check_vma=False,
    )


@functools.partial(jax.jit, static_argnums=(2, 3))
def _sample(values: Array, weight: Array, size: int, sharding: Any) -> Array:
    axes = _row_axes(sharding)
    count = -(-size // math.prod(sharding.mesh.shape[axis] for axis in axes))

    def draw(values: Array, weight: Array) -> tuple[Array, Array]:
        index = draw_rows(weight, len(weight), count, method="scan_unrolled")
        return values[index], jnp.full(count, weight.sum() / count)

    rows = PartitionSpec(axes), PartitionSpec(axes)
    return _each_device(draw, sharding, rows, rows)(values, weight)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _gram(
    values: Array, shift: Array, weight: Array, extra: Array, ones: bool, sharding: Any
) -> Array:
    axes, n = _row_axes(sharding), len(values)
    border = jnp.ones((int(ones), n), shift.dtype)
    if extra is not None:
        border = jnp.concatenate([border, extra], dtype=shift.dtype)

    def own(*arrays: Array) -> Array:
        return jax.lax.psum(_gram_by_blocks(*arrays), axes)

    rows, whole = PartitionSpec(axes), PartitionSpec()
    specs = rows, whole, rows, PartitionSpec(None, axes)
    root = jnp.sqrt(jnp.broadcast_to(weight, n)).astype(shift.dtype)
    return _each_device(own, sharding, specs, whole)(values, shift, root, border)


def _gram_by_blocks(values: Array, shift: Array, root: Array, border: Array) -> Array:
    n, p = values.shape
    count = min(-(-values.size // _BLOCK), n)
    height = -(-n // count)

    def add(k: Array, sums: list[Array]) -> list[Array]:
        # Blocks have one height, so the last may overlap the one before it.
        start = jnp.minimum(k * height, n - height)
        cut = functools.partial(
            jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=height
        )
        scale = cut(root) * (start + jnp.arange(height) >= k * height)
        block = (cut(values).astype(shift.dtype) - shift) * scale[:, None]
        # Joined to the block, the border would spoil a width that suits the GPU's tiles.
        edge = cut(border, axis=1) * scale
        if len(edge) <= 4:  # a matrix product this thin leaves most of a GPU idle
            across = (edge[:, :, None] * block).sum(axis=1)
            corner = (edge[:, None] * edge).sum(axis=2)
        else:
            across, corner = edge @ block, edge @ edge.T
        return jax.tree.map(jnp.add, sums, [block.T @ block, across, corner])

    shapes = (p, p), (len(border), p), (len(border), len(border))
    zeros = [jnp.zeros(shape, shift.dtype) for shape in shapes]
    gram, across, corner = jax.lax.fori_loop(0, count, add, zeros)
    return jnp.block([[gram, across.T], [across, corner]])


@kernel
def _centre(values: Array, shift: Array, weight: Array) -> Array:
    """The step to the columns' means, and the mean squares about them."""
    step = column_means(values, shift, weight)
    return jnp.stack([step, Dense(values, shift + step).squares(weight / weight.sum())])


@kernel
def _zeros(values: Array, w: Array) -> Array:
    # Starting from a column of X puts the result beside its rows.
    return jnp.where(w[..., :1] == 0, 0, values[:, 0]).astype(w.dtype)


@kernel
def _dot(values: Array, shift: Array, w: Array) -> Array:
    return Dense(values).dot(w) - (w @ shift)[..., None].astype(values.dtype)


@kernel
def _tdot(values: Array, shift: Array, r: Array) -> Array:
    return Dense(values).tdot(r) - r.sum(axis=-1, keepdims=True) * shift
