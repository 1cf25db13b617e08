"""`summary`: which fits have standard errors, and what those are."""

import copy
from numbers import Real
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.design import store
from jaxlin.devices import full_precision, to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.cox import CoxRegressor
from jaxlin.estimators.glm import DevianceModel, PoissonRegressor
from jaxlin.estimators.incremental import Incremental
from jaxlin.estimators.least_squares import ElasticNet, LinearRegression, Ridge
from jaxlin.estimators.logistic import LogisticRegression
from jaxlin.estimators.negative_binomial import NegativeBinomialRegressor
from jaxlin.estimators.pipelines import Steps
from jaxlin.estimators.traced import has_tracers
from jaxlin.inference.clusters import count_groups, read_groups
from jaxlin.inference.contrasts import Contrasts
from jaxlin.inference.cox import CoxRows
from jaxlin.inference.negative_binomial import CountRows, JointRows
from jaxlin.inference.prediction import Predictor
from jaxlin.inference.results import Summary
from jaxlin.inference.rows import Rows
from jaxlin.losses import Loss, Multinomial, NegativeBinomial, Squared
from jaxlin.problem.data import Data
from jaxlin.problem.hessian import fits_in_memory
from jaxlin.runtime.fit import fitting

_KINDS = (
    LinearRegression,
    Ridge,
    ElasticNet,
    LogisticRegression,
    DevianceModel,
    CoxRegressor,
)
_KNOWN_DISPERSION = PoissonRegressor, NegativeBinomialRegressor
_ERRORS = "classical", "HC0", "HC1", "HC2", "HC3", "cluster"
_LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0}


def summary(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    errors: str = "classical",
    groups: Any = None,
    level: float = 0.95,
    weights: str = "precision",
    feature_names: Any = None,
) -> Summary:
    """Standard errors, p-values, intervals and fit statistics for an unpenalised fit.

    Raises ValueError, with the reason, for a fit to which they do not apply.

    Parameters
    ----------
    model : fitted estimator, or a pipeline that ends in one
        `LinearRegression`; `LogisticRegression(penalty=None)`; or, with `alpha=0`,
        `Ridge`, `Lasso`, `ElasticNet`, or the Poisson, negative binomial, gamma,
        Tweedie or Cox regressor.
    X, y, sample_weight, offset
        What the model was fitted to.
    errors : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster"}
        "classical" trusts the model's variance. The others are sandwich estimates that
        do not; "HC3" is the safest of them in small samples. All but "cluster" take
        the rows to be independent.
    groups : (rows,) or (rows, 2)
        For "cluster": rows with the same label, in either column, may be correlated.
    level : float
        The intervals' confidence level.
    weights : {"precision", "frequency"}
        What a `sample_weight` of s means: one observation whose variance is divided
        by s, or s identical observations. Rows of zero weight never count.
    feature_names
        A name for each column of X, in place of those that the model was fitted with.
    """
    steps = Steps.of(model)
    model = steps.model
    if has_tracers(getattr(model, "coef_", None), X, y, sample_weight, offset, groups):
        raise inputs.traced_error("summary", "Call it outside, on a concrete fit.")
    _check_arguments(model, errors, groups, level, weights)
    fitted = model.estimator_ if isinstance(model, Incremental) else model
    fitted = fitted._copy(**model._learnt())._checked()
    if offset is None:
        fitted._later_offset(None)
    data, given = _read(fitted, steps.transform(X), y, sample_weight, offset)
    columns = steps.columns(data.matrix.shape[1], feature_names)
    with fitting(data):
        loss, left_out = _plain_loss(fitted, data, errors)
        count = 1.0 * (data.shares > 0)  # the observations that each row stands for
        if weights == "frequency" and given is not None:
            count = count * given
        ways = [] if groups is None else read_groups(groups, count > 0)
        terms = Contrasts.of(columns, data, count > 0, left_out)
        data = data.replace(matrix=terms.matrix(data.matrix))
        coef, intercept = terms.coefficients(*_coefficients(fitted, loss))
        n, width = float(count.sum()), data.design.width
        _check_size(n, width, len(coef))
        data.squares()  # checks the values
        kind = _kind_of_rows(fitted, errors)
        rows = kind(fitted, loss, data, count, (coef, intercept), terms.names)
        pearson = rows.pearson()
        known = pearson is None or isinstance(fitted, _KNOWN_DISPERSION)
        dispersion: Any = 1.0 if known else pearson
        _require_optimum(rows, dispersion, coef, intercept)
        inner = _covariance(rows, errors, dispersion, ways)
        statistics = _statistics(rows, dispersion) | rows.extras(inner)
    estimate = np.column_stack([intercept, coef]) if data.intercept else coef
    back = rows.basis.to_model_units(len(coef))
    inner = inner[: len(back), : len(back)]
    steps = Steps(copy.deepcopy(steps.transformers), fitted)
    return Summary(
        model=type(fitted).__name__,
        names=["intercept"] * data.intercept + terms.names,
        classes=getattr(fitted, "classes_", None),
        estimate=estimate[0] if len(estimate) == 1 else estimate,
        covariance=back @ inner @ back.T,
        errors=errors,
        level=float(level),
        n_observations=n,
        df_residual=n - width,
        dispersion=dispersion,
        test="t" if isinstance(loss, Squared) and errors == "classical" else "z",
        columns=["intercept"] * data.intercept + terms.owners,
        references=terms.references,
        n_groups=tuple(count_groups(codes, count > 0) for _, codes in ways[:2]),
        pearson_dispersion=pearson,
        **statistics,
        _factors=(back, inner),
        _predictor=Predictor.of(steps, terms, rows, coef, intercept),
    )


