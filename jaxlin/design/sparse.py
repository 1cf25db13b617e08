"""Sparse storage. Centring would fill the matrix, so products correct for it."""

from typing import Any, Protocol, Self

import jax
import numpy as np

from jaxlin.backend import Array, Frozen, namespace
from jaxlin.design.tiles import Tiled


class Store(Protocol):
    """The entries of a sparse X, with `Matrix`'s products before any centring."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> Any: ...

    @property
    def entries(self) -> int: ...

    def dot(self, w: Array) -> Array: ...

    def tdot(self, r: Array) -> Array: ...

    def squares(self, weight: Array) -> Array: ...

    def gram(self, weight: Array) -> Array: ...

    def rows(self, index: Array) -> "Store": ...

    def columns(self, index: Array) -> "Store": ...

    def without_offsets(self, weight: Array) -> tuple["Store", Array]:
        """Subtract a typical value from columns so full that they can have one.

        Correcting for a timestamp's mean after a product would cancel its digits.
        """


class Sparse(Frozen):
    """A sparse matrix that passes through `jit`. Build one with `Sparse.of(X)`."""

    store: Store
    shift: Array = None

    @classmethod
    def of(cls, X: Any) -> Self:
        """Convert a SciPy sparse matrix or array, or JAX's BCOO or BCSR."""
        return cls(Tiled.of(X))

    @property
    def shape(self) -> tuple[int, int]:
        return self.store.shape

    @property
    def dtype(self) -> Any:
        return self.store.dtype

    @property
    def entries(self) -> int:
        return self.store.entries

    def astype(self, dtype: Any) -> Self:
        return jax.tree.map(
            lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, self
        )

    def centred(self, weight: Array) -> tuple[Self, Array]:
        store, removed = self.store.without_offsets(weight)
        mean = store.tdot(weight / weight.sum())
        if namespace(mean) is not np:
            mean = jax.lax.stop_gradient(mean)
        earlier = 0 if self.shift is None else self.shift
        return self.replace(store=store, shift=mean), removed + mean - earlier

    def dot(self, w: Array) -> Array:
        z = self.store.dot(w)
        if self.shift is None:
            return z
        return z - (w @ self.shift)[..., None].astype(z.dtype)

    def tdot(self, r: Array) -> Array:
        sums = self.store.tdot(r)
        if self.shift is None:
            return sums
        return sums - r.sum(axis=-1, keepdims=True) * self.shift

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
            gram = gram - cross - cross.T
        border = xp.ones((int(ones), n), self.dtype)
        if extra is not None:
            border = xp.concatenate([border, extra])
        if not len(border):
            return gram
        edge = self.tdot(border * weight)
        return xp.block([[gram, edge.T], [edge, (border * weight) @ border.T]])

    def rows(self, index: Array) -> Self:
        return self.replace(store=self.store.rows(index))

    def columns(self, index: Array) -> Self:
        shift = None if self.shift is None else self.shift[index]
        return self.replace(store=self.store.columns(index), shift=shift)
