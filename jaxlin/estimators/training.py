"""A training set as the estimators hold it, and fits of several models to it."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxlin.backend import Array, namespace
from jaxlin.devices import to_host
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick
from jaxlin.runtime.fit import fit_all


class Targets(NamedTuple):
    y: Array  # validated, but as it was given
    values: Array  # (targets, rows), as the loss takes them
    weight: Array
    n_outputs: int
    #: For each class, a factor on its rows' weights in its own fit against the rest.
    class_factors: Array = None


class Training(NamedTuple):
    """Validated arguments of `fit`, and the same as the runtime takes them."""

    X: Any
    y: Array
    sample_weight: Array
    data: Data
    class_factors: Array = None
    groups: Any = None

    def row_weights(self) -> Array:
        """Each row's own weight times its class's, on the host. None if there are none."""
        weight = to_host(self.data.weight)
        if self.class_factors is None:
            return weight
        factors = self.class_factors[to_host(self.data.y).argmax(axis=0)]
        return factors if weight is None else factors * weight

    def parts(self, data: Data) -> Iterator[tuple[Data, slice]]:
        """The whole data or a fold, under each weighting, with the targets that have it."""
        if self.class_factors is None:
            yield data, slice(None)
            return
        y, weight = data.y, data.weight
        y, weight = (y, weight) if data.traced else (to_host(y), to_host(weight))
        for k, factor in enumerate(self.class_factors):
            own = namespace(y).where(y[k] > 0, factor, 1).astype(y.dtype)
            own = own if weight is None else own * weight
            yield data.replace(weight=own), slice(k, k + 1)

    def tasks(self, model: Any) -> list[tuple[Data, Task]]:
        """A model's tasks, one for each target, with the data under its weighting."""
        return [
            (part, task._replace(target=k))
            for part, own in self.parts(self.data)
            for task in model._tasks(part)[own]
            for k in (task.target if isinstance(task.target, range) else [task.target])
        ]

    def fit(self, data: Data, models: list[Any], tick: Tick) -> list[list[Fit]]:
        """Each model's fits to the whole data or a fold. `tick` counts the models."""
        fits: list[list[Fit]] = [[] for _ in models]
        if self.class_factors is not None:
            tick = once_in(len(self.class_factors), tick)
        for part, targets in self.parts(data):
            tasks = [task for model in models for task in model._tasks(part)[targets]]
            each = len(tasks) // len(models)
            report = print if models[0].verbose >= 2 else None
            found = fit_all(part, tasks, once_in(each, tick), report=report)
            for i, fit in enumerate(found):
                fits[i // each].append(fit)
        return fits


def once_in(period: int, tick: Tick) -> Tick:
    calls = itertools.count(1)
    return lambda: None if next(calls) % period else tick()
