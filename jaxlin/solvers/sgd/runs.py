"""SGD on concrete data: its coordinates, and its runs in groups."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxlin.backend import Array, fetch
from jaxlin.design import Design, draw_rows, staging
from jaxlin.devices import like_rows, to_host
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit
from jaxlin.progress import Tick
from jaxlin.solvers.sgd import SGD, Setup
from jaxlin.solvers.sgd.epoch import Iterate
from jaxlin.solvers.sgd.feeder import Feeder
from jaxlin.solvers.sgd.lane import Lane, Run
from jaxlin.solvers.sgd.moments import Layout, RunningMoments
from jaxlin.threads import for_each

_MOST_LANES = 32
_LANE_ENTRIES = 2**22  # in any one array of all the lanes together
_LAZY_ENTRIES = 2**23  # the same for lazy lanes, which hold few such arrays
_THREADED_LANES = 16
_SAMPLE = 2**17  # entries from which the largest eigenvalue is estimated


def narrowed(runs: list[Run], layout: Layout) -> list[Run]:
    """The runs of one model, on the layout's columns."""
    penalty = runs[0].task.penalty
    terms = "l2", "l1", "lower", "upper"
    penalty = penalty.replace(**{t: layout.taken(getattr(penalty, t)) for t in terms})

    def narrow(run: Run) -> Run:
        start = run.task.start and (layout.taken(run.task.start[0]), run.task.start[1])
        task = run.task._replace(penalty=penalty, start=start)
        return run._replace(task=task, memory=run.memory and layout.memory(run.memory))

    return list(map(narrow, runs))


def marks(runs: list[Run]) -> list[Array]:
    """Arrays that are not zero where one model's coefficients may start or must end."""
    starts = [run.task.start[0] for run in runs if run.task.start is not None]
    return [runs[0].task.penalty.feasible(0.0), *starts]


def for_steps(data: Data, centre: bool) -> Data:
    """The same data, about its exact means or else not centred at all.

    Large storage centres itself on a sample, which depends on how the rows are split.
    """
    data = data.narrowed.replace(centre=centre)
    if centre and data.intercept and (data.matrix.blocked or data.on_device):
        matrix, squares = data.design.matrix, data.squares()[:-1]
        step = (squares > 0) * matrix.tdot(data.shares)
        shift = (data.shift + step).astype(matrix.dtype).astype(float)
        gap = (shift - data.shift).astype(matrix.dtype)
        squares = np.maximum(squares - gap**2, data.design.eps * squares)
        data.sums.squares = np.append(squares, data.squares()[-1])
        data.centred = data.design.replace(matrix=matrix.shifted(gap)), shift
    return data


