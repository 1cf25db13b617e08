"""What the rows so far have shown of the columns, and which of them they have used."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array
from jaxlin.design import Matrix
from jaxlin.design.batches import power_of_two

_WIDE = 512  # columns
_FEWEST = 4096  # columns that are kept: on fewer, nothing is quicker
_THIN = 1 / 16  # the share of the entries that are stored


class RunningMoments(NamedTuple):
    """Weighted means over all the rows so far."""

    rows: int
    total: float
    shift: Array
    squares: Array  # about the shift
    target: Array
    filled: Array = None  # on wide sparse data, the share of rows with each column

    def merged(self, new: "RunningMoments") -> "RunningMoments":
        total = self.total + new.total
        share, gap = new.total / total, new.shift - self.shift
        squares = self.squares + share * (new.squares - self.squares)
        squares[: len(gap)] += share * (1 - share) * gap**2
        target = self.target + share * (new.target - self.target)
        filled = new.filled
        if not (filled is None or self.filled is None):
            filled = self.filled + share * (filled - self.filled)
        shift = self.shift + share * gap
        return RunningMoments(
            self.rows + new.rows, total, shift, squares, target, filled
        )


def is_wide_and_sparse(matrix: Matrix) -> bool:
    n, p = matrix.shape
    return matrix.sparse and p >= _WIDE and matrix.entries <= _THIN * n * p


class Layout(NamedTuple):
    """The columns that runs work on, now and in their last chunk. None stands for all."""

    width: int
    columns: Array
    earlier: Array

    @classmethod
    def of(cls, matrix: Matrix, earlier: Array, marks: list[Array]) -> "Layout":
        """It keeps the columns that are present, or on which one of the `marks` is not zero."""
        width, present = matrix.shape[1], matrix.present_columns()
        used = np.zeros(width, bool)
        used[present] = True
        for mark in marks:
            np.logical_or(used, mark != 0, out=used)
        # Nearby counts share a kernel, since spare columns make up the difference.
        count = int(used.sum())
        spare = power_of_two(max(count, _FEWEST)) - count
        used[np.flatnonzero(~used)[:spare]] = True
        return cls(width, None if used.all() else np.flatnonzero(used), earlier)

    def taken(self, values: Any) -> Any:
        """Its part of a number for each column, and then perhaps for the intercept."""
        if self.columns is None or not np.ndim(values):
            return values
        own = values.take(self.columns)
        return np.append(own, values[self.width :]) if len(values) > self.width else own

    def moved(self, values: Any) -> Any:
        """The same, from the earlier columns."""
        if self.earlier is None or not np.ndim(values):
            return self.taken(values)
        whole, count = np.zeros(self.width), len(self.earlier)
        whole[self.earlier] = values[:count]
        return np.append(self.taken(whole), values[count:])

    def whole(self, coef: Array) -> Array:
        """With zeros for all the other columns."""
        if self.columns is None:
            return coef
        whole = np.zeros((*coef.shape[:-1], self.width), coef.dtype)
        whole[..., self.columns] = coef
        return whole

    def moments(self, before: RunningMoments) -> RunningMoments:
        shift, squares, filled = map(self.moved, (*before[2:4], before.filled))
        return before._replace(shift=shift, squares=squares, filled=filled)

    def memory(self, memory: dict[str, Any]) -> dict[str, Any]:
        last = memory["last"] and (self.moved(memory["last"][0]), memory["last"][1])
        return {**memory, "pull": self.moved(memory["pull"]), "last": last}
