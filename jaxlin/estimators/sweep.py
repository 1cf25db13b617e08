"""`sweep`: every combination of some numeric parameters, in one call."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import clone, is_classifier

from jaxlin.backend import Array, is_traced, is_tracer, namespace
from jaxlin.devices import full_precision, hand_back, to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.parameters import check_parameters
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
        if has_tracers(X, offset):
            return self._mapped().predict(X, offset)
        with full_precision():
            each = list(self._predictions(X, offset))
            return hand_back(namespace(*each).stack(each), X, axis=1)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Array:
        """The estimator's own score, for every fit."""
        if has_tracers(X, y, sample_weight, offset):
            return self._mapped().score(X, y, sample_weight, offset)
        if is_classifier(self[0]) and getattr(self[0], "scoring", None):
            # A scorer may need more than the predictions.
            return np.array([m.score(X, y, sample_weight, offset) for m in self])
        y, weight = self[0]._read_truth(y, sample_weight)
        pairs = zip(self, self._predictions(X, offset), strict=True)
        with full_precision():
            return np.array([model._score(y, to_host(z), weight) for model, z in pairs])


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

    def predict(self, X: Any, offset: Any = None) -> Array:
        return jax.vmap(lambda own: self._with(own).predict(X, offset))(self._stacks)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Array:
        return jax.vmap(lambda own: self._with(own).score(X, y, sample_weight, offset))(
            self._stacks
        )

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
    if not isinstance(estimator, LinearModel):
        raise ValueError(f"sweep needs a jaxlin estimator, not {estimator!r}.")
    if not grids:
        raise ValueError(
            "sweep needs at least one parameter to vary, such as alpha=[...]."
        )
    axes = [_axis(estimator, name, values) for name, values in grids.items()]
    rest = sample_weight, offset
    if estimator._is_traced(X, y, *rest, *axes):
        return _traced_sweep(
            estimator, dict(zip(grids, axes, strict=True)), X, y, *rest, classes
        )
    params = [
        dict(zip(grids, point, strict=True)) for point in itertools.product(*axes)
    ]
    with clone(estimator).set_params(**params[0])._drafting() as template:
        for name, axis in zip(grids, axes, strict=True):
            for value in axis:
                check_parameters(template._copy(**{name: value}), [name])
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


def _axis(estimator: LinearModel, name: str, values: Any) -> list[Any]:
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
