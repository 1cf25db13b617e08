"""Linear models fitted by stochastic gradient descent."""

from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from jaxlin import losses
from jaxlin.backend import Array, clip, namespace
from jaxlin.estimators import inputs
from jaxlin.estimators.classifier import Classifier, log_sigmoids
from jaxlin.estimators.parameters import estimator, one_of
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.stochastic import StochasticModel
from jaxlin.estimators.training import Training
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit

#: Each loss, given `epsilon`.
_OF_RESIDUAL: dict[str, Callable[[float], losses.Loss]] = {
    "squared_error": lambda _: losses.Squared(),
    "squared_loss": lambda _: losses.Squared(),
    "huber": losses.Huber,
    "epsilon_insensitive": losses.EpsilonInsensitive,
    "squared_epsilon_insensitive": losses.SquaredEpsilonInsensitive,
}
_OF_MARGIN = {
    "hinge": losses.Hinge(),
    "log_loss": losses.Logistic(),
    "log": losses.Logistic(),
    "modified_huber": losses.ModifiedHuber(),
    "squared_hinge": losses.SquaredHinge(),
    "perceptron": losses.Perceptron(),
}


@estimator
class SGDRegressor(Regressor, StochasticModel):
    """Nearly minimises Σ s·loss(y − x·w − b) / n + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    n counts the rows, the squared error is ½r², and `penalty` sets ρ.

    Attributes
    ----------
    loss_curve_
        The objective by epoch. The last is exact; the others take each row's loss as it
        was visited.
    converged_
        Whether the stopping rule ended the run. `optimality_` says how good the fit is.
    t_
        One more than the number of rows visited.
    """

    _parameters = {"loss": one_of(*_OF_RESIDUAL).means("The loss of a residual.")}

    def _loss(self) -> losses.Loss:
        return _OF_RESIDUAL[self.loss](self.epsilon)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        self.intercept_ = namespace(self.coef_).array(
            [self.intercept_], self.coef_.dtype
        )

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Take one epoch over these rows. A bad chunk raises and changes nothing."""
        return self._partial_fit(X, y, sample_weight, offset)


def _has_probabilities(model: "SGDClassifier") -> bool:
    if model.loss not in ("log_loss", "log", "modified_huber"):
        raise AttributeError(
            f"probability estimates are not available for loss={model.loss!r}"
        )
    return True


@estimator
class SGDClassifier(Classifier, StochasticModel):
    """Nearly minimises Σ s·loss(t, x·w + b) / n + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    t is ±1 for each class against the rest, n counts the rows, and `penalty` sets ρ.

    Attributes
    ----------
    loss_curve_
        The objective by epoch, summed over the classes. The last is exact; the others
        take each row's loss as it was visited.
    converged_
        Whether the stopping rule ended the run. `optimality_` says how good the fit is.
    t_
        One more than the number of rows visited.
    """

    loss: str = "hinge"
    _: KW_ONLY
    learning_rate: str = "optimal"
    power_t: float = 0.5
    class_weight: Any = None
    n_jobs: int | None = None

    _parameters = {
        "loss": one_of(*_OF_MARGIN, *_OF_RESIDUAL).means(
            "The loss of a margin, or of the residual from a target of ±1."
        )
    }

    def _loss(self) -> losses.Loss:
        return _OF_MARGIN.get(self.loss) or _OF_RESIDUAL[self.loss](self.epsilon)

    def _encode(self, codes: Array, dtype: Any) -> Array:
        targets = super()._encode(codes, dtype)
        return targets if self.loss in _OF_MARGIN else 2 * targets - 1

    def _weighs_own_class_only(self) -> bool:
        return True

    def _strata(self, data: Data) -> Array:
        return data.y.argmax(axis=0) if len(data.y) > 1 else data.y[0]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        classes: Any = None,
    ) -> Self:
        """Fit the model. `classes` lists the labels, which a traced y cannot show."""
        start = coef_init, intercept_init
        return self._fit(X, y, sample_weight, offset, start=start, classes=classes)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Self:
        """Take one epoch over these rows. A bad chunk raises and changes nothing.

        The first call must list all the `classes`.
        """
        return self._partial_fit(X, y, sample_weight, offset, classes=classes)

    def _read_chunk(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        first: bool,
        classes: Any = None,
    ) -> Training:
        known = vars(self).get("classes_")
        if classes is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        listed: Any = (
            known
            if classes is None
            else np.unique(inputs.whole_labels(classes, "classes"))
        )
        if known is not None and not np.array_equal(known, listed):
            raise ValueError(
                f"`classes={classes}` is not the same as on last call to partial_fit, "
                f"was: {known}"
            )
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, since a chunk's "
                "shares may not be the whole's. Give the weights as a dict."
            )
        self._given = {"classes": listed}
        training = self._read(X, y, sample_weight, offset, first)
        del self._given
        return training

    def _log_probability(self, z: Array) -> Array:
        if self.loss != "modified_huber":
            return log_sigmoids(z)
        with np.errstate(divide="ignore"):
            return namespace(z).log(self._probability(z))

    def _probability(self, z: Array) -> Array:
        xp = namespace(z)
        if self.loss != "modified_huber":
            return xp.exp(log_sigmoids(z))
        shares = clip(xp.stack([-z, z], axis=1) if z.ndim == 1 else z, -1, 1) + 1
        # A row that every class rejects is shared evenly.
        shares = shares + (shares.sum(axis=1, keepdims=True) == 0)
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Each class's probability, for the 'log_loss' and 'modified_huber' losses."""
        return self._answer(X, offset, self._probability)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`."""
        return self._answer(X, offset, self._log_probability)


def _fixed(value: Any) -> Any:
    return field(default=value, init=False)


@estimator
class Perceptron(SGDClassifier):
    """Rosenblatt's rule: each misclassified row adds eta0·t·x to w, and eta0·t to b.

    That is `SGDClassifier` on the loss max(0, −t·(x·w + b)), with a constant step.
    """

    loss: str = _fixed("perceptron")
    _: KW_ONLY
    penalty: str | None = None
    eta0: float = 1.0
    random_state: Any = 0
    batch_size: int | None = 1
    precondition: bool = False
    learning_rate: str = _fixed("constant")
    power_t: float = _fixed(0.5)
    epsilon: float = _fixed(0.1)
    optimizer: Any = _fixed(None)
