"""A fit without the columns whose coefficients are held at zero.

Their bounds would keep a ridge from its direct solvers, and from the row space.
"""

from collections.abc import Callable

import numpy as np

from jaxlin.backend import Array
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task


def without_left_out(
    data: Data, tasks: list[Task], fit: Callable[[Data, list[Task]], list[Fit]]
) -> list[Fit] | None:
    """`fit` on the other columns, for tasks of one kind. None if that gains nothing."""
    first, p = tasks[0].penalty, data.matrix.shape[1]
    if type(first) is not Regulariser or first.lower is None or first.upper is None:
        return None
    if first.l1 is not None or data.sums.by_gram:  # they pass over such columns anyway
        return None
    kept = np.zeros(p, bool)
    for task in tasks:
        kept |= (task.penalty.lower != 0) | (task.penalty.upper != 0)
    if kept.all() or not kept.any():
        return None

    def cut(values: Array) -> Array:
        return values[..., kept] if np.ndim(values) else values

    def bound(values: Array) -> Array:
        return cut(values) if np.isfinite(cut(values)).any() else None

    def narrowed(task: Task) -> Task:
        own = task.penalty
        own = own.replace(
            l2=cut(own.l2), lower=bound(own.lower), upper=bound(own.upper)
        )
        start = task.start and (cut(task.start[0]), task.start[1])
        return task._replace(penalty=own, start=start)

    def padded(values: Array) -> Array:
        if values is None:
            return None
        used = np.append(kept, np.ones(values.shape[-1] - kept.sum(), bool))
        whole = np.zeros((*values.shape[:-1], len(used)))
        whole[..., used] = values
        return whole

    data.squares()  # checks the values of all the columns
    fewer = data.replace(
        matrix=data.matrix.columns(np.flatnonzero(kept)),
        offsets=cut(data.offsets),
        blur=cut(data.blur),
        row_spaces={},
        earlier=None,
    )
    return [
        found._replace(coef=padded(found.coef), escape=padded(found.escape))
        for found in fit(fewer, [narrowed(task) for task in tasks])
    ]
