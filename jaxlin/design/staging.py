"""Rows made ready for a compiled loop, which runs where they live.

Those on a device are read in place. So are the host's if they are many, and in C order;
otherwise they are copied once. Nearby row counts share their shapes, and so a kernel.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxlin.aligned import ALIGNMENT, aligned_zeros
from jaxlin.backend import Array, bounded_jit, namespace, on_device
from jaxlin.design.batches import BorrowedRows, DenseRows, Rows, power_of_two
from jaxlin.design.blocks import SMALL
from jaxlin.devices import default_device, exact_products
from jaxlin.threads import for_each

_COPIED = 2**22  # entries: a larger dense matrix is read in place, if it can be
_HUGE = 2**27  # entries
_CACHED = 2**16  # entries


@functools.cache
def compiled[T](function: Callable[..., T], brief: bool) -> Callable[..., T]:
    """`jit` for a long chain of steps on a CPU, each too `brief` for threads or not."""
    # XLA shares out any gather from a large array, however little it reads.
    options = (
        {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if brief else None
    )
    return bounded_jit(function, large=True, compiler_options=options)


@contextlib.contextmanager
def beside(values: Any) -> Iterator[None]:
    """Keep work on host data on the CPU, where short steps are quicker."""
    device = default_device()
    if not on_device(values):
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
            device = jax.local_devices(backend="cpu")[0]
    with jax.default_device(device), exact_products(device.platform):
        yield


def common_seed(seed: int, values: Any) -> int:
    """The processes that share `values` must all draw the same batches."""
    if not on_device(values) or values.is_fully_addressable:
        return seed
    return int(multihost_utils.broadcast_one_to_all(np.int64(seed)))


def bucket(n_rows: int) -> int:
    """The padded length, shared by nearby row counts so that they share a kernel."""
    return power_of_two(max(n_rows, 1024))


def padded(array: Array, length: int, axis: int = -1, dtype: Any = None) -> Array:
    """A copy. Only the host's arrays are ever too short."""
    if namespace(array) is not np:
        return jnp.array(array, dtype)
    shape = list(array.shape)
    shape[axis] = length
    room = aligned_zeros(tuple(shape), dtype or array.dtype)
    room[tuple(map(slice, array.shape))] = array
    return room


def _is_plain(values: Array) -> bool:
    """Whether JAX can read the array as it lies."""
    usual = values.dtype.isnative and values.dtype.char in "fdbBhHiIlL"
    return usual and values.flags.c_contiguous and values.flags.aligned


def needs_huge_copy(rows: Rows) -> bool:
    """Whether `resident` would have to copy more than memory may have room for."""
    values = rows.values
    return not on_device(values) and values.size > _HUGE and not _is_plain(values)


def _by_rows(values: Array, dtype: Any) -> Array:
    copy = np.empty(values.shape, dtype)
    height = max(64, _CACHED // values.shape[1])
    for_each(
        lambda span: np.copyto(copy[span], values[span], "unsafe"), len(copy), height
    )
    return copy


def _borrowed(rows: DenseRows) -> BorrowedRows:
    """JAX adopts an aligned run of the rows. Nearby row counts share its length."""
    values, (n, p) = rows.values, rows.values.shape
    values = values if _is_plain(values) else _by_rows(values, rows.shift.dtype)
    flat, first = values.reshape(-1), -(-ALIGNMENT // (p * values.itemsize))
    skipped = -flat.ctypes.data % ALIGNMENT // flat.itemsize
    grain = max(power_of_two(n) // 32, 1)
    end = (n - first) // grain * grain
    rest = aligned_zeros((grain + 2 * first, p), flat.dtype)
    rest[:first], rest[first : first + n - end] = values[:first], values[end:]
    run = flat[skipped : skipped + end * p]
    return BorrowedRows(run, rows.shift, False, rest, np.int64(skipped), first)


def resident(rows: Rows, length: int) -> Rows:
    """The same rows in JAX's hands, with room for `length` of them."""
    if isinstance(rows, DenseRows):
        if rows.values.size > _COPIED and len(rows.values) > 2:
            return jax.device_put(_borrowed(rows))
        rows = rows.replace(values=padded(rows.values, length, 0, rows.shift.dtype))
    else:
        tiles = power_of_two(max(len(rows.values), 2 * length * rows.per_row))
        rows = rows.replace(
            values=padded(rows.values, tiles, 0),
            index=padded(rows.index, tiles, 0),
            pointer=padded(rows.pointer, length + 1),
        )
    # Placing a small array costs more than passing it to every call.
    return jax.device_put(rows) if rows.values.size > SMALL else rows
