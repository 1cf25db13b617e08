"""Losses: `loss(z, y)` is one value per row, for linear predictions `z`.

Class labels are 0/1; for `Multinomial`, 0..K-1 or a row of probabilities.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, Frozen, clip, namespace, promoting, static

__all__ = [
    "EpsilonInsensitive",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "ModifiedHuber",
    "Multinomial",
    "Perceptron",
    "Poisson",
    "Quantile",
    "Squared",
    "SquaredEpsilonInsensitive",
    "SquaredHinge",
    "Tweedie",
]

Derivatives = tuple[Array, Array, Array]
Kinks = list[tuple[Array, Array, Array]]

_STEEP = 1e150  # stands for a slope without limit


class Loss(Frozen):
    """Base of all losses. A smooth loss needs only its fields and `__call__`.

    Subclasses are frozen dataclasses and pytrees, so their fields can be traced.
    """

    #: The curvature can vanish on many rows, so that Newton's method needs damping.
    has_flats: ClassVar[bool] = True
    #: The targets are labels, so that a constant prediction has a loss near one.
    of_labels: ClassVar[bool] = False
    #: For a loss that lists its `kinks`, the width over which they are rounded.
    kink_width: ClassVar[float | None] = None

    def __call__(self, z: Array, y: Array) -> Array:
        """The loss of each row."""
        with promoting():
            return self.derivatives(
                namespace(z, y, *vars(self).values()).asarray(z), y
            )[0]

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        """Each row's value and its first and second derivatives in `z`."""
        if type(self).__call__ is Loss.__call__:
            raise TypeError(f"{type(self).__name__} must define __call__(z, y).")
        ones = jnp.ones_like(z)
        (value, slope), (_, curvature) = jax.jvp(
            lambda z: jax.jvp(lambda z: self(z, y), (z,), (ones,)), (z,), (ones,)
        )
        return value, slope, curvature

    @property
    def n_outputs(self) -> int | None:
        """How many predictions a row has, if its loss depends on them together."""
        return None

    def admits(self, y: Array) -> Array:
        """Which targets lie in the loss's domain."""
        return y == y

    def baseline(self, mean: Array) -> Array:
        """A good constant prediction for targets with this mean."""
        return 0 * mean

    def level(self, y: Array, weight: Array, offset: Array) -> Array:
        """A good intercept for these rows, whose weights sum to one."""
        level = self.baseline((y @ weight)[..., None])
        return level if offset is None else level - (offset @ weight)[..., None]

    def kinks(self, y: Array) -> Kinks:
        """The (at, left, right) of terms that sum to the loss.

        A term is the largest u·(z − at) − ½·kink_width·u², for u from left to right.
        """
        raise NotImplementedError

    def wrong_way(self, move: Array, y: Array) -> Array:
        """How far each `move` goes uphill in the end; negative where it falls for ever.

        None for a loss that always attains its minimum.
        """
        return None

    @property
    def is_users(self) -> bool:
        """If so, its values may be negative, as a log-likelihood's are."""
        return type(self).__module__ != __name__

    @property
    def has_tails(self) -> bool:
        return type(self).wrong_way is not Loss.wrong_way

    @property
    def convex(self) -> bool:
        """Asked only outside a trace."""
        return True

    @property
    def has_edge(self) -> bool:
        return False

    def edge(self, y: Array) -> Array:
        """Which rows have a convex loss that falls right up to the edge of its domain."""
        return y != y

    def tails(self, y: Array) -> Array:
        """Which predictions can lower their loss for ever."""
        ones = 1 + 0 * y
        return (self.wrong_way(ones, y) < 0) | (self.wrong_way(-ones, y) < 0)


class OfResidual(Loss):
    """A function of y − z."""

    def baseline(self, mean: Array) -> Array:
        return mean


class _OfMargin(Loss):
    of_labels = True

    def admits(self, y: Array) -> Array:
        return (y == 0) | (y == 1)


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
        return [(y - self.epsilon, -_STEEP, 0.0), (y + self.epsilon, 0.0, _STEEP)]

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        error = z - y
        outside = (abs(error) >= self.epsilon).astype(z.dtype)
        excess = outside * (error - self.epsilon * namespace(error).sign(error))
        return excess * excess, 2 * excess, 2 * outside


class SquaredHinge(_OfMargin):
    """max(0, 1 − m)², where the margin m is z for label 1 and −z for label 0."""

    kink_width = 0.5

    def kinks(self, y: Array) -> Kinks:
        return [(2 * y - 1, -_STEEP * y, _STEEP * (1 - y))]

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


def _exact_level(y: Array, weight: Array, offset: Array, power: Array) -> Array:
    """The best intercept under a log link, without overflow however wide the offset."""
    xp = namespace(y, offset, power)

    def log_mean(factor: Array, exponent: Array) -> Array:
        exponent = xp.where(weight * factor > 0, exponent, -float("inf"))
        top = exponent.max(axis=-1, keepdims=True)
        top = xp.where(xp.isfinite(top), top, 0)
        mean = ((factor * xp.exp(exponent - top)) @ weight)[..., None]
        return top + xp.log(xp.where(mean > 0, mean, 1))

    return log_mean(y, (1 - power) * offset) - log_mean(1, (2 - power) * offset)


