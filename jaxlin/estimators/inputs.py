"""From data as users hold it to plain arrays. Clean NumPy input takes a short cut."""

from typing import Any

import jax
import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from jaxlin.backend import Array, is_tracer, kernel, namespace, on_device
from jaxlin.design import Matrix, require_finite
from jaxlin.devices import adopt, is_device_array, native, to_host
from jaxlin.estimators import frames, times
from jaxlin.estimators.traced import has_tracers
from jaxlin.solvers.minibatches import as_key


def traced_error(what: str, instead: str) -> ValueError:
    return ValueError(
        f"{what} needs concrete values, but was called under a JAX transformation "
        f"(jit, vmap or grad). {instead}"
    )


def _is_plain(values: Any, dimensions: tuple[int, ...]) -> bool:
    if not (type(values) is np.ndarray or isinstance(values, jax.Array)):
        return False
    real = values.dtype.kind in "fiub" or values.dtype.name == "bfloat16"
    return real and values.ndim in dimensions and values.size > 0


def unmasked(values: Any, name: str) -> Any:
    """`values`, with a list as an array. Conversion would lose a mask, so it is refused."""
    masked = np.ma.is_masked(values)
    if isinstance(values, list | tuple):
        if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
            masked = any(map(np.ma.is_masked, values))
        values = values if masked else np.asarray(values)
    if masked:
        raise ValueError(f"Input {name} has masked values. Drop or impute them.")
    for column in values.columns if hasattr(type(values), "column_names") else [values]:
        nulls = getattr(column, "null_count", 0)  # Arrow's mask
        if isinstance(nulls, int) and nulls:
            raise ValueError(f"Input {name} contains nulls. Drop or impute them.")
    return values


def without_times(
    values: Any, name: str, units: times.Units | None, learn: bool = False
) -> Any:
    """`values`, with nothing left that would pass for a number and is not one."""
    if values is None or (type(values) is np.ndarray and values.dtype.kind in "fiub"):
        return values
    if is_device_array(values):
        return values
    return times.as_numbers(unmasked(values, name), name, units, learn)


def whole_labels(labels: Any, name: str) -> Any:
    """Labels on the host, none of them masked or NaT."""
    if type(labels) is not np.ndarray:
        labels = unmasked(to_host(labels), name)
        labels = np.asarray(labels) if hasattr(labels, "__array__") else labels
    if type(labels) is np.ndarray:
        times.refuse_nat(labels, name)
    if getattr(labels, "dtype", None) == np.object_ and any(
        map(frames.is_missing, set(labels.flat))
    ):
        raise ValueError(f"Input {name} contains NaN or None. Drop those rows.")
    return labels


def _traced_features(X: Any) -> Any:
    X = X if isinstance(X, Matrix) or hasattr(X, "nse") else jax.numpy.asarray(X)
    if len(X.shape) != 2:
        raise ValueError(
            f"X must have shape (rows, features), but has shape {X.shape}."
        )
    return X


def _with_categories(model: Any, X: Any) -> Matrix:
    """The X of a model that was fitted to categorical columns."""
    if has_tracers(X):
        raise traced_error(
            "Matching levels by label",
            "Give solution_.predict a column for each level.",
        )
    if isinstance(X, Matrix) and X.shape[1] == model._place(model.n_features_in_):
        return X  # it has been read before
    return frames.read_frame(model, to_host(X), False)


def read_features(model: Any, X: Any, reset: bool) -> Any:
    """A 2-D array or sparse matrix. Its values are checked by the first pass over it."""
    if reset:
        vars(model).pop("categories_", None)
    if "categories_" in vars(model):
        return _with_categories(model, X)
    if type(X) is not np.ndarray:
        if has_tracers(X):
            return validate_data(
                model, _traced_features(X), reset=reset, skip_check_array=True
            )
        if reset and frames.declares_categories(X):
            return frames.read_frame(model, X, reset)
        X = adopt(X) if is_device_array(X) else X
    if _is_plain(X, (2,)) and not hasattr(model, "feature_names_in_"):
        if reset:
            model.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(model, "n_features_in_", X.shape[1]):
            return X
    if isinstance(X, Matrix):
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(X)):
            raise TypeError(
                "This X is made for solve. Pass the matrix it was made from."
            )
        return validate_data(model, X, reset=reset, skip_check_array=True)
    if on_device(X) and X.ndim == 2:
        return validate_data(model, X, reset=reset, skip_check_array=True)
    X = unmasked(X, "X")
    numbers = without_times(X, "X", model._time_units, reset)
    if numbers is not X and numbers.ndim == 2:
        validate_data(model, X, reset=reset, skip_check_array=True)
        return check_array(numbers, ensure_all_finite=False)
    X = validate_data(
        model, X, reset=reset, accept_sparse=True, ensure_all_finite=False
    )
    # A list that holds None arrives as objects.
    return X.astype(float) if X.dtype.kind == "O" else X


