"""The judge's bound for least squares, from a Gram matrix and its condition number.

Leading axes hold several fits.
"""

from jaxlin.backend import Array, namespace
from jaxlin.judge.gap import GRANTED, Yardstick, leniency, penalty_gap
from jaxlin.judge.verdict import FLOORS, UNAVOIDABLE, scale_of
from jaxlin.problem.regulariser import Regulariser

NEGLIGIBLE = 1e-16  # a share of the objective that no choice of scale makes count


def granted(condition: Array, tol: Array) -> Array:
    """The curvature that every direction has, as a share of its columns'."""
    least = GRANTED * leniency(tol)
    return namespace(condition, least).maximum(0.5 / condition**2, least)


def gap_despite(
    blur: Array,
    penalty: Regulariser,
    theta: Array,
    gradient: Array,
    bend: Array,
    objective: Array,
) -> Array:
    """`penalty_gap`, with an error of `blur` in the gradient counted against the fit."""
    xp, violation = namespace(theta), penalty.violation(theta, gradient)
    outward = xp.where(violation == 0, gradient + penalty.l2 * theta, violation)
    return penalty_gap(
        penalty, theta, gradient + xp.copysign(blur, outward), bend, objective
    )


def yardstick(
    objective: Array, most: Array, rounding: Array, null: Array, size: Array
) -> Yardstick:
    """The objective is between the first two. `size` is the targets' mean square."""
    floor, harmless = FLOORS[0]
    harmless = harmless * null + 0.5 * UNAVOIDABLE**2 * size
    return Yardstick(most, scale_of(objective, null, null, floor), rounding, harmless)
