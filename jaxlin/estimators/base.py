"""What all estimators share: an all-or-nothing `fit`, from arguments to attributes."""

import contextlib
from collections.abc import Iterator
from dataclasses import KW_ONLY
from types import MappingProxyType
from typing import Any, ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, is_traced, namespace, promoting
from jaxlin.core.tasks import fit_traced
from jaxlin.design import accelerated, store, traceable
from jaxlin.devices import (
    without_mesh,
)
from jaxlin.estimators import inputs
from jaxlin.estimators.parameters import Parameter, check_parameters, estimator
from jaxlin.estimators.prediction import Predicting
from jaxlin.estimators.traced import as_traced, as_traced_matrix, has_tracers
from jaxlin.estimators.training import Targets, Training
from jaxlin.estimators.warn import warn_unless_converged
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick, progress
from jaxlin.runtime.fit import fitting
from jaxlin.runtime.sharding import real_rows

_PLAIN = frozenset([bool, int, float, str, type(None)])


@estimator
class LinearModel(Predicting):
    """A subclass turns its parameters into `Task`s, and their `Fit`s into attributes."""

    _: KW_ONLY
    fit_intercept: bool = True
    offset_column: str | int | None = None
    dtype: Any = "float64"
    verbose: int = 0

    _table: ClassVar[dict[str, Parameter]]
    #: Whether a fit reads X often enough to repay a copy of it on an accelerator.
    _iterates: ClassVar[bool] = True
    _given = cast(
        "dict[str, Any]", MappingProxyType({})
    )  # during a fit, its further arguments

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Fit the model. If this raises or is interrupted, the model stays as it was.

        `offset` is added to each row's linear prediction. Predictions then need one too.
        """
        return self._fit(X, y, sample_weight, offset)

    def _fit(self, X: Any, y: Any, weight: Any, offset: Any, **given: Any) -> Self:
        """`given` are the arguments that only some estimators take."""
        traced = self._is_traced(X, y, weight, offset, given.get("start"))
        with self._drafting(traced) as draft:
            draft._given = given
            training = draft._read(X, y, weight, offset, traced=traced)
            streamed = isinstance(X, np.memmap) and self.verbose
            with progress(streamed, "reading", unit="row", counts_rows=True):
                draft._fit_one(training)
            del draft._given
        return self

    def _fit_one(self, training: Training) -> None:
        if training.data.traced:
            self._store(training, self._traced_fits(training))
        else:
            self._fit_models(training, [self], lambda: None)

    def _is_traced(self, *arguments: Any) -> bool:
        """Whether any of them is, or any parameter."""
        settings = vars(self)
        own = [v for name in self._table if type(v := settings.get(name)) not in _PLAIN]
        return has_tracers(*arguments, *own)

    def _traced_fits(self, training: Training) -> list[Fit]:
        parts = training.parts(training.data)
        return fit_traced(
            [(part, task) for part, own in parts for task in self._tasks(part)[own]]
        )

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
    def _drafting(self, traced: bool = False) -> Iterator[Self]:
        """A checked copy to work on, which replaces this model's state on success."""
        draft = self._copy()
        with promoting() if traced else _concrete():
            given = check_parameters(draft)
            yield draft
        draft.__dict__.update(given)
        self.__dict__ = draft.__dict__

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        reset: bool = True,
        traced: bool = False,
    ) -> Training:
        # What is concrete is checked, also within a trace.
        with jax.ensure_compile_time_eval() if traced else contextlib.nullcontext():
            X, y, given, offset = self._read_arguments(
                X, y, sample_weight, offset, reset
            )
            n_rows = X.shape[0]
            given = inputs.read_weights(given, n_rows, float)
            y, targets, weight, n_outputs, factors = self._read_targets(
                y, n_rows, given, float
            )
            offset = inputs.read_offset(offset, n_rows, n_outputs, float)
        settings = bool(self.fit_intercept), not self._penalises_intercept()
        if traced:
            rows = (
                as_traced(targets, "y"),
                as_traced(weight, "sample_weight"),
                as_traced(offset, "offset"),
            )
            return Training(
                X,
                y,
                given,
                Data(as_traced_matrix(traceable(X)), *rows, *settings, traced=True),
                factors,
            )
        matrix = accelerated(store(X, np.dtype(float)), whole=self._iterates)
        data = Data(matrix, targets, weight, offset, *settings)
        data.real, data.single = real_rows(given), np.dtype(self.dtype) == np.float32
        if vars(self).get("standardize") and hasattr(self, "partial_fit"):
            data.earlier = None if reset else vars(self).get("_spread")
            with fitting(data):
                self._spread = tuple(data.spread)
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

    def _warm_starts(self, data: Data, count: int) -> list[Any]:
        """For each of `count` outputs, the last fit's coefficients and intercept."""
        if not (vars(self).get("warm_start") and hasattr(self, "coef_")):
            return [None] * count
        xp = namespace(self.coef_)
        coef = xp.atleast_2d(xp.asarray(self.coef_, float))
        if coef.shape != (count, data.matrix.shape[1]):
            raise ValueError(
                f"warm_start needs the same features and outputs as the last fit: coef_ "
                f"has shape {coef.shape}, not {(count, data.matrix.shape[1])}."
            )
        intercept = xp.broadcast_to(
            xp.asarray(getattr(self, "intercept_", 0.0), float), count
        )
        return list(zip(coef, intercept, strict=True))

    def _record(self, fits: list[Fit]) -> tuple[Array, Array]:
        """Note how the fits ended. Returns (outputs, features) and (outputs,) arrays."""
        if namespace(fits[0].coef) is not np:
            return self._record_traced(fits)
        self.optimality_ = max(fit.optimality for fit in fits)
        self.converged_ = all(fit.converged for fit in fits)
        self.n_iter_ = max(fit.n_iter for fit in fits)
        self.solver_ = fits[0].method
        coef = np.array([fit.coef for fit in fits], self.dtype)
        intercept = np.array([fit.intercept for fit in fits], self.dtype).reshape(-1)
        if not np.isfinite(coef.sum() + intercept.sum()):
            raise ValueError(
                f"{type(self).__name__}'s loss overflowed. Rescale y or the offset."
            )
        # Adding zero clears -0.0.
        return coef.reshape(len(intercept), -1) + 0.0, intercept

    def _record_traced(self, fits: list[Fit]) -> tuple[Array, Array]:
        coef, intercept, converged, optimality, n_iter = map(
            jnp.stack, zip(*(fit[:5] for fit in fits), strict=True)
        )
        self.optimality_, self.converged_ = optimality.max(), converged.all()
        self.n_iter_, self.solver_ = n_iter.max(), fits[0].method
        coef = coef.reshape(intercept.size, -1)
        if is_traced(vars(self).get("penalty_factor")):
            coef = jnp.where(self._left_out(coef.shape[1]), 0, coef)
        return coef, intercept.ravel()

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


@contextlib.contextmanager
def _concrete() -> Iterator[None]:
    """In 64-bit mode, and outside any trace that the caller is making."""
    with jax.core.eval_context(), jax.enable_x64(True), without_mesh():
        yield


@estimator
class Penalised(LinearModel):
    """A model whose penalty can differ by feature, fitted to a stated optimality."""

    _: KW_ONLY
    standardize: bool = False
    penalty_factor: Any = None
    bounds: Any = None
    tol: float = 1e-4
    max_iter: int | None = 1000
