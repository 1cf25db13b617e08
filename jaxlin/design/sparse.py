"""Sparse storage. Centring would fill the matrix, so products correct for it."""

from typing import Any, Self

import jax
import numpy as np

from jaxlin.backend import Array, LinearMap, namespace, promoting
from jaxlin.design.batches import Rows
from jaxlin.design.finite import require_finite
from jaxlin.design.matrix import Shifted
from jaxlin.design.tiles import Tiled


class Sparse(Shifted):
    """A sparse matrix that passes through `jit`. Build one with `Sparse.of(X)`.

    Its store is `CSR` on the host and `Tiled` under a trace, with uncentred products.
    """

    sparse = True

    @classmethod
    def of(cls, X: Any) -> Self:
        """Convert a SciPy sparse matrix or array, or JAX's BCOO or BCSR."""
        with promoting():
            return cls(Tiled.of(X))

    def astype(self, dtype: Any) -> Self:
        shift = None if self.shift is None else self.shift.astype(dtype)
        return self.replace(store=self.store.astype(dtype), shift=shift)

    def centred(self, weight: Array) -> tuple[Self, Array]:
        weight = namespace(weight, *jax.tree.leaves(self)).broadcast_to(
            weight, self.shape[0]
        )
        store, removed = self.store.without_offsets(weight)
        mean = store.tdot(weight / weight.sum())
        if namespace(mean) is not np:
            mean = jax.lax.stop_gradient(mean)
        earlier = 0 if self.shift is None else self.shift
        return self.replace(store=store, shift=mean), removed + mean - earlier

    def centred_at(self, shift: Array, weight: Array) -> Self:
        store, removed = self.store.without_offsets(weight)
        return self.replace(store=store).shifted(shift - removed)

    def squares(self, weight: Array) -> Array:
        raw = self.store.squares(weight)
        if self.shift is None:
            return raw
        whole = raw + weight.sum(axis=-1, keepdims=True) * self.shift**2
        centred = whole - 2 * self.shift * self.store.tdot(weight)
        return namespace(raw).maximum(centred, np.finfo(self.dtype).eps * whole)

    def gram(self, weight: Array, ones: bool, extra: Array = None) -> Array:
        xp = namespace(weight, self.shift)
        n = self.shape[0]
        weight = xp.broadcast_to(weight, (n,)).astype(self.dtype)
        gram = self.store.gram(weight)
        if self.shift is not None:
            half = self.store.tdot(weight) - 0.5 * weight.sum() * self.shift
            cross = xp.outer(half, self.shift)
            gram -= cross
            gram -= cross.T
        border = xp.ones((int(ones), n), self.dtype)
        if extra is not None:
            border = xp.concatenate([border, extra])
        if not len(border):
            return gram
        edge = self.tdot(border * weight)
        return xp.block([[gram, edge.T], [edge, (border * weight) @ border.T]])

    def cancelling(self) -> list[Array]:
        shift = self._shift()
        spans = [np.arange(*span) for span in getattr(self.store, "spans", ())]
        groups = [span[shift[span] != 0] for span in spans]
        return [own for own in groups if abs(shift[own].sum() - 1) < 1e3 * self.eps]

    def _shift(self) -> Array:
        return np.zeros(self.shape[1], self.dtype) if self.shift is None else self.shift

    def row_gram(self, scale: Array) -> Array:
        pull = self._shift() * scale**2
        half = self.store.dot(pull) - self._shift() @ pull / 2
        return self.store.row_gram(scale) - half - half[:, None]

    def row_squares(self, step: Array, metric: Array) -> Array:
        shift = self._shift() + step
        raw = self.store.squared.dot(metric) - 2 * self.store.dot(shift * metric)
        return np.maximum(raw + shift**2 @ metric, 0)

    def batches(self) -> Rows:
        return self.store.batches(self._shift())

    def present_columns(self) -> Array:
        present = np.zeros(self.shape[1], bool)
        present[self.store.values.indices] = True
        return np.flatnonzero(present)

    def require_finite(self) -> None:
        if self.entries:
            require_finite(self.store.values.data, "X")

    def kernels(self, index: Array, unit: Array, scale: Array) -> LinearMap:
        return self.store.kernels(index, unit, scale)
