"""What all estimators share: an all-or-nothing `fit`, the penalty's terms, prediction."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array, namespace
from jaxlin.core.solution import Solution
from jaxlin.design import accelerated, store
from jaxlin.devices import (
    full_precision,
    hand_back,
    is_device_array,
    to_host,
    without_mesh,
)
from jaxlin.estimators import inputs
from jaxlin.estimators.arguments import Reader
from jaxlin.estimators.parameters import Parameter, check_parameters, estimator
from jaxlin.estimators.training import Targets, Training
from jaxlin.estimators.warn import warn_unless_converged
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick, progress
from jaxlin.runtime.fit import fitting
from jaxlin.runtime.sharding import real_rows


@estimator
class LinearModel(Reader):
    """A subclass turns its parameters into `Task`s, and their `Fit`s into attributes."""

    _: KW_ONLY
    fit_intercept: bool = True
    offset_column: str | int | None = None
    dtype: Any = "float64"
    verbose: int = 0

    _table: ClassVar[dict[str, Parameter]]
    #: Whether a fit reads X often enough to repay a copy of it on an accelerator.
    _iterates: ClassVar[bool] = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Fit the model. If this raises or is interrupted, the model stays as it was.

        `offset` is added to each row's linear prediction. Predictions then need one too.
        """
        with self._drafting() as draft:
            training = draft._read(X, y, sample_weight, offset)
            streamed = isinstance(X, np.memmap) and self.verbose
            with progress(streamed, "reading", unit="row", counts_rows=True):
                draft._fit_models(training, [draft], lambda: None)
        return self

    def _copy(self, **changes: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = {**self.__dict__, **changes}
        return twin

    def _take_fit(self, model: "LinearModel") -> None:
        """Take on another model's fitted attributes, except those that describe X."""
        for name, value in vars(model).items():
            if name.endswith("_") and not name.endswith("_in_"):
                self.__dict__[name] = value

    def _checked(self) -> Self:
        """A copy with valid parameters, and defaults in place of any placeholders."""
        twin = self._copy()
        check_parameters(twin)
        return twin

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[Self]:
        """A checked copy to work on, which replaces this model's state on success."""
        draft = self._copy()
        placeholders = check_parameters(draft)
        with jax.enable_x64(True), without_mesh():
            yield draft
        draft.__dict__.update(placeholders)
        self.__dict__ = draft.__dict__

    def _read(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, reset: bool = True
    ) -> Training:
        X, y, given, offset = self._read_arguments(X, y, sample_weight, offset, reset)
        n_rows, dtype = X.shape[0], np.dtype(float)
        given = inputs.read_weights(given, n_rows, dtype)
        y, targets, weight, n_outputs, factors = self._read_targets(
            y, n_rows, given, dtype
        )
        offset = inputs.read_offset(offset, n_rows, n_outputs, dtype)
        matrix = accelerated(store(X, dtype), whole=self._iterates)
        centre = not self._penalises_intercept()
        data = Data(matrix, targets, weight, offset, bool(self.fit_intercept), centre)
        data.real, data.single = real_rows(given), np.dtype(self.dtype) == np.float32
        return Training(X, y, given, data, factors)

    def _read_targets(self, y: Any, n_rows: int, weight: Array, dtype: Any) -> Targets:
        raise NotImplementedError

    def _penalises_intercept(self) -> bool:
        return False

    def _tasks(self, data: Data) -> list[Task]:
        raise NotImplementedError

    def _store(self, training: Training, fits: list[Fit]) -> None:
        raise NotImplementedError

    def _fit_models(self, training: Training, models: list[Self], tick: Tick) -> None:
        """Fit copies of this model that differ in their numeric parameters."""
        with fitting(training.data):
            fits = training.fit(training.data, models, tick)
            for model, own in zip(models, fits, strict=True):
                model._store(training, own)
        warn_unless_converged(self, [fit for own in fits for fit in own])

    def _task(
        self, loss: Any, terms: Regulariser, target: int = 0, **more: Any
    ) -> Task:
        settings = vars(self)
        random = settings.get("solver") in ("sag", "saga")
        return Task(
            loss,
            terms,
            target,
            settings.get("solver", "auto"),
            settings["tol"],
            settings["max_iter"],
            seed=inputs.draw_seed(settings.get("random_state")) if random else 0,
            **more,
        )

    def _terms(self, data: Data, l1: float, l2: float) -> Regulariser:
        """l1·‖w‖₁ + ½·l2·‖w‖², with whichever per-feature options the model has."""
        settings, p = vars(self), data.matrix.shape[1]
        on_intercept = None
        if not data.centre:
            scaling = settings["intercept_scaling"]
            on_intercept = l1 / scaling, l2 / scaling**2
        factor = inputs.per_feature(settings.get("penalty_factor"), p, "penalty_factor")
        l1_each, l2_each = (l1, l2) if factor is None else (l1 * factor, l2 * factor)
        if settings.get("normalize") and self.fit_intercept:
            l1_each, l2_each = l1_each * data.norms, l2_each * data.norms**2
        lower = upper = None
        if settings.get("bounds") is not None:
            lower, upper = (
                inputs.per_feature(b, p, "bounds") for b in settings["bounds"]
            )
        if settings.get("positive"):
            lower = 0.0 if lower is None else np.maximum(lower, 0)
        if lower is not None or upper is not None:
            low, high = (
                -np.inf if lower is None else lower,
                np.inf if upper is None else upper,
            )
            if np.any((low > high) | (low == np.inf) | (high == -np.inf)):
                raise ValueError(
                    "bounds leave no room: a lower bound (zero, with positive=True) is "
                    "above its upper bound."
                )
        rough = l1 and (factor is None or factor.any() or not data.centre)
        return Regulariser(
            l2_each, l1_each if rough else None, lower, upper, on_intercept
        )

    def _warm_starts(self, data: Data, count: int) -> list[Any]:
        """For each of `count` outputs, the last fit's coefficients and intercept."""
        if not (vars(self).get("warm_start") and hasattr(self, "coef_")):
            return [None] * count
        coef = np.atleast_2d(np.asarray(self.coef_, float))
        if coef.shape != (count, data.matrix.shape[1]):
            raise ValueError(
                f"warm_start needs the same features and outputs as the last fit: coef_ "
                f"has shape {coef.shape}, not {(count, data.matrix.shape[1])}."
            )
        intercept = np.broadcast_to(
            np.asarray(getattr(self, "intercept_", 0.0), float), count
        )
        return list(zip(coef, intercept, strict=True))

    def _record(self, fits: list[Fit]) -> tuple[Array, Array]:
        """Note how the fits ended. Returns (outputs, features) and (outputs,) arrays."""
        self.optimality_ = max(fit.optimality for fit in fits)
        self.converged_ = all(fit.converged for fit in fits)
        self.n_iter_: Any = max(fit.n_iter for fit in fits)
        self.solver_ = fits[0].method
        coef = np.array([fit.coef for fit in fits], self.dtype)
        intercept = np.array([fit.intercept for fit in fits], self.dtype).reshape(-1)
        if not np.isfinite(coef.sum() + intercept.sum()):
            raise ValueError(
                f"{type(self).__name__}'s loss overflowed. Rescale y or the offset."
            )
        self.coef_: Any
        self.intercept_: Any
        # Adding zero clears -0.0.
        return coef.reshape(len(intercept), -1) + 0.0, intercept

    @property
    def solution_(self) -> Solution:
        """The fit as a `Solution`, whose `predict` gives linear predictions under JAX."""
        check_is_fitted(self, "coef_")
        coef, intercept = self._linear_map()
        status = self.converged_, self.optimality_, np.max(self.n_iter_)
        return Solution(coef.T, intercept, *map(np.asarray, status))

    def _linear_map(self) -> tuple[Array, Array]:
        """Coefficients and intercept, with an axis of outputs only if predictions do."""
        coef = np.asarray(self.coef_)
        intercept = np.asarray(self.intercept_)
        if coef.ndim == 1:
            return coef, intercept.reshape(())
        return coef, np.broadcast_to(intercept, len(coef))

    def _answer(self, X: Any, offset: Any, finish: Callable[[Array], Array]) -> Any:
        """`finish` applied to the linear predictions, as the kind of array that X is."""
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        offset = vars(self).get("_scoring_offset") if offset is None else offset
        offset = self._later_offset(offset)
        features = inputs.read_features(self, X, reset=False)
        if "_scoring_rows" in vars(self):
            with full_precision():
                z = to_host(self._linear(features, offset, *self._linear_map()))
            return finish(z[vars(self)["_scoring_rows"]])
        if type(X) is np.ndarray or not is_device_array(X):
            return finish(self._linear(features, offset, *self._linear_map()))
        with full_precision():
            answer = finish(self._linear(features, offset, *self._linear_map()))
            return hand_back(answer, X)

    def _linear(self, X: Any, offset: Any, coef: Array, intercept: Array) -> Array:
        """X·coefᵀ + intercept + offset, with the rows first."""
        if self._offset_at is not None:  # X is not copied to take that column out
            coef = np.insert(coef, self._offset_at, 1, axis=-1)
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

    def _measure(self, X: Any, y: Any, weight: Any, offset: Any) -> float:
        """The estimator's own score."""
        predicted = to_host(self.predict(X, offset))
        y, weight = self._read_truth(y, weight)
        return self._score(y, predicted, weight)

    def _score(self, y: Any, predicted: Array, weight: Any) -> float:
        raise NotImplementedError

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A stored model gets the defaults of parameters that were added since."""
        defaults = {name: getattr(type(self), name) for name in self._table}
        super().__setstate__(defaults | state)

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@estimator
class Penalised(LinearModel):
    """A model whose penalty can differ by feature, fitted to a stated optimality."""

    _: KW_ONLY
    penalty_factor: Any = None
    bounds: Any = None
    tol: float = 1e-4
    max_iter: int | None = 1000
