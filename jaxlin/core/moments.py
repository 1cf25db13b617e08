"""Least squares on tall dense data as a small quadratic, from one pass over X.

Rows are shifted by a guess at the means, a block at a time so that X is not copied
whole. The sums then correct the guess, which cancels few digits.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.backend import Array
from jaxlin.batching import batched_on_cpu
from jaxlin.core.chunks import CACHED, on_one_cpu
from jaxlin.core.inputs import Inputs
from jaxlin.design import Dense
from jaxlin.solvers.hessian import Explicit
from jaxlin.solvers.problem import Problem
from jaxlin.solvers.quadratic import Quadratic

_NARROW = 12  # columns: a sum for each fits in the registers
_SHORT = 1000  # rows: a running sum of so few stays accurate
_PANEL = 64  # columns
_ON_ACCELERATOR = 2**27  # entries in a block

Sums = tuple[Array, ...]


def summarised(inputs: Inputs, problem: Problem) -> tuple[Problem, Array]:
    """The problem with its `summary`, and the shift, which its design only records."""
    values = inputs.matrix.values  # type: ignore[union-attr]
    y = problem.y if problem.offset is None else problem.y - problem.offset
    weight = None if inputs.weight is None else lax.stop_gradient(problem.weight)
    centre = inputs.fit_intercept and inputs.intercept_penalty is None
    guess, level = jnp.zeros(values.shape[1], y.dtype), jnp.zeros(1, y.dtype)
    if centre:
        guess, level = _near_means(values, weight), _near_means(y[:, None], weight)
    guess, (gram, mean, cross, total, square) = _means(
        *lax.stop_gradient((values, guess, y - level, weight))
    )
    shift, anchor = (guess + mean, level + total) if centre else (guess, level)
    moved, raised = shift - guess, anchor - level
    edge, rest = mean - moved, total - raised
    gram = gram - mean[:, None] * mean + edge[:, None] * edge
    cross = cross - mean * total + edge * rest
    value = abs(square - total * total + rest[0] ** 2) / 2
    if inputs.fit_intercept:
        border = jnp.append(edge, 1)[None]
        gram = jnp.concatenate([jnp.concatenate([gram, edge[:, None]], 1), border])
        cross = jnp.concatenate([cross, rest])
    anchor = jnp.pad(anchor, (len(cross) - 1, 0))
    hessian = Explicit(gram, problem.design.eps)
    summary = Quadratic(hessian, anchor, value, -cross, None)  # type: ignore[arg-type]
    design = problem.design.replace(matrix=Dense(values, shift))
    return problem.replace(design=design, summary=summary), shift


def _near_means(X: Array, weight: Array) -> Array:
    """Exact for a constant column."""
    X, n = lax.stop_gradient(X), len(X)
    if weight is not None or jax.device_count() > 1:
        weight = jnp.ones(n, X.dtype) if weight is None else weight
        return Dense(X, jnp.zeros(X.shape[1], X.dtype)).centred(weight)[1]
    # The mean of m rows is within √(n/m) deviations of the mean of them all.
    if n <= 128:
        return X[n // 2]
    return X[0] + (X[:: math.isqrt(n) // 4] - X[0]).mean(axis=0)


def _means(X: Array, shift: Array, y: Array, weight: Array) -> tuple[Array, Sums]:
    """A shift, and weighted means of z·zᵀ, z, z·y, y and y² over rows z of X − shift."""
    n, p = X.shape
    root = None if weight is None else jnp.sqrt(weight)
    if p <= _NARROW and n <= _SHORT:
        return _of_small(X, shift, y, *([] if root is None else [root]))
    entries = max(CACHED, 4 * p * p) if on_one_cpu() else _ON_ACCELERATOR
    if X.size <= entries or jax.device_count() > 1:
        return _of_block(X, shift, y, root)
    height = math.ceil(n / math.ceil(X.size / entries))

    def add_block(i: Array, totals: Sums) -> Sums:
        # The last block is moved back to fit, and leaves out the rows that it repeats.
        first = jnp.minimum(i * height, n - height)
        new = (jnp.arange(height) >= i * height - first).astype(X.dtype)
        rows, targets, roots = jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, first, height), (X, y, root)
        )
        roots = new * (n**-0.5 if root is None else roots)
        return tuple(map(jnp.add, totals, _of_block(rows, shift, targets, roots)[1]))

    zeros = tuple(jnp.zeros(shape, X.dtype) for shape in [(p, p), p, p, (), ()])
    return shift, lax.fori_loop(0, math.ceil(n / height), add_block, zeros)


def _of_block(
    X: Array, shift: Array, y: Array, root: Array = None
) -> tuple[Array, Sums]:
    root = jnp.full(len(X), len(X) ** -0.5, X.dtype) if root is None else root
    y, p = y * root, X.shape[1]
    # XLA has no symmetric product, but panels of columns can skip the mirrored tiles.
    count = min(max(p // _PANEL, 1), 4) if on_one_cpu() and X.size > CACHED // 4 else 1
    spans = [slice(p * i // count, p * (i + 1) // count) for i in range(count)]
    panels = [(X[:, span] - shift[span]) * root[:, None] for span in spans]
    tiles = {
        (i, j): lax.dot_general(panels[i], panels[j], (((0,), (0,)), ((), ())))
        for i in range(count)
        for j in range(i + 1)
    }
    gram = jnp.block(
        [
            [tiles[i, j] if j <= i else tiles[j, i].T for j in range(count)]
            for i in range(count)
        ]
    )
    mean, cross = (jnp.concatenate([v @ Z for Z in panels]) for v in (root, y))
    return shift, (gram, mean, cross, root @ y, y @ y)


def _of_batch(
    X: Array, shift: Array, y: Array, root: Array = None
) -> tuple[Array, Sums]:
    """For narrow matrices, one loop takes less time than a call to BLAS for each."""

    def means(*terms: Array) -> list[Array]:
        zeros = (np.zeros((), X.dtype),) * len(terms)
        sums = lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), (1,))
        return [a / X.shape[1] if root is None else a for a in sums]

    def weighed(values: Array) -> Array:
        return values if root is None else (values.T * root.T**2).T

    def products(Z: Array) -> list[Array]:
        left, columns = weighed(Z), lax.split(Z, [1] * Z.shape[2], axis=2)
        *gram, cross, mean = means(*(left * c for c in (*columns, y[..., None])), left)
        return [jnp.stack(gram, axis=1), mean, cross]

    # Shifting costs as much again, so it waits until some mean would cancel digits.
    gram, mean, _ = raw = products(X)
    squares = gram.reshape(len(X), -1)[:, :: X.shape[2] + 1]
    limit = float(jnp.finfo(X.dtype).eps) ** -0.16
    shift, *sums = lax.cond(
        (mean**2 > limit * (squares - mean**2)).any() & shift.any(),
        lambda: [shift, *products(X - shift[:, None])],
        lambda: [jnp.zeros_like(shift), *raw],
    )
    return shift, (*sums, *means(weighed(y), weighed(y) * y))


_of_small = batched_on_cpu(_of_block, _of_batch)


def written_out(problem: Problem) -> Problem:
    """The problem with its centred X formed, for work that reads it many times."""
    if problem.summary is None:
        return problem
    lazy: Dense = problem.design.matrix  # type: ignore[assignment]
    design = problem.design.replace(matrix=Dense(lazy.values - lazy.shift))
    return problem.replace(
        design=design, known={"gram": problem.summary.hessian.matrix}
    )
