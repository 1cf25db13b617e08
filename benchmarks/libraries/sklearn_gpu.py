"""scikit-learn's array-API solvers on PyTorch tensors that are already on the GPU."""

from functools import partial

import torch
from sklearn import config_context, linear_model

from benchmarks.libraries import LADDER, Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    X, y = torch.asarray(p.X, device="cuda"), torch.asarray(p.y, device="cuda")
    cls = getattr(linear_model, p.estimator)

    def run(solver: str, tol: float | None) -> Fitted:
        stop = {} if tol is None else {"tol": tol, "max_iter": 10_000}
        with config_context(array_api_dispatch=True):
            model = cls(**p.params, solver=solver, **stop).fit(X, y)
        return Fitted(model.coef_.cpu(), torch.asarray(model.intercept_).cpu())

    if p.estimator == "Ridge":
        return {"solver=svd": Setting(partial(run, "svd"))}  # its only one for tensors
    return {"solver=lbfgs": Setting(partial(run, "lbfgs"), LADDER)}
