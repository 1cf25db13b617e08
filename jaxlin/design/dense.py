"""Dense storage: a NumPy array, a tracer, or a block on a device."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from jaxlin.backend import Array, fetch, namespace
from jaxlin.design import products
from jaxlin.design.batches import DenseRows, Rows
from jaxlin.design.finite import require_finite
from jaxlin.design.matrix import EVERY, Matrix


class Dense(Matrix):
    """`values − shift`, computed in the precision of the shift."""

    values: Array
    shift: Array = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def dtype(self) -> Any:
        return (self.values if self.shift is None else self.shift).dtype

    @property
    def entries(self) -> int:
        return self.values.size

    @property
    def traced(self) -> bool:
        plain = type(self.values) is np.ndarray and self.shift is None
        return not plain and super().traced

    @property
    def array(self) -> Array:
        return self.values if self.shift is None else None

    def astype(self, dtype: Any) -> Self:
        return self.replace(values=self.values.astype(dtype, copy=False))

    def toarray(self) -> Array:
        return self.values if self.shift is None else self.values - self.shift

    def piece(self, rows: Any, columns: Any = EVERY, dtype: Any = float) -> Array:
        return np.array(
            self.replace(values=self.values[rows]).toarray()[:, columns], dtype
        )

    def some_columns(self, index: Array) -> Callable[[slice], Array]:
        return lambda span: self.toarray().T[index[span]].astype(float, copy=False)

    def require_finite(self) -> None:
        require_finite(self.values, "X")

    def shifted(self, shift: Array) -> Self:
        return self.replace(values=(self.values - shift).astype(self.dtype, copy=False))

    def centred(self, weight: Array) -> tuple[Self, Array]:
        values, xp = self.values, namespace(self.values, weight)
        if xp is not np and not weight.ndim and self.picks_rows:
            # An outlier among 4·√n rows moves their mean by a quarter of a deviation at most.
            count = min(4 * math.isqrt(len(values)), max(2**18 // values.shape[1], 16))
            some = self.rows(slice(None, None, max(len(values) // count, 1))).toarray()
            shift = some[0] + (some - some[0]).mean(axis=0)
        else:
            weight = weight if weight.ndim else xp.broadcast_to(weight, len(values))
            shift = products.column_means(values, self.shift, weight)
        if xp is not np:
            shift = jax.lax.stop_gradient(shift)  # the optimum does not depend on it
        return self.replace(values=self.values - shift), shift

    def dot(self, w: Array) -> Array:
        return products.dot(self.values, self.shift, w)

    def tdot(self, r: Array) -> Array:
        return fetch(products.tdot(self.values, self.shift, r))

    def squares(self, weight: Array) -> Array:
        return fetch(products.squares(self.values, self.shift, weight))

    def gram(self, weight: Array, ones: bool, extra: Array = None) -> Array:
        # As an array's shape, the flag is static under compilation.
        return fetch(products.gram(self.values, self.shift, weight, _ONES[ones], extra))

    def rows(self, index: Array) -> Self:
        return self.replace(values=self.values[index])

    def columns(self, index: Array) -> Self:
        shift = None if self.shift is None else self.shift[index]
        return self.replace(values=products.columns(self.values, index), shift=shift)


class Uncopied(Dense):
    """Its shift and precision are only recorded, so that there is no second copy."""

    def astype(self, dtype: Any) -> Self:
        return self.replace(shift=self.shift.astype(dtype))

    def shifted(self, shift: Array) -> Self:
        return self.replace(shift=(self.shift + shift).astype(self.dtype))

    def batches(self) -> Rows:
        return DenseRows(self.values, self.shift, jax.default_backend() != "cpu")


_ONES = np.ones((1, 0), "float32"), np.ones((1, 1), "float32")


def is_mild(shift: Array, squares: Array) -> bool:
    """Whether means are so near zero, in deviations, that they cancel few digits."""
    limit = 100 if shift.dtype == np.float64 else 3
    return bool((shift**2 <= limit**2 * squares).all())