class _LogLink(Loss):
    has_flats = False

    def admits(self, y: Array) -> Array:
        return y >= 0

    def baseline(self, mean: Array) -> Array:
        xp = namespace(mean)
        return xp.log(xp.where(mean > 0, mean, 1))

    def level(self, y: Array, weight: Array, offset: Array) -> Array:
        if offset is None:
            return super().level(y, weight, offset)
        return _exact_level(y, weight, offset, 1)

    def wrong_way(self, move: Array, y: Array) -> Array:
        return namespace(move, y).where(y > 0, abs(move), move)


class Poisson(_LogLink):
    """Half the Poisson deviance of the mean exp(z), for y ≥ 0."""

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp = namespace(z, y)
        mean = xp.exp(z)
        slope = mean - y
        return slope + y * (xp.log(y + (y == 0)) - z), slope, mean


class Gamma(_LogLink):
    """Half the gamma deviance of the mean exp(z), for y > 0."""

    def admits(self, y: Array) -> Array:
        return y > 0

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp = namespace(z, y)
        error = xp.log(y) - z
        ratio = xp.exp(error)
        return ratio - 1 - error, 1 - ratio, ratio

    def level(self, y: Array, weight: Array, offset: Array) -> Array:
        if offset is None:
            return super().level(y, weight, None)
        return _exact_level(y, weight, offset, 2)


class Tweedie(_LogLink):
    """Half the Tweedie deviance of the mean exp(z), or of z if `link="identity"`."""

    power: Array = 1.5
    link: str = static(default="log")
    has_flats = True  # outside powers 1 to 2, some rows have negative curvature

    def admits(self, y: Array) -> Array:
        return (y > 0) | ((y == 0) & (self.power < 2)) | ((y < 0) & (self.power <= 0))

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp = namespace(z, y, self.power)
        log_mean = z if self.link == "log" else xp.log(z)
        a, b = 2 - self.power, 1 - self.power
        # Where y is zero its factor must stay finite, yet is its derivative.
        exponent = xp.where(y == 0, xp.fmin(b * log_mean, 80), b * log_mean)
        up, down = xp.exp(a * log_mean), y * xp.exp(exponent)
        safe_a, safe_b = a + (a == 0), b + (b == 0)
        log_y = xp.log(xp.where(y > 0, y, 1))
        error = log_mean - log_y
        # expm1(k·e)/k tends to e as k → 0, which covers powers 1 and 2.
        first = xp.where(a == 0, error, xp.expm1(a * error) / safe_a)
        second = xp.where(b == 0, error, xp.expm1(b * error) / safe_b)
        positive = xp.exp(a * log_y) * (first - second)
        value = xp.where(y > 0, positive, up / safe_a - down / safe_b)
        slope, curvature = up - down, a * up - b * down
        if self.link == "log":
            return value, slope, curvature
        return value, slope / z, (curvature - slope) / (z * z)

    def baseline(self, mean: Array) -> Array:
        return super().baseline(mean) if self.link == "log" else mean

    def level(self, y: Array, weight: Array, offset: Array) -> Array:
        if offset is None:
            return super().level(y, weight, None)
        if self.link == "log":
            return _exact_level(y, weight, offset, self.power)
        lowest = namespace(offset).where(weight > 0, offset, float("inf")).min(axis=-1)
        return super().level(y, weight, None) - lowest[..., None]  # positive means

    @property
    def convex(self) -> bool:
        return bool(
            1 <= self.power <= 2 if self.link == "log" else self.power in (0, 1)
        )

    @property
    def has_edge(self) -> bool:
        return self.link == "identity"

    def edge(self, y: Array) -> Array:
        return (y == 0) & (self.power == 1) & (self.link == "identity")

    def wrong_way(self, move: Array, y: Array) -> Array:
        return super().wrong_way(move, y) if self.link == "log" else abs(move)


class PiecewiseLinear(Loss):
    """A sum of terms max(left·(z − at), right·(z − at)): not smooth, solved exactly."""

    kink_width = 0.0

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp = namespace(z, y)
        value = slope = flat = xp.zeros_like(z)
        for at, left, right in self.kinks(y):
            # On the kink, take the slope that moves the row off it.
            rightward = (z > at) | ((z == at) & (left == 0))
            side = xp.where(rightward, right, left).astype(z.dtype)
            value, slope = value + side * (z - at), slope + side
        return value, slope, flat


class Hinge(PiecewiseLinear, _OfMargin):
    """max(0, 1 − m), where the margin m is z for label 1 and −z for label 0."""

    def kinks(self, y: Array) -> Kinks:
        return [(2 * y - 1, -y, 1 - y)]


class Perceptron(PiecewiseLinear, _OfMargin):
    """max(0, −m), for the margin m."""

    def kinks(self, y: Array) -> Kinks:
        return [(0 * y, -y, 1 - y)]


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
