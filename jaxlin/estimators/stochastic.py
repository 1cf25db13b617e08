"""What the SGD estimators share: their settings, `partial_fit`, and runs in batches."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxlin.backend import Array
from jaxlin.estimators import inputs
from jaxlin.estimators.base import Penalised, Training
from jaxlin.estimators.inputs import draw_seed
from jaxlin.estimators.parameters import (
    BOOL,
    NONE,
    SHARE,
    Rule,
    estimator,
    integer,
    number,
    one_of,
)
from jaxlin.estimators.warn import warn
from jaxlin.losses import Loss
from jaxlin.runtime import staging
from jaxlin.runtime.data import Data
from jaxlin.runtime.devices import adopt, is_device_array, to_host
from jaxlin.runtime.fit import fitting
from jaxlin.runtime.progress import Tick, progress
from jaxlin.runtime.stochastic import Census, Course, Run, for_steps
from jaxlin.runtime.task import Fit, Task
from jaxlin.solvers.sgd import SCHEDULES, SGD

_OPTAX = Rule(
    lambda value: hasattr(value, "init") and hasattr(value, "update"),
    "an optax transformation",
)


@estimator
class StochasticModel(Penalised):
    loss: str = "squared_error"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 0.0001
    l1_ratio: float | None = 0.15
    tol: float | None = 1e-3  # type: ignore[assignment]
    shuffle: bool = True
    epsilon: float = 0.1
    random_state: Any = None
    learning_rate: str = "invscaling"
    eta0: float = 0.01
    power_t: float = 0.25
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False
    batch_size: int | None = None
    precondition: bool = True
    optimizer: Any = None

    _parameters = {
        "loss": one_of("squared_error").means("The loss."),
        "penalty": (NONE | one_of("l2", "l1", "elasticnet", "none")).means(
            "The kind of penalty."
        ),
        "l1_ratio": (NONE | SHARE).means("The L1 share of an 'elasticnet' penalty."),
        "max_iter": integer().means("The most epochs."),
        "tol": (NONE | number()).means(
            "An epoch stalls if it improves the best objective by less than this, measured "
            "against the loss's own scale if `precondition`. None runs all the epochs."
        ),
        "shuffle": BOOL.means("Take the rows in a new order in each epoch."),
        "epsilon": number().means(
            "The width of the Huber and epsilon-insensitive losses."
        ),
        "learning_rate": one_of(*SCHEDULES).means("How the step changes over time."),
        "eta0": number().means("One row's first step. 'optimal' chooses its own."),
        "power_t": number(-math.inf, ends="()").means(
            "The step of 'invscaling' is eta0 / t**power_t at row t."
        ),
        "early_stopping": BOOL.means("Judge the epochs by the loss on held-out rows."),
        "validation_fraction": number(0, 1, "()").means("The share of rows held out."),
        "n_iter_no_change": integer().means("Stop after this many stalls in a row."),
        "average": (BOOL | integer(0)._replace(numeric=False)).means(
            "Answer with the mean of the iterates, from this row on if it is an int."
        ),
        "batch_size": (NONE | integer()).means(
            "Rows in a step, whose gradients are summed. None is as many as stay stable."
        ),
        "precondition": BOOL.means(
            "Step in centred, scaled coordinates. The objective is the same."
        ),
        "optimizer": (NONE | _OPTAX).means(
            "It is given each batch's mean gradient, and replaces the learning rate."
        ),
    }

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _strata(self, data: Data) -> Array:
        """The groups of rows that a validation set must each take its share of."""
        return np.zeros(data.matrix.shape[0], int)

    def _read(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Training:
        if is_device_array(X):
            inputs.refuse_tracers(self, X)
            X = adopt(X)
        with staging.beside(X):  # so that host data is not moved to an accelerator
            return super()._read(X, y, sample_weight, offset)

    @contextlib.contextmanager
    def _running(self, training: Training) -> Iterator[tuple[Data, int]]:
        """The data in the steps' coordinates and the seed, under the runs' settings."""
        with fitting(training.data), staging.beside(training.X):
            data = for_steps(training.data.narrowed, bool(self.precondition))
            yield data, staging.common_seed(draw_seed(self.random_state), training.X)

    def _solver(self, seed: int) -> SGD:
        if self.optimizer is None:
            if self.learning_rate != "optimal" and not self.eta0:
                raise ValueError(
                    f"eta0 must be > 0 with learning_rate={self.learning_rate!r}."
                )
            if self.learning_rate == "optimal" and not (
                self.alpha or self.precondition
            ):
                raise ValueError(
                    "alpha must be > 0 with learning_rate='optimal' and precondition=False, "
                    "since the step is 1 / (alpha·t)."
                )
        return SGD(
            self.tol or 0.0,
            self.max_iter,
            self.optimizer,
            self.learning_rate,
            self.eta0,
            self.power_t,
            self.batch_size,
            bool(self.precondition),
            self.average,
            bool(self.shuffle),
            math.inf if self.tol is None else self.n_iter_no_change,
            seed,
        )

    def _runs(self, data: Data, solver: SGD, chunked: bool) -> list[Run]:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'.")
        alpha = 0.0 if self.penalty in (None, "none") else self.alpha
        ratio = {"l1": 1.0, "elasticnet": self.l1_ratio}.get(self.penalty or "") or 0.0
        terms = self._terms(data, alpha * ratio, alpha * (1 - ratio))
        if terms.l1 is None and self.penalty in ("l1", "elasticnet"):
            terms = terms._replace(l1=0.0)  # so that every strength shares one kernel
        count = len(data.y)
        source = self._copy(warm_start=self.warm_start or chunked)
        if hasattr(self, "coef_"):
            source.coef_ = self._linear_map()[0]
        state = vars(self).get("state_") if chunked else None
        memories = [None] * count if state is None else state["runs"]
        return [
            Run(
                Task(self._loss(), terms, k, start=start),
                solver,
                self.alpha,
                memories[k],
            )
            for k, start in enumerate(source._warm_starts(data, count))
        ]

    def _held_out(self, data: Data, seed: int) -> Array:
        if not self.early_stopping:
            return None
        strata, counted = to_host(self._strata(data)), to_host(data.shares > 0)
        rng = np.random.default_rng([seed, 1])
        held = np.zeros(len(strata), bool)
        for stratum in np.unique(strata):
            rows = np.flatnonzero((strata == stratum) & counted)
            count = min(math.ceil(self.validation_fraction * len(rows)), len(rows) - 1)
            held[rng.permutation(rows)[:count]] = True
        if not held.any():
            raise ValueError(
                "There are too few rows to hold any out for early_stopping."
            )
        return held

    def _fit_models(self, training: Training, models: list[Self], tick: Tick) -> None:
        groups = dict[Any, list[Self]]()
        for model in models:
            groups.setdefault((model.batch_size, model.validation_fraction), []).append(
                model
            )
        shown = self.verbose and len(models) == 1
        with (
            self._running(training) as (data, seed),
            progress(shown, "SGD", unit="epoch") as count_epoch,
        ):
            for group in groups.values():
                first = group[0]
                course = Course(data, first._solver(seed), first._held_out(data, seed))
                self._follow(course, training, group, seed, count_epoch, tick)
        late = sum(not (model.converged_ or model.tol is None) for model in models)
        if late:
            share = f" in {late} of {len(models)} fits" if len(models) > 1 else ""
            warn(
                f"{type(self).__name__}: Maximum number of iteration reached before "
                f"convergence{share}. Raise max_iter, eta0 or tol.",
                ConvergenceWarning,
            )

    def _follow(
        self,
        course: Course,
        training: Training,
        models: list[Self],
        seed: int,
        count_epoch: Tick = lambda: None,
        count_model: Tick = lambda: None,
    ) -> None:
        """Run all the models over the course, and give each its attributes."""
        runs = [
            run
            for model in models
            for run in model._runs(training.data, model._solver(seed), course.chunked)
        ]
        each, fits = len(runs) // len(models), {}
        for place, fit in course.fit(runs, count_epoch):
            if fit.extra.diverged:
                raise models[place // each]._divergence()
            fits[place] = fit
            if len(fits) % each == 0:
                count_model()
        for i, model in enumerate(models):
            own = [fits[i * each + k] for k in range(each)]
            model._store(training, own)
            model._remember(course, own)

    def _divergence(self) -> ValueError:
        knob = f"eta0 (now {self.eta0})"
        if self.optimizer is not None:
            knob = "the optimizer's learning rate"
        elif self.learning_rate == "optimal":
            knob = "the step with another learning_rate"
        more = "" if self.batch_size in (None, 1) else " or batch_size"
        more += (
            "" if self.precondition else ", scale the columns or set precondition=True"
        )
        return ValueError(f"{type(self).__name__} diverged. Lower {knob}{more}.")

    def _remember(self, course: Course, fits: list[Fit]) -> None:
        curve = np.zeros(self.n_iter_)
        for fit in fits:  # a class that stopped early keeps its last value
            curve[: fit.n_iter] += fit.extra.curve
            curve[fit.n_iter :] += fit.extra.curve[-1]
        resumed = course.chunked and "state_" in vars(self)
        self.loss_curve_: Array = (
            np.append(self.loss_curve_, curve) if resumed else curve
        )
        self.t_: float = (self.t_ if resumed else 1.0) + self.n_iter_ * course.n_rows
        self.state_ = {
            "census": course.census._asdict(),
            "precondition": bool(self.precondition),
            "runs": [fit.extra.memory for fit in fits],
        }

    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, **known: Any
    ) -> Self:
        with self._drafting() as draft:
            if self.early_stopping:
                raise ValueError("early_stopping should be False with partial_fit.")
            state = vars(self).get("state_")
            if state is not None:
                if state["precondition"] != self.precondition:
                    raise ValueError("precondition cannot change between chunks.")
                X = inputs.read_features(draft, X, reset=False)
            training = draft._read_chunk(X, y, sample_weight, offset, **known)
            before = None if state is None else Census(**state["census"])
            with draft._running(training) as (data, seed):
                seed += 0 if before is None else before.rows
                course = Course(data, draft._solver(seed), None, True, before)
                draft._follow(course, training, [draft], seed)
            if state is not None and "feature_names_in_" in vars(self):
                draft.feature_names_in_ = self.feature_names_in_
        return self

    def _read_chunk(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Training:
        return self._read(X, y, sample_weight, offset)

    def _start_from(
        self, coef: Any, intercept: Any, n_features: int, count: int
    ) -> None:
        """Make `coef_init` and `intercept_init` the model that a warm start resumes."""
        coef = (
            np.zeros((count, n_features)) if coef is None else np.asarray(coef, float)
        )
        intercept = (
            np.zeros(count) if intercept is None else np.asarray(intercept, float)
        )
        if np.atleast_2d(coef).shape != (count, n_features):
            raise ValueError("Provided coef_init does not match dataset.")
        if intercept.size != count:
            raise ValueError("Provided intercept_init does not match dataset.")
        self.coef_, self.intercept_ = coef.reshape(count, -1), intercept.reshape(count)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, the model stays as it was.

        `offset` is added to each row's linear prediction.
        """
        with self._drafting() as draft:
            training = draft._read(X, y, sample_weight, offset)
            if coef_init is not None or intercept_init is not None:
                shape = training.X.shape[1], len(training.data.y)
                draft._start_from(coef_init, intercept_init, *shape)
                draft.warm_start = True
            draft._fit_models(training, [draft], lambda: None)
            draft.warm_start = self.warm_start
        return self
