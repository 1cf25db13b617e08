"""`summary`: which fits have standard errors, and what those are."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array
from jaxlin.design import store
from jaxlin.devices import full_precision, to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.covariance import Basis, RowMatrices, invert, without_leverage
from jaxlin.estimators.glm import DevianceModel, PoissonRegressor
from jaxlin.estimators.incremental import Incremental
from jaxlin.estimators.least_squares import ElasticNet, LinearRegression, Ridge
from jaxlin.estimators.logistic import LogisticRegression
from jaxlin.estimators.table import Summary, feature_labels
from jaxlin.estimators.traced import has_tracers
from jaxlin.losses import Loss, Multinomial, Squared
from jaxlin.problem.data import Data
from jaxlin.problem.hessian import fits_in_memory
from jaxlin.runtime.fit import fitting

_KINDS = LinearRegression, Ridge, ElasticNet, LogisticRegression, DevianceModel
_KNOWN_DISPERSION = LogisticRegression, PoissonRegressor
_ERRORS = "classical", "HC0", "HC1", "HC2", "HC3"
_LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0}


def summary(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    errors: str = "classical",
    level: float = 0.95,
    weights: str = "precision",
) -> Summary:
    """Standard errors, p-values and intervals for an unpenalised fit.

    Raises ValueError, with the reason, for a fit to which they do not apply.

    Parameters
    ----------
    model : fitted estimator
        `LinearRegression`; `LogisticRegression(penalty=None)`; or, with `alpha=0`,
        `Ridge`, `Lasso`, `ElasticNet` or the Poisson, gamma or Tweedie regressor.
    X, y, sample_weight, offset
        What the model was fitted to.
    errors : {"classical", "HC0", "HC1", "HC2", "HC3"}
        "classical" trusts the model's variance. The others are sandwich estimates that
        do not; "HC3" is the safest of them in small samples.
    level : float
        The intervals' confidence level.
    weights : {"precision", "frequency"}
        What a `sample_weight` of s means: one observation whose variance is divided
        by s, or s identical observations. Rows of zero weight never count.
    """
    if has_tracers(getattr(model, "coef_", None), X, y, sample_weight, offset):
        raise inputs.traced_error("summary", "Call it outside, on a concrete fit.")
    _check_arguments(model, errors, level, weights)
    fitted = model.estimator_ if isinstance(model, Incremental) else model
    fitted = fitted._copy(**model._learnt())._checked()
    if offset is None:
        fitted._later_offset(None)
    data, given = _read(fitted, X, y, sample_weight, offset)
    names = feature_labels(model, data.matrix.shape[1])
    with fitting(data):
        loss = _plain_loss(fitted, data, errors)
        weight = data.shares * data.total
        count = 1.0 * (weight > 0)  # the observations that each row stands for
        if weights == "frequency" and given is not None:
            count = count * given
        coef, intercept = _coefficients(fitted, loss)
        n, width = float(count.sum()), data.design.width
        _check_size(n, width, len(coef))
        data.squares()  # checks the values
        rows = _Rows.at(fitted, loss, data.robust, coef, intercept)
        curvature = sum(rows.expected(a, a) for a in range(len(coef)))
        basis = Basis.of(data, names, np.nan_to_num(curvature))
        inverse = invert(basis.total(rows.expected, len(coef)))
        dispersion = 1.0
        if not isinstance(fitted, _KNOWN_DISPERSION):
            dispersion = rows.pearson() / (n - width)
        _require_optimum(basis, rows, inverse, dispersion, coef, intercept)
        if errors == "classical":
            covariance = dispersion * inverse
        else:
            covariance = _sandwich(basis, rows, inverse, count, errors)
            covariance *= n / (n - width) if errors == "HC1" else 1
    estimate = np.column_stack([intercept, coef]) if data.intercept else coef
    return Summary(
        model=type(fitted).__name__,
        names=["intercept"] * data.intercept + names,
        classes=getattr(fitted, "classes_", None),
        estimate=estimate[0] if len(estimate) == 1 else estimate,
        covariance=basis.in_model_units(covariance),
        errors=errors,
        level=float(level),
        n_observations=n,
        df_residual=n - width,
        dispersion=dispersion,
        test="t" if isinstance(loss, Squared) and errors == "classical" else "z",
    )


def _check_arguments(model: Any, errors: str, level: float, weights: str) -> None:
    if not (isinstance(errors, str) and errors in _ERRORS):
        raise ValueError(f"errors must be one of {_ERRORS}, not {errors!r}.")
    if not (isinstance(weights, str) and weights in ("precision", "frequency")):
        raise ValueError(
            "weights must be 'precision' or 'frequency'. The weights themselves go in "
            "sample_weight."
        )
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must be between 0 and 1, like 0.95, not {level!r}.")
    if not isinstance(model, (*_KINDS, Incremental)):
        raise ValueError(
            "summary needs an unpenalised least-squares, logistic, Poisson, gamma or "
            f"Tweedie estimator of jaxlin's, not {type(model).__module__}."
            f"{type(model).__name__}."
        )
    check_is_fitted(model)


def _read(
    model: Any, X: Any, y: Any, sample_weight: Any, offset: Any
) -> tuple[Data, Array]:
    """The data on the host in float64, and its weights before any class weights."""
    reader = model._copy()
    with full_precision():
        X, y, sample_weight, offset = reader._read_arguments(
            X, y, sample_weight, offset, reset=False
        )
    X, n = to_host(X), X.shape[0]
    given = inputs.read_weights(to_host(sample_weight), n, float)
    _, targets, weight, outputs, _ = reader._read_targets(to_host(y), n, given, float)
    if hasattr(model, "classes_"):
        if reader.classes_.tolist() != model.classes_.tolist():
            raise ValueError(
                f"y has the classes {reader.classes_.tolist()}, but the model was fitted "
                f"to {model.classes_.tolist()}."
            )
        if len(targets) > 1:
            raise ValueError(
                "One-vs-rest fits have no joint likelihood. Leave multi_class and solver "
                "at their defaults, or fit and summarise one class at a time."
            )
    elif outputs > 1 or model._linear_map()[1].size > 1:
        raise ValueError("summary takes one target. Fit and summarise each by itself.")
    offset = inputs.read_offset(to_host(offset), n, outputs, float)
    intercept = bool(model.fit_intercept)
    return Data(store(X, float), targets, weight, offset, intercept), given


def _plain_loss(model: Any, data: Data, errors: str) -> Loss:
    """The model's loss, provided that the fit is its unconstrained minimum."""
    name, (task,) = type(model).__name__, model._tasks(data)
    if task.penalty.strength():
        remedy = "penalty=None" if isinstance(model, LogisticRegression) else "alpha=0"
        raise ValueError(
            f"This {name} is penalised. That biases its coefficients, so the usual "
            f"standard errors and p-values do not hold. Refit with {remedy}."
        )
    bounds = task.penalty.lower, task.penalty.upper
    if any(bound is not None and np.isfinite(bound).any() for bound in bounds):
        raise ValueError(
            f"This {name} has bounds on its coefficients, which are therefore not "
            "normally distributed. Refit without bounds or positive."
        )
    if model.optimality_ == np.inf:
        raise ValueError(
            "The data are separable, wholly or in part, so some coefficients have no "
            "finite estimate. Drop or merge the columns that predict y perfectly."
        )
    if not model.converged_:
        raise ValueError(f"This {name} did not converge. Raise max_iter and refit.")
    if errors == "classical" and getattr(model, "class_weight", None) is not None:
        raise ValueError(
            "With class_weight the loss is not a likelihood, so classical errors do not "
            "hold. Use robust ones, such as errors='HC1'."
        )
    return task.loss


