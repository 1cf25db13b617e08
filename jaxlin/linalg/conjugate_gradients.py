"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952)."""

from collections.abc import Callable
from typing import NamedTuple, Self

from jaxlin.backend import Array, LinearMap, inner, loop, namespace, ratio


class Krylov(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array  # the residual's squared norm in the preconditioner's metric

    @classmethod
    def at(cls, x: Array, residual: Array, precondition: LinearMap) -> Self:
        direction = precondition(residual)
        return cls(x, residual, direction, inner(residual, direction))

    def advance(
        self,
        length: Array,
        residual_at: Callable[[Array], Array],
        precondition: LinearMap,
    ) -> Self:
        """Go `length` along the direction, and turn."""
        x = self.x + length * self.direction
        new = self.at(x, residual_at(x), precondition)
        size = new.size * (length > 0)
        direction = new.direction + ratio(size, self.size) * self.direction
        return new._replace(direction=direction, size=size)


def conjugate_gradients(
    matvec: LinearMap,
    precondition: LinearMap,
    rhs: Array,
    tol: Array,
    max_iter: int,
    floor: Array = 0.0,
) -> tuple[Array, Array]:
    """Shrink the residual by `tol`, or its squared size to `floor`.

    Returns the solution and whether that was achieved.
    """
    xp, first = namespace(rhs), Krylov.at(0 * rhs, rhs, precondition)
    goal = xp.maximum(tol * tol * first.size, floor)

    def step(state: tuple[Krylov, int]) -> tuple[Krylov, int]:
        s, image = state[0], matvec(state[0].direction)
        length = ratio(s.size, inner(s.direction, image))
        return s.advance(
            length, lambda _: s.residual - length * image, precondition
        ), state[1] + 1

    def going(state: tuple[Krylov, int]) -> Array:
        return (state[1] < max_iter) & (state[0].size > goal).any()

    end = loop(xp, going, step, (first, 0))[0]
    return end.x, (end.size <= goal).all()
