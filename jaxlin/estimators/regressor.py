"""What regressors share."""

from typing import Any, ClassVar

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from jaxlin.backend import Array
from jaxlin.estimators import inputs, traced
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.training import Targets, Training
from jaxlin.problem.task import Fit


class Regressor(RegressorMixin, LinearModel):
    _several_targets: ClassVar[bool] = False

    def _read_targets(self, y: Any, n_rows: int, weight: Array, dtype: Any) -> Targets:
        y = inputs.read_targets(self, y, n_rows, self._several_targets, dtype)
        targets = y[None] if y.ndim == 1 else y.T
        return Targets(y, targets, weight, len(targets))

    def _store(self, training: Training, fits: list[Fit]) -> None:
        coef, intercept = self._record(fits)
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = intercept[0] if training.y.ndim == 1 else intercept
        if not self.fit_intercept:
            self.intercept_ = 0.0

    def _mean(self, z: Array) -> Array:
        """The prediction for a linear predictor."""
        return z

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The predicted targets."""
        return self._answer(X, offset, self._mean)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """R², the share of the variance of y that the predictions explain."""
        return self._measure(X, y, sample_weight, offset)

    def _score(self, y: Any, predicted: Array, weight: Any) -> float:
        return r2_score(y, predicted, sample_weight=weight)

    def _traced_score(self, y: Any, predicted: Array, weight: Any) -> Array:
        return traced.r_squared(y, predicted, weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._several_targets
        return tags
