"""Regressors that outliers in y do not drag along."""

from dataclasses import KW_ONLY
from typing import Any

from jaxlin import losses
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.parameters import (
    NO_EFFECT,
    NONE,
    estimator,
    instance,
    number,
    one_of,
)
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Training
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task


@estimator
class HuberRegressor(Regressor, Penalised):
    """Minimises Σ s·(σ + σ·H(r/σ)) + alpha·‖w‖², over w, b and the scale σ.

    r is y − x·w − b. H(u) is u² within ±epsilon, and 2·epsilon·|u| − epsilon² beyond.

    Attributes
    ----------
    scale_
        σ. It is tiny but positive if most rows are fitted exactly.
    outliers_
        Which training rows have |r| > epsilon·σ.
    """

    _: KW_ONLY
    epsilon: float = 1.35
    alpha: float = 1e-4
    warm_start: bool = False

    _parameters = {
        "epsilon": number(1).means("Where the loss turns linear, in units of σ.")
    }

    def _tasks(self, data: Data) -> list[Task]:
        terms = self._terms(data, 0.0, self.alpha / data.total)
        start = self._warm_starts(data, 1)[0]
        return [
            self._task(losses.Huber(self.epsilon), terms, start=start, joint_scale=True)
        ]

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        self.scale_ = (
            fits[0].sigma if training.data.traced else float(fits[0].sigma or 0.0)
        )
        self.outliers_ = training.data.unpadded(abs(fits[0].slopes[0]) >= self.epsilon)


@estimator
class QuantileRegressor(Regressor, Penalised):
    """Minimises Σ s·pinball(y − x·w − b) / Σs + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    pinball(r) is quantile·r for r ≥ 0 and (quantile − 1)·r below. ρ is `l1_ratio`.
    """

    _: KW_ONLY
    quantile: float = 0.5
    alpha: float = 1.0
    l1_ratio: float = 1.0
    solver: str = "highs"
    solver_options: Any = None

    _parameters = {
        "quantile": number(0, 1, "()").means("The quantile of y to predict."),
        "solver": one_of(
            "auto",
            "highs",
            "highs-ds",
            "highs-ipm",
            "interior-point",
            "revised simplex",
        ).means(NO_EFFECT),
        "solver_options": (NONE | instance(dict, "a dict")).means(NO_EFFECT),
    }

    def _tasks(self, data: Data) -> list[Task]:
        terms = self._mixed(data, self.alpha, self.l1_ratio)
        return [
            self._task(losses.Quantile(self.quantile), terms)._replace(method="auto")
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = (
            True  # the default alpha leaves few coefficients
        )
        return tags
