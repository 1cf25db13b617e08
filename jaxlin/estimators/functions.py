"""scikit-learn's functions that stand for an estimator or a sweep of one."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxlin.backend import Array
from jaxlin.estimators.least_squares import Ridge
from jaxlin.estimators.least_squares_cv import ElasticNetCV, MultiTaskElasticNetCV
from jaxlin.estimators.logistic import LogisticRegression
from jaxlin.estimators.strength import alpha_max
from jaxlin.estimators.svm import LinearSVC


def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int | None = None,
    alphas: Any = 100,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    **params: Any,
) -> tuple[Any, ...]:
    """`ElasticNet` without an intercept, for each alpha from large to small.

    A y with two axes is fitted as `MultiTaskElasticNet` does. The arguments are those of
    `ElasticNetCV`; `Xy`, `coef_init` and `check_input` have no effect on the optimum.

    Returns the alphas, the coefficients with the alphas along their last axis, the
    duality gaps and, with `return_n_iter`, the numbers of steps.
    """
    weight = params.pop("sample_weight", None)
    for name in "do_screening", "early_stopping":  # of scikit-learn's algorithm
        params.pop(name, None)
    y = y.toarray() if sparse.issparse(y) else y
    own = {"alphas": alphas, "n_alphas": n_alphas, "eps": eps, "l1_ratio": l1_ratio}
    kind: Any = MultiTaskElasticNetCV
    if len(np.shape(y)) < 2:
        kind, own = ElasticNetCV, own | {"precompute": precompute, "positive": positive}
    elif positive:
        raise ValueError("positive=True is not allowed for multi-output (y.ndim != 1).")
    if unknown := params.keys() - (
        kind._table.keys() - {"fit_intercept", "cv", "rule"}
    ):
        raise ValueError(f"Unexpected parameters in params: {sorted(unknown)}.")
    search = kind(fit_intercept=False, verbose=verbose, copy_X=copy_X, **own, **params)
    models = search._path(X, y, weight)
    alphas, gaps = np.array([(m.alpha, m.dual_gap_) for m in models]).T
    found = alphas, np.stack([model.coef_ for model in models], axis=-1), gaps
    return (*found, [model.n_iter_ for model in models]) if return_n_iter else found


def lasso_path(
    X: Any,
    y: Any,
    *,
    eps: float = 1e-3,
    n_alphas: int | None = None,
    alphas: Any = 100,
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    **params: Any,
) -> tuple[Any, ...]:
    """`enet_path` with `l1_ratio=1`."""
    return enet_path(
        X,
        y,
        l1_ratio=1.0,
        eps=eps,
        n_alphas=n_alphas,
        alphas=alphas,
        precompute=precompute,
        copy_X=copy_X,
        verbose=verbose,
        return_n_iter=return_n_iter,
        positive=positive,
        **params,
    )


def ridge_regression(
    X: Any,
    y: Any,
    alpha: Any,
    *,
    sample_weight: Any = None,
    solver: str = "auto",
    max_iter: int | None = None,
    tol: float = 1e-4,
    verbose: int = 0,
    positive: bool = False,
    random_state: Any = None,
    return_n_iter: bool = False,
    return_intercept: bool = False,
    check_input: bool = True,
) -> Array | tuple[Any, ...]:
    """`Ridge`'s coefficients. It fits an intercept only with `return_intercept`.

    If asked for, each target's number of steps and then the intercept follow them.
    """
    model = Ridge(
        alpha,
        fit_intercept=return_intercept,
        solver=solver,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        positive=positive,
        random_state=random_state,
    ).fit(X, y, sample_weight)
    coef, intercept = model._linear_map()
    steps = model.n_iter_ + np.zeros(intercept.size, np.int32)
    more = [steps] * return_n_iter + [intercept[()]] * return_intercept
    return (coef, *more) if more else coef


def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C above which an L1-penalised classifier is no longer all zeros.

    That is `LinearSVC`, or with `loss="log"`, `LogisticRegression(solver="liblinear")`.
    Both penalise the intercept; `alpha_max` serves other models.
    """
    if loss not in ("squared_hinge", "log"):
        raise ValueError(f"loss must be 'squared_hinge' or 'log', not {loss!r}.")
    model = LogisticRegression(solver="liblinear") if loss == "log" else LinearSVC()
    model.set_params(
        penalty="l1", fit_intercept=fit_intercept, intercept_scaling=intercept_scaling
    )
    top = alpha_max(model, X, y)
    if not top:
        raise ValueError(
            "Ill-posed l1_min_c calculation: no C gives this data a coefficient."
        )
    return 1 / top
