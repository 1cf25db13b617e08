"""A user's loss, checked to give one value for each row from that row alone."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, is_traced
from jaxlin.core.island import own_settings
from jaxlin.losses import Loss

_EXPECTED = "loss(z, y) must give one value for each row, from that row's z and y alone"


class _Function(Loss):
    """A loss given as any callable."""

    function: Any

    def __call__(self, z: Array, y: Array) -> Array:
        return self.function(z, y)


def as_loss(loss: Any, n_rows: int) -> Loss:
    if isinstance(loss, type) or not callable(loss):
        raise ValueError(f"loss must be like losses.Squared(), but is {loss!r}.")
    if type(loss).__module__ == Loss.__module__:
        return loss
    if not isinstance(loss, Loss):
        is_pytree = not jax.tree_util.all_leaves([loss])
        loss = _Function(loss if is_pytree else jax.tree_util.Partial(loss))
    leaves, tree = jax.tree.flatten(loss)
    _check(tree, n_rows, *((jnp.shape(a), jnp.result_type(a)) for a in leaves))
    return loss


@functools.lru_cache(64)
def _check(tree: Any, n_rows: int, *fields: Any) -> None:
    """On made-up numbers, since the real ones may be traced."""

    def couples(loss: Loss, z: Array, y: Array) -> Array:
        if (shape := jnp.shape(loss(z, y))) != z.shape:
            raise ValueError(
                f"{_EXPECTED}, but for {n_rows} rows it has shape {shape}. "
                "Leave the mean and the weights to jaxlin."
            )
        halves = jnp.arange(n_rows) % 2 == jnp.arange(2)[:, None]
        felt = jax.vmap(
            lambda half: jax.jvp(lambda z: loss(z, y), (z,), (half * z,))[1]
        )(halves)
        return (abs(felt) * ~halves > 0).any()

    loss, rows = (
        tree.unflatten([np.ones(*field) for field in fields]),
        np.arange(n_rows),
    )
    probe = loss, 1 + np.cos(rows) / 2, 1.0 * (rows % 3 > 0)
    with jax.core.eval_context(), own_settings():
        if is_traced(jax.make_jaxpr(couples)(*probe).consts):
            raise ValueError(
                "This loss closes over a traced value. Make that a field of a losses.Loss."
            )
        if jax.jit(couples)(*probe):
            raise ValueError(f"{_EXPECTED}, but this one's rows depend on each other.")
