"""`shard_rows`: spread host data over devices, padded so that the rows divide evenly."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scipy import sparse

from jaxlin.backend import Array, fetch, kernel, on_device
from jaxlin.devices import full_precision, native, to_host

# Padding is a copy of a real row, so it is in every loss's domain. Its weight is zero to
# all arithmetic, and the sign tells it from a row that the user gave no weight.
_PADDING = -0.0


class ShardedRows(NamedTuple):
    """Use as `model.fit(*rows)` or `solve(**rows._asdict())`."""

    X: Array
    y: Array
    sample_weight: Array
    offset: Array

    def unpad(self, values: Any) -> Array:
        """Per-row `values`, such as predictions, on the host and without the padding."""
        return np.asarray(to_host(values))[~np.signbit(to_host(self.sample_weight))]


def shard_rows(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    mesh: Mesh | None = None,
    local: bool = False,
) -> ShardedRows:
    """Split dense host data by rows over all the devices of `mesh`.

    Rows are added until they divide evenly. They have zero weight, so always pass the
    returned `sample_weight` on; a fit is then the same as to the original rows.

    Parameters
    ----------
    X : (rows, features) array
    y, sample_weight, offset : arrays with one entry or row for each row of X, or None
        Labels that are not numbers stay on the host.
    mesh : jax.sharding.Mesh
        By default, all devices of all processes.
    local : bool
        Under `jax.distributed`: each process passes only its own rows, of any number.
        Otherwise every process passes all of them.
    """
    if sparse.issparse(X):
        raise ValueError("shard_rows needs a dense X. Fit sparse data as it is.")
    X = _as_numbers(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, features), not {X.shape}.")
    n = len(X)
    weight = _as_numbers(
        1.0 if sample_weight is None else sample_weight, "sample_weight"
    )
    # Adding zero clears the sign of any -0.0 among the user's own weights.
    weight = _per_row(weight, n, "sample_weight").astype(float) + 0.0
    if offset is not None:
        offset = _per_row(_as_numbers(offset, "offset"), n, "offset")
    if y is not None:
        y = _per_row(np.atleast_1d(_whole(y, "y")), n, "y")
    mesh = Mesh(np.array(jax.devices()), ("rows",)) if mesh is None else mesh
    with full_precision():
        layout = _Layout.of(X.shape, mesh, local and jax.process_count() > 1)
        return ShardedRows(
            layout.place(X),
            None if y is None else layout.place(y),
            layout.place(weight, _PADDING),
            None if offset is None else layout.place(offset),
        )


def real_rows(weight: Array) -> Array | None:
    """A host mask of the rows that are not `shard_rows`' padding; None if all are."""
    if not on_device(weight) or not fetch(_has_padding(weight)):
        return None
    return ~np.signbit(to_host(weight))


@kernel
def _has_padding(weight: Array) -> Array:
    return jnp.signbit(weight).any()


def _whole(values: Any, name: str) -> Array:
    if np.ma.is_masked(values):
        raise ValueError(f"Input {name} has masked values. Drop or impute them.")
    return np.asarray(to_host(values))


def _as_numbers(values: Any, name: str) -> Array:
    values = _whole(values, name)
    if values.dtype.kind in "SUcMm":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    return values.astype(float) if values.dtype.kind == "O" else values


def _per_row(values: Array, n_rows: int, name: str) -> Array:
    if values.ndim and len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(values)}.")
    return values if values.ndim else np.full(n_rows, values)


class _Layout(NamedTuple):
    """Each device holds `height` rows; `first` maps ours to where theirs start."""

    sharding: NamedSharding
    height: int
    first: dict[Any, int]
    local: bool

    @classmethod
    def of(cls, shape: tuple[int, ...], mesh: Mesh, local: bool) -> "_Layout":
        sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        devices = [d for d in mesh.devices.flat if not local or d in mesh.local_devices]
        needs = np.array([[-(-shape[0] // len(devices)), shape[1]]])
        if local:
            needs = multihost_utils.process_allgather(needs, tiled=True)
        if not needs.all():
            raise ValueError("X needs a row and a column, in every process.")
        if (needs[:, 1] != shape[1]).any():
            raise ValueError(
                f"The processes' numbers of columns differ: {needs[:, 1]}."
            )
        height = int(needs[:, 0].max())
        return cls(
            sharding, height, {d: i * height for i, d in enumerate(devices)}, local
        )

    def place(self, values: Array, fill: Any = None) -> Array:
        def rows(start: int, count: int) -> Array:
            part = values[start : start + count]
            if len(part) == count:
                return part
            padding = np.repeat(values[-1:], count - len(part), axis=0)
            if fill is not None:
                padding[:] = fill
            return np.concatenate([part, padding])

        total = self.height * self.sharding.mesh.size
        if values.dtype.kind in "OSUMm":
            if self.local:
                raise ValueError("With local=True, encode the labels as numbers first.")
            return rows(0, total)
        shards = [
            jax.device_put(native(rows(self.first[device], self.height)), device)
            for device in self.sharding.addressable_devices
        ]
        shape = total, *values.shape[1:]
        return jax.make_array_from_single_device_arrays(shape, self.sharding, shards)
