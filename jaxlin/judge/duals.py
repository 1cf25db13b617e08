"""Dual points: a slope for each row, and what it costs to move those slopes.

Any slopes in the range of the loss give a lower bound on the objective. The judge moves
them, by `curvature.times(move)`, until they balance the penalty.
"""

from typing import Any, ClassVar, Self

import numpy as np

from jaxlin.backend import Array, Frozen, clip, fetch, namespace, only_if, pick, ratio
from jaxlin.judge.typical import on_rows
from jaxlin.losses import Loss, Squared
from jaxlin.problem.curvature import Curvature, total
from jaxlin.problem.problem import Local, Problem, local_at

_FIRM = (
    1e-8  # the share of the objective that moving a kink's slope to its limit "costs"
)


class Dual(Frozen):
    """Row-sized arrays run along their last axis. `slope` includes the weights."""

    weight: Array
    slope: Array
    curvature: Curvature

    #: Whether the slopes came from a solver, so that a large step shows no gain.
    is_hint: ClassVar[bool] = False
    doubt: ClassVar[float] = 1.0  # a factor on the curvature that is granted

    def gap(self, move: Array) -> Array:
        """The rows' part of the duality gap, if `overdrawn` finds nothing."""
        raise NotImplementedError

    def overdrawn(self, move: Array) -> Array:
        """Where the loss does not reach the slope that `move` counts on."""
        raise NotImplementedError

    def without(self, overdrawn: Array) -> Self:
        """With those slopes held as they are."""
        return self.replace(curvature=self.curvature.without(overdrawn))

    def rows(self, index: Array) -> Self:
        """Only these rows' slopes may move. The gap is still that of all the rows."""
        return on_rows(self, index, len(self.weight))

    def stiffness(self, scale: Array) -> Array:
        """The curvature that each row's slope suggests, and its rounding goes with."""
        weight = self.weight
        own = self.slope**2 / (weight + (weight == 0)) / (scale + 1e-300)
        usual = namespace(own).minimum(self.curvature.diagonal(), own.sum() * weight)
        return self.doubt * (own + 1e-10 * usual)

    def sensitivity(self) -> Array:
        """How much each row minds an error in its prediction."""
        raise NotImplementedError

    def cost_of_rounding(self, error: Array) -> Array:
        raise NotImplementedError


class Smooth(Dual):
    """The loss's own slopes at `z`. Its gap is the Newton decrement."""

    z: Array
    y: Array
    loss: Loss

    @classmethod
    def of(cls, problem: Problem, z: Array, local: Local) -> Self:
        curvature = local.curvature.precise()
        return cls(problem.weight, local.slope, curvature, z, problem.y, problem.loss)

    def gap(self, move: Array) -> Array:
        return 0.5 * self.curvature.along(move)

    def overdrawn(self, move: Array) -> Array:
        # A far row's curvature can dominate a column, and vanish within the step.
        loss, now = self.loss, self.curvature.diagonal()

        def look() -> Array:
            least = 1e-15 * abs(self.z) * namespace(move).sign(move)  # that z can show
            then = local_at(self.z + (2 * move + least), self.y, self.weight, loss)
            return self.curvature.faded(then.curvature)

        if isinstance(loss, Squared):
            return now < 0
        far = loss.has_flats or fetch(abs(move).max()) > 0.1
        return only_if(far, look, now < 0)

    def sensitivity(self) -> Array:
        return self.curvature.diagonal()

    def cost_of_rounding(self, error: Array) -> Array:
        return 0.5 * fetch(self.sensitivity().sum()) * error**2


