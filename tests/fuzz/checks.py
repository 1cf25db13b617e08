"""What counts as a miss for one fitted model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tests.fuzz import composed, reading
from tests.fuzz.basis import FACTORED, dense
from tests.fuzz.challenger import challenge
from tests.fuzz.goal import EPS, TOLERANCE, Goal
from tests.fuzz.separation import has_optimum, levelled

_MODERATE = 1e6  # a linear prediction, for a row of typical size
_SMOOTH = "squared", "logistic", "multinomial", "tweedie", "negative_binomial", "cox"


class Verdict(NamedTuple):
    """`status` is "ok", "miss", "no optimum" (rightly said) or "warning"."""

    status: str
    reason: str = ""
    gap: float = 0.0


def gap_to_best(goal, theta, scale=None, eps=EPS, rivals=()):
    rivals = [*rivals, challenge(goal, theta)]
    return max(goal.gap(theta, goal.feasible(rival), scale, eps) for rival in rivals)


def is_moderate(goal, theta):
    rows = np.sqrt((levelled(goal.design, goal.intercept) ** 2).sum(axis=1)) + 1
    z = abs(goal.predict(theta) - goal.offset) + goal.blur(theta, 1e3 * EPS * _MODERATE)
    return (z.max(axis=1) < _MODERATE * rows).all()


def _is_needlessly_huge(goal, theta):
    """The rows that do not escape may need huge coefficients, as on start and end times."""
    if is_moderate(goal, theta):
        return False
    faint = 1e-10 * dense(goal.design).var(axis=0)[:, None]
    rival = challenge(replace(goal, l2=goal.l2 + faint), goal.origin())
    return is_moderate(goal, rival) and goal.gain(rival, theta) < 1e-5


def _rounding_share(goal, theta):
    """What cancelling coefficients cost. No fit can avoid the rounding of y itself."""
    if goal.blur(theta).max() <= 1e3 * EPS * abs(goal.y).max():
        return 0.0
    return goal.rounding_cost(theta) / goal.size(theta)


def needless_norm(goal, theta, smooth=_SMOOTH, widest=FACTORED):
    """The share of the coefficients that moves no prediction, where that is clear-cut."""
    p = len(theta) - goal.intercept
    free = goal.unpenalised.all() and np.isinf([goal.lower, goal.upper]).all()
    if not (free and type(goal) is Goal and goal.loss in smooth and p <= widest):
        return 0.0
    X, coef = dense(goal.design)[:, :p], theta[:p]
    sizes = abs(X).max(axis=0)
    X = X - X[0] * goal.intercept
    spreads = abs(X).max(axis=0)
    if (
        sizes.max() > 1e4 * spreads[spreads > 0].min(initial=np.inf)
        or not spreads.any()
    ):
        return 0.0
    _, singular, right = np.linalg.svd(X, full_matrices=False)
    singular /= singular[0]
    if ((singular > 1e-14) & (singular < 1e-6)).any():
        return 0.0
    right = right[singular >= 1e-6]
    least = right.T @ (right @ coef)
    if goal.loss == "multinomial":
        least -= least.mean(axis=1, keepdims=True)
    noise = 1e-6 * abs(goal.y).max() / sizes.max()
    return np.linalg.norm(coef - least) / (np.linalg.norm(coef) + noise + 1e-300)


def _predictions_disagree(case, model):
    offset = case.fit_args.get("offset")
    options = {} if offset is None else {"offset": offset}
    coef = np.atleast_2d(np.asarray(model.coef_, float)).T
    intercept = np.asarray(model.intercept_, float)
    shift = 0 if offset is None else offset.reshape(len(offset), -1)
    z = case.values @ coef + intercept + shift
    got = np.asarray(
        getattr(model, "decision_function", model.predict)(case.X, **options)
    )
    eps = max(np.finfo(got.dtype).eps, np.finfo(model.coef_.dtype).eps)
    slack = (
        100 * eps * (abs(case.values) @ abs(coef) + abs(intercept) + abs(shift) + 1e-30)
    )
    low, high, got = z - slack, z + slack, got.reshape(z.shape)
    if hasattr(model, "classes_"):
        scores = got if got.shape[1] > 1 else np.c_[got <= 0, got > 0]
        chosen = np.asarray(model.predict(case.X, **options))[:, None] == model.classes_
        # Rounding to float32 can tie two classes that float64 tells apart.
        if not (chosen & (scores == scores.max(axis=1)[:, None])).any(axis=1).all():
            return True
    name, params = reading.plain_model(model)
    logged = params.get("power") and params["link"] != "identity"
    if (
        logged
        or composed.is_logged(model)
        or name in ("PoissonRegressor", "GammaRegressor")
    ):
        low, high = (
            np.exp(low) * (1 - 8 * eps) - 1e-37,
            np.exp(high) * (1 + 8 * eps) + 1e-37,
        )
        high[high > np.finfo(got.dtype).max] = np.inf
    return not ((low <= got) & (got <= high)).all()


def _invalid(case, model, pairs, eps):
    """Why the answer would be wrong even with a warning."""
    for goal, theta in pairs:
        if not np.isfinite(theta).all():
            return Verdict("miss", "coefficients are not finite")
        if (goal.feasible(theta) != theta).any():
            return Verdict("miss", "coefficients are out of bounds")
        gap = goal.gap(theta, goal.origin())
        if eps > EPS:  # rounding even the optimum can cost that much
            gap -= 4 * goal.rounding_cost(theta, eps) / goal.size(goal.origin())
        if gap > TOLERANCE:
            return Verdict("miss", "worse than all zeros", gap)
    if _predictions_disagree(case, model):
        return Verdict("miss", "predictions disagree with the coefficients")
    return None


@np.errstate(all="ignore")
def judge(case, model, warned, separate=None):
    """The verdict on `model`. `separate` is the same fit made outside its sweep."""
    goals = reading.goals(
        *reading.plain_model(model), case.values, case.y, **case.fit_args
    )
    pairs = list(zip(goals, reading.answers(model, goals), strict=True))
    eps = float(np.finfo(model.coef_.dtype).eps)
    if invalid := _invalid(case, model, pairs, eps):
        return invalid
    if not (model.converged_ or warned):
        return Verdict("miss", "unconverged without a warning")
    exists, denied = [has_optimum(goal) for goal in goals], model.optimality_ == np.inf
    if False in exists:
        if model.converged_:
            return Verdict("miss", "converged, but no finite optimum exists")
        if any(_is_needlessly_huge(*pair) for pair in pairs):
            return Verdict("miss", "no finite optimum, and huge coefficients")
        if denied:
            return Verdict("no optimum")
        return Verdict("warning", "does not say that no finite optimum exists")
    if denied:
        if None in exists:
            return Verdict("no optimum", "undecided")
        return Verdict("miss", "denies a finite optimum that exists")
    rivals = [[]] * len(goals)
    if separate is not None:
        rivals = [[theta] for theta in reading.answers(separate, goals)]
    # σ was fitted to the coefficients before any rounding to float32.
    scale = getattr(model, "scale_", None) if eps == EPS else None
    gap = max(
        gap_to_best(goal, theta, scale, eps, others)
        for (goal, theta), others in zip(pairs, rivals, strict=True)
    )
    if not model.converged_:
        return Verdict("warning", f"optimality {model.optimality_:.1e}", gap)
    if gap > TOLERANCE:
        return Verdict("miss", "beaten", gap)
    if eps == EPS:
        cost = max(_rounding_share(*pair) for pair in pairs)
        if 1e3 * TOLERANCE < cost < np.inf:
            return Verdict("miss", "predictions are lost in rounding", cost)
        if getattr(model, "dispersion", 0) is None:
            gain = composed.dispersion_gain(*pairs[0], challenge)
            if gain > TOLERANCE:
                return Verdict("miss", "another dispersion is better", gain)
        concave = hasattr(getattr(model, "penalty", None), "gamma")
        needless = 0 if concave else max(needless_norm(*pair) for pair in pairs)
        if needless > 1e-3:
            return Verdict("miss", "not of least norm", needless)
    return Verdict("ok", gap=gap)
