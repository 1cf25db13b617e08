"""Where data lives: on the host, on one accelerator, or sharded by rows."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlin.backend import Array, on_device


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """64-bit mode, and float32 products that are not TF32, in this thread only."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def accelerator() -> Any:
    """JAX's default device, unless that is the CPU."""
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
    return None if device.platform == "cpu" else device


def has_room(device: Any, size: int) -> bool:
    """Whether `size` bytes fit, with the two temporaries of a weighted Gram product."""
    stats = device.memory_stats()
    return 3 * size < stats["bytes_limit"] - stats["bytes_in_use"]


def is_device_array(X: Any) -> bool:
    """A JAX array, or one that DLPack can turn into one (PyTorch, CuPy)."""
    return not isinstance(X, np.ndarray) and hasattr(X, "__dlpack__")


def adopt(X: Any) -> Array:
    """A view of a device array: as NumPy if it is in plain host memory, else as JAX."""
    if not isinstance(X, jax.Array):
        X = X.detach() if hasattr(X, "detach") else X
        return (
            np.from_dlpack(X)
            if X.__dlpack_device__()[0] == 1
            else jax.dlpack.from_dlpack(X)
        )
    sharding = X.sharding
    if isinstance(sharding, NamedSharding):
        # With automatic axes, the compiler places the sums over rows by itself.
        mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)  # type: ignore[union-attr]
        shards = [shard.data for shard in X.addressable_shards]
        placed = NamedSharding(mesh, sharding.spec)
        return jax.make_array_from_single_device_arrays(X.shape, placed, shards)
    return np.asarray(X) if X.device.platform == "cpu" else X  # type: ignore[union-attr]


def to_host(values: Any) -> Any:
    """A row-sized vector on the host, whole even if other processes hold parts of it."""
    if not is_device_array(values):
        return values
    values = adopt(values)
    if on_device(values) and not values.is_fully_addressable:
        return multihost_utils.process_allgather(values, tiled=True)
    return jax.device_get(values)


def like_rows(X: Array, arrays: Any) -> Any:
    """Place arrays whose last axis runs along the rows of X beside those rows."""

    def place(array: Array) -> Array:
        sharding = X.sharding
        if isinstance(sharding, NamedSharding):
            spec = PartitionSpec(*[None] * (array.ndim - 1), *sharding.spec[:1])
            sharding = NamedSharding(sharding.mesh, spec)
        if on_device(array):
            return jax.device_put(array, sharding)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place, arrays)
