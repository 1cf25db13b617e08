"""The penalty's part of a duality gap, and the optimality that a gap stands for."""

from typing import NamedTuple

from jaxlin.backend import Array, clip, namespace, pick
from jaxlin.problem.group_norm import GroupNorm
from jaxlin.problem.regulariser import Regulariser

#: The curvature that each unknown is granted, as a share of its column's. It makes a
#: gain count in full along directions with a singular value above 1e-10, and a
#: hundredth as much at 1e-11, while rounding errors along null directions do not.
GRANTED = 1e-20
#: The same as a share of the squared mean, to which a column's rounding is proportional.
GRANTED_BY_MEAN = 1e-24

_ROUNDING = 5e-7  # the share of the objective that rounding in the predictions may cost
_SLIGHT = 1e-6  # a violation, as a share of the L1 term, that may be argued away


def leniency(tol: Array) -> Array:
    """A factor on what is granted, which keeps rounding errors below a tight `tol`.

    Weak directions are then held to the default `tol`, and the others to the tight one.
    """
    return pick(tol < 1e-4, (1e-4 / tol) ** 2, 1.0)


def _gains(
    penalty: Regulariser, l1: Array, theta: Array, pull: Array, bend: Array
) -> Array:
    """The sum of the most that each unknown can gain by itself."""
    xp = namespace(theta, pull)
    step = -pull / bend
    if l1 is not None:
        step = clip(-theta, -(pull + l1) / bend, (l1 - pull) / bend)
    if penalty.lower is not None:
        step = xp.maximum(step, penalty.lower - theta)
    if penalty.upper is not None:
        step = xp.minimum(step, penalty.upper - theta)
    if l1 is None:
        return -xp.vecdot(pull + 0.5 * bend * step, step)
    # Written so that nothing cancels for an unknown that keeps its sign.
    side = xp.sign(theta + step)
    rise = (pull + side * l1 + 0.5 * bend * step) * step
    return -(rise + l1 * (side * theta - abs(theta))).sum(axis=-1)


def penalty_gap(
    penalty: Regulariser,
    theta: Array,
    gradient: Array,
    granted: Array,
    objective: Array,
) -> Array:
    """The most that the objective can fall, for a loss with this gradient and at least
    the `granted` curvature on each unknown. Leading axes hold several fits.
    """
    if isinstance(penalty, GroupNorm):
        return penalty.gap(theta, gradient, granted, objective)
    xp, l1 = namespace(theta, gradient), penalty.l1
    pull = gradient + penalty.l2 * theta
    bend = xp.maximum(penalty.l2 + granted, 1e-200)
    gap = _gains(penalty, l1, theta, pull, bend)
    if l1 is None:
        return gap
    # The optimum's L1 term is at most the objective, which prices a raise of that term.
    excess = abs(penalty.violation(theta, gradient)) / (l1 + 1e-200)
    excess = xp.where(excess < _SLIGHT, excess, 0).max(axis=-1) + 1e-15
    raised = _gains(penalty, l1 * (1 + excess[..., None]), theta, pull, bend)
    return xp.fmin(gap, raised + excess * objective)


class Yardstick(NamedTuple):
    """What a fit's gap is measured against."""

    objective: Array
    scale: Array  # the objective, without what a few huge losses add
    rounding: Array  # what rounding errors in the predictions add to the objective
    harmless: Array  # the rounding that an exact fit is entitled to, by the size of y

    @property
    def most_rounding(self) -> Array:
        return _ROUNDING * self.scale + self.harmless

    @property
    def allowance(self) -> Array:
        """What rounding explains of a gap. Huge coefficients cannot raise its limit."""
        return namespace(self.scale).minimum(16 * self.rounding, self.most_rounding)

    def goal(self, tol: Array) -> Array:
        """The largest gap at which the optimality is `tol`."""
        return tol * tol * self.scale + self.allowance

    def optimality(self, gap: Array) -> Array:
        xp = namespace(self.scale, gap)
        # No loss is negative, so the objective itself bounds the gap.
        gap = xp.maximum(xp.fmin(gap, self.objective) - self.allowance, 0)
        gap = xp.maximum(gap, (self.rounding > self.most_rounding) * self.rounding)
        return xp.sqrt(gap / (self.scale + 1e-300))
