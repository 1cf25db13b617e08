"""Make any optax optimiser honour a penalty."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, promoting
from jaxlin.penalties import Penalty, Separable

_DECAY = 0.9  # of the usual momentum, for which the steps below are exact throughout
_LEAST = 1e-12  # a gradient's size, so that an idle coefficient has a step too


class ProximalState(NamedTuple):
    inner: Any
    twin: Any  # of the same optimiser, fed the gradients' sizes
    sizes: Any  # their running mean
    count: Array


def proximal(optimizer: Any, penalty: Any) -> Any:
    """An optax transformation that minimises a loss plus `penalty`, with exact zeros.

    Give its `update` the gradient of the loss alone, and the parameters.

    Parameters
    ----------
    optimizer : optax.GradientTransformation
        With its learning rate, such as `optax.adam(0.01)`. Not one with a line search.
    penalty : penalties.Penalty, or a pytree of them and None
        It applies to each array of the parameters. A pytree gives each part its own.
    """
    import optax  # slow to import

    optimizer = optax.with_extra_args_support(optimizer)
    layout: Any
    parts, layout = jax.tree.flatten(
        penalty, lambda a: a is None or isinstance(a, Penalty)
    )
    if not all(isinstance(part, Penalty | None) for part in parts):
        raise ValueError(
            "penalty must be like penalties.L1(0.1), or a pytree of such and None, "
            f"but is {penalty!r}."
        )

    def init(params: Any) -> ProximalState:
        zeros = jax.tree.map(jnp.zeros_like, params)
        return ProximalState(
            optimizer.init(params), optimizer.init(zeros), zeros, jnp.zeros((), "int32")
        )

    @promoting()
    def update(
        grads: Any, state: ProximalState, params: Any = None, **extra: Any
    ) -> Any:
        if params is None:
            raise ValueError(
                "proximal needs the parameters: update(grads, state, params)."
            )
        moves, inner = optimizer.update(grads, state.inner, params, **extra)
        # The proximal map must take the optimiser's own step for each coefficient (Yun,
        # Lozano and Yang, 2021). Where no gradient changes sign, that is its move over
        # the gradient: the latest one or, if it coasts on momentum, their mean.
        now = jax.tree.map(lambda g: abs(g) + _LEAST, grads)
        zeros, count = (
            jax.tree.map(jnp.zeros_like, now),
            optax.safe_increment(state.count),
        )
        coasts = optimizer.update(zeros, state.twin, zeros, **extra)[0]
        lengths, twin = optimizer.update(now, state.twin, zeros, **extra)
        share = (1 - _DECAY) / (1 - _DECAY**count)
        sizes = jax.tree.map(
            lambda a, b: (a + share * (b - a)).astype(a.dtype), state.sizes, now
        )
        steps = jax.tree.map(
            lambda length, coast, new, mean: (
                abs(length) / jnp.where(coast == 0, new, mean)
            ),
            *(lengths, coasts, now, sizes),
        )
        subtrees = zip(
            parts, *map(layout.flatten_up_to, (params, moves, steps)), strict=True
        )
        moves = layout.unflatten([_settled(*each) for each in subtrees])
        return moves, ProximalState(inner, twin, sizes, count)

    return optax.GradientTransformationExtraArgs(init, update)


def _settled(penalty: Penalty | None, params: Any, moves: Any, steps: Any) -> Any:
    if penalty is None:
        return moves

    def settle(w: Array, move: Array, step: Array) -> Array:
        if not isinstance(penalty, Separable):  # its map takes one step for all
            move, step = move * jnp.where(step > 0, step.min() / step, 0), step.min()
        new = jnp.where(step > 0, penalty.prox(w + move, step), w + move)
        return (new - w).astype(w.dtype)

    return jax.tree.map(settle, params, moves, steps)
