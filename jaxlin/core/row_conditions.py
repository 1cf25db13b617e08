"""How the rows' slopes follow their predictions at an optimum.

Each form has a `residual` that vanishes there, and its Jacobian's two maps: `sensed` from
a move of the predictions to that residual, and `pulled` from the slopes to the gradient.
"""

import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, ratio
from jaxlin.judge.typical import null_loss
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.problem import Problem, stack_kinks

_NEAR = 1e-5  # a prediction, as a share of the usual one
_FIRM = 1e7  # the edge's curvature, as a multiple of all the rows'


def weighted_slope(problem: Problem, z: Array) -> Array:
    if problem.loss.couples_rows:
        return problem.evaluate(z).slope
    return problem.weight * problem.loss.derivatives(z, problem.y)[1]


def at_edge(fixed: Problem, z: Array) -> Array:
    """The rows that lie on the edge of the loss's domain, which holds them like a bound."""
    usual = abs(fixed.y) @ fixed.weight
    return fixed.loss.edge(fixed.y) & (fixed.weight > 0) & (z < _NEAR * usual)


class Bending:
    """The slopes of a smooth loss, as unknowns of their own.

    A fit that all but interpolates has slopes below the rounding of its predictions, and
    those of rows on the edge of the domain include the force that holds them there.
    """

    def __init__(self, fixed: Problem, z: Array, curvature: Curvature) -> None:
        self.z, self.hold, self.curvature = z, None, curvature
        if fixed.loss.has_edge:
            self.hold = _FIRM * curvature.weight.sum() * at_edge(fixed, z)
            self.curvature = Curvature(curvature.weight + self.hold)

    def residual(
        self, problem: Problem, z: Array, slopes: Array
    ) -> tuple[Array, Array]:
        """The weighted slopes, and what must stay zero."""
        away = weighted_slope(problem, z) - slopes
        return slopes, away if self.hold is None else away + self.hold * (z - self.z)

    def sensed(self, move: Array, transposed: Array) -> Array:
        return jnp.where(transposed, move, self.curvature.times(move))

    def pulled(self, slopes: Array, transposed: Array) -> Array:
        return self.sensed(slopes, jnp.logical_not(transposed))

    def answer(self, miss: Array) -> tuple[Array, Array]:
        """The change of the slopes for a `miss` of the residual, and what is left of it."""
        return -miss, 0 * miss

    def moving(self, own: Array, others: Array) -> Array:
        return own


class OnKinks:
    """Rows on a kink stay on it while their slopes change. The others keep their slopes.

    Solves round the kinks, by the augmented Lagrangian method.
    """

    def __init__(self, fixed: Problem, theta: Array, z: Array, slopes: Array) -> None:
        # A row has room in its slope or distance from its kink, and only traces of both.
        at, left, right = stack_kinks(fixed.y, fixed.loss)
        room = jnp.minimum(slopes - left, right - slopes) / (right - left)
        usual = jnp.mean(null_loss(fixed.response, fixed.weight, fixed.loss))
        self.weight, self.rightward = fixed.weight, 2 * slopes > left + right
        self.on_kink = (room * usual > abs(z - at) + 1e-9 * usual) & (self.weight > 0)
        # Light rows must hold their kinks as firmly as heavy ones.
        self.stiffness = 1 / _width(fixed, theta, usual)
        self.curvature = Curvature(self.stiffness * self.on_kink.sum(axis=0))

    def residual(
        self, problem: Problem, z: Array, slopes: Array
    ) -> tuple[Array, Array]:
        at, left, right = stack_kinks(problem.y, problem.loss)
        slope = self.moving(slopes, jnp.where(self.rightward, right, left)).sum(axis=0)
        return problem.weight * slope, self.moving(problem.weight * (z - at), slopes)

    def sensed(self, move: Array, transposed: Array) -> Array:
        return self.on_kink * self.weight * move

    def pulled(self, slopes: Array, transposed: Array) -> Array:
        return self.weight * (self.on_kink * slopes).sum(axis=0)

    def answer(self, miss: Array) -> tuple[Array, Array]:
        miss = self.on_kink * miss
        return -self.stiffness * ratio(miss, self.weight**2), miss

    def moving(self, own: Array, others: Array) -> Array:
        """`own` for the slopes that can change."""
        return jnp.where(self.on_kink, own, others)


def _width(fixed: Problem, theta: Array, usual: Array) -> Array:
    """Over which to round the kinks, so that they are stiff beside the ridge."""
    l2, squares = fixed.penalty.l2, fixed.moment("squares")
    squares = jnp.tile(squares, fixed.design.outputs or 1)
    if not fixed.penalty.separable:
        l2 = fixed.penalty(theta) / (theta @ theta + 1e-300) + 0 * l2
    # θ itself shows how much the columns cancel.
    own = ratio((fixed.design.dot(theta) ** 2 @ fixed.weight).sum(), l2 @ theta**2)
    each = jnp.append(ratio(squares, l2), own)
    softest = jnp.where(each > 0, each, np.inf).min()
    # Wide ones blur the unknowns that the kinks pin, and narrow ones hide the ridge.
    width = jnp.minimum(
        1e-4 * softest, jnp.maximum(usual + (usual == 0), 1e-14 * each.max())
    )
    return width
