"""Proximal-gradient steps with Barzilai–Borwein lengths, on the host.

Each length comes from the curvature along the step before. On a regular problem that
takes half as many steps as FISTA, but it crawls along a singular one's flat valleys.
"""

import numpy as np

from jaxlin.backend import Array, LinearMap
from jaxlin.problem.hessian import Explicit
from jaxlin.problem.quadratic import Quadratic

_MEMORY = 0.85  # how long a gain can pay for later rises


def quick_product(q: Quadratic) -> LinearMap:
    """Gradient steps only choose a face, so a large matrix may serve in float32."""
    hessian = q.hessian
    on_host = isinstance(hessian, Explicit) and type(hessian.matrix) is np.ndarray
    if not (on_host and len(hessian.diagonal) > 150):
        return hessian.dot
    present = hessian.diagonal[hessian.diagonal > 0]
    if not len(present) or present.min() < 1e-15 or present.max() > 1e15:
        return hessian.dot
    single = np.asarray(hessian.matrix, np.float32)
    return lambda v: (single @ v.astype(np.float32).T).T


def approach(
    q: Quadratic, theta: Array, optimality: float, most: int
) -> tuple[Array, Array]:
    """Head for about this `optimality`. Returns θ and, roughly, the loss's slope there."""
    penalty, product, slope = q.penalty, quick_product(q), q.slope(theta)
    metric = np.maximum(q.hessian.diagonal, 1e-150)
    enough = 2 * abs(q.objective(theta, slope)) * optimality**2
    length, credit = 0.3, 0.0
    for count in range(most):
        steps = length / metric
        new = penalty.prox(theta - steps * slope, steps)
        move = new - theta
        image = product(move)
        bend, reach = move.dot(image), move.dot(move * metric)
        fall = -move.dot(slope) - penalty.change(theta, new)
        if not (bend > 0 and fall > 0 and reach > enough * length**2):
            break
        if fall + credit >= bend / 2:
            theta, slope, gain = new, slope + image, fall - bend / 2
        else:
            share = fall / bend
            theta, slope, gain = (
                theta + share * move,
                slope + share * image,
                share * fall / 2,
            )
        credit = _MEMORY * (credit + gain)
        # The two estimates of the curvature do best in turn.
        image = image * (move != 0)
        length = reach / bend if count % 2 else bend / image.dot(image / metric)
    return theta, slope
