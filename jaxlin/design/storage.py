"""The storage that an array gets."""

from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxlin.backend import Array, is_traced, on_device
from jaxlin.design.blocks import Blocks, host_matrix
from jaxlin.design.categorical import Coded
from jaxlin.design.csr import CSR
from jaxlin.design.dense import Dense
from jaxlin.design.matrix import Matrix
from jaxlin.design.resident import Resident
from jaxlin.design.sparse import Sparse
from jaxlin.devices import accelerator, has_room, native

#: Entries. The host fits fewer before a GPU has compiled its kernels.
_WORTH_MOVING = 2**24


def store(X: Any, dtype: Any) -> Matrix:
    """Storage for a 2-D array, where it lives."""
    if type(X) is np.ndarray:
        return host_matrix(X, dtype)
    if isinstance(X, Matrix):
        return X.astype(dtype)
    if sparse.issparse(X):
        return Sparse(CSR.of(X, dtype))
    if on_device(X):
        return Resident(X, np.zeros(X.shape[1], dtype))
    return for_trace(X) if is_traced(X) else host_matrix(X, dtype)


def coded(columns: list[Array], counts: dict[int, int]) -> Matrix:
    """Storage for columns of numbers, and for codes of as many levels as `counts` says."""
    edges = np.cumsum([0] + [counts.get(j, 1) for j in range(len(columns))])
    plain, places = [j for j in range(len(columns)) if j not in counts], sorted(counts)
    spans, n = np.array([edges[j : j + 2] for j in places]), len(columns[0])
    numbers = np.array([columns[j] for j in plain], float).reshape(-1, n)
    codes = np.array([columns[j] for j in places], np.int32)
    codes = np.add(codes.T, spans[:, 0], order="C", dtype=np.int32)
    return Sparse(Coded(numbers, edges[plain], codes, spans))


def traceable(X: Any) -> Any:
    """X in a form from which a trace can make its own storage."""
    return X.store.values if isinstance(getattr(X, "store", None), Coded) else X


def accelerated(matrix: Matrix, whole: bool) -> Matrix:
    """Give a large host array to JAX's accelerator: by blocks, or `whole` if it fits."""
    if not (isinstance(matrix, Blocks) and matrix.entries > _WORTH_MOVING):
        return matrix
    device = accelerator()
    if whole and device is not None and has_room(device, matrix.entries * 8):
        return Resident(jax.device_put(native(matrix.values), device), matrix.shift)
    return matrix.replace(device=device)


def for_trace(values: Array) -> Matrix:
    """Storage for a dense array, which passes through `jit`."""
    return Dense(values)
