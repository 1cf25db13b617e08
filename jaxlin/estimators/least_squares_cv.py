"""Ridge, lasso and elastic net with the penalty chosen by cross-validation."""

from dataclasses import KW_ONLY, field
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from jaxlin.backend import Array
from jaxlin.design import EVERY
from jaxlin.devices import to_host
from jaxlin.estimators import scoring as scores
from jaxlin.estimators.base import LinearModel, Penalised
from jaxlin.estimators.folds import CrossValidated
from jaxlin.estimators.grouped import MultiTaskElasticNet
from jaxlin.estimators.least_squares import (
    ElasticNet,
    Ridge,
    RidgeClassifier,
    SignedClassifier,
)
from jaxlin.estimators.net_search import NetSearch
from jaxlin.estimators.parameters import (
    BOOL,
    NO_EFFECT,
    NONE,
    array_of,
    estimator,
    number,
    one_of,
)
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Targets, Training
from jaxlin.estimators.validation import Curve, Validation
from jaxlin.problem.data import Data
from jaxlin.runtime import leave_one_out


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
            self.__dict__.pop(name, None)  # of an earlier fit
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

    def _ridges(self, data: Data, model: Any) -> tuple[Data, Array, Array]:
        """The data, the factors on its features' penalties, and the strengths."""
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
        return data, factor, self.alphas_ / data.total

    def _leave_one_out(self, training: Training, model: Any) -> None:
        data, alphas = training.data, self.alphas_
        if self.scoring is not None and self.rule == "one_se":
            raise ValueError(
                "With a scorer, rule='one_se' needs folds. Give cv a number."
            )
        ridges = self._ridges(data, model)
        y, weight = data.unpadded(data.y), data.unpadded(data.weight)
        stores = self.store_cv_results or self.store_cv_values
        if self.scoring is not None:
            results = y - data.unpadded(leave_one_out.residuals(*ridges))
        elif stores or self.rule == "one_se":
            results = data.unpadded(leave_one_out.residuals(*ridges))
            np.square(results, out=results)
            results *= 1 if weight is None else weight
        else:
            results = leave_one_out.mean_squares(*ridges)
        separately = vars(self).get("alpha_per_target") and len(y) > 1
        if self.scoring is None:  # each row counts as a fold
            pooled = len(y) > 1 and not separately
            mean, error = Curve.of(
                (results.mean(1, keepdims=True) if pooled else results).T
            )
            curve = Curve(-mean, error)
        else:
            truth = data.unpadded(training.y.T).T if is_classifier(self) else y.T
            own = range(len(y)) if separately or len(y) == 1 else [EVERY]
            scorer, echo = scores.scorer_for(self.scoring, model), scores.echoing(model)
            found = [
                scores.score_each(
                    scorer,
                    ((echo, z[k].T) for z in results),
                    truth if truth.ndim == 1 else truth[:, k],
                    weight,
                )
                for k in own
            ]
            curve = Curve.of(np.array([found]))
        best = curve.choose(self.rule, alphas)
        self.scores_ = curve.mean.mean(axis=0, keepdims=True)
        self.alpha_, self.best_score_ = alphas[best], curve.mean[range(len(best)), best]
        if not separately:
            self.alpha_, self.best_score_ = self.alpha_[0], self.best_score_[0]
            self._errors = curve.error[0]
        flat = training.y.ndim == 1 and not is_classifier(self)
        for name in ("cv_results", "cv_values"):
            if getattr(self, f"store_{name}"):
                setattr(self, f"{name}_", results[:, 0].T if flat else results.T)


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
class RidgeClassifierCV(_RidgeSearch, SignedClassifier):  # type: ignore[misc]
    """`RidgeClassifier` with alpha chosen, as `RidgeCV` does on the targets of ±1.

    Attributes
    ----------
    alpha_, best_score_
        The chosen alpha and its score: by default minus the mean squared leave-one-out
        error, or the mean accuracy of the folds.
    alphas_, scores_, cv_results_
        As in `RidgeCV`. The last is shaped (rows, targets, alphas).
    """

    _: KW_ONLY
    class_weight: Any = None

    _kind = RidgeClassifier


@estimator
class ElasticNetCV(NetSearch):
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
    positive: bool = False
    precompute: Any = "auto"

    _kind = ElasticNet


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


@estimator
class MultiTaskElasticNetCV(NetSearch):
    """`MultiTaskElasticNet` with alpha and ρ chosen for the least mean squared error.

    That minimises Σ s·‖y − x·W − b‖² / (2·Σs) + alpha·(ρ·Σ‖W_j‖ + ½·(1 − ρ)·‖W‖²).
    The attributes are those of `ElasticNetCV`.
    """

    _: KW_ONLY
    bounds: Any = field(default=None, init=False)

    _kind = MultiTaskElasticNet
    _several_targets = True

    def _read_targets(self, y: Any, n_rows: int, weight: Array, dtype: Any) -> Targets:
        targets = super()._read_targets(y, n_rows, weight, dtype)
        if targets.y.ndim == 1:
            single = "Lasso" if "Lasso" in type(self).__name__ else "ElasticNet"
            raise ValueError(f"For mono-task outputs, use {single}CV: y has one axis.")
        return targets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags


@estimator
class MultiTaskLassoCV(MultiTaskElasticNetCV):
    """`MultiTaskLasso` with alpha chosen for the least mean squared error.

    That minimises Σ s·‖y − x·W − b‖² / (2·Σs) + alpha·Σ‖W_j‖. The attributes are those
    of `LassoCV`.
    """

    l1_ratio: Any = field(default=1.0, init=False)
