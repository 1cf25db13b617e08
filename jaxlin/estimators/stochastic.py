"""What the SGD estimators share: their settings, `partial_fit`, and runs in batches."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxlin.backend import Array, is_traced, namespace
from jaxlin.core.tasks import fit_traced
from jaxlin.design import staging
from jaxlin.devices import adopt, is_device_array, to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.inputs import draw_seed
from jaxlin.estimators.parameters import estimator
from jaxlin.estimators.stochastic_settings import StochasticSettings
from jaxlin.estimators.training import Training, once_in
from jaxlin.estimators.warn import warn
from jaxlin.losses import Loss
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick, progress
from jaxlin.runtime.fit import fitting
from jaxlin.solvers.sgd import SGD, UntilStalled
from jaxlin.solvers.sgd.lane import Run
from jaxlin.solvers.sgd.moments import Layout, RunningMoments, is_wide_and_sparse
from jaxlin.solvers.sgd.runs import Passes, for_steps, marks, narrowed


@estimator
class StochasticModel(StochasticSettings):
    def _loss(self) -> Loss:
        raise NotImplementedError

    def _strata(self, data: Data) -> Array:
        """The groups of rows that a validation set must each take its share of."""
        return np.zeros(data.matrix.shape[0], int)

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        reset: bool = True,
        traced: bool = False,
    ) -> Training:
        X = adopt(X) if is_device_array(X) else X
        # Host data is not to be moved to an accelerator.
        with contextlib.nullcontext() if traced else staging.beside(X):
            return super()._read(X, y, sample_weight, offset, reset, traced)

    def _tasks(self, data: Data) -> list[Task]:
        tasks = [run.task for run in self._runs(data, SGD(), False)]
        # This loss is a mean over the rows, and that of `solve` over their weights.
        terms = tasks[0].penalty.scaled(data.matrix.shape[0] / data.total)
        return [task._replace(penalty=terms) for task in tasks]

    def _traced_fits(self, training: Training) -> list[Fit]:
        if self.early_stopping:
            raise ValueError(
                "early_stopping is not available under a JAX transformation."
            )
        solver = UntilStalled(**vars(self._solver(draw_seed(self.random_state))))
        parts = [
            (part, task)
            for part, targets in training.parts(training.data)
            for task in self._tasks(part)[targets]
        ]
        for name in "loss_curve_", "t_", "state_":  # of an earlier fit
            self.__dict__.pop(name, None)
        return fit_traced(parts, solver)

    @contextlib.contextmanager
    def _running(self, training: Training) -> Iterator[int]:
        """The seed, under the runs' settings."""
        with fitting(training.data), staging.beside(training.X):
            yield staging.common_seed(draw_seed(self.random_state), training.X)

    def _runs(self, data: Data, solver: SGD, chunked: bool) -> list[Run]:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'.")
        alpha = 0.0 if self.penalty in (None, "none") else self.alpha
        ratios: Any = {"l1": 1.0, "elasticnet": self.l1_ratio}
        terms = self._mixed(data, alpha, ratios.get(self.penalty, 0.0))
        if terms.l1 is None and self.penalty in ("l1", "elasticnet"):
            terms = terms.replace(l1=0.0)  # so that every strength shares one kernel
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

    def _is_lazy(self, training: Training) -> bool:
        return self.optimizer is None and is_wide_and_sparse(training.data.matrix)

    def _fit_models(self, training: Training, models: list[Self], tick: Tick) -> None:
        groups = dict[Any, list[Self]]()
        for model in models:
            alone = self._is_lazy(training) and id(model)
            key = model.batch_size, model.validation_fraction, alone
            groups.setdefault(key, []).append(model)
        shown = self.verbose and len(models) == 1
        with (
            self._running(training) as seed,
            progress(shown, "SGD", unit="epoch") as count_epoch,
        ):
            for group in groups.values():
                group[0]._follow(training, group, seed, False, count_epoch, tick)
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
        training: Training,
        models: list[Self],
        seed: int,
        chunked: bool = False,
        count_epoch: Tick = lambda: None,
        count_model: Tick = lambda: None,
    ) -> None:
        """Run all the models over the same batches, and give each its attributes."""
        fits: list[dict[int, Fit]] = [{} for _ in models]
        censuses, count_fit = [], once_in(len(training.data.y), count_model)
        solver = self._solver(seed)
        layout: Any = None
        lazy = self._is_lazy(training)
        for k, (part, targets) in enumerate(training.parts(training.data)):
            by_model = [m._runs(part, m._solver(seed), chunked) for m in models]
            layout = layout or self._layout(part, by_model, chunked, lazy)
            if layout.columns is not None:
                part = part.replace(matrix=part.matrix.columns(layout.columns))
            data = for_steps(part, solver.precondition)
            before = self._census(k) if chunked else None
            before = before and layout.moments(before)
            held = self._held_out(data, seed)
            runs = [run for own in by_model for run in narrowed(own[targets], layout)]
            penalty = runs[0].task.penalty if lazy else None
            passes = Passes(data, solver, held, chunked, before, penalty)
            censuses.append(passes.moments._asdict())
            each = len(runs) // len(models)
            for place, fit in passes.fit(runs, count_epoch):
                if fit.ending.diverged:
                    raise models[place // each]._divergence()
                fits[place // each][runs[place].task.target] = fit
                count_fit()
        for model, by_target in zip(models, fits, strict=True):
            own = [by_target[k] for k in range(len(by_target))]
            model._store(training, own)
            model._remember(passes, censuses, own)
            model.coef_ = layout.whole(model.coef_)
            model.state_["columns"] = layout.columns

    def _layout(
        self, data: Data, runs: list[list[Run]], chunked: bool, lazy: bool
    ) -> Layout:
        """Lazy runs leave out the columns that no row and no coefficient has used."""
        state = vars(self).get("state_") if chunked else None
        earlier = state and state.get("columns")
        whole = Layout(data.matrix.shape[1], None, earlier)
        if not lazy:
            return whole
        seen = [whole.moved(state["census"]["squares"])[: whole.width]] if state else []
        seen += [mark for own in runs for mark in marks(own)]
        return Layout.of(data.matrix, earlier, seen)

    def _census(self, part: int) -> RunningMoments | None:
        """What the earlier chunks came to, under one of the weightings of the rows."""
        state = vars(self).get("state_")
        if state is None:
            return None
        by_class = state.get("class_censuses")
        return RunningMoments(**(by_class[part] if by_class else state["census"]))

    def _remember(self, passes: Passes, censuses: list[Any], fits: list[Fit]) -> None:
        curve = np.zeros(self.n_iter_)
        for fit in fits:  # a class that stopped early keeps its last value
            curve[: fit.n_iter] += fit.ending.curve
            curve[fit.n_iter :] += fit.ending.curve[-1]
        resumed = passes.chunked and "state_" in vars(self)
        self.loss_curve_: Array = (
            np.append(self.loss_curve_, curve) if resumed else curve
        )
        self.t_: float = (self.t_ if resumed else 1.0) + self.n_iter_ * passes.n_rows
        self.state_ = {
            "census": censuses[0],
            "precondition": bool(self.precondition),
            "runs": [fit.ending.memory for fit in fits],
        }
        if censuses[1:]:
            self.state_["class_censuses"] = censuses

    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, **known: Any
    ) -> Self:
        if self._is_traced(X, y, sample_weight, offset):
            raise inputs.traced_error(
                "partial_fit", "Use fit with warm_start=True there."
            )
        with self._drafting() as draft:
            if draft.early_stopping:
                raise ValueError("early_stopping should be False with partial_fit.")
            before = self._census(0)
            if before and self.state_["precondition"] != draft.precondition:
                raise ValueError("precondition cannot change between chunks.")
            training = draft._read_chunk(
                X, y, sample_weight, offset, not before, **known
            )
            with draft._running(training) as seed:
                seed += before.rows if before else 0
                draft._follow(training, [draft], seed, chunked=True)
        return self

    def _read_chunk(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, first: bool
    ) -> Training:
        return self._read(X, y, sample_weight, offset, first)

    def _start_from(
        self, coef: Any, intercept: Any, n_features: int, count: int
    ) -> None:
        """Make `coef_init` and `intercept_init` the model that a warm start resumes."""
        coef = inputs.unmasked(coef, "coef_init")
        intercept = inputs.unmasked(intercept, "intercept_init")
        xp = namespace(coef, intercept) if is_traced(coef, intercept) else np
        coef = (
            xp.zeros((count, n_features)) if coef is None else xp.asarray(coef, float)
        )
        intercept = (
            xp.zeros(count) if intercept is None else xp.asarray(intercept, float)
        )
        if xp.atleast_2d(coef).shape != (count, n_features):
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

        `offset` is added to each row's linear prediction. Predictions then need one too.
        """
        return self._fit(X, y, sample_weight, offset, start=(coef_init, intercept_init))

    def _fit_one(self, training: Training) -> None:
        warm, (coef, intercept) = (
            self.warm_start,
            self._given.get("start", (None, None)),
        )
        if coef is not None or intercept is not None:
            self._start_from(coef, intercept, training.X.shape[1], len(training.data.y))
            self.warm_start = True
        super()._fit_one(training)
        self.warm_start = warm
