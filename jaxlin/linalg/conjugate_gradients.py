"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952)."""

from typing import NamedTuple

from jaxlin.backend import Array, LinearMap, inner, loop, namespace, ratio


class _Krylov(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array  # the residual's squared norm in the preconditioner's metric
    steps: Array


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
    xp = namespace(rhs)
    direction = precondition(rhs)
    size = inner(rhs, direction)
    goal = xp.maximum(tol * tol * size, floor)

    def step(s: _Krylov) -> _Krylov:
        image = matvec(s.direction)
        length = ratio(s.size, inner(s.direction, image))
        residual = s.residual - length * image
        smoothed = precondition(residual)
        size = inner(residual, smoothed) * (length > 0)
        direction = smoothed + ratio(size, s.size) * s.direction
        x = s.x + length * s.direction
        return _Krylov(x, residual, direction, size, s.steps + 1)

    def going(s: _Krylov) -> Array:
        return (s.steps < max_iter) & (s.size > goal).any()

    end = loop(xp, going, step, _Krylov(0 * rhs, rhs, direction, size, 0))
    return end.x, (end.size <= goal).all()
