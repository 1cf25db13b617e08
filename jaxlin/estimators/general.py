"""Any loss with any penalty, as an estimator."""

from dataclasses import KW_ONLY, field
from typing import Any

import jax
import numpy as np
from sklearn.utils.metaestimators import available_if

from jaxlin import losses
from jaxlin.backend import Array, fetch, is_traced, namespace, on_device
from jaxlin.core.inputs import as_penalty
from jaxlin.core.own_loss import as_loss
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.classifier import Classifier, log_sigmoids, log_softmax
from jaxlin.estimators.cox import Survival
from jaxlin.estimators.parameters import NONE, Rule, estimator, instance, number
from jaxlin.estimators.training import Training
from jaxlin.losses.deviances import LogLink
from jaxlin.penalties import Group, Penalty
from jaxlin.problem.as_regulariser import regulariser
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task

_LOSS = Rule(
    lambda loss: callable(loss) and not isinstance(loss, type | Penalty),
    "a loss such as losses.Huber(1.0)",
)


@estimator
class Composed(Penalised):
    """A model whose penalty is any `Regulariser`, which may join its outputs."""

    _: KW_ONLY
    bounds: Any = field(default=None, init=False)
    warm_start: bool = False

    def _applied(self, data: Data, terms: Regulariser) -> Regulariser:
        """With the options for each feature."""
        factor, units = self._limits(data)[0], self._units(data)
        if factor is not None and not terms.closed_form:
            raise ValueError(
                "penalty_factor needs one of jaxlin's penalties. Make the factors a "
                "field of your own."
            )
        terms = terms.weighted(*(1.0 if a is None else a for a in (factor, units)))
        if terms.closed_form and not is_traced(terms) and not terms.strength():
            terms = Regulariser(lower=terms.lower, upper=terms.upper)
        elif terms.is_plain and not (is_traced(terms.l1) or np.any(terms.l1)):
            terms = terms.replace(l1=None)
        out = self._terms(data, 0.0, 0.0)  # it holds the left-out features at zero
        lower, upper = out.lower, out.upper
        if terms.lower is not None:
            lower = terms.lower if lower is None else _where_out(lower, terms.lower)
        if terms.upper is not None:
            upper = terms.upper if upper is None else _where_out(upper, terms.upper)
        return terms.replace(l2=terms.l2 + out.l2, lower=lower, upper=upper)

    def _composed(
        self, data: Data, loss: losses.Loss, terms: Regulariser, joins: bool
    ) -> list[Task]:
        """One task if the loss or the penalty `joins` the outputs, or else one for each."""
        terms, count = self._applied(data, terms), loss.n_outputs or len(data.y)
        starts = self._warm_starts(data, count)
        if not (loss.n_outputs or (joins and count > 1 and not terms.is_plain)):
            return [self._task(loss, terms, k, start=s) for k, s in enumerate(starts)]
        start = starts[0] and tuple(
            map(namespace(*starts[0]).array, zip(*starts, strict=True))
        )
        target: Any = None if len(data.y) > 1 else 0
        return [self._task(loss, terms, target, start=start)]


def _where_out(limit: Array, own: Array) -> Array:
    return namespace(limit, own).where(limit == 0, 0, own)


@estimator
class _General(Composed):
    loss: Any = None
    penalty: Any = None
    alpha: float = 1.0

    _parameters = {
        "loss": (NONE | _LOSS).means(
            "One from `losses`, or your own. None is squared."
        ),
        "penalty": (NONE | instance(Penalty, "a penalty such as penalties.L1()")).means(
            "One from `penalties`, or your own."
        ),
        "alpha": number().means(
            "A factor on the penalty. For MCP and SCAD it multiplies their own alpha."
        ),
    }

    def _general(self, data: Data, loss: Any, joins: type) -> list[Task]:
        """A penalty that joins outputs does so if it is an instance of `joins`."""
        p, penalty = data.matrix.shape[1], _on_host(self.penalty)
        if type(penalty) is Group and vars(self).get("categories_"):
            if penalty.groups is not None:
                penalty.checked(len(penalty.groups))
            penalty = penalty.replace(groups=self._group_codes(penalty.groups, p))
        penalty = as_penalty(penalty, p)
        terms = regulariser(penalty).scaled(self.alpha)
        if not (is_traced(self.alpha) or self.alpha or terms.closed_form):
            terms = Regulariser()
        y = data.y[0] if len(data.y) == 1 else data.y
        loss = as_loss(_on_host(loss), y.shape[::-1])
        if not (data.traced or fetch(loss.admits(y).all())):
            raise ValueError(
                f"Some value(s) of y are out of the valid range of the loss {self.loss}."
            )
        if loss.is_open and len(data.y) > 1:
            raise ValueError("A dispersion can be fitted to only one target at a time.")
        joined = isinstance(penalty, joins) and getattr(penalty, "joins_outputs", False)
        return self._composed(data, loss, terms, joined)


