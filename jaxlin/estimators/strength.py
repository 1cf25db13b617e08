"""The strengths between which a penalty matters: `alpha_max`, and grids down from it."""

from itertools import starmap
from typing import Any

import numpy as np
from sklearn.base import clone

from jaxlin.backend import Array
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.inputs import traced_error
from jaxlin.estimators.training import Training
from jaxlin.runtime.fit import fitting
from jaxlin.runtime.threshold import scales_of, threshold

_LEAST = np.finfo(float).resolution


def alpha_max(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
) -> float:
    """The least `alpha` at which `estimator` leaves every penalised coefficient zero.

    For an estimator with `C`, it is 1 / C. Unpenalised features are fitted first. Where
    bounds exclude zero, a coefficient rests at the bound instead. A ridge penalty has
    no such strength, which is an error.
    """
    require_ours(estimator, "alpha_max")
    if estimator._is_traced(X, y, sample_weight, offset):
        raise traced_error("alpha_max", "Call it outside, and pass the alphas in.")
    with clone(estimator)._drafting() as model:
        unit = at_strength(model, 1.0)
        training = unit._read(X, y, sample_weight, offset)
        with fitting(training.data):
            top = largest(training, unit)
    if top == np.inf:
        raise ValueError(
            f"No strength makes the coefficients of {estimator!r} exactly zero: its "
            "penalty needs an L1 or a group term. SweepCV finds a grid without one."
        )
    return top


def require_ours(estimator: Any, caller: str) -> None:
    if not isinstance(estimator, LinearModel):
        hint = " Transform X first, or make SweepCV the Pipeline's last step."
        raise ValueError(
            f"{caller} needs a jaxlin estimator, not {estimator!r}."
            + hint * hasattr(estimator, "steps")
        )


def strength_name(model: Any) -> str:
    """The parameter that sets the penalty's strength: "alpha", or its inverse "C"."""
    table = model._table
    if vars(model).get("penalty", "l2") in (None, "none"):
        raise ValueError(
            f"{type(model).__name__} needs a penalty to choose the strength of."
        )
    if "C" in table and ("alpha" not in table or model.C is not None):
        return "C"
    if "alpha" not in table:
        raise ValueError(f"{type(model).__name__} has no alpha or C to choose.")
    return "alpha"


def at_strength(model: Any, alpha: float) -> Any:
    by_c = strength_name(model) == "C"
    return model._copy(**{"C": 1 / alpha} if by_c else {"alpha": alpha})


def strengths(params: list[dict[str, Any]]) -> Array:
    """Of each point of a grid; all equal if it varies neither alpha nor C."""
    return np.array([point.get("alpha", 1 / point.get("C", 1)) for point in params])


def largest(training: Training, model: Any) -> float:
    """`alpha_max`, or infinity."""
    top = max(starmap(threshold, training.tasks(at_strength(model, 1.0))))
    return top * (1 + 2e-11)  # so that rounding lets no coefficient in


def descending(top: float, share: float, count: int) -> Array:
    """From `top` to a `share` of it, evenly in the logarithm."""
    if top <= _LEAST * 1e-100:  # no feature has any bearing on y
        return np.full(count, _LEAST)
    return np.geomspace(top, top * share, count)


def automatic(training: Training, model: Any, count: int) -> Array:
    """Strengths from one that leaves no model to one that hardly changes the fit."""
    pairs = training.tasks(at_strength(model, 1.0))
    (n, p), top = training.data.matrix.shape, largest(training, model)
    sizes, scales = map(np.concatenate, zip(*starmap(scales_of, pairs), strict=True))
    if top == np.inf:
        scales = scales if scales.size else np.ones(1)  # no column varies
        top = 100 * scales.sum() / len(pairs)  # the trace bounds every eigenvalue
        # A wide X shares its trace among as many eigenvalues as it has rows.
        end = np.quantile(scales, 0.1) / 10 if n > p else np.median(scales) * p / n
        return descending(top, 1e-3 * end / top, count)
    if n <= p or not top:  # as in glmnet: a weaker penalty would only interpolate
        return descending(top, 1e-2, count)
    # Go on for whole decades while small columns have yet to enter, or a ridge is felt.
    further = sizes.max() / np.quantile(sizes, 0.1) if sizes.size else 1
    if scales.size:
        further = max(further, top / np.quantile(scales, 0.1) / 10)
    return descending(top, 1e-3 / 10 ** np.floor(np.log10(further)), count)
