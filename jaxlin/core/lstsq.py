"""`lstsq`: least squares whose rank does not depend on the units of the columns."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin.backend import Array
from jaxlin.batching import batched_on_cpu, on_one_cpu
from jaxlin.core.arrays import as_floats, refuse_lossy_float32, staged
from jaxlin.core.island import Chunks, on_island
from jaxlin.linalg.pseudoinverse import pseudoinverse, row_basis
from jaxlin.linalg.traced_qr import qr


def lstsq(A: Any, b: Any) -> tuple[Array, Array, Array, Array]:
    """The x of least norm among those that minimise ‖A·x − b‖.

    Returns x, the squared residual (one for each column of `b`), the rank and the
    singular values of A. Pure, and differentiable where the rank is locally constant.
    """
    A, b = as_floats(A, "A"), as_floats(b, "b")
    if A.ndim != 2 or b.ndim not in (1, 2) or len(b) != len(A) or not A.size:
        raise ValueError(
            "A must have shape (m, n) and b shape (m,) or (m, k), "
            f"but they have {A.shape} and {b.shape}."
        )
    refuse_lossy_float32(A, "A")
    refuse_lossy_float32(b, "b")
    most = (
        1 if on_one_cpu() else None
    )  # not every derivative's LAPACK call is safe to batch
    x, residual, rank, singular = on_island(
        _lstsq, staged(A), staged(b), chunks=Chunks(most)
    )
    return x, residual, rank.astype(int), singular


def _lstsq(A: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    b = b.astype(A.dtype)
    inverse, rank = _inverse(A)
    x = inverse @ b
    x = x + inverse @ (b - A @ x)
    return x, ((b - A @ x) ** 2).sum(axis=0), rank.astype(A.dtype), _singular_values(A)


@jax.custom_jvp
def _inverse(A: Array) -> tuple[Array, Array]:
    eps = float(jnp.finfo(A.dtype).eps)
    if A.shape[0] < A.shape[1]:
        rows, basis = batched_on_cpu(lambda A: row_basis(A, eps))(A)
        inverse, rank = _inverse(rows)
        return basis.T @ inverse, rank
    q, r = qr(A)
    factor = batched_on_cpu(lambda r: pseudoinverse(r, eps))(r)
    return factor.root @ (q @ (r @ factor.root)).T, factor.rank


@_inverse.defjvp
def _inverse_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    # Golub and Pereyra's formula, which needs no derivative of singular vectors.
    (A,), (dA,) = primals, tangents
    P, rank = _inverse(A)
    product = jnp.linalg.multi_dot
    left, right = product([P, P.T, dA.T]), product([dA.T, P.T, P])
    dP = (
        left
        + right
        - product([P, dA, P])
        - product([left, A, P])
        - product([P, A, right])
    )
    return (P, rank), (dP, jnp.zeros(rank.shape, jax.dtypes.float0))


@jax.custom_jvp
def _singular_values(A: Array) -> Array:
    r = qr(A if A.shape[0] >= A.shape[1] else A.T)[1]
    return batched_on_cpu(jnp.linalg.svdvals)(r)


@_singular_values.defjvp
def _singular_values_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (A,), (dA,) = primals, tangents
    left, right = _singular_vectors(A)
    return _singular_values(A), (left * (dA @ right.T)).sum(axis=0)


@jax.custom_jvp
def _singular_vectors(A: Array) -> tuple[Array, Array]:
    if A.shape[0] < A.shape[1]:
        left, right = _singular_vectors(A.T)
        return right.T, left.T
    q, r = qr(A)
    left, _, right = batched_on_cpu(jnp.linalg.svd)(r)
    return q @ left, right


@_singular_vectors.defjvp
def _singular_vectors_jvp(primals: Any, tangents: Any) -> Any:
    return jax.jvp(lambda A: jnp.linalg.svd(A, False)[::2], primals, tangents)
