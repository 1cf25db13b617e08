"""`lstsq`: least squares whose rank does not depend on the units of the columns."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin.backend import Array
from jaxlin.core.inputs import as_floats, refuse_lossy_float32
from jaxlin.core.solve import with_any_mesh
from jaxlin.solvers.pseudoinverse import pseudoinverse, row_basis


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
    return _placed(A, b)


@jax.jit
def _placed(A: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    return with_any_mesh(_lstsq, A)(A, b)


def _lstsq(A: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    with jax.default_matmul_precision("highest"):
        b = b.astype(A.dtype)
        inverse, rank = _inverse(A)
        x = inverse @ b
        x = x + inverse @ (b - A @ x)
        residual = ((b - A @ x) ** 2).sum(axis=0)
        return x, residual, rank, jnp.linalg.svd(A, compute_uv=False)


@jax.custom_jvp
def _inverse(A: Array) -> tuple[Array, Array]:
    eps = float(jnp.finfo(A.dtype).eps)
    if A.shape[0] < A.shape[1]:
        rows, basis = row_basis(A, eps)
        inverse, rank = _inverse(rows)
        return basis.T @ inverse, rank
    q, r = jnp.linalg.qr(A)
    factor = pseudoinverse(r, eps)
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
