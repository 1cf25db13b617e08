"""The fold logic that all cross-validated estimators share."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from jaxlin.backend import Array
from jaxlin.design import Matrix
from jaxlin.devices import to_host
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.inputs import traced_error, unmasked
from jaxlin.estimators.parameters import estimator
from jaxlin.estimators.training import Training
from jaxlin.estimators.warn import warn, warn_unless_converged
from jaxlin.plan.table import by_gram
from jaxlin.plan.traits import Traits
from jaxlin.progress import Tick, progress
from jaxlin.runtime.fit import fitting
from jaxlin.runtime.folds import Folds, as_span


class Trials(NamedTuple):
    """Every candidate's result on every fold."""

    scores: Array  # (folds, candidates)
    models: list[list[Any]]  # the same, if they were kept


@estimator
class CrossValidated(LinearModel):
    """Chooses among copies of a plain estimator, and takes on the best one's fit."""

    _: KW_ONLY
    cv: Any = None
    rule: str = "best"

    __metadata_request__fit = {"groups": UNUSED}  # the splitter asks for them

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> Self:
        """Choose the penalty, then fit all the rows. `groups` goes to the splitter."""
        if self._is_traced(X, y, sample_weight, offset):
            raise self._traced_error()
        groups = unmasked(groups, "groups")
        with self._drafting() as draft:
            training = draft._read(X, y, sample_weight, offset)._replace(groups=groups)
            draft._fit_models(training, [draft], lambda: None)
        return self

    def _traced_error(self) -> ValueError:
        name = type(self).__name__
        return traced_error(
            name, f"There, use jaxlin.sweep({name[:-2]}(), ...) and its score."
        )

    def _traced_fits(self, training: Training) -> Any:
        raise self._traced_error()

    def get_metadata_routing(self) -> MetadataRouter:
        """With metadata routing enabled, `groups` reaches a splitter that needs it."""
        router = MetadataRouter(owner=self).add_self_request(self)
        if hasattr(self.cv, "split"):
            to_split = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=self.cv, method_mapping=to_split)
        return router

    def _fit_models(self, training: Training, models: list[Self], tick: Tick) -> None:
        with fitting(training.data):
            for model in models:
                model._select(training)
                tick()

    def _select(self, training: Training) -> None:
        raise NotImplementedError

    def _plain(self, kind: type[LinearModel], **settings: Any) -> Any:
        """A `kind` with the parameters that it shares with this model."""
        shared = {
            name: getattr(self, name) for name in kind._table if name in self._table
        }
        # It is given the features and the offset, already taken apart.
        model = kind(**{**shared, "offset_column": None, **settings})
        model.n_features_in_ = self.n_features_in_ - (self._offset_at is not None)
        if "classes_" in vars(self):
            model = model._copy(classes_=vars(self)["classes_"])
        return model

    def _folds(self, training: Training, model: LinearModel) -> Folds:
        y, data = to_host(training.y), training.data
        cv, stratified = self.cv, is_classifier(self)
        if cv is None and stratified:  # five stratified folds need a class of five rows
            cv = int(np.clip(np.unique(y, return_counts=True)[1].max(), 2, 5))
        splitter = check_cv(cv, y, classifier=stratified)
        X, rows = training.X, np.arange(len(y))
        if data.real is not None:  # split the user's rows, and leave the padding out
            rows = rows[data.real]
            y = y[rows]
        if data.real is not None or isinstance(X, Matrix):
            X = rows[:, None]
        groups = {} if training.groups is None else {"groups": training.groups}
        splits = [
            (_indices(train, rows), _indices(test, rows))
            for train, test in splitter.split(X, y, **groups)
        ]
        if not splits or not all(len(part) for split in splits for part in split):
            raise ValueError("cv must give at least one split, and no empty fold.")
        weight = training.row_weights()
        if weight is not None:  # without any, a fold has no fit or no score
            splits = [both for both in splits if all(weight[p].any() for p in both)]
        if not splits:
            raise ValueError(
                "No fold has weight in both its training and its test rows. Shuffle the "
                "rows, or drop those without weight."
            )
        return Folds(
            data, splits, by_gram(Traits.of_tasks(data, model._tasks(data)[:1]))
        )

    def _try(
        self,
        training: Training,
        folds: Folds,
        candidates: list[Any],
        scorer: Callable[..., float] | None,
    ) -> Trials:
        """Without a scorer, a score is minus the mean squared error."""
        scores, models, every_fit = [], [], []
        total = len(folds.splits) * len(candidates)
        with progress(self.verbose, "cross-validation", total) as tick:
            for i, data in enumerate(
                folds.training(vars(self).get("normalize", False))
            ):
                by_model = training.fit(data, candidates, tick)
                fits = [fit for own in by_model for fit in own]
                every_fit += [fit._replace(coef=None) for fit in fits]
                if scorer is None:
                    scores.append(-folds.squared_errors(i, fits))
                    continue
                models.append([model._copy() for model in candidates])
                for model, own in zip(models[-1], by_model, strict=True):
                    model._store(training, own)
                scores.append(_score(training, folds.splits[i][1], models[-1], scorer))
        warn_unless_converged(self, every_fit)
        return Trials(np.array(scores), models)

    def _choose(self, scores: Array, strength: Array) -> int:
        """The candidate to keep, from scores shaped (folds, candidates)."""
        mean = scores.mean(axis=0)
        if np.isnan(mean).all():
            warn(
                "Every candidate scored NaN, so the first was taken. Use larger folds "
                "or another scoring."
            )
            return 0
        best = int(np.nanargmax(mean))
        if self.rule == "best" or len(scores) < 2:
            return best
        error = scores[:, best].std(ddof=1) / np.sqrt(len(scores))
        return int(np.where(mean >= mean[best] - error, strength, -np.inf).argmax())

    def _adopt(self, training: Training, model: Any) -> None:
        """Fit `model` to all the rows, and take its fitted attributes."""
        model._fit_models(training, [model], lambda: None)
        self._take_fit(model)


