"""Data frames with categorical columns, whose levels are matched by label."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import validate_data

from jaxlin.backend import Array
from jaxlin.design import Matrix, coded, require_finite
from jaxlin.estimators import times

_NUMERIC = re.compile(r"(u?int|float|double|bool)", re.I)
_DECLARED = nw.Categorical, nw.Enum


def declares_categories(X: Any) -> bool:
    """Whether X is a frame with a categorical column. Plain text is refused."""
    if not nw.dependencies.is_into_dataframe(X):
        return False
    # Reading the schema takes long on a wide frame, where most have only numbers.
    kinds = X.dtypes if hasattr(X, "dtypes") else X.schema.types
    if all(_NUMERIC.match(str(kind)) for kind in set(kinds)):
        return False
    schema = nw.from_native(X, eager_only=True).schema
    if text := [name for name, kind in schema.items() if kind == nw.String]:
        raise ValueError(
            f"Column {text[0]!r} of X holds text. Declare it as categorical, by "
            ".astype('category') in pandas or .cast(pl.Categorical) in polars, or convert "
            "it to numbers."
        )
    return any(kind in _DECLARED for kind in schema.values())


def read_frame(model: Any, X: Any, reset: bool) -> Matrix:
    """X as numbers and codes. With `reset`, the model learns its `categories_`."""
    names, columns = _columns(X)
    validate_data(model, X, reset=reset, skip_check_array=True)
    if not len(columns[0]):
        raise ValueError("X has no rows, but at least one is required.")
    known, found = {} if reset else model._levels(), {}
    read: list[Array] = []
    printed = []
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        if not (column.dtype in _DECLARED if reset else j in known):
            read.append(_numbers(column, name, j, model._time_units, reset))
            continue
        given, keys = _factorised(column, name)
        labels = [_plain(label) for label in given]
        printed += [j] * (labels != given)
        found[j] = _declared(column, labels) if reset else known[j]
        read.append(_codes(labels, keys, found[j], name))
    if reset:
        model._printed = printed  # the columns whose levels are known by how they print
        named = hasattr(model, "feature_names_in_")
        model.categories_ = {names[j] if named else j: own for j, own in found.items()}
    return coded(read, {j: len(levels) for j, levels in found.items()})


def _columns(X: Any) -> tuple[list[Any], list[Any]]:
    """Their names, and each as a series; or as an array, if X is no frame."""
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        return frame.columns, list(frame.iter_columns())
    table = np.asanyarray(X, None if hasattr(X, "dtype") else object)
    if table.ndim != 2 or np.ma.is_masked(table):
        raise ValueError(
            "This model was fitted to categorical columns, so X must be a data frame, or "
            "a table with their labels."
        )
    return list(range(table.shape[1])), list(table.T)


def is_missing(label: Any) -> bool:
    same = label == label  # pandas' NA answers with itself
    return label is None or not (same is True or same is np.True_)


def _missing(name: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} of X has missing values. Drop those rows, or fill them in: in a "
        "categorical column, with a level of their own if you like."
    )


def _numbers(column: Any, name: Any, j: int, units: Any, learn: bool) -> Array:
    if isinstance(column, nw.Series):
        if column.null_count():
            raise _missing(name)
        column = column.to_native()
    try:
        values = times.column_as_numbers(column, "X", j, units, learn)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} of X must hold numbers: {error}") from error
    require_finite(values, f"X, in column {name!r},")
    return values


def _plain(label: Any) -> Any:
    """A Python value. Intervals, dates and the like are known by how they print."""
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    return label if type(label) in (str, int, float, bool) else str(label)


def _is_pandas_category(native: Any) -> bool:
    return getattr(getattr(native, "dtype", None), "name", None) == "category"


def _factorised(column: Any, name: Any) -> tuple[list[Any], Array]:
    """Some labels, and each row's place among them."""
    native = column
    if isinstance(column, nw.Series):
        if column.null_count():
            raise _missing(name)
        native = column.to_native()
    # Narwhals has no way to the codes that a library already holds.
    if _is_pandas_category(native):
        labels, keys = native.cat.categories.tolist(), native.cat.codes.to_numpy()
    elif hasattr(native, "to_physical") and column.dtype in _DECLARED:
        keys = native.to_physical().to_numpy()
        rows = np.full(int(keys.max()) + 1, -1)  # one that has each key, if any has
        rows[keys] = np.arange(len(keys))
        labels, keys = column[rows[rows >= 0]].to_list(), np.cumsum(rows >= 0)[keys] - 1
    else:
        values = column.tolist() if native is column else column.to_list()
        places = {label: i for i, label in enumerate(dict.fromkeys(values))}
        labels, keys = list(places), np.fromiter(map(places.get, values), np.int32)
    if any(map(is_missing, labels)):
        raise _missing(name)
    return labels, keys


def _declared(column: Any, labels: list[Any]) -> Array:
    """The levels that the column's type lists, or else those that occur, sorted."""
    if column.dtype == nw.Enum:
        labels = [_plain(label) for label in column.dtype.categories]
    elif not _is_pandas_category(column.to_native()):
        labels = sorted(set(labels))
    typed = set(map(type, labels)) in ({int}, {float}, {bool})
    exact = typed and np.array(labels).tolist() == labels
    return np.array(labels, None if exact else object)


def _codes(labels: list[Any], keys: Array, levels: Array, name: Any) -> Array:
    """Each row's place among the `levels`."""
    places = {level: i for i, level in enumerate(levels.tolist())}
    if len(places) < len(levels):
        raise ValueError(
            f"Column {name!r} of X has levels that print alike. Rename them."
        )
    lookup = np.array([places.get(label, -1) for label in labels], np.int32)
    if (lookup == np.arange(len(lookup))).all():
        return keys
    codes = lookup[keys]
    if codes.min() < 0:
        unseen = [labels[key] for key in np.unique(keys[codes < 0])]
        raise ValueError(
            f"Column {name!r} of X has levels that the model was not fitted to: "
            f"{unseen[:8]}{' and more' * (len(unseen) > 8)}. It knows "
            f"{levels[:8].tolist()}{' and more' * (len(levels) > 8)}. Declare every level "
            "before the fit, with pd.CategoricalDtype or pl.Enum."
        )
    return codes
