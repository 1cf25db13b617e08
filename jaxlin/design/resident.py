"""A dense matrix that lives on one or several devices, for solvers stepped by the host."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, bounded_jit, fetch, kernel, static
from jaxlin.design.batches import DenseRows, Rows
from jaxlin.design.dense import Dense, Uncopied, is_mild
from jaxlin.design.matrix import EVERY
from jaxlin.design.products import column_means, gram_by_blocks
from jaxlin.design.sampling import draw_rows
from jaxlin.design.shards import EVERYWHERE, Shards
from jaxlin.devices import to_host

_CENTRING = 2**22  # entries from which the shift is taken


class Resident(Uncopied):
    """Centring only records the shift, so that no second copy of X has to stay there."""

    mild: bool = static(default=True)  # products may correct for the shift afterwards

    @property
    def device_array(self) -> Array:
        return self.values

    def centred_at(self, shift: Array, weight: Array) -> Self:
        return self.shifted(shift).replace(mild=False)

    def piece(self, rows: Any, columns: Any = EVERY, dtype: Any = float) -> Array:
        values = to_host(self.values if rows is EVERY else self.values[rows])
        return np.subtract(values, self.shift, dtype=dtype)[:, columns]

    def batches(self) -> Rows:
        accelerated = next(iter(self.values.devices())).platform != "cpu"
        return DenseRows(self.values, self.shift.astype(self.dtype), accelerated)

    def row_squares(self, step: Array, metric: Array) -> Array:
        shift = (self.shift + step).astype(self.dtype)
        return _row_squares(self.values, shift, metric.astype(self.dtype))

    def centred(self, weight: Array) -> tuple[Self, Array]:
        sample, share = self.sample(weight, max(_CENTRING // self.shape[1], 64))
        step, squares = fetch(_centre(sample.values, self.shift, share))
        shift = self.shift + step
        return self.replace(shift=shift, mild=is_mild(shift, squares)), step

    def sample(self, weight: Array, size: int) -> tuple[Self, Array]:
        """About `size` rows, and their weights. Each device draws from its own."""
        weight = weight if weight.ndim else _even(self.values, weight)
        if self.shape[0] <= size:
            return self, weight
        values, share = _sample(Shards.of(self.values), size, self.values, weight)
        return self.replace(values=values), share

    def _corrects(self, vectors: Array) -> bool:
        """For a matrix product, XLA would write `values − shift` out."""
        return self.mild and vectors.ndim > 1 and self.values.dtype == self.dtype

    def dot(self, w: Array) -> Array:
        if type(w) is np.ndarray and not w.any():
            return _zeros(self.values, w.astype(self.dtype))
        return _dot(self.values, self.shift, w) if self._corrects(w) else super().dot(w)

    def tdot(self, r: Array) -> Array:
        if self._corrects(r):
            return fetch(_tdot(self.values, self.shift, r))
        return super().tdot(r)

    def gram(self, weight: Array, ones: bool, extra: Array = None) -> Array:
        shards = Shards.of(self.values)
        with jax.transfer_guard_host_to_device("allow"):
            return fetch(_gram(shards, ones, self.values, self.shift, weight, extra))


@functools.partial(bounded_jit, static_argnums=(0, 1))
def _sample(shards: Shards, size: int, values: Array, weight: Array) -> Array:
    def draw(values: Array, weight: Array) -> tuple[Array, Array]:
        count = -(-size // shards.total(1))
        index = draw_rows(weight, len(weight), count, method="scan_unrolled")
        return values[index], jnp.full(count, weight.sum() / count)

    rows = shards.along(0), shards.along(0)
    return shards.map(draw, rows, rows)(values, weight)


@functools.partial(bounded_jit, static_argnums=(0, 1))
def _gram(
    shards: Shards, ones: bool, values: Array, shift: Array, weight: Array, extra: Array
) -> Array:
    def local(values: Array, shift: Array, weight: Array, extra: Array) -> Array:
        return shards.total(
            gram_by_blocks(values, shift, weight, ones, extra, shift.dtype)
        )

    given = shards.along(0), EVERYWHERE, shards.along(0), shards.along(1)
    weight = jnp.broadcast_to(weight, len(values))
    return shards.map(local, given, EVERYWHERE)(values, shift, weight, extra)


@kernel
def _centre(values: Array, shift: Array, weight: Array) -> Array:
    """The step to the columns' means, and the mean squares about them."""
    step = column_means(values, shift, weight)
    return jnp.stack([step, Dense(values, shift + step).squares(weight / weight.sum())])


@kernel
def _zeros(values: Array, w: Array) -> Array:
    # Starting from a column of X puts the result beside its rows.
    return jnp.where(w[..., :1] == 0, 0, values[:, 0]).astype(w.dtype)


@kernel
def _dot(values: Array, shift: Array, w: Array) -> Array:
    return Dense(values).dot(w) - (w @ shift)[..., None].astype(values.dtype)


@kernel
def _tdot(values: Array, shift: Array, r: Array) -> Array:
    return Dense(values).tdot(r) - r.sum(axis=-1, keepdims=True) * shift


@kernel
def _even(values: Array, weight: Array) -> Array:
    """The weight for every row, beside the rows."""
    return jnp.where(True, weight, values[:, 0].astype(weight.dtype))


@kernel
def _row_squares(values: Array, shift: Array, metric: Array) -> Array:
    return DenseRows(values.astype(shift.dtype), shift).norms(metric)
