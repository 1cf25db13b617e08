"""`sweep`: every combination of some numeric parameters, in one call."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from jaxlin.backend import Array, is_traced, is_tracer, namespace
from jaxlin.devices import full_precision, hand_back, to_host
from jaxlin.estimators import inputs
from jaxlin.estimators import scoring as scores
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.parameters import check_parameters
from jaxlin.estimators.strength import require_ours
from jaxlin.estimators.traced import has_tracers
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

    def _mapped(self) -> "_MappedSweep":
        """For traced arguments."""
        names = [name for name in self.params[0] if self[0]._table[name].rule.axes]
        grid = {
            name: np.array([point[name] for point in self.params]) for name in names
        }
        fitted = {name: getattr(self, name) for name in ("coef_", "intercept_")}
        return _MappedSweep(self[0], grid, fitted)

    def _linear(self, X: Any, offset: Any) -> Iterator[tuple[Any, Array]]:
        """Each fit's linear predictions, with a model that takes them for X."""
        first = self[0]
        offset = first._later_offset(offset)
        X = inputs.read_features(first, X, reset=False)
        outputs = first._linear_map()[1].size
        offset = inputs.read_offset(to_host(offset), X.shape[0], outputs, float)
        each = scores.linear_predictions(
            self, lambda *terms: first._linear(X, None, *terms).T, X.shape[0], offset
        )
        return zip(map(scores.echoing, self), each, strict=True)

    def _stacked(self, method: str, X: Any, offset: Any) -> Array:
        if has_tracers(X, offset):
            return self._mapped()._stacked(method, X, offset)
        with full_precision():
            each = [getattr(model, method)(z) for model, z in self._linear(X, offset)]
            stacked = namespace(*each).stack(each)
        return hand_back(
            stacked, X, 1, labels=method == "predict" and self[0]._labelled
        )

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The predictions of every fit, stacked."""
        return self._stacked("predict", X, offset)

    @available_if(lambda grid: hasattr(grid[0], "predict_proba"))
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Every fit's probabilities, shaped (fits, rows, classes)."""
        return self._stacked("predict_proba", X, offset)

    @available_if(lambda grid: hasattr(grid[0], "decision_function"))
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Every fit's scores for the classes, stacked."""
        return self._stacked("decision_function", X, offset)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        scoring: Any = None,
    ) -> Array:
        """Every fit's score: the estimator's own, or by a scikit-learn scorer or its name."""
        first, rest = self[0], (sample_weight, offset)
        if scoring is not None:
            scores.refuse_traced(first, X, y, *rest)
        elif has_tracers(first.coef_, X, y, *rest):
            return self._mapped()._stacked("score", X, y, *rest)
        scorer = scores.scorer_for(scoring, first)
        pairs: Any = ((model._copy(_scoring_offset=offset), X) for model in self)
        # A cross-validated estimator's own score may be by a scorer too.
        if not (scores.reads_features(scorer, first) or vars(first).get("scoring")):
            pairs = ((model, to_host(z)) for model, z in self._linear(X, offset))
        with full_precision():
            return scores.score_each(
                scorer, pairs, *first._read_truth(y, sample_weight)
            )


