"""SGD on concrete data: its coordinates, its runs, and what one chunk leaves the next."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, fetch, kernel, namespace
from jaxlin.design import draw_rows, staging
from jaxlin.design.shards import Shards
from jaxlin.devices import like_rows, to_host
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.task import Fit, Task
from jaxlin.progress import Tick
from jaxlin.solvers import scaling
from jaxlin.solvers.minibatches import Table, capacity_for, least_batch
from jaxlin.solvers.sgd import SGD, Conditioning
from jaxlin.solvers.sgd.epoch import Descent, Iterate, Monitor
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


@kernel
def _notes(shares: Array, held: Array, norms: Array, mass: float) -> Array:
    """Each row's weights for training and for validation, and its squared length."""
    parts = [shares, 0 * shares] if held is None else [shares * ~held, shares * held]
    if held is not None:
        parts = [part / part.sum() for part in parts]
    norms = parts[1] if norms is None else norms
    columns = [mass * parts[0], mass * parts[1], norms]
    return namespace(shares).stack(columns, dtype=shares.dtype)


class Passes:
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
        before: RunningMoments | None = None,
    ) -> None:
        self.data, self.chunked, self.validates = data, chunked, held is not None
        design, (n, p), dtype = data.design, data.matrix.shape, data.matrix.dtype
        self.n_rows = n = n if data.real is None else int(data.real.sum())
        target = fetch(data.y @ data.shares)
        moments = RunningMoments(n, data.total, data.shift, data.squares(), target)
        self.moments = moments = moments if before is None else before.merged(moments)
        self.unit = moments.total / moments.rows

        self.metric = np.ones(design.width)
        if solver.precondition:
            squares = moments.squares.astype(float)
            if chunked:  # the first few rows may differ by much less than later ones
                squares[:p] += moments.shift**2 * np.exp(-moments.rows)
            self.metric = scaling.inverse_scales(squares)
        drift = moments.shift - data.shift
        self.top = self._top_eigenvalue() + drift**2 @ self.metric[:p]

        rows = design.matrix.batches()
        rows = rows.replace(shift=(rows.shift + drift).astype(dtype))
        norms, mass = None, data.total / self.unit
        if solver.precondition and solver.optimizer is None:
            norms = design.matrix.row_squares(drift, self.metric[:p])
            norms = norms + int(design.intercept)
        notes = _notes(data.shares, self._placed(held), norms, mass)
        self.shares = data.shares if held is None else notes[0] / mass
        self.capacity, self.least = capacity_for(rows, n), least_batch(rows, n)
        if solver.batch_size is not None:
            self.capacity = min(int(solver.batch_size), staging.bucket(n))
        shape = design.intercept, None, self.capacity, Shards.of(rows.values)
        table = Table(rows, data.y, data.offset, notes, *shape)
        seed = solver.seed if solver.shuffle else None
        self.feeder = Feeder(table, data.matrix.entries, seed, data.streamed, data.real)

    def _placed(self, values: Array) -> Array:
        """A host array with an entry for each row, where the rows are."""
        rows = self.data.matrix.device_array
        return values if rows is None else like_rows(rows, values)

    def _top_eigenvalue(self) -> Array:
        data, design, weight = self.data, self.data.design, self.data.shares
        count = max(64, _SAMPLE // design.width)
        if self.n_rows > 2 * count and not design.matrix.sparse:
            index = draw_rows(to_host(data.even_shares), design.n_rows, count)
            if data.on_device:  # weights pick the sample, so that no row has to move
                weight = self._placed(np.bincount(index, None, design.n_rows) / count)
            else:
                design, weight = design.rows(index), np.full(count, 1 / count)
        return scaling.top_eigenvalue(design, weight, self.metric)

    def fit(self, runs: list[Run], tick: Tick) -> Iterator[tuple[int, Fit]]:
        """Each run's place in the list, and its fit. `tick` counts epochs."""
        width = max(self.data.design.width, self.capacity)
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
        data, task, solver = passes.data, run.task, run.solver
        penalty, dtype = task.regulariser(data), data.matrix.dtype
        l1 = None if penalty.l1 is None else penalty.l1 / passes.unit
        penalty = penalty.replace(l1=l1, l2=penalty.l2 / passes.unit)
        problem = data.problem(task.loss, penalty, task.target)
        self.problem = problem = problem.replace(weight=passes.shares)

        level = self._level(problem)
        self.scales = self._scales(problem, level)
        self.curvature = scaling.secant_curvature(*self.scales)
        trace = passes.metric @ passes.moments.squares
        conditioning = Conditioning(
            trace,
            passes.top,
            self.scales[0],
            self.curvature,
            passes.n_rows,
            passes.moments.squares[: len(data.shift)].mean(),
            passes.unit,
        )
        schedule, stride = solver.plan(
            conditioning, run.alpha, passes.capacity, passes.least
        )
        schedule = schedule._replace(validates=passes.validates)
        if not solver.precondition:  # scikit-learn's absolute `tol`
            schedule = schedule._replace(tol=schedule.tol / passes.unit)
        self.stride = int(stride)

        iterate = self._first_iterate(level)
        loss, penalty, metric, vectors = jax.tree.map(
            lambda a: np.asarray(a, dtype),
            (task.loss, penalty, passes.metric, iterate[:3]),
        )
        textbook = not solver.precondition
        descent = Descent(
            loss, penalty, np.array(schedule, dtype), metric, solver.optimizer, textbook
        )
        iterate = Iterate(*vectors, iterate.inner, iterate.monitor)  # type: ignore[call-arg]
        self.packed = Lanes(descent, np.int32(task.target), iterate)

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
        local = problem.evaluate(z if problem.offset is None else z + problem.offset)
        scales = np.array([local.value, scaling.slope_squared(problem, local)], float)
        if not np.isfinite(scales).all():
            raise ValueError("y has values too large to square. Rescale it.")
        if self.run.memory is None:
            return scales
        share = self.passes.data.total / self.passes.moments.total
        return share * scales + (1 - share) * self.run.memory["scales"]

    def _first_iterate(self, level: float) -> Iterate:
        passes, (task, solver, _, memory) = self.passes, self.run
        design, penalty, shift = (
            self.problem.design,
            self.problem.penalty,
            passes.moments.shift,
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
        iterate = solver.iterate(
            penalty, theta, passes.metric.astype(dtype), passes.least
        )
        if memory is None:
            return iterate
        self.start_slope = memory["start_slope"]
        monitor = Monitor(seen=memory["seen"], heat=memory["heat"])
        if solver.average and memory["averaged"]:  # the model so far is the mean
            iterate = iterate._replace(theta=unknowns(memory["last"]))
            monitor = monitor._replace(averaged=memory["averaged"])
        leaves, tree = jax.tree.flatten(iterate.inner)
        if list(map(np.shape, leaves)) == list(map(np.shape, memory["optimizer"])):
            iterate = iterate._replace(
                inner=jax.tree.unflatten(tree, memory["optimizer"])
            )
        return iterate._replace(pull=memory["pull"], monitor=np.array(monitor, dtype))

    def _measure(self, coef: Array, intercept: Array) -> tuple[float, float, float]:
        """A model's objective, optimality and mean squared slope on this data."""
        problem, design = self.problem, self.problem.design
        theta = design.unknowns(coef, np.asarray(intercept), self.passes.data.shift)
        trial = problem.probe(problem.offset, theta)[1]
        local = trial.local
        value = local.value + problem.penalty(theta)
        optimality = scaling.optimality(
            problem.penalty,
            theta,
            problem.gradient(trial),
            self.curvature * self.passes.moments.squares,
            value + design.eps * self.scales[0],
            design.eps,
        )
        return (
            float(value),
            float(optimality),
            float(scaling.slope_squared(problem, local)),
        )

    def finish(self, iterate: Iterate, curve: Array) -> Fit:
        passes, design = self.passes, self.problem.design
        monitor = Monitor(*iterate.monitor.tolist())
        last = design.model(iterate.theta.astype(float), passes.moments.shift)
        coef, intercept = last
        if monitor.averaged:
            mean = self.problem.penalty.feasible(iterate.mean.astype(float))
            coef, intercept = design.model(mean, passes.moments.shift)
        value, optimality, slope = self._measure(coef, intercept)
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
