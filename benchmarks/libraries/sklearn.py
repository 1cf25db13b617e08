"""scikit-learn, with a short list of solvers for each estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model, svm

from benchmarks.libraries import LADDER, SUMMED_LADDER, Fitted, Setting
from benchmarks.problem import Problem

DIRECT = ("cholesky", "highs-ipm", "highs")
UNTUNED = ("LinearRegression", "RidgeCV", "SGDRegressor", "SGDClassifier")


def settings(p: Problem, module: Any = linear_model) -> dict[str, Setting]:
    cls = getattr(svm if p.estimator.startswith("LinearSV") else module, p.estimator)
    if p.call in ("predict", "predict-row"):
        model = cls(**p.params).fit(p.X, p.y)
        X = p.X if p.call == "predict" else p.X[:1]
        return {"default": Setting(lambda _: model.predict(X))}
    if p.call in ("sweep", "path"):
        if p.estimator == "Ridge":
            return {"tiled y": Setting(lambda _: _tiled_ridge(cls, p))}
        return {"lasso_path": Setting(partial(_lasso_path, p), LADDER)}

    def run(options: dict[str, Any], tol: float | None) -> Any:
        stop = {} if tol is None else {"tol": tol, "max_iter": 1_000_000}
        make = partial(cls, **p.params, **options, **stop)
        if p.call == "vmap":
            return _loop(make, p)
        if p.call == "grad":
            return _central_difference(make, p)
        return make().fit(p.X, p.y, **p.fit_params)

    ladder = SUMMED_LADDER if p.estimator == "HuberRegressor" else LADDER
    found = {}
    for options in _options(p):
        name = ", ".join(f"{k}={v}" for k, v in options.items()) or "default"
        exact = p.estimator in UNTUNED or options.get("solver") in DIRECT
        found[name] = Setting(partial(run, options), (None,) if exact else ladder)
    return found


def _options(p: Problem) -> list[dict[str, Any]]:
    def solvers(*names: str) -> list[dict[str, Any]]:
        return [{"solver": name} for name in names]

    tall = not issparse(p.X) and p.rows > 10 * p.X.shape[-1]
    # liblinear penalises the intercept; a large scaling makes that negligible.
    liblinear = {"solver": "liblinear", "intercept_scaling": 10}
    match p.estimator:
        case _ if p.call == "vmap":
            return solvers("cholesky") if p.estimator == "Ridge" else [{}]
        case "Ridge" | "RidgeClassifier":
            return solvers(*["cholesky"] * (not issparse(p.X)), "lsqr", "sparse_cg")
        case "Lasso" | "ElasticNet" if tall:
            return [{"precompute": True}, {"precompute": False}]
        case "LogisticRegression" if p.l1_ratio:
            newer = "alpha" in linear_model.LogisticRegression().get_params()
            return [*(solvers("auto") if newer else []), liblinear, *solvers("saga")]
        case "LogisticRegression" | "LogisticRegressionCV":
            if p.y.max() > 1:
                small = tall and p.X.shape[1] * p.y.max() < 2_000
                return solvers("newton-cg", "lbfgs", *["newton-cholesky"] * int(small))
            if tall:
                return solvers("newton-cholesky", "lbfgs", "newton-cg")
            return [*solvers("newton-cg", "lbfgs"), liblinear]
        case "LinearSVC" if p.params.get("loss") != "hinge":
            return [{"dual": False}, {"dual": True}]
        case "LinearSVC" | "LinearSVR":
            return [{"random_state": 0}]
        case "PoissonRegressor" | "GammaRegressor" | "TweedieRegressor":
            return solvers("newton-cholesky", "lbfgs")
        case "QuantileRegressor":
            return solvers("highs-ipm", "highs")
    return [{}]


def _tiled_ridge(cls: Any, p: Problem) -> Any:
    """One copy of y per alpha shares the Gram matrix; a loop is many times slower."""
    return cls(alpha=p.alphas).fit(p.X, np.tile(p.y[:, None], len(p.alphas)))


def _lasso_path(p: Problem, tol: float) -> Fitted:
    mean = p.X.mean(axis=0)
    X, y = np.subtract(p.X, mean, order="F"), p.y - p.y.mean()
    _, coef, _ = linear_model.lasso_path(
        X, y, alphas=p.alphas, tol=tol, max_iter=1_000_000, copy_X=False
    )
    return Fitted(coef.T, p.y.mean() - mean @ coef)


def _loop(make: Callable[[], Any], p: Problem) -> Fitted:
    models = [make().fit(X, y) for X, y in zip(p.X, p.y, strict=True)]
    return Fitted([m.coef_ for m in models], [m.intercept_ for m in models])


def _central_difference(make: Callable[..., Any], p: Problem) -> float:
    """The derivative of the mean squared error with respect to log alpha."""
    step, errors = 1e-4, []
    for alpha in p.params["alpha"] * np.exp([step, -step]):
        model = make(alpha=alpha).fit(p.X, p.y)
        errors.append(np.mean((model.predict(p.X) - p.y) ** 2))
    return (errors[0] - errors[1]) / (2 * step)
