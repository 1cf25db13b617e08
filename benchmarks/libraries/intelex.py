"""scikit-learn-intelex: scikit-learn's interface on oneDAL."""

from sklearnex import linear_model

from benchmarks.libraries import SUMMED_LADDER, Setting, sklearn
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    # Any other solver falls back to scikit-learn, which is timed separately.
    if p.estimator == "Ridge" and p.call == "fit":
        ridge = linear_model.Ridge
        return {"default": Setting(lambda _: ridge(**p.params).fit(p.X, p.y))}
    found = sklearn.settings(p, linear_model)
    found.pop("solver=newton-cholesky", None)
    if lbfgs := found.get("solver=lbfgs"):
        found["solver=lbfgs"] = lbfgs._replace(tols=SUMMED_LADDER)
    return found
