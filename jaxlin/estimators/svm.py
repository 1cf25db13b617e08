"""Linear support vector machines. As in liblinear, the intercept is penalised."""

from dataclasses import KW_ONLY
from typing import Any

from jaxlin import losses
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.classifier import Classifier
from jaxlin.estimators.parameters import estimator, number, one_of
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Training
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task


@estimator
class _Machine(Penalised):
    _: KW_ONLY
    C: float = 1.0
    intercept_scaling: float = 1
    dual: Any = "auto"
    random_state: Any = None

    def _penalises_intercept(self) -> bool:
        return True


@estimator
class LinearSVC(Classifier, _Machine):
    """Minimises C·Σ s·max(0, 1 − t·(x·w + b))^q + ½‖v‖², or + ‖v‖₁.

    t is ±1 for each class against the rest, q is 1 or 2, and v is w followed by
    b / intercept_scaling.
    """

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    class_weight: Any = None
    multi_class: str = "ovr"

    _parameters = {
        "penalty": one_of("l1", "l2").means("The norm of v."),
        "loss": one_of("hinge", "squared_hinge").means("Whether q is 1 or 2."),
        "multi_class": one_of("ovr").means(
            "Crammer and Singer's objective is not offered."
        ),
    }

    def _weighs_own_class_only(self) -> bool:
        return True

    def _tasks(self, data: Data) -> list[Task]:
        alpha = 1 / (self.C * data.total)
        terms = self._terms(
            data, *((alpha, 0.0) if self.penalty == "l1" else (0.0, alpha))
        )
        loss = losses.Hinge() if self.loss == "hinge" else losses.SquaredHinge()
        return [self._task(loss, terms, k) for k in range(len(data.y))]


@estimator
class LinearSVR(Regressor, _Machine):
    """Minimises C·Σ s·max(0, |y − x·w − b| − epsilon)^q + ½‖v‖².

    q is 1 or 2, and v is w followed by b / intercept_scaling.
    """

    _: KW_ONLY
    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    _parameters = {
        "epsilon": number().means("Errors up to this size cost nothing."),
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive").means(
            "Whether q is 1 or 2."
        ),
    }

    def _tasks(self, data: Data) -> list[Task]:
        loss: losses.Loss = losses.SquaredEpsilonInsensitive(self.epsilon)
        if self.loss == "epsilon_insensitive":
            loss = losses.EpsilonInsensitive(self.epsilon)
        return [self._task(loss, self._terms(data, 0.0, 1 / (self.C * data.total)))]

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        if self.fit_intercept:
            self.intercept_ = self.intercept_.reshape(1)
