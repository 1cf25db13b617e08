"""The columns' weighted means and variances."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, namespace
from jaxlin.design import Matrix


class Spread(NamedTuple):
    total: float  # of the weights
    mean: Array
    variance: Array

    @classmethod
    def of(cls, matrix: Matrix, shares: Array, total: float) -> "Spread":
        """From sums about a shift near the mean, at which a constant column is zero."""
        matrix, shift = matrix.centred(shares)
        rest = matrix.tdot(shares)
        variance = matrix.squares(shares) - rest**2
        return cls(total, shift + rest, namespace(variance).maximum(variance, 0))

    def pooled(self, new: "Spread") -> "Spread":
        total, gap = self.total + new.total, new.mean - self.mean
        share = new.total / total
        within = (1 - share) * self.variance + share * new.variance
        return Spread(
            total, self.mean + share * gap, within + share * (1 - share) * gap**2
        )

    def deviations(self) -> Array:
        """The standard deviations, with 1 where a column varies by rounding at most."""
        xp = namespace(self.variance)
        mean = self.mean if xp is np else jax.lax.stop_gradient(self.mean)
        constant = self.variance <= (np.finfo(float).eps * mean) ** 2
        return xp.sqrt(xp.where(constant, 1, self.variance))
