"""Compiled code that each device runs on its own rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from jaxlin.backend import Array, on_device

EVERYWHERE = PartitionSpec()


class Shards(NamedTuple):
    """The mesh axes over which rows are split. By default they are all in one place."""

    mesh: Any = None
    axes: Any = None

    @classmethod
    def of(cls, values: Array) -> Self:
        sharding = values.sharding if on_device(values) else None
        if not isinstance(sharding, NamedSharding) or not any(sharding.spec[:1]):
            return cls()
        return cls(sharding.mesh, sharding.spec[0])

    def along(self, axis: int) -> PartitionSpec:
        """The layout of an array whose `axis` runs along the rows."""
        return PartitionSpec(*[None] * axis, self.axes)

    def along_last(self, arrays: Any) -> Any:
        return jax.tree.map(lambda array: self.along(array.ndim - 1), arrays)

    def map[T](self, work: Callable[..., T], given: Any, made: Any) -> Callable[..., T]:
        """`work` on each device's part of arguments and results with these layouts."""
        if self.mesh is None:
            return work
        return jax.shard_map(
            work, mesh=self.mesh, in_specs=given, out_specs=made, check_vma=False
        )

    def own(self, index: Array, live: Array, height: int) -> tuple[Array, Array]:
        """Within `map`: where rows lie among a device's `height`, and which `live` do."""
        if self.mesh is None:
            return index, live
        place = index - jax.lax.axis_index(self.axes) * height
        here = live & (place >= 0) & (place < height)
        return place * here, here

    def total[T](self, sums: T) -> T:
        """Within `map`: add up the devices' sums."""
        return sums if self.mesh is None else jax.lax.psum(sums, self.axes)

    def stacked(self, part: Array) -> Array:
        """Within `map`: every device's feature-sized `part`, along a new first axis."""
        return part[None] if self.mesh is None else jax.lax.all_gather(part, self.axes)


def fold_blocks[T](
    add: Callable[[Callable[..., Array], Array, T], T], n_rows: int, most: int, first: T
) -> T:
    """Fold `add(cut, fresh, total)` over blocks of up to `most` rows, under a trace.

    `cut(array, axis)` is the block's part of an array. Blocks have one height, so the
    last may overlap the one before it; `fresh` marks the rows that are new.
    """
    count = -(-n_rows // max(most, 1))
    height = -(-n_rows // count)
    if count == 1:
        return add(lambda array, _: array, True, first)

    def visit(k: Array, total: T) -> T:
        start = jnp.minimum(k * height, n_rows - height)

        def cut(array: Array, axis: int) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, start, height, axis)

        return add(cut, start + jnp.arange(height) >= k * height, total)

    return jax.lax.fori_loop(0, count, visit, first)