def _on_host(tree: Any) -> Any:
    return jax.tree.map(
        lambda a: (
            np.asarray(a, float if a.dtype.kind == "f" else None) if on_device(a) else a
        ),
        tree,
    )


@estimator
class GeneralRegressor(Survival, _General):
    """Minimises Σ s·loss(x·w + b, y) / Σs + alpha·penalty(w), as `solve` does.

    It predicts the mean that the loss implies, such as exp(x·w + b) for `Poisson`. For a
    loss of your own that is x·w + b. `score` is R², whatever the loss.

    With `Cox`, y and `score` are as in `CoxRegressor`.
    `NegativeBinomial(None)` has its dispersion fitted too, as `dispersion_`.
    """

    _several_targets = True

    def _has_hazards(self) -> bool:
        return isinstance(self.loss, losses.Cox)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        if fits[0].sigma is not None:
            self.dispersion_ = fits[0].sigma

    def _tasks(self, data: Data) -> list[Task]:
        if isinstance(self.loss, losses.Multinomial) and len(data.y) == 1:
            raise ValueError("Multinomial with labels needs GeneralClassifier.")
        return self._general(data, self.loss or losses.Squared(), Penalty)

    def _mean(self, z: Array) -> Array:
        xp, loss = namespace(z), self.loss
        if isinstance(loss, losses.Multinomial):
            return xp.exp(log_softmax(z))
        if isinstance(loss, losses.Logistic):
            return xp.exp(-xp.logaddexp(0, -z))
        logged = isinstance(loss, LogLink) and getattr(loss, "link", "log") == "log"
        return xp.exp(z) if logged else z


def _has_probabilities(model: Any) -> bool:
    return isinstance(model.loss, losses.Logistic | losses.Multinomial | None)


@estimator
class GeneralClassifier(Classifier, _General):
    """Minimises Σ s·loss(x·w + b, y) / Σs + alpha·penalty(w), as `solve` does.

    `Multinomial` takes all the classes at once. Another loss takes each against the rest,
    as labels of 0 and 1, or of ±1 for a loss of regression. Only `Group` joins those fits.
    """

    _: KW_ONLY
    class_weight: Any = None

    _parameters = {
        "loss": (NONE | _LOSS).means(
            "One from `losses`, or your own. None is logistic, or multinomial for more "
            "than two classes."
        )
    }

    def _loss(self) -> Any:
        count = len(self.classes_)
        if self.loss is None:
            return losses.Multinomial(count) if count > 2 else losses.Logistic()
        if isinstance(self.loss, LogLink | losses.Cox):
            raise ValueError(f"{self.loss} is not for labels. Use GeneralRegressor.")
        if getattr(self.loss, "n_outputs", None) not in (None, count):
            raise ValueError(f"y has {count} classes, but the loss is {self.loss}.")
        return self.loss

    def _is_joint(self) -> bool:
        return bool(getattr(self._loss(), "n_outputs", None))

    def _encode(self, codes: Array, dtype: Any) -> Array:
        if self._is_joint():
            return codes.astype(dtype)[None]
        labels = super()._encode(codes, dtype)
        return 2 * labels - 1 if isinstance(self.loss, losses.OfResidual) else labels

    def _tasks(self, data: Data) -> list[Task]:
        if self._is_joint() and len(self.classes_) == 2 and data.offset is not None:
            raise ValueError("With two classes, an offset needs losses.Logistic().")
        return self._general(data, self._loss(), Group)

    def _warm_starts(self, data: Data, count: int) -> list[Any]:
        return [None] * 2 if count == 2 else super()._warm_starts(data, count)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        if len(self.coef_) == 2:  # only their difference decides
            self.coef_ = self.coef_[1:] - self.coef_[:1]
            self.intercept_ = self.intercept_[1:] - self.intercept_[:1]

    def _log_probability(self, z: Array) -> Array:
        return log_softmax(z) if z.ndim == 2 and self._is_joint() else log_sigmoids(z)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of each class's probability."""
        return self._answer(X, offset, self._log_probability)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Each class's probability, in the order of `classes_`."""
        return self._answer(
            X, offset, lambda z: namespace(z).exp(self._log_probability(z))
        )
