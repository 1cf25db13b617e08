"""All that least squares needs to know about the rows seen so far."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jaxlin.backend import Array
from jaxlin.design import Dense
from jaxlin.runtime.blocks import host_matrix
from jaxlin.runtime.data import Data, dense_rows, require_finite
from jaxlin.runtime.threads import single_blas
from jaxlin.solvers.hessian import require_memory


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
            rows = np.argsort(-data.shares, kind="stable")[:256]
            shift[1:] = Dense(_table(data, rows)).centred(data.shares[rows])[1][1:]
        return cls(np.zeros((width, width)), shift, np.zeros((2, width)), 0)

    def add(self, data: Data) -> "RunningQR":
        factor, plain, updates = (
            np.array(self.factor, order="F"),
            self.plain,
            self.updates,
        )
        with single_blas():
            for span in data.pieces(8 * len(factor)):
                table = _table(data, span) - self.shift
                plain = plain + [table.sum(axis=0), np.vecdot(table.T, table.T)]
                if data.weight is not None:
                    table *= np.sqrt(data.weight[span])[:, None]
                factor = lapack.dtpqrt(
                    0, min(16, len(factor)), factor, table, True, True
                )[0]
                updates += 1
        if not np.isfinite(plain).all():
            raise ValueError("The chunk has values too large to square. Rescale them.")
        return RunningQR(np.triu(factor), self.shift, plain, updates)

    def means(self) -> Array:
        """The weighted means of X's columns and the targets."""
        return (self.shift + self.factor[0] / self.factor[0, 0])[1:]

    def as_data(self, n_features: int, intercept: bool) -> Data:
        """A few made-up rows with the same optimal coefficients, needing no intercept."""
        # Dropping the first row of R centres the columns.
        rows, total = self.factor[int(intercept) :, 1:], self.factor[0, 0] ** 2
        rows = rows * np.sqrt(len(rows) / total)
        X, y = rows[:, :n_features], rows[:, n_features:]
        weight = np.full(len(rows), total / len(rows))
        data = Data(host_matrix(X, float), y.T, weight, intercept=False)
        # Each update leaves rounding errors, which must not count towards the rank.
        spread = np.sqrt((X**2).mean(axis=0))
        data.known["offsets"] = (
            abs(self.means()[:n_features]) + 8 * self.updates**0.5 * spread
        )
        if intercept:
            (count, *_), mean = self.plain[0], self.factor[0] / self.factor[0, 0]
            squares = self.plain[1] - 2 * mean * self.plain[0] + count * mean**2
            vars(data)["norms"] = np.sqrt(np.maximum(squares, 0))[1 : 1 + n_features]
        return data


def _table(data: Data, rows: Array) -> Array:
    X = dense_rows(data.matrix, rows)
    require_finite(X, "X")
    return np.column_stack([np.ones(len(X)), X, data.response[:, rows].T])