def _require_target(model: Any, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )


def _require_rows(values: Array, n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows, but {name} has {len(values)}."
        )


def read_numbers(values: Any, n_rows: int | None, name: str, dtype: Any) -> Array:
    """A finite vector or table, with `n_rows` entries if that is given."""
    if type(values) is not np.ndarray and is_device_array(values):
        values = adopt(values)
    if not _is_plain(values, (1, 2)):
        values = check_array(
            values,
            ensure_2d=False,
            dtype=float,
            ensure_all_finite=False,
            input_name=name,
        )
    if n_rows is not None:
        _require_rows(values, n_rows, name)
    if is_tracer(values):
        return values
    values = values.astype(dtype, copy=False)
    require_finite(values, name)
    return values


def read_targets(model: Any, y: Any, n_rows: int, several: bool, dtype: Any) -> Array:
    _require_target(model, y)
    y = read_numbers(y, n_rows, "y", dtype)
    if is_tracer(y) and y.ndim == 2 and not several:
        if y.shape[1] > 1:
            raise ValueError(f"y should be a 1d array, but has shape {y.shape}.")
        return y[:, 0]
    return y if several or y.ndim == 1 else column_or_1d(to_host(y), warn=True)


def read_labels(model: Any, y: Any, n_rows: int) -> Array:
    _require_target(model, y)
    if is_tracer(y):
        return read_targets(model, y, n_rows, False, None)
    y = whole_labels(y, "y")
    if not (_is_plain(y, (1,)) and y.dtype.kind != "f"):
        y = y if _is_plain(y, (1,)) else column_or_1d(y, warn=True)
        if y.dtype.kind == "f":
            require_finite(y, "y")
        if y.dtype.kind != "f" or (y != np.rint(y)).any():
            check_classification_targets(y)
    _require_rows(y, n_rows, "y")
    return native(y)


def encode_on_device(model: Any, y: Any, n_rows: int) -> tuple[Array, Array] | None:
    """`encode`, if y is on a device and holds two classes."""
    if type(y) is np.ndarray or not is_device_array(y):
        return None
    y = adopt(y)
    if not on_device(y) or y.shape != (n_rows,):
        return None
    codes, summary = _two_classes(y)
    classes, valid = jax.device_get(summary)
    return (read_labels(model, classes, 2), codes) if valid else None


@kernel
def _two_classes(y: Array) -> tuple[Array, tuple[Array, Array]]:
    classes = jax.numpy.stack([y.min(), y.max()])
    member = y == classes[:, None]
    return member[1], (classes, (member[0] ^ member[1]).all())


def encode(labels: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them."""
    first = labels[0]
    differs = labels != first
    second = labels[differs.argmax()]
    if differs.any() and np.count_nonzero(labels == second) == np.count_nonzero(
        differs
    ):
        classes = np.sort(
            labels[[0, differs.argmax()]]
        )  # two classes need no sort of y
        return classes, (differs if first < second else ~differs).view(np.int8)
    return np.unique(labels, return_inverse=True)


def read_weights(
    weight: Any, n_rows: int, dtype: Any, allow_zero: bool = False
) -> Array:
    if weight is None:
        return None
    if np.isscalar(weight) or (is_tracer(weight) and not weight.ndim):
        weight = namespace(weight).full(n_rows, weight)
    weight = read_numbers(weight, None, "sample_weight", dtype)
    if weight.ndim != 1:
        raise ValueError(
            f"Sample weights must be 1D array or scalar, not {weight.shape}."
        )
    _require_rows(weight, n_rows, "sample_weight")
    if is_tracer(weight):
        return weight
    if weight.min() < 0:
        raise ValueError("Negative values in data passed to sample_weight.")
    if not allow_zero and weight.max() == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weight


def read_offset(offset: Any, n_rows: int, n_outputs: int, dtype: Any) -> Array:
    """Shaped (rows,) or (outputs, rows)."""
    if offset is None:
        return None
    if np.isscalar(offset) or (is_tracer(offset) and not offset.ndim):
        offset = namespace(offset).full(n_rows, offset)
    offset = read_numbers(offset, n_rows, "offset", dtype)
    if offset.ndim == 2 and offset.shape[1] != n_outputs:
        raise ValueError(
            f"offset must have one column, or one for each of the {n_outputs} outputs, "
            f"but has shape {offset.shape}."
        )
    return offset.reshape(-1) if offset.size == n_rows else offset.T


def draw_seed(random_state: Any) -> Any:
    """One seed from scikit-learn's `random_state`, whichever form it takes."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if isinstance(random_state, jax.Array):
        key = as_key(random_state)
        return key if is_tracer(key) else int(jax.random.bits(key, dtype="uint32")) >> 1
    return int(check_random_state(random_state).randint(2**31 - 1))
