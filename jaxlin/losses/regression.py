"""Losses of a real target, which are functions of the residual r = y − z."""

from jaxlin.backend import Array, clip, namespace
from jaxlin.losses.base import STEEP, Derivatives, Kinks, OfResidual, PiecewiseLinear


class Squared(OfResidual):
    """½r², where r = y − z."""

    has_flats = False

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        slope = z - y
        return 0.5 * slope * slope, slope, namespace(slope).ones_like(slope)


class Huber(OfResidual):
    """½r² for |r| ≤ delta, and linear beyond."""

    delta: Array = 1.0
    kink_width = 1.0

    def kinks(self, y: Array) -> Kinks:
        return [(y, -self.delta, self.delta)]

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        error = z - y
        slope = clip(error, -self.delta, self.delta)
        return slope * (error - 0.5 * slope), slope, (slope == error).astype(z.dtype)


class SquaredEpsilonInsensitive(OfResidual):
    """max(0, |r| − epsilon)²."""

    epsilon: Array = 0.1
    kink_width = 0.5

    def kinks(self, y: Array) -> Kinks:
        return [(y - self.epsilon, -STEEP, 0.0), (y + self.epsilon, 0.0, STEEP)]

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        error = z - y
        outside = (abs(error) >= self.epsilon).astype(z.dtype)
        excess = outside * (error - self.epsilon * namespace(error).sign(error))
        return excess * excess, 2 * excess, 2 * outside


class EpsilonInsensitive(PiecewiseLinear, OfResidual):
    """max(0, |r| − epsilon)."""

    epsilon: Array = 0.1

    def kinks(self, y: Array) -> Kinks:
        return [(y - self.epsilon, -1.0, 0.0), (y + self.epsilon, 0.0, 1.0)]


class Quantile(PiecewiseLinear, OfResidual):
    """The pinball loss: q·r for r ≥ 0, and (q − 1)·r below."""

    q: Array = 0.5

    def kinks(self, y: Array) -> Kinks:
        return [(y, -self.q, 1 - self.q)]
