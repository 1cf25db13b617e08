"""The binned plot of actual against expected."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import is_classifier

from jaxlin.backend import Array
from jaxlin.devices import to_host
from jaxlin.estimators import inputs
from jaxlin.plot import common
from jaxlin.plot.common import Axes
from jaxlin.plot.inputs import Inputs, vector


def actual_vs_expected(
    model: Any,
    X: Any,
    y: Any,
    *,
    feature: int | str | None = None,
    bins: int = 10,
    sample_weight: Any = None,
    offset: Any = None,
    output: Any = None,
    feature_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean of y beside the mean prediction, in bins of about equal weight.

    Under a log link, exp(offset) is the exposure, and means are rates for a unit of it.
    A bar is the 95% interval of an actual mean, if the rows are independent.

    Parameters
    ----------
    model : a fitted regressor or probabilistic classifier, or a pipeline that ends in one
    X, y, sample_weight, offset : the data, best of rows that the fit has not seen
    feature : a column's name or position, to bin by it and not by the prediction
    bins : the most bins; a categorical feature gets one for each level
    output : the class whose share is shown; with two classes, by default the second
    feature_names : by default, the columns of the DataFrame
    """
    if not (isinstance(bins, Integral) and bins > 0):
        raise ValueError(f"bins must be a positive integer, not {bins!r}.")
    data = Inputs(model, X, y, offset, feature_names)
    actual, expected, target = _outcomes(data, output)
    n, exposure = len(actual), _exposure(data)
    weight = inputs.read_weights(to_host(sample_weight), n, float)
    weight = np.ones(n) if weight is None else weight
    if exposure is not None:
        actual, expected, weight = (
            actual / exposure,
            expected / exposure,
            weight * exposure,
        )
        target += " per unit of exposure"
    j = None if feature is None else data.find(feature)
    kept = weight > 0
    along = (expected if j is None else data.column(j))[kept]
    actual, expected, weight = actual[kept], expected[kept], weight[kept]
    which = _bins(along, weight, n if j in data.levels else bins)
    total = np.bincount(which, weight)
    x, seen, fitted = (
        np.bincount(which, weight * v) / total for v in (along, actual, expected)
    )
    error = np.sqrt(np.bincount(which, (weight * (actual - seen[which])) ** 2)) / total
    ax = common.axes(ax)
    style: dict[str, Any] = {"color": "C1", "label": "expected"}
    if j is None:
        artists = ax.plot(x, fitted, **style)
        ax.set(xlabel=f"expected {target}", ylabel=f"actual {target}")
    else:
        if j in data.levels:
            width = min(18, 4 + 200 / len(x))
            style |= {"linestyle": "", "marker": "_", "markersize": width, "mew": 2}
            common.level_axis(ax.xaxis, data.levels[j])
        elif x[0] > 0 and x[-1] > 10 * np.median(x):  # most bins would lie together
            ax.set_xscale("log")
        artists = ax.plot(x, fitted, **{"marker": ".", **style})
        ax.set(xlabel=data.names[j], ylabel=target)
    # As one broken line, which the legend avoids.
    ends = seen[:, None] + special.ndtri(0.975) * error[:, None] * [-1, 1, np.nan]
    ax.plot(x.repeat(3), ends.ravel(), "C0", linewidth=1, label="interval")
    artists += ax.plot(x, seen, "C0o", markersize=4, label="actual, with 95% interval")
    common.legend(ax, artists)
    return ax


def _outcomes(data: Inputs, output: Any) -> tuple[Array, Array, str]:
    """Each row's actual and expected value, and their name."""
    if not is_classifier(data.model):
        return data.y.astype(float), vector(data.predict()), data.target
    if not hasattr(data.model, "predict_proba"):
        raise ValueError("actual_vs_expected needs a classifier with predict_proba.")
    classes = data.classes()
    output = classes[1] if output is None and len(classes) == 2 else output
    k = common.position(output, classes, "output")
    name = f"share of {data.target} = {common.literal(output)}"
    return 1.0 * (data.y == output), data.predict("predict_proba")[:, k], name


def _exposure(data: Inputs) -> Array:
    """None, unless the model has an offset and multiplies its mean by exp(offset)."""
    model, z = data.steps.model, np.array([[-1.0, 2.0]])
    if is_classifier(model) or not getattr(model, "_has_offset", False):
        return None
    if not np.array_equal(model._mean(z), np.exp(z)):
        return None
    X = data.steps.transform(data.X)
    offset = model._copy()._read_arguments(X, None, None, data.offset, reset=False)[3]
    return np.exp(inputs.read_offset(to_host(offset), len(data.y), 1, float))


def _bins(values: Array, weight: Array, most: int) -> Array:
    """Each row's bin. Equal values share one, and a few distinct ones each have their own."""
    distinct, which = np.unique(values, return_inverse=True)
    if len(distinct) <= most:
        return which
    total = np.bincount(which, weight)
    middle = (np.cumsum(total) - total / 2) / total.sum()
    place = np.minimum((middle * most).astype(int), most - 1)
    return np.unique(place, return_inverse=True)[1][which]
