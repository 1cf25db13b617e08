"""Where many coefficient vectors fit equally well, choose the shortest."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from jaxlin.backend import Array
from jaxlin.runtime.data import Data
from jaxlin.runtime.devices import to_host
from jaxlin.runtime.factor import CholeskyFactor, accurate_root, factorise
from jaxlin.solvers.accurate import accurate_inverse, can_factor
from jaxlin.solvers.curvature import Curvature

_FACTORED = 500  # unknowns, up to which a factorisation is the quicker way
_STEPS = 2000


def shortest(data: Data, theta: Array) -> Array:
    """Remove the part of θ that changes no prediction."""
    size = data.design.size
    thetas = theta.reshape(-1, size)
    if size > _FACTORED and "root" not in data.known:
        found = [_by_products(data, each) for each in thetas]
        if all(reached for _, reached in found) or not can_factor(2 * size):
            return np.concatenate([each for each, _ in found])
    factor = factorise(data, np.zeros(size))
    if isinstance(factor, CholeskyFactor) or factor.rank == size:
        return theta
    root = accurate_root(data)
    return (thetas @ root.T @ (root @ factor.root) @ factor.root.T).reshape(-1)


def _by_products(data: Data, theta: Array) -> tuple[Array, bool]:
    """LSQR from zero stays in the span of the rows. Also says whether it arrived."""
    design, weight = data.design, to_host(data.shares)
    matrix, root, p = design.matrix, np.sqrt(weight), design.matrix.shape[1]
    mean = matrix.tdot(weight) * design.intercept
    rows = LinearOperator(
        matrix.shape,
        lambda coef: root * (to_host(matrix.dot(coef)) - mean @ coef),
        lambda dual: matrix.tdot(root * dual) - mean * (root @ dual),
        dtype=float,
    )
    image = rows @ theta[:p]
    coef = lsqr(rows, image, atol=0, btol=1e-13, conlim=0, iter_lim=_STEPS)[0]
    short = np.append(coef, theta[p:] + mean @ (theta[:p] - coef))
    lost = image - rows @ coef
    missed = np.linalg.norm(lost) / (np.linalg.norm(image) or 1)
    if missed > 1e-11:  # give the predictions back
        everywhere = np.ones(design.size, bool)
        inverse = accurate_inverse(design, Curvature(weight), 0 * theta, everywhere)
        short += inverse(design.tdot(root * lost))
    return short, missed <= 1e-6
