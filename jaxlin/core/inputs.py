"""From what callers pass to a `Problem`. Shapes are checked; values never raise."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlin.aligned import aligned_zeros
from jaxlin.backend import Array, Frozen, is_traced, static
from jaxlin.design import Design, Matrix, Sparse, for_trace
from jaxlin.losses import Loss, Multinomial
from jaxlin.penalties import Penalty, Separable
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import lay_out

_LARGE = 2**22  # bytes: NumPy asks for huge pages from here on


def as_floats(values: Any, name: str) -> Array:
    """A floating array. Host data stays on the host until a compiled call takes it."""
    if isinstance(values, jax.Array) or is_traced(values):
        values = jnp.asarray(values)
        if jnp.iscomplexobj(values):
            raise ValueError(f"{name} must be real, but it is complex.")
        least = jnp.float32 if jnp.issubdtype(values.dtype, jnp.floating) else float
        dtype = jax.dtypes.canonicalize_dtype(values.dtype)
        return _on_mesh(values.astype(jnp.result_type(dtype, least)))
    values = np.asarray(values)
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    narrow = values.dtype.kind == "f" and values.itemsize <= 4
    return values.astype(np.float32 if narrow else np.float64, copy=False)


def _on_mesh(values: Array) -> Array:
    """Under `jax.set_mesh`, JAX 0.10 needs this to give a cotangent the right mesh."""
    whole = is_traced(values) and not any(jax.typeof(values).sharding.spec)
    if whole and jax.sharding.get_abstract_mesh().explicit_axes:
        return jax.sharding.reshard(values, jax.sharding.PartitionSpec())
    return values


def staged(value: Any) -> Any:
    """Host data in the precision that JAX will give it, ready for a compiled call."""
    if not isinstance(value, np.ndarray):
        return value
    dtype = jax.dtypes.canonicalize_dtype(value.dtype)
    if value.nbytes < _LARGE or jax.default_backend() != "cpu":
        return value.astype(dtype, copy=False)
    # JAX's own copy takes three times as long, in page faults.
    copy = aligned_zeros(value.shape, dtype)
    copy[...] = value
    return copy


def refuse_lossy_float32(values: Any, name: str) -> None:
    """Refuse host data whose variation would not survive JAX's cast to float32."""
    if jax.config.jax_enable_x64 or getattr(values, "dtype", None) == np.float32:  # type: ignore[attr-defined]
        return
    if sparse.issparse(values):
        values = sparse.csc_array(values)
        values = values[:, np.diff(values.indptr) == values.shape[0]].toarray()
    if not isinstance(values, np.ndarray):
        return
    sample = values[:: 1 + len(values) // 2000].reshape(-1, *values.shape[1:])
    with np.errstate(all="ignore"):
        spread = (sample - sample[0]).std(axis=0)
        lost = ((sample.astype(np.float32) - sample) ** 2).mean(axis=0) ** 0.5
    if ((spread > 0) & (lost > 1e-4 * spread)).any():
        raise ValueError(
            f"{name} has values that vary by too little, beside their size, for float32, "
            "and JAX's 64-bit mode is off. Subtract their mean first, or call "
            "jax.config.update('jax_enable_x64', True), or use an estimator."
        )


def as_matrix(X: Any) -> Matrix:
    if isinstance(X, Matrix):
        return X
    if sparse.issparse(X) or hasattr(X, "nse"):
        return Sparse.of(X)
    X = as_floats(X, "X")
    if X.ndim != 2:
        raise ValueError(
            f"X must have shape (rows, features), but has shape {X.shape}."
        )
    return for_trace(X)


class _Function(Loss):
    """A loss given as any callable."""

    function: Any

    def __call__(self, z: Array, y: Array) -> Array:
        return self.function(z, y)


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type) or not callable(loss):
        raise ValueError(f"loss must be like losses.Squared(), but is {loss!r}.")
    is_pytree = not jax.tree_util.all_leaves([loss])
    return _Function(loss if is_pytree else jax.tree_util.Partial(loss))


def as_penalty(penalty: Any, n_features: int) -> Penalty | None:
    if not (penalty is None or isinstance(penalty, Penalty)):
        raise ValueError(
            f"penalty must be None or a penalties.Penalty, like penalties.L1(0.1), "
            f"but is {penalty!r}."
        )
    if not isinstance(penalty, Separable):
        return penalty
    numbers = {k: as_floats(v, k) for k, v in vars(penalty).items() if v is not None}
    for name, value in numbers.items():
        if value.shape not in ((), (n_features,)):
            raise ValueError(
                f"The penalty's {name} must be a scalar or hold one value for each of "
                f"the {n_features} features, but has shape {value.shape}."
            )
    return penalty.replace(**numbers)


