"""The data that a plot is given, as numbers; and new rows in the same form."""

from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from jaxlin.backend import Array
from jaxlin.devices import to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.pipelines import Steps
from jaxlin.plot import common

_LABELS = nw.Categorical, nw.Enum, nw.String


class Inputs:
    """`values` is X with each label as its place among that column's `levels`.

    `features` are the positions of its columns, less the offset's, and `names` theirs.
    """

    def __init__(self, model: Any, X: Any, y: Any, offset: Any, names: Any) -> None:
        self.model, self.steps, self.X, self.offset = model, Steps.of(model), X, offset
        if getattr(self.steps.model, "_metric", None) == "concordance":
            raise ValueError(
                "Cox's model predicts relative hazards, not y. Use plot.estimates."
            )
        self.levels: dict[int, list[str]] = {}
        self._examples: dict[int, Any] = {}  # a series with a row of each level
        self._frame = nw.from_native(X, eager_only=True, pass_through=True)
        self._is_frame = isinstance(self._frame, nw.DataFrame)
        self.values = check_array(
            self._coded() if self._is_frame else self.numbers(X, "X"),
            accept_sparse="csr",
            dtype=float,
        )
        self.target = common.literal(getattr(y, "name", None) or "y")
        labelled = is_classifier(model)
        self.y = vector(
            inputs.whole_labels(y, "y") if labelled else self.numbers(y, "y")
        )
        check_consistent_length(self.values, self.y)
        self._name(names)

    def _name(self, given: Any) -> None:
        count, last = self.values.shape[1], self.steps.model
        known = getattr(last, "feature_names_in_", [f"x{j}" for j in range(count)])
        names = list(self._frame.columns) if self._is_frame else list(known)
        at = getattr(last, "_offset_at", None)
        if self.steps.transformers:  # they may move the offset, but it keeps its name
            names = names if self._is_frame else [f"x{j}" for j in range(count)]
            column = None if at is None else known[at]
            at = names.index(column) if column in names else None
        self.features = [j for j in range(count) if j != at]
        names = names if given is None else list(given)
        if len(names) not in (count, len(self.features)):
            raise ValueError(
                f"There are {len(names)} feature_names for {len(self.features)} features."
            )
        places = range(count) if len(names) == count else self.features
        self.names = dict(zip(places, map(common.literal, names), strict=True))

    def _coded(self) -> Any:
        frame = self._frame
        for j, series in enumerate(frame.iter_columns()):
            if series.dtype in _LABELS or (
                series.dtype == nw.Object and not isinstance(series[0], Number | None)
            ):
                name = f"X, in column {series.name!r},"
                labels = inputs.whole_labels(np.array(series.to_list(), object), name)
                found, first, codes = np.unique(
                    labels.astype(str), return_index=True, return_inverse=True
                )
                order = self._declared_order(series, found)
                self.levels[j] = [common.literal(label) for label in found[order]]
                self._examples[j] = series[first[order].tolist()]
                codes, backend = np.argsort(order)[codes], frame.implementation
                frame = frame.with_columns(
                    nw.new_series(series.name, codes, backend=backend)
                )
        return self.numbers(frame.to_native(), "X")

    def _declared_order(self, series: Any, found: Array) -> Array:
        """Of the labels as they print: the model's, or else the column's, or sorted."""
        declared = getattr(self.steps.model, "categories_", {}).get(series.name, [])
        if not len(declared) and series.dtype in (nw.Categorical, nw.Enum):
            declared = series.cat.get_categories().to_list()
        rank = {str(label): i for i, label in enumerate(declared)}
        return np.argsort([rank.get(label, -1) for label in found], kind="stable")

    def numbers(self, values: Any, name: str) -> Any:
        """On the host, with any dates in the units of the model's fit."""
        own = self.steps.model if name != "X" or not self.steps.transformers else None
        units = getattr(own, "_time_units", None)
        return inputs.without_times(to_host(values), name, units)

    def find(self, feature: Any) -> int:
        """The position in X of a feature that is given by name or by position."""
        if not isinstance(feature, str):
            return self.features[common.position(feature, self.features, "feature")]
        names = [self.names[j] for j in self.features]
        return self.features[common.position(common.literal(feature), names, "feature")]

    def classes(self) -> list[Any]:
        classes = self.model.classes_.tolist()
        if unknown := set(self.y.tolist()) - set(classes):
            raise ValueError(f"y has classes that the model does not: {unknown}.")
        return classes

    def column(self, j: int) -> Array:
        column = self.values[:, [j]]
        return (column.toarray() if sparse.issparse(column) else column)[:, 0]

    def predict(self, method: str = "predict") -> Array:
        given = {} if self.offset is None else {"offset": self.offset}
        return np.asarray(to_host(getattr(self.model, method)(self.X, **given)))

    def predict_along(self, columns: dict[int, Array]) -> Array:
        """With the other columns and the offset at their means, or commonest levels."""
        typical = np.ravel(self.values.mean(axis=0))
        for j in self.levels:
            typical[j] = np.bincount(self.column(j).astype(int)).argmax()
        count = len(next(iter(columns.values())))
        rows = np.tile(typical, (count, 1))
        rows[:, list(columns)] = np.column_stack(list(columns.values()))
        X = self._like_x(rows) if self._is_frame else rows
        if self.offset is None:
            return vector(self.model.predict(X))
        offset = np.asarray(self.numbers(self.offset, "offset"), float)
        mean = np.atleast_1d(offset).mean(axis=0)  # one for each class, if they differ
        offset = np.broadcast_to(mean, (count, *mean.shape))
        return vector(self.model.predict(X, offset=offset))

    def _like_x(self, rows: Array) -> Any:
        columns = dict(zip(self._frame.columns, rows.T, strict=True))
        for j, examples in self._examples.items():
            codes = rows[:, j].round().clip(0, len(examples) - 1).astype(int)
            labels = nw.maybe_reset_index(examples[codes.tolist()])
            columns[examples.name] = labels.to_native()
        return nw.from_dict(columns, backend=self._frame.implementation).to_native()


def vector(values: Any) -> Array:
    values = np.asarray(to_host(values))
    if values.ndim == 2 and values.shape[1] > 1:
        raise ValueError("This plot shows one target. Fit and plot each by itself.")
    return column_or_1d(values)
