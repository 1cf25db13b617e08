"""Run a function under jaxlin's own settings, 64-bit mode among them, in any program.

A plain `with jax.enable_x64()` breaks when JAX transforms or lowers the function later,
outside the block. Behind a primitive, every rule enters the block itself. Arguments and
results have types that the caller's mode allows.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from jaxlin.backend import Array, promoting
from jaxlin.devices import exact_products, has_float64

Flat = Callable[..., list[Array]]

_SMALL = 2**14  # entries: a few passes over so many take under a millisecond
# Compiled code holds memory mappings, of which a process has only so many.
_recent = functools.lru_cache(24)


class Chunks(NamedTuple):
    """Under `vmap`, the most members to take at a time; None for all.

    Temporaries as large as a whole batch cost more in page faults than the fits do, and a
    chunk stops iterating without waiting for the others.
    """

    apart: int | None = None  # if each member has its own first array
    sharing: int | None = None


@contextlib.contextmanager
def own_settings(*platforms: str) -> Iterator[None]:
    wide = has_float64() or jax.config.jax_enable_x64
    with jax.enable_x64(wide), exact_products(*platforms), promoting():
        yield


def on_island[T](
    function: Callable[..., T],
    *args: Any,
    chunks: Chunks = Chunks(),
    brief: bool = True,
) -> T:
    """`function(*args)`, compiled. A `brief` one is not optimised for small arguments."""
    leaves, tree = jax.tree.flatten(args)
    flat, made = _flattened(function, tree, *map(jnp.shape, leaves))
    results = _bind(leaves, flat, chunks=chunks, brief=brief)
    return jax.tree.unflatten(made[0], results)


@_recent
def _flattened(
    function: Callable[..., Any], tree: Any, *_: Any
) -> tuple[Flat, list[Any]]:
    """A function of leaves, and a list in which a trace leaves its results' structure."""
    made: list[Any] = [None]

    def flat(*leaves: Array) -> list[Array]:
        placed = _with_any_mesh(function, leaves)
        results, made[0] = jax.tree.flatten(placed(*tree.unflatten(leaves)))
        return results

    return jax.jit(flat), made


