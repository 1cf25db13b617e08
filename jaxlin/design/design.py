"""The design that solvers see: a matrix and the intercept, for one output or several."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, Frozen, Namespace, fetch, kernel, namespace, static
from jaxlin.design.matrix import Matrix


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
        return self.matrix.eps

    @property
    def by_blocks(self) -> Any:
        """The storage's way to do several products in one pass, if it has one."""
        return self.matrix.by_blocks if self.matrix.blocked else None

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
        return self.replace(matrix=self.matrix.gathered(index))

    def columns(self, index: Array) -> Self:
        offsets = None if self.offsets is None else self.offsets[index]
        return self.replace(matrix=self.matrix.columns(index), offsets=offsets)

    def offset_of_unknowns(self) -> Array:
        if self.offsets is None:
            return np.zeros(self.size)
        xp = namespace(self.offsets)
        run = xp.concatenate([self.offsets, xp.zeros(int(self.intercept))])
        return xp.tile(run, self.outputs) if self.outputs else run

    def sample(self, weight: Array, size: int) -> tuple[Self, Array]:
        """Some rows, and weights with which their sums estimate those of all the rows."""
        matrix, share = self.matrix.sample(weight, size)
        return self.replace(matrix=matrix), share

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
        return jnp if self.matrix.traced else np


@kernel
def _tdot(r: Array, design: Design) -> Array:
    return design._with_intercept(design.matrix.tdot(r), r)


@kernel
def _plus(z: Array, intercept: Array) -> Array:
    return z + intercept.astype(z.dtype)


@kernel
def _total(r: Array) -> Array:
    return r.sum(axis=-1, keepdims=True)
