"""The negative binomial, in forms that stay exact as its dispersion falls to zero."""

from numbers import Real

import jax.scipy.special
import numpy as np
import scipy.special

from jaxlin.backend import Array, clip, namespace
from jaxlin.losses.base import Derivatives
from jaxlin.losses.deviances import LogLink

#: Stirling's series: log Γ(1/b) exceeds its leading terms by Σ coefficient·b^(2k + 1).
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188])


class NegativeBinomial(LogLink):
    """Half the negative binomial deviance of the mean exp(z), for y ≥ 0.

    The variance is mean + dispersion·mean², so a dispersion of zero gives `Poisson`.
    """

    dispersion: Array = 1.0

    def __post_init__(self) -> None:
        if (
            isinstance(self.dispersion, Real)
            and not 0 <= float(self.dispersion) < np.inf
        ):
            raise ValueError(
                f"dispersion must be finite and not negative, but is {self.dispersion}."
            )

    def admits(self, y: Array) -> Array:
        return (y >= 0) & (self.is_open or self.dispersion >= 0)

    @property
    def is_open(self) -> bool:
        return self.dispersion is None

    def _residual(self, z: Array, y: Array) -> tuple[Array, ...]:
        """The mean; how far z is past where the loss is linear to rounding; the residual
        over the factor on the variance; and (u − log(1 + u))/u² for u = dispersion·that.
        """
        xp, a = namespace(z, y, self.dispersion), self.dispersion
        far = 0.4 * np.log(np.finfo(z.dtype).max).item()
        held = clip(z, -far, far)
        mean = xp.exp(held)
        residual = (y - mean) / (1 + a * mean)
        near = abs(a * residual) < 0.03
        small, u = xp.where(near, a * residual, 0), xp.where(near, 1, a * residual)
        series = _polynomial(1 / np.arange(2, 11), -small)
        log = _log_ratio(1 + a * y, 1 + a * mean, u)
        return mean, z - held, residual, xp.where(near, series, (u - log) / u / u), log

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp, a = namespace(z, y, self.dispersion), self.dispersion
        mean, beyond, residual, bent, log = self._residual(z, y)
        some, factor, u = y + (y == 0), 1 + a * mean, a * residual
        below = mean * (1 + a * some)
        gain = y * _log_ratio(some * factor, below, (some - mean) / below)
        cost = xp.where(abs(u) < 0.5, residual * (1 - u * bent), log / (a + (a == 0)))
        curvature = mean / factor * (1 + a * y) / factor
        return gain - cost - residual * beyond, -residual, curvature * (beyond == 0)

    def log_likelihood(self, z: Array, y: Array) -> Array:
        """Each row's, with all its constants."""
        xp, a = namespace(z, y, self.dispersion), self.dispersion
        poisson = y * (xp.log(y + (y == 0)) - 1) - _special(xp).gammaln(y + 1)
        wider = _stirling(a / (1 + a * y)) - _stirling(a) - xp.log1p(a * y) / 2
        return poisson + wider - self.derivatives(z, y)[0]

    def dispersion_score(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The log-likelihood's derivative in the dispersion is the first less the second.

        They are like each row's squared residual, and the variance that it should have.
        """
        a, (_, _, residual, bent, _) = self.dispersion, self._residual(z, y)
        part = 1 / (1 + a * y)
        due = y * part / 2 + _stirling(a, True) - part**2 * _stirling(a * part, True)
        return residual * bent * residual, due


def _special(xp: object) -> Array:
    return scipy.special if xp is np else jax.scipy.special


def _polynomial(coefficients: Array, x: Array) -> Array:
    total = 0 * x
    for coefficient in coefficients[::-1].tolist():
        total = total * x + coefficient
    return total


def _log_ratio(top: Array, bottom: Array, excess: Array) -> Array:
    """log(top / bottom), where that ratio is one more than `excess`."""
    xp, near = namespace(excess), abs(excess) < 0.5
    return xp.where(near, xp.log1p(xp.where(near, excess, 0)), xp.log(top / bottom))


def _stirling(b: Array, slope: bool = False) -> Array:
    """What log Γ(1/b) has beyond Stirling's formula, or the derivative of that in b."""
    xp = namespace(b)
    small, x = xp.minimum(b, 0.2), 1 / xp.maximum(b, 0.05)
    if slope:
        series = _polynomial(_STIRLING * np.arange(1, 10, 2), small**2)
        direct = x * x * (xp.log(x) - _special(xp).digamma(x)) - x / 2
    else:
        series = small * _polynomial(_STIRLING, small**2)
        direct = (
            _special(xp).gammaln(x) - x * (xp.log(x) - 1) + xp.log(x / 2 / np.pi) / 2
        )
    return xp.where(b < 0.15, series, direct)
