"""Fit a list of tasks to one data set, sharing whatever work they can."""

import contextlib
from collections.abc import Iterator

import numpy as np

from jaxlin.design import Sparse
from jaxlin.losses import Squared
from jaxlin.runtime.blocks import SMALL
from jaxlin.runtime.climb import climb
from jaxlin.runtime.data import Data
from jaxlin.runtime.devices import full_precision
from jaxlin.runtime.iterative import fit_iteratively
from jaxlin.runtime.lasso import fit_lassos
from jaxlin.runtime.least_norm import shortened
from jaxlin.runtime.mixed import fit_mixed
from jaxlin.runtime.progress import Tick
from jaxlin.runtime.ridge import fit_ridges
from jaxlin.runtime.screen import vouch
from jaxlin.runtime.task import Fit, Task
from jaxlin.runtime.threads import single_blas
from jaxlin.runtime.wide import row_space, shared_pattern
from jaxlin.solvers.base import resolution
from jaxlin.solvers.hessian import cheaper_form, fits_in_memory, require_memory

_EPS = 2.0**-52, 2.0**-23
_DIRECT = ("cholesky", "svd")


def fitting(data: Data) -> contextlib.AbstractContextManager[object]:
    """The settings under which the runtime works; none outlives the block."""
    # BLAS starts no threads for tiny matrices, and needs them to factor huge ones.
    (n, p), quiet = data.matrix.shape, np.errstate(all="ignore")
    if n * p <= SMALL // 16 and p <= 20 and not data.on_device:
        return quiet
    with contextlib.ExitStack() as stack:
        stack.enter_context(quiet)
        if isinstance(data.matrix, Sparse) or min(n, p) < 3000:
            stack.enter_context(single_blas())
        if data.on_device or data.matrix.entries > SMALL:
            stack.enter_context(full_precision())
        return stack.pop_all()


def fit_all(
    data: Data, tasks: list[Task], tick: Tick = lambda: None, per_tick: int = 1
) -> list[Fit]:
    """One `Fit` for each task, in order. `tick` is called for every `per_tick` fits."""
    with fitting(data):
        work = data if "gram" in data.known else data.narrowed
        if not isinstance(tasks[0].loss, Squared):
            work, data = work.robust, data.robust
        fits = fit_mixed(work, tasks)
        if fits is None:
            fits = _fit_by_route(work, tasks, tick, per_tick)
        else:
            for _ in range(len(fits) // per_tick):
                tick()
        least = resolution(_EPS[data.single])
        good = vouch(work, data, tasks, fits, least)
        return [
            good.get(i) or climb(data, task, fit, max(task.tol, least))
            for i, (task, fit) in enumerate(zip(tasks, fits, strict=True))
        ]


def _fit_by_route(
    data: Data, tasks: list[Task], tick: Tick, per_tick: int
) -> list[Fit]:
    reduced = _in_row_space(data, tasks, tick, per_tick)
    if reduced is not None:
        return reduced
    groups: dict[tuple[object, ...], list[int]] = {}
    for i, task in enumerate(tasks):
        groups.setdefault(_route(data, task), []).append(i)
    fits: dict[int, Fit] = {}
    for (route, *_), members in groups.items():
        if len(members) > 1:  # from strong penalties to weak, for the warm starts
            members.sort(key=lambda i: -tasks[i].terms.strength())
        for place, fit in _run(data, [tasks[i] for i in members], route):
            fits[members[place]] = fit
            if len(fits) % per_tick == 0:
                tick()
    return [fits[i] for i in range(len(tasks))]


def uses_moments(data: Data, task: Task) -> bool:
    """Whether a task is solved from the Gram matrix, with one pass over the data."""
    if not isinstance(task.loss, Squared):
        return False
    (n, p), smooth = data.matrix.shape, task.terms.smooth
    if smooth and task.method in _DIRECT:
        return True
    if smooth and task.method != "auto":
        return False
    if p <= 200:
        return True
    if p > n and data.streamed:  # the Gram matrix would be larger than the file
        return False
    if isinstance(data.matrix, Sparse):
        return (smooth and p <= 2000) or (
            cheaper_form(data.design) == "matrix" and p < n
        )
    return fits_in_memory(p) and (task.terms.l1 is None or (p <= 1000 and 4 * p <= n))


def _route(data: Data, task: Task) -> tuple[object, ...]:
    terms = task.terms
    if not isinstance(task.loss, Squared):
        return ("iterative",)
    if terms.smooth:
        return ("ridge" if uses_moments(data, task) else "iterative",)
    if task.method in ("sag", "saga"):
        return ("iterative",)
    route = "lasso on moments" if uses_moments(data, task) else "lasso"
    return (
        route,
        terms.l1 is None,
        terms.lower is None,
        terms.upper is None,
        task.max_iter,
    )


def _run(data: Data, tasks: list[Task], route: object) -> Iterator[tuple[int, Fit]]:
    if route == "ridge":
        require_memory(data.matrix.shape[1], f"solver={tasks[0].method!r}")
        return enumerate(fit_ridges(data, tasks))
    if route == "iterative":
        return enumerate(fit_iteratively(data, tasks))
    return fit_lassos(data, tasks, route == "lasso on moments")


def _in_row_space(
    data: Data, tasks: list[Task], tick: Tick, per_tick: int
) -> list[Fit] | None:
    (n, p), first = data.matrix.shape, tasks[0]
    if p <= max(n, 200) or data.on_device or not fits_in_memory(n):
        return None
    squared = isinstance(first.loss, Squared)
    # Past a few thousand rows, products with X cost less than the rows × rows matrix.
    is_sparse = isinstance(data.matrix, Sparse)
    worthwhile = n <= (2000 if is_sparse else 3000) and p > (
        2000 if is_sparse and squared else 2 * n
    )
    direct = squared and (
        first.method in _DIRECT or (first.method == "auto" and not is_sparse)
    )
    if not (direct or (worthwhile and first.method == "auto")):
        return None
    factor = shared_pattern([task.terms for task in tasks])
    space = None if factor is None else row_space(data, factor)
    if space is None:
        return None
    reduced = [space.task(task) for task in tasks]
    small = space.reduce(data)
    fits = _fit_by_route(small, reduced, tick, per_tick)
    return space.expand([shortened(small, fit) for fit in fits])
