"""Plots of predictions beside the data."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from jaxlin.backend import Array
from jaxlin.devices import to_host
from jaxlin.estimators import inputs
from jaxlin.plot import common
from jaxlin.plot.common import Axes

_MOST_POINTS = 2000  # more would hide each other
_STEPS = 300  # predictions along each axis
_MARKERS = "os^Dv"


def fitted_line(
    model: Any,
    X: Any,
    y: Any,
    *,
    feature: int | str | None = None,
    offset: Any = None,
    feature_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted line and the data, with each residual as a segment between them.

    With several features, the horizontal axis is the prediction, unless `feature` picks
    one. The line then holds the others, and the offset, at their means, and each point
    lies its residual away from it.

    Parameters
    ----------
    model : a fitted regressor of one target, or a pipeline that ends in one
    X, y, offset : the data; at most 2,000 rows, chosen at random, are drawn
    feature : a column's name, or its position in X
    feature_names : by default, the columns of the DataFrame that was fitted
    """
    if is_classifier(model):
        raise ValueError("fitted_line needs a regressor. Use plot.boundaries.")
    target = common.literal(getattr(y, "name", None) or "y")
    given = {} if offset is None else {"offset": offset}
    predicted = _vector(model.predict(X, **given))
    values, y, features = _read(model, X, y)
    names = common.feature_names(model, len(features), feature_names)
    rows = _sample(len(y))
    residual = (y - predicted)[rows]
    if feature is None and len(names) > 1:
        x = fitted = predicted[rows]
        along = line = np.array([x.min(), x.max()])
        across = f"predicted {target}"
    else:
        if isinstance(feature, str):
            j = common.position(common.literal(feature), names, "feature")
        else:
            wanted = features[0] if feature is None else feature
            j = common.position(wanted, features, "feature")
        x, across = _dense(values[rows][:, [features[j]]])[:, 0], names[j]
        along = np.linspace(x.min(), x.max(), _STEPS)
        typical = np.tile(np.ravel(values.mean(axis=0)), (_STEPS + len(x), 1))
        typical[:, features[j]] = np.concatenate([along, x])
        line, fitted = np.split(_predict(model, X, typical, offset), [_STEPS])
        if values.shape[1] > 1 or given:
            target += ", with all else at its mean"
    ax, observed = common.axes(ax), fitted + residual
    segments = ax.vlines(x, fitted, observed, common.FAINT, lw=0.6, label="residual")
    points = ax.scatter(x, observed, _size(rows), "C0", zorder=2, label="data")
    (fit,) = ax.plot(along, line, "C1", linewidth=2, zorder=3, label="fit")
    ax.set(xlabel=across, ylabel=target)
    common.legend(ax, [points, fit, segments])
    return ax


def boundaries(
    model: Any,
    X: Any,
    y: Any,
    *,
    offset: Any = None,
    feature_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The regions in which a classifier of two features predicts each class.

    An offset is held at its mean.

    Parameters
    ----------
    model : a fitted classifier, or a pipeline that ends in one
    X, y, offset : the data; at most 2,000 rows, chosen at random, are drawn
    feature_names : by default, the columns of the DataFrame that was fitted
    """
    if not is_classifier(model):
        raise ValueError("boundaries needs a classifier. Use plot.fitted_line.")
    values, y, features = _read(model, X, y)
    if len(features) != 2:
        raise ValueError(
            f"boundaries needs a model of two features, but X has {len(features)}."
        )
    rows = _sample(len(y))
    points, y = _dense(values[rows][:, features]), y[rows]
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.06 * (high - low) + (high == low)
    mesh = np.meshgrid(*np.linspace(low - margin, high + margin, _STEPS).T)
    typical = np.tile(np.ravel(values.mean(axis=0)), (_STEPS**2, 1))
    typical[:, features] = np.stack(mesh, axis=-1).reshape(-1, 2)
    predicted = _predict(model, X, typical, offset)
    classes = model.classes_.tolist()
    if unknown := set(y.tolist()) - set(classes):
        raise ValueError(f"y has classes that the model does not: {unknown}.")
    names = common.feature_names(model, 2, feature_names)
    ax, artists = common.axes(ax), []
    for k, label in enumerate(classes):
        colour, inside = f"C{k}", 1.0 * (predicted == label).reshape(_STEPS, _STEPS)
        if inside.any():
            ax.contourf(*mesh, inside, [0.5, 1.5], colors=colour, alpha=0.18, zorder=0)
        style: dict[str, Any] = {"c": colour, "marker": _MARKERS[k % len(_MARKERS)]}
        (across, up), name = points[y == label].T, common.literal(label)
        artists.append(ax.scatter(across, up, _size(rows), label=name, **style))
    ax.set(xlabel=names[0], ylabel=names[1])
    common.legend(ax, artists)
    return ax


def _vector(values: Any) -> Array:
    values = np.asarray(to_host(values))
    if values.ndim == 2 and values.shape[1] > 1:
        raise ValueError("This plot shows one target. Fit and plot each by itself.")
    return column_or_1d(values)


def _numbers(model: Any, values: Any, name: str) -> Any:
    """On the host, with any dates in the units of the model's fit."""
    units = getattr(model, "_time_units", None)
    return inputs.without_times(to_host(values), name, units)


def _read(model: Any, X: Any, y: Any) -> tuple[Any, Array, list[int]]:
    """X and y as arrays, and the columns of X that are features."""
    values = check_array(_numbers(model, X, "X"), accept_sparse="csr", dtype=float)
    labelled = is_classifier(model)
    y = _vector(inputs.whole_labels(y, "y") if labelled else _numbers(model, y, "y"))
    check_consistent_length(values, y)
    at = getattr(model, "_offset_at", None)
    return values, y, [j for j in range(values.shape[1]) if j != at]


def _dense(values: Any) -> Array:
    return values.toarray() if sparse.issparse(values) else values


def _predict(model: Any, X: Any, values: Array, offset: Any) -> Array:
    """Predictions for new rows at the mean offset, under the column names that X has."""
    if hasattr(type(X), "column_names"):  # Arrow
        values = type(X).from_arrays(list(values.T), X.column_names)
    elif hasattr(X, "columns"):
        values = type(X)(dict(zip(X.columns, values.T, strict=True)))
    if offset is None:
        return _vector(model.predict(values))
    offset = np.asarray(_numbers(model, offset, "offset"), float)
    mean = np.atleast_1d(offset).mean(axis=0)  # one for each class, if they differ
    offset = np.broadcast_to(mean, (len(values), *mean.shape))
    return _vector(model.predict(values, offset=offset))


def _sample(n_rows: int) -> Array:
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(n_rows, min(n_rows, _MOST_POINTS), replace=False))


def _size(rows: Array) -> float:
    return 16 if len(rows) <= 300 else 6
