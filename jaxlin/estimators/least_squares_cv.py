"""Ridge, lasso and elastic net with the penalty chosen by cross-validation."""

from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from jaxlin.backend import Array
from jaxlin.design import EVERY
from jaxlin.devices import to_host
from jaxlin.estimators import scoring as scores
from jaxlin.estimators.base import LinearModel, Penalised
from jaxlin.estimators.folds import CrossValidated
from jaxlin.estimators.inputs import traced_error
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
from jaxlin.estimators.strength import descending, largest
from jaxlin.estimators.training import Training
from jaxlin.estimators.validation import Curve, Validation
from jaxlin.problem.data import Data
from jaxlin.progress import progress
from jaxlin.runtime import leave_one_out
from jaxlin.runtime.fit import fitting


@estimator
class _RidgeSearch(CrossValidated, Penalised):
    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    scoring: Any = None
    store_cv_results: bool = False
    store_cv_values: bool = False
    normalize: bool = False

    _kind: ClassVar[type[LinearModel]]
    _iterates = False
    _parameters = {
        "alphas": (number() | array_of(number())).means("The candidates."),
        "cv": CrossValidated._table["cv"].rule.means(
            "The folds, or None for leave-one-out."
        ),
        "store_cv_results": BOOL.means("Keep `cv_results_`."),
        "store_cv_values": BOOL.means("The older name for that; keeps `cv_values_`."),
    }

    def _select(self, training: Training) -> None:
        self.alphas_ = np.atleast_1d(np.asarray(self.alphas, float))
        model = self._plain(self._kind)
        for name in "cv_results_", "cv_values_", "n_nonzero_", "_errors":
            vars(self).pop(name, None)  # of an earlier fit
        if self.cv is None:
            self._leave_one_out(training, model)
        else:
            for name in ("alpha_per_target", "store_cv_results", "store_cv_values"):
                if vars(self).get(name):
                    raise ValueError(f"cv!=None and {name}=True are incompatible.")
            candidates = [model._copy(alpha=alpha) for alpha in self.alphas_]
            folds = Validation(training, model, self.cv)
            trials = folds.run(self, candidates, self.scoring)
            self.scores_, best = trials.scores, self._choose(trials, self.alphas_)
            self.alpha_ = self.alphas_[best]
            self.best_score_ = Curve.of(self.scores_).mean[best]
        self._adopt(training, model._copy(alpha=self.alpha_))

    def _misses(self, data: Data, model: Any) -> Array:
        """Each row's residual in a fit without it, shaped (alphas, targets, rows)."""
        if self.bounds is not None or not self.alphas_.all():
            raise ValueError(
                "Leave-one-out needs alphas that must be > 0.0, and no bounds. Give cv "
                "a number of folds instead."
            )
        if np.count_nonzero(to_host(data.shares)) < 2:
            raise ValueError("Leave-one-out needs two rows, but got 1 sample.")
        terms = model._terms(data, 0.0, 1.0)
        factor = np.asarray(terms.l2, float)
        if terms.upper is not None:  # an infinite factor leaves those features out
            (kept,) = terms.upper.nonzero()
            if not len(kept):
                raise ValueError(
                    "penalty_factor leaves no feature to choose alpha for."
                )
            data = data.replace(matrix=data.matrix.columns(kept), row_spaces={})
            factor = factor[kept]
        return leave_one_out.residuals(data, factor, self.alphas_ / data.total)

    def _leave_one_out(self, training: Training, model: Any) -> None:
        data, alphas = training.data, self.alphas_
        if self.scoring is not None and self.rule == "one_se":
            raise ValueError(
                "With a scorer, rule='one_se' needs folds. Give cv a number."
            )
        rows = self._misses(data, model), data.y, data.weight
        results, y, weight = map(data.unpadded, rows)
        if self.scoring is None:
            np.square(results, out=results)
            if weight is not None:
                results *= weight
        else:
            np.subtract(y, results, out=results)
        separately = vars(self).get("alpha_per_target") and len(y) > 1
        groups = [slice(k, k + 1) for k in range(len(y))] if separately else [EVERY]
        curves = [
            self._curve(training, model, results[:, own], y[own], weight)
            for own in groups
        ]
        best = np.array([curve.choose(self.rule, alphas) for curve in curves])
        means = np.array([curve.mean for curve in curves])
        self.scores_ = means.mean(axis=0, keepdims=True)
        self.alpha_, self.best_score_ = alphas[best], means[np.arange(len(best)), best]
        if not separately:
            self.alpha_, self.best_score_ = self.alpha_[0], self.best_score_[0]
            self._errors = curves[0].error
        flat = training.y.ndim == 1 and not is_classifier(self)
        for name in ("cv_results", "cv_values"):
            if getattr(self, f"store_{name}"):
                setattr(self, f"{name}_", results[:, 0].T if flat else results.T)

    def _curve(
        self, training: Training, model: Any, results: Array, y: Array, weight: Array
    ) -> Curve:
        """Without a scorer, each row counts as a fold."""
        if self.scoring is None:
            each = results[:, 0] if len(y) == 1 else results.mean(axis=1)
            mean, n = each.mean(axis=1), each.shape[1]
            variance = np.maximum(np.vecdot(each, each) / n - mean**2, 0)
            return Curve(-mean, np.sqrt(variance / (n - 1)))
        truth = y.T if len(y) > 1 else y[0]
        if is_classifier(self):
            truth = training.data.unpadded(training.y.T).T
        echo = scores.echoing(model)
        pairs = ((echo, z.T if len(z) > 1 else z[0]) for z in results)
        scorer = scores.scorer_for(self.scoring, model)
        return Curve.of(scores.score_each(scorer, pairs, truth, weight)[None])


