"""`SweepCV`: cross-validation of any estimator over its numeric parameters."""

import copy
import itertools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.folds import routing_groups
from jaxlin.estimators.inputs import traced_error, unmasked
from jaxlin.estimators.parameters import (
    NONE,
    Parameter,
    check_parameters,
    estimator,
    instance,
    integer,
)
from jaxlin.estimators.scoring import score_by
from jaxlin.estimators.strength import automatic, require_ours, strength_name, strengths
from jaxlin.estimators.sweep import check_axes, read_axis
from jaxlin.estimators.training import Training
from jaxlin.estimators.validation import Curve, Validation
from jaxlin.runtime.fit import fitting


def _offers(method: str) -> Callable[[Any], Any]:
    return available_if(lambda search: hasattr(search.estimator, method))


def _of_best(name: str) -> property:
    return property(lambda search: getattr(search._best(), name))


@estimator
class SweepCV(MetaEstimatorMixin, BaseEstimator):
    """Chooses an estimator's parameters by cross-validation, then fits all the rows.

    The scores are those of separate fits to each fold, but the fits share their passes
    over X and their warm starts.

    Attributes
    ----------
    params_ : list of dict
        The candidates, in `itertools.product` order.
    scores_, n_nonzero_
        Each one's score and number of features in use, shaped (folds, candidates).
    best_index_, best_params_, best_score_
        The place, the values and the mean score of the one that `rule` chose.
    best_estimator_
        It, fitted to all the rows. `coef_`, `intercept_` and `classes_` are its own.
    """

    estimator: Any
    grid: Any = None
    _: KW_ONLY
    n_alphas: int = 100
    cv: Any = 5
    scoring: Any = None
    rule: str = "best"

    _table: ClassVar[dict[str, Parameter]]
    _parameters = {
        "estimator": instance(LinearModel, "a jaxlin estimator").means(
            "The model to tune."
        ),
        "grid": (NONE | instance(Mapping, "a dict of lists")).means(
            "The values of some numeric parameters. None, also as the values of `alpha` "
            "or `C`, runs down from `alpha_max`, or spans the strengths that matter if "
            "the penalty has none."
        ),
        "n_alphas": integer().means("How many strengths an automatic grid has."),
    }
    __metadata_request__fit = {"groups": UNUSED}  # the splitter asks for them

    coef_, intercept_ = _of_best("coef_"), _of_best("intercept_")
    classes_, n_iter_ = _of_best("classes_"), _of_best("n_iter_")
    coef_names_, categories_ = _of_best("coef_names_"), _of_best("categories_")
    n_features_in_ = _of_best("n_features_in_")
    feature_names_in_ = _of_best("feature_names_in_")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> Self:
        """`groups` goes to the splitter. If this raises, the model stays as it was."""
        require_ours(self.estimator, "SweepCV")
        settings = copy.copy(self)
        check_parameters(
            settings, [name for name in self._table if name != "estimator"]
        )
        if self.estimator._is_traced(X, y, sample_weight, offset, self.grid):
            raise traced_error("SweepCV", "There, use jaxlin.sweep and its score.")
        with clone(self.estimator)._drafting() as model:
            axes = settings._axes(model)
            vars(model).update({name: v[0] for name, v in axes.items() if v})
            training = model._read(X, y, sample_weight, offset)
            training = training._replace(groups=unmasked(groups, "groups"))
            with fitting(training.data):
                folds = Validation(training, model, settings.cv, X)
                params = settings._points(training, model, axes)
                candidates = [model._copy(**point) for point in params]
                trials = folds.run(model, candidates, settings.scoring)
            curve = Curve.of(trials.scores)
            index = int(curve.choose(settings.rule, strengths(params)))
            best = candidates[index]
            best._fit_models(training, [best], lambda: None)
        self.params_, self.best_index_, self.best_params_ = params, index, params[index]
        self.scores_, self.n_nonzero_ = trials.scores, trials.n_nonzero
        self.best_score_, self.best_estimator_ = float(curve.mean[index]), best
        return self

    def _axes(self, model: Any) -> dict[str, Any]:
        """Each parameter's values; None for a strength that is left to the data."""
        grid = {strength_name(model): None} if self.grid is None else self.grid
        if not grid:
            raise ValueError("grid needs at least one parameter, such as alpha.")
        if self.rule == "one_se" and not {"alpha", "C"} & set(grid):
            raise ValueError("rule='one_se' needs alpha or C in the grid.")
        free = {"alpha", "C"} & set(model._table)
        given = {
            name: read_axis(model, name, values)
            for name, values in grid.items()
            if values is not None or name not in free
        }
        check_axes(model, given)
        return {name: given.get(name) for name in grid}

    def _points(
        self, training: Training, model: Any, axes: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """An automatic strength has its own values for each setting of the rest."""
        given = {name: values for name, values in axes.items() if values}
        combinations = itertools.product(*given.values())
        points = [dict(zip(given, values, strict=True)) for values in combinations]
        for name in axes.keys() - given.keys():
            wider = []
            for point in points:
                alphas = automatic(training, model._copy(**point), self.n_alphas)
                values = alphas if name == "alpha" else 1 / alphas
                wider += [point | {name: value} for value in values.tolist()]
            points = wider
        return points

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The predictions of `best_estimator_`."""
        return self._best().predict(X, offset)

    @_offers("predict_proba")
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Each class's probability, in the order of `classes_`."""
        return self._best().predict_proba(X, offset)

    @_offers("predict_log_proba")
    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X, offset)

    @_offers("decision_function")
    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """A score for each class; with two classes, only the second one's."""
        return self._best().decision_function(X, offset)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """The score that `scoring` names, or else the estimator's own."""
        if self.scoring is None:
            return self._best().score(X, y, sample_weight, offset)
        return score_by(self.scoring, self._best(), X, y, sample_weight, offset)

    def to_sklearn(self) -> Any:
        """`best_estimator_` as a fitted scikit-learn estimator."""
        return self._best().to_sklearn()

    def get_metadata_routing(self) -> MetadataRouter:
        """With metadata routing enabled, `groups` reaches a splitter that needs it."""
        return routing_groups(self)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)
