"""Proximal-gradient steps with Barzilai–Borwein lengths.

Each length comes from the curvature along the step before. On a regular problem that
takes half as many steps as FISTA, but it crawls along a singular one's flat valleys.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, LinearMap, choose, loop, namespace, pick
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


class _Step(NamedTuple):
    theta: Array
    slope: Array
    length: Array
    credit: Array
    left: Array


def approach(
    q: Quadratic, theta: Array, optimality: float, most: int
) -> tuple[Array, Array]:
    """Head for about this `optimality`. Returns θ and, roughly, the loss's slope there."""
    xp, penalty, product, slope = (
        namespace(theta),
        q.penalty,
        quick_product(q),
        q.slope(theta),
    )
    metric = 1 / penalty.common_step(1 / xp.maximum(q.hessian.diagonal, 1e-150))
    enough = 2 * abs(q.objective(theta, slope)) * optimality**2

    def step(s: _Step) -> _Step:
        steps = s.length / metric
        new = penalty.prox(s.theta - steps * s.slope, steps)
        move = new - s.theta
        image = product(move)
        bend, reach = move @ image, move @ (move * metric)
        fall = -(move @ s.slope) - penalty.change(s.theta, new)
        sound = (bend > 0) & (fall > 0) & (reach > enough * s.length**2)
        whole = fall + s.credit >= bend / 2
        share = pick(whole, 1.0, fall / bend)
        credit = _MEMORY * (s.credit + share * (fall - share * bend / 2))
        # The two estimates of the curvature do best in turn.
        felt = image * (move != 0)
        length = pick(s.left % 2 == 1, reach / bend, bend / (felt @ (felt / metric)))
        theta = pick(whole, new, s.theta + share * move)
        after = _Step(theta, s.slope + share * image, length, credit, s.left - 1)
        return choose(sound, after, s._replace(left=0))

    return loop(xp, lambda s: s.left > 0, step, _Step(theta, slope, 0.3, 0.0, most))[:2]
