"""What callers pass as arrays. Shapes and types are checked; traced values never raise."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlin.aligned import aligned_zeros
from jaxlin.backend import Array, is_traced
from jaxlin.design import Matrix, Sparse, for_trace

_LARGE = 2**22  # bytes: NumPy asks for huge pages from here on


def as_floats(values: Any, name: str) -> Array:
    """A floating array. Host data stays on the host until a compiled call takes it."""
    if isinstance(values, jax.Array) or is_traced(values):
        values = jnp.asarray(values)
        if jnp.iscomplexobj(values):
            raise ValueError(f"{name} must be real, but it is complex.")
        least = jnp.float32 if jnp.issubdtype(values.dtype, jnp.floating) else float
        dtype = jax.dtypes.canonicalize_dtype(values.dtype)
        wide = dtype if dtype == np.float64 else jax.dtypes.canonicalize_dtype(least)
        return values.astype(wide)
    if np.ma.is_masked(values):
        raise ValueError(
            f"{name} has masked entries. Drop or impute the missing values."
        )
    values = np.asarray(values)
    if values.dtype == jnp.bfloat16:
        return values.astype(np.float32)
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    narrow = values.dtype.kind == "f" and values.itemsize <= 4
    return values.astype(np.float32 if narrow else np.float64, copy=False)


def staged(value: Any) -> Any:
    """A copy of host data in JAX's precision. A compiled call may read it after returning."""
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return value
    value = np.asarray(value)
    dtype = jax.dtypes.canonicalize_dtype(value.dtype)
    if value.nbytes < _LARGE or jax.default_backend() != "cpu":
        return value.astype(dtype)
    # JAX's own copy takes three times as long, in page faults.
    copy = aligned_zeros(value.shape, dtype)
    copy[...] = value
    return copy


def refuse_lossy_float32(values: Any, name: str) -> None:
    """Refuse host data whose variation would not survive JAX's cast to float32."""
    if jax.config.jax_enable_x64 or getattr(values, "dtype", None) == np.float32:
        return
    if sparse.issparse(values):
        values = sparse.csc_array(values)
        values = values[:, np.diff(values.indptr) == values.shape[0]].toarray()
    if not isinstance(values, np.ndarray) or not values.size:
        return
    sample = values[:: 1 + len(values) // 2000].reshape(-1, *values.shape[1:])
    with np.errstate(all="ignore"):
        spread = (sample - sample[0]).std(axis=0)
        lost = ((sample.astype(np.float32) - sample) ** 2).mean(axis=0) ** 0.5
    if ((spread > 0) & (lost > 1e-4 * spread)).any():
        raise ValueError(
            f"{name} has values that vary by too little, beside their size, for float32, "
            "and JAX's 64-bit mode is off. Subtract their mean first, or call "
            "jax.config.update('jax_enable_x64', True), or use an estimator."
        )


def as_matrix(X: Any) -> Matrix:
    if isinstance(X, Matrix):
        return X
    if sparse.issparse(X) or hasattr(X, "nse"):
        return Sparse.of(X)
    X = as_floats(X, "X")
    if X.ndim != 2:
        raise ValueError(
            f"X must have shape (rows, features), but has shape {X.shape}."
        )
    return for_trace(X)
