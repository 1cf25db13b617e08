"""What counts as a miss for one float32 fit."""

from dataclasses import replace

import numpy as np

from tests.fuzz.challenger import challenge
from tests.fuzz.checks import Verdict, needless_norm
from tests.fuzz.goal import TOLERANCE, Grouped
from tests.fuzz.separation import has_optimum
from tests.fuzz.solve.central_path import from_scratch
from tests.fuzz.solve.estimators import estimate
from tests.fuzz.solve.goals import split

EPS32 = float(np.finfo(np.float32).eps)
STRICTLY_CONVEX = (
    "squared",
    "logistic",
    "multinomial",
    "tweedie",
    "negative_binomial",
    "cox",
)
_WITH_FLATS = "fixed_huber", "modified_huber", "squared_hinge", "squared_epsilon"


def _with_leeway(goal, theta):
    """Rounding can push a mean of zero out of the identity link's domain."""
    if goal.loss != "additive_poisson":
        return goal
    blur = 4 * goal.blur(theta, EPS32).max() / goal.y.mean()
    return replace(goal, leeway=goal.leeway + blur)


def _gap(goal, theta, estimated):
    if isinstance(goal, Grouped):
        rivals = [from_scratch(goal)[0]]
    else:
        rivals = [challenge(goal, theta), *([estimated[0]] if estimated else [])]
    return max(goal.gap(theta, goal.feasible(rival), eps=EPS32) for rival in rivals)


def _invalid(goal, theta):
    """Why the answer would be wrong even if it had not converged."""
    if not np.isfinite(theta).all():
        return Verdict("miss", "coefficients are not finite")
    if (goal.feasible(theta) != theta).any():
        return Verdict("miss", "coefficients are out of bounds")
    gap = goal.gap(theta, goal.origin())
    gap -= 4 * goal.rounding_cost(theta, EPS32) / goal.size(goal.origin())
    return Verdict("miss", "worse than all zeros", gap) if gap > TOLERANCE else None


@np.errstate(all="ignore")
def judge_fit(goals, theta, converged):
    """The verdict on `theta`, which is (unknowns, outputs).

    "unconverged" is a fit that gave up where the estimator does not, and "warning" one
    that gave up where the estimator does too, or where none matches.
    """
    if theta.dtype != np.float32:
        return Verdict("miss", f"the result is {theta.dtype}")
    thetas = split(theta, goals)
    pairs = list(
        zip(map(_with_leeway, goals, thetas, strict=False), thetas, strict=True)
    )
    for pair in pairs:
        if invalid := _invalid(*pair):
            return invalid
    if False in [has_optimum(goal) for goal in goals]:
        if converged:
            return Verdict("miss", "converged, but no finite optimum exists")
        return Verdict("no optimum")
    estimates = [estimate(goal) for goal in goals]
    gap = max(_gap(*pair, e) for pair, e in zip(pairs, estimates, strict=True))
    if not converged:
        if None in estimates:
            return Verdict("warning", "unconverged, and no estimator matches", gap)
        if all(done for _, done in estimates):
            return Verdict("unconverged", "the estimator converges", gap)
        return Verdict("warning", "unconverged, as is the estimator", gap)
    if gap > TOLERANCE:
        return Verdict("miss", "beaten", gap)
    smooth = STRICTLY_CONVEX + _WITH_FLATS
    needless = max(needless_norm(*pair, smooth, np.inf) for pair in pairs)
    if needless > 1e-3:
        return Verdict("miss", "not of least norm", needless)
    return Verdict("ok", "fit", gap)
