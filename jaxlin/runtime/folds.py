"""Cross-validation folds as views of one data set, which share its passes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxlin.backend import Array, fetch, kernel
from jaxlin.devices import like_rows, to_host
from jaxlin.problem.data import Data, Moments

Split = tuple[Array, Array]


def as_span(index: Array) -> Array | slice:
    """A slice if the rows are consecutive, since that needs no gathering."""
    if index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index


def _add(a: Moments | None, b: Moments | None) -> Any:
    return a.plus(b) if a and b else a or b


class Folds:
    """A training fold is the whole data with the other rows' weights set to zero.

    If fits need only moments and the test folds tile the rows, one pass serves them all.
    """

    def __init__(self, data: Data, splits: list[Split], by_moments: bool) -> None:
        self.data, self.splits = data, splits
        self.weight, data.shared = to_host(data.weight), True
        self.parts: list[Moments] = []
        n, small = data.matrix.shape[0], len(splits) * data.design.size**2 < 2**24
        if by_moments and small and not data.on_device and _tile(splits, n):
            self.parts = [data.moments_of(as_span(test)) for _, test in splits]
            # Sums of the other parts, unlike differences, keep exact zeros exact.
            self.before: list[Any] = [None]
            self.after: list[Any] = [None]
            for first, last in zip(self.parts, self.parts[::-1], strict=True):
                self.before.append(_add(self.before[-1], first))
                self.after.insert(0, _add(self.after[0], last))
            data.take_moments(self.before[-1])
            data.sums.by_gram = True

    def _total(self, rows: Array) -> float:
        return float(len(rows) if self.weight is None else self.weight[rows].sum())

    def training(self, with_norms: bool = False) -> Iterator[Data]:
        data, n = self.data, self.data.matrix.shape[0]
        for i, (train, _) in enumerate(self.splits):
            weight = np.bincount(train, minlength=n).astype(data.y.dtype)
            fold = data.replace(
                weight=weight if self.weight is None else weight * self.weight
            )
            if self.parts:
                vars(fold).update(centred=data.centred, level=data.level)
                scale = data.total / fold.total
                *sums, level = _add(self.before[i], self.after[i + 1])
                fold.take_moments(Moments._make([*(scale * a for a in sums), level]))
                fold.sums.by_gram = True
            if with_norms:  # they ignore weights, so the other rows must really be gone
                vars(fold)["norms"] = self._subset(fold, train).norms
            yield fold

    def _subset(self, fold: Data, rows: Array) -> Data:
        if fold.on_device:  # count the others as padding, rather than gather these
            return fold.replace(real=np.bincount(rows, minlength=fold.matrix.shape[0]))
        weight = None if self.weight is None else self.weight[rows]
        return Data(self.data.matrix.rows(rows), self.data.y[:, rows], weight)

    def squared_errors(self, i: int, coef: Array, intercept: Array) -> Array:
        """Weighted mean squared errors on test fold `i`, shaped (models, targets)."""
        data, test = self.data, self.splits[i][1]
        theta = data.design.unknowns(coef, intercept - data.level, data.shift)
        flat, scale = theta.reshape(-1, theta.shape[-1]), data.total / self._total(test)
        if self.parts:
            gram, cross, square, _ = self.parts[i]
            pull = (flat @ gram).reshape(theta.shape)
            errors = square + np.vecdot(pull - 2 * cross, theta)
            # The sums cancel; trust them only where enough digits are left.
            if (
                errors > data.design.eps**0.45 * (square + theta**2 @ gram.diagonal())
            ).all():
                return errors * scale
        if data.on_device:  # a mask leaves the rows where they are, and in one shape
            mask = like_rows(data.shares, np.bincount(test, minlength=len(data.shares)))
            sides = data.response, data.level, data.shares, mask
            return fetch(_masked_errors(data.design.dot(flat), *sides)) * scale
        errors, response = np.zeros(intercept.shape), data.response
        for span in data.pieces(len(flat), len(test)):
            rows = as_span(test[span])
            z = data.design.rows(rows).dot(flat).reshape(*intercept.shape, -1)
            miss = z - (response[:, rows] - data.level[:, None])
            errors += fetch(miss**2 @ data.shares[rows])
        return errors * scale

    def product_with(self, rows: Array) -> Callable[[Array, Array], Array]:
        """From coefficients and intercepts to these rows' predictions, on the host."""
        data = self.data

        def product(coef: Array, intercept: Array) -> Array:
            coef = coef.astype(float, copy=False)
            if data.on_device:  # picking rows would gather them
                z = to_host(data.matrix.dot(coef))[:, rows]
            else:
                width = max(1, data.matrix.entries // data.matrix.shape[0])
                spans = (as_span(rows[span]) for span in data.pieces(width, len(rows)))
                z = np.hstack([data.matrix.rows(span).dot(coef) for span in spans])
            return z + intercept[:, None]

        return product


@kernel
def _masked_errors(
    z: Array, y: Array, level: Array, share: Array, mask: Array
) -> Array:
    return (z.reshape(-1, *y.shape) - (y - level[:, None])) ** 2 @ (share * mask)


def _tile(splits: list[Split], n: int) -> bool:
    """Whether each row is tested once, by a fit to all the rows of the other folds."""
    if any(len(train) + len(test) != n for train, test in splits):
        return False
    tested = np.bincount(np.concatenate([test for _, test in splits]), minlength=n)
    if not (tested == 1).all():
        return False
    for train, test in splits:
        seen = np.zeros(n, bool)
        seen[train] = seen[test] = True
        if not seen.all():
            return False
    return True
