"""Under `vmap` on a CPU, many data sets are fitted a cacheful at a time.

Temporaries as large as the whole batch cost more in page faults than the fits do. A
chunk also stops iterating, or skips a fallback, without waiting for the others.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jaxlin.backend import Array

T = TypeVar("T")

_CHUNK = 2**17  # entries of X


def on_one_cpu() -> bool:
    """Slices would gather sharded data, and a trace cannot always tell if it is."""
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def in_chunks(compute: Callable[[Array], T], X: Array) -> T:
    """`compute(X)`, which may close over other traced values."""
    if not on_one_cpu():
        return compute(X)
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)(X)

    @jax.jit
    def whole(X: Array, *rest: Array) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, rest, X)

    batchable = custom_vmap(whole)
    batchable.def_vmap(functools.partial(_by_chunks, whole, traced.out_avals))
    function = jax.custom_jvp(lambda *args: batchable(*args))
    function.defjvp(functools.partial(_differentiate, whole), symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), function(X, *traced.consts))


def _by_chunks(
    whole: Callable[..., list[Array]],
    outputs: list[Any],
    size: int,
    batched: list[bool],
    *args: Array,
) -> tuple[list[Array], list[bool]]:
    together = jax.vmap(whole, [0 if is_batched else None for is_batched in batched])
    # Fits to one X share their work on it, so they stay together.
    count = min(size, -(-args[0].size // _CHUNK)) if batched[0] else 1
    if count <= 1:
        results = together(*args)
        return results, [True] * len(results)
    length = -(-size // count)
    # A slice that would overrun is moved back, so the last chunk repeats some members.
    at: dict[str, Any] = {"axis": 0, "allow_negative_indices": False}

    def fit_chunk(i: Array, results: list[Array]) -> list[Array]:
        chunk = [
            lax.dynamic_slice_in_dim(a, i * length, length, **at) if is_batched else a
            for a, is_batched in zip(args, batched, strict=True)
        ]
        return [
            lax.dynamic_update_slice_in_dim(array, part, i * length, **at)
            for array, part in zip(results, together(*chunk), strict=True)
        ]

    empty = [jnp.zeros((size, *a.shape), a.dtype) for a in outputs]
    return lax.fori_loop(0, -(-size // length), fit_chunk, empty), [True] * len(empty)


def _differentiate(whole: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`custom_vmap` has no reverse mode, so derivatives take the batch whole."""
    moving = {
        i: dot for i, dot in enumerate(tangents) if not isinstance(dot, SymbolicZero)
    }
    return jax.jvp(
        lambda moved: whole(*(moved.get(i, a) for i, a in enumerate(primals))),
        ({i: primals[i] for i in moving},),
        (moving,),
    )
