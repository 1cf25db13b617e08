"""Plots of predictions beside the data."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from jaxlin.backend import Array
from jaxlin.plot import common
from jaxlin.plot.common import Axes
from jaxlin.plot.inputs import Inputs, vector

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
    one. The line then holds the others, and the offset, at their means or commonest
    levels, and each point lies its residual away from it.

    Parameters
    ----------
    model : a fitted regressor of one target, or a pipeline that ends in one
    X, y, offset : the data; at most 2,000 rows, chosen at random, are drawn
    feature : a column's name, or its position in X
    feature_names : by default, the columns of the DataFrame
    """
    if is_classifier(model):
        raise ValueError("fitted_line needs a regressor. Use plot.boundaries.")
    data = Inputs(model, X, y, offset, feature_names)
    rows, target, levels = _sample(len(data.y)), data.target, None
    predicted = vector(data.predict())
    residual = (data.y - predicted)[rows]
    if feature is None and len(data.features) > 1:
        x = fitted = predicted[rows]
        along = line = np.array([x.min(), x.max()])
        across = f"predicted {target}"
    else:
        j = data.features[0] if feature is None else data.find(feature)
        x, across, levels = _spread(data, j, rows), data.names[j], data.levels.get(j)
        along = np.linspace(x.min(), x.max(), _STEPS)
        if levels:  # a dash for each
            along = (np.arange(len(levels))[:, None] + [-0.4, 0.4, 0]).ravel()
        line, fitted = np.split(data.predict_along({j: np.r_[along, x]}), [len(along)])
        if levels:
            along[2::3] = np.nan
        if data.values.shape[1] > 1 or offset is not None:
            typical = "typical" if set(data.levels) - {j} else "at its mean"
            target += f", with all else {typical}"
    ax, observed = common.axes(ax), fitted + residual
    segments = ax.vlines(x, fitted, observed, common.FAINT, lw=0.6, label="residual")
    points = ax.scatter(x, observed, _size(rows), "C0", zorder=2, label="data")
    (fit,) = ax.plot(along, line, "C1", linewidth=2, zorder=3, label="fit")
    ax.set(xlabel=across, ylabel=target)
    if levels:
        common.level_axis(ax.xaxis, levels)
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
    feature_names : by default, the columns of the DataFrame
    """
    if not is_classifier(model):
        raise ValueError("boundaries needs a classifier. Use plot.fitted_line.")
    data = Inputs(model, X, y, offset, feature_names)
    features, rows, classes = data.features, _sample(len(data.y)), data.classes()
    if len(features) != 2:
        raise ValueError(
            f"boundaries needs a model of two features, but X has {len(features)}."
        )
    points, y = (
        np.column_stack([_spread(data, j, rows) for j in features]),
        data.y[rows],
    )
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.06 * (high - low) + (high == low)
    margin[[j in data.levels for j in features]] = 0.5
    mesh = np.meshgrid(*np.linspace(low - margin, high + margin, _STEPS).T)
    predicted = data.predict_along({j: mesh[k].ravel() for k, j in enumerate(features)})
    ax, artists = common.axes(ax), []
    for k, label in enumerate(classes):
        colour, inside = f"C{k}", 1.0 * (predicted == label).reshape(_STEPS, _STEPS)
        if inside.any():
            ax.contourf(*mesh, inside, [0.5, 1.5], colors=colour, alpha=0.18, zorder=0)
        style: dict[str, Any] = {"c": colour, "marker": _MARKERS[k % len(_MARKERS)]}
        (across, up), name = points[y == label].T, common.literal(label)
        artists.append(ax.scatter(across, up, _size(rows), label=name, **style))
    for axis, j in zip((ax.xaxis, ax.yaxis), features, strict=True):
        axis.set_label_text(data.names[j])
        if j in data.levels:
            common.level_axis(axis, data.levels[j])
    common.legend(ax, artists)
    return ax


def _spread(data: Inputs, j: int, rows: Array) -> Array:
    """Column j, with each level's rows scattered so that they do not hide each other."""
    jitter = np.random.default_rng(j).uniform(-0.3, 0.3, len(rows))
    return data.column(j)[rows] + jitter * (j in data.levels)


def _sample(n_rows: int) -> Array:
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(n_rows, min(n_rows, _MOST_POINTS), replace=False))


def _size(rows: Array) -> float:
    return 16 if len(rows) <= 300 else 6
