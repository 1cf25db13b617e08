"""Solving Σ FᵀF·x = b over blocks F, without losing directions in which they cancel."""

import numpy as np
from scipy import linalg

from tests.fuzz.basis import dense

_REFINEMENTS = 30
_DAMPING = 1e-20  # so that refinement stays away from null directions


def by_factoring(blocks, right):
    """By Cholesky's factor if that is accurate, and else by QR's."""
    factor = np.vstack(blocks)
    size = np.sqrt(np.einsum("ij,ij->j", factor, factor)) + 1e-150
    factor /= size
    triangle, failed = linalg.lapack.dpotrf(factor.T @ factor)
    if failed or not linalg.lapack.dpocon(triangle, 1.0)[0] > 1e-11:
        triangle = np.linalg.qr(np.vstack([factor, 1e-14 * np.eye(len(size))]), "r")
    return linalg.lapack.dpotrs(triangle, right / size)[0] / size


def by_refining(blocks, right):
    """Conjugate gradients on the blocks, preconditioned by a damped Cholesky factor."""
    gram = sum(dense(block.T @ block) for block in blocks)
    diagonal = np.where(gram.diagonal() > 0, gram.diagonal(), 1)
    for jitter in 1e-13, 1e-10, 1e-6:
        np.fill_diagonal(gram, diagonal * (1 + jitter))
        triangle, failed = linalg.lapack.dpotrf(gram.T, clean=False)
        if not failed:
            break
    x, direction, last = np.zeros_like(right), 0.0, 1.0
    left = right
    for _ in range(_REFINEMENTS):
        guess = linalg.lapack.dpotrs(triangle, left)[0]
        energy = left @ guess
        if not energy > 1e-14 * (right @ x):
            break
        direction, last = guess + energy / last * direction, energy
        image = sum(block.T @ (block @ direction) for block in blocks)
        image += _DAMPING * diagonal * direction
        length = energy / (direction @ image)
        x, left = x + length * direction, left - length * image
    return x
