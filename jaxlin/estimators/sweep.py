"""`sweep`: every combination of some numeric parameters, in one call."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from jaxlin.backend import Array, namespace
from jaxlin.devices import full_precision, hand_back, to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.parameters import check_parameters
from jaxlin.progress import progress


class Sweep(Sequence[Any]):
    """The fits of a `sweep`. Index it for a fitted estimator.

    Attributes
    ----------
    params : list of dict
        The swept values of each fit.
    coef_, intercept_, optimality_, converged_
        The estimators' attributes, stacked.
    """

    def __init__(self, params: list[dict[str, Any]], models: list[Any]) -> None:
        self.params, self._models = params, models
        self.coef_ = np.array([model.coef_ for model in models])
        self.intercept_ = np.array([model.intercept_ for model in models])
        self.optimality_ = np.array([model.optimality_ for model in models])
        self.converged_ = np.array([model.converged_ for model in models])

    def __len__(self) -> int:
        return len(self._models)

    def __getitem__(self, index: Any) -> Any:
        return self._models[index]

    def __repr__(self) -> str:
        name, swept = type(self[0]).__name__, ", ".join(self.params[0])
        return f"Sweep({len(self)} fits of {name} over {swept})"

    def _predictions(self, X: Any, offset: Any) -> Iterator[Array]:
        """Each fit's predictions. A batch of fits shares one pass over X."""
        first = self[0]
        offset = first._later_offset(offset)
        X = inputs.read_features(first, X, reset=False)
        shape = first._linear_map()[1].shape
        outputs = int(np.prod(shape))
        offset = inputs.read_offset(to_host(offset), X.shape[0], outputs, float)
        size = max(1, 2**23 // (X.shape[0] * outputs))
        for start in range(0, len(self), size):
            models = self[start : start + size]
            coef, intercept = map(
                np.array, zip(*(m._linear_map() for m in models), strict=True)
            )
            with full_precision():
                z = first._linear(
                    X, None, coef.reshape(-1, coef.shape[-1]), intercept.ravel()
                )
                z = z.T.reshape(len(models), *shape, -1)
            for k, model in enumerate(models):  # an array on several hosts has no iter
                yield model._mean((z[k] if offset is None else z[k] + offset).T)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The predictions of every fit, stacked."""
        with full_precision():
            each = list(self._predictions(X, offset))
            return hand_back(namespace(*each).stack(each), X, axis=1)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Array:
        """The estimator's own score, for every fit."""
        if is_classifier(self[0]) and getattr(self[0], "scoring", None):
            # A scorer may need more than the predictions.
            return np.array([m.score(X, y, sample_weight, offset) for m in self])
        y, weight = self[0]._read_truth(y, sample_weight)
        pairs = zip(self, self._predictions(X, offset), strict=True)
        with full_precision():
            return np.array([model._score(y, to_host(z), weight) for model, z in pairs])


def sweep(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    **grids: Any,
) -> Sweep:
    """Fit `estimator` for every combination of `grids`, in `itertools.product` order.

    Each keyword names a numeric parameter and gives its values. The fits share the
    validation, the passes over X and their warm starts; X is never copied for them.
    """
    if not isinstance(estimator, LinearModel):
        raise ValueError(f"sweep needs a jaxlin estimator, not {estimator!r}.")
    if not grids:
        raise ValueError(
            "sweep needs at least one parameter to vary, such as alpha=[...]."
        )
    axes = [_axis(estimator, name, values) for name, values in grids.items()]
    params = [
        dict(zip(grids, point, strict=True)) for point in itertools.product(*axes)
    ]
    with clone(estimator).set_params(**params[0])._drafting() as template:
        for name, axis in zip(grids, axes, strict=True):
            for value in axis:
                check_parameters(template._copy(**{name: value}), [name])
        training = template._read(X, y, sample_weight, offset)
        models = [template._copy(**point) for point in params]
        with progress(template.verbose, "sweep", len(models)) as tick:
            template._fit_models(training, models, tick)
    return Sweep(params, models)


def _axis(estimator: LinearModel, name: str, values: Any) -> list[Any]:
    kind, table = type(estimator).__name__, estimator._table
    if name not in table or not table[name].rule.numeric:
        problem = "cannot be swept" if name in table else "is not a parameter"
        numeric = ", ".join(key for key, entry in table.items() if entry.rule.numeric)
        raise ValueError(
            f"{name!r} {problem}: the numeric parameters of {kind} are {numeric or 'none'}."
        )
    inputs.refuse_tracers(estimator, values)
    values = np.atleast_1d(inputs.unmasked(to_host(values), name))
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf":
        raise ValueError(f"The values of {name!r} must be a non-empty list of numbers.")
    return values.tolist()
