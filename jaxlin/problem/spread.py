"""The columns' weighted means and variances, and centres that far values do not move."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, namespace
from jaxlin.design import EVERY, Matrix

_FAR = 1e6  # a mean's distance from the ordinary values, in their spacings
_UNSEEN = 1e3  # the spacing that is assumed where a sample shows none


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


def among_ordinary(sample: Matrix, mean: Array) -> Array:
    """`mean`, with the sample's median where the mean is far from all of the sample."""
    present = sample.present_columns()
    if present is not EVERY:
        present = np.union1d(present, np.flatnonzero(abs(mean) > _FAR * _UNSEEN))
    rows = sample.piece(EVERY, present)
    near, away = abs(rows[1:6] - rows[:-1][:5]), abs(rows[1:6] - mean[present])
    suspect = (0.1 * _FAR * near < away).any(axis=0)
    if not suspect.any():
        return mean
    rows, columns = (
        np.sort(rows[:, suspect], axis=0),
        np.arange(len(mean))[present][suspect],
    )
    middle, gaps = rows[len(rows) // 2], rows[1:] - rows[:-1]
    # The sample may show no spread, as in a column of mostly zeros.
    spread = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    far = _FAR * np.minimum(spread, _UNSEEN + abs(middle)) < abs(middle - mean[columns])
    if not far.any():
        return mean
    shift = mean.copy()
    shift[columns[far]] = middle[far]
    return shift
