"""The scaled coordinates in which first-order methods step, and their optimality."""

import numpy as np

from jaxlin.backend import Array, fetch, inner, kernel, loop, namespace, ratio
from jaxlin.design import Design
from jaxlin.problem.problem import Local, Problem
from jaxlin.problem.quadratic import violation_size
from jaxlin.problem.regulariser import Regulariser

_POWER_STEPS = 6
_NARROW = 128  # unknowns


def inverse_scales(squares: Array) -> Array:
    """1 / squares, and 1 for a column of zeros."""
    return 1 / (squares + (squares == 0))


def top_eigenvalue(design: Design, weight: Array, metric: Array) -> Array:
    """Roughly the largest eigenvalue of the scaled Gram matrix, for a single output."""
    xp, design = namespace(metric), design.replace(outputs=None)
    root, gram = xp.sqrt(metric), None
    if xp is np and len(metric) <= _NARROW and not design.matrix.sparse:
        gram = design.gram(weight)  # one pass instead of twelve

    def multiply(state: tuple[Array, ...]) -> tuple[Array, ...]:
        v, size, count = state
        v = root * v / (size + (size == 0))
        v = design.tdot(weight * design.dot(v)) if gram is None else gram @ v
        v = (root * v).astype(metric.dtype)
        return v, xp.sqrt(v @ v), count + 1

    v = 0.5 + xp.cos(xp.arange(len(metric), dtype=metric.dtype) * 2.4)
    return loop(xp, lambda s: s[2] < _POWER_STEPS, multiply, (v, xp.sqrt(v @ v), 0))[1]


def secant_curvature(value: Array, slope_squared: Array) -> Array:
    """The curvature of a parabola with this height and slope. Kinked losses have one too."""
    known = (value > 0) & (slope_squared > 0)
    return namespace(value).where(known, ratio(slope_squared, 2 * value), 1)


def slope_squared(problem: Problem, local: Local) -> Array:
    """The weighted mean square of the loss's slope."""
    return fetch(_mean_square(local.slope, problem.weight))


@kernel
def _mean_square(slope: Array, weight: Array) -> Array:
    return (slope**2 / (weight + (weight == 0))).sum()


def optimality(
    penalty: Regulariser,
    theta: Array,
    gradient: Array,
    diagonal: Array,
    objective: Array,
    eps: float,
) -> Array:
    """The length of the smallest subgradient, free of units.

    `diagonal` stands for the diagonal of the loss's Hessian.
    """
    xp = namespace(theta)
    diagonal = xp.maximum(diagonal + penalty.l2, np.finfo(theta.dtype).tiny ** 0.5)
    violation = penalty.residual(theta, gradient, diagonal)
    sizes = violation_size(violation, theta, diagonal, objective, eps)
    return xp.sqrt(inner(sizes, sizes)).astype(theta.dtype)
