"""Cox's proportional hazards."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, is_traced
from jaxlin.devices import to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.concordance import concordance
from jaxlin.estimators.parameters import BOOL, estimator, one_of
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Targets, Training
from jaxlin.losses.cox import TIES, RiskSets, ranked, require_events, require_survival
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task


class Survival(Regressor):
    """A regressor that, under Cox's loss, reads y as (time, event) and scores its order."""

    def _has_hazards(self) -> bool:
        return True

    @property
    def _metric(self) -> str:
        return "concordance" if self._has_hazards() else "R²"

    def _read(self, *arguments: Any, **more: Any) -> Training:
        training = super()._read(*arguments, **more)
        if self._has_hazards():
            training.data.intercept, training.data.relative = False, True
            if training.data.traced:  # float32 cannot count many rows
                training.data.y = jnp.asarray(ranked(training.y))[None]
        return training

    def _read_times(self, y: Any, n_rows: int) -> Array:
        names = y.dtype.names if isinstance(y, np.ndarray) else None
        if names:  # as scikit-survival's, in which the boolean field is the event
            y = np.column_stack(
                [y[k] for k in sorted(names, key=lambda k: y[k].dtype == bool)]
            )
        y = inputs.read_targets(self, y, n_rows, True, float)
        y = y if is_traced(y) else to_host(y)
        require_survival(y)
        return y

    def _read_targets(self, y: Any, n_rows: int, weight: Array, dtype: Any) -> Targets:
        if not self._has_hazards():
            return super()._read_targets(y, n_rows, weight, dtype)
        y = self._read_times(y, n_rows)
        require_events(y[:, 1], weight)
        return Targets(y, ranked(y)[None].astype(dtype), weight, 1)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        if self._has_hazards():
            training = training._replace(y=training.y[:, 0])
            fits = [fit._replace(intercept=0 * abs(fit.intercept)) for fit in fits]
        super()._store(training, fits)

    def _score(self, y: Any, predicted: Array, weight: Any) -> float:
        if not self._has_hazards():
            return super()._score(y, predicted, weight)
        y = self._read_times(y, len(predicted))
        weight = inputs.read_weights(weight, len(y), float)
        return float(concordance(ranked(y), predicted.astype(float), weight))

    def _traced_score(self, y: Any, predicted: Array, weight: Any) -> Array:
        if not self._has_hazards():
            return super()._traced_score(y, predicted, weight)
        with jax.ensure_compile_time_eval():
            y = self._read_times(y, len(predicted))
            weight = inputs.read_weights(weight, len(y), float)
        weight = jnp.ones(len(y)) if weight is None else jnp.asarray(weight, float)
        codes = jnp.asarray(ranked(y))
        return concordance(codes, *jax.lax.stop_gradient((predicted, weight)))


@estimator
class CoxRegressor(Survival, Penalised):
    """Minimises −log partial likelihood / Σs + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    y has the columns (time, event), with 1 for an event and 0 for a censored row. ρ is
    `l1_ratio`. `predict` gives the log of the relative hazard, x·w, and `intercept_` is zero.
    """

    alpha: float = 1.0
    l1_ratio: float = 0.0
    ties: str = "efron"
    _: KW_ONLY
    warm_start: bool = False

    _parameters = {
        "ties": one_of(*TIES).means(
            "How events at one time share their risk set. With 'breslow', a weight of 2 "
            "is the same as a repeated row."
        ),
        "fit_intercept": BOOL.means("No effect: the baseline hazard takes it up."),
    }

    def _tasks(self, data: Data) -> list[Task]:
        terms = self._mixed(data, self.alpha, self.l1_ratio)
        start = self._warm_starts(data, 1)[0]
        return [self._task(RiskSets(self.ties), terms, start=start)]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """Harrell's concordance index: the share of pairs whose order the model gets right.

        Equal predictions count half. It is NaN if censoring hides the order of every pair.
        """
        return super().score(X, y, sample_weight, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = tags.regressor_tags.poor_score = True
        return tags
