"""Block pivoting: change every sign that is wrong, solve again, and repeat.

On a small face this mostly ends within six solves. It can also cycle or meet a singular
face, and then gives up.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from jaxlin.backend import Array
from jaxlin.linalg.tableau import SINGULAR
from jaxlin.problem.quadratic import Quadratic
from jaxlin.problem.regulariser import Regulariser

LARGEST = 250  # beyond this, a few factorisations cost more than gradient steps
_PATIENCE = 6  # solves that do not lower the number of wrong signs


class BlockPivots(NamedTuple):
    """For the loss ½·θ·gram·θ − cross·θ. It knows no kinks but those at zero."""

    gram: Array
    diagonal: Array
    cross: Array
    slack: Array  # what rounding may add to a gradient
    rank: int

    @classmethod
    def of(cls, q: Quadratic, rank: int) -> Self:
        gram, cross = q.hessian.matrix, q.hessian.dot(q.anchor) - q.gradient
        diagonal = q.hessian.diagonal
        return cls(gram, diagonal, cross, q.noise * np.sqrt(diagonal), rank)

    def solve(self, penalty: Regulariser, start: Array) -> tuple[Array, bool]:
        """The minimum and True; or else a point to go on from, and False."""
        down, up = penalty.one_sided_slopes()
        smooth, ridged = (down == up) & (self.diagonal > 0), penalty.l2.any()
        above, below = up + self.slack, down - self.slack
        signs = np.where(smooth, 1.0, np.sign(start))
        fewest, patience = len(start) + 1, _PATIENCE
        while patience and len(face := signs.nonzero()[0]) <= LARGEST:
            theta, pull = np.zeros(len(start)), self.cross
            if len(face):
                rows = self.gram.take(face, 0)
                block = rows.take(face, 1)
                if ridged:
                    block.ravel()[:: len(face) + 1] += penalty.l2[face]
                side = (pull - np.where(signs > 0, up, down))[face]
                factor, x, failed = lapack.dposv(block.T, side, 1, 1)
                least = 100 * SINGULAR * self.diagonal[face]
                if failed or np.count_nonzero(factor.diagonal() ** 2 <= least):
                    break
                theta[face], pull = x, pull - x.dot(rows)
            leaving = ((theta * signs < 0) > smooth).nonzero()[0]
            excess = np.maximum(pull - above, below - pull)
            excess[face] = 0
            entering = (excess > 0).nonzero()[0]
            wrong = len(leaving) + len(entering)
            if not wrong:
                inside = penalty.feasible(theta)
                return inside, inside is theta or bool((inside == theta).all())
            if wrong < min(fewest, len(face)):
                theta[leaving] = 0
                start = penalty.feasible(theta)
            fewest, patience = min(wrong, fewest), patience - (wrong >= fewest)
            room = max(self.rank - len(face) + len(leaving), 0) // 2 + 1
            if len(entering) > room:  # or the face would be singular
                size = excess[entering] / np.sqrt(self.diagonal[entering])
                entering = entering[np.argpartition(size, -room)[-room:]]
            signs[leaving], signs[entering] = 0, np.sign(pull[entering])
        return start, False
