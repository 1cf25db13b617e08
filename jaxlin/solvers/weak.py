"""Weak directions: large columns that nearly cancel, such as start and end times.

Conjugate gradients scaled by the diagonal take them for solved, since so little of the
gradient points along them. They get a small exact solve of their own.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, Frozen, branch, loop, namespace, put, stack_map
from jaxlin.batching import batched_on_cpu
from jaxlin.design import Design
from jaxlin.solvers.curvature import Curvature, Softmax
from jaxlin.solvers.linalg import LinearMap, cho_solve, cholesky
from jaxlin.solvers.problem import Problem

_WEAK = 1e-5  # curvature along a direction, as a share of that of its columns
#: How many of the largest columns are searched at first, and at most.
_SEARCHED = {np: (300, 2400), jnp: (24, 300)}
_ROWS = 2000  # at least, in the host's search
_TOGETHER = 16  # directions in one product on the host


class Weak(Frozen):
    """Directions among one output's unknowns, which are zero except at `index`."""

    index: Array
    basis: Array  # a row for each; a trace pads it with zeros
    scale: Array = 1.0  # the columns' lengths, times which the rows are orthonormal

    def trimmed(self) -> Self:
        """Without rows of zeros, except under a trace."""
        if namespace(self.basis) is jnp:
            return self
        return self.replace(basis=self.basis[self.basis.any(axis=1)])

    def spread(self, values: Array, width: int) -> Array:
        """From the coordinates at `index` to all of them."""
        xp = namespace(values, self.index)
        zeros = xp.zeros((*values.shape[:-1], width), values.dtype)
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

        products: Array
        if namespace(basis) is jnp:
            first = basis.any(axis=1), jnp.zeros_like(basis)
            products = loop(jnp, lambda state: state[0].any(), next_row, first)[1]
        else:
            groups = np.split(basis, range(_TOGETHER, len(basis), _TOGETHER))
            products = np.concatenate([product(rows) for rows in groups])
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
        xp, basis = namespace(self.basis), self.basis
        identity = xp.eye(len(basis), dtype=ridge.dtype)

        def gather(values: Array) -> Array:
            return values.reshape(-1, design.width)[:, self.index]

        def invert(mask: Array, ridge: Array, weight: Array) -> Array:
            turn = identity if free is None else self._sparing(mask)
            span = self.replace(basis=turn @ basis * mask)
            small = span.hessian(design, weight) + (span.basis * ridge) @ span.basis.T
            return turn.T @ cho_solve(cholesky(small, 0.0, design.eps**0.75), turn.T).T

        masks = gather(xp.broadcast_to(True if free is None else free, design.size))
        weights = curvature.diagonal().reshape(len(masks), -1)
        inverses = branch(
            xp,
            basis.any(),
            lambda: stack_map(xp, invert, masks, gather(ridge), weights),
            lambda: xp.zeros((len(masks), *identity.shape), ridge.dtype),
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
    weak: Weak
    count: Array  # of the columns in the next round
    going: Array


def weak_directions(problem: Problem) -> Weak | None:
    """Those among the largest columns. On the host, None if there are none.

    The search doubles for as long as the smaller half of its columns takes part.
    """
    design, weight = problem.design.replace(outputs=None), problem.weight
    xp, (n, p) = design.namespace(), design.matrix.shape
    l2 = problem.penalty.l2.reshape(-1, design.width).min(axis=0)
    squares = problem.moment("squares")[:p]
    # Among the other columns, the ridge alone keeps every direction from being weak.
    large = squares * (_WEAK * squares > l2[:p])
    first, most = _SEARCHED[xp]
    if xp is jnp:  # its matrices have one size, which must stay small beside X
        most = int(np.clip(design.matrix.entries**0.5 / 4, first, most))
    most = min(most, p, max(n - 1, 2))  # beyond the rows, all would be dependent
    available = xp.minimum((large > 0).sum(), most)
    possible = available + design.intercept >= 2
    if xp is np and not possible:
        return None
    order = jax.lax.top_k(large, most)[1] if xp is jnp else np.argsort(-large)[:most]

    def with_intercept(columns: Array) -> Array:
        return xp.append(columns, xp.arange(p, design.width, dtype=columns.dtype))

    def search(last: _Search) -> _Search:
        count = xp.minimum(last.count, available)
        index = with_intercept(order if xp is jnp else order[:count])
        place = xp.arange(len(index))
        wanted = (place < count) | (index == p)
        gram = _gram(design, weight, index, wanted).astype(l2.dtype)
        scale = xp.sqrt(xp.where(gram.diagonal() > 0, gram.diagonal(), 1))
        unit = gram / scale / scale[:, None]
        unit = xp.where(place == place[:, None], 1 + l2[index] / scale**2, unit)
        values, vectors = _eigh(unit)
        found = (vectors * (values < _WEAK)).T / scale
        weak = _confirmed(Weak(index, found, scale).trimmed(), design, weight)
        share = ((weak.basis * scale) ** 2).sum(axis=0) @ (2 * place >= count)
        return _Search(weak, 2 * last.count, (share > 0.1) & (count < available))

    index = with_intercept(order)
    padding = xp.zeros((len(index) * (xp is jnp), len(index)), l2.dtype)
    none = Weak(index, padding, l2[index])
    start = _Search(none, first, possible)
    weak = loop(xp, lambda state: state.going, search, start).weak
    return weak if len(weak.basis) else None


def _gram(design: Design, weight: Array, index: Array, wanted: Array) -> Array:
    """The Gram matrix of the `wanted` unknowns at `index`, which end with any intercept."""
    if design.namespace() is jnp:  # where sparse storage has no subsets
        picks = jnp.diag(wanted.astype(design.matrix.dtype))
        return Weak(index, picks).hessian(design, weight)
    rows = max(_ROWS, 2 * len(index))
    if design.n_rows > rows:
        design, weight = design.sample(weight, rows)
    columns = index[: len(index) - design.intercept]
    return design.replace(matrix=design.matrix.columns(columns)).gram(weight)


def _confirmed(found: Weak, design: Design, weight: Array) -> Weak:
    """All the rows tell weak directions from a sample's flukes and exact dependence."""

    def confirm() -> Weak:
        values, turn = _eigh(found.hessian(design, weight))
        real = (design.eps**1.28 < values) & (values < _WEAK)
        return found.replace(basis=(turn * real).T @ found.basis).trimmed()

    return branch(namespace(found.basis), found.basis.any(), confirm, lambda: found)


def _eigh(matrix: Array) -> tuple[Array, Array]:
    xp = namespace(matrix)
    # Values that are not finite are the fit's to report.
    matrix = xp.where(xp.isfinite(matrix).all(), matrix, xp.ones_like(matrix))
    eigh = np.linalg.eigh if xp is np else batched_on_cpu(jnp.linalg.eigh)
    return eigh(matrix)
