"""Warnings, attributed to the line that called jaxlin."""

import sys
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxlin.runtime.task import Fit


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame: Any = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxlin."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unless_converged(model: object, fits: list[Fit]) -> None:
    failed = [fit for fit in fits if not fit.converged]
    if not failed:
        return
    name = type(model).__name__
    share = f" in {len(failed)} of {len(fits)} fits" if len(fits) > 1 else ""
    worst = max(failed, key=lambda fit: fit.optimality)
    if worst.optimality == np.inf:
        message = (
            f"{name}: no finite optimum exists{share}. The data are separable, wholly or "
            "in part, so some coefficients can grow for ever. Add a penalty."
        )
    else:
        message = (
            f"{name} did not converge{share}: optimality is {worst.optimality:.1e} after "
            f"{worst.n_iter} iterations. Raise max_iter, strengthen the penalty, or leave "
            "solver and dtype at their defaults."
        )
    warn(message, ConvergenceWarning)
