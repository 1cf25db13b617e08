"""Where many coefficient vectors fit equally well, choose the shortest."""

import numpy as np

from jaxlin.backend import Array
from jaxlin.runtime.data import Data
from jaxlin.runtime.factor import CholeskyFactor, accurate_root, factorise
from jaxlin.solvers.linalg import conjugate_gradients
from jaxlin.solvers.problem import Problem


def by_factoring(data: Data, theta: Array) -> Array:
    """Remove the part of θ that changes no prediction."""
    size = data.design.size
    factor = factorise(data, np.zeros(size))
    if isinstance(factor, CholeskyFactor) or factor.rank == size:
        return theta
    root = accurate_root(data)
    image = theta.reshape(-1, size) @ root.T
    return (image @ (root @ factor.root) @ factor.root.T).reshape(-1)


def by_products(problem: Problem, theta: Array) -> Array:
    """The same without a Gram matrix, if the penalty is too faint to have done it."""
    matrix, p = problem.design.matrix, problem.design.matrix.shape[1]
    l2, squares = problem.penalty.l2[:p], problem.moment("squares")[:p]
    if not l2.min() == l2.max() <= 1e-8 * squares[squares > 0].min(initial=np.inf):
        return theta
    root = np.sqrt(problem.weight)
    mean = matrix.tdot(problem.weight) * problem.design.intercept

    def forward(coef: Array) -> Array:
        return root * (matrix.dot(coef) - mean @ coef)

    def back(dual: Array) -> Array:
        return matrix.tdot(root * dual) - mean * (root @ dual)

    dual, reached = conjugate_gradients(
        lambda dual: forward(back(dual)), lambda r: r, forward(theta[:p]), 1e-12, 2000
    )
    coef = back(dual)
    shorter = np.linalg.norm(coef - theta[:p]) > 1e-6 * np.linalg.norm(coef)
    if not (reached and shorter):
        return theta
    return np.append(coef, theta[p:] + mean @ (theta[:p] - coef))
