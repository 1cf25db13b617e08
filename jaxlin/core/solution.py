"""What a fit returns."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, Frozen, is_traced, promoting
from jaxlin.core.arrays import as_matrix, refuse_lossy_float32, staged
from jaxlin.devices import exact_products


class Solution(Frozen):
    """A fitted linear model, as a pytree. `path` and `vmap` add leading axes.

    Attributes
    ----------
    coef : (features,) or (features, outputs)
    intercept : () or (outputs,)
    converged : bool
        Whether `optimality` met the solver's `tol`. If not, derivatives are NaN.
    optimality : float
        The scale-free distance from the optimum; infinite if no finite optimum exists.
    n_iter : int
    """

    coef: Array
    intercept: Array
    converged: Array
    optimality: Array
    n_iter: Array

    def predict(self, X: Any) -> Array:
        """`X @ coef + intercept`, with any leading axes, and for each of the stacked fits."""
        if jnp.ndim(self.converged):
            return jax.vmap(lambda fit: fit.predict(X))(self)
        return linear(X, self.coef, self.intercept)


jax.export.register_pytree_node_serialization(
    Solution,
    serialized_name="jaxlin.Solution",
    serialize_auxdata=lambda _: b"",
    deserialize_auxdata=lambda _: (Solution,),
)


def linear(X: Any, coef: Array, intercept: Array) -> Array:
    coef = jnp.asarray(coef)
    if getattr(X, "ndim", 2) not in (0, 2):
        z = linear(X.reshape(-1, X.shape[-1]), coef, intercept)
        return z.reshape(X.shape[:-1] + coef.shape[1:])
    matrix = as_matrix(X)
    refuse_lossy_float32(X if matrix.array is None else matrix.array, "X")
    if matrix.shape[1] != len(coef):
        raise ValueError(f"X has {matrix.shape[1]} columns, but coef has {len(coef)}.")
    matrix = jax.tree.map(staged, matrix)

    def product(platform: str) -> Array:
        with exact_products(platform), promoting():
            return (
                matrix.astype(jnp.result_type(matrix.dtype, coef)).dot(coef.T).T
                + intercept
            )

    if not is_traced(matrix, coef):
        return product(jax.default_backend())
    return jax.lax.platform_dependent(
        cpu=lambda: product("cpu"), default=lambda: product("gpu")
    )
