"""The few primitives that let one algorithm run under a JAX trace or step by step.

Algorithms are written against an array namespace `xp`. With `jax.numpy` their loops
and branches are staged for XLA. With NumPy they are Python's own, so nothing compiles,
shapes may change, and a branch that is not taken costs nothing.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

type Array = Any  # a NumPy array, a JAX array or a tracer
type Namespace = Any
type LinearMap = Callable[[Array], Array]

# Asking for `jax.Array` is slow, and a small fit asks hundreds of times.
_HOST = frozenset([np.ndarray, np.float64, np.bool_, float, int, bool, type(None)])


def namespace(*arrays: Any) -> Namespace:
    """`jax.numpy` if any argument is a JAX array, else NumPy."""
    for array in arrays:
        if type(array) not in _HOST and isinstance(array, jax.Array):
            return jnp
    return np


@contextlib.contextmanager
def promoting() -> Iterator[None]:
    """NumPy's broadcasting and JAX's usual promotion of types, which a caller may forbid."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_tracer(value: Any) -> bool:
    return type(value) not in _HOST and isinstance(value, jax.core.Tracer)


def on_device(array: Any) -> bool:
    """Whether this is a JAX array that has a value."""
    if type(array) in _HOST:
        return False
    return isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)


def fetch(array: Array) -> Array:
    """Bring a feature-sized result from a device to the host; leave the rest alone."""
    if type(array) in _HOST or not on_device(array):
        return array
    return jax.device_get(array)[()]


def _program[T](
    function: Callable[..., T], jit: Callable[..., Any], *signature: Any
) -> Callable[..., T]:
    # JAX keeps compiled code while the function lives, so each gets its own.
    return jit(functools.wraps(function)(lambda *args: function(*args)))


# Compiled code holds memory mappings, over a hundred for a loop, and the process dies
# when Linux's 65,530 run out.
_loops = functools.lru_cache(32)(_program)
_kernels = functools.lru_cache(512)(_program)


def bounded_jit[T](
    function: Callable[..., T], large: bool = False, **options: Any
) -> Callable[..., T]:
    """`jax.jit` that keeps programs only for the shapes that were used most recently."""
    jit = functools.partial(jax.jit, **options)

    @functools.wraps(function)
    def call(*args: Any) -> T:
        leaves, tree = jax.tree_util.tree_flatten(args)
        shapes = [leaf.shape for leaf in leaves if hasattr(leaf, "dtype")]
        recent = _loops if large else _kernels
        return recent(function, jit, tree, *shapes)(*args)

    return call


def kernel[T](function: Callable[..., T]) -> Callable[..., T]:
    """Compile `function` as one unit when its first argument lives on a device."""
    compiled = bounded_jit(function)

    @functools.wraps(function)
    def dispatch(first: Any, *rest: Any) -> T:
        if type(first) is np.ndarray or not on_device(first):
            return function(first, *rest)
        # Host arguments ride along with the call, which is quicker than a put for each.
        with jax.transfer_guard_host_to_device("allow"):
            return compiled(first, *rest)

    return dispatch


def from_host[T](function: Callable[..., T]) -> Callable[..., T]:
    """For `jax.numpy` code: on host arrays it is compiled in float64, and returns such."""
    compiled = bounded_jit(function)

    @functools.wraps(function)
    def dispatch(*args: Any) -> T:
        if namespace(*jax.tree.leaves(args)) is not np:
            return function(*args)
        # The settings are each thread's own.
        with jax.core.eval_context(), jax.enable_x64(True), promoting():
            return jax.device_get(compiled(*args))

    return dispatch


def loop[T](
    xp: Namespace, going: Callable[[T], Array], body: Callable[[T], T], state: T
) -> T:
    if xp is jnp:
        return jax.lax.while_loop(going, body, state)
    while going(state):
        state = body(state)
    return state


def branch[T](
    xp: Namespace, test: Array, yes: Callable[[], T], no: Callable[[], T]
) -> T:
    if xp is jnp and not isinstance(test, bool):
        return jax.lax.cond(test, yes, no)
    return yes() if test else no()


