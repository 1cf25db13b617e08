"""The estimator that minimises a goal, where there is one."""

import warnings

import numpy as np

import jaxlin as jl
from tests.fuzz import reading
from tests.fuzz.goal import Grouped


def _unfitted(goal, alpha, ratio):
    """For weights that add up to one."""
    loss, setting, net = goal.loss, goal.setting, {"alpha": alpha, "l1_ratio": ratio}
    C = 1 / (alpha or 1)  # a machine without a penalty gets factors of zero
    if loss == "squared":
        if not alpha:
            return jl.LinearRegression()
        return jl.ElasticNet(**net) if ratio else jl.Ridge(alpha)
    if loss in ("logistic", "multinomial"):
        options = {"C": C, "l1_ratio": ratio} if alpha else {"penalty": None}
        return jl.LogisticRegression(**options)
    if loss == "cox":
        return jl.CoxRegressor(ties=setting, **net)
    if loss == "negative_binomial":
        return jl.NegativeBinomialRegressor(dispersion=setting, **net)
    if loss == "quantile":
        return jl.QuantileRegressor(quantile=setting, **net)
    if loss == "tweedie":
        return jl.TweedieRegressor(power=setting, link="log", **net)
    if loss == "additive_poisson":
        return jl.TweedieRegressor(power=1, link="identity", **net)
    if loss.endswith("hinge") and ratio in (0, 1):
        return jl.LinearSVC(penalty="l1" if ratio else "l2", loss=loss, C=C)
    if loss.endswith("epsilon") and not ratio:
        return jl.LinearSVR(loss=f"{loss}_insensitive", epsilon=setting, C=C)
    return None


def estimate(goal, **options):
    """The estimator's θ and whether it converged, or None if no estimator matches."""
    strengths = (goal.l1 + goal.l2)[:, 0]
    alpha = float(strengths.max())
    ratio = float(goal.l1.max() / alpha) if alpha else 0.0
    model = None if isinstance(goal, Grouped) else _unfitted(goal, alpha, ratio)
    if model is None:
        return None
    # Where the estimator would treat the intercept otherwise, it is a column of ones.
    machine = isinstance(model, jl.LinearSVC | jl.LinearSVR)
    own = bool(goal.intercept and not machine and not strengths[-1])
    features = slice(len(strengths) - own)
    factor = strengths[features] / (alpha or 1)
    if (factor != 1).any() and (alpha or machine):
        options["penalty_factor"] = factor
    if np.isfinite([goal.lower, goal.upper]).any():
        options["bounds"] = goal.lower[features, 0], goal.upper[features, 0]
    offset = goal.offset if goal.loss == "multinomial" else goal.offset[:, 0]
    given = {"offset": offset} if offset.any() else {}
    if goal.loss in ("logistic", "hinge", "squared_hinge") and np.ptp(goal.y) == 0:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.set_params(fit_intercept=own, **options)
        model.fit(goal.design[:, features], goal.y, sample_weight=goal.share, **given)
    theta = reading.answers(model, [goal])[0] if own else np.atleast_2d(model.coef_).T
    return theta, bool(model.converged_)
