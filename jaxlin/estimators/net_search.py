"""Elastic nets, of one target or several, along a grid of strengths."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from jaxlin.backend import Array
from jaxlin.estimators.base import LinearModel, Penalised
from jaxlin.estimators.folds import CrossValidated
from jaxlin.estimators.inputs import traced_error
from jaxlin.estimators.parameters import (
    NONE,
    POSITIVE,
    SHARE,
    array_of,
    estimator,
    integer,
    number,
)
from jaxlin.estimators.regressor import Regressor
from jaxlin.estimators.strength import descending, largest
from jaxlin.estimators.training import Training
from jaxlin.estimators.validation import Validation
from jaxlin.progress import progress
from jaxlin.runtime.fit import fitting


@estimator
class NetSearch(Regressor, CrossValidated, Penalised):
    """Chooses alpha and the L1 share of a `_kind` for the least mean squared error."""

    _: KW_ONLY
    l1_ratio: Any = 0.5
    alphas: Any = 100
    n_alphas: int | None = None
    eps: float = 1e-3
    normalize: bool = False
    selection: str = "cyclic"
    random_state: Any = None
    copy_X: bool = True
    n_jobs: int | None = None

    _kind: ClassVar[type[LinearModel]]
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
            model = draft._plain(self._kind)._checked()  # it takes only one share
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


def l1_strengths(alphas: Array, ratios: Array) -> Array:
    """The order of an elastic net's candidates, for the one-standard-error rule."""
    return (alphas * np.maximum(ratios, 1e-9)[:, None]).ravel()