class _MappedSweep(Sweep):
    """Under a trace: one model, and the stacks of its swept and its fitted values."""

    def __init__(
        self, model: Any, grid: dict[str, Array], fitted: dict[str, Array]
    ) -> None:
        self._model, self._grid, self._stacks = model, grid, grid | fitted
        vars(self).update(fitted)

    @property
    def params(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return [
            {name: a[i] for name, a in self._grid.items()} for i in range(len(self))
        ]

    def __len__(self) -> int:
        return len(self.coef_)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        index = index if is_tracer(index) else range(len(self))[index]
        pick = jnp.asarray if is_tracer(index) else lambda a: a
        return self._model._copy(
            **{name: pick(a)[index] for name, a in self._stacks.items()}
        )

    def _mapped(self) -> "_MappedSweep":
        return self

    def _stacked(self, method: str, *arguments: Any) -> Array:
        call = jax.vmap(lambda own: getattr(self._with(own), method)(*arguments))
        return call(self._stacks)

    def _with(self, own: dict[str, Array]) -> Any:
        # Predictions depend on no parameter but a Tweedie power, which may choose the link.
        link = {"link": self._model._family()[1]} if "power" in own else {}
        return self._model._copy(**own, **link)


def sweep(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    classes: Any = None,
    **grids: Any,
) -> Sweep:
    """Fit `estimator` for every combination of `grids`, in `itertools.product` order.

    Each keyword names a numeric parameter and gives its values. The fits share the
    validation, the passes over X and their warm starts; X is never copied for them.
    Under a JAX transformation it is a `vmap`, and traced labels need their `classes`.
    """
    require_ours(estimator, "sweep")
    if not grids:
        raise ValueError(
            "sweep needs at least one parameter to vary, such as alpha=[...]."
        )
    axes = [read_axis(estimator, name, values) for name, values in grids.items()]
    rest = sample_weight, offset
    if estimator._is_traced(X, y, *rest, *axes):
        return _traced_sweep(
            estimator, dict(zip(grids, axes, strict=True)), X, y, *rest, classes
        )
    params = [
        dict(zip(grids, point, strict=True)) for point in itertools.product(*axes)
    ]
    with clone(estimator).set_params(**params[0])._drafting() as template:
        check_axes(template, dict(zip(grids, axes, strict=True)))
        template._given = {"classes": classes}
        training = template._read(X, y, *rest)
        del template._given
        models = [template._copy(**point) for point in params]
        with progress(template.verbose, "sweep", len(models)) as tick:
            template._fit_models(training, models, tick)
    return Sweep(params, models)


def _traced_sweep(estimator: Any, axes: dict[str, Any], *data: Any) -> Sweep:
    *data, classes = data  # type: ignore[assignment]
    xp = jnp if is_traced(axes) else np
    mesh = xp.meshgrid(*map(xp.asarray, axes.values()), indexing="ij")
    grid = {name: values.ravel() for name, values in zip(axes, mesh, strict=True)}
    model = estimator._copy()
    model.__dict__ = {k: v for k, v in vars(model).items() if k in model._table}

    def fit(point: dict[str, Array]) -> dict[str, Array]:
        own = vars(model._copy(**point)._fit(*data, classes=classes))
        arrays = {k: v for k, v in own.items() if k[-1] == "_" and is_traced(v)}
        arrays |= {
            k: own[k] for k in ("coef_", "intercept_", "optimality_", "converged_")
        }
        vars(model).update(
            {k: v for k, v in own.items() if k not in arrays and k not in point}
        )
        return {name: jnp.asarray(value) for name, value in arrays.items()}

    return _MappedSweep(model, grid, jax.vmap(fit)(grid))


def check_axes(model: LinearModel, axes: dict[str, list[Any]]) -> None:
    for name, axis in axes.items():
        for value in axis:
            check_parameters(model._copy(**{name: value}), [name])


def read_axis(estimator: LinearModel, name: str, values: Any) -> list[Any]:
    kind, table = type(estimator).__name__, estimator._table
    if name not in table or not table[name].rule.numeric:
        problem = "cannot be swept" if name in table else "is not a parameter"
        numeric = ", ".join(key for key, entry in table.items() if entry.rule.numeric)
        raise ValueError(
            f"{name!r} {problem}: the numeric parameters of {kind} are {numeric or 'none'}."
        )
    if is_traced(values):
        values = jnp.atleast_1d(jnp.asarray(values))
    else:
        values = np.atleast_1d(inputs.unmasked(to_host(values), name))
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf":
        raise ValueError(f"The values of {name!r} must be a non-empty list of numbers.")
    return values if is_tracer(values) else values.tolist()
