"""The linear model inside a pipeline or a search, and the steps that lead to it."""

import re
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxlin.estimators.columns import Column


class Steps(NamedTuple):
    transformers: list[Any]
    model: Any

    @classmethod
    def of(cls, model: Any) -> "Steps":
        transformers = []
        while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
            if isinstance(model, Pipeline):
                *before, model = (step for _, step in model.steps)
                transformers += [s for s in before if s not in (None, "passthrough")]
            else:
                model = model.best_estimator_
        if hasattr(model, "fit"):
            check_is_fitted(model)
        return cls(transformers, model)

    def transform(self, X: Any) -> Any:
        for step in self.transformers:
            X = step.transform(X)
        return X

    def columns(self, count: int, given: Any = None) -> list[Column]:
        """Those that the model's `count` coefficients belong to.

        `given` names the columns of X, or else those that reach the model.
        """
        if isinstance(given, str):
            raise ValueError(f"feature_names must be a list of names, not {given!r}.")
        model = self.model
        names = self._carried(None if given is None else list(given))
        if not hasattr(model, "_columns"):
            known = getattr(model, "feature_names_in_", [f"x{j}" for j in range(count)])
            names = known if names is None else names
            columns = [
                Column(str(n), slice(j, j + 1), None) for j, n in enumerate(names)
            ]
        else:
            count = len(model._columns())
            if names is not None and len(names) == count:
                return [
                    column._replace(name=str(name))
                    for column, name in zip(model._columns(), names, strict=True)
                ]
            columns = model._columns(names)
        if len(columns) != count:
            raise ValueError(
                f"There are {len(names)} feature_names for {count} features."
            )
        return columns

    def _carried(self, given: Any) -> Any:
        """The names after the transformers, as far as those can tell."""
        names = None
        try:
            for step in self.transformers:
                names = step.get_feature_names_out(names)
        except AttributeError, ValueError:
            return given
        if names is None or given is None:
            return given if names is None else names
        # A transformer takes only the names that it was fitted with.
        first = self.transformers[0]
        own = [f"x{j}" for j in range(getattr(first, "n_features_in_", 0))]
        own = list(getattr(first, "feature_names_in_", own))
        if len(own) != len(given):
            return given
        new = dict(zip(own, map(str, given), strict=True))
        words = "|".join(map(re.escape, sorted(own, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![^\W_])({words})(?![^\W_])")
        if not any(map(pattern.search, names)):
            return given
        return [pattern.sub(lambda word: new[word[0]], name) for name in names]
