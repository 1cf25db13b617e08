"""SGD on concrete data: its coordinates, its runs, and what one chunk leaves the next."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, on_device
from jaxlin.design import Sparse
from jaxlin.runtime import staging
from jaxlin.runtime.data import Data, store
from jaxlin.runtime.devices import to_host
from jaxlin.runtime.epochs import Feeder, Lanes
from jaxlin.runtime.progress import Tick
from jaxlin.runtime.task import Fit, Task
from jaxlin.solvers import scaling
from jaxlin.solvers.curvature import draw_rows
from jaxlin.solvers.epoch import Descent, Track, Walker
from jaxlin.solvers.problem import Problem
from jaxlin.solvers.sgd import SGD, Terrain
from jaxlin.solvers.table import Table, capacity_for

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
    """A `Fit`'s `extra`."""

    curve: Array
    memory: dict[str, Any]
    diverged: bool


class Census(NamedTuple):
    """Weighted means over all the rows so far."""

    rows: int
    total: float
    shift: Array
    squares: Array  # about the shift
    target: Array

    def merged(self, new: "Census") -> "Census":
        total = self.total + new.total
        share, gap = new.total / total, new.shift - self.shift
        squares = self.squares + share * (new.squares - self.squares)
        squares[: len(gap)] += share * (1 - share) * gap**2
        target = self.target + share * (new.target - self.target)
        return Census(
            self.rows + new.rows, total, self.shift + share * gap, squares, target
        )


def on_host(data: Data, centre: bool) -> Data:
    """The same data where the host can pick rows from it, without any padding."""
    matrix: Any = data.matrix
    if not isinstance(matrix, Sparse):
        values = matrix.values
        if (
            on_device(values)
            or data.real is not None
            or getattr(matrix, "device", None)
        ):
            matrix = store(data.unpadded(to_host(values).T).T, matrix.dtype)
    y, weight, offset = map(data.unpadded, (data.y, data.weight, data.offset))
    return Data(matrix, y, weight, offset, data.intercept, centre)


