"""A dense matrix that lives on one or several devices, for solvers stepped by the host."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, bounded_jit, fetch, kernel, static
from jaxlin.design.batches import DenseRows, Rows
from jaxlin.design.dense import Dense, is_mild
from jaxlin.design.matrix import EVERY
from jaxlin.design.products import column_means
from jaxlin.design.sampling import draw_rows
from jaxlin.design.shards import EVERYWHERE, Shards, fold_blocks
from jaxlin.devices import to_host

_BLOCK = 2**25  # entries: enough to fill a GPU, and small beside its memory
_CENTRING = 2**22  # entries from which the shift is taken


class Resident(Dense):
    """Centring only records the shift, so that no second copy of X has to stay there."""

    mild: bool = static(default=True)  # products may correct for the shift afterwards

    @property
    def device_array(self) -> Array:
        return self.values

    def astype(self, dtype: Any) -> Self:
        return self.replace(shift=self.shift.astype(dtype))

    def shifted(self, shift: Array) -> Self:
        return self.replace(shift=(self.shift + shift).astype(self.dtype))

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
    border = jnp.ones((int(ones), len(values)), shift.dtype)
    if extra is not None:
        border = jnp.concatenate([border, extra], dtype=shift.dtype)
    root = jnp.sqrt(jnp.broadcast_to(weight, len(values))).astype(shift.dtype)
    given = shards.along(0), EVERYWHERE, shards.along(0), shards.along(1)
    summed = shards.map(lambda *a: shards.total(_gram_by_blocks(*a)), given, EVERYWHERE)
    return summed(values, shift, root, border)


def _gram_by_blocks(values: Array, shift: Array, root: Array, border: Array) -> Array:
    n, p = values.shape

    def add(cut: Any, fresh: Array, sums: list[Array]) -> list[Array]:
        scale = cut(root, 0) * fresh
        block = (cut(values, 0).astype(shift.dtype) - shift) * scale[:, None]
        # Joined to the block, the border would spoil a width that suits the GPU's tiles.
        edge = cut(border, 1) * scale
        if len(edge) <= 4:  # a matrix product this thin leaves most of a GPU idle
            across = (edge[:, :, None] * block).sum(axis=1)
            corner = (edge[:, None] * edge).sum(axis=2)
        else:
            across, corner = edge @ block, edge @ edge.T
        return jax.tree.map(jnp.add, sums, [block.T @ block, across, corner])

    shapes = (p, p), (len(border), p), (len(border), len(border))
    zeros = [jnp.zeros(shape, shift.dtype) for shape in shapes]
    gram, across, corner = fold_blocks(add, n, _BLOCK // p, zeros)
    return jnp.block([[gram, across.T], [across, corner]])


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
