"""The covariance of an unpenalised fit, accurate however the columns are scaled."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array
from jaxlin.linalg.cholesky import checked_cholesky
from jaxlin.problem.data import Data
from jaxlin.problem.factor import accurate_root, factorise, spectrum

_FLAT = (
    "The loss is flat in some direction here, so a standard error is infinite. "
    "The data are all but separable, or are not those that the model was fitted to."
)
_WELL_CONDITIONED = 300  # the design's own Gram matrices then keep ten digits

#: Maps two outputs to that entry of every row's symmetric outputs × outputs matrix.
RowMatrices = Callable[[int, int], Array]


class Basis(NamedTuple):
    """Coordinates `design · root`, in which the weighted columns are orthonormal.

    Sums of products lose no digits there, and their matrices are safe to invert.
    """

    data: Data
    root: Array
    condition: float

    @classmethod
    def of(cls, given: Data, names: list[str], curvature: Array) -> "Basis":
        """Rows count by their `curvature`, so that a far one with none has no say."""
        data, zeros = given.replace(weight=curvature), np.zeros(given.design.width)
        if not data.total > 0:
            raise ValueError(_FLAT)
        factor = factorise(data, zeros)
        missing = len(names) - spectrum(data, factor)[0]
        if missing and spectrum(given, factorise(given, zeros))[0] == len(names):
            raise ValueError(_FLAT)
        if missing:
            raise ValueError(
                f"X is rank-deficient, so some coefficients are not identified. Drop "
                f"{missing} of these constant or dependent columns, and refit: "
                f"{_dependent(data, names, missing)}."
            )
        return cls(data, factor.root, factor.condition)

    def blocks(self, outputs: int = 1) -> Iterator[tuple[slice, Array]]:
        """A few rows at a time, shaped (unknowns, rows)."""
        for span in self.data.pieces(len(self.root) * outputs):
            yield span, self.coordinates(span)

    def _gram(self, weight: Array) -> Array:
        if self.condition > _WELL_CONDITIONED:
            return sum((u * weight[span]) @ u.T for span, u in self.blocks())
        # A design takes only non-negative weights.
        signs = [sign for sign in (1, -1) if (sign * weight > 0).any()] or [1]
        gram = sum(s * self.data.design.gram(np.maximum(s * weight, 0)) for s in signs)
        return self.root.T @ gram @ self.root

    def total(self, matrices: RowMatrices, outputs: int) -> Array:
        """The sum over rows of their matrix ⊗ u·uᵀ, for the row's coordinates u."""
        width = len(self.root)
        total = np.empty((outputs, width, outputs, width))
        for a, b in itertools.combinations_with_replacement(range(outputs), 2):
            total[a, :, b] = total[b, :, a] = self._gram(matrices(a, b))
        return total.reshape(outputs * width, -1)

    def gradient(self, slope: Array) -> Array:
        return (self.data.design.tdot(slope) @ self.root).ravel()

    def coordinates(self, rows: Any) -> Array:
        """Shaped (unknowns, rows)."""
        return self.data.design.rows(rows).dot(self.root.T)

    def to_model_units(self, outputs: int) -> Array:
        """The map to each output's intercept and then its coefficients."""
        coef, intercept = self.data.design.model(self.root.T, self.data.shift)
        back = np.vstack([intercept, coef.T]) if self.data.intercept else coef.T
        return np.kron(np.eye(outputs), back)


def _dependent(data: Data, names: list[str], count: int) -> str:
    root = accurate_root(data)
    norm = np.linalg.norm(root, axis=0)
    null = np.linalg.svd(root / (norm + (norm == 0)))[2][-count:, : len(names)]
    found = [names[j] for j in np.flatnonzero(np.linalg.norm(null, axis=0) > 1e-3)]
    return ", ".join(found[:12] + ["..."] * (len(found) > 12))


def invert(information: Array) -> Array:
    factor = checked_cholesky(information, np.zeros(len(information)))
    if not (factor.condition < 1e6 and (information.diagonal() > 0).all()):
        raise ValueError(_FLAT)
    root = factor.root
    return root @ root.T


def without_leverage(
    basis: Basis, slope: Array, curvature: RowMatrices, inverse: Array, power: float
) -> Array:
    """Each row's slope times (1 − leverage)^−power, undoing its own pull on the fit.

    With several outputs a row's leverage is a small matrix, curvature · spread.
    """
    outputs, width = len(slope), len(basis.root)
    inverse = inverse.reshape(outputs, width, outputs, width)
    curvatures = np.array(
        [[curvature(a, b) for a in range(outputs)] for b in range(outputs)]
    ).T
    adjusted = np.empty_like(slope)
    for span, u in basis.blocks(outputs**2):
        spread = np.einsum("aibr,ir->rab", np.tensordot(inverse, u, 1), u)
        spread[~u.any(axis=0)] = 1e-300 * np.eye(outputs)  # a row of zeros has none
        half = np.linalg.cholesky(spread).mT
        leverage, turn = np.linalg.eigh(half @ curvatures[span] @ half.mT)
        if leverage.max() > 1 - 1e-8:
            raise ValueError(
                f"Row {span.start + leverage[:, -1].argmax()} alone decides a coefficient "
                "(its leverage is 1), so HC2 and HC3 are undefined. Use errors='HC1'."
            )
        own = turn.mT @ half @ slope.T[span, :, None]
        own = turn @ (own / (1 - leverage[..., None]) ** power)
        adjusted[:, span] = np.linalg.solve(half, own)[..., 0].T
    return adjusted
