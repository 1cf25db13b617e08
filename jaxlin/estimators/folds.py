"""The fold logic that all cross-validated estimators share."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from jaxlin.backend import Array
from jaxlin.estimators.base import LinearModel, Training, warn_unless_converged
from jaxlin.estimators.parameters import estimator
from jaxlin.runtime.devices import to_host
from jaxlin.runtime.fit import fit_all, fitting, uses_moments
from jaxlin.runtime.folds import Folds, as_span
from jaxlin.runtime.progress import Tick, progress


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

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> Self:
        """Choose the penalty, then fit all the rows. `groups` goes to the splitter."""
        with self._drafting() as draft:
            training = draft._read(X, y, sample_weight, offset)._replace(groups=groups)
            draft._fit_models(training, [draft], lambda: None)
        return self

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
        model = kind(**{**shared, **settings})
        for name in ("classes_", "n_features_in_"):
            if name in vars(self):
                setattr(model, name, getattr(self, name))
        return model

    def _folds(self, training: Training, model: LinearModel) -> Folds:
        y, data = to_host(training.y), training.data
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        rows = np.arange(len(y))
        groups = {} if training.groups is None else {"groups": training.groups}
        splits = [
            (_indices(train, rows), _indices(test, rows))
            for train, test in splitter.split(training.X, y, **groups)
        ]
        if not splits or not all(len(part) for split in splits for part in split):
            raise ValueError("cv must give at least one split, and no empty fold.")
        return Folds(data, splits, uses_moments(data, model._tasks(data)[0]))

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
            for i, data in enumerate(folds.training()):
                tasks = [task for model in candidates for task in model._tasks(data)]
                each = len(tasks) // len(candidates)
                fits = fit_all(data, tasks, tick, each)
                every_fit += [fit._replace(coef=None) for fit in fits]
                if scorer is None:
                    scores.append(-folds.squared_errors(i, fits))
                    continue
                models.append([model._copy() for model in candidates])
                for k, model in enumerate(models[-1]):
                    model._store(training, fits[k * each : (k + 1) * each])
                scores.append(_score(training, folds.splits[i][1], models[-1], scorer))
        warn_unless_converged(self, every_fit)
        return Trials(np.array(scores), models)

    def _choose(self, scores: Array, strength: Array) -> int:
        """The candidate to keep, from scores shaped (folds, candidates)."""
        mean = scores.mean(axis=0)
        if np.isnan(mean).all():
            raise ValueError(
                "Every candidate scored NaN. Use larger folds or another scoring."
            )
        best = int(np.nanargmax(mean))
        if self.rule == "best" or len(scores) < 2:
            return best
        error = scores[:, best].std(ddof=1) / np.sqrt(len(scores))
        return int(np.where(mean >= mean[best] - error, strength, -np.inf).argmax())

    def _adopt(self, training: Training, model: Any) -> None:
        """Fit `model` to all the rows, and take its fitted attributes."""
        model._fit_models(training, [model], lambda: None)
        vars(self).update((k, v) for k, v in vars(model).items() if k.endswith("_"))


def _indices(part: Any, rows: Array) -> Array:
    part = np.asarray(part)
    return rows[part] if part.size else rows[:0]


def _score(
    training: Training, test: Array, models: list[Any], scorer: Any
) -> list[float]:
    X, offset = training.X, to_host(training.data.offset)
    X = (X.tocsr() if sparse.issparse(X) else X)[as_span(test)]
    y, weight = to_host(training.y)[test], to_host(training.sample_weight)
    weighted = {} if weight is None else {"sample_weight": weight[test]}
    # A scorer calls `predict(X)`, so the models carry the fold's offset for it.
    carried = None if offset is None else offset[..., test].T
    return [scorer(m._copy(_scoring_offset=carried), X, y, **weighted) for m in models]
