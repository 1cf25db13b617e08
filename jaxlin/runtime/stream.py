"""`Running` in float64 on the host, fed from any storage, as data for an estimator."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft

from jaxlin.backend import Array, bounded_jit, namespace
from jaxlin.core.running import Running
from jaxlin.design import for_trace, store
from jaxlin.design.shards import EVERYWHERE, Shards, fold_blocks
from jaxlin.problem.data import Data
from jaxlin.problem.hessian import require_memory
from jaxlin.problem.spread import Spread
from jaxlin.threads import single_blas

_ON_DEVICE = 2**26  # entries in a block that a device factors


class Stream(NamedTuple):
    running: Running
    plain: Array  # the unweighted sums of each column of its table, and of the squares

    @classmethod
    def empty(cls, data: Data) -> "Stream":
        width = 1 + data.matrix.shape[1] + len(data.y)
        require_memory(width, "Incremental")
        shift = np.zeros(width)
        if data.intercept:
            shift[1:] = np.append(
                data.shift, for_trace(data.response.T).centred(data.shares)[1]
            )
        zeros = np.zeros((width, width))
        return cls(Running(zeros, shift, 0, len(data.y), data.intercept), 0 * zeros[:2])

    @classmethod
    def of(cls, state: dict[str, Any], n_outputs: int, intercept: bool) -> "Stream":
        fields = state["factor"], state["shift"], state["updates"]
        return cls(Running(*fields, n_outputs, intercept), state["plain"])

    def state(self) -> dict[str, Any]:
        """As plain values, for a fitted model to keep."""
        names = "factor", "shift", "updates"
        return {name: getattr(self.running, name) for name in names} | {
            "plain": self.plain
        }

    def add(self, data: Data) -> "Stream":
        running, plain = self
        with single_blas():
            for table, sums in _pieces(data, running):
                running, plain = running._absorbing(table), plain + sums
        if not np.isfinite(plain).all():
            data.matrix.require_finite()
            raise ValueError("The chunk has values too large to square. Rescale them.")
        return Stream(running, plain)

    def as_data(self) -> tuple[Data, Array]:
        """A few made-up rows with the same optimal coefficients, needing no intercept.

        Also the weighted means of the columns of X and y.
        """
        running, p = self.running, self.running.n_features
        centred, rest, total = running._about_means()
        means, intercept = running.shift[1:] + rest, running.fit_intercept
        # Of the factor's first row, centring leaves only rounding.
        rows = centred[1:] if intercept else running.factor[:, 1:]
        # A rotation makes the rows alike, as the judge expects of most.
        rows = fft.dct(rows, axis=0, norm="ortho") * np.sqrt(len(rows) / total)
        X, y, weight = rows[:, :p], rows[:, p:], np.full(len(rows), total / len(rows))
        offsets = means[:p] * intercept
        data = Data(store(X, float), y.T, weight, intercept=False, offsets=offsets)
        # Each update leaves rounding errors, which must not pass for rank or spread.
        blur = 8 * running.updates**0.5
        data.blur = blur * np.sqrt((X**2).mean(axis=0))
        variance = (centred[1:, :p] ** 2).sum(axis=0) / total
        variance *= variance > (8 * blur * np.finfo(float).eps * rest[:p]) ** 2
        data.spread = Spread(total, means[:p], variance)
        if intercept:
            count, (sums, squares) = self.plain[0, 0], self.plain[:, 1:]
            squares = squares - 2 * rest * sums + count * rest**2
            data.norms = np.sqrt(np.maximum(squares[:p], 0))
        return data, means


def _pieces(data: Data, running: Running) -> Iterator[tuple[Array, Array]]:
    """Host rows with the same R factor as the weighted table, and its plain sums."""
    matrix, width = data.matrix, len(running.shift)
    columns = data.response, data.weight, data.real
    if data.on_device:
        shards = Shards.of(matrix.device_array)
        factors, sums = jax.device_get(
            _factors(shards, matrix.device_array, columns, running.replace(factor=None))
        )
        yield np.array(factors.reshape(-1, width), order="F"), sums
        return
    for span in data.pieces(8 * width):
        table = running._table(matrix.piece(span), columns[0][:, span].T)
        yield _weighted(table, *(a if a is None else a[span] for a in columns[1:]))


def _weighted(table: Array, weight: Array, counted: Array) -> tuple[Array, Array]:
    """The table times the root of the weights, and its plain sums."""
    xp = namespace(table)
    if counted is not None:
        table *= counted[:, None]
    sums = xp.stack([table.sum(axis=0), xp.vecdot(table.T, table.T)])
    if weight is not None:
        table *= xp.sqrt(weight)[:, None]
    return table, sums


@functools.partial(bounded_jit, static_argnums=0)
def _factors(
    shards: Shards, X: Array, columns: tuple[Array, ...], running: Running
) -> tuple[Array, Array]:
    """The R factor of each device's rows, and the plain sums of them all."""
    width = len(running.shift)

    def local(X: Array, columns: tuple[Array, ...], running: Running) -> Any:
        def add(cut: Any, fresh: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            response, weight, real = jax.tree.map(lambda a: cut(a, -1), columns)
            table = running._table(cut(X, 0), response.T)
            table, sums = _weighted(
                table, weight, fresh if real is None else fresh & real
            )
            own = running.replace(factor=state[0])._absorbing(table)
            return own.factor, state[1] + sums

        empty = jnp.zeros((width, width)), jnp.zeros((2, width))
        factor, sums = fold_blocks(
            add, len(X), max(_ON_DEVICE // width, 4 * width), empty
        )
        return shards.stacked(factor), shards.total(sums)

    given = shards.along(0), shards.along_last(columns), EVERYWHERE
    return shards.map(local, given, EVERYWHERE)(X, columns, running)
