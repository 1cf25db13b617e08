"""Plots of scores and objectives."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array
from jaxlin.estimators.folds import CrossValidated
from jaxlin.estimators.glm import DevianceModel
from jaxlin.estimators.net_search import l1_strengths
from jaxlin.estimators.pipelines import Steps
from jaxlin.estimators.strength import strengths
from jaxlin.estimators.sweep import Sweep
from jaxlin.estimators.sweep_cv import SweepCV
from jaxlin.estimators.validation import Curve
from jaxlin.plot import common
from jaxlin.plot.common import Axes

_RULES = {"best": ("best", "--"), "one_se": ("one s.e.", ":")}


class _Search(NamedTuple):
    """A search of any kind, with an entry for each candidate."""

    params: list[dict[str, float]]
    curve: Curve
    strength: Array
    n_nonzero: Array  # (folds, candidates), if known
    metric: str
    sign: int = 1  # −1 shows an error rather than a score
    rule: str | None = "best"  # that made the choice, if one did
    chosen: Array = ()  # else the values that were taken


def scores(
    fits: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    scoring: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The score against alpha, with the choices of both rules marked.

    A band shows the standard error of the mean score each way. The top axis counts the
    features in use, as the median over the folds. A second parameter, such as
    `l1_ratio`, gets one line for each of its values; the count is then the best line's.

    Parameters
    ----------
    fits : a fitted SweepCV or other CV estimator, a Pipeline that ends in one, or a Sweep
    X, y, sample_weight, offset, scoring : for a Sweep, what to score it on and by
    """
    while isinstance(fits, Pipeline):
        fits = fits[-1]
    if isinstance(fits, Sweep):
        if X is None or y is None:
            raise ValueError("A Sweep needs the X and y to score it on.")
        found = fits.score(X, y, sample_weight, offset, scoring=scoring)
        counts = [np.atleast_2d(coef).any(axis=0).sum() for coef in fits.coef_]
        metric = _metric(fits[0], scoring or vars(fits[0]).get("scoring"))
        search = _of_grid(fits.params, found[None], np.array([counts]), metric)
    elif isinstance(fits, SweepCV | CrossValidated):
        if X is not None or y is not None or scoring is not None:
            raise ValueError("A CV estimator has its own scores. Leave out X and y.")
        check_is_fitted(fits)
        search = _of_cv(fits)
    else:
        raise ValueError(f"scores needs a jaxlin CV estimator or Sweep, not {fits!r}.")
    return _draw(search, common.axes(ax))


def _draw(search: _Search, ax: Axes) -> Axes:
    params, (mean, error) = search.params, search.curve
    parameter, *others = common.swept(search)  # type: ignore[arg-type]
    x, height = np.array([point[parameter] for point in params]), search.sign * mean
    labels = np.array([common.describe({k: p[k] for k in others}) for p in params])
    order, artists = np.argsort(x, kind="stable"), []
    for label in dict.fromkeys(labels.tolist()):
        i = order[labels[order] == label]
        label = label or ("mean ± standard error" if error.any() else "score")
        artists += ax.plot(x[i], height[i], marker="." * (len(i) <= 30), label=label)
        if error.any():
            edges = height[i] - error[i], height[i] + error[i]
            ax.fill_between(x[i], *edges, fc=artists[-1].get_color(), alpha=0.2)
    picks = {rule: search.curve.choose(rule, search.strength) for rule in _RULES}
    best = picks["best"]
    marks = [(f"chosen {parameter}={v:.3g}", v, "--") for v in np.unique(search.chosen)]
    if search.rule and not error.any():
        marks = [(f"chosen {parameter}={x[best]:.3g}", x[best], "--")]
    elif search.rule:
        for rule in sorted(_RULES, key=lambda rule: rule == search.rule):
            (name, style), i = _RULES[rule], picks[rule]
            point = common.describe({k: params[i][k] for k in (parameter, *others)})
            taken = "chosen " * (rule == search.rule)
            marks.append((f"{taken}{point} ({name})", x[i], style))
    for label, value, style in marks:
        artists.append(ax.axvline(value, color="0.3", linestyle=style, label=label))
    common.parameter_axis(ax, parameter, x)
    ax.set_ylabel(search.metric)
    if search.n_nonzero is not None and np.ptp(search.n_nonzero):
        line = order[labels[order] == labels[best]]
        place = ax.xaxis.get_transform().transform(x[line])
        slot = np.round(10 * (place - place[0]) / (np.ptp(place) or 1), 9)
        nearest = abs(slot[:, None] - np.arange(11)).argmin(axis=0)
        i = line[nearest[np.diff(slot[nearest], prepend=-1) > 0.5]]  # labels need room
        counts = np.quantile(search.n_nonzero[:, i], 0.5, axis=0, method="nearest")
        top = ax.secondary_xaxis("top")
        top.set_ticks(x[i], [str(count) for count in counts])
        top.minorticks_off()
        top.set_xlabel("non-zero coefficients")
    common.legend(ax, artists)
    return ax


