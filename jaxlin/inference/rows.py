"""A likelihood of independent rows at its fit: the parts of every kind of covariance."""

import functools
from typing import Any

import numpy as np
from scipy import special

from jaxlin.backend import Array
from jaxlin.design import store
from jaxlin.inference.clusters import scatter_of_sums
from jaxlin.inference.covariance import Basis, invert, without_leverage
from jaxlin.losses import Loss, Multinomial, Poisson, Squared
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Task
from jaxlin.runtime.fit import fit_all


class Rows:
    """Matrices are sums over the rows, in the coordinates of `basis`.

    `count` is the number of observations that each row stands for.
    """

    #: Whether a row's pull on the fit is its own, so that HC2 and HC3 can undo it.
    has_leverage = True

    def __init__(
        self,
        model: Any,
        loss: Loss,
        data: Data,
        count: Array,
        fit: tuple[Array, Array],
        names: list[str],
    ) -> None:
        self.model, self.loss, self.data, self.count = model, loss, data, count
        self.outputs, self.names = len(fit[0]), names
        self.weight = weight = data.shares * data.total
        self.each = np.where(count > 0, 1 / count, 0)
        self.size = float(count.sum())  # the sample's, for BIC
        z = data.robust.design.dot(data.design.unknowns(*fit, data.robust.shift))
        z = np.vstack([0 * z[0], z]) if isinstance(loss, Multinomial) else z[0]
        z = z if data.offset is None else z + data.offset
        # A row of zero weight must not count even where its loss would overflow.
        self.z = np.where(weight > 0, z, z[..., weight.argmax(), None])
        self._differentiate()

    def _differentiate(self) -> None:
        value, slope, self._observed = self.loss.derivatives(self.z, self.data.y[0])
        self.value = float(value @ self.weight)
        self.slope = self.weight * np.atleast_2d(slope)[-self.outputs :]
        #: Averaged over the model's distribution of y.
        self._expected = self._observed
        if not self.loss.of_labels:  # the curvature is linear in y
            self._expected = self.loss.derivatives(self.z, self.model._mean(self.z))[2]

    @property
    def unknowns(self) -> int:
        return self.data.design.width * self.outputs

    def expected(self, a: int, b: int) -> Array:
        """Each row's weighted curvature between two outputs."""
        if not isinstance(self.loss, Multinomial):
            return self.weight * self._expected
        p = self._expected[1:]
        return self.weight * p[a] * ((a == b) - p[b])

    @functools.cached_property
    def basis(self) -> Basis:
        curvature = sum(self.expected(a, a) for a in range(self.outputs))
        return Basis.of(self.data, self.names, np.nan_to_num(curvature))

    @functools.cached_property
    def inverse(self) -> Array:
        """Of the information that classical errors use."""
        return invert(self.basis.total(self.expected, self.outputs))

    @functools.cached_property
    def bread(self) -> Array:
        """The inverse of the observed information."""
        if np.array_equal(self._observed, self._expected):
            return self.inverse
        return invert(self.basis.total(lambda a, b: self.weight * self._observed, 1))

    def gradient(self) -> Array:
        return self.basis.gradient(self.slope)

    def pearson(self) -> float | None:
        """Pearson's χ² over the residual degrees of freedom."""
        if self.loss.of_labels:
            return None
        variance, df = self.expected(0, 0), self.size - self.data.design.width
        return float((self.slope[0] ** 2 / variance).sum(where=variance > 0) / df)

    def scores(self, rows: Array) -> Array:
        """Each row's part of the gradient, shaped (unknowns, rows)."""
        scores = self.slope[:, None, rows] * self.basis.coordinates(rows)
        return scores.reshape(-1, len(rows))

    def scatter(self, power: float = 0.0) -> Array:
        """Of the observations' scores, each over (1 − leverage) to this power."""
        slope = self._without_leverage(power)
        return self.basis.total(
            lambda a, b: self.each * slope[a] * slope[b], len(slope)
        )

    def _without_leverage(self, power: float) -> Array:
        if not power:
            return self.slope

        def curvature(a: int, b: int) -> Array:
            return self.each * self.expected(a, b)

        return without_leverage(self.basis, self.slope, curvature, self.inverse, power)

    def clustered(self, codes: Array) -> Array:
        """The scatter of the groups' total scores."""
        return scatter_of_sums(self.data, self.scores, len(self.inverse), codes)

    def correction(self, groups: float) -> float:
        """For a scatter of so many groups' scores, which the fit has made too small."""
        return groups / (groups - 1) * (self.size - 1) / (self.size - self.unknowns)

    def extras(self, covariance: Array) -> dict[str, Any]:
        """The fields of a `Summary` that only this kind of model has."""
        return {}

    def log_likelihood(self, dispersion: float) -> float | None:
        """None where the loss is not that of a distribution with a known density."""
        if getattr(self.model, "class_weight", None) is not None:
            return None
        if self.loss.of_labels:
            return -self.value
        seen = self.count > 0
        y, precision = self.data.y[0][seen], (self.weight * self.each)[seen]
        if isinstance(self.loss, Poisson) and not hasattr(self.model, "power"):
            best = precision * (special.xlogy(y, y) - y - special.gammaln(y + 1))
        else:
            if isinstance(self.loss, Squared):  # at the variance's own maximum
                dispersion = 2 * self.value / self.size
            power = self.model._family()[0] if hasattr(self.model, "_family") else 0
            best = _tweedie_at_its_mean(y, power, dispersion / precision)
        if best is None or not (dispersion and np.isfinite(best).all()):
            return None
        return float(self.count[seen] @ best - self.value / dispersion)

    def null_deviance(self) -> float:
        """That of the best constant, with the same offset."""
        data = self.data
        zeros = store(np.zeros((len(self.weight), 1)), float)
        data = Data(zeros, data.y, data.weight, data.offset)
        (fit,) = fit_all(data, [Task(self.loss, Regulariser(0.0), tol=1e-9)])
        z = np.squeeze(fit.intercept)[..., None] + 0 * self.z
        z = z if data.offset is None else z + data.offset
        value = self.loss.derivatives(z, data.y[0])[0]
        return 2 * float((value * self.weight).sum(where=self.weight > 0))

    def spans_a_constant(self) -> bool:
        """Asked of least squares, whose basis is orthonormal under the weights."""
        ones = self.basis.gradient(self.data.shares[None])
        return self.data.intercept or bool(ones @ ones > 1 - 1e-9)


def _tweedie_at_its_mean(y: Array, power: float, scale: Array) -> Array:
    """The log density of y, were its mean y and its variance scale·mean^power."""
    if power in (0, 3):
        return -0.5 * np.log(2 * np.pi * scale * y**power)
    if power == 2:
        return (
            special.xlogy(1 / scale, 1 / scale)
            - 1 / scale
            - (special.gammaln(1 / scale) + np.log(y))
        )
    if not 1 < power < 2:
        return None
    # A Poisson number of gamma amounts (Dunn and Smyth, 2005). A zero is then certain.
    shape = (2 - power) / (power - 1)
    number = y ** (2 - power) / ((2 - power) * scale)
    series = special.log_wright_bessel(shape, 0, number * (shape * number) ** shape)
    return np.where(y > 0, series - (1 + shape) * number - np.log(y), 0)
