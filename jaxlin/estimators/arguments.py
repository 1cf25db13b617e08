"""What a fit learns of its arguments, so that later ones are read in the same way."""

import tempfile
from typing import Any, ClassVar

import jax
import numpy as np
from scipy import sparse

from jaxlin.backend import Array, is_tracer, kernel
from jaxlin.design import EVERY, Matrix, store
from jaxlin.devices import to_host
from jaxlin.estimators import inputs
from jaxlin.estimators.columns import Columns
from jaxlin.estimators.times import Units

_PIECE = 2**20  # entries that are copied at a time
_LEARNT = (
    "n_features_in_",
    "feature_names_in_",
    "categories_",
    "_printed",
    "_offset_at",
    "_has_offset",
    "_time_units",
)


class Reader(Columns):
    """Remembers the offset and the units of times. Stored models may know of neither."""

    offset_column: Any
    #: Whether y holds labels rather than numbers.
    _labelled: ClassVar[bool] = False

    _has_offset: bool = False
    _time_units: Units | None = None

    def _read_arguments(
        self, X: Any, y: Any, weight: Any, offset: Any, reset: bool
    ) -> tuple[Any, Any, Any, Any]:
        """The features of X; and y, the weights and the offset, yet to be validated.

        Without `reset`, they must agree with those of the last fit.
        """
        if reset:
            self._time_units, self._has_offset = {}, False
        X, units = inputs.read_features(self, X, reset), self._time_units
        if not self._labelled:
            y = inputs.without_times(y, "y", units, reset)
        weight = inputs.without_times(weight, "sample_weight", units, reset)
        offset = inputs.without_times(offset, "offset", units, reset)
        at = None if self.offset_column is None else self._find_offset()
        if not reset and at != self._offset_at:
            raise ValueError("offset_column has changed since the fit. Call fit again.")
        self._offset_at = at
        if at is not None:
            self._refuse_second_offset(offset)
            if at in self._levels():
                raise ValueError("offset_column must hold numbers, not categories.")
            X, offset = _split(X, self._place(at))
        self._has_offset |= offset is not None
        return X, y, weight, offset

    def _learnt(self) -> dict[str, Any]:
        """The attributes that say how to read later arguments."""
        return {name: vars(self)[name] for name in _LEARNT if name in vars(self)}

    def _find_offset(self) -> int:
        column, n_columns = self.offset_column, vars(self)["n_features_in_"]
        if n_columns < 2:
            raise ValueError("X needs at least one feature beside its offset_column.")
        if not isinstance(column, str):
            if not -n_columns <= column < n_columns:
                raise ValueError(
                    f"offset_column is {column}, but X has {n_columns} columns."
                )
            return int(column) % n_columns
        names = list(getattr(self, "feature_names_in_", ()))
        if column not in names:
            raise ValueError(
                f"offset_column={column!r} is not among the columns of X."
                if names
                else f"offset_column={column!r} is a name, but X has no column names. Give "
                "a position, or a DataFrame: in a Pipeline, by set_output(transform=...)."
            )
        return names.index(column)

    def _refuse_second_offset(self, offset: Any) -> None:
        if offset is not None:
            raise ValueError(
                "This model takes its offset from offset_column, so it takes no offset= "
                "as well. Change that column of X instead."
            )

    def _later_offset(self, offset: Any) -> Any:
        """The `offset=` of a call after the fit, which must have one if the fit had."""
        if self._offset_at is not None:
            self._refuse_second_offset(offset)
        elif offset is not None:
            return inputs.without_times(offset, "offset", self._time_units)
        elif self._has_offset:
            raise ValueError(
                f"This {type(self).__name__} was fitted with an offset, so it needs one "
                "here too. Pass offset=, or offset=0 for the rate. In a Pipeline, a search "
                "or cross-validation, put the offset in X and name it with offset_column=."
            )
        return None

    def _read_truth(self, y: Any, weight: Any) -> tuple[Any, Any]:
        """The y and weights of a score, on the host."""
        weight = inputs.without_times(to_host(weight), "sample_weight", {}, True)
        if self._labelled and not is_tracer(y):
            return inputs.whole_labels(y, "y"), weight
        return inputs.without_times(to_host(y), "y", self._time_units), weight


def _split(X: Any, j: int) -> tuple[Any, Array]:
    """X without column j, and that column."""
    n, p = X.shape
    others = np.delete(np.arange(p), j)
    if isinstance(X, Matrix):
        return X.columns(others), X.piece(EVERY, [j])[:, 0]
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        return X[:, others], X[:, [j]].toarray()[:, 0]
    if isinstance(X, jax.Array):
        return _take(X, others), _take(X, np.int64(j))
    column = np.array(X[:, j])
    if j in (0, p - 1):
        return X[:, 1:] if j == 0 else X[:, :-1], column
    if not store(X, float).streamed:
        return np.delete(X, j, axis=1), column
    with tempfile.TemporaryFile() as file:  # memory may be too small for the copy
        features = np.memmap(file, X.dtype, "w+", shape=(n, p - 1))
    height = max(1, _PIECE // p)
    for start in range(0, n, height):
        features[start : start + height] = X[start : start + height, others]
    return features, column


@kernel
def _take(X: Array, index: Array) -> Array:
    return X[:, index]
