"""The terms that data can identify: each level of a column, against its first."""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array
from jaxlin.design import Matrix
from jaxlin.estimators.columns import Column
from jaxlin.problem.data import Data


class Contrasts(NamedTuple):
    kept: Array  # the coefficients that remain as terms
    names: list[str]
    owners: list[str]  # the column of each
    references: dict[str, str]  # the level with which a column's others are compared
    absent: Array  # the levels that have no rows
    compared: list[tuple[slice, int]]  # a column's coefficients, and its reference
    whole: slice | None  # a column that keeps every level, in place of an intercept

    @classmethod
    def of(
        cls, columns: list[Column], data: Data, counted: Array, left_out: Array
    ) -> "Contrasts":
        """Coefficients that are `left_out` are held at zero, and so are a reference."""
        absent = np.zeros(len(left_out), bool)
        categorical = [column for column in columns if column.levels is not None]
        if categorical:
            rows = data.matrix.tdot(1.0 * counted)
            for column in categorical:
                absent[column.span] = rows[column.span] < 0.5
        categorical = [c for c in categorical if not (left_out & ~absent)[c.span].any()]
        whole = categorical.pop(0).span if categorical and not data.is_centred else None
        keep, references, compared = ~(absent | left_out), {}, []
        for name, span, levels in categorical:
            first = int(absent[span].argmin())
            keep[span.start + first], references[name] = False, str(levels[first])
            compared.append((span, span.start + first))
        kept = np.flatnonzero(keep)
        labels = [(label, c.name) for c in columns for label in c.labels()]
        names, owners = ([labels[j][k] for j in kept] for k in (0, 1))
        return cls(kept, names, owners, references, absent & ~left_out, compared, whole)

    def matrix(self, matrix: Matrix) -> Matrix:
        return (
            matrix if self.absent.size == self.kept.size else matrix.columns(self.kept)
        )

    def coefficients(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Those that predict the same from the kept columns, one row for each output."""
        coef, common = coef.copy(), np.zeros(len(coef))
        for span, first in self.compared:
            common += coef[:, first]
            coef[:, span] -= coef[:, [first]]
        if self.whole is None:
            return coef[:, self.kept], intercept + common
        coef[:, self.whole] += common[:, None]
        return coef[:, self.kept], intercept
