"""Weak directions: large columns that nearly cancel, such as start and end times.

Conjugate gradients scaled by the diagonal take them for solved, since so little of the
gradient points along them. They get a small exact solve of their own.
"""

import numpy as np
from scipy import linalg

from jaxlin.backend import Array, fetch, kernel
from jaxlin.design import Design
from jaxlin.solvers.curvature import Curvature, Softmax
from jaxlin.solvers.linalg import LinearMap, cho_solve, cholesky
from jaxlin.solvers.problem import Problem

_WEAK = 1e-5  # curvature along a direction, as a share of that of its columns
_COLUMNS, _ROWS, _DIRECTIONS = 300, 2000, 32  # at most, in the search


def weak_directions(problem: Problem) -> Array | None:
    """Rows of one output's unknowns, if there are any. A trace cannot look for them."""
    design = problem.design.replace(outputs=None)
    if design.namespace() is not np:
        return None
    squares, p = problem.moment("squares"), design.matrix.shape[1]
    l2 = problem.penalty.l2.reshape(-1, design.width).min(axis=0)
    # Among the other columns, the ridge alone keeps every direction from being weak.
    (large,) = (_WEAK * squares[:p] > l2[:p]).nonzero()
    if len(large) + design.intercept < 2:
        return None
    large = np.sort(large[np.argsort(-squares[large])[:_COLUMNS]])
    index = np.append(large, np.arange(p, design.width))
    sample, weight = design, problem.weight
    if design.n_rows > _ROWS:
        sample, weight = design.sample(weight, _ROWS)
    gram = sample.replace(matrix=sample.matrix.columns(large)).gram(weight)
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    unit = gram / scale / scale[:, None]
    np.fill_diagonal(unit, 1 + l2[index] / scale**2)
    if not np.isfinite(unit).all():  # the caller finds out, and names the cause
        return None
    values, vectors = linalg.eigh(unit, subset_by_value=(-np.inf, _WEAK))
    if not len(values):
        return None
    directions = np.zeros((min(len(values), _DIRECTIONS), design.width))
    directions[:, index] = vectors[:, :_DIRECTIONS].T / scale
    # All the rows tell them from flukes of the sample, and from exact dependence.
    values, turn = np.linalg.eigh(_along(design, problem.weight, directions))
    real = (design.eps**1.28 < values) & (values < _WEAK)
    return turn.T[real] @ directions if real.any() else None


def inverse_along(
    directions: Array, design: Design, curvature: Curvature, ridge: Array, free: Array
) -> LinearMap:
    """The Hessian's inverse within the directions' span, one output at a time."""
    shape, weights = (-1, design.width), curvature.diagonal()
    masks = np.broadcast_to(True if free is None else free, design.size).reshape(shape)
    spans, factors = directions * masks[:, None], []
    for k, (span, own) in enumerate(zip(spans, ridge.reshape(shape), strict=True)):
        small = _along(design, weights[k] if design.outputs else weights, span)
        factors.append(cholesky(small + (span * own) @ span.T, 0.0, design.eps**0.75))
    # Adding one vector to every class changes no probability: stay clear of it.
    shared = isinstance(curvature, Softmax) and free is None

    def apply(rhs: Array) -> Array:
        rhs = rhs.reshape(shape)
        parts = zip(factors, spans, rhs - shared * rhs.mean(axis=0), strict=True)
        x = np.array([cho_solve(factor, span @ r) @ span for factor, span, r in parts])
        return (x - shared * x.mean(axis=0)).reshape(-1)

    return apply


def _along(design: Design, weight: Array, directions: Array) -> Array:
    return fetch(_products(design.replace(outputs=None).dot(directions), weight))


@kernel
def _products(images: Array, weight: Array) -> Array:
    return (images * weight) @ images.T
