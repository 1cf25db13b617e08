"""Predictions with their standard errors and intervals."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxlin.backend import Array
from jaxlin.design import Design, store
from jaxlin.devices import full_precision, to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.pipelines import Steps
from jaxlin.inference.contrasts import Contrasts
from jaxlin.inference.rows import Rows
from jaxlin.inference.table import Table
from jaxlin.losses import Squared

_PIECE = 2**21  # entries in a temporary that takes little room


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prediction(Table):
    """Each row's predicted mean. It prints as a table.

    Attributes
    ----------
    mean, std_error : (rows,), or (rows, classes) with more than two classes
        A classifier's mean is a probability; with two classes, that of the second.
        Cox's is the log hazard ratio against a row of zeros and reference levels.
    interval : the same, with a last axis for the lower and upper ends
        For the mean. It is found before the link, so it keeps to the mean's range.
    observation_interval
        For a new y, if the errors are normal. None but for least squares.
    """

    mean: Array
    std_error: Array
    interval: Array
    observation_interval: Array
    level: float
    classes: Array

    _shown = 20

    def _caption(self) -> list[str]:
        return [f"Predictions, {100 * self.level:g}% intervals"]

    def _labels(self) -> dict[str, Any]:
        rows = np.arange(len(self.mean))
        if self.mean.ndim == 1:
            return {"row": rows}
        classes = np.tile(self.classes, len(rows))
        return {"row": rows.repeat(len(self.classes)), "class": classes}

    def _numbers(self) -> dict[str, Array]:
        found = {"mean": self.mean.ravel(), "std_error": self.std_error.ravel()}
        found["lower"], found["upper"] = self.interval.reshape(-1, 2).T
        if self.observation_interval is not None:
            ends = self.observation_interval.T
            found["observation_lower"], found["observation_upper"] = ends
        return found


class Predictor(NamedTuple):
    """A fit in centred, orthonormal coordinates, where a variance cancels no digits."""

    steps: Steps
    terms: Contrasts
    intercept: bool
    shift: Array
    theta: Array  # (outputs, unknowns)
    root: Array
    link: str

    @classmethod
    def of(
        cls, steps: Steps, terms: Contrasts, rows: Rows, coef: Array, intercept: Array
    ) -> "Predictor":
        data, loss = rows.basis.data, rows.loss
        theta = data.design.unknowns(coef, intercept, data.shift)
        link = "logit" if loss.of_labels else getattr(loss, "link", "log")
        link = "normal" if isinstance(loss, Squared) else link
        shift = data.shift
        if data.relative:  # against a row of zeros and first levels
            link, shift = "identity", 0 * shift
        return cls(steps, terms, data.intercept, shift, theta, rows.basis.root, link)

    def predict(
        self, X: Any, offset: Any, weight: Any, inner: Array, summary: Any
    ) -> Prediction:
        """`inner` is the covariance in these coordinates."""
        with full_precision(), np.errstate(all="ignore"):
            z, error = self._linear(X, offset, inner)
            ends = np.array([-1, 1]) * summary._quantile
            interval, observation = z[..., None] + error[..., None] * ends, None
            if self.link == "normal":
                weight = inputs.read_weights(to_host(weight), len(z), float)
                noise = summary.dispersion / (1 if weight is None else weight)
                observation = z[:, None] + np.sqrt(error**2 + noise)[:, None] * ends
            elif self.link == "log":
                z, error, interval = np.exp(z), np.exp(z) * error, np.exp(interval)
            elif self.link == "logit":
                error = error * special.expit(z) * special.expit(-z)
                z, interval = special.expit(z), special.expit(interval)
        return Prediction(
            z, error, interval, observation, summary.level, summary.classes
        )

    def _linear(self, X: Any, offset: Any, inner: Array) -> tuple[Array, Array]:
        """Predictions before the link, and their standard errors. The rows come first."""
        reader, outputs = self.steps.model._copy(), len(self.theta)
        if offset is None:
            reader._later_offset(None)
        X = self.steps.transform(X)
        X, _, _, offset = reader._read_arguments(X, None, None, offset, reset=False)
        matrix, n = store(to_host(X), float), X.shape[0]
        matrix.require_finite()
        offset = inputs.read_offset(to_host(offset), n, outputs + (outputs > 1), float)
        design = Design(self.terms.matrix(matrix).shifted(self.shift), self.intercept)
        z = design.dot(self.theta)
        z = np.vstack([0 * z[0], z]) if outputs > 1 else z
        z, directions = z + (0 if offset is None else offset), np.ones((1, 1, n))
        if outputs > 1:
            z, directions = _log_odds(z)
        inner, variance = inner.reshape(outputs, len(self.root), outputs, -1), 0 * z
        height = max(1, _PIECE // (len(self.root) * outputs**2))
        for span in (slice(start, start + height) for start in range(0, n, height)):
            u, d = design.rows(span).dot(self.root.T), directions[..., span]
            spread = np.einsum("aibr,ir->abr", np.tensordot(inner, u, 1), u)
            variance[:, span] = np.einsum("kar,abr,kbr->kr", d, spread, d)
        # Nothing is known of a level that had no rows.
        unknown = matrix.dot(1.0 * self.terms.absent) > 0.5
        z, error = np.where(unknown, np.nan, [z, np.sqrt(variance)])
        return (z.T, error.T) if outputs > 1 else (z[0], error[0])


def _log_odds(z: Array) -> tuple[Array, Array]:
    """Of each class against all others; and its derivatives in every z but the first."""
    own = np.eye(len(z), dtype=bool)[..., None]
    others = np.where(own, -np.inf, z)
    slopes = own - special.softmax(others, axis=1)
    return z - special.logsumexp(others, axis=1), slopes[:, 1:]
