"""What a fitted model does: predict and score, on whichever kind of array."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array, namespace, promoting
from jaxlin.core.arrays import staged
from jaxlin.core.solution import Solution, linear
from jaxlin.design import store, traceable
from jaxlin.devices import (
    full_precision,
    hand_back,
    is_device_array,
    to_host,
)
from jaxlin.estimators import export, inputs
from jaxlin.estimators.terms import Terms
from jaxlin.estimators.traced import as_traced, has_tracers


class Predicting(Terms):
    coef_: Any
    intercept_: Any
    converged_: Any
    optimality_: Any
    n_iter_: Any

    @property
    def solution_(self) -> Solution:
        """The fit as a `Solution`, whose `predict` gives linear predictions under JAX."""
        check_is_fitted(self, "coef_")
        coef, intercept = self._linear_map()
        xp = namespace(coef)
        status = self.converged_, self.optimality_, xp.asarray(self.n_iter_).max()
        return Solution(coef.T, intercept, *map(xp.asarray, status))

    def to_sklearn(self) -> Any:
        """The fitted scikit-learn estimator that predicts the same, or a ValueError.

        With categorical columns, it is a `Pipeline` that encodes them first.
        """
        return export.to_sklearn(self)

    def _linear_map(self) -> tuple[Array, Array]:
        """Coefficients and intercept, with an axis of outputs only if predictions do."""
        xp = namespace(self.coef_)
        coef, intercept = xp.asarray(self.coef_), xp.asarray(self.intercept_)
        if coef.ndim == 1:
            return coef, intercept.reshape(())
        return coef, xp.broadcast_to(intercept, len(coef))

    def _answer(self, X: Any, offset: Any, finish: Callable[[Array], Array]) -> Any:
        """`finish` applied to the linear predictions, as the kind of array that X is."""
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        offset = vars(self).get("_scoring_offset") if offset is None else offset
        offset = self._later_offset(offset)
        features = inputs.read_features(self, X, reset=False)
        if has_tracers(self.coef_, features, offset):
            with promoting():
                return finish(self._linear_traced(features, offset))
        if type(X) is np.ndarray or not is_device_array(X):
            return finish(self._linear(features, offset, *self._linear_map()))
        with jax.core.eval_context():
            with full_precision():
                answer = finish(self._linear(features, offset, *self._linear_map()))
            return hand_back(answer, X, labels=self._labelled and finish == self._mean)

    def _linear(self, X: Any, offset: Any, coef: Array, intercept: Array) -> Array:
        """X·coefᵀ + intercept + offset, with the rows first."""
        if self._offset_at is not None:  # X is not copied to take that column out
            coef = np.insert(coef, self._place(self._offset_at), 1, axis=-1)
        if X.shape[1] != coef.shape[-1]:
            raise ValueError(
                f"X has {X.shape[1]} features, but coef_ has {coef.shape[-1]}."
            )
        dtype = np.float32 if coef.dtype == np.float32 else np.float64
        matrix = store(X, dtype)
        with np.errstate(all="ignore"):
            z = matrix.dot(coef)
            # A product shows NaN and infinity, unless BLAS skips a zero coefficient.
            probe = z if coef.all() else matrix.dot(np.ones(X.shape[1], dtype))
            if not namespace(z).isfinite(probe.sum()):
                matrix.require_finite()
        z = z + intercept.astype(dtype)[..., None]
        if offset is not None:
            z = z + inputs.read_offset(offset, X.shape[0], intercept.size, dtype)
        return z.T

    def _linear_traced(self, X: Any, offset: Any) -> Array:
        coef, intercept = jax.tree.map(staged, self._linear_map())
        if self._offset_at is not None:
            coef = jnp.insert(coef, self._place(self._offset_at), 1, axis=-1)
        offset = inputs.read_offset(offset, X.shape[0], intercept.size, float)
        z = linear(traceable(X), coef.T, intercept)
        return z if offset is None else (z.T + as_traced(offset, "offset")).T

    def _measure(self, X: Any, y: Any, weight: Any, offset: Any) -> float:
        """The estimator's own score."""
        as_given = not is_device_array(X) or has_tracers(
            vars(self).get("coef_"), X, offset
        )
        with contextlib.nullcontext() if as_given else jax.enable_x64(True):
            predicted = to_host(self.predict(X, offset))
        y, weight = self._read_truth(y, weight)
        if has_tracers(predicted, y, weight):
            with promoting():
                return self._traced_score(y, jnp.asarray(predicted), weight)
        return self._score(y, predicted, weight)

    def _traced_score(self, y: Any, predicted: Array, weight: Any) -> Array:
        raise NotImplementedError

    def _score(self, y: Any, predicted: Array, weight: Any) -> float:
        raise NotImplementedError
