"""What the runtime is asked to fit, and what it answers."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array
from jaxlin.losses import Loss, PiecewiseLinear
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser


class Task(NamedTuple):
    """One fit of `solve`'s objective to one of the data's targets."""

    loss: Loss
    penalty: Regulariser  # not yet laid over the unknowns
    #: None joins all the targets. For least squares, a range's `Fit` stacks separate ones.
    target: Any = 0
    method: str = "auto"
    tol: float = 1e-4
    max_iter: int | None = None
    start: tuple[Array, Array] | None = None  # coefficients and intercept
    spectrum: bool = False  # also report the rank and the singular values
    joint_scale: bool = False  # Huber's scale is one more unknown
    seed: int = 0

    @property
    def wants_least_norm(self) -> bool:
        smooth = self.penalty.smooth and not isinstance(self.loss, PiecewiseLinear)
        return smooth and not self.penalty.strength()

    def regulariser(self, data: Data) -> Regulariser:
        return self.penalty.over(data.design_for(self.loss, self.target), data.squares)


def paths(tasks: list[Task]) -> list[tuple[list[int], Array]]:
    """The places of tasks that differ only by a multiple of the penalty, and those."""
    found: list[tuple[list[int], list[float]]] = []
    for place, task in enumerate(tasks):
        for members, multiples in reversed(found):
            if multiple := _multiple(task, tasks[members[0]]):
                members.append(place)
                multiples.append(multiple)
                break
        else:
            found.append(([place], [1.0]))
    return [(members, np.array(multiples)) for members, multiples in found]


def _multiple(task: Task, first: Task) -> float:
    """Zero if they differ otherwise."""
    if task.target != first.target or not first.penalty.strength():
        return 0.0
    multiple = task.penalty.strength() / first.penalty.strength()
    own, tree = jax.tree.flatten((task.loss, task.penalty))
    expected, same = jax.tree.flatten((first.loss, first.penalty.scaled(multiple)))
    agree = tree == same and all(  # type: ignore[operator]
        a is b or np.all((a == b) | (abs(a - b) <= 1e-13 * abs(a)))
        for a, b in zip(own, expected, strict=True)
    )
    return multiple * agree


def regularisers(
    tasks: list[Task], data: Data, columns: Array = slice(None)
) -> Regulariser:
    """The tasks' penalties stacked, on some `columns` and any intercept."""
    p = len(data.shift) if isinstance(columns, slice) else len(columns)

    def stacked(values: list[Array], last: Array) -> Array:
        if values[0] is None:
            return None
        table = np.empty((len(tasks), p + data.intercept))
        if any(type(value) is np.ndarray and value.ndim for value in values):
            values = [np.broadcast_to(v, len(data.shift))[columns] for v in values]
        table[:, :p] = np.array(values).reshape(len(tasks), -1)
        if data.intercept:
            table[:, p] = last
        return table

    penalties = [task.penalty for task in tasks]
    own_l1, own_l2 = zip(
        *[p.on_intercept or (0.0, 0.0) for p in penalties], strict=True
    )
    return Regulariser(
        stacked([p.l2 for p in penalties], own_l2),
        stacked([p.l1 for p in penalties], own_l1),
        stacked([p.lower for p in penalties], -np.inf),
        stacked([p.upper for p in penalties], np.inf),
    )


class Fit(NamedTuple):
    coef: Array
    intercept: Array
    converged: bool
    optimality: float
    n_iter: int
    method: str
    spectrum: tuple[int, Array] | None = None  # the rank and the singular values
    ending: Any = None  # of an SGD run
    #: What a solver leaves for the judge.
    slopes: Array = None  # of the rows' kinks
    sigma: float | None = None  # Huber's scale
    condition: float = np.inf  # of the scaled design, if it has been estimated
    dependent: bool = False  # a shorter fit may predict the same
    #: What the judge adds.
    gap: float = np.inf
    escape: Array = None  # each column's part in a direction that has no end
    blurred: bool = False  # float64 cannot add up its terms well enough
    coarse: bool = False  # float32 cannot at all
