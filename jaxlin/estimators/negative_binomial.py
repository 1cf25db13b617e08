"""Counts that vary more than Poisson's do."""

from dataclasses import KW_ONLY
from typing import Any

from jaxlin import losses
from jaxlin.backend import Array, namespace
from jaxlin.estimators.glm import DevianceModel
from jaxlin.estimators.parameters import NONE, estimator, number
from jaxlin.estimators.training import Training
from jaxlin.problem.task import Fit


@estimator
class NegativeBinomialRegressor(DevianceModel):
    """Minimises −Σ s·log-likelihood / Σs + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²), for y ≥ 0.

    The mean is exp(x·w + b), the variance is mean + dispersion·mean², and ρ is
    `l1_ratio`. Give log-exposure as the offset.

    Attributes
    ----------
    dispersion_
        As given, or as fitted. That is zero, and the fit is Poisson's, if y varies no
        more than Poisson counts would.
    """

    alpha: float = 1.0
    _: KW_ONLY
    dispersion: float | None = None

    _parameters = {
        "dispersion": (NONE | number()).means(
            "The factor on mean² in the variance. None fits it with the coefficients."
        )
    }

    def _family(self) -> tuple[float, str]:
        return 1, "log"

    def _loss(self) -> losses.Loss:
        return losses.NegativeBinomial(self.dispersion)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        found: Any = fits[0].sigma if self.dispersion is None else self.dispersion
        self.dispersion_ = found if training.data.traced else float(found)

    def _deviance(self, mean: Array, y: Array) -> Array:
        z = namespace(mean).log(mean)
        return losses.NegativeBinomial(self.dispersion_)(z, y)
