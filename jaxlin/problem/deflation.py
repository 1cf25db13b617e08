"""Weak directions: large columns that nearly cancel, such as start and end times.

Conjugate gradients scaled by the diagonal take them for solved, since so little of the
gradient points along them. Under a trace they get a small exact solve of their own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, Frozen, LinearMap, branch, loop, put, stack_map
from jaxlin.batching import batched_on_cpu
from jaxlin.design import Design
from jaxlin.linalg.cholesky import cho_solve, cholesky
from jaxlin.problem.curvature import Curvature, Softmax
from jaxlin.problem.problem import Problem

_WEAK = 1e-5  # curvature along a direction, as a share of that of its columns
_SEARCHED = 24, 300  # of the largest columns: at first, and at most


class Deflation(Frozen):
    """Directions among one output's unknowns, which are zero except at `index`."""

    index: Array
    basis: Array  # a row for each, padded with zeros
    scale: Array = 1.0  # the columns' lengths, times which the rows are orthonormal

    def spread(self, values: Array, width: int) -> Array:
        """From the coordinates at `index` to all of them."""
        zeros = jnp.zeros((*values.shape[:-1], width), values.dtype)
        return put(zeros, self.index, values)

    def hessian(self, design: Design, weight: Array) -> Array:
        """The weighted Gram matrix of the directions' images."""
        design, basis = design.replace(outputs=None), self.basis

        def product(rows: Array) -> Array:
            move = design.dot(self.spread(rows, design.width))
            image = design.tdot(Curvature(weight).times(move))
            return image[..., self.index].astype(basis.dtype)

        def next_row(state: tuple[Array, Array]) -> tuple[Array, Array]:
            i = state[0].argmax()
            return state[0].at[i].set(False), state[1].at[i].set(product(basis[i]))

        first = basis.any(axis=1), jnp.zeros_like(basis)
        products = loop(jnp, lambda state: state[0].any(), next_row, first)[1]
        small = products @ basis.T
        return (small + small.T) / 2

    def _sparing(self, free: Array) -> Array:
        """The mixtures of directions that stay weak when only `free` coordinates move."""
        held = self.basis * self.scale * ~free
        values, turn = _eigh(held @ held.T)
        return (turn * (values < _WEAK)).T

    def inverse(
        self, design: Design, curvature: Curvature, ridge: Array, free: Array
    ) -> LinearMap:
        """The Hessian's inverse within the directions' span, one output at a time."""
        basis = self.basis
        identity = jnp.eye(len(basis), dtype=ridge.dtype)

        def gather(values: Array) -> Array:
            return values.reshape(-1, design.width)[:, self.index]

        def invert(mask: Array, ridge: Array, weight: Array) -> Array:
            turn = identity if free is None else self._sparing(mask)
            span = self.replace(basis=turn @ basis * mask)
            small = span.hessian(design, weight) + (span.basis * ridge) @ span.basis.T
            return turn.T @ cho_solve(cholesky(small, 0.0, design.eps**0.75), turn.T).T

        masks = gather(jnp.broadcast_to(True if free is None else free, design.size))
        weights = curvature.diagonal().reshape(len(masks), -1)
        inverses = branch(
            jnp,
            basis.any(),
            lambda: stack_map(jnp, invert, masks, gather(ridge), weights),
            lambda: jnp.zeros((len(masks), *identity.shape), ridge.dtype),
        )
        # Adding one vector to every class changes no probability: stay clear of it.
        shared = isinstance(curvature, Softmax) and free is None

        def project(x: Array) -> Array:
            return x - x.mean(axis=0) if shared else x * masks

        def apply(rhs: Array) -> Array:
            pull = project(gather(rhs)) @ basis.T
            step = project((inverses @ pull[..., None])[..., 0] @ basis)
            return self.spread(step, design.width).reshape(-1)

        return apply


class _Search(NamedTuple):
    weak: Deflation
    count: Array  # of the columns in the next round
    going: Array


def weak_directions(problem: Problem) -> Deflation | None:
    """Those among the largest columns. None on the host, where the judge finds them.

    The search doubles for as long as the smaller half of its columns takes part.
    """
    design, weight = problem.design.replace(outputs=None), problem.weight
    if design.namespace() is np:
        return None
    n, p = design.matrix.shape
    l2 = problem.penalty.l2.reshape(-1, design.width).min(axis=0)
    squares = problem.moment("squares")[:p]
    # Among the other columns, the ridge alone keeps every direction from being weak.
    large = squares * (_WEAK * squares > l2[:p])
    # The matrices have one size, which must stay small beside X.
    most = int(np.clip(design.matrix.entries**0.5 / 4, *_SEARCHED))
    most = min(most, p, max(n - 1, 2))  # beyond the rows, all would be dependent
    available = jnp.minimum((large > 0).sum(), most)
    order = jax.lax.top_k(large, most)[1]
    index = jnp.append(order, jnp.arange(p, design.width, dtype=order.dtype))

    def search(last: _Search) -> _Search:
        count, place = jnp.minimum(last.count, available), jnp.arange(len(index))
        picks = jnp.diag(((place < count) | (index == p)).astype(design.matrix.dtype))
        gram = Deflation(index, picks).hessian(design, weight).astype(l2.dtype)
        scale = jnp.sqrt(jnp.where(gram.diagonal() > 0, gram.diagonal(), 1))
        unit = gram / scale / scale[:, None]
        unit = jnp.where(place == place[:, None], 1 + l2[index] / scale**2, unit)
        values, vectors = _eigh(unit)
        found = (vectors * (values < _WEAK)).T / scale
        weak = _confirmed(Deflation(index, found, scale), design, weight)
        share = ((weak.basis * scale) ** 2).sum(axis=0) @ (2 * place >= count)
        return _Search(weak, 2 * last.count, (share > 0.1) & (count < available))

    none = Deflation(index, jnp.zeros((len(index), len(index)), l2.dtype), l2[index])
    start = _Search(none, _SEARCHED[0], available + design.intercept >= 2)
    return loop(jnp, lambda state: state.going, search, start).weak


def _confirmed(found: Deflation, design: Design, weight: Array) -> Deflation:
    """Products with the data tell weak directions from exact dependence."""

    def confirm() -> Deflation:
        values, turn = _eigh(found.hessian(design, weight))
        # The eigenvalues' own errors are relative to the largest.
        least = design.eps**1.28 + 100 * design.eps * abs(values).max()
        real = (least < values) & (values < _WEAK)
        return found.replace(basis=(turn * real).T @ found.basis)

    return branch(jnp, found.basis.any(), confirm, lambda: found)


def _eigh(matrix: Array) -> tuple[Array, Array]:
    # Values that are not finite are the fit's to report.
    matrix = jnp.where(jnp.isfinite(matrix).all(), matrix, jnp.ones_like(matrix))
    return batched_on_cpu(jnp.linalg.eigh)(matrix)
