"""SGD on concrete data: its coordinates, its runs, and what one chunk leaves the next."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, fetch, namespace
from jaxlin.design import Design, draw_rows
from jaxlin.devices import like_rows, to_host
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick
from jaxlin.solvers.sgd import SGD, Setup, loss_scales, measure
from jaxlin.solvers.sgd.epoch import Iterate, Monitor
from jaxlin.solvers.sgd.feeder import Feeder, Lanes

_MOST_LANES = 32
_LANE_ENTRIES = 2**22  # in any one array of all the lanes together
_SAMPLE = 2**17  # entries from which the largest eigenvalue is estimated
_BLOWN_UP = 1e4  # the growth of the mean squared slope that counts as divergence


class Run(NamedTuple):
    """One run. The task's penalty is for a loss that is averaged over rows, not weights."""

    task: Task
    solver: SGD
    alpha: float
    memory: dict[str, Any] | None = None  # what its last chunk left


class Ending(NamedTuple):
    """How a run ended, and what resuming it needs."""

    curve: Array
    memory: dict[str, Any]
    diverged: bool


class RunningMoments(NamedTuple):
    """Weighted means over all the rows so far."""

    rows: int
    total: float
    shift: Array
    squares: Array  # about the shift
    target: Array

    def merged(self, new: "RunningMoments") -> "RunningMoments":
        total = self.total + new.total
        share, gap = new.total / total, new.shift - self.shift
        squares = self.squares + share * (new.squares - self.squares)
        squares[: len(gap)] += share * (1 - share) * gap**2
        target = self.target + share * (new.target - self.target)
        return RunningMoments(
            self.rows + new.rows, total, self.shift + share * gap, squares, target
        )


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
    """With `chunked`, each run takes one epoch, and `before` sums up the earlier chunks."""

    def __init__(
        self,
        data: Data,
        solver: SGD,
        held: Array = None,
        chunked: bool = False,
        before: RunningMoments | None = None,
    ) -> None:
        self.data, self.chunked, (n, p) = data, chunked, data.matrix.shape
        n = n if data.real is None else int(data.real.sum())
        target = fetch(data.y @ data.shares)
        moments = RunningMoments(n, data.total, data.shift, data.squares(), target)
        self.moments = moments = moments if before is None else before.merged(moments)
        unit, doubt = moments.total / moments.rows, np.zeros(data.design.width)
        if chunked:  # the first few rows may differ by much less than later ones
            doubt[:p] = moments.shift**2 * np.exp(-moments.rows)
        bare = Problem(data.design, data.y, data.shares, None, None, data.offset)  # type: ignore[arg-type]
        mass, drift = data.total / unit, moments.shift - data.shift
        rest = self._placed(held), drift, doubt, self._sample(n)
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
        width = max(self.data.design.width, self.table.capacity)
        most = max(1, min(_LANE_ENTRIES // width, _MOST_LANES))
        size = -(-len(runs) // -(-len(runs) // most))
        waiting: dict[int, list[tuple[int, _Lane]]] = {}
        for i, run in enumerate(runs):
            lane = _Lane(self, run)
            waiting.setdefault(lane.stride, []).append((i, lane))
            if len(waiting[lane.stride]) == size:
                yield from self._together(waiting.pop(lane.stride), size, tick)
        for group in waiting.values():
            yield from self._together(group, size, tick)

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
            yield i, lane.finish(iterate, curves[:, k])


class _Lane:
    """One run's way into the kernel and out again."""

    def __init__(self, passes: Passes, run: Run) -> None:
        self.passes, self.run = passes, run
        data, (task, solver, alpha, memory) = passes.data, run
        penalty = task.regulariser(data)
        l1 = None if penalty.l1 is None else penalty.l1 / passes.unit
        penalty = penalty.replace(l1=l1, l2=penalty.l2 / passes.unit)
        problem = data.problem(task.loss, penalty, task.target)
        self.problem = problem = problem.replace(weight=passes.shares)

        level = self._level(problem)
        self.scales = self._scales(problem, level)
        theta = np.zeros(problem.design.width)
        theta[len(data.shift) :] = level
        self.start_slope = 0.0 if memory is None else memory["start_slope"]
        if task.start is not None:
            theta = self._unknowns(task.start, passes.moments.shift)
            if memory is None:
                self.start_slope = self._measure(task.start)[2]
        theta = penalty.feasible(theta)
        descent, iterate, stride = passes.launch(
            solver, problem, self.scales, alpha, theta
        )
        iterate = iterate if memory is None else self._resumed(iterate, memory)
        self.packed = Lanes(descent, np.int32(task.target), iterate)
        self.stride = int(stride)

    def _level(self, problem: Problem) -> float:
        """The constant prediction from which a run starts."""
        if not (problem.design.intercept and self.run.solver.precondition):
            return 0.0
        level = problem.loss.baseline(self.passes.moments.target[self.run.task.target])
        if problem.offset is None:
            return level
        return level - fetch(problem.offset @ problem.weight)

    def _scales(self, problem: Problem, level: float) -> Array:
        """The mean loss and squared slope of that prediction, over all rows so far."""
        z = namespace(problem.y).full_like(problem.y, level)
        z = z if problem.offset is None else z + problem.offset
        scales = np.array(loss_scales(problem, z), float)
        if not np.isfinite(scales).all():
            raise ValueError("y has values too large to square. Rescale it.")
        if self.run.memory is None:
            return scales
        share = self.passes.data.total / self.passes.moments.total
        return share * scales + (1 - share) * self.run.memory["scales"]

    def _unknowns(self, model: tuple[Array, Array], shift: Array) -> Array:
        return self.problem.design.unknowns(
            np.asarray(model[0]), np.asarray(model[1]), shift
        )

    def _resumed(self, iterate: Iterate, memory: dict[str, Any]) -> Iterate:
        theta, _, mean, inner, _ = iterate
        monitor = Monitor(seen=memory["seen"], heat=memory["heat"])
        if (
            self.run.solver.average and memory["averaged"]
        ):  # the model so far is the mean
            theta = self._unknowns(memory["last"], self.passes.moments.shift)
            monitor = monitor._replace(averaged=memory["averaged"])
        leaves, tree = jax.tree.flatten(inner)
        if list(map(np.shape, leaves)) == list(map(np.shape, memory["optimizer"])):
            inner = jax.tree.unflatten(tree, memory["optimizer"])
        theta, pull, packed = (
            np.asarray(a, iterate.theta.dtype) for a in (theta, memory["pull"], monitor)
        )
        return Iterate(theta, pull, mean, inner, packed)

    def _measure(self, model: tuple[Array, Array]) -> list[float]:
        theta = self._unknowns(model, self.passes.data.shift)
        measures = measure(self.problem, theta, self.passes.squares, self.scales)
        return list(map(float, measures))

    def finish(self, iterate: Iterate, curve: Array) -> Fit:
        passes, design = self.passes, self.problem.design
        monitor = Monitor(*iterate.monitor.tolist())
        last = design.model(iterate.theta.astype(float), passes.moments.shift)
        coef, intercept = last
        if monitor.averaged:
            mean = self.problem.penalty.feasible(iterate.mean.astype(float))
            coef, intercept = design.model(mean, passes.moments.shift)
        value, optimality, slope = self._measure((coef, intercept))
        epochs = max(int(monitor.epochs), 1)
        curve = np.append(curve[: epochs - 1], [value]) * passes.unit
        # The slope of a loss that grows linearly is bounded, so only overflow counts there.
        usual = max(self.scales[1], self.start_slope)
        diverged = not np.isfinite(value) or bool(0 < _BLOWN_UP * usual < slope)
        memory = {
            "seen": monitor.seen,
            "averaged": monitor.averaged,
            # Only `fit` sees the objective fall, so only there may the step stay cooled.
            "heat": monitor.heat
            if self.run.solver.learning_rate == "adaptive"
            else 1.0,
            "last": last if self.run.solver.average else None,
            "pull": np.array(iterate.pull),
            "optimizer": [np.array(a) for a in jax.tree.leaves(iterate.inner)],
            "scales": self.scales,
            "start_slope": self.start_slope,
        }
        ending = Ending(curve, memory, diverged)
        return Fit(
            coef,
            intercept,
            bool(monitor.settled),
            optimality,
            epochs,
            "sgd",
            ending=ending,
        )
