"""Losses of class labels."""

import numpy as np

from jaxlin.backend import Array, clip, namespace, promoting, static
from jaxlin.losses.base import STEEP, Derivatives, Kinks, Loss, PiecewiseLinear


class _OfMargin(Loss):
    of_labels = True

    def admits(self, y: Array) -> Array:
        return (y == 0) | (y == 1)


class Hinge(PiecewiseLinear, _OfMargin):
    """max(0, 1 − m), where the margin m is z for label 1 and −z for label 0."""

    def kinks(self, y: Array) -> Kinks:
        return [(2 * y - 1, -y, 1 - y)]


class Perceptron(PiecewiseLinear, _OfMargin):
    """max(0, −m), for the margin m."""

    def kinks(self, y: Array) -> Kinks:
        return [(0 * y, -y, 1 - y)]


class SquaredHinge(_OfMargin):
    """max(0, 1 − m)², where the margin m is z for label 1 and −z for label 0."""

    kink_width = 0.5

    def kinks(self, y: Array) -> Kinks:
        return [(2 * y - 1, -STEEP * y, STEEP * (1 - y))]

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        sign = 2 * y - 1
        short = 1 - sign * z
        active = (short > 0).astype(z.dtype)
        short = short * active
        return short * short, -2 * sign * short, 2 * active


class ModifiedHuber(_OfMargin):
    """max(0, 1 − m)² for margins m ≥ −1, and −4m below."""

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        sign = 2 * y - 1
        short = 1 - sign * z
        held = clip(short, 0.0, 2.0)
        curvature = 2 * (held == short).astype(z.dtype)
        return held * (2 * short - held), -2 * sign * held, curvature


class Logistic(Loss):
    """log(1 + exp(z)) − y·z."""

    has_flats = False
    of_labels = True

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp = namespace(z, y)
        # Working with the smaller probability keeps its digits when it is tiny.
        positive = (z >= 0).astype(z.dtype)
        sign = 2 * positive - 1
        odds = xp.exp(-sign * z)
        larger = 1 / (1 + odds)
        smaller = odds * larger
        miss = positive - y
        return xp.log1p(odds) + miss * z, miss - sign * smaller, smaller * larger

    def admits(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def wrong_way(self, move: Array, y: Array) -> Array:
        xp = namespace(move, y)
        return xp.where(y == 0, move, xp.where(y == 1, -move, abs(move)))


class Multinomial(Loss):
    """Softmax cross-entropy. `z` has the classes along its last axis.

    `y` holds labels, or is shaped like `z` and holds probabilities.

    The solvers' methods take the classes along the first axis, where sums over them
    are fast, and `derivatives` gives the probabilities in place of the curvature.
    """

    n_classes: int = static()
    has_flats = False
    of_labels = True

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    def __call__(self, z: Array, y: Array) -> Array:
        xp = namespace(z, y)
        z, y = xp.moveaxis(xp.asarray(z), -1, 0), xp.asarray(y)
        with promoting():
            if y.ndim < z.ndim:
                return self.derivatives(z, y)[0]
            return SoftLabels(self.n_classes).derivatives(z, xp.moveaxis(y, -1, 0))[0]

    def admits(self, y: Array) -> Array:
        return self._is_label(y).any(axis=0)

    def _is_label(self, y: Array) -> Array:
        return np.arange(self.n_classes, dtype="int32").reshape(-1, *[1] * y.ndim) == y

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp = namespace(z, y)
        label = self._is_label(y).astype(z.dtype)
        z = z - z.max(axis=0)
        odds = xp.exp(z)
        own = (z * label).sum(axis=0)
        # Summing the other classes keeps the digits of a probability close to one.
        others = odds - odds * label
        rest = others.sum(axis=0)
        share = 1 / (rest + xp.exp(own))
        value = xp.log1p(rest + xp.expm1(own)) - own
        return value, (others - label * rest) * share, odds * share

    def wrong_way(self, move: Array, y: Array) -> Array:
        return move - (move * self._is_label(y)).sum(axis=0)

    def tails(self, y: Array) -> Array:
        return ~self._is_label(y)


class SoftLabels(Multinomial):
    """`Multinomial` as solvers see it, where y holds probabilities."""

    def admits(self, y: Array) -> Array:
        return (y >= 0) & (abs(y.sum(axis=0) - 1) < 1e-2)  # bfloat16 is that coarse

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp, top = namespace(z, y), self._is_label(z.argmax(axis=0))
        y, z = y / y.sum(axis=0), z - (z * top).sum(axis=0)
        odds = xp.exp(z)
        rest = (odds * ~top).sum(axis=0)
        slope = odds / (1 + rest) - y
        # The likeliest class's slope has its digits in the others'.
        slope = xp.where(top, -(slope * ~top).sum(axis=0), slope)
        return xp.log1p(rest) - (z * y).sum(axis=0), slope, odds / (1 + rest)

    def wrong_way(self, move: Array, y: Array) -> Array:
        return move - namespace(move, y).where(y > 0, move, np.inf).min(axis=0)

    def tails(self, y: Array) -> Array:
        return y == 0
