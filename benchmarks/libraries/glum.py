"""glum: generalised linear models by iteratively reweighted least squares."""

from functools import partial
from typing import Any

from glum import GeneralizedLinearRegressor

from benchmarks.libraries import LADDER, Setting
from benchmarks.problem import Problem

FAMILIES = {"LogisticRegression": "binomial", "PoissonRegressor": "poisson"}


def settings(p: Problem) -> dict[str, Setting]:
    def run(solver: str, tol: float) -> Any:
        return GeneralizedLinearRegressor(
            family=FAMILIES[p.estimator],
            alpha=p.alpha,
            l1_ratio=p.l1_ratio,
            solver=solver,
            gradient_tol=tol,
            max_iter=10_000,
        ).fit(p.X, p.y)

    solvers = ["irls-cd"] if p.l1_ratio else ["irls-ls", "lbfgs"]
    return {f"solver={s}": Setting(partial(run, s), LADDER) for s in solvers}
