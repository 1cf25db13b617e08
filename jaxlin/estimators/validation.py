"""Cross-validation: the splits, each candidate's score on each, and the choice."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from jaxlin.backend import Array
from jaxlin.design import Matrix
from jaxlin.devices import to_host
from jaxlin.estimators import scoring as scores
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.classifier import Classifier
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Training
from jaxlin.estimators.warn import warn, warn_unless_converged
from jaxlin.plan.table import by_gram
from jaxlin.plan.traits import Traits
from jaxlin.problem.task import Fit
from jaxlin.progress import Tick, progress
from jaxlin.runtime.folds import Folds, Split, as_span

#: The scorers that equal an estimator's own score.
_OWN = {Regressor._score: "r2", Classifier._score: "accuracy"}


class Trials(NamedTuple):
    """Every candidate's results, shaped (folds, candidates)."""

    scores: Array
    n_nonzero: Array  # the columns with a coefficient for some output
    models: list[list[Any]]  # if they were kept


class Validation:
    """The folds of a training set, on which copies of `model` can be tried.

    Given the `X` that `model` read, it does just what separate fits and scores would.
    Otherwise class weights are those of all the rows, and weight the scores too.
    """

    def __init__(self, training: Training, model: Any, cv: Any, X: Any = None) -> None:
        self.training, self.model, self.y = training, model, to_host(training.y)
        self.plain, self.X = X is not None, training.X if X is None else X
        weight = training.row_weights()
        self.weight = to_host(training.sample_weight) if self.plain else weight
        balanced = self.plain and vars(model).get("class_weight") == "balanced"
        #: Whether zero weights leave rows out, so that the folds can share their passes.
        self.by_weights = (
            type(model)._fit_models is LinearModel._fit_models and not balanced
        )
        data = training.data
        by_moments = self.by_weights and by_gram(
            Traits.of_tasks(data, model._tasks(data)[:1])
        )
        self.folds = Folds(data, self._splits(cv, weight), by_moments)

    def _splits(self, cv: Any, weight: Array) -> list[Split]:
        X, y, training = self.X, self.y, self.training
        stratified, real = is_classifier(self.model), training.data.real
        if cv is None and stratified:  # five stratified folds need a class of five rows
            cv = int(np.clip(np.unique(y, return_counts=True)[1].max(), 2, 5))
        splitter, rows = check_cv(cv, y, classifier=stratified), np.arange(len(y))
        if real is not None:  # split the user's rows, and leave the padding out
            rows, y = rows[real], y[real]
        if real is not None or isinstance(X, Matrix):
            X = rows[:, None]
        groups = {} if training.groups is None else {"groups": training.groups}
        splits = [
            (_indices(train, rows), _indices(test, rows))
            for train, test in splitter.split(X, y, **groups)
        ]
        if not splits or not all(len(part) for split in splits for part in split):
            raise ValueError("cv must give at least one split, and no empty fold.")
        if weight is not None:  # without any, a fold has no fit or no score
            splits = [both for both in splits if all(weight[p].any() for p in both)]
        if not splits:
            raise ValueError(
                "No fold has weight in both its training and its test rows. Shuffle the "
                "rows, or drop those without weight."
            )
        return splits

    def run(
        self, owner: Any, candidates: list[Any], scoring: Any, keep: bool = False
    ) -> Trials:
        """`owner` is the estimator that warnings name."""
        model, results = self.model, []
        if scoring is None and scores.is_ours(model) and "scoring" not in model._table:
            scoring = _OWN.get(type(model)._score)
        self.ends: list[Fit] = []
        total = len(self.folds.splits) * len(candidates)
        with progress(model.verbose, "cross-validation", total) as tick:
            for i, fold in enumerate(self._folds()):
                found, coef, models = self._try(
                    i, fold, candidates, scoring, keep, tick
                )
                results.append((found, np.any(coef, axis=1).sum(axis=1), models * keep))
        warn_unless_converged(owner, self.ends)
        table, counts, kept = zip(*results, strict=True)
        return Trials(np.array(table), np.array(counts), list(kept))

    def _try(
        self,
        i: int,
        fold: Training,
        candidates: list[Any],
        scoring: Any,
        keep: bool,
        tick: Tick,
    ) -> tuple[Array, Array, list[Any]]:
        """Scores, coefficients by (candidate, output, feature), and any fitted models."""
        if not self.by_weights:
            models = [model._copy() for model in candidates]
            models[0]._fit_models(fold, models, tick)
            coef = np.array([np.atleast_2d(model.coef_) for model in models])
            return self._by_scorer(i, scoring, models), coef, models
        by_model = fold.fit(fold.data, candidates, tick)
        fits = [fit for own in by_model for fit in own]
        self.ends += [fit._replace(coef=None, slopes=None) for fit in fits]
        coef = np.array([fit.coef for fit in fits])
        coef = coef.reshape(len(candidates), -1, coef.shape[-1])
        if not keep and (found := self._by_errors(i, scoring, coef, fits)) is not None:
            return found, coef, []
        models = [model._copy() for model in candidates]
        for model, own in zip(models, by_model, strict=True):
            model._store(fold, own)
        return self._by_scorer(i, scoring, models), coef, models

    def _folds(self) -> Iterator[Training]:
        if self.by_weights:
            for data in self.folds.training(vars(self.model).get("normalize", False)):
                yield self.training._replace(data=data)
            return
        whole, given = self.training.data, to_host(self.training.sample_weight)
        classes = vars(self.model).get("classes_") if self.y.ndim == 1 else None
        reader = self.model._copy(_given={"classes": classes})
        for train, _ in self.folds.splits:
            own = _at(given, train)
            y, values, weight, _, factors = reader._read_targets(
                self.y[train], len(train), own, float
            )
            data = whole.replace(
                matrix=whole.matrix.rows(train),
                y=values,
                weight=weight,
                offset=_at(to_host(whole.offset), train),
                real=None,
                row_spaces={},
            )
            X = data.matrix.device_array if data.on_device else data.matrix
            yield Training(X, y, own, data, factors)

    def _by_errors(self, i: int, scoring: Any, coef: Array, fits: list[Fit]) -> Array:
        """The scores, if they follow from sums of squares, which need no predictions."""
        linear = type(self.model)._mean is Regressor._mean and scores.is_ours(
            self.model
        )
        if not (linear and scoring in ("r2", "neg_mean_squared_error")):
            return None
        spread, test = 1.0, self.folds.splits[i][1]
        if scoring == "r2":
            y, weight = self.y[test], _at(self.weight, test)
            spread = np.average((y - np.average(y, 0, weight)) ** 2, 0, weight)
            if not np.all(spread):
                return None
        intercept = np.reshape([fit.intercept for fit in fits], coef.shape[:2])
        errors = self.folds.squared_errors(i, coef, intercept)
        return (scoring == "r2") - (errors / spread).mean(axis=1)

    def _by_scorer(self, i: int, scoring: Any, models: list[Any]) -> Array:
        test, first = self.folds.splits[i][1], models[0]
        offset = _at(to_host(self.training.data.offset), test)
        quick = isinstance(scoring, str) and is_classifier(first)
        scorer = scores.UNCHECKED.get(scoring) if quick else None
        scorer = scorer or scores.scorer_for(scoring, first)
        pairs: Any
        if scores.reads_features(scorer, first):
            X, apart = _rows(self.X, test), first._offset_at is None
            carried = offset.T if offset is not None and apart else None
            pairs = ((model._copy(_scoring_offset=carried), X) for model in models)
        else:
            product = self.folds.product_with(test)
            each = scores.linear_predictions(models, product, len(test), offset)
            pairs = zip(map(scores.echoing, models), each, strict=True)
        return scores.score_each(scorer, pairs, self.y[test], _at(self.weight, test))


