"""Logistic regression with the penalty chosen by cross-validation."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array
from jaxlin.estimators.folds import CrossValidated
from jaxlin.estimators.logistic import LogisticModel, LogisticRegression
from jaxlin.estimators.parameters import (
    BOOL,
    NONE,
    SHARE,
    array_of,
    estimator,
    integer,
    number,
)
from jaxlin.estimators.scoring import UNCHECKED, score_by, scorer_for
from jaxlin.estimators.training import Training
from jaxlin.estimators.validation import Trials, Validation


@estimator
class LogisticRegressionCV(CrossValidated, LogisticModel):  # type: ignore[misc]
    """`LogisticRegression` with C and ρ chosen, by default for accuracy.

    That minimises Σ s·logloss + (ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²) / C.

    Attributes
    ----------
    C_, alpha_, l1_ratio_
        The chosen values.
    Cs_, alphas_, l1_ratios_
        The candidates.
    scores_, coefs_paths_, n_iter_
        Each candidate's score, coefficients (intercept last) and steps on each fold.
    """

    _: KW_ONLY
    Cs: Any = None
    alphas: Any = None
    l1_ratios: Any = None
    scoring: Any = None
    refit: bool = True
    use_legacy_attributes: bool | None = None

    _parameters = {
        "Cs": (NONE | integer() | array_of(number(ends="(]"))).means(
            "The candidates, or how many to space from 1e-4 to 1e4. None is ten."
        ),
        "alphas": (NONE | integer() | array_of(number())).means("The same, for 1 / C."),
        "l1_ratios": (NONE | array_of(SHARE)).means("Candidates for the L1 share."),
        "refit": BOOL.means(
            "Fit all the rows at the end, or else average the folds' best fits."
        ),
        "use_legacy_attributes": (NONE | BOOL).means(
            "Shape the attributes as scikit-learn did up to 1.9, in dicts by class, rather "
            "than as arrays (folds, ratios, Cs). None does so unless `alphas` is given."
        ),
    }

    def _grid(self) -> tuple[Array, Array]:
        """The candidates for C and for the L1 share."""
        # scikit-learn's default alphas give way to Cs.
        usual = isinstance(self.alphas, Integral) and int(self.alphas) == 10
        if self.Cs is not None and self.alphas is not None and not usual:
            raise ValueError("Cs contradicts alphas, which are 1 / Cs. Give only one.")
        if self.penalty in (None, "none"):
            raise ValueError(
                "LogisticRegressionCV needs a penalty to choose the strength of."
            )
        given = self.alphas if self.Cs is None else self.Cs
        if given is None or isinstance(given, Integral):
            Cs = np.logspace(-4, 4, int(given or 10))
        else:
            Cs = np.asarray(given, float) ** (-1 if self.Cs is None else 1)
        ratios = [None] if self.l1_ratios is None else self.l1_ratios
        return Cs, np.array([self._l1_share(ratio) for ratio in ratios], float)

    def _select(self, training: Training) -> None:
        self.Cs_, self.l1_ratios_ = Cs, ratios = self._grid()
        self.alphas_ = 1 / Cs
        model = self._plain(LogisticRegression, penalty="auto")
        candidates = [model._copy(C=C, l1_ratio=ratio) for ratio in ratios for C in Cs]
        folds = Validation(training, model, self.cv)
        scoring = self.scoring
        if scoring not in (None, *UNCHECKED):  # as in scikit-learn, for any metric
            scoring = scorer_for(scoring, model, every_class=True)
        trials = folds.run(self, candidates, scoring, keep=True)
        index = self._choose(trials, np.tile(self.alphas_, len(ratios)))
        if self.refit:
            chosen = [candidates[index]]
            self._adopt(training, trials.models[0][index]._copy(warm_start=True))
        else:
            chosen = [
                row[i]
                for row, i in zip(
                    trials.models, trials.scores.argmax(axis=1), strict=True
                )
            ]
            self.coef_ = np.mean([each.coef_ for each in chosen], axis=0)
            self.intercept_ = np.mean([each.intercept_ for each in chosen], axis=0)
            self.optimality_ = max(each.optimality_ for each in chosen)
            self.converged_ = all(each.converged_ for each in chosen)
            self.solver_ = chosen[0].solver_
        # As in scikit-learn, the mean is taken in the terms that the grid was given in.
        best = np.array([each.C for each in chosen])
        C, alpha = best.mean(), (1 / best).mean()
        self.C_ = float(1 / alpha if self.Cs is None and self.alphas is not None else C)
        self.alpha_ = float(alpha if self.Cs is None else 1 / C)
        self.l1_ratio_ = float(np.mean([each.l1_ratio for each in chosen]))
        self._describe(trials)

    def _describe(self, trials: Trials) -> None:
        shape = len(trials.scores), len(self.l1_ratios_), len(self.Cs_)
        models = [model for row in trials.models for model in row]
        paths = np.array([np.column_stack([m.coef_, m.intercept_]) for m in models])
        paths = paths[..., : paths.shape[-1] - (not self.fit_intercept)]
        self.coefs_paths_: Any = paths.reshape(*shape, *paths.shape[1:])
        self.scores_: Any = trials.scores.reshape(shape)
        self.n_iter_ = np.array([m.n_iter_.max() for m in models]).reshape(shape)
        legacy = self.use_legacy_attributes
        if not (self.alphas is None if legacy is None else legacy):
            return

        def older(values: Array) -> Array:
            bare = self.l1_ratios is None and self.alphas is None
            return values[:, 0] if bare else values.swapaxes(1, 2)

        labels = self.classes_[-len(self.coef_) :]
        paths = older(self.coefs_paths_)
        self.coefs_paths_ = {label: paths[..., k, :] for k, label in enumerate(labels)}
        self.scores_ = dict.fromkeys(labels, older(self.scores_))
        self.n_iter_ = older(self.n_iter_)[None]
        for name in ("C_", "l1_ratio_"):
            setattr(self, name, np.full(len(labels), getattr(self, name)))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """The score that `scoring` names."""
        check_is_fitted(self)
        scoring = self._checked().scoring
        if scoring in (None, "accuracy"):
            return self._measure(X, y, sample_weight, offset)
        return score_by(scoring, self, X, y, sample_weight, offset)
