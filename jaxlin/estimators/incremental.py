"""An exact `partial_fit` for the least-squares estimators."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from jaxlin.design import store
from jaxlin.devices import full_precision
from jaxlin.estimators import inputs
from jaxlin.estimators.least_squares import ElasticNet, LinearRegression, Ridge
from jaxlin.estimators.parameters import NONE, check_parameters, estimator, instance
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Training
from jaxlin.problem.data import Data
from jaxlin.runtime.sharding import real_rows
from jaxlin.runtime.stream import Stream

_KINDS = LinearRegression, Ridge, ElasticNet


@estimator
class Incremental(Regressor):
    """Minimises `estimator`'s objective over all the chunks given to `partial_fit`.

    The state is features × features, however many rows have been seen. The penalty may
    be changed between chunks.

    Attributes
    ----------
    estimator_
        A fitted copy of `estimator`.
    n_samples_seen_
        The number of rows so far.
    """

    estimator: Any = None
    fit_intercept: bool = field(default=True, init=False)
    dtype: Any = field(default="float64", init=False)
    verbose: int = field(default=0, init=False)

    _several_targets = True
    _parameters = {
        "estimator": (
            NONE | instance(_KINDS, "a LinearRegression, Ridge, Lasso or ElasticNet")
        ).means("The model to fit. None is LinearRegression().")
    }

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Forget any earlier chunks, and fit this one."""
        return self._update(X, y, sample_weight, offset, True)

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Add a chunk of rows and refit. A bad chunk raises and changes nothing."""
        return self._update(X, y, sample_weight, offset, "state_" not in vars(self))

    def _update(self, X: Any, y: Any, weight: Any, offset: Any, first: bool) -> Self:
        if self._is_traced(X, y, weight, offset):
            raise inputs.traced_error("Incremental", "Use jaxlin.Running there.")
        with self._drafting() as draft, np.errstate(all="ignore"):
            model = (
                LinearRegression() if self.estimator is None else clone(self.estimator)
            )
            check_parameters(model)
            if self.offset_column is None:  # either may name it
                draft.offset_column = model.offset_column
            elif model.offset_column not in (None, self.offset_column):
                raise ValueError(
                    "offset_column contradicts the estimator's. Give only one."
                )
            X, y, weight, offset = draft._read_arguments(X, y, weight, offset, first)
            model.offset_column = draft.offset_column
            draft.offset_column = self.offset_column
            n_rows, p = X.shape
            y, targets, _, count, _ = draft._read_targets(y, n_rows, None, float)
            weight = inputs.read_weights(weight, n_rows, float, allow_zero=not first)
            offset = inputs.read_offset(offset, n_rows, count, float)
            chunk = Data(store(X, float), targets, weight, offset, model.fit_intercept)
            chunk.real = real_rows(weight)
            with full_precision():
                state = Stream.empty(chunk) if first else draft._resume(model, p, count)
                state = state.add(chunk)
            model.__dict__.update(draft._learnt())
            _fit_state(model, state, y, p)
            draft.state_, draft.estimator_ = state.state(), model
            for name in "rank_", "singular_", "dual_gap_":  # of an earlier estimator
                draft.__dict__.pop(name, None)
            draft._take_fit(model)
            draft.n_samples_seen_ = int(state.plain[0, 0])
        return self

    def _traced_fits(self, training: Training) -> Any:
        raise inputs.traced_error("Incremental", "Use jaxlin.Running there.")

    def _resume(self, model: Any, p: int, count: int) -> Stream:
        state = Stream.of(self.state_, count, bool(model.fit_intercept))
        if state.running.n_features != p:
            raise ValueError(
                "y has a different number of targets than in earlier chunks."
            )
        if model.fit_intercept != self.estimator_.fit_intercept:
            raise ValueError(
                "fit_intercept cannot change between chunks. Call fit to start again."
            )
        return state


def _fit_state(model: Any, state: Stream, y: Any, p: int) -> None:
    data, means = state.as_data()
    shape = np.broadcast_to(0, (int(state.plain[0, 0]), p))
    model._fit_models(Training(shape, y, None, data), [model], lambda: None)
    if model.fit_intercept:
        intercept = means[p:] - np.atleast_2d(model.coef_) @ means[:p]
        model.intercept_ = intercept.astype(model.dtype).reshape(
            np.shape(model.intercept_)
        )[()]
