"""Rules that `vmap` follows on a CPU in place of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxlin.backend import Array


def batched_on_cpu(
    single: Callable[..., Any], many: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """`single`, except that on a CPU a batch of its first argument goes to `many`.

    By default the members go one at a time, which every LAPACK call needs: jaxlib
    spreads a batched one over XLA's threads and waits for it on one of them. If as many
    such calls run at once as there are threads, they wait for ever.

    The result has no reverse-mode derivative.
    """

    def precise(*args: Array) -> Any:
        # A rule is traced later, outside its caller's settings.
        with jax.default_matmul_precision("highest"):
            return single(*args)

    def in_turn(*batches: Array) -> Any:
        return jax.lax.map(lambda member: function(*member), batches)

    function = custom_vmap(precise)

    @function.def_vmap
    def rule(size: int, batched: list[bool], *args: Array) -> tuple[Any, Any]:
        axes = tuple(0 if is_batched else None for is_batched in batched)
        plain = jax.vmap(precise, axes)
        if not batched[0]:  # an outer `vmap` may yet batch it
            results = batched_on_cpu(plain)(*args)
        else:

            def on_cpu(*args: Array) -> Any:
                batches = [
                    a if is_batched else jnp.broadcast_to(a, (size, *a.shape))
                    for a, is_batched in zip(args, batched, strict=True)
                ]
                return (many or in_turn)(*batches)

            results = jax.lax.platform_dependent(*args, cpu=on_cpu, default=plain)
        return results, jax.tree.map(lambda _: True, results)

    return function


def on_one_cpu() -> bool:
    """Slices would gather sharded data, and a trace cannot always tell if it is."""
    return jax.default_backend() == "cpu" and jax.device_count() == 1
