"""Where data lives: on the host, on one accelerator, or sharded by rows."""

import contextlib
import functools
import glob
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlin.backend import Array, on_device, promoting

_HOST = 1, 3, 11  # DLPack's codes for ordinary memory, and that pinned by CUDA or ROCm
_NUMPY = np.ndarray, np.generic  # recent scalars have DLPack too
_GPU_DRIVERS = "/dev/nvidia*", "/dev/nvhost*", "/dev/kfd", "/dev/dxg"
_PLUGIN_PATHS = "PJRT_NAMES_AND_LIBRARY_PATHS"


def without_mesh() -> contextlib.AbstractContextManager[Any]:
    """Leave the caller's `jax.set_mesh`, whose axis types may differ from `adopt`'s."""
    if jax.sharding.get_abstract_mesh().empty:
        return contextlib.nullcontext()
    return jax.set_mesh(None)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """64-bit mode, and float32 products that are not TF32, in this thread only."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        without_mesh(),
        promoting(),
    ):
        yield


def exact_products(*platforms: str) -> contextlib.AbstractContextManager[Any]:
    """Rule out TF32 and bfloat16. A CPU uses neither, and is several times slower if told."""
    cpu = set(platforms or [jax.default_backend()]) == {"cpu"}
    return jax.default_matmul_precision("default" if cpu else "highest")


def default_device() -> Any:
    """Where JAX computes. Asking starts its backend, after which a forked child hangs."""
    device = jax.config.jax_default_device or jax.default_backend()
    return jax.local_devices(backend=device)[0] if isinstance(device, str) else device


def has_float64() -> bool:
    return default_device().platform.lower() not in ("tpu", "metal")


def accelerator() -> Any:
    """JAX's default device, if that is a GPU. Others, such as TPUs, have no float64."""
    config: Any = jax.config
    if config.jax_default_device is None and (
        config.jax_platforms == "cpu" or not _may_have_gpu()
    ):
        return None
    device = default_device()
    return device if device.platform in ("gpu", "cuda", "rocm") else None


@functools.cache
def _may_have_gpu() -> bool:
    """Whether there is a driver and a JAX plugin for one, found without starting JAX."""
    plugin = importlib.util.find_spec("jax_plugins") or os.getenv(_PLUGIN_PATHS)
    return bool(plugin) and any(map(glob.glob, _GPU_DRIVERS))


def has_room(device: Any, size: int) -> bool:
    """Whether `size` bytes fit, beside the two temporaries that a pass may take."""
    stats = device.memory_stats() or {}
    return 3 * size < stats.get("bytes_limit", np.inf) - stats.get("bytes_in_use", 0)


def is_device_array(X: Any) -> bool:
    """A JAX array, or one that DLPack can turn into one (PyTorch, CuPy)."""
    if isinstance(X, _NUMPY) or not (
        hasattr(X, "__dlpack__") or isinstance(X, jax.Array)
    ):
        return False
    # Arrow has no `dtype`. Its DLPack refuses nulls, flags and words; NumPy takes them.
    return hasattr(X, "dtype") or not hasattr(X, "__array__")


def _from_dlpack(X: Any) -> Array:
    in_host_memory = X.__dlpack_device__()[0] in _HOST
    rare = "bfloat16" in str(getattr(X, "dtype", ""))  # NumPy lacks it
    if hasattr(X, "resolve_neg"):
        # DLPack refuses PyTorch's gradients, and drops a sign that it has put off applying.
        X = X.detach().resolve_neg()
        if in_host_memory:
            return np.from_dlpack(X.float() if rare else X)
        X = X.contiguous()  # JAX takes no gaps between the entries
    elif in_host_memory and not rare:
        return np.from_dlpack(X)
    elif hasattr(X, "flags") and not X.flags.c_contiguous:
        X = X.copy()
    with jax.enable_x64(True):  # or float64 would be cut to float32
        return jax.dlpack.from_dlpack(X)


def adopt(X: Any) -> Array:
    """A view of a device array: as NumPy if it is in host memory, else as JAX."""
    if not isinstance(X, jax.Array):
        return _from_dlpack(X)
    if isinstance(X, jax.core.Tracer):
        return X
    sharding = X.sharding
    if isinstance(sharding, NamedSharding):
        # With automatic axes, the compiler places the sums over rows by itself.
        mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)
        shards = [shard.data for shard in X.addressable_shards]
        placed = NamedSharding(mesh, sharding.spec)
        return jax.make_array_from_single_device_arrays(X.shape, placed, shards)
    return np.asarray(X) if X.device.platform == "cpu" else X  # type: ignore[union-attr]


def hand_back(answer: Array, X: Any, axis: int = 0, labels: bool = False) -> Any:
    """`answer`, whose `axis` runs along the rows of X, as the kind of array that X is.

    A JAX array gets the type that the caller's mode allows, unless that changes `labels`.
    """
    if not is_device_array(X) or answer.dtype.kind not in "fiub":
        return answer  # words cannot live on a device
    if isinstance(X, jax.Array):
        dtype = jax.dtypes.canonicalize_dtype(answer.dtype)
        with full_precision():
            allowed = answer.astype(dtype)
            if labels and dtype != answer.dtype and (allowed != answer).any():
                return to_host(answer)
            return jax.device_put(allowed, _along_rows(X, axis))
    for kind in reversed(type(X).__mro__):  # a subclass may come from any module
        library = sys.modules.get(kind.__module__.partition(".")[0])
        if library is not None and hasattr(library, "from_dlpack"):
            with full_precision():
                return library.from_dlpack(answer)
    return to_host(answer)


def native(values: Array) -> Array:
    """A host array in a byte order and a precision that devices and DLPack can read."""
    if values.dtype.char == "g":  # long double
        return values.astype(float)
    if values.dtype.isnative:
        return values
    return values.astype(values.dtype.newbyteorder("="))


def _along_rows(X: Array, axis: int) -> Any:
    """The sharding that puts an array's `axis` beside the rows of X."""
    if not isinstance(X.sharding, NamedSharding):
        return X.sharding
    spec = PartitionSpec(*[None] * axis, *X.sharding.spec[:1])
    return NamedSharding(X.sharding.mesh, spec)


def to_host(values: Any) -> Any:
    """A row-sized vector on the host, whole even if other processes hold parts of it."""
    if not is_device_array(values) or isinstance(values, jax.core.Tracer):
        return values
    values = adopt(values)
    if on_device(values) and not values.is_fully_addressable:
        with full_precision():
            return multihost_utils.process_allgather(values, tiled=True)
    return jax.device_get(values)


def like_rows(X: Array, arrays: Any) -> Any:
    """Place arrays whose last axis runs along the rows of X beside those rows."""

    def place(array: Array) -> Array:
        sharding = _along_rows(X, array.ndim - 1)
        if on_device(array):
            return jax.device_put(array, sharding)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place, arrays)