def _with_any_mesh[T](function: Callable[..., T], leaves: Any) -> Callable[..., T]:
    """Let the compiler place the sums over rows, even on a mesh with explicit axes."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function

    def placed(*args: Any) -> T:
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, out_sharding=jax.P())(*args)

    return placed


_island = Primitive("jaxlin")
_island.multiple_results = True


def _bind(args: Any, function: Flat, **options: Any) -> list[Array]:
    # Within `shard_map` all vary alike, so that cotangents are summed where they should be.
    axes: list[Any] = [
        jax.typeof(a).mat.varying if isinstance(a, jax.core.Tracer) else set()
        for a in args
    ]
    varying = frozenset().union(*axes)
    args = [
        lax.pcast(a, tuple(varying - own), to="varying") if varying - own else a
        for a, own in zip(args, axes, strict=True)
    ]
    return _island.bind(*args, function=function, **options)


def _invariant(avals: Any) -> list[Any]:
    return [a.update(manual_axis_type=type(a.mat)()) for a in avals]


@_island.def_abstract_eval
def _types(*avals: Any, function: Flat, **_: Any) -> list[Any]:
    with own_settings():
        results = jax.make_jaxpr(function)(*_invariant(avals)).out_avals
    return [a.update(manual_axis_type=avals[0].mat) for a in results]


@_island.def_impl
def _run(*args: Array, function: Flat, brief: bool, **_: Any) -> list[Array]:
    with own_settings():
        return _compiled(function, brief and max(map(jnp.size, args)) <= _SMALL)(*args)


@_recent
def _compiled(function: Flat, unoptimised: bool) -> Flat:
    """A direct call on a CPU mostly waits for the compiler, so ask that to be quick."""
    quick = unoptimised and jax.default_backend() == "cpu"
    options = {"xla_backend_optimization_level": 0} if quick else None
    return jax.jit(lambda *args: function(*args), compiler_options=options)


def _lower(context: Any, *args: Any, function: Flat, **_: Any) -> Any:
    with own_settings(*context.module_context.platforms):
        # An export's choice of platform is an integer, of the width that the mode implies.
        index = mlir.dtype_to_ir_type(jax.dtypes.canonicalize_dtype(int))
        sizes = [
            stablehlo.convert(ir.RankedTensorType.get([], index), a)
            for a in context.dim_var_values
        ]
        context = context.replace(
            avals_in=_invariant(context.avals_in), dim_var_values=sizes
        )
        return mlir.lower_fun(function, multiple_results=True)(context, *args)


def _batch(args: Any, axes: Any, *, function: Flat, chunks: Chunks, brief: bool) -> Any:
    args = [
        a if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in zip(args, axes, strict=True)
    ]
    axes = tuple(axis if axis is None else 0 for axis in axes)
    batched = _batched(function, axes, chunks[axes[0] is None])
    results = _bind(args, batched, chunks=chunks, brief=brief)
    return results, [0] * len(results)


@_recent
def _batched(function: Flat, axes: tuple[int | None, ...], most: int | None) -> Flat:
    def in_chunks(*args: Array) -> list[Array]:
        size = len(args[axes.index(0)])
        if most is None or size <= most:
            return jax.vmap(function, axes)(*args)
        count = -(-size // most)
        length = -(-size // count)

        def chunk(i: Array) -> list[Array]:
            # A slice that would overrun is moved back, and so repeats some members.
            parts = [
                a
                if axis is None
                else lax.dynamic_slice_in_dim(
                    a, i * length, length, allow_negative_indices=False
                )
                for a, axis in zip(args, axes, strict=True)
            ]
            if length > 1:
                return jax.vmap(function, axes)(*parts)
            own = (
                a if axis is None else a[0] for a, axis in zip(parts, axes, strict=True)
            )
            return [result[None] for result in function(*own)]

        def joined(a: Array) -> Array:
            last = a[-1, count * length - size :]
            return jnp.concatenate([lax.collapse(a[:-1], 0, 2), last])

        return [*map(joined, lax.map(chunk, jnp.arange(count)))]

    return jax.jit(in_chunks)


def _in_some(function: Flat, args: Any, places: tuple[int, ...]) -> Flat:
    """As a function of the arguments at `places`."""

    def partial(*values: Array) -> list[Array]:
        given = dict(zip(places, values, strict=True))
        return function(*(given.get(i, a) for i, a in enumerate(args)))

    return partial


def _forward(args: Any, dots: Any, *, function: Flat, **options: Any) -> Any:
    moving = tuple(i for i, dot in enumerate(dots) if type(dot) is not ad.Zero)
    both = *args, *(dots[i] for i in moving)
    return _bind(args, function, **options), _bind(
        both, _tangent(function, moving), **options
    )


@_recent
def _tangent(function: Flat, moving: tuple[int, ...]) -> Flat:
    def tangent(*both: Array) -> list[Array]:
        args, dots = both[: -len(moving)], both[-len(moving) :]
        return jax.jvp(
            _in_some(function, args, moving), [args[i] for i in moving], list(dots)
        )[1]

    return jax.jit(tangent)


def _backward(cotangents: Any, *args: Any, function: Flat, **options: Any) -> Any:
    linear = {i: a.aval for i, a in enumerate(args) if ad.is_undefined_primal(a)}
    known = [a for i, a in enumerate(args) if i not in linear]
    transposed = _transposed(
        function, tuple(linear), tuple(_invariant(linear.values())), len(args)
    )
    results = _bind(
        [*known, *map(ad.instantiate_zeros, cotangents)], transposed, **options
    )
    found = dict(zip(linear, results, strict=True))
    return [found.get(i) for i in range(len(args))]


@_recent
def _transposed(
    function: Flat, linear: tuple[int, ...], avals: Any, count: int
) -> Flat:
    def transposed(*both: Array) -> list[Array]:
        rest = iter(both)
        args = [None if i in linear else next(rest) for i in range(count)]
        return list(
            jax.linear_transpose(_in_some(function, args, linear), *avals)(list(rest))
        )

    return jax.jit(transposed)


mlir.register_lowering(_island, _lower)
batching.primitive_batchers[_island] = _batch
ad.primitive_jvps[_island] = _forward
ad.primitive_transposes[_island] = _backward
