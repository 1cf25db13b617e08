"""The columns of X, and the coefficients that belong to each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array, is_traced
from jaxlin.estimators.frames import is_missing


class Column(NamedTuple):
    name: str
    span: slice  # of the coefficients
    levels: Array  # None for a number

    def labels(self) -> list[str]:
        """A name for each of its coefficients."""
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels]


class Columns(BaseEstimator):
    """Lays what is given for each column of X over the coefficients."""

    _offset_at: int | None = None  # the column of X that holds the offset

    def _levels(self) -> dict[int, Array]:
        """Those of each categorical column, by its position in X."""
        known = vars(self).get("categories_", {})
        if not known or "feature_names_in_" not in vars(self):
            return known
        names = enumerate(vars(self)["feature_names_in_"])
        return {j: known[name] for j, name in names if name in known}

    def _columns(self, names: Any = None) -> list[Column]:
        """All but the offset's. Without names, they are numbered by their places in X."""
        settings = vars(self)
        if "_source" in settings:
            source = Columns()
            source.__dict__ = dict(settings["_source"])
            return source._columns(names)
        if names is None:
            names = settings.get("feature_names_in_")
        if names is None:  # a model whose `coef_` was assigned has no count either
            count = settings.get("n_features_in_") or np.shape(settings["coef_"])[-1]
            names = [f"x{j}" for j in range(count)]
        columns, levels, start = [], self._levels(), 0
        for j, name in enumerate(names):
            if j != self._offset_at:
                stop = start + (len(levels[j]) if j in levels else 1)
                columns.append(Column(str(name), slice(start, stop), levels.get(j)))
                start = stop
        return columns

    def _place(self, j: int) -> int:
        """Where column j of X starts, once each level has a column."""
        return j + sum(len(own) - 1 for at, own in self._levels().items() if at < j)

    def _taken_apart(self) -> dict[str, Any]:
        """Attributes for a model that is given the features as this one has read them."""
        described = "n_features_in_", "feature_names_in_", "categories_", "_offset_at"
        source = {name: vars(self)[name] for name in described if name in vars(self)}
        width = self._place(vars(self)["n_features_in_"])
        width -= self._offset_at is not None
        rest = {"offset_column": None, "_offset_at": None}
        return {"n_features_in_": width, "_source": source, **rest}

    @property
    def coef_names_(self) -> list[str]:
        """A name for each coefficient: "age", or "region[north]" for a level."""
        check_is_fitted(self)
        return coef_names(self)

    def _per_feature(self, values: Any, count: int, name: str, default: Any) -> Array:
        """None, a scalar, or `count` numbers. A dict leaves the rest at `default`."""
        if values is None:
            return None
        if (named := _by_name(values)) is not None:
            places = self._named(named, count, name)
            values = [*named.values(), default]
        values = (jnp if is_traced(values) else np).asarray(values, float)
        if named is not None:
            return values[places]
        return self._widened(values, count, name) if values.ndim else values[()]

    def _group_codes(self, groups: Any, count: int) -> Array:
        """An integer for each coefficient. A column without a label is its own group."""
        if groups is not None and _by_name(groups) is None:
            if isinstance(groups, str) or not hasattr(groups, "__len__"):
                raise ValueError(
                    f"groups must have a label for each column: {groups!r}"
                )
            return self._widened(_codes(groups), count, "groups")
        named = _by_name(groups) or {}
        own = len(named) + self._owners()
        if not named:
            return own
        places = self._named(named, count, "groups")
        return np.where(places < 0, own, np.append(_codes(named.values()), 0)[places])

    def _owners(self) -> Array:
        """For each coefficient, the number of its column."""
        widths = [column.span.stop - column.span.start for column in self._columns()]
        return np.repeat(np.arange(len(widths)), widths)

    def _widened(self, values: Array, count: int, name: str) -> Array:
        """One value for each coefficient, from that or from one for each column."""
        if values.shape == (count,):
            return values
        owners = self._owners()
        if values.shape == (owners[-1] + 1,):
            return values[owners]
        has = f"{count} features"
        if count > owners[-1] + 1:
            has = f"{owners[-1] + 1} columns, with {count} coefficients"
        raise ValueError(f"{name} has {len(values)} values, but X has {has}.")

    def _named(self, named: dict[Any, Any], count: int, name: str) -> Array:
        """For each coefficient, the place of its entry in `named`, or −1."""
        spans = {column.name: column.span for column in self._columns()}
        single = {label: j for j, label in enumerate(coef_names(self))}
        if unknown := [key for key in named if key not in spans and key not in single]:
            shown = np.array2string(np.array([*spans]), separator=", ", threshold=12)
            raise ValueError(
                f"{name} names {unknown}, but the features of X are {shown}."
            )
        places = np.full(count, -1)
        # A level's own entry comes last, so that it overrides its column's.
        for i, key in sorted(enumerate(named), key=lambda entry: entry[1] not in spans):
            places[spans[key] if key in spans else single[key]] = i
        return places


def coef_names(model: Any, names: Any = None) -> list[str]:
    """One for each coefficient. `names` replaces those of the columns of X."""
    return [label for column in model._columns(names) for label in column.labels()]


def _by_name(values: Any) -> dict[Any, Any] | None:
    return dict(values) if isinstance(values, Mapping) else None


def _codes(labels: Any) -> Array:
    """Labels of any type as integers, in the order in which they first appear."""
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    try:
        codes = {label: i for i, label in enumerate(dict.fromkeys(labels))}
    except TypeError:  # a list cannot be a label
        codes = {None: 0}
    if any(map(is_missing, codes)):
        raise ValueError(
            "groups needs one label for each column: no list, NaN or None."
        )
    return np.array([codes[label] for label in labels], int)
