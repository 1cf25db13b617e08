"""What a storage format must provide, and the design that solvers see on top of it."""

import functools
from typing import Any, Protocol, Self

import jax
import numpy as np

from jaxlin.backend import (
    Array,
    Frozen,
    Namespace,
    fetch,
    kernel,
    namespace,
    static,
)
from jaxlin.design.resident import Resident
from jaxlin.design.sampling import draw_rows


class Matrix(Protocol):
    """A matrix A = X − shift, however X is stored and wherever it lives.

    Vectors run along the last axis, so a leading axis holds a batch of them. Results
    of row size stay where X lives; those of feature size come back to the solver.
    """

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> Any:
        """The precision of the products."""

    @property
    def entries(self) -> int:
        """How many numbers one product reads."""

    def centred(self, weight: Array) -> tuple[Self, Array]:
        """The matrix less a shift near its weighted column means, and that shift.

        A constant column must become exactly zero.
        """

    def dot(self, w: Array) -> Array:
        """A·w."""

    def tdot(self, r: Array) -> Array:
        """Aᵀ·r."""

    def squares(self, weight: Array) -> Array:
        """The diagonal of Aᵀ·diag(weight)·A."""

    def gram(self, weight: Array, ones: bool, extra: Array = None) -> Array:
        """Bᵀ·diag(weight)·B, where B is A, then a column of ones, then `extra.T`."""

    def rows(self, index: Array) -> "Matrix":
        """The rows at `index`, an integer array or a slice."""

    def columns(self, index: Array) -> "Matrix": ...


class Design(Frozen):
    """The map from the unknowns θ to linear predictions.

    θ holds the coefficients and then the intercept, if there is one. With several
    coupled `outputs` it holds one such run for each, and predictions have the shape
    (outputs, rows).
    """

    matrix: Matrix
    intercept: bool = static()
    outputs: int | None = static(default=None)
    #: What centring took from each column, to which the data's rounding is proportional.
    offsets: Array = None

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0]

    @property
    def width(self) -> int:
        """The number of unknowns of one output."""
        return self.matrix.shape[1] + self.intercept

    @property
    def size(self) -> int:
        return self.width * (self.outputs or 1)

    @property
    def eps(self) -> float:
        return _eps(self.matrix.dtype)

    @property
    def by_blocks(self) -> Any:
        """The storage's way to do several products in one pass, if it has one."""
        return getattr(self.matrix, "by_blocks", None)

    def unflatten(self, theta: Array) -> Array:
        return theta.reshape(self.outputs, -1) if self.outputs else theta

    def dot(self, theta: Array) -> Array:
        theta = self.unflatten(theta)
        if not self.intercept:
            return self.matrix.dot(theta)
        return _plus(self.matrix.dot(theta[..., :-1]), theta[..., -1:])

    def tdot(self, r: Array) -> Array:
        return fetch(_tdot(r, self))

    def squares(self, weight: Array) -> Array:
        return self._with_intercept(self.matrix.squares(weight), weight)

    def _with_intercept(self, sums: Array, rows: Array) -> Array:
        if self.intercept:
            sums = namespace(sums).concatenate([sums, fetch(_total(rows))], axis=-1)
        return sums.reshape(-1) if self.outputs else sums

    def unknowns(self, coef: Array, intercept: Array, shift: Array) -> Array:
        """θ for a model of the data as it was before `shift` was subtracted."""
        xp = namespace(coef, intercept, shift)
        if self.intercept:
            coef = xp.concatenate(
                [coef, (intercept + coef @ shift)[..., None]], axis=-1
            )
        return coef.reshape(-1) if self.outputs else coef

    def model(self, theta: Array, shift: Array) -> tuple[Array, Array]:
        """The inverse of `unknowns`: coefficients along the last axis, and intercept."""
        theta = self.unflatten(theta)
        if not self.intercept:
            return theta, namespace(theta).zeros(theta.shape[:-1], theta.dtype)
        return theta[..., :-1], theta[..., -1] - theta[..., :-1] @ shift

    def gram(self, weight: Array) -> Array:
        return self.matrix.gram(weight, self.intercept)

    def rows(self, index: Array) -> Self:
        return self.replace(matrix=self.matrix.rows(index))

    def gathered(self, index: Array) -> Self:
        """A few rows, in the form that is quickest to read many times."""
        gather = getattr(self.matrix, "gathered", self.matrix.rows)
        return self.replace(matrix=gather(index))

    def columns(self, index: Array) -> Self:
        offsets = None if self.offsets is None else self.offsets[index]
        return self.replace(matrix=self.matrix.columns(index), offsets=offsets)

    def offset_of_unknowns(self) -> Array:
        run = np.zeros(self.width)
        if self.offsets is not None:
            run[: len(self.offsets)] = self.offsets
        return np.tile(run, self.outputs) if self.outputs else run

    def sample(self, weight: Array, size: int) -> tuple[Self, Array]:
        """Some rows, and weights with which their sums estimate those of all the rows."""
        if isinstance(self.matrix, Resident):
            matrix, share = self.matrix.sample(weight, size)
            return self.replace(matrix=matrix), share
        index = draw_rows(weight, self.n_rows, size)
        return self.rows(index), weight.sum() / size

    def active(self, weight: Array) -> tuple[Self, Array]:
        """The design and weights without rows of zero weight, where that saves time."""
        if type(weight) is not np.ndarray:
            return self, weight
        (index,) = (weight > 0).nonzero()
        if 2 * len(index) > len(weight):
            return self, weight
        index = index if len(index) else np.zeros(1, int)
        return self.rows(index), weight[index]

    def namespace(self) -> Namespace:
        """Where the solver's own work runs: under the trace, or else on the host."""
        leaves = jax.tree.leaves(self.matrix)
        return namespace(*(a for a in leaves if isinstance(a, jax.core.Tracer)))


@functools.cache
def _eps(dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


@kernel
def _tdot(r: Array, design: Design) -> Array:
    return design._with_intercept(design.matrix.tdot(r), r)


@kernel
def _plus(z: Array, intercept: Array) -> Array:
    return z + intercept.astype(z.dtype)


@kernel
def _total(r: Array) -> Array:
    return r.sum(axis=-1, keepdims=True)
