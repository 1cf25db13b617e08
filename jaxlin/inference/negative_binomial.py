"""The negative binomial likelihood at its fit."""

import functools
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.inference.covariance import invert
from jaxlin.inference.rows import Rows
from jaxlin.losses import NegativeBinomial


class CountRows(Rows):
    """With a dispersion that was given, or was fitted and came to rest at zero."""

    loss: NegativeBinomial

    @property
    def unknowns(self) -> int:
        return self.data.design.width + (self.model.dispersion is None)

    def log_likelihood(self, dispersion: float) -> float:
        return float(self.weight @ self.loss.log_likelihood(self.z, self.data.y[0]))

    def extras(self, covariance: Array) -> dict[str, Any]:
        return {"overdispersion": self.model.dispersion_}


class JointRows(CountRows):
    """The dispersion is one more unknown, the last. All the information is observed."""

    has_leverage = False

    def _slope_at(self, dispersion: float) -> Array:
        """Of each row's weighted loss, in the dispersion."""
        found, due = NegativeBinomial(dispersion).dispersion_score(
            self.z, self.data.y[0]
        )
        return self.weight * (due - found)

    def _differentiate(self) -> None:
        super()._differentiate()
        self._last = self._slope_at(self.loss.dispersion)

    @functools.cached_property
    def inverse(self) -> Array:
        a, mean = self.loss.dispersion, np.exp(self.z)
        own = self.basis.total(lambda *_: self.weight * self._observed, 1)
        cross = self.basis.gradient(-self.slope * mean / (1 + a * mean))
        step = 1e-5 * (a + 1 / mean.max())
        low, high = max(a - step, 0), a + step
        last = (self._slope_at(high) - self._slope_at(low)).sum() / (high - low)
        return invert(np.block([[own, cross[:, None]], [cross, last]]))

    @property
    def bread(self) -> Array:
        return self.inverse

    def gradient(self) -> Array:
        return np.append(super().gradient(), self._last.sum())

    def scores(self, rows: Array) -> Array:
        return np.vstack([super().scores(rows), self._last[rows]])

    def scatter(self, power: float = 0.0) -> Array:
        pull = self.each * self._last
        cross = self.basis.gradient(self.slope * pull)
        return np.block(
            [[super().scatter(), cross[:, None]], [cross, pull @ self._last]]
        )

    def extras(self, covariance: Array) -> dict[str, Any]:
        error = float(np.sqrt(covariance[-1, -1]))
        return super().extras(covariance) | {"overdispersion_std_error": error}
