"""A large dense tracer whose products have more precision than its values."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array
from jaxlin.batching import on_one_cpu
from jaxlin.design import products
from jaxlin.design.dense import Dense, Uncopied
from jaxlin.design.matrix import Matrix
from jaxlin.design.sampling import draw_rows
from jaxlin.design.shards import fold_blocks

_SAMPLE = 1000  # rows
_CACHED = 2**18  # entries in a block that is written and then read again


def widened(
    matrix: Matrix, dtype: Any, differentiable: bool = False, outputs: int = 1
) -> Matrix:
    """A traced matrix with products in `dtype`. Only a small or sparse one is copied."""
    if matrix.array is None or matrix.entries * outputs**0.5 <= products.CACHED:
        return matrix.astype(dtype)
    # The transpose of a loop over blocks would keep them all.
    kind = _ByBlocks if on_one_cpu() and not differentiable else _Widened
    return kind(matrix.array, jnp.zeros(matrix.shape[1], dtype))


class _Widened(Uncopied):
    def centred(self, weight: Array) -> tuple[Self, Array]:
        rows = Dense(self.values, self.shift)
        if weight.ndim and self.picks_rows and self.shape[0] > _SAMPLE:
            rows, weight = (
                self.rows(draw_rows(weight, len(weight), _SAMPLE)),
                np.float64(1),
            )
        step = rows.centred(weight)[1]
        return self.shifted(step), step

    def rows(self, index: Array) -> Dense:  # type: ignore[override]
        return Dense(super().rows(index).toarray())

    def columns(self, index: Array) -> Dense:  # type: ignore[override]
        return Dense(super().columns(index).toarray())

    def rough(self) -> Matrix:
        return _Rough(self.values, self.shift)

    def quick_gram(self, weight: Array, ones: bool) -> tuple[Array, float]:
        values = self.values
        gram = products.gram_by_blocks(
            values, self.shift, weight, ones, None, values.dtype
        )
        # Rounding errors add up down the rows of a block.
        height = min(products.block_height(values), len(values))
        return gram, float(np.finfo(values.dtype).eps) * max(1, height**0.5 / 64)

    def row_gram(self, scale: Array) -> Array:
        def add(cut: Any, fresh: Array, total: Array) -> Array:
            block = (cut(self.values, 1) - cut(self.shift, 0)) * (cut(scale, 0) * fresh)
            return total + block @ block.T

        (n, p), width = self.shape, products.block_height(self.values.T)
        return fold_blocks(add, p, width, jnp.zeros((n, n), self.dtype))


class _ByBlocks(_Widened):
    """On a CPU, blocks that stay in cache make each product, and a batch of them, BLAS's."""

    def _fold(self, add: Callable[..., Array], first: Array) -> Array:
        def visit(cut: Any, fresh: Array, total: Array) -> Array:
            return add(cut(self.values, 0) - self.shift, cut, fresh, total)

        n, p = self.shape
        return fold_blocks(visit, n, max(_CACHED // p, 16), first)

    def dot(self, w: Array) -> Array:
        def fill(block: Array, cut: Any, _: Array, z: Array) -> Array:
            start = cut(jnp.arange(self.shape[0]), 0)[0]
            part = block @ w if w.ndim == 1 else w @ block.T  # XLA's quicker ways round
            return jax.lax.dynamic_update_slice_in_dim(z, part, start, -1)

        return self._fold(fill, jnp.zeros((*w.shape[:-1], self.shape[0]), self.dtype))

    def tdot(self, r: Array) -> Array:
        return self._fold(
            lambda block, cut, fresh, sums: sums + (cut(r, -1) * fresh) @ block,
            jnp.zeros((*r.shape[:-1], self.shape[1]), self.dtype),
        )

    def squares(self, weight: Array) -> Array:
        return self._fold(
            lambda block, cut, fresh, sums: sums + (cut(weight, -1) * fresh) @ block**2,
            jnp.zeros((*weight.shape[:-1], self.shape[1]), self.dtype),
        )


class _Rough(_Widened):
    """BLAS reads the values as they are, and the shift is corrected for afterwards."""

    @property
    def eps(self) -> float:
        """Over many rows, most of float32's rounding averages out."""
        return 1e-10 if self.values.dtype == np.float32 else 1e-14

    def dot(self, w: Array) -> Array:
        return Dense(self.values).dot(w) - (w @ self.shift)[..., None]

    def tdot(self, r: Array) -> Array:
        return Dense(self.values).tdot(r) - r.sum(axis=-1, keepdims=True) * self.shift