def _check_arguments(
    model: Any, errors: str, groups: Any, level: float, weights: str
) -> None:
    if not (isinstance(errors, str) and errors in _ERRORS):
        raise ValueError(f"errors must be one of {_ERRORS}, not {errors!r}.")
    if (errors == "cluster") != (groups is not None):
        raise ValueError(
            "errors='cluster' and groups= go together. Give both or neither."
        )
    if not (isinstance(weights, str) and weights in ("precision", "frequency")):
        raise ValueError(
            "weights must be 'precision' or 'frequency'. The weights themselves go in "
            "sample_weight."
        )
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must be between 0 and 1, like 0.95, not {level!r}.")
    if not isinstance(model, (*_KINDS, Incremental)):
        raise ValueError(
            "summary needs an unpenalised least-squares, logistic, Poisson, negative "
            "binomial, gamma, Tweedie or Cox estimator of jaxlin's, not "
            f"{type(model).__module__}.{type(model).__name__}."
        )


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
    relative = isinstance(model, CoxRegressor)
    intercept = bool(model.fit_intercept) and not relative
    data = Data(store(X, float), targets, weight, offset, intercept, relative=relative)
    return data, given


def _plain_loss(model: Any, data: Data, errors: str) -> tuple[Loss, Array]:
    """The loss, which the fit must freely minimise, and the coefficients left out of it."""
    name, (task,) = type(model).__name__, model._tasks(data)
    if task.penalty.strength():
        remedy = "penalty=None" if isinstance(model, LogisticRegression) else "alpha=0"
        raise ValueError(
            f"This {name} is penalised. That biases its coefficients, so the usual "
            f"standard errors and p-values do not hold. Refit with {remedy}."
        )
    lower, upper = (
        np.broadcast_to(np.inf if bound is None else bound, data.matrix.shape[1])
        for bound in (task.penalty.lower, task.penalty.upper)
    )
    left_out = (lower == 0) & (upper == 0)
    if ((np.isfinite(lower) | np.isfinite(upper)) & ~left_out).any():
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
    if isinstance(model, NegativeBinomialRegressor):
        return NegativeBinomial(model.dispersion_), left_out
    return task.loss, left_out


def _kind_of_rows(model: Any, errors: str) -> type[Rows]:
    kind = CoxRows if isinstance(model, CoxRegressor) else Rows
    if isinstance(model, NegativeBinomialRegressor):
        kind = (
            JointRows if model.dispersion is None and model.dispersion_ else CountRows
        )
    if errors in _LEVERAGE_POWER and not kind.has_leverage:
        raise ValueError(
            f"The rows of this {type(model).__name__} have no leverage of their own, so "
            f"{errors} is undefined. Use errors='HC1'."
        )
    return kind


def _check_size(n: float, width: int, outputs: int) -> None:
    if not width:
        raise ValueError("This model has no coefficient that is free to vary.")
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


def _require_optimum(
    rows: Rows, dispersion: float, coef: Array, intercept: Array
) -> None:
    """A Newton step may move the fit by a hundredth of a standard error, or by rounding."""
    data, gradient = rows.basis.data, rows.gradient()
    columns = abs(data.shift) + np.sqrt(data.squares()[: len(data.shift)])
    size = (abs(coef) @ columns + abs(intercept)).max()
    rounding = (100 * data.design.eps * size) ** 2 * rows.expected(0, 0).sum()
    value = abs(rows.value)
    allowed = 1e-4 * min(dispersion, value) + 1e-10 * value + rounding
    if not gradient @ rows.inverse @ gradient <= allowed:
        raise ValueError(
            "The model is not at its optimum on these data. Pass the X, y, sample_weight "
            "and offset that it was fitted to; if these are they, refit with a smaller tol "
            "and dtype='float64'."
        )


def _covariance(
    rows: Rows, errors: str, dispersion: float, ways: list[tuple[int, Array]]
) -> Array:
    """In the coordinates of the rows' basis."""
    if errors == "classical":
        return dispersion * rows.inverse
    if errors == "cluster":
        scatter = sum(
            sign
            * rows.correction(count_groups(codes, rows.count > 0))
            * rows.clustered(codes)
            for sign, codes in ways
        )
    else:
        scatter = rows.scatter(_LEVERAGE_POWER.get(errors, 0.0))
        if errors == "HC1":
            n = rows.count.sum()
            scatter *= n / (n - len(rows.basis.root))
    return rows.bread @ scatter @ rows.bread


def _statistics(rows: Rows, dispersion: float) -> dict[str, Any]:
    deviance, null = 2 * rows.value, np.float64(rows.null_deviance())
    found = {"deviance": deviance, "null_deviance": float(null)}
    if not isinstance(rows.loss, Squared):
        found["pseudo_r_squared"] = float(1 - deviance / null)
    else:
        if not rows.spans_a_constant():
            null = rows.weight @ rows.data.response[0] ** 2
        found["r_squared"] = float(1 - deviance / null)
    if (value := rows.log_likelihood(dispersion)) is not None:
        found["log_likelihood"] = value
        found["aic"] = 2 * rows.unknowns - 2 * value
        found["bic"] = float(np.log(rows.size)) * rows.unknowns - 2 * value
    return found