class Piecewise(Dual):
    """For terms max(u·error − ½·width·u²) over u within limits: a solver's slopes u.

    They are only a hint. Poor ones give a poor bound, never a wrong one.
    """

    error: Array  # (terms, rows), like the next four
    slopes: Array
    left: Array
    right: Array
    give: Array  # how far each slope moves with its row's prediction
    width: Array
    elsewhere: Array = 0.0  # the gap of the rows that were left out

    is_hint = True
    doubt = 1e-2  # a gain can be of first order in the step

    @classmethod
    def of(
        cls,
        z: Array,
        kinks: Array,
        width: Array,
        weight: Array,
        slopes: Array,
        scale: Array,
    ) -> Self:
        xp, (at, left, right) = namespace(z), kinks
        error = xp.where(weight > 0, z - at, 0)
        slopes = clip(xp.where(weight > 0, slopes, 0), left, right)
        room = xp.minimum(slopes - left, right - slopes)
        away = abs(error - width * slopes)
        give = room**2 / (width * room**2 + away * room + _FIRM * scale + 1e-300)
        sums = weight * slopes.sum(axis=0), Curvature(weight * give.sum(axis=0))
        return cls(weight, *sums, error, slopes, left, right, give, width)

    def _moved(self, move: Array) -> Array:
        return self.slopes + self.give * move

    def rows(self, index: Array) -> Self:
        some = super().rows(index)
        gaps = [Piecewise.gap(each, 0 * each.weight) for each in (self, some)]
        return some.replace(elsewhere=self.elsewhere + gaps[0] - gaps[1])

    def gap(self, move: Array) -> Array:
        xp, moved = namespace(move), self._moved(move)
        best = clip(self.error / (self.width + 1e-300), self.left, self.right)
        best = xp.where(self.error == 0, 0, best)
        rows = (best - moved) * (self.error - 0.5 * self.width * (best + moved))
        return total(abs(rows).sum(axis=0), self.weight) + self.elsewhere

    def overdrawn(self, move: Array) -> Array:
        moved = self._moved(move)
        return ((moved < self.left) | (moved > self.right)).any(axis=0) & (
            self.weight > 0
        )

    def without(self, overdrawn: Array) -> Self:
        return super().without(overdrawn).replace(give=self.give * ~overdrawn)

    def sensitivity(self) -> Array:
        """The weight of rows on a kink, times the slope that they may have there."""
        room = namespace(self.slopes).minimum(
            self.slopes - self.left, self.right - self.slopes
        )
        return self.weight * ((room > 1e-6 * abs(self.slopes)) & (self.give > 0)).sum(
            axis=0
        )

    def cost_of_rounding(self, error: Array) -> Array:
        steep = self.sensitivity() * (self.right - self.left).max(axis=0).clip(max=2.0)
        linear = 0.5 * fetch(steep.sum()) * error
        rounded = (
            0.5 * fetch(self.sensitivity().sum()) * error**2 / (self.width + 1e-300)
        )
        return namespace(linear).minimum(linear, rounded)


class _WithScale(Curvature):
    """What is left of the curvature once σ follows the predictions."""

    slopes: Array

    def times(self, move: Array) -> Array:
        return self.weight * self.net(move)

    def net(self, move: Array) -> Array:
        pull = self.weight * self.slopes
        # A little is left, for where the columns can do the same as σ.
        share = ratio(total(pull, move), (1 + 1e-6) * total(pull, self.slopes))
        return move - self.slopes * share

    def of_levels(self) -> Array:
        return self.times(1 + 0 * self.weight).sum()

    def active(self, design: Any) -> Any:
        design, weight = design.active(self.weight)
        return design, Curvature(weight)


class Concomitant(Piecewise):
    """Huber's loss with its scale σ, the `width`, as one more unknown.

    That adds ½σ to the objective, and keeps the slopes' mean square at most one.
    """

    scale: Array = None
    slack: Array = None  # how far that mean square is below one

    def balanced(self, scale: Array) -> Self:
        """With slopes of unit mean square, and a curvature that keeps them so."""
        u = self.slopes[0]
        slack = 1 - total(self.slope, u)
        # Where σ has gone to zero, the mean square may stay below one.
        binds = (slack < 0) | (self.width * slack > np.finfo(float).eps ** 0.65 * scale)
        share = binds * ratio(slack / 2, self.curvature.along(u))
        slopes = clip(self.slopes + self.give * u * share, self.left, self.right)
        return self.replace(
            slopes=slopes,
            slope=self.weight * slopes[0],
            curvature=_WithScale(self.curvature.weight, u * binds),
            scale=scale,
            slack=1 - total(slopes[0] ** 2, self.weight),
        )

    def _moved(self, move: Array) -> Array:
        return super()._moved(self.curvature.net(move))  # type: ignore[attr-defined]

    def gap(self, move: Array) -> Array:
        slack = self.slack - total(
            (self._moved(move) ** 2 - self.slopes**2)[0], self.weight
        )
        # σ is at most twice the objective.
        return super().gap(move) + pick(slack > 0, self.width / 2, -self.scale) * slack