def _check_size(n: float, width: int, outputs: int) -> None:
    if n <= width:
        raise ValueError(
            f"{n:g} observations and {width} coefficients leave no residual degrees of "
            "freedom from which to estimate errors."
        )
    if not fits_in_memory(size := width * outputs):
        raise ValueError(f"The {size} x {size} covariance matrix is too large to hold.")


def _coefficients(model: Any, loss: Loss) -> tuple[Array, Array]:
    """One row for each free output: a softmax is taken relative to its first class."""
    coef, intercept = model._linear_map()
    coef, intercept = (
        np.array(coef, float, ndmin=2),
        np.array(intercept, float, ndmin=1),
    )
    if isinstance(loss, Multinomial):
        return coef[1:] - coef[0], intercept[1:] - intercept[0]
    if isinstance(model, LogisticRegression) and model._uses_softmax():
        return 2 * coef, 2 * intercept  # two classes share the log-odds equally
    return coef, intercept


class _Rows(NamedTuple):
    """The total weighted loss at the fit, and each row's part of its derivatives."""

    value: float
    slope: Array  # (outputs, rows)
    expected: RowMatrices  # the curvature, averaged over the model's distribution of y
    observed: RowMatrices

    @classmethod
    def at(
        cls, model: Any, loss: Loss, data: Data, coef: Array, intercept: Array
    ) -> "_Rows":
        weight, y = data.shares * data.total, data.y[0]
        z = data.design.dot(data.design.unknowns(coef, intercept, data.shift))
        z = np.vstack([0 * y, z]) if isinstance(loss, Multinomial) else z[0]
        z = z if data.offset is None else z + data.offset
        # A row of zero weight must not count even where its loss would overflow.
        z = np.where(weight > 0, z, z[..., weight.argmax(), None])
        value, slope, curvature = loss.derivatives(z, y)
        if isinstance(loss, Multinomial):
            p = curvature[1:]

            def softmax(a: int, b: int) -> Array:
                return weight * p[a] * ((a == b) - p[b])

            return cls(value @ weight, weight * slope[1:], softmax, softmax)
        typical = curvature
        if isinstance(model, DevianceModel):  # its curvature is linear in y
            typical = loss.derivatives(z, model._mean(z))[2]
        return cls(
            value @ weight,
            weight * slope[None],
            lambda a, b: weight * typical,
            lambda a, b: weight * curvature,
        )

    def pearson(self) -> float:
        variance = self.expected(0, 0)
        return float((self.slope[0] ** 2 / variance).sum(where=variance > 0))


