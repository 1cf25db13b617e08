"""Least squares on tall dense data as a small quadratic, from one pass over X.

Rows are shifted by a guess at the means, a block at a time so that X is not copied
whole. The sums then correct the guess, which cancels few digits.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.backend import Array
from jaxlin.batching import batched_on_cpu
from jaxlin.core.chunks import on_one_cpu
from jaxlin.core.inputs import Inputs
from jaxlin.design import for_trace
from jaxlin.design.shards import fold_blocks
from jaxlin.problem.hessian import Explicit
from jaxlin.problem.problem import Problem
from jaxlin.problem.quadratic import Quadratic
from jaxlin.problem.sums import Sums

_NARROW = 12  # columns: a sum for each fits in the registers
_SHORT = 1000  # rows: a running sum of so few stays accurate
_PANEL = 64  # columns
_CACHED = 2**19  # entries in a block on a CPU
_ON_ACCELERATOR = 2**27  # entries in a block

Shifts = tuple[Array, Array]
Means = tuple[Array, ...]


def summarised(inputs: Inputs, problem: Problem) -> tuple[Problem, Array]:
    """The problem with its `summary`, and the shift, which its design only records."""
    values = inputs.matrix.array
    y = problem.y if problem.offset is None else problem.y - problem.offset
    weight = None if inputs.weight is None else lax.stop_gradient(problem.weight)
    centre = inputs.fit_intercept and inputs.intercept_penalty is None
    (guess, level), (gram, mean, cross, total, square) = _means(
        *lax.stop_gradient((values, y)), weight, centre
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
    design = problem.design.replace(matrix=for_trace(values, shift))
    return problem.replace(design=design, summary=summary), shift


def _guess(X: Array, y: Array, weight: Array, centre: bool) -> Shifts:
    if not centre:
        return jnp.zeros(X.shape[1], X.dtype), jnp.zeros(1, X.dtype)
    level = y.mean() if weight is None else y @ weight
    return _near_means(X, weight), level[None]


def _near_means(X: Array, weight: Array) -> Array:
    """Exact for a constant column."""
    n, p = X.shape
    if weight is not None or jax.device_count() > 1:
        weight = jnp.ones(n, X.dtype) if weight is None else weight
        return for_trace(X, jnp.zeros(p, X.dtype)).centred(weight)[1]
    # An outlier among 4·√n rows moves their mean by a quarter of a deviation at most.
    sample = X[:: max(1, math.isqrt(n) // 4)]
    return X[0] + (sample - X[0]).mean(axis=0)


def _means(X: Array, y: Array, weight: Array, centre: bool) -> tuple[Shifts, Means]:
    """Weighted means of x·xᵀ, x, x·y, y and y², after shifts of the rows x and of y."""
    n, p = X.shape

    def whole(X: Array, y: Array, weight: Array = None) -> tuple[Shifts, Means]:
        shift, level = _guess(X, y, weight, centre)
        weight = jnp.full(n, 1 / n, X.dtype) if weight is None else weight
        return (shift, level), _of_block(X, shift, y - level, jnp.sqrt(weight))

    if p <= _NARROW and n <= _SHORT:
        batchable = batched_on_cpu(whole, functools.partial(_of_batch, centre))
        return batchable(X, y, *([] if weight is None else [weight]))
    entries = max(_CACHED, 4 * p * p) if on_one_cpu() else _ON_ACCELERATOR
    if X.size <= entries or jax.device_count() > 1:
        return whole(X, y, weight)
    shift, level = _guess(X, y, weight, centre)

    def add_block(cut: Any, fresh: Array, totals: Means) -> Means:
        rows, targets, shares = jax.tree.map(lambda a: cut(a, 0), (X, y, weight))
        root = jnp.sqrt(fresh.astype(X.dtype) * (1 / n if weight is None else shares))
        return tuple(
            map(jnp.add, totals, _of_block(rows, shift, targets - level, root))
        )

    zeros = tuple(jnp.zeros(shape, X.dtype) for shape in [(p, p), p, p, (), ()])
    return (shift, level), fold_blocks(add_block, n, entries // p, zeros)


def _of_block(X: Array, shift: Array, y: Array, root: Array) -> Means:
    y, p = y * root, X.shape[1]
    # XLA has no symmetric product, but panels of columns can skip the mirrored tiles.
    count = min(max(p // _PANEL, 1), 4) if on_one_cpu() and X.size > _CACHED // 4 else 1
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
    return gram, mean, cross, root @ y, y @ y


def _of_batch(
    centre: bool, X: Array, y: Array, weight: Array = None
) -> tuple[Shifts, Means]:
    """For narrow matrices, one loop takes less time than a call to BLAS for each."""

    def means(*terms: Array) -> list[Array]:
        zeros = (np.zeros((), X.dtype),) * len(terms)
        sums = lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), (1,))
        return [a / X.shape[1] if weight is None else a for a in sums]

    def weighed(values: Array) -> Array:
        return values if weight is None else (values.T * weight.T).T

    def products(X: Array, y: Array) -> Means:
        left, columns = weighed(X), lax.split(X, [1] * X.shape[2], axis=2)
        *gram, cross, mean = means(*(left * c for c in (*columns, y[..., None])), left)
        return jnp.stack(gram, axis=1), mean, cross, *means(weighed(y), weighed(y) * y)

    def shifted() -> tuple[Shifts, Means]:
        shift = jax.vmap(_near_means)(X, weight)
        return (shift, level), products(X - shift[:, None], y - level)

    gram, mean, _, total, square = sums = products(X, y)
    level = total[:, None]
    raw = (jnp.zeros_like(mean), jnp.zeros_like(level)), sums
    if not centre:
        return raw
    # Shifting costs as much again, so it waits until some mean would cancel digits.
    squares = lax.collapse(gram, 1)[:, :: X.shape[2] + 1]
    most = 1 / (1 + float(jnp.finfo(X.dtype).eps) ** 0.16)
    far = (mean**2 > most * squares) | (level**2 > most * square[:, None])
    return lax.cond(far.any(), shifted, lambda: raw)


def written_out(problem: Problem) -> Problem:
    """The problem with its centred X formed, for work that reads it many times."""
    if problem.summary is None:
        return problem
    design = problem.design.replace(matrix=for_trace(problem.design.matrix.toarray()))
    sums = Sums(problem.summary.hessian.matrix, by_gram=True)
    return problem.replace(design=design, sums=sums)
