"""Ridge, lasso and elastic net with the penalty chosen by cross-validation."""

from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer

from jaxlin.backend import Array
from jaxlin.devices import to_host
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.folds import CrossValidated, weighting
from jaxlin.estimators.least_squares import ElasticNet, Ridge
from jaxlin.estimators.parameters import (
    BOOL,
    NO_EFFECT,
    NONE,
    POSITIVE,
    SHARE,
    array_of,
    estimator,
    integer,
    number,
    one_of,
)
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Training
from jaxlin.problem.data import Data
from jaxlin.runtime import leave_one_out
from jaxlin.runtime.fit import fit_all


class _Echo(RegressorMixin, BaseEstimator):
    """Hands ready-made predictions to a scorer."""

    def predict(self, predictions: Array) -> Array:
        return predictions


@estimator
class RidgeCV(Regressor, CrossValidated, Penalised):
    """`Ridge`, which minimises Σ s·(y − x·w − b)² + alpha·‖w‖², with alpha chosen.

    With `cv=None` that is by exact leave-one-out, for about the cost of two fits.

    Attributes
    ----------
    alpha_, best_score_
        The chosen alpha and its score: by default minus the mean squared leave-one-out
        error, or the mean R² of the folds.
    alphas_, scores_
        The candidates and their scores, shaped (folds, alphas); leave-one-out has one row.
    cv_results_
        With `store_cv_results`: each row's squared leave-one-out error, or its prediction
        if there is a scorer.
    """

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    scoring: Any = None
    alpha_per_target: bool = False
    store_cv_results: bool = False
    store_cv_values: bool = False
    normalize: bool = False
    gcv_mode: str | None = None

    _several_targets = True
    _iterates = False
    _parameters = {
        "alphas": (number() | array_of(number())).means("The candidates."),
        "cv": CrossValidated._table["cv"].rule.means(
            "The folds, or None for leave-one-out."
        ),
        "alpha_per_target": BOOL.means("Choose for each target by itself."),
        "store_cv_results": BOOL.means("Keep `cv_results_`."),
        "store_cv_values": BOOL.means("The older name for that; keeps `cv_values_`."),
        "gcv_mode": (NONE | one_of("auto", "svd", "eigen")).means(NO_EFFECT),
    }

    def _select(self, training: Training) -> None:
        self.alphas_ = np.atleast_1d(np.asarray(self.alphas, float))
        model = self._plain(Ridge)
        if self.cv is None:
            self._leave_one_out(training, model)
        else:
            for name in ("alpha_per_target", "store_cv_results", "store_cv_values"):
                if getattr(self, name):
                    raise ValueError(f"cv!=None and {name}=True are incompatible.")
            candidates = [model._copy(alpha=alpha) for alpha in self.alphas_]
            scorer = check_scoring(model, self.scoring)
            folds = self._folds(training, model)
            self.scores_ = self._try(training, folds, candidates, scorer).scores
            best = self._choose(self.scores_, self.alphas_)
            self.alpha_, self.best_score_ = (
                self.alphas_[best],
                self.scores_[:, best].mean(),
            )
        self._adopt(training, model._copy(alpha=self.alpha_))

    def _leave_one_out(self, training: Training, model: Ridge) -> None:
        data, alphas = training.data, self.alphas_
        if self.bounds is not None or not alphas.all():
            raise ValueError(
                "Leave-one-out needs alphas that must be > 0.0, and no bounds. Give cv "
                "a number of folds instead."
            )
        if np.count_nonzero(to_host(data.shares)) < 2:
            raise ValueError("Leave-one-out needs two rows, but got 1 sample.")
        factor = np.asarray(model._terms(data, 0.0, 1.0).l2, float)
        misses = leave_one_out.residuals(data, factor, alphas / data.total)
        misses, y, weight = map(data.unpadded, (misses, data.y, data.weight))
        if self.scoring is None:
            results = np.square(misses, out=misses)
            results = (
                results if weight is None else np.multiply(results, weight, out=results)
            )
        elif self.rule == "one_se":
            raise ValueError(
                "With a scorer, rule='one_se' needs folds. Give cv a number."
            )
        else:
            results = y - misses
        separately = self.alpha_per_target and len(y) > 1
        groups = [[k] for k in range(len(y))] if separately else [slice(None)]
        scores = [self._scores(results[:, group], y[group], weight) for group in groups]
        best = np.array([self._choose(each, alphas) for each in scores])
        means = np.array([each.mean(axis=0) for each in scores])
        self.scores_ = means.mean(axis=0, keepdims=True)
        self.alpha_, self.best_score_ = alphas[best], means[np.arange(len(best)), best]
        if not separately:
            self.alpha_, self.best_score_ = self.alpha_[0], self.best_score_[0]
        stored = results.T if training.y.ndim == 2 else results[:, 0].T
        for name in ("cv_results", "cv_values"):
            self.__dict__.pop(f"{name}_", None)
            if getattr(self, f"store_{name}"):
                setattr(self, f"{name}_", stored)

    def _scores(self, results: Array, y: Array, weight: Array) -> Array:
        """Shaped (rows, alphas) where the rule needs each row's, else (1, alphas)."""
        if self.scoring is None:
            return -(
                results.mean(axis=1).T
                if self.rule == "one_se"
                else results.mean(axis=(1, 2))[None]
            )
        scorer = get_scorer(self.scoring)
        weighted = weighting(scorer, weight)
        truth = y.T.squeeze()
        scores = [scorer(_Echo(), p.T.squeeze(), truth, **weighted) for p in results]
        return np.array([scores])


