"""Sparse entries as JAX arrays, in the layout that XLA multiplies fastest."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlin.backend import Array, Frozen, static
from jaxlin.design.batches import SparseRows

WIDEST_TILE = 16


def cut_rows(X: sparse.csr_array, width: int) -> tuple[Array, Array, Array]:
    """Values and columns, both (tiles, width), and the number of tiles in each row."""
    lengths = np.diff(X.indptr)
    counts = -(-lengths // width)
    start = width * (np.cumsum(counts) - counts)
    slot = np.arange(X.nnz) + np.repeat(start - X.indptr[:-1], lengths)
    values = np.zeros(width * counts.sum(), X.dtype)
    index = np.full(len(values), X.shape[1], np.int32)
    values[slot], index[slot] = X.data, X.indices
    return values.reshape(-1, width), index.reshape(-1, width), counts


class _Tiles(Frozen):
    """The rows of a matrix, each cut into tiles of one width and padded with zeros."""

    values: Array  # (width, tiles)
    index: Array  # (width, tiles): each value's column, or past the end for padding
    owner: Array  # (tiles,): each tile's row
    n_rows: int = static()
    ordered: bool = static()

    @classmethod
    def cut(cls, X: sparse.csr_array) -> Self:
        n = X.shape[0]
        width = int(np.clip(X.nnz // (2 * n), 1, WIDEST_TILE))
        values, index, counts = cut_rows(X, width)
        owner = np.repeat(np.arange(n, dtype=np.int32), counts)
        arrays = map(jnp.asarray, (values.T, index.T, owner))
        return cls(*arrays, n, True)  # type: ignore[call-arg,arg-type]

    def dot(self, w: Array) -> Array:
        if w.ndim > 1:
            return jax.vmap(self.dot)(w)
        w = jnp.append(w, 0).astype(self.values.dtype)

        def add(sums: Array, entries: tuple[Array, Array]) -> tuple[Array, None]:
            return sums + entries[0] * w.at[entries[1]].get(mode="clip"), None

        # A loop is twice as fast as one wide gather, and quicker to compile.
        sums = jax.lax.scan(
            add, jnp.zeros_like(self.values[0]), (self.values, self.index)
        )[0]
        return jax.ops.segment_sum(
            sums, self.owner, self.n_rows, indices_are_sorted=self.ordered
        )


class Tiled(Frozen):
    """The store of a traced `Sparse`: the matrix and its transpose, so both gather."""

    by_row: _Tiles
    by_column: _Tiles

    @classmethod
    def of(cls, X: Any) -> Self:
        if sparse.issparse(X):
            dtype = jnp.result_type(jax.dtypes.canonicalize_dtype(X.dtype), float)
            X = sparse.csr_array(X, dtype=dtype, copy=True)
            X.sum_duplicates()
            return cls(_Tiles.cut(X), _Tiles.cut(X.T.tocsr()))
        X = X.to_bcoo() if X.__class__.__name__ == "BCSR" else X
        if X.ndim != 2:
            raise ValueError(
                f"X must have shape (rows, features), but has shape {X.shape}."
            )
        X = X.update_layout(n_batch=0, n_dense=0)
        X = X if X.unique_indices else X.sum_duplicates(nse=X.nse)
        (n, p), (row, column) = X.shape, X.indices.T
        values = X.data[None].astype(jnp.result_type(X.dtype, float))
        return cls(
            _Tiles(values, column[None], row, n, False),
            _Tiles(values, row[None], column, p, False),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.n_rows, self.by_column.n_rows

    @property
    def dtype(self) -> Any:
        return self.by_row.values.dtype

    @property
    def entries(self) -> int:
        return self.by_row.values.size

    def dot(self, w: Array) -> Array:
        return self.by_row.dot(w)

    def tdot(self, r: Array) -> Array:
        return self.by_column.dot(r)

    def squares(self, weight: Array) -> Array:
        return self.by_column.replace(values=self.by_column.values**2).dot(weight)

    def gram(self, weight: Array) -> Array:
        basis = jnp.eye(self.shape[1], dtype=self.dtype)
        return jax.lax.map(lambda unit: self.tdot(weight * self.dot(unit)), basis)

    def row_gram(self, scale: Array) -> Array:
        return type(self)(self.by_column, self.by_row).gram(scale**2)

    def astype(self, dtype: Any) -> Self:
        return jax.tree.map(
            lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, self
        )

    def batches(self, shift: Array) -> SparseRows:
        tiles, n = self.by_row, self.shape[0]
        values, index, owner = tiles.values.T, tiles.index.T, tiles.owner
        if not tiles.ordered:
            order = jnp.argsort(owner)
            values, index, owner = values[order], index[order], owner[order]
        if not len(owner):  # a gather needs something to read
            values, index = (jnp.pad(a, ((0, 1), (0, 0))) for a in (values, index))
        pointer = jnp.searchsorted(owner, jnp.arange(n + 1, dtype=owner.dtype))
        return SparseRows(
            values, index, pointer, jnp.asarray(shift), len(owner) // n + 1
        )

    def rows(self, index: Array) -> Self:
        raise NotImplementedError("A traced sparse matrix has no row subsets.")

    def columns(self, index: Array) -> Self:
        raise NotImplementedError("A traced sparse matrix has no column subsets.")

    def without_offsets(self, weight: Array) -> tuple[Self, Array]:
        rows, columns = self.by_row, self.by_column
        n = self.shape[0]
        stored = columns.replace(values=(columns.index < n).astype(self.dtype))
        counted = (weight > 0).astype(self.dtype)
        full = stored.dot(counted) == counted.sum()
        first = self.tdot((jnp.arange(n) == weight.argmax()).astype(self.dtype))
        offset = jax.lax.stop_gradient(jnp.where(full, first, 0))
        by_row = rows.values - jnp.append(offset, 0).at[rows.index].get(mode="clip")
        by_column = columns.values - offset.at[columns.owner].get(mode="clip")
        moved = rows.replace(values=by_row), columns.replace(values=by_column)
        return type(self)(*moved), offset
