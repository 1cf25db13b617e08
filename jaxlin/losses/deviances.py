"""Half deviances of counts and positive amounts."""

from jaxlin.backend import Array, namespace, static
from jaxlin.losses.base import Derivatives, Loss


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


class LogLink(Loss):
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


class Poisson(LogLink):
    """Half the Poisson deviance of the mean exp(z), for y ≥ 0."""

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        xp = namespace(z, y)
        mean = xp.exp(z)
        slope = mean - y
        return slope + y * (xp.log(y + (y == 0)) - z), slope, mean


class Gamma(LogLink):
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


class Tweedie(LogLink):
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