@estimator
class ElasticNetCV(Regressor, CrossValidated, Penalised):
    """`ElasticNet` with alpha and ρ chosen for the least mean squared error.

    That minimises Σ s·(y − x·w − b)² / (2·Σs) + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    Attributes
    ----------
    alpha_, l1_ratio_
        The chosen values.
    alphas_, mse_path_
        The candidates, from large to small, and each one's error on each fold.
    """

    _: KW_ONLY
    l1_ratio: Any = 0.5
    alphas: Any = 100
    n_alphas: int | None = None
    eps: float = 1e-3
    positive: bool = False
    normalize: bool = False
    precompute: Any = "auto"
    selection: str = "cyclic"
    random_state: Any = None
    copy_X: bool = True
    n_jobs: int | None = None

    _iterates = False
    _parameters = {
        "l1_ratio": (SHARE | array_of(SHARE)).means(
            "The L1 share of the penalty, or candidates."
        ),
        "alphas": (NONE | integer() | array_of(number())).means(
            "The candidates, or how many to space evenly in their logarithm."
        ),
        "n_alphas": (NONE | integer()).means("The older way to say how many."),
        "eps": POSITIVE.means(
            "The smallest candidate, as a share of one that gives all zeros."
        ),
    }

    def _grid(self, data: Data, model: ElasticNet, ratios: Array) -> Array:
        """The candidate alphas, one row for each ratio."""
        if not (self.alphas is None or isinstance(self.alphas, Integral)):
            return np.tile(
                np.sort(np.asarray(self.alphas, float))[::-1], (len(ratios), 1)
            )
        if not ratios.all():
            raise ValueError(
                "Automatic alpha grid generation is not supported for l1_ratio=0. "
                "Give the alphas."
            )
        count, least = self.n_alphas or self.alphas or 100, np.finfo(float).resolution
        top = _largest_alphas(data, model, ratios)
        if top.min() <= least * 1e-100:
            return np.full((len(ratios), count), least)
        return np.geomspace(top, top * self.eps, count, axis=1)

    def _select(self, training: Training) -> None:
        ratios = np.atleast_1d(np.asarray(self.l1_ratio, float))
        model = self._plain(ElasticNet, l1_ratio=1.0)
        folds = self._folds(training, model)
        grid = self._grid(training.data, model, ratios)
        candidates = [
            model._copy(alpha=alpha, l1_ratio=ratio)
            for ratio, alphas in zip(ratios.tolist(), grid.tolist(), strict=True)
            for alpha in alphas
        ]
        scores = self._try(training, folds, candidates, None).scores
        strength = (grid * np.maximum(ratios, 1e-9)[:, None]).ravel()
        best = candidates[self._choose(scores, strength)]
        self.alpha_, self.l1_ratio_ = best.alpha, best.l1_ratio
        self.mse_path_ = np.squeeze(-scores.T.reshape(*grid.shape, -1))
        given = not (self.alphas is None or isinstance(self.alphas, Integral))
        self.alphas_ = grid[0] if given or len(grid) == 1 else grid
        self._adopt(training, best)


@estimator
class LassoCV(ElasticNetCV):
    """`Lasso` with alpha chosen for the least mean squared error.

    That minimises Σ s·(y − x·w − b)² / (2·Σs) + alpha·‖w‖₁.

    Attributes
    ----------
    alpha_
        The chosen value.
    alphas_, mse_path_
        The candidates, from large to small, and each one's error on each fold.
    """

    l1_ratio: Any = field(default=1.0, init=False)


def _largest_alphas(data: Data, lasso: ElasticNet, ratios: Array) -> Array:
    """For each L1 share, the alpha above which the fit no longer changes.

    Each penalised coefficient then rests at the allowed value that is nearest to zero.
    """
    task = lasso._tasks(data)[0]
    p, design, terms = data.matrix.shape[1], data.design, task.penalty
    l1 = np.broadcast_to(0.0 if terms.l1 is None else terms.l1, p)
    lower = -np.inf if terms.lower is None else terms.lower
    upper = np.inf if terms.upper is None else terms.upper
    rest = np.where(l1 > 0, np.clip(0.0, lower, upper), 0)
    theta = design.unknowns(np.zeros(p), np.float64(0), data.shift)
    if rest.any() or not l1.all():
        held = terms.replace(l1=np.where((l1 > 0) & (rest == 0), 1e100, 0))
        if rest.any():
            low, high = (np.where(rest, rest, side) for side in (lower, upper))
            held = held.replace(lower=low, upper=high)
        fit = fit_all(data, [task._replace(penalty=held)])[0]
        theta = design.unknowns(fit.coef, fit.intercept - data.level[0], data.shift)
    if data.sums.by_gram:
        pull = data.moments.cross[0] - theta @ data.moments.gram
    else:
        data.squares()
        pull = design.tdot(
            (data.response[0] - data.level[0] - design.dot(theta)) * data.shares
        )
    moves = (l1 > 0) & np.where(pull[:p] > 0, rest < upper, rest > lower)
    l2 = lasso._terms(data, 0.0, 1.0).l2 * abs(rest)
    resistance = np.outer(ratios, l1[moves]) + np.outer(1 - ratios, l2[moves])
    return np.max(abs(pull[:p][moves]) / resistance, axis=1, initial=0)
