"""Where many coefficient vectors fit equally well, choose the shortest."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from jaxlin.backend import Array
from jaxlin.devices import to_host
from jaxlin.linalg.pseudoinverse import shortest_mixtures
from jaxlin.problem.accurate import (
    accurate_inverse,
    can_factor,
    steps_worth_a_factor,
    whitened_hessian,
)
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit

_STEPS = 100, 5000  # of LSQR: the fewest that are worth trying, and the most


def shortened(data: Data, fit: Fit) -> Fit:
    if not (fit.dependent and np.isfinite(fit.coef).all()):
        return fit
    design = data.design.replace(outputs=len(fit.coef) if fit.coef.ndim > 1 else None)
    theta = shortest(data, design.unknowns(fit.coef, fit.intercept, data.shift))
    coef, intercept = design.model(theta, data.shift)
    return fit._replace(coef=coef, intercept=intercept, dependent=False)


def shortest(data: Data, theta: Array) -> Array:
    """Remove the part of θ that changes no prediction."""
    design, curvature = data.design, Curvature(data.shares)
    thetas, size = theta.reshape(-1, design.size), design.size
    steps = steps_worth_a_factor(design, curvature) if can_factor(size) else _STEPS[1]
    if steps >= _STEPS[0] and data.sums.null is None:
        found = [_by_products(data, each, steps) for each in thetas]
        if all(reached for _, reached in found):
            return np.concatenate([each for each, _ in found])
    if data.sums.null is None:
        whitened = whitened_hessian(design, curvature, np.zeros(size), np.arange(size))
        data.sums.null = whitened.null
    null, norm = data.sums.null, np.sqrt(data.squares())
    thetas = thetas * (norm > 0)

    def felt(columns: Array) -> Array:
        return np.sqrt(to_host(design.dot(columns.T) ** 2 @ data.shares))

    unit = felt(thetas.T).max()
    if not (len(null) and unit):
        return thetas.reshape(-1)
    # Rounding noise on a small column outside the dependency would dominate the norm.
    null = null / np.linalg.norm(null * norm, axis=1, keepdims=True)
    null = null * (abs(null) * norm > 1e-11)
    counted, reach = (
        np.arange(size) < len(data.shift),
        norm + abs(design.offset_of_unknowns()),
    )
    short = shortest_mixtures(thetas.T / unit, null.T, felt, counted, reach, design.eps)
    return unit * short.T.reshape(-1)


def _by_products(data: Data, theta: Array, steps: int) -> tuple[Array, bool]:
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
    coef = lsqr(rows, image, atol=0, btol=1e-13, conlim=0, iter_lim=steps)[0]
    short = np.append(coef, theta[p:] + mean @ (theta[:p] - coef))
    lost = image - rows @ coef
    missed = np.linalg.norm(lost) / (np.linalg.norm(image) or 1)
    if missed > 1e-6 and can_factor(design.size):
        return theta, False
    if missed > 1e-11:  # give the predictions back
        everywhere = np.ones(design.size, bool)
        inverse = accurate_inverse(design, Curvature(weight), 0 * theta, everywhere)
        short += inverse(design.tdot(root * lost))
    return short, True
