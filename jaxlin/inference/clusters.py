"""The middle of the sandwich, for rows that are independent only between groups."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.estimators import inputs
from jaxlin.problem.data import Data


def read_groups(groups: Any, counted: Array) -> list[tuple[int, Array]]:
    """Signs and codes: two ways to cluster count once each, less their intersection."""
    labels = np.asarray(inputs.whole_labels(groups, "groups"))
    n = len(counted)
    if labels.shape not in ((n,), (n, 1), (n, 2)):
        raise ValueError(
            f"groups must have one label, or two, for each of the {n} rows of X, but has "
            f"shape {labels.shape}."
        )
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise ValueError("Input groups contains NaN or None. Drop those rows.")
    ways = [_codes(column) for column in labels.reshape(n, -1).T]
    if min(count_groups(codes, counted) for codes in ways) < 2:
        raise ValueError(
            "Clustered errors need at least 2 groups, and better 30 or more."
        )
    both = [(-1, _codes(ways[0] * n + ways[1]))] if len(ways) == 2 else []
    return [(1, codes) for codes in ways] + both


def _codes(labels: Array) -> Array:
    if labels.dtype.kind != "O":
        return np.unique(labels, return_inverse=True)[1]
    seen: dict[Any, int] = {}  # objects may have no order
    return np.array([seen.setdefault(label, len(seen)) for label in labels])


def count_groups(codes: Array, counted: Array) -> int:
    return int(np.count_nonzero(np.bincount(codes[counted])))


def scatter_of_sums(
    data: Data, scores: Callable[[Array], Array], size: int, codes: Array
) -> Array:
    """Σ t·tᵀ over each group's total t of the rows' `scores`, a few rows at a time."""
    order = np.argsort(codes, kind="stable")
    total, unfinished, last = np.zeros((size, size)), np.zeros((size, 1)), 0
    for span in data.pieces(size):
        group = np.concatenate([[last], codes[order[span]]])
        block = np.hstack([unfinished, scores(order[span])])
        sums = np.add.reduceat(
            block, np.flatnonzero(np.diff(group, prepend=-1)), axis=1
        )
        finished, unfinished, last = sums[:, :-1], sums[:, -1:], group[-1]
        total += finished @ finished.T
    return total + unfinished @ unfinished.T
