"""What every loss offers, and the families that solvers treat apart."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, Frozen, from_host, namespace, promoting

Derivatives = tuple[Array, Array, Array]
Kinks = list[tuple[Array, Array, Array]]

STEEP = 1e150  # stands for a slope without limit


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
    #: A row's loss depends on how the others' predictions differ from its own. So no
    #: row may be sampled or merged, and an intercept has no effect.
    couples_rows: ClassVar[bool] = False

    def __call__(self, z: Array, y: Array) -> Array:
        """The loss of each row."""
        with promoting():
            return self.derivatives(
                namespace(z, y, *vars(self).values()).asarray(z), y
            )[0]

    @from_host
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

    def on(self, y: Array, weight: Array) -> Self:
        """With whatever it can work out once about these rows."""
        return self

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
        return not type(self).__module__.startswith("jaxlin.losses.")

    @property
    def is_open(self) -> bool:
        """Whether it leaves its dispersion for an estimator to fit."""
        return False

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
