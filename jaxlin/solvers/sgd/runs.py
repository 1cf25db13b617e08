"""SGD on concrete data: its coordinates, its runs, and what one chunk leaves the next."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, fetch, namespace
from jaxlin.design import Design, draw_rows, staging
from jaxlin.devices import like_rows, to_host
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick
from jaxlin.solvers.minibatches import lowered
from jaxlin.solvers.sgd import SGD, Setup, loss_scales, measure
from jaxlin.solvers.sgd.epoch import Iterate, Monitor
from jaxlin.solvers.sgd.feeder import Feeder, Lanes
from jaxlin.solvers.sgd.moments import Layout, RunningMoments
from jaxlin.threads import for_each

_MOST_LANES = 32
_LANE_ENTRIES = 2**22  # in any one array of all the lanes together
_LAZY_ENTRIES = 2**23  # the same for lazy lanes, which hold few such arrays
_THREADED_LANES = 16
_CACHED = 2**17  # entries
_SAMPLE = 2**17  # entries from which the largest eigenvalue is estimated
_BLOWN_UP = 1e4  # the growth of the mean squared slope that counts as divergence


class Run(NamedTuple):
    """One run. The task's penalty is for a loss that is averaged over rows, not weights."""

    task: Task
    solver: SGD
    alpha: float
    memory: dict[str, Any] | None = None  # what its last chunk left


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


class Ending(NamedTuple):
    """How a run ended, and what resuming it needs."""

    curve: Array
    memory: dict[str, Any]
    diverged: bool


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
        waiting: dict[int, list[tuple[int, _Lane]]] = {}
        for i, run in enumerate(runs):
            lane = _Lane(self, [run])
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
                lane = _Lane(self, runs[first : first + size])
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
        self, group: list[tuple[int, "_Lane"]], size: int, tick: Tick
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


