"""celer: Lasso with working sets and dual extrapolation."""

from typing import Any

import celer
import numpy as np

from benchmarks.libraries import LADDER, Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    def fit(tol: float) -> Any:
        return celer.Lasso(p.alpha, tol=tol).fit(p.X, p.y)

    def path(tol: float) -> Fitted:
        mean = p.X.mean(axis=0)
        X, y = np.subtract(p.X, mean, order="F"), p.y - p.y.mean()
        _, coef, _ = celer.celer_path(
            X, y, "lasso", alphas=p.alphas, tol=tol, max_iter=100, prune=1
        )
        return Fitted(coef.T, p.y.mean() - mean @ coef)

    return {"default": Setting(path if p.call == "sweep" else fit, LADDER)}
