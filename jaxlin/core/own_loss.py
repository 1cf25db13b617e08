"""A user's loss, checked to give one value for each row from that row alone."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, from_host, is_traced, static
from jaxlin.core.island import own_settings
from jaxlin.losses import Cox, Derivatives, Loss, Multinomial, RiskSets, SoftLabels

_EXPECTED = "loss(z, y) must give one value for each row, from that row's z and y alone"


class _Function(Loss):
    """A loss given as any callable."""

    function: Any

    def __call__(self, z: Array, y: Array) -> Array:
        return self.function(z, y)


class _OverOutputs(Loss):
    """A loss of all a row's outputs. Solvers give them along the first axis."""

    loss: Loss
    count: int = static()

    @property
    def n_outputs(self) -> int:
        return self.count

    def __call__(self, z: Array, y: Array) -> Array:
        return self.loss(z, y)

    @from_host
    def derivatives(self, z: Array, y: Array) -> Derivatives:
        slope = jax.grad(lambda z: self.loss(z.T, y.T).sum())

        def column(unit: Array) -> Array:
            return jax.jvp(slope, (z,), (unit[:, None] + jnp.zeros_like(z),))[1]

        return (
            self.loss(z.T, y.T),
            slope(z),
            jax.vmap(column)(jnp.eye(self.count, dtype=z.dtype)),
        )

    def baseline(self, mean: Array) -> Array:
        return jnp.zeros((self.count, 1), mean.dtype)


def as_loss(loss: Any, targets: tuple[int, ...]) -> Loss:
    """The loss that solvers see, for a y with the shape `targets`."""
    if isinstance(loss, type) or not callable(loss):
        raise ValueError(f"loss must be like losses.Squared(), but is {loss!r}.")
    if isinstance(loss, Multinomial) and targets[1:]:
        if targets[1] != loss.n_classes:
            raise ValueError(
                f"y must hold one label or {loss.n_classes} probabilities for each row, "
                f"but has shape {targets}."
            )
        return SoftLabels(loss.n_classes)
    if isinstance(loss, Cox):
        return RiskSets(loss.ties)
    if isinstance(loss, Loss) and not loss.is_users:
        return loss
    if not isinstance(loss, Loss):
        is_pytree = not jax.tree_util.all_leaves([loss])
        loss = _Function(loss if is_pytree else jax.tree_util.Partial(loss))
    leaves, tree = jax.tree.flatten(loss)
    count = _checked(
        tree, targets, *((jnp.shape(a), jnp.result_type(a)) for a in leaves)
    )
    return loss if count is None else _OverOutputs(loss, count)


@functools.lru_cache(64)
def _checked(tree: Any, targets: tuple[int, ...], *fields: Any) -> int | None:
    """How many outputs it joins, found on made-up numbers since the real ones may be traced."""
    loss, n_rows = tree.unflatten([np.ones(*field) for field in fields]), targets[0]
    outputs = (n_rows, loss.n_outputs) if loss.n_outputs else targets
    z, y = (np.arange(np.prod(shape)).reshape(shape) for shape in (outputs, targets))
    z, y = 1 + np.cos(z) / 2, 1.0 * (y % 3 > 0)

    def couples(loss: Loss, z: Array, y: Array) -> Array:
        if (shape := jnp.shape(loss(z, y))) != (n_rows,):
            raise ValueError(
                f"{_EXPECTED}, but for {n_rows} rows it has shape {shape}. "
                "Leave the mean and the weights to jaxlin."
            )
        halves = jnp.arange(n_rows) % 2 == jnp.arange(2)[:, None]
        felt = jax.vmap(
            lambda half: jax.jvp(lambda z: loss(z, y), (z,), ((half * z.T).T,))[1]
        )(halves)
        return (abs(felt) * ~halves > 0).any()

    with jax.core.eval_context(), own_settings():
        if z.ndim == 2 and not (loss.n_outputs or _joins_outputs(loss, z, y)):
            z, y = z[:, 0], y[:, 0]
        if is_traced(jax.make_jaxpr(couples)(loss, z, y).consts):
            raise ValueError(
                "This loss closes over a traced value. Make that a field of a losses.Loss."
            )
        if jax.jit(couples)(loss, z, y):
            raise ValueError(f"{_EXPECTED}, but this one's rows depend on each other.")
    return z.shape[1] if z.ndim == 2 else None


def _joins_outputs(loss: Loss, z: Array, y: Array) -> bool:
    # A field with a value for each row fits only one output at a time.
    with contextlib.suppress(TypeError, ValueError):
        return jax.eval_shape(type(loss).__call__, loss, z, y).shape == (len(z),)
    return False
