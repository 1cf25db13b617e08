"""A direct call on a CPU mostly waits for the compiler, so ask that to be quick."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from jaxlin.backend import OLD_EMITTERS

SMALL = 2**14  # entries: a few passes over so many take under a millisecond


def compiled(function: Callable[..., Any], brief: bool) -> Callable[..., Any]:
    """`jit`. A `brief` computation is not worth optimising."""
    with jax.core.eval_context():
        outside = get_opaque_trace_state()
    # Only the outermost `jit` may have options.
    direct = get_opaque_trace_state() == outside and jax.default_backend() == "cpu"
    return _jit(function, direct and OLD_EMITTERS, direct and brief)


@functools.cache
def _jit(
    function: Callable[..., Any], old_emitters: bool, unoptimised: bool
) -> Callable[..., Any]:
    options: dict[str, Any] = {}
    if old_emitters:
        options["xla_cpu_use_fusion_emitters"] = False
    if unoptimised:
        options["xla_backend_optimization_level"] = 0
    return jax.jit(function, compiler_options=options)
