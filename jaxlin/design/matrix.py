"""All that the rest of jaxlin knows about a storage."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxlin.backend import Array, Frozen, LinearMap, is_traced, namespace
from jaxlin.design.batches import DenseRows, Rows
from jaxlin.design.finite import require_finite
from jaxlin.design.sampling import draw_rows
from jaxlin.linalg.tiled_gram import tiled_gram
from jaxlin.linalg.traced_qr import shard_count

EVERY = slice(None)
_PIECE = 2**20  # entries in a dense piece that takes little room


@functools.cache
def _eps(dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


class Matrix(Frozen):
    """A matrix A, however it is stored and wherever it lives.

    A new storage needs its fields and the first seven members. The others are written
    in terms of those, and a storage overrides the ones that it can do better.

    Vectors run along the last axis, so a leading axis holds a batch of them. Results
    of row size stay where A lives; those of feature size come back to the solver.
    """

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def dtype(self) -> Any:
        """The precision of the products."""
        raise NotImplementedError

    def dot(self, w: Array) -> Array:
        """A·w."""
        raise NotImplementedError

    def tdot(self, r: Array) -> Array:
        """Aᵀ·r."""
        raise NotImplementedError

    def rows(self, index: Array) -> "Matrix":
        """The rows at `index`, an integer array or a slice."""
        raise NotImplementedError

    def columns(self, index: Array) -> "Matrix":
        """The columns at `index`, an integer array."""
        raise NotImplementedError

    def toarray(self) -> Array:
        """All the entries. The caller must not write to them."""
        raise NotImplementedError

    # Traits, from which the plan chooses.

    #: Most entries are zero, so that dense pieces are dear.
    sparse: ClassVar[bool] = False
    #: It is a large host array, which offers `by_blocks`.
    blocked: ClassVar[bool] = False

    @property
    def entries(self) -> int:
        """How many numbers one product reads."""
        return self.shape[0] * self.shape[1]

    @property
    def eps(self) -> float:
        """The relative error of its products."""
        return _eps(self.dtype)

    @property
    def streamed(self) -> bool:
        """Whether it lies in a file that memory may be too small for."""
        return False

    @property
    def accelerated(self) -> bool:
        """Whether it lies on the host, but its Gram matrices are formed on a device."""
        return False

    @property
    def device_array(self) -> Array:
        """The array that holds it, if that is on a device: others go beside its rows."""
        return None

    @property
    def array(self) -> Array:
        """The dense array that it is, if it is no more than that."""
        return None

    @property
    def traced(self) -> bool:
        return is_traced(self)

    @property
    def picks_rows(self) -> bool:
        """Whether a few rows are cheap to get, as they are not if they are sharded."""
        alone = not self.traced or max(map(shard_count, jax.tree.leaves(self))) == 1
        return alone and not self.sparse and self.device_array is None

    def cancelling(self) -> list[Array]:
        """Sets of columns that are known to add up to zero, as centred levels do."""
        return []

    # Other forms of the same matrix.

    def rough(self) -> "Matrix":
        """With quicker products that keep fewer digits, if it has such."""
        return self

    def astype(self, dtype: Any) -> Self:
        """With products in another precision."""
        return jax.tree.map(
            lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, self
        )

    def shifted(self, shift: Array) -> "Matrix":
        """A less `shift` in every row."""
        return Shifted(self, shift)

    def centred(self, weight: Array) -> tuple["Matrix", Array]:
        """A less a shift near its weighted column means, and that shift.

        A constant column must become exactly zero. A scalar weight is for every row.
        """
        xp, n = namespace(weight, *jax.tree.leaves(self)), self.shape[0]
        weight = xp.broadcast_to(weight, n)
        first = self.tdot(1.0 * (xp.arange(n) == weight.argmax()))
        shift = self.tdot(weight / weight.sum())
        shift = xp.where(
            abs(shift - first) <= n**0.5 * 8 * np.finfo(self.dtype).eps * abs(first),
            first,
            shift,
        )
        shift = shift if xp is np else jax.lax.stop_gradient(shift)
        return self.shifted(shift), shift

    def centred_at(self, shift: Array, weight: Array) -> "Matrix":
        """`shifted`, for a shift that may be far larger than most rows' spread."""
        return self.shifted(shift)

    def gathered(self, index: Array) -> "Matrix":
        """A few rows, in the form that is quickest to read many times."""
        return self.rows(index)

    def sample(self, weight: Array, size: int) -> tuple["Matrix", Array]:
        """Some rows, and weights with which their sums estimate those of all the rows."""
        return self.rows(draw_rows(weight, self.shape[0], size)), weight.sum() / size

    def batches(self) -> Rows:
        """The rows, laid out so that a compiled loop can read any few of them."""
        values = self.toarray()
        accelerated = self.traced and jax.default_backend() != "cpu"
        return DenseRows(
            values, namespace(values).zeros(self.shape[1], self.dtype), accelerated
        )

    # Dense pieces, on the host.

    def piece(self, rows: Any, columns: Any = EVERY, dtype: Any = float) -> Array:
        """A new array with the entries at some rows and columns."""
        part = self if rows is EVERY else self.rows(rows)
        if columns is not EVERY:
            part = part.columns(np.arange(self.shape[1])[columns])
        return np.array(part.toarray(), dtype)

    def some_columns(self, index: Array) -> Callable[[slice], Array]:
        """A reader of the columns at a span of `index`, as the rows of a new array."""
        part = self.columns(index).toarray().T
        return lambda span: np.array(part[span], float)

    def present_columns(self) -> Array:
        """Those that may vary, if it is worth listing them."""
        return EVERY

    def _pieces(self) -> Iterator[tuple[slice, Array]]:
        n, p = self.shape
        height = n if self.traced else max(_PIECE // p, 16)
        for start in range(0, n, height):
            span = slice(start, start + height)
            yield span, (self if height >= n else self.rows(span)).toarray()

    def require_finite(self) -> None:
        """Raise if it holds NaN or infinity."""
        for _, values in self._pieces():
            require_finite(values, "X")

    # Sums of products.

    def squares(self, weight: Array) -> Array:
        """The diagonal of Aᵀ·diag(weight)·A."""
        return sum(weight[..., span] @ values**2 for span, values in self._pieces())

    def gram(self, weight: Array, ones: bool, extra: Array = None) -> Array:
        """Bᵀ·diag(weight)·B, where B is A, then a column of ones, then `extra.T`."""
        total = 0.0
        for span, values in self._pieces():
            xp = namespace(values, weight)
            border = [xp.ones((len(values), int(ones)), values.dtype)]
            border += [] if extra is None else [extra[:, span].T]
            block = xp.concatenate([values, *border], axis=1)
            total = (
                total + (block.T * (weight[span] if weight.ndim else weight)) @ block
            )
        return total

    def quick_gram(self, weight: Array, ones: bool) -> tuple[Array, float]:
        """`gram` in the precision of the stored values, and its relative error."""
        return self.gram(weight, ones), self.eps

    def row_gram(self, scale: Array) -> Array:
        """A·diag(scale²)·Aᵀ."""
        if self.traced:
            rows = self.toarray() * scale
            return rows @ rows.T

        def read(columns: slice, rows: slice) -> Array:
            block = self.piece(rows, columns)
            if (scale[columns] != 1).any():
                block *= scale[columns]
            return block.T

        return tiled_gram(read, self.shape[::-1], float)

    def kernels(self, index: Array, unit: Array, scale: Array) -> LinearMap:
        """Rough products with B·Bᵀ, for B = diag(unit)·A[index]·diag(scale).

        Each of a batch of vectors may have its own `index`. A shift may be left out.
        """
        parts = [self.rows(own) for own in np.atleast_2d(index)]

        def times(a: Array) -> Array:
            pairs = zip(parts, unit * a if index.ndim > 1 else [unit * a], strict=True)
            images = [part.dot(scale**2 * part.tdot(own)) for part, own in pairs]
            return (unit * np.reshape(images, a.shape)).astype(a.dtype)

        return times

    def row_squares(self, step: Array, metric: Array) -> Array:
        """Each row's squared distance from `step`, with a factor on each column."""
        return np.concatenate(
            [(values - step) ** 2 @ metric for _, values in self._pieces()]
        )

    def by_blocks(
        self, work: Callable[[slice], Any], outputs: int
    ) -> tuple[Array, Any]:
        """Run `work`, which may read its rows twice, on blocks that stay in cache.

        It returns sums, which are added up, and a tree of arrays, which are joined.
        """
        raise NotImplementedError


class Shifted(Matrix):
    """`store − shift`. Subtracting would fill a sparse store, so products correct for it."""

    store: Any
    shift: Array = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.store.shape

    @property
    def dtype(self) -> Any:
        return self.store.dtype

    @property
    def entries(self) -> int:
        return self.store.entries

    @property
    def sparse(self) -> bool:  # type: ignore[override]
        return self.store.sparse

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

    def rows(self, index: Array) -> Self:
        return self.replace(store=self.store.rows(index))

    def columns(self, index: Array) -> Self:
        shift = None if self.shift is None else self.shift[index]
        return self.replace(store=self.store.columns(index), shift=shift)

    def toarray(self) -> Array:
        values = self.store.toarray()
        return values if self.shift is None else values - self.shift

    def shifted(self, shift: Array) -> Self:
        shift = shift if self.shift is None else self.shift + shift
        return self.replace(shift=shift.astype(self.dtype))