class Passes(Setup):
    """With `chunked`, each run takes one epoch, and `before` sums up the earlier chunks.

    Steps may be lazy if the runs' one penalty is given as `lazy`.
    """

    def __init__(
        self,
        data: Data,
        solver: SGD,
        held: Array = None,
        chunked: bool = False,
        before: RunningMoments | None = None,
        lazy: Regulariser | None = None,
    ) -> None:
        self.data, self.chunked, (n, p) = data, chunked, data.matrix.shape
        n = n if data.real is None else int(data.real.sum())
        target = fetch(data.y @ data.shares)
        squares, filled = data.squares(), None
        rows: Any = data.design.matrix.batches()
        if lazy and rows.scatters:
            filled = np.append(rows.counts() / n, [1.0] * data.intercept)
        moments = RunningMoments(n, data.total, data.shift, squares, target, filled)
        self.moments = moments = moments if before is None else before.merged(moments)
        unit, doubt = moments.total / moments.rows, np.zeros(data.design.width)
        if chunked:  # the first few rows may differ by much less than later ones
            doubt[:p] = moments.shift**2 * np.exp(-moments.rows)
        bare = Problem(data.design, data.y, data.shares, None, None, data.offset)  # type: ignore[arg-type]
        mass, drift = data.total / unit, moments.shift - data.shift
        rest: Any = (
            self._placed(held),
            drift,
            doubt,
            self._sample(n),
            rows,
            moments.filled,
        )
        strength = lazy.l2 + (0 if lazy.l1 is None else lazy.l1) if lazy else 0.0
        rest = *rest, strength / unit
        super().__init__(solver, bare, moments.squares, n, mass, unit, *rest)
        self.shares = data.shares if held is None else self.table.notes[0] / mass
        seed = solver.seed if solver.shuffle else None
        self.feeder = Feeder(self.table, data.matrix, seed, data.real)
        self.table = self.feeder.table  # frees the rows from which it was copied

    def _placed(self, values: Array) -> Array:
        """A host array with an entry for each row, where the rows are."""
        rows = self.data.matrix.device_array
        return values if rows is None else like_rows(rows, values)

    def _sample(self, n_rows: int) -> tuple[Design, Array] | None:
        data, design = self.data, self.data.design
        count = max(64, _SAMPLE // design.width)
        if n_rows <= 2 * count or design.matrix.sparse:
            return None
        index = draw_rows(to_host(data.even_shares), design.n_rows, count)
        if data.on_device:  # weights pick the sample, so that no row has to move
            return design, self._placed(np.bincount(index, None, design.n_rows) / count)
        return design.rows(index), np.full(count, 1 / count)

    def fit(self, runs: list[Run], tick: Tick) -> Iterator[tuple[int, Fit]]:
        """Each run's place in the list, and its fit. `tick` counts epochs."""
        if self.table.lazy:
            yield from enumerate(self._lazily(runs, tick))
            return
        width = max(self.data.design.width, self.table.capacity)
        most = max(1, min(_LANE_ENTRIES // width, _MOST_LANES))
        size = -(-len(runs) // -(-len(runs) // most))
        waiting: dict[int, list[tuple[int, Lane]]] = {}
        for i, run in enumerate(runs):
            lane = Lane(self, [run])
            waiting.setdefault(lane.stride, []).append((i, lane))
            if len(waiting[lane.stride]) == size:
                yield from self._together(waiting.pop(lane.stride), size, tick)
        for group in waiting.values():
            yield from self._together(group, size, tick)

    def _lazily(self, runs: list[Run], tick: Tick) -> list[Fit]:
        """One model's classes, in groups of one size, so that they share a kernel."""
        most = max(1, _LAZY_ENTRIES // max(self.data.matrix.shape))
        count = max(-(-len(runs) // most), 1 + (len(runs) >= _THREADED_LANES))
        size, fits = -(-len(runs) // count), list[Any](runs)

        def work(group: slice) -> None:
            first = min(group.start * size, len(runs) - size)
            with jax.enable_x64(True), staging.beside(None):  # these are by thread
                lane = Lane(self, runs[first : first + size])
                y = staging.padded(lane.problem.y.T, self.feeder.length, 0)
                lanes = lane.packed._replace(iterate=_turned(lane.packed.iterate), y=y)
                shown = (lambda: None) if first else tick
                end, curves = self.feeder.run(
                    lanes, lane.stride, not self.chunked, shown
                )
            own = slice(group.start * size - first, None)  # the last group may overlap
            fits[first + own.start : first + size] = lane.finish(_turned(end), curves)[
                own
            ]

        for_each(work, -(-len(runs) // size), 1)
        return fits

    def _together(
        self, group: list[tuple[int, Lane]], size: int, tick: Tick
    ) -> Iterator[tuple[int, Fit]]:
        members = [lane.packed for _, lane in group]
        members += members[-1:] * (size - len(members))  # one kernel serves all groups
        lanes = jax.tree.map(lambda *arrays: np.array(arrays), *members)
        iterates, curves = self.feeder.run(
            lanes, group[0][1].stride, not self.chunked, tick
        )
        for k, (i, lane) in enumerate(group):
            iterate = jax.tree.map(lambda a, k=k: a[k], iterates)
            yield i, lane.finish(iterate, curves[:, k, None])[0]


def _turned(iterate: Iterate) -> Iterate:
    """Between the host's layout and that of lazy steps, where the lanes come last."""
    theta, pull, mean = (a if a is None else a.T for a in iterate[:3])
    return iterate._replace(theta=theta, pull=pull, mean=mean)