@estimator
class RidgeCV(Regressor, _RidgeSearch):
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

    _: KW_ONLY
    alpha_per_target: bool = False
    gcv_mode: str | None = None

    _kind = Ridge
    _several_targets = True
    _parameters = {
        "alpha_per_target": BOOL.means("Choose for each target by itself."),
        "gcv_mode": (NONE | one_of("auto", "svd", "eigen")).means(NO_EFFECT),
    }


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

    _kind: ClassVar[type[LinearModel]] = ElasticNet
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

    def _select(self, training: Training) -> None:
        ratios = np.atleast_1d(np.asarray(self.l1_ratio, float))
        model = self._plain(self._kind, l1_ratio=1.0)
        folds = Validation(training, model, self.cv)
        lines = [model._copy(l1_ratio=ratio) for ratio in ratios.tolist()]
        grid = np.array([self._grid(training, line) for line in lines])
        candidates = [
            line._copy(alpha=alpha)
            for line, alphas in zip(lines, grid.tolist(), strict=True)
            for alpha in alphas
        ]
        trials = folds.run(self, candidates, "neg_mean_squared_error")
        best = candidates[self._choose(trials, l1_strengths(grid, ratios))]
        self.alpha_, self.l1_ratio_ = best.alpha, best.l1_ratio
        self.mse_path_ = np.squeeze(-trials.scores.T.reshape(*grid.shape, -1))
        self.alphas_ = grid if self._is_automatic() and len(grid) > 1 else grid[0]
        self._adopt(training, best)

    def _path(self, X: Any, y: Any, weight: Any) -> list[Any]:
        """Each candidate of one L1 share, fitted to all the rows."""
        if self._is_traced(X, y, weight):
            raise traced_error("enet_path", "There, use jaxlin.path.")
        with self._drafting() as draft:
            training = draft._read(X, y, weight, None)
            model = draft._plain(self._kind)._checked()
            with fitting(training.data):
                alphas = draft._grid(training, model).tolist()
            models = [model._copy(alpha=alpha) for alpha in alphas]
            with progress(self.verbose, "path", len(models)) as tick:
                model._fit_models(training, models, tick)
        return models

    def _is_automatic(self) -> bool:
        return self.alphas is None or isinstance(self.alphas, Integral)

    def _grid(self, training: Training, model: Any) -> Array:
        """The candidate alphas for a model's L1 share."""
        if not self._is_automatic():
            return np.sort(np.asarray(self.alphas, float))[::-1]
        if not model.l1_ratio:
            raise ValueError(
                "Automatic alpha grid generation is not supported for l1_ratio=0. "
                "Give the alphas."
            )
        count = self.n_alphas or self.alphas or 100
        return descending(largest(training, model), self.eps, count)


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


def l1_strengths(alphas: Array, ratios: Array) -> Array:
    """The order of an elastic net's candidates, for the one-standard-error rule."""
    return (alphas * np.maximum(ratios, 1e-9)[:, None]).ravel()
