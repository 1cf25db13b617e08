"""What `summary` returns, and the further tables that come from it."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from jaxlin.backend import Array
from jaxlin.inference.prediction import Prediction
from jaxlin.inference.table import Table

_STATISTICS = {
    "n_events": "{:.10g} events",
    "overdispersion": "variance = mean + {:.5g}·mean²",
    "log_likelihood": "log-likelihood {:.7g}",
    "aic": "AIC {:.7g}",
    "bic": "BIC {:.7g}",
    "deviance": "deviance {:.7g}",
    "r_squared": "R² {:.4g}",
    "pseudo_r_squared": "pseudo-R² {:.4g}",
}


class WaldTest(NamedTuple):
    """The statistic is F after classical least squares, and otherwise χ²."""

    statistic: float
    df: int
    p_value: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary(Table):
    """Inference for each term of a fit, intercept first. It prints as a table.

    With more than two classes, the arrays have one row for each of `classes[1:]`, which
    holds its log-odds against `classes[0]`. A statistic that does not apply is None.

    Attributes
    ----------
    names, columns : list of str
        Each term, and the column of X that it belongs to.
    references : dict
        For each categorical column, the level with which its others are compared.
    estimate, std_error, statistic, p_value : (terms,) or (classes − 1, terms)
    interval : the same, with a last axis for the lower and upper ends
    covariance : that of `estimate.ravel()`
    dispersion : float
        What classical errors assume: 1 where the model fixes its variance, else
        `pearson_dispersion`.
    pearson_dispersion
        Pearson's χ² over `df_residual`. Above 1, counts vary more than the model says.
    log_likelihood, aic, bic, deviance, null_deviance
    r_squared, pseudo_r_squared
        The share of the null deviance that is explained: the first for least squares,
        the second for other models.
    overdispersion, overdispersion_std_error
        A negative binomial's `dispersion_`, and its error if that was fitted.
    test : {"t", "z"}
        Whether the statistic is referred to Student's or to the normal distribution.
    model, classes, errors, level, n_observations, n_groups, n_events, df_residual
    """

    model: str
    names: list[str]
    classes: Array
    estimate: Array
    covariance: Array
    errors: str
    level: float
    n_observations: float
    df_residual: float
    dispersion: float
    test: str
    # A stored summary may lack the rest.
    columns: Any = None
    references: Any = None
    n_groups: tuple[int, ...] = ()
    pearson_dispersion: float | None = None
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    r_squared: float | None = None
    pseudo_r_squared: float | None = None
    n_events: float | None = None
    overdispersion: float | None = None
    overdispersion_std_error: float | None = None
    #: B and a well-conditioned C, with B·C·Bᵀ the covariance.
    _factors: Any = None
    _predictor: Any = None

    @property
    def std_error(self) -> Array:
        # A negative variance is rounding, unless there are two ways to cluster.
        variance, least = self.covariance.diagonal(), np.nan if self.n_groups[1:] else 0
        return np.sqrt(np.where(variance < 0, least, variance)).reshape(
            self.estimate.shape
        )

    @property
    def statistic(self) -> Array:
        with np.errstate(all="ignore"):  # an exact fit has no error
            return self.estimate / self.std_error

    @property
    def _df(self) -> float:
        return self.df_residual if self.test == "t" else np.inf

    @property
    def _quantile(self) -> float:
        return -special.stdtrit(self._df, (1 - self.level) / 2)

    @property
    def p_value(self) -> Array:
        """Two-sided, for the hypothesis that the term is zero."""
        return 2 * special.stdtr(self._df, -abs(self.statistic))

    @property
    def interval(self) -> Array:
        reach = self._quantile * self.std_error
        return np.stack([self.estimate - reach, self.estimate + reach], axis=-1)

    def exp(self) -> "Ratios":
        """The estimates and intervals exponentiated: odds, rate or hazard ratios."""
        return Ratios(self)

    def wald_test(self, terms: Any) -> WaldTest:
        """Test that some terms are all zero, for every class.

        `terms` is a name or a list of them. A column's name stands for all its levels.
        """
        terms = [terms] if isinstance(terms, str) else list(terms)
        columns = self.columns or self.names
        unknown = [term for term in terms if term not in self.names + columns]
        if unknown or not terms:
            known = np.array2string(np.array(self.names), separator=", ", threshold=12)
            raise ValueError(f"terms must name some of {known}, not {unknown}.")
        return self._wald(np.isin(self.names, terms) | np.isin(columns, terms))

    def wald_test_terms(self) -> "WaldTests":
        """A joint test for each column of X: that its levels do not differ."""
        owners = np.array(self.columns or self.names)
        columns = list(dict.fromkeys(owners.tolist()))
        tests = zip(*(self._wald(owners == name) for name in columns), strict=True)
        statistic, df, p_value = map(np.array, tests)
        kind = "F" if self.test == "t" else "χ²"
        return WaldTests(columns, statistic, df, p_value, kind, self.errors)

    def _wald(self, chosen: Array) -> WaldTest:
        chosen = np.broadcast_to(chosen, self.estimate.shape).ravel()
        count, scale = int(chosen.sum()), self.std_error.ravel()
        with np.errstate(all="ignore"):
            back, inner = self._factors or (
                np.diag(scale),
                np.nan_to_num(self.covariance / scale / scale[:, None]),
            )
            # Nearly dependent terms lose digits only in this triangle, not its square.
            turn, triangle = np.linalg.qr(back[chosen].T)
            estimate = solve_triangular(
                triangle.T, self.estimate.ravel()[chosen], lower=True
            )
            values, vectors = np.linalg.eigh(turn.T @ inner @ turn)
            statistic = float((estimate @ vectors) ** 2 @ (1 / values))
        if not values[0] > 1e-12 * values[-1]:  # as with fewer groups than terms
            statistic = np.nan
        if self.test == "t":
            tail = special.fdtrc(count, self.df_residual, statistic / count)
            return WaldTest(statistic / count, count, float(tail))
        return WaldTest(statistic, count, float(special.chdtrc(count, statistic)))

    def get_prediction(
        self, X: Any, offset: Any = None, *, sample_weight: Any = None
    ) -> Prediction:
        """Predicted means for the rows of X, with standard errors and intervals.

        `sample_weight` is each new row's precision, for its `observation_interval`.
        """
        if self._predictor is None:
            raise ValueError("This stored Summary has no model. Call summary again.")
        return self._predictor.predict(X, offset, sample_weight, self._factors[1], self)

    def _labels(self) -> dict[str, list[Any]]:
        if self.estimate.ndim == 1:
            return {"term": self.names}
        classes = np.repeat(self.classes[1:], len(self.names)).tolist()
        return {"class": classes, "term": self.names * len(self.estimate)}

    def _numbers(self) -> dict[str, Array]:
        return _by_term(self, "estimate", "std_error", "statistic", "p_value")

    def _heading(self, name: str) -> str:
        return self.test if name == "statistic" else name

    def _caption(self, exponentiated: bool = False) -> list[str]:
        subject, errors = self.model, f"{self.errors} errors"
        if self.classes is not None:
            first, *others = self.classes.tolist()
            which = repr(others[0]) if len(others) == 1 else "each class"
            subject += f", log-odds of {which} against {first!r}"
        if self.n_groups:
            errors = (
                f"errors clustered in {' and '.join(map(str, self.n_groups))} groups"
            )
        return [
            f"{subject}{', exponentiated' * exponentiated}: {errors}, "
            f"{100 * self.level:g}% intervals",
            f"{self.n_observations:.10g} observations, {self.df_residual:.10g} residual "
            f"degrees of freedom, dispersion {self.dispersion:.5g}",
        ]

    def _notes(self) -> list[list[str]]:
        values = {form: getattr(self, name) for name, form in _STATISTICS.items()}
        if self.pearson_dispersion != self.dispersion:
            values["Pearson dispersion {:.4g}"] = self.pearson_dispersion
        levels = [f"{name}[{level}]" for name, level in (self.references or {}).items()]
        return [
            [form.format(value) for form, value in values.items() if value is not None],
            [f"reference levels: {first}" for first in levels[:1]] + levels[1:],
        ]


class Ratios(Table):
    """A `Summary` whose `estimate` and `interval` are exponentiated.

    `p_value` is for a ratio of one, and `log` is the summary itself.
    """

    def __init__(self, log: Summary) -> None:
        self.log, self.names, self.p_value = log, log.names, log.p_value
        with np.errstate(over="ignore"):
            self.estimate, self.interval = np.exp(log.estimate), np.exp(log.interval)

    def _caption(self) -> list[str]:
        return self.log._caption(exponentiated=True)

    def _notes(self) -> list[list[str]]:
        return self.log._notes()

    def _labels(self) -> dict[str, list[Any]]:
        return self.log._labels()

    def _numbers(self) -> dict[str, Array]:
        return _by_term(self, "estimate", "p_value")


def _by_term(table: Summary | Ratios, *fields: str) -> dict[str, Array]:
    lower, upper = table.interval.reshape(-1, 2).T
    columns = {name: getattr(table, name).ravel() for name in fields}
    return {**columns, "lower": lower, "upper": upper}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WaldTests(Table):
    """A `WaldTest` for each of `names`. It prints as a table."""

    names: list[str]
    statistic: Array
    df: Array
    p_value: Array
    test: str
    errors: str

    def _caption(self) -> list[str]:
        return [f"Joint Wald tests, {self.errors} errors"]

    def _labels(self) -> dict[str, list[Any]]:
        return {"column": self.names}

    def _numbers(self) -> dict[str, Array]:
        return {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}

    def _heading(self, name: str) -> str:
        return self.test if name == "statistic" else name
