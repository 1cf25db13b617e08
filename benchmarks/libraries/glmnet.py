"""python-glmnet: the Fortran glmnet."""

import glmnet
import numpy as np

from benchmarks.libraries import SQUARED_LADDER, Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    cls = glmnet.ElasticNet if p.estimator == "Lasso" else glmnet.LogitNet
    sweep = p.call == "sweep"
    # A short path to a single alpha lets the screening rules work.
    alphas = p.alphas if sweep else p.alpha * np.geomspace(10, 1, 5)

    def run(tol: float) -> Fitted:
        model = cls(
            lambda_path=alphas, standardize=False, n_splits=0, tol=tol, max_iter=10**7
        ).fit(p.X, p.y)
        keep = slice(None) if sweep else slice(-1, None)
        coef = model.coef_path_.reshape(p.X.shape[1], -1).T
        return Fitted(coef[keep], model.intercept_path_.ravel()[keep])

    return {"default": Setting(run, SQUARED_LADDER)}
