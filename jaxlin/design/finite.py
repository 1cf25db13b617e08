"""The check for NaN and infinity, wherever an array lives."""

import numpy as np

from jaxlin.backend import Array, fetch, kernel, namespace


@kernel
def _extremes(values: Array) -> tuple[Array, Array]:
    low, xp = values.min(), namespace(values)
    if xp is not np:  # a minimum across devices can drop NaN
        low = xp.where((values != values).any(), np.nan, low)
    return low, values.max()


def require_finite(values: Array, name: str) -> None:
    if type(values) is np.ndarray and values.dtype == float and values.size > 2**16:
        with np.errstate(all="ignore"):
            if np.isfinite(values.sum()):  # one pass will do
                return
    # The extremes reveal both, and need no array of flags.
    low, high = _extremes(values)
    low, high = float(fetch(low)), float(fetch(high))
    if low != low or high != high:
        raise ValueError(
            f"Input {name} contains NaN. Drop or impute the missing values."
        )
    if low == -np.inf or high == np.inf:
        raise ValueError(f"Input {name} contains infinity.")
