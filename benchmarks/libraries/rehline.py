"""ReHLine: dual coordinate descent for piecewise losses with a ridge."""

import numpy as np
from rehline import plqERM_Ridge

from benchmarks.libraries import LADDER, Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    # It penalises the intercept, as LinearSVC does. A wide column makes that negligible.
    loss, y, width = {"name": "svm"}, 2.0 * p.y - 1, 1.0
    if p.estimator == "QuantileRegressor":
        loss, y, width = {"name": "QR", "qt": p.params.get("quantile", 0.5)}, p.y, 5.0

    def fit(tol: float) -> Fitted:
        X = np.column_stack([p.X, np.full(p.rows, width)])
        model = plqERM_Ridge(loss, C=1 / (p.alpha * p.rows), tol=tol, max_iter=10**6)
        coef = model.fit(X, y).coef_
        return Fitted(coef[:-1], width * coef[-1])

    return {"default": Setting(fit, LADDER)}
