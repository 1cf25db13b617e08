"""The objective as solvers see it."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlin.backend import Array, Frozen, fetch, kernel, namespace
from jaxlin.design import Design
from jaxlin.losses import Loss, Multinomial, Squared
from jaxlin.solvers.curvature import Curvature, curvature_type
from jaxlin.solvers.regulariser import Regulariser


class Local(NamedTuple):
    """The weighted loss at some predictions, and its derivatives in them."""

    value: Array
    slope: Array
    curvature: Curvature


class Problem(Frozen):
    """Minimise Σ weight·loss(design·θ + offset, y) + penalty(θ); weights sum to one.

    `summary` is a squared loss as a `Quadratic`, for problems that share one.
    `known` remembers sums over the weighted design, for problems that share those.
    """

    design: Design
    y: Array
    weight: Array
    loss: Loss
    penalty: Regulariser
    offset: Array = None
    summary: Any = None
    known: dict[str, Array] | None = None

    def moment(self, kind: Literal["gram", "squares"]) -> Array:
        """The design's weighted Gram matrix or its diagonal, for a single output."""
        known = {} if self.known is None else self.known
        if kind not in known:
            known[kind] = getattr(self.design.replace(outputs=None), kind)(self.weight)
        return known[kind]

    @property
    def least_squares(self) -> bool:
        return isinstance(self.loss, Squared) and not self.design.outputs

    def predict(self, theta: Array) -> Array:
        z = self.design.dot(theta)
        return z if self.offset is None else advance(z, 1.0, self.offset)

    def evaluate(self, z: Array) -> Local:
        value, slope, curvature = _evaluate(z, self.y, self.weight, self.loss)
        return Local(fetch(value), slope, curvature)

    def canonical(self, theta: Array) -> Array:
        """Softmax ignores what all classes share; remove that where it is free."""
        if not isinstance(self.loss, Multinomial):
            return theta
        design = self.design
        shared = np.arange(design.width) >= design.matrix.shape[1]
        theta = design.unflatten(theta)
        return (theta - (shared | self.penalty.smooth) * theta.mean(axis=0)).reshape(-1)

    def origin(self) -> Array:
        """Where a fit starts: no coefficients, and a good constant prediction."""
        design, l2 = self.design, self.penalty.l2
        xp = namespace(l2)
        theta = xp.zeros(l2.shape, l2.dtype)
        if design.intercept and not design.outputs:
            level = fetch(_level(self.y, self.weight, self.offset, self.loss))
            last = xp.arange(design.size) == design.size - 1
            theta = theta + last * level.astype(l2.dtype)
        return self.penalty.feasible(theta)


@kernel
def advance(z: Array, step: Array, move: Array) -> Array:
    return z + namespace(z).asarray(step, z.dtype) * move


@kernel
def _level(y: Array, weight: Array, offset: Array, loss: Loss) -> Array:
    level = loss.baseline((y @ weight)[..., None])
    return level if offset is None else level - (offset @ weight)[..., None]


@kernel
def _evaluate(z: Array, y: Array, weight: Array, loss: Loss) -> Local:
    xp = namespace(z)
    parts = [part.astype(z.dtype, copy=False) for part in loss.derivatives(z, y)]
    total = (parts[0] @ weight).sum()
    if xp is not np or not np.isfinite(total):
        # A row of zero weight must not count even where its loss overflows.
        parts = [xp.where(weight > 0, part, 0) for part in parts]
        total = (parts[0] @ weight).sum()
    return Local(total, parts[1] * weight, curvature_type(loss).of(parts[2], weight))