class _Lane:
    """A run's way into the kernel and out again. Lazy runs of one model go together.

    Their arrays then have a leading axis, which a single run's lack.
    """

    def __init__(self, passes: Passes, runs: list[Run]) -> None:
        self.passes, self.runs, data = passes, runs, passes.data
        task, self.solver, alpha, memory = runs[0]
        self.shape = (len(runs),) if passes.table.lazy else ()
        self.target = self._joined([run.task.target for run in runs])
        penalty = task.regulariser(data)
        l1 = None if penalty.l1 is None else penalty.l1 / passes.unit
        penalty = penalty.replace(l1=l1, l2=penalty.l2 / passes.unit)
        problem = data.problem(task.loss, penalty, self.target)
        self.problem = problem = problem.replace(weight=passes.shares)

        level = self._level(problem)
        self.scales = self._scales(problem, level)
        self.start_slope = self._recalled("start_slope") if memory else 0 * level
        if task.start is None:
            theta = np.zeros((*self.shape, problem.design.width))
            theta[..., len(data.shift) :] = level[..., None]
        else:
            start = self._model([run.task.start for run in runs])
            theta = problem.design.unknowns(*start, passes.moments.shift)
            if memory is None:
                self.start_slope = self._measure(*start)[2].reshape(self.shape)
        descent, iterate, stride = passes.launch(
            self.solver, problem, self.scales, alpha, penalty.feasible(theta)
        )
        monitor = np.tile(iterate.monitor, (*self.shape, 1))
        iterate = iterate._replace(monitor=monitor)
        iterate = iterate if memory is None else self._resumed(iterate)
        self.packed = Lanes(descent, self.target.astype(np.int32), iterate)
        self.stride = int(stride)

    def _joined(self, values: list[Any]) -> Array:
        return np.array(values) if self.shape else np.asarray(values[0])[()]

    def _model(self, models: list[Any]) -> list[Array]:
        return [self._joined(list(part)) for part in zip(*models, strict=True)]

    def _recalled(self, name: str) -> Array:
        return self._joined([run.memory[name] for run in self.runs if run.memory])

    def _level(self, problem: Problem) -> Array:
        """The constant prediction from which a run starts."""
        if not (problem.design.intercept and self.solver.precondition):
            return np.zeros(self.shape)
        level = np.asarray(
            problem.loss.baseline(self.passes.moments.target[self.target])
        )
        if problem.offset is None:
            return level
        return np.asarray(level - fetch(problem.offset @ problem.weight))

    def _scales(self, problem: Problem, level: Array) -> Array:
        """The mean loss and squared slope of that prediction, over all rows so far."""
        z = namespace(problem.y).full_like(
            problem.y, level[..., None] if self.shape else level[()]
        )
        z = z if problem.offset is None else z + problem.offset
        scales = np.array(loss_scales(problem, z), float).reshape(2, *self.shape)
        if not np.isfinite(scales).all():
            raise ValueError("y has values too large to square. Rescale it.")
        if self.runs[0].memory is None:
            return scales
        share = self.passes.data.total / self.passes.moments.total
        return share * scales + (1 - share) * self._recalled("scales").T

    def _resumed(self, iterate: Iterate) -> Iterate:
        theta, pull, mean, inner, _ = iterate
        memories: list[Any] = [run.memory for run in self.runs]
        memory = memories[0]
        monitor = Monitor(seen=self._recalled("seen"), heat=self._recalled("heat"))
        if self.solver.average and memory["averaged"]:  # the model so far is the mean
            last = self._model([each["last"] for each in memories])
            theta = self.problem.design.unknowns(*last, self.passes.moments.shift)
            monitor = monitor._replace(averaged=self._recalled("averaged"))
        if not (pull is None or memory["pull"] is None):
            pull = self._recalled("pull")
        leaves, tree = jax.tree.flatten(inner)
        if list(map(np.shape, leaves)) == list(map(np.shape, memory["optimizer"])):
            inner = jax.tree.unflatten(tree, memory["optimizer"])
        packed = np.transpose(np.broadcast_arrays(*monitor))
        theta, pull, packed = lowered((theta, pull, packed), iterate.theta.dtype)
        return Iterate(theta, pull, mean, inner, packed)

    def _measure(self, coef: Array, intercept: Array) -> Array:
        """The objective, optimality and mean squared slope, shaped (3, runs)."""
        problem, squares = self.problem, self.passes.squares
        theta = problem.design.unknowns(coef, intercept, self.passes.data.shift)
        if not self.shape:
            return np.array(
                [*map(float, measure(problem, theta, squares, self.scales))]
            )[:, None]
        found, size = [], max(1, _CACHED // max(problem.design.matrix.shape))
        for first in range(0, len(theta), size):
            some, offset = slice(first, first + size), problem.offset
            offset = offset[some] if np.ndim(offset) == 2 else offset
            part = problem.replace(y=problem.y[some], offset=offset)
            found.append(
                measure(part, theta[some], squares, self.scales[:, some, None])
            )
        return np.concatenate(found, axis=1)[..., 0]

    def finish(self, iterate: Iterate, curves: Array) -> list[Fit]:
        """`curves` is (epochs, runs)."""
        passes, design, count = self.passes, self.problem.design, len(self.runs)
        monitors = iterate.monitor.reshape(count, -1)
        theta = np.ascontiguousarray(iterate.theta, float)
        last = model = design.model(theta, passes.moments.shift)
        if iterate.mean is not None:
            mean = self.problem.penalty.feasible(iterate.mean.astype(float))
            averaged = np.asarray(Monitor(*iterate.monitor.T).averaged)[..., None] > 0
            model = design.model(np.where(averaged, mean, theta), passes.moments.shift)
        measures, fits = self._measure(*model).T.tolist(), []
        for k, (value, optimality, slope) in enumerate(measures):
            monitor, at = Monitor(*monitors[k].tolist()), k if self.shape else ()
            epochs = max(int(monitor.epochs), 1)
            curve = np.append(curves[: epochs - 1, k], [value]) * passes.unit
            # The slope of a loss that grows linearly is bounded, so only overflow counts.
            scales, start_slope = self.scales.T[at], float(self.start_slope[at])
            usual = max(scales[1], start_slope)
            diverged = not np.isfinite(value) or bool(0 < _BLOWN_UP * usual < slope)
            memory = {
                "seen": monitor.seen,
                "averaged": monitor.averaged,
                # Only `fit` sees the objective fall, so only there may the step stay cooled.
                "heat": monitor.heat
                if self.solver.learning_rate == "adaptive"
                else 1.0,
                "last": (last[0][at], last[1][at]) if self.solver.average else None,
                "pull": None if iterate.pull is None else np.array(iterate.pull[at]),
                "optimizer": [np.array(a) for a in jax.tree.leaves(iterate.inner)],
                "scales": scales,
                "start_slope": start_slope,
            }
            status = bool(monitor.settled), optimality, epochs, "sgd"
            ending = Ending(curve, memory, diverged)
            fits.append(Fit(model[0][at], model[1][at], *status, ending=ending))
        return fits