class Course:
    """A data set made ready for runs that share `solver`'s batch size, order and scaling.

    `held` marks rows that only validate. With `chunked`, each run takes one epoch, and
    `before` sums up the earlier chunks.
    """

    def __init__(
        self,
        data: Data,
        solver: SGD,
        held: Array = None,
        chunked: bool = False,
        before: Census | None = None,
    ) -> None:
        self.data, self.chunked, self.validates = data, chunked, held is not None
        design, (n, p), dtype = data.design, data.matrix.shape, data.matrix.dtype
        census = Census(n, data.total, data.shift, data.squares(), data.y @ data.shares)
        self.census = census = census if before is None else before.merged(census)
        self.unit = census.total / census.rows

        self.metric = np.ones(design.width)
        if solver.precondition:
            squares = census.squares.astype(float)
            if chunked:  # the first few rows may differ by much less than later ones
                squares[:p] += census.shift**2 * np.exp(-census.rows)
            self.metric = scaling.inverse_scales(squares)
        drift = census.shift - data.shift
        self.top = self._top_eigenvalue() + drift**2 @ self.metric[:p]

        rows = staging.host_rows(design.matrix)
        rows = rows.replace(shift=(rows.shift + drift).astype(dtype))
        weight = data.shares * (data.total / self.unit)
        notes = np.zeros((3, n), dtype)
        notes[0], self.shares = weight, data.shares
        if held is not None:
            notes[:2] = weight * ~held, weight * held
            notes[:2] *= n / notes[:2].sum(axis=1, keepdims=True)
            self.shares = notes[0] / n
        if solver.precondition and solver.optimizer is None:
            notes[2] = staging.row_norms(rows, self.metric[:p]) + design.intercept
        self.capacity, self.least = capacity_for(rows, n), rows.least_batch()
        if solver.batch_size is not None:
            self.capacity = min(int(solver.batch_size), staging.bucket(n))
        table = Table(
            rows, data.y, data.offset, notes, design.intercept, None, self.capacity
        )
        seed = solver.seed if solver.shuffle else None
        self.feeder = Feeder(table, data.matrix.entries, seed, data.streamed)

    def _top_eigenvalue(self) -> Array:
        design, weight = self.data.design, self.data.shares
        count = max(64, _SAMPLE // design.width)
        if design.n_rows > 2 * count and not isinstance(design.matrix, Sparse):
            design = design.rows(draw_rows(weight, design.n_rows, count))
            weight = np.full(count, 1 / count)
        return scaling.top_eigenvalue(design, weight, self.metric)

    def fit(self, runs: list[Run], tick: Tick) -> Iterator[tuple[int, Fit]]:
        """Each run's place in the list, and its fit. `tick` counts epochs."""
        width = max(self.data.design.width, self.feeder.length)
        most = int(np.clip(_LANE_ENTRIES // width, 1, _MOST_LANES))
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
        walkers, curves = self.feeder.run(
            lanes, group[0][1].stride, not self.chunked, tick
        )
        for k, (i, lane) in enumerate(group):
            walker = jax.tree.map(lambda a, k=k: a[k], walkers)
            yield i, lane.finish(walker, curves[:, k])


class _Lane:
    """One run's way into the kernel and out again."""

    def __init__(self, course: Course, run: Run) -> None:
        self.course, self.run = course, run
        data, task, solver = course.data, run.task, run.solver
        penalty, dtype = task.regulariser(data), data.matrix.dtype
        l1 = None if penalty.l1 is None else penalty.l1 / course.unit
        penalty = penalty.replace(l1=l1, l2=penalty.l2 / course.unit)
        problem = data.problem(task.loss, penalty, task.target)
        self.problem = problem = problem.replace(weight=course.shares)

        level = self._level(problem)
        self.scales = self._scales(problem, level)
        self.curvature = scaling.secant_curvature(*self.scales)
        trace = course.metric @ course.census.squares
        terrain = Terrain(
            trace,
            course.top,
            self.scales[0],
            self.curvature,
            len(problem.y),
            course.census.squares[: len(data.shift)].mean(),
            course.unit,
        )
        pace, stride = solver.plan(terrain, run.alpha, course.capacity, course.least)
        pace = pace._replace(validates=course.validates)
        if not solver.precondition:  # scikit-learn's absolute `tol`
            pace = pace._replace(tol=pace.tol / course.unit)
        self.stride = int(stride)

        walker = self._first_walker(level)
        loss, penalty, metric, vectors = jax.tree.map(
            lambda a: np.asarray(a, dtype),
            (task.loss, penalty, course.metric, walker[:3]),
        )
        textbook = not solver.precondition
        descent = Descent(
            loss, penalty, np.array(pace, dtype), metric, solver.optimizer, textbook
        )
        walker = Walker(*vectors, walker.inner, walker.track)  # type: ignore[call-arg]
        self.packed = Lanes(descent, np.int32(task.target), walker)

    def _level(self, problem: Problem) -> float:
        """The constant prediction from which a run starts."""
        if not (problem.design.intercept and self.run.solver.precondition):
            return 0.0
        level = problem.loss.baseline(self.course.census.target[self.run.task.target])
        return (
            level if problem.offset is None else level - problem.offset @ problem.weight
        )

    def _scales(self, problem: Problem, level: float) -> Array:
        """The mean loss and squared slope of that prediction, over all rows so far."""
        z = np.full_like(problem.y, level)
        local = problem.evaluate(z if problem.offset is None else z + problem.offset)
        scales = np.array([local.value, scaling.slope_squared(problem, local)], float)
        if not np.isfinite(scales).all():
            raise ValueError("y has values too large to square. Rescale it.")
        if self.run.memory is None:
            return scales
        share = self.course.data.total / self.course.census.total
        return share * scales + (1 - share) * self.run.memory["scales"]

    def _first_walker(self, level: float) -> Walker:
        course, (task, solver, _, memory) = self.course, self.run
        design, penalty, shift = (
            self.problem.design,
            self.problem.penalty,
            course.census.shift,
        )
        dtype = design.matrix.dtype

        def unknowns(model: tuple[Array, Array]) -> Array:
            return design.unknowns(np.asarray(model[0]), np.asarray(model[1]), shift)

        theta = np.zeros(design.width)
        theta[len(shift) :] = level
        self.start_slope = 0.0
        if task.start is not None:
            theta = unknowns(task.start)
            if memory is None:
                self.start_slope = self._measure(*task.start)[2]
        theta = penalty.feasible(theta).astype(dtype)
        walker = solver.walker(penalty, theta, course.metric.astype(dtype))
        if memory is None:
            return walker
        self.start_slope = memory["start_slope"]
        track = Track(seen=memory["seen"], heat=memory["heat"])
        if solver.average and memory["averaged"]:  # the model so far is the mean
            walker = walker._replace(theta=unknowns(memory["last"]))
            track = track._replace(averaged=memory["averaged"])
        leaves, tree = jax.tree.flatten(walker.inner)
        if list(map(np.shape, leaves)) == list(map(np.shape, memory["optimizer"])):
            walker = walker._replace(
                inner=jax.tree.unflatten(tree, memory["optimizer"])
            )
        return walker._replace(pull=memory["pull"], track=np.array(track, dtype))

    def _measure(self, coef: Array, intercept: Array) -> tuple[float, float, float]:
        """A model's objective, optimality and mean squared slope on this data."""
        problem, design = self.problem, self.problem.design
        theta = design.unknowns(coef, np.asarray(intercept), self.course.data.shift)
        local = problem.evaluate(problem.predict(theta))
        value = local.value + problem.penalty(theta)
        optimality = scaling.optimality(
            problem.penalty,
            theta,
            design.tdot(local.slope),
            self.curvature * self.course.census.squares,
            value + design.eps * self.scales[0],
            design.eps,
        )
        return (
            float(value),
            float(optimality),
            float(scaling.slope_squared(problem, local)),
        )

    def finish(self, walker: Walker, curve: Array) -> Fit:
        course, design = self.course, self.problem.design
        track = Track(*walker.track.tolist())
        last = design.model(walker.theta.astype(float), course.census.shift)
        coef, intercept = last
        if track.averaged:
            mean = self.problem.penalty.feasible(walker.mean.astype(float))
            coef, intercept = design.model(mean, course.census.shift)
        value, optimality, slope = self._measure(coef, intercept)
        epochs = max(int(track.epochs), 1)
        curve = np.append(curve[: epochs - 1], [value]) * course.unit
        # The slope of a loss that grows linearly is bounded, so only overflow counts there.
        usual = max(self.scales[1], self.start_slope)
        diverged = not np.isfinite(value) or bool(0 < _BLOWN_UP * usual < slope)
        memory = {
            "seen": track.seen,
            "averaged": track.averaged,
            # Only `fit` sees the objective fall, so only there may the step stay cooled.
            "heat": track.heat if self.run.solver.learning_rate == "adaptive" else 1.0,
            "last": last if self.run.solver.average else None,
            "pull": np.array(walker.pull),
            "optimizer": [np.array(a) for a in jax.tree.leaves(walker.inner)],
            "scales": self.scales,
            "start_slope": self.start_slope,
        }
        ending = Ending(curve, memory, diverged)
        return Fit(
            coef, intercept, bool(track.settled), optimality, epochs, "sgd", ending
        )
