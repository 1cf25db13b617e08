"""A fit without the columns whose coefficients are held at zero, or that are empty.

Bounds would keep a ridge from its direct solvers and from the row space, and empty columns
would lengthen every vector.
"""

from collections.abc import Callable

import numpy as np

from jaxlin.backend import Array
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task


def _kept(data: Data, tasks: list[Task]) -> Array:
    first, matrix, p = tasks[0].penalty, data.matrix, data.matrix.shape[1]
    if first.lower is None and first.upper is None:
        if not matrix.sparse or matrix.entries > 10 * p or p <= 200:
            return None
        kept = np.zeros(p, bool)
        kept[matrix.present_columns()] = True
        return kept if 2 * kept.sum() < p else None
    if first.lower is None or first.upper is None or first.l1 is not None:
        return None  # an L1 term passes over such columns anyway
    kept = np.zeros(p, bool)
    for task in tasks:
        kept |= (task.penalty.lower != 0) | (task.penalty.upper != 0)
    return kept


def without_left_out(
    data: Data, tasks: list[Task], fit: Callable[[Data, list[Task]], list[Fit]]
) -> list[Fit] | None:
    """`fit` on the other columns, for tasks of one kind. None if that gains nothing."""
    plain = type(tasks[0].penalty) is Regulariser and not data.sums.by_gram
    kept = _kept(data, tasks) if plain else None
    if kept is None or kept.all() or not kept.any():
        return None

    index = np.flatnonzero(kept)

    def cut(values: Array) -> Array:
        return values[..., index] if np.ndim(values) else values

    def bound(values: Array) -> Array:
        bounds = values is not None and np.isfinite(cut(values)).any()
        return cut(values) if bounds else None

    penalties = {id(task.penalty): task.penalty for task in tasks}
    for key, own in penalties.items():
        limits = {"lower": bound(own.lower), "upper": bound(own.upper)}
        penalties[key] = own.replace(l2=cut(own.l2), l1=cut(own.l1), **limits)

    def narrowed(task: Task) -> Task:
        start = task.start and (cut(task.start[0]), task.start[1])
        return task._replace(penalty=penalties[id(task.penalty)], start=start)

    def padded(values: Array) -> Array:
        if values is None:
            return None
        whole = np.zeros(
            (*values.shape[:-1], len(kept) + values.shape[-1] - len(index))
        )
        whole[..., np.append(index, np.arange(len(kept), whole.shape[-1]))] = values
        return whole

    data.squares()  # checks the values of all the columns
    fewer = data.replace(
        matrix=data.matrix.columns(index),
        offsets=cut(data.offsets),
        blur=cut(data.blur),
        row_spaces={},
        earlier=None,
    )
    return [
        found._replace(coef=padded(found.coef), escape=padded(found.escape))
        for found in fit(fewer, [narrowed(task) for task in tasks])
    ]
