"""Generalised linear models of counts and positive amounts."""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxlin import losses
from jaxlin.backend import Array, is_tracer, namespace
from jaxlin.estimators import inputs, traced
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.parameters import estimator, number, one_of
from jaxlin.estimators.regressor import Regressor
from jaxlin.problem.data import Data
from jaxlin.problem.task import Task


@estimator
class DevianceModel(Regressor, Penalised):
    """A model whose loss is half a deviance."""

    _: KW_ONLY
    alpha: float = 1.0
    l1_ratio: float = 0.0
    solver: str = "auto"
    warm_start: bool = False

    _metric = "D²"

    def _family(self) -> tuple[float, str]:
        """The Tweedie power and the link."""
        raise NotImplementedError

    def _loss(self) -> losses.Loss:
        if is_tracer(self._family()[0]):
            return losses.Tweedie(*self._family())
        simple = {
            (0, "identity"): losses.Squared(),
            (1, "log"): losses.Poisson(),
            (2, "log"): losses.Gamma(),
        }
        return simple.get(self._family()) or losses.Tweedie(*self._family())  # type: ignore[arg-type]

    def _require_domain(self, y: Array) -> None:
        power, link = self._family()
        if not losses.Tweedie(power, link).admits(y).all():
            domain = "y >= 0" if power < 2 else "y > 0"
            raise ValueError(
                f"Some value(s) of y are out of the valid range of the loss: "
                f"{type(self).__name__} needs {domain}, but the smallest is {y.min()}."
            )

    def _tasks(self, data: Data) -> list[Task]:
        if not data.traced:
            self._require_domain(data.y)
        terms = self._mixed(data, self.alpha, self.l1_ratio)
        task = self._task(self._loss(), terms, start=self._warm_starts(data, 1)[0])
        power, link = self._family()
        stranded = link == "identity" and not data.intercept and data.offset is None
        if stranded and not is_tracer(power) and power:
            raise ValueError(
                "link='identity' needs positive predictions to start from: fit an "
                "intercept, give an offset, or use link='log'."
            )
        return [task]

    def _mean(self, z: Array) -> Array:
        return namespace(z).exp(z) if self._family()[1] == "log" else z

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """D², the share of the deviance about the mean of y that the model explains."""
        return super().score(X, y, sample_weight, offset)

    def _score(self, y: Any, predicted: Array, weight: Any) -> float:
        y = inputs.read_targets(self, y, len(predicted), False, float)
        weight = inputs.read_weights(weight, len(y), float)
        self._require_domain(y)
        with np.errstate(all="ignore"):
            return float(self._explained(y, predicted, weight))

    def _traced_score(self, y: Any, predicted: Array, weight: Any) -> Array:
        return self._explained(
            traced.like(y, predicted).astype(predicted.dtype), predicted, weight
        )

    def _deviance(self, mean: Array, y: Array) -> Array:
        power = self._family()[0]
        if is_tracer(power) or power:
            return losses.Tweedie(power, "identity")(mean, y)
        return losses.Squared()(mean, y)

    def _explained(self, y: Array, predicted: Array, weight: Any) -> Array:
        means = predicted, 0 * y + traced.mean(y, weight)
        fitted, null = (traced.mean(self._deviance(mean, y), weight) for mean in means)
        return 1 - fitted / null

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        power = self._family()[0]
        tags.target_tags.positive_only = isinstance(power, int | float) and power > 0
        return tags


@estimator
class PoissonRegressor(DevianceModel):
    """Minimises Σ s·deviance / (2·Σs) + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²), for y ≥ 0.

    The mean is exp(x·w + b), and ρ is `l1_ratio`. Give log-exposure as the offset.
    """

    def _family(self) -> tuple[float, str]:
        return 1, "log"


@estimator
class GammaRegressor(DevianceModel):
    """Minimises Σ s·deviance / (2·Σs) + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²), for y > 0.

    The mean is exp(x·w + b), and ρ is `l1_ratio`.
    """

    def _family(self) -> tuple[float, str]:
        return 2, "log"


@estimator
class TweedieRegressor(DevianceModel):
    """Minimises Σ s·deviance / (2·Σs) + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    The variance of y grows as its mean to the given power. ρ is `l1_ratio`.
    """

    _: KW_ONLY
    power: float = 0.0
    link: str = "auto"

    _parameters = {
        "power": number(-math.inf, ends="()").means(
            "0 is normal, 1 Poisson, 2 gamma and 3 inverse Gaussian."
        ),
        "link": one_of("auto", "identity", "log").means(
            "How the mean depends on x·w + b. 'auto' is 'log' for a positive power."
        ),
    }

    def _family(self) -> tuple[float, str]:
        if self.link != "auto":
            return self.power, self.link
        if is_tracer(self.power):
            raise ValueError("A traced power cannot choose the link. Pass link='log'.")
        return self.power, "log" if self.power > 0 else "identity"