def _require_optimum(
    basis: Basis,
    rows: _Rows,
    inverse: Array,
    dispersion: float,
    coef: Array,
    intercept: Array,
) -> None:
    """A Newton step may move the fit by a hundredth of a standard error, or by rounding."""
    data, gradient = basis.data, basis.gradient(rows.slope)
    columns = abs(data.shift) + np.sqrt(data.squares()[: len(data.shift)])
    size = (abs(coef) @ columns + abs(intercept)).max()
    rounding = (100 * data.design.eps * size) ** 2 * rows.expected(0, 0).sum()
    value = abs(rows.value)
    allowed = 1e-4 * min(dispersion, value) + 1e-10 * value + rounding
    if not gradient @ inverse @ gradient <= allowed:
        raise ValueError(
            "The model is not at its optimum on these data. Pass the X, y, sample_weight "
            "and offset that it was fitted to; if these are they, refit with a smaller tol "
            "and dtype='float64'."
        )


def _sandwich(
    basis: Basis, rows: _Rows, inverse: Array, count: Array, errors: str
) -> Array:
    outputs, each = len(rows.slope), np.where(count > 0, 1 / count, 0)
    slope = rows.slope
    if errors in _LEVERAGE_POWER:
        power = _LEVERAGE_POWER[errors]
        slope = without_leverage(
            basis, slope, lambda a, b: each * rows.expected(a, b), inverse, power
        )
    if not np.array_equal(rows.observed(0, 0), rows.expected(0, 0)):
        inverse = invert(basis.total(rows.observed, outputs))
    scatter = basis.total(lambda a, b: each * slope[a] * slope[b], outputs)
    return inverse @ scatter @ inverse
