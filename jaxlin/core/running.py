"""Streaming least squares as a pytree."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import lapack

from jaxlin.backend import Array, Frozen, namespace, promoting, ratio, static
from jaxlin.batching import batched_on_cpu
from jaxlin.core.arrays import as_floats, refuse_lossy_float32, staged
from jaxlin.core.island import on_island
from jaxlin.core.solution import Solution, linear
from jaxlin.core.solve import solve
from jaxlin.linalg.traced_qr import qr
from jaxlin.penalties import Penalty
from jaxlin.problem.hessian import require_memory


class Running(Frozen):
    """All that least squares needs of the rows so far, in a fixed size that `scan` can carry.

    Begin with `Running.empty(n_features, n_outputs=None, *, fit_intercept=True)`. Then
    `add(X, y, sample_weight=None)` returns one with more rows, and `solve(penalty=None)`
    the `Solution` that `jaxlin.solve` gives for them all. First derivatives go through both.
    """

    factor: Array  # R of the weighted table [1, X − shift, y − shift]
    shift: Array
    updates: Array
    n_outputs: int | None = static()
    fit_intercept: bool = static()

    @classmethod
    def empty(
        cls,
        n_features: int,
        n_outputs: int | None = None,
        *,
        fit_intercept: bool = True,
    ) -> Self:
        if n_features < 1 or (n_outputs is not None and n_outputs < 1):
            raise ValueError(
                f"Running needs a feature and an output, not {n_features} and {n_outputs}."
            )
        width = 1 + n_features + (n_outputs or 1)
        require_memory(width, "Running")
        zeros = jnp.zeros((width, width)), jnp.zeros(width), jnp.zeros((), "int32")
        return cls(*zeros, n_outputs, bool(fit_intercept))

    @property
    def n_features(self) -> int:
        return self.shift.shape[-1] - 1 - (self.n_outputs or 1)

    def add(self, X: Any, y: Any, sample_weight: Any = None) -> "Running":
        X, y = as_floats(X, "X"), as_floats(y, "y")
        weight = as_floats(
            1.0 if sample_weight is None else sample_weight, "sample_weight"
        )
        rows, outputs = X.shape[:1], () if self.n_outputs is None else (self.n_outputs,)
        wanted = (*rows, self.n_features), (*rows, *outputs)
        if (X.shape, y.shape) != wanted or weight.shape not in ((), rows):
            raise ValueError(
                f"X, y and sample_weight must have the shapes {wanted[0]}, {wanted[1]} and "
                f"{rows}, but have {X.shape}, {y.shape} and {weight.shape}."
            )
        refuse_lossy_float32(X, "X")
        refuse_lossy_float32(y, "y")
        return (
            on_island(_added, *jax.tree.map(staged, (self, X, y, weight)))
            if len(X)
            else self
        )

    def solve(self, penalty: Penalty | None = None) -> Solution:
        X, y, centre, level = on_island(_as_rows, jax.tree.map(staged, self))
        fit = solve(X, y, penalty=penalty, fit_intercept=False)
        with promoting():
            return fit.replace(intercept=level - linear(centre, fit.coef, 0))

    def _table(self, X: Array, y: Array) -> Array:
        """Some rows of [1, X − shift, y − shift]."""
        xp = namespace(X, self.shift)
        table = xp.column_stack([xp.ones(len(X)), X, y])
        table -= self.shift
        return table

    def _absorbing(self, rows: Array) -> Self:
        """With these rows of the weighted table, which the host overwrites."""
        if namespace(self.factor, rows) is np:
            block = min(16, len(self.factor))
            factor = lapack.dtpqrt(0, block, self.factor, rows, overwrite_b=True)[0]
        else:
            factor = _triangle(jnp.concatenate([self.factor, rows]))
        factor = factor.astype(self.factor.dtype, copy=False)
        return self.replace(factor=factor, updates=self.updates + 1)

    def _about_means(self) -> tuple[Array, Array, Array]:
        """The factor of the centred X and y, their means less the shift, and the weight."""
        factor = self.factor.astype(float, copy=False)
        ones, rows = factor[:, 0], factor[:, 1:]
        mean = ones @ rows / (ones @ ones)
        return rows - ones[:, None] * mean, mean, ones @ ones


def _added(running: Running, X: Array, y: Array, weight: Array) -> Running:
    weight = jnp.full(len(X), weight, float)
    X, y = (jnp.where(weight == 0, 0, a.T).T for a in (X, y))
    if running.fit_intercept:  # the first rows with any weight set the shift
        mean = ratio(weight @ jnp.column_stack([0 * weight, X, y]), weight.sum())
        mean = lax.stop_gradient(mean).astype(running.shift.dtype)
        running = running.replace(
            shift=jnp.where(running.factor[0, 0] == 0, mean, running.shift)
        )
    root = (weight != 0) * jnp.sqrt(weight + (weight == 0))
    return running._absorbing(root[:, None] * running._table(X, y))


@jax.custom_jvp
def _triangle(rows: Array) -> Array:
    return qr(rows)[1]


@_triangle.defjvp
def _triangle_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Only RᵀR matters, so the tangent need not be triangular, and exists at any rank.
    q, r = qr(primals[0])
    return r, q.T @ tangents[0]


def _as_rows(running: Running) -> tuple[Array, ...]:
    """A few rows with the same optimal coefficients, and the means of X and y."""
    p, dtype = running.n_features, running.factor.dtype
    rows, mean, total = running._about_means()
    whole = running.factor[:, 1:].astype(float)
    lengths = jnp.sqrt((lax.stop_gradient(whole)[:, :p] ** 2).sum(axis=0))
    if not running.fit_intercept:
        rows, mean = whole, 0 * mean
    # Each update leaves rounding errors, which must not count towards the rank.
    unit = jnp.nan_to_num(lax.stop_gradient(rows)[:, :p] / lengths, posinf=0, neginf=0)
    turn, singular, _ = batched_on_cpu(jnp.linalg.svd)(unit)
    noise = jnp.finfo(dtype).eps * jnp.sqrt(4.0 * running.updates + 4 * p)
    real = jnp.pad(singular > noise, (0, len(rows) - p))[:, None]
    rows = turn.T @ rows * jnp.sqrt(len(rows) / total)
    X = rows[:, :p] - lax.stop_gradient(~real * rows[:, :p])
    mean, targets = (
        mean + running.shift[1:],
        p if running.n_outputs is None else slice(p, None),
    )
    return tuple(
        a.astype(dtype) for a in (X, rows[:, targets], mean[:p], mean[targets])
    )
