"""Rows drawn in proportion to their weight, without randomness."""

from typing import Any

import numpy as np

from jaxlin.backend import Array, namespace


def draw_rows(weight: Array, n_rows: int, size: int, **search: Any) -> Array:
    """One row from each of `size` strata of equal weight."""
    xp = namespace(weight)
    strata = xp.arange(size, dtype=float if xp is np else weight.dtype)
    # Irrational offsets within the strata avoid locking on to periodic rows.
    marks = (strata + (strata + 1) * 0.6180339887 % 1) / size
    if weight.ndim == 0:
        return (marks * n_rows).astype(int)
    running = xp.cumsum(weight, dtype=marks.dtype)
    marks = marks * running[-1]
    return xp.minimum(xp.searchsorted(running, marks, **search), n_rows - 1)
