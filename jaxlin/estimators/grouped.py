"""Least squares that keeps or drops whole groups of coefficients."""

from dataclasses import KW_ONLY, field
from typing import Any

from jaxlin.backend import Array
from jaxlin.estimators.general import Composed
from jaxlin.estimators.parameters import Rule, estimator
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.training import Targets, Training
from jaxlin.losses import Squared
from jaxlin.problem.data import Data
from jaxlin.problem.group_norm import GroupNorm
from jaxlin.problem.task import Fit, Task

_LABELS = Rule(
    lambda groups: groups is None or hasattr(groups, "__len__"),
    "a label for each column, a dict of labels by name, or None",
)


@estimator
class GroupLasso(Regressor, Composed):
    """Minimises Σ s·(y − x·w − b)² / (2·Σs) + alpha·Σ √(size of g)·‖w_g‖.

    With several targets, a group holds its features' coefficients for all of them.
    """

    alpha: float = 1.0
    groups: Any = None

    _parameters = {
        "groups": _LABELS.means(
            "Columns with equal labels, of any type, form a group. A column without one "
            "is its own group, with all its levels if it is categorical."
        )
    }
    _several_targets = True
    _iterates = False

    def _tasks(self, data: Data) -> list[Task]:
        codes = self._group_codes(self.groups, data.matrix.shape[1])
        terms = GroupNorm(alpha=self.alpha, group=codes)
        return self._composed(data, Squared(), terms, True)


@estimator
class MultiTaskElasticNet(Regressor, Composed):
    """Minimises Σ s·‖y − x·W − b‖² / (2·Σs) + alpha·(ρ·Σ‖W_j‖ + ½·(1 − ρ)·‖W‖²).

    W_j holds feature j's coefficients for all the targets, and ρ is `l1_ratio`.

    Attributes
    ----------
    dual_gap_
        A bound on the objective's distance from its minimum.
    eps_
        `tol` times the targets' weighted sum of squares, as in scikit-learn.
    """

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    normalize: bool = False
    selection: str = "cyclic"
    random_state: Any = None
    copy_X: bool = True

    _several_targets = True
    _iterates = False

    def _read_targets(self, y: Any, n_rows: int, weight: Array, dtype: Any) -> Targets:
        targets = super()._read_targets(y, n_rows, weight, dtype)
        if targets.y.ndim == 1:
            single = "Lasso" if "Lasso" in type(self).__name__ else "ElasticNet"
            raise ValueError(f"For mono-task outputs, use {single}: y has one axis.")
        return targets

    def _tasks(self, data: Data) -> list[Task]:
        terms = self._mixed(data, self.alpha, self.l1_ratio)
        if terms.l1 is None:  # nothing joins the targets
            return [self._task(Squared(), terms, k) for k in range(len(data.y))]
        rough, l2 = self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
        return self._composed(data, Squared(), GroupNorm(l2, alpha=rough), True)

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        data = training.data
        self.coef_ = self.coef_.reshape(len(data.y), -1)
        for name in ("dual_gap_", "eps_"):
            self.__dict__.pop(name, None)
        if not data.traced:
            self.dual_gap_ = sum(fit.gap for fit in fits)
            self.eps_ = float(self.tol * data.total * data.variance.sum())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags


@estimator
class MultiTaskLasso(MultiTaskElasticNet):
    """Minimises Σ s·‖y − x·W − b‖² / (2·Σs) + alpha·Σ‖W_j‖.

    W_j holds feature j's coefficients for all the targets.
    """

    l1_ratio: float = field(default=1.0, init=False)