class Inputs(Frozen):
    """The arguments of a fit, checked and ready to pass through `jit`."""

    matrix: Matrix
    y: Array
    weight: Array
    offset: Array
    loss: Loss
    penalty: Penalty | None
    intercept_penalty: Array  # None where it is known to be zero
    fit_intercept: bool = static()

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        loss: Any,
        penalty: Any,
        sample_weight: Any,
        offset: Any,
        fit_intercept: bool,
        intercept_penalty: Any,
    ) -> "Inputs":
        matrix, y, loss = as_matrix(X), as_floats(y, "y"), as_loss(loss)
        n, p = matrix.shape
        if not n or not p:
            raise ValueError(
                f"X needs a row and a column, but has shape {matrix.shape}."
            )
        coupled = isinstance(loss, Multinomial)
        if y.shape[:1] != (n,) or y.ndim > 2 - coupled:
            raise ValueError(
                f"y must hold one {'label' if coupled else 'value or row'} for each of "
                f"the {n} rows of X, but has shape {y.shape}."
            )
        refuse_lossy_float32(X if matrix.array is None else matrix.array, "X")
        refuse_lossy_float32(y, "y")
        outputs = (n, loss.n_classes) if isinstance(loss, Multinomial) else y.shape
        weight = _per_row(sample_weight, "sample_weight", {(), (n,)})
        offset = _per_row(offset, "offset", {(), (n,), outputs})
        penalty = as_penalty(penalty, p)
        known = not is_traced(intercept_penalty)
        if penalty is None or not fit_intercept or (known and not intercept_penalty):
            intercept_penalty = None
        elif not isinstance(penalty, Separable):
            raise ValueError("intercept_penalty needs an L1, L2 or ElasticNet penalty.")
        inputs = cls(
            matrix,
            y,
            weight,
            offset,
            loss,
            penalty,
            intercept_penalty,
            bool(fit_intercept),
        )
        return jax.tree.map(staged, inputs)

    @property
    def dtype(self) -> Any:
        return jnp.result_type(self.matrix.dtype)

    def shares(self) -> Array:
        """The row weights, scaled to sum to one."""
        weight = 1.0 if self.weight is None else self.weight
        weight = jnp.full(len(self.y), weight, self.dtype)
        return jnp.where(weight >= 0, weight, jnp.nan) / weight.sum()

    def on_intercept(self) -> tuple[Array, Array]:
        """The intercept's L1 and L2 strengths: a multiple of the features' mean ones."""
        if self.intercept_penalty is None or not isinstance(self.penalty, Separable):
            return 0.0, 0.0
        l1, l2 = self.penalty.strengths()
        factor = self.intercept_penalty
        return 0.0 if l1 is None else factor * jnp.mean(l1), factor * jnp.mean(l2)

    def design(self) -> tuple[Design, Array]:
        """The design, centred if a free intercept allows it, and the shift."""
        matrix, shift = self.matrix, jnp.zeros(self.matrix.shape[1], self.dtype)
        if self.fit_intercept and self.intercept_penalty is None:
            matrix, shift = matrix.centred(self.shares())
        outputs = self.y.shape[1] if self.y.ndim == 2 else None
        if isinstance(self.loss, Multinomial):
            outputs = self.loss.n_classes
        return Design(matrix, self.fit_intercept, outputs), shift

    def problem(self, design: Design) -> Problem:
        dtype = self.dtype
        penalty = lay_out(self.penalty, design, jnp, dtype, self.on_intercept())
        loss = jax.tree.map(lambda a: jnp.asarray(a, dtype), self.loss)
        offset = self.offset
        if offset is not None:
            offset = (jnp.zeros(len(self.y), dtype) + offset.T).astype(dtype)
        y = self.y.T.astype(dtype)
        y = jnp.where(loss.admits(y) | (self.shares() == 0), y, jnp.nan)
        return Problem(design, y, self.shares(), loss, penalty, offset)


def _per_row(values: Any, name: str, shapes: set[tuple[int, ...]]) -> Array:
    if values is None:
        return None
    values = as_floats(values, name)
    if values.shape not in shapes:
        allowed = " or ".join(map(str, sorted(shapes)))
        raise ValueError(f"{name} must have shape {allowed}, not {values.shape}.")
    return values