def metric_parameters(scorer: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def weighting(scorer: Any, weight: Array) -> dict[str, Array]:
    """The keyword that hands a scorer the rows' weights, if it takes them."""
    if weight is None:
        return {}
    request = getattr(get_routing_for_object(scorer), "score", None)
    if request is not None and request.requests.get("sample_weight") is False:
        return {}
    accepted = metric_parameters(scorer)
    if "sample_weight" in accepted or any(
        each.kind is each.VAR_KEYWORD for each in accepted.values()
    ):
        return {"sample_weight": weight}
    warn(f"The scoring {scorer} does not support sample_weight, so it is unweighted.")
    return {}


def _indices(part: Any, rows: Array) -> Array:
    part = np.asarray(part)
    return rows[part] if part.size else rows[:0]


def _score(
    training: Training, test: Array, models: list[Any], scorer: Any
) -> list[float]:
    X, offset = training.X, to_host(training.data.offset)
    # Picking rows would gather a sharded X, or load a file. Built-in scorers only
    # hand X to the model, which can pick from its predictions instead.
    in_place = training.data.on_device or training.data.streamed
    if in_place and getattr(scorer, "__module__", "").startswith(
        ("sklearn.", "jaxlin.")
    ):
        carried = {"_scoring_offset": None if offset is None else offset.T}
        carried["_scoring_rows"] = test
    else:
        X, span = X.tocsr() if sparse.issparse(X) else X, as_span(test)
        X = X.rows(span) if isinstance(X, Matrix) else X[span]
        carried = {"_scoring_offset": None if offset is None else offset[..., test].T}
    y, weight = to_host(training.y)[test], training.row_weights()
    weighted = weighting(scorer, None if weight is None else weight[test])
    # A scorer calls `predict(X)`, so the models carry the fold's offset for it.
    return [scorer(m._copy(**carried), X, y, **weighted) for m in models]
