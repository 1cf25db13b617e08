"""Dates and durations as numbers: counts of the unit that the fit first saw them in."""

import re
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from jaxlin.backend import Array

#: For an argument's name and a column of it, what that holds and in which NumPy unit.
Units = dict[tuple[str, int], tuple[str, str]]

# pandas, Polars and Arrow each have their own types, but name them alike.
_MAY_HOLD_TIMES = re.compile("date|time|duration|object|categor|dictionary", re.I)
_TIME_SCALARS = {np.datetime64, np.timedelta64}


def as_numbers(values: Any, name: str, units: Units | None, learn: bool) -> Any:
    """`values` as floats if it holds any times, and else unchanged. NaT is refused.

    With `learn`, new units are added to `units`. Without any, times are only checked.
    """
    columns = _suspect_columns(values)
    arrays = [_to_numpy(column, name) for column in columns]
    if units is None or not any(array.dtype.kind in "Mm" for array in arrays):
        return values
    arrays = [
        column_as_numbers(column, name, j, units, learn)
        for j, column in enumerate(columns)
    ]
    numbers = np.column_stack(arrays) if len(np.shape(values)) == 2 else arrays[0]
    return numbers.astype(float, copy=False)


def column_as_numbers(
    column: Any, name: str, j: int, units: Units, learn: bool
) -> Array:
    """Column j of the argument `name`, whether it holds times or numbers."""
    array = _to_numpy(column, name)
    if array.dtype.kind in "Mm":
        return _count(array, _meaning(column, array), (name, j), units, learn)
    if array.dtype.kind in "fiub":
        return array
    return check_array(column, ensure_2d=False, dtype=float, ensure_all_finite=False)


def refuse_nat(array: Array, name: str) -> None:
    if array.dtype.kind in "Mm" and np.isnat(array).any():
        raise ValueError(
            f"Input {name} contains NaT. Drop or impute the missing dates or durations."
        )


def _type_of(column: Any) -> Any:
    kind = column.dtype if hasattr(column, "dtype") else column.type
    kind = getattr(getattr(kind, "categories", None), "dtype", kind)
    return getattr(kind, "pyarrow_dtype", kind)


def _suspect_columns(values: Any) -> list[Any]:
    """All the columns of an array, a series or a table, if any may hold times."""
    if isinstance(values, np.ndarray | np.generic):
        if values.dtype.kind not in "MmO":
            return []
        return list(np.asarray(values).T) if values.ndim == 2 else [values]
    if not hasattr(type(values), "columns"):
        typed = hasattr(values, "dtype") or hasattr(values, "type")
        suspect = typed and _MAY_HOLD_TIMES.search(str(_type_of(values)))
        return [values] if suspect else []
    arrow = hasattr(type(values), "column_names")
    kinds = values.schema.types if arrow else getattr(values, "dtypes", ())
    if not any(_MAY_HOLD_TIMES.search(str(kind)) for kind in set(kinds)):
        return []
    table = getattr(values, "iloc", values)
    return values.columns if arrow else [table[:, j] for j in range(len(kinds))]


def _to_numpy(column: Any, name: str) -> Array:
    """One column. Dates with a time zone come as UTC."""
    kind = _type_of(column)
    zoned = getattr(kind, "tz", None) is not None
    array = np.asarray(column, f"datetime64[{kind.unit}]" if zoned else None)
    if array.dtype.kind == "O" and _TIME_SCALARS & set(map(type, array.flat)):
        raise ValueError(
            f"Input {name} holds dates or durations as objects, which may be NaT or differ "
            "in their units. Give each column a datetime64 or timedelta64 type."
        )
    refuse_nat(array, name)
    return array


def _meaning(column: Any, array: Array) -> str:
    if array.dtype.kind == "m":
        return "durations"
    kind = _type_of(column)
    zone = getattr(kind, "tz", getattr(kind, "time_zone", None))
    return f"dates {'without' if zone is None else 'with'} a time zone"


def _count(
    array: Array, meaning: str, key: tuple[str, int], units: Units, learn: bool
) -> Array:
    (name, j), (base, steps) = key, np.datetime_data(array.dtype)
    if learn:  # an offset is added to predictions, so it takes their unit
        own = meaning, f"{steps}{base}"
        units[key] = meaning, (units.get(("y", j), own) if name == "offset" else own)[1]
    fitted, unit = units.get(key, ("plain numbers", ""))
    if meaning != fitted:
        raise ValueError(
            f"Column {j} of {name} holds {meaning}, but the model was fitted to {fitted}."
        )
    wanted = np.dtype(f"{array.dtype.kind}8[{unit}]")
    if array.dtype == wanted:
        return array.astype(float)[()]
    if unit[-1] in "YM":  # these have no fixed length
        converted = array.astype(wanted)
        if (converted.astype(array.dtype) != array).any():
            raise ValueError(
                f"Column {j} of {name} is finer than the {wanted} that the model was "
                "fitted to. Convert it to that."
            )
        return converted.astype(float)[()]
    if base in "YM":
        array, base, steps = array.astype(f"{array.dtype.kind}8[D]"), "D", 1
    # In floats, since a finer unit could overflow the integers.
    ratio = np.timedelta64(steps, base) / np.timedelta64(1, unit)  # type: ignore[call-overload]
    return array.astype(float)[()] * ratio
