"""Plots of coefficients."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from jaxlin.backend import Array
from jaxlin.core.solution import Solution
from jaxlin.estimators.pipelines import Steps
from jaxlin.estimators.sweep import Sweep
from jaxlin.plot import common
from jaxlin.plot.common import Axes

_BACKGROUND = 500  # more faint paths than this only darken the picture


def paths(
    fits: Sweep | Solution,
    alphas: Any = None,
    *,
    feature_names: Any = None,
    output: Any = None,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against the strength of the penalty.

    Parameters
    ----------
    fits : Sweep over one parameter, or the Solution of `path`
    alphas : the values given to `path`
    feature_names : by default, the columns of the DataFrame that was fitted
    output : the class, or the index of the target, to show; by default all
    top : how many paths to colour and name, largest on average first; the rest are grey
    """
    if isinstance(fits, Sweep):
        parameter, *others = common.swept(fits)
        if others:
            raise ValueError(
                f"paths needs a sweep over one parameter, but {others[0]} varies as well "
                f"as {parameter}."
            )
        x, models = np.array([p[parameter] for p in fits.params]), list(fits)
    elif isinstance(fits, Solution) and np.ndim(fits.converged) == 1:
        if np.shape(alphas) != np.shape(fits.converged):
            raise ValueError(f"Pass the {len(fits.coef)} alphas that path was given.")
        parameter, x = "alpha", np.asarray(alphas)
        models = [fits.replace(coef=c, converged=True) for c in np.asarray(fits.coef)]
    else:
        raise ValueError("paths needs the result of jaxlin.sweep or jaxlin.path.")
    coef, labels = _stack(models, feature_names, output)
    order, ranked = np.argsort(x), _largest(coef, top)
    x, coef, ax = x[order], coef[order], common.axes(ax)
    rest = [j for j in ranked[top : top + _BACKGROUND] if coef[:, j].any()]
    if rest:
        ax.plot(x, coef[:, rest], color=common.FAINT, linewidth=0.8)
    lines = [
        ax.plot(x, coef[:, j], f"C{i}", ls="--" if i > 9 else "-", label=labels[j])[0]
        for i, j in enumerate(ranked[:top])
    ]
    common.parameter_axis(ax, parameter, x)
    common.legend(ax, lines, _selection(top, labels))
    ax.set_ylabel("coefficient")
    return ax


def coefficients(
    models: Any,
    *,
    feature_names: Any = None,
    output: Any = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The coefficients of several models side by side, as bars.

    Parameters
    ----------
    models : a fitted estimator, pipeline or Solution; a list of them, a dict by name,
        or a Sweep
    feature_names : by default, the columns of the DataFrame that was fitted
    output : the class, or the index of the target, to show; by default all
    top : how many coefficients to show, largest on average first
    """
    titles, fits = zip(*common.labelled(models), strict=True)
    coef, labels = _stack(list(fits), feature_names, output)
    shown = _largest(coef, top)[:top]
    ax = common.axes(ax, common.height(len(shown), len(fits)))
    places, height = np.arange(len(shown)), 0.8 / len(fits)
    bars = [
        ax.barh(places - 0.4 + (i + 0.5) * height, coef[i, shown], height, label=title)
        for i, title in enumerate(titles)
    ]
    ax.set_yticks(places, [labels[j] for j in shown])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(xlabel="coefficient", ylabel=_selection(top, labels))
    common.legend(ax, bars, room=0)
    return ax


def _by_output(model: Any) -> Array:
    """Coefficients shaped (outputs, features)."""
    if isinstance(model, Solution):
        if np.ndim(model.converged):
            raise ValueError("This Solution holds several fits. Use plot.paths.")
        return np.atleast_2d(np.asarray(model.coef).T)
    if not hasattr(model, "coef_"):
        raise ValueError(f"{type(model).__name__} has no coef_. Pass the linear model.")
    coef = model.coef_
    return np.atleast_2d(coef.toarray() if sparse.issparse(coef) else coef)


def _stack(models: list[Any], given: Any, output: Any) -> tuple[Array, list[str]]:
    """One row of coefficients for each model, and a label for each column."""
    steps = [Steps.of(model) for model in models]
    models, tables = [s.model for s in steps], [_by_output(s.model) for s in steps]
    columns = [s.columns(t.shape[1], given) for s, t in zip(steps, tables, strict=True)]
    labels = [tuple(n for column in own for n in column.labels()) for own in columns]
    named = {own for own in labels if not all(re.fullmatch(r"x\d+", n) for n in own)}
    if len({t.shape for t in tables}) > 1 or len(named) > 1:
        raise ValueError("The models must have the same features and outputs.")
    coef, count = np.array(tables), len(tables[0])
    names = [common.literal(name) for name in [*named, *labels][0]]
    outputs = np.asarray(getattr(models[0], "classes_", range(count)))[-count:].tolist()
    if output is not None:
        return coef[:, common.position(output, outputs, "output")], names
    if count > 1:
        kind = "class" if hasattr(models[0], "classes_") else "output"
        names = [f"{n} ({kind} {common.literal(k)})" for k in outputs for n in names]
    return coef.reshape(len(models), -1), names


def _largest(coef: Array, top: int) -> Array:
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    return np.argsort(-abs(coef).mean(axis=0), kind="stable")


def _selection(top: int, labels: list[str]) -> str | None:
    return f"largest {top} of {len(labels)}" if top < len(labels) else None
