"""What `summary` returns, and its forms as text, HTML and a DataFrame."""

import dataclasses
import html
from typing import Any

import numpy as np
from scipy import special

from jaxlin.backend import Array


def feature_labels(model: Any, count: int) -> list[str]:
    """The names of the features that `model` was fitted to, or x0, x1 and so on."""
    names = getattr(model, "feature_names_in_", None)
    at = getattr(model, "_offset_at", None)
    if names is None:  # numbered by their places in X
        names = [f"x{j}" for j in range(count + (at is not None))]
    return [str(name) for j, name in enumerate(names) if j != at]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Inference for each term of a fit, intercept first. It prints as a table.

    With more than two classes, the arrays have one row for each of `classes[1:]`, which
    holds its log-odds against `classes[0]`.

    Attributes
    ----------
    names : list of str
    estimate, std_error, statistic, p_value : (terms,) or (classes − 1, terms)
    interval : the same, with a last axis for the lower and upper ends
    covariance : that of `estimate.ravel()`
    dispersion : float
        1 for logistic and Poisson fits; else Pearson's χ² over `df_residual`.
    test : {"t", "z"}
        Whether the statistic is referred to Student's or to the normal distribution.
    model, classes, errors, level, n_observations, df_residual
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

    @property
    def std_error(self) -> Array:
        variance = np.maximum(self.covariance.diagonal(), 0)
        return np.sqrt(variance).reshape(self.estimate.shape)

    @property
    def statistic(self) -> Array:
        with np.errstate(all="ignore"):  # an exact fit has no error
            return self.estimate / self.std_error

    @property
    def _df(self) -> float:
        return self.df_residual if self.test == "t" else np.inf

    @property
    def p_value(self) -> Array:
        """Two-sided, for the hypothesis that the term is zero."""
        return 2 * special.stdtr(self._df, -abs(self.statistic))

    @property
    def interval(self) -> Array:
        reach = -special.stdtrit(self._df, (1 - self.level) / 2) * self.std_error
        return np.stack([self.estimate - reach, self.estimate + reach], axis=-1)

    def _labels(self) -> dict[str, list[Any]]:
        if self.estimate.ndim == 1:
            return {"term": self.names}
        classes = np.repeat(self.classes[1:], len(self.names)).tolist()
        return {"class": classes, "term": self.names * len(self.estimate)}

    def _numbers(self) -> dict[str, Array]:
        fields = "estimate", "std_error", "statistic", "p_value"
        lower, upper = self.interval.reshape(-1, 2).T
        columns = {name: getattr(self, name).ravel() for name in fields}
        return {**columns, "lower": lower, "upper": upper}

    def _caption(self) -> list[str]:
        subject = self.model
        if self.classes is not None:
            first, *others = self.classes.tolist()
            which = repr(others[0]) if len(others) == 1 else "each class"
            subject += f", log-odds of {which} against {first!r}"
        return [
            f"{subject}: {self.errors} errors, {100 * self.level:g}% intervals",
            f"{self.n_observations:.10g} observations, {self.df_residual:.10g} residual "
            f"degrees of freedom, dispersion {self.dispersion:.5g}",
        ]

    def _cells(self) -> list[list[str]]:
        """Columns of text, each under its heading."""
        columns = [[name, *map(str, values)] for name, values in self._labels().items()]
        for name, values in self._numbers().items():
            digits = 3 if name in ("statistic", "p_value") else 5
            heading = self.test if name == "statistic" else name
            columns.append([heading, *(f"{value:.{digits}g}" for value in values)])
        return columns

    def __repr__(self) -> str:
        padded, n_labels = [], len(self._labels())
        for j, column in enumerate(self._cells()):
            pad, width = str.ljust if j < n_labels else str.rjust, max(map(len, column))
            padded.append([pad(cell, width) for cell in column])
        head, *body = map("  ".join, zip(*padded, strict=True))
        return "\n".join([*self._caption(), "", head, "-" * len(head), *body])

    def to_html(self) -> str:
        """The table as HTML, with every name escaped."""

        def row(cells: tuple[str, ...], tag: str) -> str:
            inner = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            return f"<tr>{inner}</tr>"

        head, *body = zip(*self._cells(), strict=True)
        caption = "<br>".join(map(html.escape, self._caption()))
        rows = "\n".join(row(cells, "td") for cells in body)
        return (
            f"<table>\n<caption>{caption}</caption>\n<thead>{row(head, 'th')}</thead>\n"
            f"<tbody>\n{rows}\n</tbody>\n</table>"
        )

    _repr_html_ = to_html

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by term, or by class and term."""
        import pandas

        labels = self._labels()
        return pandas.DataFrame(labels | self._numbers()).set_index(list(labels))
