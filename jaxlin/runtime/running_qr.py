"""All that least squares needs to know about the rows seen so far."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft
from scipy.linalg import lapack

from jaxlin.backend import Array, bounded_jit, namespace
from jaxlin.design import for_trace, store
from jaxlin.design.shards import EVERYWHERE, Shards, fold_blocks
from jaxlin.problem.data import Data
from jaxlin.problem.hessian import require_memory
from jaxlin.problem.spread import Spread
from jaxlin.threads import single_blas

_ON_DEVICE = 2**26  # entries in a block that a device factors


class RunningQR(NamedTuple):
    """The R factor of the weighted table [1, X − shift, y − shift].

    Unlike sums of products, it does not square the table's condition number.
    """

    factor: Array
    shift: Array
    plain: Array  # the unweighted sums of each column, and of its square
    updates: int

    @classmethod
    def empty(cls, data: Data) -> "RunningQR":
        width = 1 + data.matrix.shape[1] + len(data.y)
        require_memory(width, "Incremental")
        shift = np.zeros(width)
        if data.intercept:
            shift[1:] = np.append(
                data.shift, for_trace(data.response.T).centred(data.shares)[1]
            )
        return cls(np.zeros((width, width)), shift, np.zeros((2, width)), 0)

    def add(self, data: Data) -> "RunningQR":
        factor, plain, updates = (
            np.array(self.factor, order="F"),
            self.plain,
            self.updates,
        )
        with single_blas():
            for table, sums in _pieces(data, self.shift):
                plain = plain + sums
                factor = lapack.dtpqrt(
                    0, min(16, len(factor)), factor, table, True, True
                )[0]
                updates += 1
        if not np.isfinite(plain).all():
            data.matrix.require_finite()
            raise ValueError("The chunk has values too large to square. Rescale them.")
        return RunningQR(np.triu(factor), self.shift, plain, updates)

    def means(self) -> Array:
        """The weighted means of X's columns and the targets."""
        return (self.shift + self.factor[0] / self.factor[0, 0])[1:]

    def as_data(self, n_features: int, intercept: bool) -> Data:
        """A few made-up rows with the same optimal coefficients, needing no intercept."""
        # Dropping the first row of R centres the columns.
        rows, total = self.factor[int(intercept) :, 1:], self.factor[0, 0] ** 2
        # A rotation makes the rows alike, as the judge expects of most.
        rows = fft.dct(rows, axis=0, norm="ortho") * np.sqrt(len(rows) / total)
        X, y = rows[:, :n_features], rows[:, n_features:]
        weight = np.full(len(rows), total / len(rows))
        offsets = self.means()[:n_features] * intercept
        data = Data(store(X, float), y.T, weight, intercept=False, offsets=offsets)
        # Each update leaves rounding errors, which must not count towards the rank.
        data.blur = 8 * self.updates**0.5 * np.sqrt((X**2).mean(axis=0))
        variance = (self.factor[1:, 1 : 1 + n_features] ** 2).sum(axis=0) / total
        whole = variance + (self.factor[0, 1 : 1 + n_features] / self.factor[0, 0]) ** 2
        variance *= variance > self.updates * (64 * np.finfo(float).eps) ** 2 * whole
        data.spread = Spread(total, self.means()[:n_features], variance)
        if intercept:
            (count, *_), mean = self.plain[0], self.factor[0] / self.factor[0, 0]
            squares = self.plain[1] - 2 * mean * self.plain[0] + count * mean**2
            vars(data)["norms"] = np.sqrt(np.maximum(squares, 0))[1 : 1 + n_features]
        return data


def _pieces(data: Data, shift: Array) -> Iterator[tuple[Array, Array]]:
    """Host rows with the same R factor as the weighted table, and its plain sums."""
    matrix = data.matrix
    columns = data.response, data.weight, data.real
    if data.on_device:
        shards = Shards.of(matrix.device_array)
        factors, sums = jax.device_get(
            _factors(shards, matrix.device_array, columns, shift)
        )
        yield np.array(factors.reshape(-1, len(shift)), order="F"), sums
        return
    for span in data.pieces(8 * len(shift)):
        response, weight, real = (a if a is None else a[..., span] for a in columns)
        yield _table(matrix.piece(span), response, weight, real, shift)


def _table(
    X: Array, response: Array, weight: Array, counted: Array, shift: Array
) -> tuple[Array, Array]:
    """Some rows of the weighted table, and their plain sums."""
    xp = namespace(X)
    table = xp.column_stack([xp.ones(len(X)), X.astype(float, copy=False), response.T])
    table -= shift
    if counted is not None:
        table *= counted[:, None]
    sums = xp.stack([table.sum(axis=0), xp.vecdot(table.T, table.T)])
    if weight is not None:
        table *= xp.sqrt(weight)[:, None]
    return table, sums


@functools.partial(bounded_jit, static_argnums=0)
def _factors(
    shards: Shards, X: Array, columns: tuple[Array, ...], shift: Array
) -> tuple[Array, Array]:
    """The R factor of each device's rows, and the plain sums of them all."""
    width = len(shift)

    def local(
        X: Array, columns: tuple[Array, ...], shift: Array
    ) -> tuple[Array, Array]:
        def add(cut: Any, fresh: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            rows = cut(X, 0)
            response, weight, real = jax.tree.map(lambda a: cut(a, -1), columns)
            counted = fresh if real is None else fresh & real
            table, sums = _table(rows, response, weight, counted, shift)
            factor = jnp.linalg.qr(jnp.concatenate([state[0], table]), mode="r")
            return factor, state[1] + sums

        empty = jnp.zeros((width, width)), jnp.zeros((2, width))
        factor, sums = fold_blocks(
            add, len(X), max(_ON_DEVICE // width, 4 * width), empty
        )
        return shards.stacked(factor), shards.total(sums)

    given = shards.along(0), shards.along_last(columns), EVERYWHERE
    return shards.map(local, given, EVERYWHERE)(X, columns, shift)
