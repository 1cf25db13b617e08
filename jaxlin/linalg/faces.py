"""Solves on several faces of one matrix, which share its inverse. In float32, on the host."""

import numpy as np
from scipy.linalg import lapack

from jaxlin.backend import Array
from jaxlin.linalg.cholesky import cholesky


def inverse_of(gram: Array, ridge: Array) -> Array:
    factor = cholesky(gram, np.float32(ridge), 1e-6)
    inverse = np.tril(lapack.spotri(factor, lower=1)[0])
    return inverse + np.tril(inverse, -1).T


class Faces:
    """Each face pins some unknowns at zero, and factors only the inverse's block on those."""

    def __init__(self, gram: Array, ridge: Array, count: int) -> None:
        self.inverse = inverse_of(gram, ridge)
        self.pinned = np.zeros((count, len(gram)), bool)
        self.factors: dict[int, tuple[Array, Array]] = {}

    def pin(self, pinned: Array) -> Array:
        """Returns the faces that have changed."""
        (changed,) = np.nonzero((pinned != self.pinned).any(axis=1))
        self.pinned = pinned
        for face in changed:
            self.factors.pop(face, None)
            if len(at := np.flatnonzero(pinned[face])):
                block = self.inverse[at].take(at, axis=1)
                self.factors[face] = at, cholesky(block, np.float32(0), 1e-6)
        return changed

    def solve(self, sides: Array) -> Array:
        """For each face: the free unknowns, and at the pinned ones what is left of its side."""
        free, left = sides @ self.inverse, np.zeros_like(sides)
        for face, (at, factor) in self.factors.items():
            left[face, at] = lapack.spotrs(factor, free[face, at], lower=1)[0]
        return np.where(self.pinned, left, free - left @ self.inverse)