def _at(values: Array, rows: Array) -> Array:
    return None if values is None else values[..., rows]


def _indices(part: Any, rows: Array) -> Array:
    part = np.asarray(part)
    return rows[part] if part.size else rows[:0]


def _rows(X: Any, rows: Array) -> Any:
    if isinstance(X, Matrix):
        return X.rows(as_span(rows))
    if not hasattr(X, "dtype"):  # a frame or a list
        return _safe_indexing(X, rows)
    return (X.tocsr() if sparse.issparse(X) else X)[as_span(rows)]


class Curve(NamedTuple):
    """Each candidate's mean score over the folds, and that mean's standard error.

    The candidates run along the last axis. Any other holds separate choices.
    """

    mean: Array
    error: Array

    @classmethod
    def of(cls, scores: Array) -> "Curve":
        """A fold on which no candidate has a score, as if it lacks a class, is left out."""
        if len(scores) == 1:
            return cls(scores[0], np.zeros(scores.shape[1:]))
        mean, count = scores.mean(axis=0), len(scores)
        if np.isnan(mean).all():
            scored = ~np.isnan(scores).reshape(count, -1).all(axis=1)
            if scored.any() and not scored.all():
                return cls.of(scores[scored])
        with np.errstate(invalid="ignore"):
            return cls(mean, scores.std(axis=0, ddof=1, mean=mean[None]) / count**0.5)

    def choose(self, rule: str, strength: Array) -> Any:
        """By Breiman's rule, the best of the strongest within an error of the best."""
        missing = np.isnan(self.mean)
        if missing.all():
            warn(
                "Every candidate scored NaN, so the first was taken. Use larger folds "
                "or another scoring."
            )
        mean = np.where(missing, -np.inf, self.mean)
        best = mean.argmax(axis=-1, keepdims=True)
        if rule == "one_se":
            floor = np.take_along_axis(mean - np.nan_to_num(self.error), best, -1)
            near = np.where(mean >= floor, strength, -np.inf)
            best = np.lexsort((-mean, -near))
        return best[..., 0][()]
