"""Cox's partial likelihood at its fit."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.inference.covariance import invert
from jaxlin.inference.rows import Rows
from jaxlin.linalg.scans import segment_sums
from jaxlin.problem.contrasts import AtRisk, score_residuals

_PANEL = 2**20  # entries in the columns that are dense at a time
_HELD = 2**26  # and in the groups' totals; those that do not fit are formed again


def _split(values: Array, size: int) -> list[Array]:
    return np.array_split(values, -(-len(values) // max(size, 1)))


class CoxRows(Rows):
    """Risk sets tie the rows together, so the sums take a few columns at a time."""

    has_leverage = False
    sets: Any

    def _differentiate(self) -> None:
        self.sets = self.loss.on(self.data.y[0], self.weight)
        value, slope, self._diagonal, self.shares = self.sets.weighted(
            self.z, self.weight
        )
        self.value, self.slope = float(value), slope[None]
        self.size = float(self.count @ self.sets.event)

    def expected(self, a: int, b: int) -> Array:
        return self._diagonal

    def _columns(self, which: Array) -> Iterator[Array]:
        """Those of the basis, shaped (a few, rows)."""
        for some in _split(which, _PANEL // len(self.z)):
            yield self.basis.data.design.dot(self.basis.root.T[some])

    @functools.cached_property
    def inverse(self) -> Array:
        times, design = (
            AtRisk(self._diagonal, self.shares).times,
            self.basis.data.design,
        )
        parts = [design.tdot(times(u)) for u in self._columns(np.arange(self.unknowns))]
        return invert(np.vstack(parts) @ self.basis.root)

    @property
    def bread(self) -> Array:
        return self.inverse

    def clustered(self, codes: Array, factor: Any = 1.0) -> Array:
        count, factor = codes.max() + 1, factor + 0 * self.z

        def totals(which: Array) -> Array:
            residuals = (
                score_residuals(self.sets, self.z, self.weight, u.T)
                for u in self._columns(which)
            )
            return np.hstack([segment_sums(codes, factor, r, count) for r in residuals])

        total = np.empty_like(self.inverse)
        panels = _split(np.arange(len(total)), _HELD // count)
        for k, first in enumerate(panels):
            own = totals(first)
            for second in panels[k:]:
                block = own.T @ (own if second is first else totals(second))
                total[np.ix_(first, second)], total[np.ix_(second, first)] = (
                    block,
                    block.T,
                )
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
