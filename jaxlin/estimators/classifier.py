"""What classifiers share: labels, class weights, decisions and probabilities."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array, add_at, is_traced, is_tracer, namespace
from jaxlin.core.arrays import staged
from jaxlin.devices import native, to_host
from jaxlin.estimators import inputs, traced
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.training import Targets, Training
from jaxlin.problem.task import Fit


class Classifier(ClassifierMixin, LinearModel):
    _labelled = True

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        classes: Any = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, the model stays as it was.

        `offset` is added to each row's linear prediction. Predictions then need one too.
        `classes` lists the labels that y may hold, which a traced y cannot show.
        """
        return self._fit(X, y, sample_weight, offset, classes=classes)

    def _read_targets(self, y: Any, n_rows: int, weight: Array, dtype: Any) -> Targets:
        if self._given.get("classes") is not None:
            return self._of_given_classes(
                inputs.read_labels(self, y, n_rows), weight, dtype
            )
        if is_tracer(y):
            raise ValueError(
                f"{type(self).__name__} cannot see the classes of a traced y. "
                "List them, as in fit(X, y, classes=[0, 1])."
            )
        if vars(self)["class_weight"] is None:
            encoded = inputs.encode_on_device(self, y, n_rows)
            if encoded is not None:
                self.classes_, codes = encoded
                return Targets(y, self._encode(codes, dtype), weight, 1)
        y = inputs.read_labels(self, y, n_rows)
        self.classes_, codes = inputs.encode(y)
        if len(self.classes_) < 2:
            raise ValueError(
                f"{type(self).__name__} needs samples of at least 2 classes, but the data "
                f"contains only one class: {self.classes_.tolist()}."
            )
        return self._weighted_targets(y, codes, weight, dtype)

    def _of_given_classes(self, y: Array, weight: Array, dtype: Any) -> Targets:
        classes = self._given["classes"]
        if is_traced(classes):
            raise inputs.traced_error("classes=", "Give a list or a NumPy array.")
        self.classes_ = native(np.unique(inputs.whole_labels(classes, "classes")))
        if len(self.classes_) < 2:
            raise ValueError(f"classes must list at least 2 classes, not {classes}.")
        if is_tracer(y):
            member = y == self._numeric_classes()[:, None]
            targets = self._weighted_targets(y, member.argmax(axis=0), weight, dtype)
            return targets._replace(
                values=jnp.where(member.any(axis=0), targets.values, np.nan)
            )
        unknown = ~np.isin(y, self.classes_)
        if unknown.any():
            raise ValueError(
                f"y has labels that are not in classes: {np.unique(y[unknown])}."
            )
        return self._weighted_targets(
            y, np.searchsorted(self.classes_, y), weight, dtype
        )

    def _numeric_classes(self) -> Array:
        classes = np.asarray(self.classes_)
        if classes.dtype.kind not in "fiub" or (staged(classes) != classes).any():
            raise ValueError(
                f"Under a JAX transformation, labels must be numbers that JAX can hold, "
                f"not {classes}. Use their positions, or decision_function."
            )
        return jnp.asarray(staged(classes))

    def _weighted_targets(
        self, y: Array, codes: Array, weight: Array, dtype: Any
    ) -> Targets:
        count, weight = len(self.classes_), to_host(weight)
        targets = Targets(
            y, self._encode(codes, dtype), weight, 1 if count == 2 else count
        )
        if vars(self)["class_weight"] is None:
            return targets
        factors = self._class_factors(codes, weight)
        product = namespace(codes, factors).asarray(factors)[codes]
        product = product if weight is None else product * weight
        if not (is_tracer(product) or product.any()):
            raise ValueError("class_weight leaves no row any weight.")
        if count > 2 and self._weighs_own_class_only():
            return targets._replace(class_factors=factors)
        return targets._replace(weight=product.astype(dtype))

    def _weighs_own_class_only(self) -> bool:
        """Whether a class's weight applies only in its own fit against the rest."""
        return False

    def _encode(self, codes: Array, dtype: Any) -> Array:
        """One 0/1 target for each class against the rest; two classes need only one."""
        count = len(self.classes_)
        if count == 2:
            return codes.astype(dtype)[None]
        return (codes == np.arange(count)[:, None]).astype(dtype)

    def _class_factors(self, codes: Array, weight: Array) -> Array:
        classes, chosen = self.classes_.tolist(), vars(self)["class_weight"]
        if chosen == "balanced":
            xp = namespace(codes, weight)
            each = xp.ones(len(codes)) if weight is None else xp.asarray(weight, float)
            totals = add_at(codes, each, len(classes))
            return totals.sum() / xp.count_nonzero(totals) / xp.where(totals, totals, 1)
        missing = [label for label in classes if label not in chosen]
        # A fold may lack a class, but an unknown key beside a missing one is a typo.
        if missing and len(classes) - len(missing) != len(chosen):
            raise ValueError(f"The classes, {missing}, are not in class_weight.")
        factors: Any = [chosen.get(label, 1.0) for label in classes]
        if is_traced(factors):
            return jnp.array(factors, float)
        factors = np.array(factors, float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight must be finite and non-negative: {chosen}.")
        return factors

    def _store(self, training: Training, fits: list[Fit]) -> None:
        self.coef_, self.intercept_ = self._record(fits)

    def _linear_map(self) -> tuple[Array, Array]:
        coef = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        coef = namespace(coef).atleast_2d(coef)
        intercept = np.zeros(len(coef), coef.dtype) + self.intercept_
        return (coef[0], intercept.reshape(())) if len(coef) == 1 else (coef, intercept)

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """A score for each class; with two classes, only the second one's."""
        return self._answer(X, offset, lambda z: z)

    def _mean(self, z: Array) -> Array:
        """The label for each row's scores."""
        best = (z > 0).astype(int) if z.ndim == 1 else z.argmax(axis=1)
        if is_tracer(z):
            return self._numeric_classes()[best]
        classes = np.asarray(self.classes_)
        if classes.dtype.kind in "fiub":
            return namespace(z).asarray(classes)[best]
        return classes[to_host(best)]

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The class with the highest score."""
        return self._answer(X, offset, self._mean)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """The share of the rows that are classified correctly."""
        return self._measure(X, y, sample_weight, offset)

    def _score(self, y: Any, predicted: Array, weight: Any) -> float:
        return accuracy_score(y, predicted, sample_weight=weight)

    def _traced_score(self, y: Any, predicted: Array, weight: Any) -> Array:
        right = traced.like(y, predicted) == predicted
        return traced.mean(right.reshape(len(right), -1).all(axis=1) * 1.0, weight)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        return self


def log_softmax(z: Array) -> Array:
    xp = namespace(z)
    z = z - z.max(axis=1, keepdims=True)
    return z - xp.log(xp.exp(z).sum(axis=1, keepdims=True))


def log_sigmoids(z: Array) -> Array:
    """Log-probabilities from one-vs-rest logits, normalised without underflow."""
    xp = namespace(z)
    if z.ndim == 1:
        return -xp.logaddexp(0, xp.stack([z, -z], axis=1))
    return log_softmax(-xp.logaddexp(0, -z))
