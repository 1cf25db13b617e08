"""Warnings, attributed to the line that called jaxlin."""

import sys
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxlin.estimators.columns import coef_names
from jaxlin.problem.task import Fit


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame: Any = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxlin."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def _escaping(model: object, fit: Fit) -> str:
    """The unknowns that matter most to the rows that can be fitted ever better."""
    names = [*coef_names(model), "the intercept"]
    count = len(names) - 1
    effect = fit.escape[: count if fit.escape[:count].any() else None]
    found = [names[j] for j in np.flatnonzero(effect >= 0.1 * effect.max())]
    return ", ".join(found[:12] + ["..."] * (len(found) > 12))


def warn_unless_converged(model: object, fits: list[Fit]) -> None:
    name = type(model).__name__
    if np.dtype(vars(model).get("dtype")) == np.float32 and any(f.coarse for f in fits):
        warn(
            f"{name}'s coefficients are large and cancel, so that rounding them to "
            "float32 spoils the predictions. Leave dtype at 'float64', or centre X."
        )
    failed = [fit for fit in fits if not fit.converged]
    if not failed:
        return
    share = f" in {len(failed)} of {len(fits)} fits" if len(fits) > 1 else ""
    worst = max(failed, key=lambda fit: fit.optimality)
    if worst.escape is not None:
        message = (
            f"{name}: no finite optimum exists{share}. The data are separable, wholly or "
            f"in part, so these coefficients can grow for ever: {_escaping(model, worst)}. "
            "Penalise them, or drop or merge those columns."
        )
    else:
        advice = (
            "Raise max_iter, strengthen the penalty, or leave solver and dtype at their "
            "defaults."
        )
        if worst.blurred:
            advice = (
                "Its coefficients are so large, and cancel so nearly, that rounding "
                "decides the predictions. Centre the columns before you combine them, or "
                "strengthen the penalty."
            )
        message = (
            f"{name} did not converge{share}: optimality is {worst.optimality:.1e} after "
            f"{worst.n_iter} iterations. {advice}"
        )
    warn(message, ConvergenceWarning)
