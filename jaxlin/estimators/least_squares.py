"""Estimators with the squared loss."""

from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.multiclass import is_multilabel

from jaxlin.backend import Array, is_tracer
from jaxlin.estimators import inputs
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.classifier import Classifier
from jaxlin.estimators.parameters import array_of, estimator, number
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Targets, Training
from jaxlin.losses import Squared
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task


def _for_all(task: Task, data: Data) -> list[Task]:
    """The same task for each target. Many go as one, which spares a loop over them."""
    count = len(data.y)
    if count > 16 and not data.traced:
        return [task._replace(target=range(count))]
    return [task, *(task._replace(target=k) for k in range(1, count))]


@estimator
class LinearRegression(Regressor):
    """Ordinary least squares: minimises Σ s·(y − x·w − b)².

    If several w do that, it is the one of least norm.

    Attributes
    ----------
    rank_, singular_
        The rank and singular values of the centred X. The rank does not depend on the
        columns' units. Absent with bounds, and for large sparse X.
    """

    _: KW_ONLY
    positive: bool = False
    bounds: Any = None
    normalize: bool = False
    tol: float = 1e-4
    max_iter: int | None = None
    copy_X: bool = True
    n_jobs: int | None = None

    _several_targets = True
    _iterates = False

    def _tasks(self, data: Data) -> list[Task]:
        terms = self._terms(data, 0.0, 0.0)
        return _for_all(self._task(Squared(), terms, spectrum=True), data)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        if training.y.ndim == 2:
            self.coef_ = self.coef_.reshape(training.y.shape[1], -1)
        for name in ("rank_", "singular_"):
            self.__dict__.pop(name, None)
        if fits[0].spectrum is not None:
            self.rank_, singular = fits[0].spectrum
            self.singular_ = np.zeros(min(training.X.shape))
            self.singular_[: len(singular)] = singular[: len(self.singular_)]


@estimator
class _Ridge(Penalised):
    alpha: Any = 1.0
    _: KW_ONLY
    positive: bool = False
    normalize: bool = False
    solver: str = "auto"
    max_iter: int | None = None
    random_state: Any = None
    copy_X: bool = True

    _parameters = {
        "alpha": (number() | array_of(number())).means(
            "The strength of the penalty, or one for each target."
        )
    }

    def _tasks(self, data: Data) -> list[Task]:
        count = len(data.y)
        alphas = (
            self.alpha.ravel()
            if is_tracer(self.alpha)
            else np.ravel(self.alpha).tolist()
        )
        if len(alphas) not in (1, count):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {count}"
            )
        tasks = [
            self._task(Squared(), self._terms(data, 0.0, alpha / data.total), k)
            for k, alpha in enumerate(alphas)
        ]
        return tasks if len(tasks) == count else _for_all(tasks[0], data)


@estimator
class Ridge(Regressor, _Ridge):
    """Minimises Σ s·(y − x·w − b)² + alpha·‖w‖²."""

    _several_targets = True
    _iterates = False


class SignedClassifier(Classifier):
    """Fits a target of ±1 for each class, or for each of several labels."""

    class_weight: Any
    _iterates = False

    def _read_targets(self, y: Any, n_rows: int, weight: Array, dtype: Any) -> Targets:
        y = inputs.unmasked(y, "y")
        self._multilabel = len(getattr(y, "shape", ())) != 1 and (
            y.size > len(y) if is_tracer(y) else is_multilabel(y)
        )
        if not self._multilabel:
            return super()._read_targets(y, n_rows, weight, dtype)
        if self.class_weight is not None:
            raise ValueError(
                "class_weight does not apply to several labels for each row."
            )
        y = inputs.read_numbers(
            y.toarray() if sparse.issparse(y) else y, n_rows, "y", dtype
        )
        self.classes_ = np.arange(y.shape[1])
        return Targets(y, 2 * (y.T > 0).astype(dtype) - 1, weight, y.shape[1])

    def _encode(self, codes: Array, dtype: Any) -> Array:
        return 2 * super()._encode(codes, dtype) - 1

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        if len(self.coef_) == 1:
            self.coef_ = self.coef_[0]

    def _mean(self, z: Array) -> Array:
        return (
            (z > 0).astype(int) if vars(self).get("_multilabel") else super()._mean(z)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@estimator
class RidgeClassifier(SignedClassifier, _Ridge):
    """`Ridge` on targets of ±1, one for each class against the rest."""

    _: KW_ONLY
    class_weight: Any = None


@estimator
class ElasticNet(Regressor, Penalised):
    """Minimises Σ s·(y − x·w − b)² / (2·Σs) + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    ρ is `l1_ratio`.

    Attributes
    ----------
    dual_gap_
        A bound on the objective's distance from its minimum.
    """

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    positive: bool = False
    normalize: bool = False
    warm_start: bool = False
    precompute: Any = False
    selection: str = "cyclic"
    random_state: Any = None
    copy_X: bool = True

    _several_targets = True
    _iterates = False
    __metadata_request__fit = {"check_input": UNUSED}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        check_input: bool = True,
    ) -> Self:
        """Fit the model. `check_input` has no effect: the checks need no extra pass."""
        return super().fit(X, y, sample_weight, offset)

    def _tasks(self, data: Data) -> list[Task]:
        terms = self._mixed(data, self.alpha, self.l1_ratio)
        task, starts = (
            self._task(Squared(), terms),
            self._warm_starts(data, len(data.y)),
        )
        if starts[0] is None:
            return _for_all(task, data)
        return [task._replace(target=k, start=start) for k, start in enumerate(starts)]

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        count = len(training.data.y)
        self.__dict__.pop("dual_gap_", None)
        if not training.data.traced:
            gaps = [fit.gap for fit in fits]
            self.dual_gap_ = gaps[0] if count == 1 else np.ravel(gaps)
        if count > 1:
            self.n_iter_ = [fit.n_iter for fit in fits] * (count // len(fits))

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix."""
        return sparse.csr_matrix(np.atleast_2d(self.coef_))


@estimator
class Lasso(ElasticNet):
    """Minimises Σ s·(y − x·w − b)² / (2·Σs) + alpha·‖w‖₁."""

    l1_ratio: float = field(default=1.0, init=False)
