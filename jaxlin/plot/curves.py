"""Plots of scores and objectives."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array
from jaxlin.estimators.glm import DevianceModel
from jaxlin.estimators.least_squares_cv import ElasticNetCV, RidgeCV
from jaxlin.estimators.logistic_cv import LogisticRegressionCV
from jaxlin.estimators.sweep import Sweep
from jaxlin.plot import common
from jaxlin.plot.common import Axes


class _Curves(NamedTuple):
    parameter: str
    metric: str
    chosen: Array  # one value, or one for each target
    lines: list[tuple[str, Array, Array]]  # label, x, and scores shaped (folds, x)


def scores(
    fits: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The score against alpha, with the chosen alpha marked.

    A band shows one standard deviation of the folds' scores each way. A second
    parameter, such as `l1_ratio`, gets one line for each of its values.

    Parameters
    ----------
    fits : a fitted RidgeCV, LassoCV, ElasticNetCV or LogisticRegressionCV, or a Sweep
    X, y, sample_weight, offset : for a Sweep, the held-out data to score it on
    """
    if isinstance(fits, Sweep):
        if X is None or y is None:
            raise ValueError("A Sweep needs the X and y to score it on.")
        curves = _of_sweep(fits, fits.score(X, y, sample_weight, offset))
    elif isinstance(fits, RidgeCV | ElasticNetCV | LogisticRegressionCV):
        if X is not None or y is not None:
            raise ValueError("A CV estimator has its own scores. Leave out X and y.")
        check_is_fitted(fits)
        curves = _of_cv(fits._checked())
    else:
        raise ValueError(f"scores needs a jaxlin CV estimator or Sweep, not {fits!r}.")
    ax, artists = common.axes(ax), []
    for label, x, folds in curves.lines:
        x, folds = np.sort(x), folds[:, np.argsort(x)]
        mean, spread = folds.mean(axis=0), folds.std(axis=0)
        if len(curves.lines) == 1:
            label = f"mean ± sd of {len(folds)} folds" if len(folds) > 1 else "score"
        artists += ax.plot(x, mean, marker="." if len(x) <= 30 else "", label=label)
        if len(folds) > 1:
            colour = artists[-1].get_color()
            ax.fill_between(x, mean - spread, mean + spread, fc=colour, alpha=0.15)
    for value in np.unique(curves.chosen):
        label = f"chosen {curves.parameter}={value:.3g}"
        artists.append(ax.axvline(value, color="0.3", linestyle="--", label=label))
    every_x = np.concatenate([x for _, x, _ in curves.lines])
    common.parameter_axis(ax, curves.parameter, every_x)
    ax.set_ylabel(curves.metric)
    common.legend(ax, artists)
    return ax


def _metric(model: Any) -> str:
    scoring = getattr(model, "scoring", None)
    if scoring is not None:
        return scoring if isinstance(scoring, str) else "score"
    if is_classifier(model):
        return "accuracy"
    return "D²" if isinstance(model, DevianceModel) else "R²"


def _of_sweep(grid: Sweep, score: Array) -> _Curves:
    parameter, *others = common.swept(grid)
    x = np.array([point[parameter] for point in grid.params])
    groups: dict[tuple[float, ...], list[int]] = {}
    for i, point in enumerate(grid.params):
        groups.setdefault(tuple(point[name] for name in others), []).append(i)
    lines = [
        (common.describe(dict(zip(others, key, strict=True))), x[i], score[None, i])
        for key, i in groups.items()
    ]
    return _Curves(parameter, _metric(grid[0]), x[np.nanargmax(score)], lines)


def _of_cv(model: Any) -> _Curves:
    """Bring each estimator's attributes to the shape (ratios, folds, candidates)."""
    parameter, metric = "alpha", _metric(model)
    x, chosen, ratios = model.alphas_, model.alpha_, np.zeros(1)
    if isinstance(model, RidgeCV):
        folds = model.scores_[None]
        if model.cv is None and model.scoring is None:
            folds, metric = -folds, "leave-one-out mean squared error"
    elif isinstance(model, ElasticNetCV):
        ratios, metric = np.atleast_1d(model.l1_ratio), "mean squared error"
        folds = model.mse_path_.reshape(len(ratios), x.shape[-1], -1).swapaxes(1, 2)
    else:
        ratios, folds = model.l1_ratios_, model.scores_
        if isinstance(folds, dict):  # every class has the same scores
            folds = np.atleast_3d(next(iter(folds.values()))).swapaxes(1, 2)
        folds = folds.swapaxes(0, 1)
        if model.alphas is None or model.Cs is not None:
            parameter, x, chosen = "C", model.Cs_, model.C_
    labels = [common.describe({"l1_ratio": ratio}) for ratio in ratios]
    x = np.broadcast_to(x, (len(ratios), x.shape[-1]))
    return _Curves(parameter, metric, chosen, list(zip(labels, x, folds, strict=True)))


def loss_curve(models: Any, *, ax: Axes | None = None) -> Axes:
    """SGD's objective after each epoch.

    Parameters
    ----------
    models : a fitted SGD estimator; a list of them, a dict by name, or a Sweep
    """
    curves = []
    for label, model in common.labelled(models):
        check_is_fitted(model)
        if not hasattr(model, "loss_curve_"):
            raise ValueError(
                f"{type(model).__name__} has no loss_curve_; the SGD estimators do."
            )
        curves.append((label, np.asarray(model.loss_curve_, float)))
    ax, lines = common.axes(ax), []
    for label, curve in curves:
        epochs = np.arange(1, len(curve) + 1)
        lines += ax.plot(epochs, curve, "." * (len(curve) <= 30) + "-", label=label)
    values = np.concatenate([curve.ravel() for _, curve in curves])
    if values.size and values.max() > 50 * values.min() > 0:
        ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="epoch", ylabel="objective")
    common.legend(ax, lines)
    return ax
