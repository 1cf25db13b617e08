"""Cox's partial likelihood at its fit."""

import functools
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.inference.covariance import invert
from jaxlin.inference.rows import Rows
from jaxlin.linalg.scans import segment_sums
from jaxlin.problem.contrasts import AtRisk, score_residuals

_PANEL = 2**23  # entries in the columns that are dense at a time


class CoxRows(Rows):
    """Risk sets tie the rows together, so the sums take a few columns at a time."""

    has_leverage = False

    def _differentiate(self) -> None:
        self.sets: Any = self.loss.on(self.data.y[0], self.weight)
        value, slope, self._diagonal, self.shares = self.sets.weighted(
            self.z, self.weight
        )
        self.value, self.slope = float(value), slope[None]
        self.size = float(self.count @ self.sets.event)

    def expected(self, a: int, b: int) -> Array:
        return self._diagonal

    def _panels(self) -> list[slice]:
        height = max(1, _PANEL // len(self.z))
        return [slice(j, j + height) for j in range(0, len(self.names), height)]

    def _columns(self, panel: slice) -> Array:
        return self.basis.data.design.dot(self.basis.root.T[panel])

    @functools.cached_property
    def inverse(self) -> Array:
        times, design = (
            AtRisk(self._diagonal, self.shares).times,
            self.basis.data.design,
        )
        parts = [design.tdot(times(self._columns(panel))) for panel in self._panels()]
        return invert(np.vstack(parts) @ self.basis.root)

    @property
    def bread(self) -> Array:
        return self.inverse

    def clustered(self, codes: Array, factor: Any = 1.0) -> Array:
        def totals(panel: slice) -> Array:
            columns = self._columns(panel).T
            residuals = score_residuals(self.sets, self.z, self.weight, columns)
            return segment_sums(codes, factor + 0 * self.z, residuals, codes.max() + 1)

        total = np.empty_like(self.inverse)
        for k, first in enumerate(panels := self._panels()):
            own = totals(first)
            for second in panels[k:]:
                total[first, second] = own.T @ (
                    own if second is first else totals(second)
                )
                total[second, first] = total[first, second].T
        return total

    def scatter(self, power: float = 0.0) -> Array:
        return self.clustered(np.arange(len(self.z)), np.sqrt(self.each))

    def correction(self, groups: float) -> float:
        return 1.0  # as in statsmodels' PHReg

    def pearson(self) -> None:
        return None

    def log_likelihood(self, dispersion: float) -> float:
        return -float(self.weight @ self.sets.by_row(self.z, self.weight))

    def null_deviance(self) -> float:
        z = 0 * self.z if self.data.offset is None else self.data.offset
        return 2 * float(self.sets.weighted(z, self.weight)[0])

    def extras(self, covariance: Array) -> dict[str, Any]:
        return {"n_events": self.size}