#: Whether any member of a `vmap` batch is true. The answer is not batched itself.
_any_member = Primitive("any_member")
_any_member.def_impl(lambda test: test)
_any_member.def_abstract_eval(lambda test: test)
mlir.register_lowering(_any_member, lambda _, test: [test])
batching.primitive_batchers[_any_member] = lambda tests, _: (
    _any_member.bind(tests[0].any()),
    None,
)


def only_if[T](test: Array, compute: Callable[[], T], otherwise: T) -> T:
    """A branch that `vmap` skips unless some member of the batch needs it."""
    if not isinstance(test, jax.core.Tracer):
        return compute() if test else otherwise

    def where_needed() -> T:
        return choose(test, compute(), otherwise)

    needed = _any_member.bind(test)
    if not isinstance(needed, jax.core.Tracer):  # outside `jit`
        return where_needed() if needed else otherwise
    return jax.lax.cond(needed, where_needed, lambda: otherwise)


def choose[T](test: Array, yes: T, no: T) -> T:
    """`pick` for whole trees."""
    if isinstance(test, bool | np.bool_):
        return yes if test else no
    return jax.tree.map(lambda a, b: jnp.where(test, a, b), yes, no)


def pick(test: Array, yes: Array, no: Array) -> Array:
    """`where` for scalars, without NumPy's cost of building an array."""
    if type(test) is np.bool_ or type(test) is bool:
        return yes if test else no
    return namespace(test).where(test, yes, no)


def put(array: Array, index: Array, values: Array) -> Array:
    """A copy of `array` with `values` at `index` along its last axis."""
    if namespace(array) is not np:
        return array.at[..., index].set(values)
    array = array.copy()
    array[..., index] = values
    return array


def stack_map(xp: Namespace, function: Callable[..., Array], *arrays: Array) -> Array:
    """Stack `function` over the leading axis of `arrays`, one slice at a time."""
    if xp is jnp:
        return jax.lax.map(lambda slices: function(*slices), arrays)
    # By index, since an array on several hosts cannot be iterated over.
    return np.stack([function(*(a[i] for a in arrays)) for i in range(len(arrays[0]))])


def clip(x: Array, low: Array, high: Array) -> Array:
    if type(x) is np.float64 and type(low) is type(high) is float:
        return np.float64(min(max(x, low), high))
    xp = namespace(x, low, high)
    return xp.minimum(xp.maximum(x, low), high)


def inner(a: Array, b: Array) -> Array:
    """Inner products along the last axis, shaped to broadcast against `a`."""
    if a.ndim == b.ndim == 1:
        return a @ b
    return namespace(a, b).vecdot(a, b)[..., None]


def highest(values: Array, count: int) -> Array:
    """The places of the `count` highest values, in no order."""
    if namespace(values) is np:
        return np.argpartition(-values, count - 1)[:count]
    return jax.lax.top_k(values.astype("float32"), count)[1]  # other types are sorted


def add_at(index: Array, values: Array, size: int) -> Array:
    """The sums of the `values` that share each `index`."""
    if namespace(values) is np:
        return np.bincount(index, values, size)
    return jax.ops.segment_sum(values, index, size)


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, or zero where bottom is not positive."""
    return (bottom > 0) * top / (abs(bottom) + (bottom == 0))


def in_float32(values: Array) -> Array:
    """Rounded to float32's digits. XLA may skip a cast there and back."""
    if namespace(values) is np:
        return values.astype(np.float32).astype(values.dtype)
    return jax.lax.reduce_precision(values, 8, 23)


def resolution(eps: float) -> float:
    """The optimality at which the objective is within rounding of its minimum."""
    return 3 * eps**0.5


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """A field of a `Frozen` that selects code rather than holding numbers."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Frozen:
    """Subclasses are frozen dataclasses and pytrees, with their fields as leaves."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        numbers = [field.name for field in fields if field.name not in fixed]

        keys = [jax.tree_util.GetAttrKey(name) for name in numbers]

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            key = cls, *(getattr(node, name) for name in fixed)
            return [getattr(node, name) for name in numbers], key

        def with_paths(node: Any) -> tuple[Any, tuple[Any, ...]]:
            children, key = flatten(node)
            return list(zip(keys, children, strict=True)), key

        def unflatten(key: tuple[Any, ...], children: Any) -> Any:
            node = object.__new__(cls)
            vars(node).update(zip(numbers + fixed, (*children, *key[1:]), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, with_paths, unflatten, flatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node
