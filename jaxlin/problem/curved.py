"""Penalties that have a Hessian of their own on each face, known in closed form."""

from collections.abc import Callable

from jaxlin.backend import Array, LinearMap, namespace
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.problem.hessian import Hessian
from jaxlin.problem.regulariser import Regulariser, Tangent

#: From a ridge and the free unknowns to a rough inverse of the loss's Hessian plus that.
Inverter = Callable[[Array, Array], LinearMap]


class Curved(Regulariser):
    """Its only bounds are those that hold an unknown at zero."""

    @property
    def smooth(self) -> bool:
        return False

    @property
    def kept(self) -> Array:
        """The unknowns that are not left out."""
        return True if self.lower is None else self.lower < self.upper

    def free(self, theta: Array) -> Array:
        low, high = self.face(theta)
        return (low < theta) & (theta < high)

    def preconditioner(
        self, tangent: Tangent, hessian: Hessian, invert: Inverter, ridge: Array
    ) -> LinearMap:
        """A rough inverse of both Hessians and the `ridge`, on the face."""
        return invert(self.l2 + ridge, self.free(tangent.point))

    def residual(
        self, theta: Array, gradient: Array, diagonal: Array, index: Array = slice(None)
    ) -> Array:
        return self.violation(theta, gradient)[..., index]

    def at_face(self, theta: Array, gradient: Array, diagonal: Array) -> Tangent:
        """The tangent at θ itself, for a Hessian with this `diagonal`."""
        xp = namespace(diagonal)
        step = 1 / xp.where(diagonal > 0, diagonal, diagonal.max() + 1e-150)
        return Tangent(theta, step, 0 * theta, -gradient - self.slope(theta))

    def tangent(self, theta: Array, gradient: Array, diagonal: Array) -> Tangent:
        """The tangent on the face that a proximal step reaches."""
        step = self.at_face(theta, gradient, diagonal).step
        near = self.prox(theta - step * gradient, step) if self.selects else theta
        pull = self.free(near) * (-gradient - self.slope(near))
        return Tangent(near, step, near - theta, pull)

    def face_inverse(
        self,
        tangent: Tangent,
        hessian: Hessian,
        invert: Inverter,
        tol: Array,
        jitter: Array = 1e-21,
    ) -> Callable[[Array], tuple[Array, Array]]:
        """From a pull on the face to the move that it causes, and if that was found."""
        free, bend = self.free(tangent.point), self.bend(tangent.point)
        ridge = jitter / tangent.step
        inverse = self.preconditioner(tangent, hessian, invert, ridge)
        return lambda pull: conjugate_gradients(
            lambda v: free * (hessian.dot(v) + bend(v) + ridge * v),
            lambda r: free * inverse(r),
            free * pull,
            tol,
            min(3 * len(pull) + 200, 2000),
        )
