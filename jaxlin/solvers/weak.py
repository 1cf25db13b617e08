"""Weak directions: large columns that nearly cancel, such as start and end times.

Conjugate gradients scaled by the diagonal take them for solved, since so little of the
gradient points along them. They get a small exact solve of their own.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, branch, fetch, kernel, namespace, stack_map
from jaxlin.batching import batched_on_cpu
from jaxlin.design import Design
from jaxlin.solvers.curvature import Curvature, Softmax
from jaxlin.solvers.linalg import LinearMap, cho_solve, cholesky
from jaxlin.solvers.problem import Problem

_WEAK = 1e-5  # curvature along a direction, as a share of that of its columns
_ROWS = 2000  # in the host's search
#: The most columns searched and directions kept. A trace pays for all of them.
_LIMITS = {np: (300, 32), jnp: (24, 6)}


def weak_directions(problem: Problem) -> Array | None:
    """Rows of one output's unknowns. A trace pads them with zeros; else None if none."""
    design = problem.design.replace(outputs=None)
    xp, p = design.namespace(), design.matrix.shape[1]
    l2 = problem.penalty.l2.reshape(-1, design.width).min(axis=0)
    squares = problem.moment("squares")[:p]
    # Among the other columns, the ridge alone keeps every direction from being weak.
    large = squares * (_WEAK * squares > l2[:p])
    n_columns, count = _LIMITS[xp]

    def search() -> Array:
        if xp is np:
            (columns,) = large.nonzero()
            columns = np.sort(columns[np.argsort(-large[columns])[:n_columns]])
        else:
            columns = jax.lax.top_k(large, min(n_columns, p))[1]
        index = xp.append(columns, xp.arange(p, design.width, dtype=columns.dtype))
        gram = _gram(design, problem.weight, index).astype(l2.dtype)
        scale = xp.sqrt(xp.where(gram.diagonal() > 0, gram.diagonal(), 1))
        unit = gram / scale / scale[:, None]
        unit = xp.where(np.eye(len(index), dtype=bool), 1 + l2[index] / scale**2, unit)
        values, vectors = _eigh(unit)
        found = (vectors * (values < _WEAK)).T[:count] / scale
        if xp is np:
            directions = np.zeros((np.count_nonzero(values[:count] < _WEAK), len(l2)))
            directions[:, index] = found[: len(directions)]
            if not len(directions):
                return directions
        else:
            directions = none.at[: len(found), index].set(found)
        # All the rows tell them from flukes of a sample, and from exact dependence.
        values, turn = _eigh(_along(design, problem.weight, directions))
        real = (design.eps**1.28 < values) & (values < _WEAK)
        return ((turn * real).T @ directions).astype(l2.dtype)

    none = xp.zeros((count * (xp is jnp), design.width), l2.dtype)
    possible = (large > 0).sum() + design.intercept >= 2
    directions = branch(xp, possible, search, lambda: none)
    if xp is jnp:
        return directions
    return directions[directions.any(axis=1)] if directions.any() else None


def inverse_along(
    directions: Array, design: Design, curvature: Curvature, ridge: Array, free: Array
) -> LinearMap:
    """The Hessian's inverse within the directions' span, one output at a time."""
    xp, shape = namespace(directions), (-1, design.width)
    masks = xp.broadcast_to(True if free is None else free, design.size).reshape(shape)
    identity = xp.eye(len(directions), dtype=ridge.dtype)

    def invert(mask: Array, ridge: Array, weight: Array) -> Array:
        span = directions * mask
        small = _along(design, weight, span) + (span * ridge) @ span.T
        return cho_solve(cholesky(small, 0.0, design.eps**0.75), identity)

    weights = curvature.diagonal().reshape(len(masks), -1)
    inverses = branch(
        xp,
        directions.any(),
        lambda: stack_map(xp, invert, masks, ridge.reshape(shape), weights),
        lambda: xp.zeros((len(masks), *identity.shape), ridge.dtype),
    )
    # Adding one vector to every class changes no probability: stay clear of it.
    shared = isinstance(curvature, Softmax) and free is None

    def project(x: Array) -> Array:
        return x - x.mean(axis=0) if shared else x * masks

    def apply(rhs: Array) -> Array:
        pull = project(rhs.reshape(shape)) @ directions.T
        return project((inverses @ pull[..., None])[..., 0] @ directions).reshape(-1)

    return apply


def _gram(design: Design, weight: Array, index: Array) -> Array:
    """The Gram matrix of the unknowns at `index`, which end with any intercept."""
    if design.namespace() is not np:  # where sparse storage has no subsets
        return _along(
            design,
            weight,
            jax.nn.one_hot(index, design.width, dtype=design.matrix.dtype),
        )
    if design.n_rows > _ROWS:
        design, weight = design.sample(weight, _ROWS)
    columns = index[: len(index) - design.intercept]
    return design.replace(matrix=design.matrix.columns(columns)).gram(weight)


def _along(design: Design, weight: Array, directions: Array) -> Array:
    dot = design.replace(outputs=None).dot
    traced = namespace(directions) is jnp  # its sparse products take room for each
    images = jax.lax.map(dot, directions) if traced else dot(directions)
    return fetch(_products(images, weight)).astype(directions.dtype)


@kernel
def _products(images: Array, weight: Array) -> Array:
    return (images * weight) @ images.T


def _eigh(matrix: Array) -> tuple[Array, Array]:
    xp = namespace(matrix)
    # Values that are not finite are the fit's to report.
    matrix = xp.where(xp.isfinite(matrix).all(), matrix, xp.ones_like(matrix))
    eigh = np.linalg.eigh if xp is np else batched_on_cpu(jnp.linalg.eigh)
    return eigh(matrix)
