"""An SGD run's way into the compiled epoch and out again, and what it leaves the next."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, fetch, namespace
from jaxlin.problem.problem import Problem
from jaxlin.problem.task import Fit, Task
from jaxlin.solvers.minibatches import lowered
from jaxlin.solvers.sgd import SGD, loss_scales, measure
from jaxlin.solvers.sgd.epoch import Iterate, Monitor
from jaxlin.solvers.sgd.feeder import Lanes

if TYPE_CHECKING:
    from jaxlin.solvers.sgd.runs import Passes

_CACHED = 2**15  # entries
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


class Lane:
    """One run, or all the lazy runs of one model.

    Their arrays then have a leading axis, which a single run's lack.
    """

    def __init__(self, passes: "Passes", runs: list[Run]) -> None:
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

    def _model(self, models: list[Any]) -> tuple[Array, Array]:
        coefs, intercepts = map(list, zip(*models, strict=True))
        return self._joined(coefs), self._joined(intercepts)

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
