"""skglm: working sets with accelerated coordinate descent."""

from typing import Any

import numpy as np
import skglm

from benchmarks.libraries import LADDER, Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    cls = skglm.Lasso if p.estimator == "Lasso" else skglm.SparseLogisticRegression

    def fit(tol: float) -> Any:
        return cls(p.alpha, tol=tol).fit(p.X, p.y)

    def path(tol: float) -> Fitted:
        coef = cls(tol=tol).path(np.asfortranarray(p.X), p.y, p.alphas)[1]
        return Fitted(coef[:-1].T, coef[-1])

    return {"default": Setting(path if p.call == "sweep" else fit, LADDER[1:])}