def _metric(model: Any, scoring: Any) -> str:
    if scoring is not None:
        return scoring if isinstance(scoring, str) else "score"
    if is_classifier(model):
        return "accuracy"
    return getattr(model, "_metric", "D²" if isinstance(model, DevianceModel) else "R²")


def _of_grid(params: Any, folds: Array, n_nonzero: Array, metric: str) -> _Search:
    return _Search(params, Curve.of(folds), strengths(params), n_nonzero, metric)


def _of_cv(model: Any) -> _Search:
    if isinstance(model, SweepCV):
        metric = _metric(model.best_estimator_, model.scoring)
        search = _of_grid(model.params_, model.scores_, model.n_nonzero_, metric)
        return search._replace(rule=model.rule)
    model = model._checked()
    known, name, x, ratios = vars(model), "alpha", model.alphas_, np.zeros(1)
    changes: dict[str, Any] = {"rule": model.rule}
    if "mse_path_" in known:
        ratios = np.atleast_1d(model.l1_ratio)
        folds = -model.mse_path_.reshape(len(ratios) * x.shape[-1], -1).T
        changes |= {"metric": "mean squared error", "sign": -1}
        changes["strength"] = l1_strengths(x, ratios)
    elif "Cs_" in known:
        ratios, folds = model.l1_ratios_, model.scores_
        if isinstance(folds, dict):  # every class has the same scores
            folds = np.atleast_3d(next(iter(folds.values()))).swapaxes(1, 2)
        folds = folds.reshape(len(folds), -1)
        if model.alphas is None or model.Cs is not None:
            name, x = "C", model.Cs_
    else:
        folds = model.scores_
        if model.cv is None and model.scoring is None:
            changes |= {"metric": "leave-one-out mean squared error", "sign": -1}
        if "_errors" in known:
            changes["curve"] = Curve(folds[0], known["_errors"])
    lost_errors = len(folds) == 1 and "_errors" not in known
    if lost_errors or not known.get("refit", True):  # each target or fold chose its own
        changes |= {"rule": None, "chosen": known[f"{name}_"]}
    lines = zip(ratios, np.broadcast_to(x, (len(ratios), x.shape[-1])), strict=True)
    params = [{name: v, "l1_ratio": ratio} for ratio, values in lines for v in values]
    metric = _metric(model, known.get("scoring"))
    return _of_grid(params, folds, known.get("n_nonzero_"), metric)._replace(**changes)


def loss_curve(models: Any, *, ax: Axes | None = None) -> Axes:
    """SGD's objective after each epoch.

    Parameters
    ----------
    models : a fitted SGD estimator; a list of them, a dict by name, or a Sweep
    """
    curves = []
    for label, model in common.labelled(models):
        model = Steps.of(model).model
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
