"""Factor a least-squares problem as cheaply as its conditioning allows."""

import numpy as np
from scipy.linalg import lapack

from jaxlin.backend import Array, fetch
from jaxlin.linalg.cholesky import CholeskyFactor, checked_cholesky
from jaxlin.linalg.pseudoinverse import Pseudoinverse, pseudoinverse
from jaxlin.problem.data import Data


def accurate_root(data: Data) -> Array:
    """R with RᵀR equal to the Gram matrix, as accurate as from a QR factorisation.

    The Gram matrix blurs its small eigenvalues. A second pass measures the data along
    just those directions, which needs only products and so suits any storage.
    """
    if data.sums.root is not None:
        return data.sums.root
    design, gram = data.design, data.moments.gram
    norm = np.sqrt(gram.diagonal())
    scale = norm + (norm == 0)
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    count = int((values <= design.eps**0.4 * values[-1]).sum())
    root = np.diag(np.sqrt(abs(values)))
    if count:
        probes = vectors[:, :count].T / scale
        own, across = 0.0, 0.0
        for span in data.pieces(count):
            piece = design if data.on_device else design.rows(span)
            image = piece.dot(probes)
            pull = image * data.shares[span]
            own, across = (
                own + fetch(pull @ image.T).astype(float),
                across + piece.tdot(pull),
            )
        edge = ((across / scale) @ vectors[:, count:] / np.sqrt(values[count:])).T
        size = np.sqrt(np.diagonal(own)) + 1e-150
        rest, turn = np.linalg.eigh((own - edge.T @ edge) / size / size[:, None])
        root[count:, :count] = edge
        root[:count, :count] = np.sqrt(np.maximum(rest, 0))[:, None] * turn.T * size
    data.sums.root = root @ vectors.T * norm
    return data.sums.root


Factor = CholeskyFactor | Pseudoinverse


def factorise(data: Data, l2: Array, by_svd: bool = False) -> Factor:
    """Invert the Gram matrix plus `l2`, by Cholesky if that keeps five digits or so."""
    gram, eps = data.moments.gram, data.design.eps
    if not by_svd:
        factor = checked_cholesky(gram, l2)
        if factor.condition < eps**-0.33:
            return factor
    root = accurate_root(data)
    if l2.any():
        root = np.concatenate([root, np.diag(np.sqrt(l2))])
    magnitude = abs(data.design.offset_of_unknowns()) + data.blur
    return pseudoinverse(root, eps, data.intercept, magnitude)


def spectrum(data: Data, factor: Factor) -> tuple[int, Array]:
    """The rank and singular values of the centred, weighted X, given its plain factor."""
    if isinstance(factor, CholeskyFactor):
        present = data.moments.gram.diagonal() > 0
        root, rank = factor.lower.T * factor.scale * present, np.count_nonzero(present)
    else:
        root, rank = accurate_root(data), factor.rank
    if data.intercept:
        root, ones = root[:, :-1], root[:, -1]
        root = root - np.outer(ones, ones @ root / (ones @ ones))
    singular = lapack.dgesdd(root, compute_uv=False)[1][: min(data.matrix.shape)]
    return int(rank) - data.intercept, singular * data.total**0.5
