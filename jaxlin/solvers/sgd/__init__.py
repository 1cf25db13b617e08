"""Stochastic gradient descent: its settings, and the steps and batch that they imply."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, clip, kernel, namespace, resolution, static
from jaxlin.design import Design, staging
from jaxlin.design.batches import Rows
from jaxlin.losses import EpsilonInsensitive, Hinge
from jaxlin.problem.problem import Local, Problem
from jaxlin.solvers import scaling
from jaxlin.solvers.base import Result, Solver, State, Step, first_state
from jaxlin.solvers.minibatches import (
    Table,
    as_key,
    capacity_for,
    least_batch,
    lowered,
    row_norms,
    usual_batch,
)
from jaxlin.solvers.sgd.epoch import Descent, Iterate, Monitor, Schedule

PASSIVE = "pa1", "pa2"
SCHEDULES = "constant", "optimal", "invscaling", "adaptive", *PASSIVE
_USUAL_ETA = 0.01  # the scaling makes this step stable on any data
_FLATTEST = 0.003  # the share of the typical curvature that "optimal" counts on


class SGD(Solver):
    """For every loss and penalty. It gets near the optimum; `max_iter` counts epochs.

    Parameters
    ----------
    optimizer : optax.GradientTransformation or None
        It is given each batch's mean gradient, and replaces the next three settings.
    learning_rate : "optimal", "invscaling", "constant", "adaptive", "pa1" or "pa2"
        The last two are passive-aggressive, for the hinge and epsilon-insensitive losses.
    eta0, power_t : float
        The step for one row: a batch sums its rows' gradients, and t counts rows.
    batch_size : int or None
        None is as many rows as keep the step stable.
    precondition : bool
        Step in scaled coordinates. The objective is the same.
    average : bool or int
        Answer with the mean of the iterates from this many rows on.
    seed : int or PRNG key
    """

    tol: Array = 1e-3
    optimizer: Any = static(default=None)
    learning_rate: str = static(default="optimal")
    eta0: Array = _USUAL_ETA
    power_t: Array = 0.25
    batch_size: int | None = static(default=None)
    precondition: bool = static(default=True)
    average: int = static(default=False)
    shuffle: bool = static(default=True)
    n_iter_no_change: Array = 5
    seed: Array = 0

    until_stalled: ClassVar[bool] = False

    def check(self, problem: Problem) -> None:
        self.require(self.learning_rate in SCHEDULES, f"a learning_rate in {SCHEDULES}")
        self.require(
            self.learning_rate not in PASSIVE
            or isinstance(problem.loss, Hinge | EpsilonInsensitive),
            f"the hinge or the epsilon-insensitive loss for {self.learning_rate!r}",
        )
        self.require(self.batch_size is None or self.batch_size > 0, "batch_size ≥ 1")
        self.require(
            self.optimizer is None or hasattr(self.optimizer, "update"),
            "an optimizer like optax.adam(0.01)",
        )

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        design, penalty, n = problem.design, problem.penalty, problem.design.n_rows
        squares = jnp.tile(problem.moment("squares"), design.outputs or 1)
        setup = Setup(self, problem, squares, n, n)
        scales = loss_scales(problem, problem.predict(problem.origin()))
        alpha = (penalty.l2 if penalty.l1 is None else penalty.l2 + penalty.l1).max()
        solver = self if self.until_stalled else self.replace(tol=self.tol**2)
        descent, iterate, stride = setup.launch(solver, problem, scales, alpha, theta)
        order = shuffle = jnp.arange(n, dtype="int32")
        if self.shuffle:
            shuffle = jax.random.permutation(as_key(self.seed), order)

        def step(state: State) -> State:
            iterate, order = state.work
            order = order[shuffle]  # far cheaper than drawing a new permutation
            span = 0, n, jnp.asarray(stride, "int32")
            iterate = descent.close(descent.visit(setup.table, order, span, iterate))
            answer = penalty.feasible(iterate.answer().astype(theta.dtype))
            value, optimality, _ = measure(problem, answer, squares, scales)
            optimality = jnp.where(jnp.isfinite(value), optimality, jnp.nan)
            done = optimality <= jnp.maximum(self.tol, resolution(design.eps) / 10)
            if self.until_stalled:
                done = Monitor(*iterate.monitor).settled > 0
            return State(answer, optimality, done, (iterate, order))

        return step, first_state(theta, (iterate, order))


class UntilStalled(SGD):
    """With the estimators' stopping rule: the objective no longer falls by `tol`."""

    until_stalled = True

    def run(self, problem: Problem, theta: Array) -> Result:
        result = super().run(problem, theta)
        settled = Monitor(*result.work[0].monitor).settled > 0
        return result._replace(converged=settled & jnp.isfinite(result.optimality))


class Setup:
    """The coordinates and rows of runs that share `solver`'s batch size and scaling.

    `squares` are the columns', once for each output, and `doubt` is added to them in
    the metric. The rows lose `drift`; those `held` only validate. Their weights were
    divided by `unit`, and then sum to `mass`. `sample` may stand for the weighted design.
    With the share of the rows that is `filled` in each column, the steps are lazy,
    and their scaling heeds the penalty's `strength` on each coefficient.
    """

    def __init__(
        self,
        solver: SGD,
        problem: Problem,
        squares: Array,
        n_rows: int,
        mass: float,
        unit: float = 1.0,
        held: Array = None,
        drift: Array = 0.0,
        doubt: Array = 0.0,
        sample: tuple[Design, Array] | None = None,
        rows: Rows | None = None,
        filled: Array = None,
        strength: Array = 0.0,
    ) -> None:
        design, norms, lazy = problem.design, None, filled is not None
        rows = rows or design.matrix.batches()
        self.squares, self.n_rows, self.unit = squares, n_rows, unit
        self.validates, self.filled = held is not None, filled
        self.least = 1 if lazy else least_batch(rows, n_rows)
        if lazy:
            doubt = doubt + _by_entries(squares, filled) - squares
            if (
                solver.learning_rate == "optimal"
            ):  # which then need not slow down for it
                held_back = strength / _FLATTEST - (squares + doubt)[: len(rows.shift)]
                doubt[: len(held_back)] += np.maximum(held_back, 0)
            doubt[len(rows.shift) :] = 3  # or the intercept alone would limit the step
        metric = namespace(squares).ones_like(squares + doubt)
        if solver.precondition:
            metric = scaling.inverse_scales(squares + doubt)
            if problem.penalty is not None:  # the runs of an estimator bring their own
                metric = problem.penalty.common_step(metric)
        sample = sample or (design, problem.weight)
        top = scaling.top_eigenvalue(*sample, metric[: design.width])
        self.metric, self.top = (
            metric,
            top + (drift**2 * metric[: len(rows.shift)]).sum(),
        )

        rows = rows.replace(shift=(rows.shift + drift).astype(design.matrix.dtype))
        passive = solver.learning_rate in PASSIVE
        if (solver.precondition or passive) and solver.optimizer is None:
            counted = (np.arange(len(metric)) < len(rows.shift)) | (not passive)
            norms = row_norms(design, rows, metric * counted, drift)
        notes = _notes(problem.weight, held, norms, mass)
        size = usual_batch(n_rows) if lazy else capacity_for(rows, n_rows)
        if lazy:
            direction = -metric[: len(rows.shift)] * rows.shift
            along = design.matrix.dot(direction) - (drift * direction).sum()
            notes = np.vstack([notes, along], dtype=notes.dtype)
        size = min(int(solver.batch_size or size), staging.bucket(n_rows))
        self.table = Table.of(problem, rows, notes, size).replace(lazy=lazy)

    def launch(
        self, solver: SGD, problem: Problem, scales: Array, alpha: Array, theta: Array
    ) -> tuple[Descent, Iterate, Array]:
        """A run from θ in the rows' precision, and how many rows to take at a time.

        Lazy runs come together, with a leading axis on θ and a last one on `scales`.
        """
        dtype, textbook = problem.design.matrix.dtype, not solver.precondition
        xp, lazy, decay = namespace(theta), self.table.lazy, 0.0
        if lazy:
            terms = problem.penalty.l2, problem.penalty.l1
            strength = sum(term for term in terms if term is not None)
            decay = self.filled @ (self.metric * strength) / (self.filled.sum() or 1)
        schedule, stride = self._schedule(solver, scales, alpha, decay)
        numbers: Any = np.broadcast_arrays(*schedule) if lazy else schedule
        packed = xp.array(numbers, dtype).T
        numbers = problem.loss, problem.penalty, self.metric, theta
        loss, penalty, metric, theta = lowered(numbers, dtype)
        passive = solver.learning_rate if solver.learning_rate in PASSIVE else None
        settings = solver.optimizer, textbook, passive
        descent = Descent(loss, penalty, packed, metric, *settings)
        plain = lazy and (textbook or penalty.l1 is None)
        pull = None if plain else penalty.slope(theta)
        inner = None
        if solver.optimizer is not None:
            if penalty.separable and not penalty.smooth:
                # Learning the pull by its own short steps would hold every zero for epochs.
                gradient = problem.gradient(problem.probe(problem.offset, theta)[1])
                pull = (penalty.violation(theta, gradient) - gradient).astype(dtype)
            inner = solver.optimizer.init(jnp.asarray(theta / metric**0.5))
        elif self.least > 1 and solver.batch_size is None:
            inner = 0 * theta
        mean, monitor = theta if solver.average else None, np.array(Monitor(), dtype)
        return descent, Iterate(theta, pull, mean, inner, monitor), stride

    def _schedule(
        self, solver: SGD, scales: Array, alpha: Array, decay: Array
    ) -> tuple[Schedule, Array]:
        """That of the usual batch, and the rows in a step.

        If a step's fixed cost calls for `least` rows instead, momentum lets them step as
        far as they would have.
        """
        xp, top, n_rows = namespace(self.metric), self.top, self.n_rows
        null, curvature = scales[0], scaling.secant_curvature(*scales)
        # A row's mean squared length, and the columns' mean square before scaling.
        trace = self.metric @ self.squares / (self.table.outputs or 1)
        spread = self.squares[: len(self.table.rows.shift)].mean()
        usual = self.table.capacity if solver.batch_size else usual_batch(n_rows)
        most = min(usual, n_rows)
        gain, guard = self.unit, 0.0
        if solver.precondition:
            # A loss far from unit curvature, such as |r| for large r, is rescaled too.
            # A flat one keeps the longer steps that wide columns would have given it.
            felt = xp.maximum(curvature, xp.minimum(curvature * spread, 1))
            felt = clip(felt, 0.1, 2.0)
            stiffness = felt * (trace + most * top / 2)
            gain = felt / curvature / xp.maximum(1, _USUAL_ETA * stiffness)
            guard = solver.eta0 / xp.maximum(1, solver.eta0 / _USUAL_ETA)
        eta, rate, power = solver.eta0, 1.0, 0.0
        if solver.learning_rate == "invscaling":
            power = solver.power_t
        elif solver.learning_rate == "optimal" and solver.precondition:
            eta = guard = 1 / (gain * curvature * (trace + most * top))
            flattest = _FLATTEST * curvature
            if self.table.lazy:  # most directions have only the penalty's curvature
                flattest = xp.maximum(0.1 * flattest, 0.7 * decay)
            rate, power = eta * gain * flattest, 1.0
        elif solver.learning_rate == "optimal":
            eta, rate, power = alpha**-0.25, alpha**0.75, 1.0
        stride = natural = self.table.capacity
        if solver.optimizer is not None:
            gain = 1 / curvature
        elif solver.batch_size is None:
            sizes = 2 ** np.arange(usual.bit_length(), dtype="int32")[:, None]
            steps = sizes * eta / (1 + rate * (sizes - 1) / 2) ** power
            stable = steps * gain * curvature * top <= 1
            natural = xp.where(stable, sizes, 1).max(axis=0).min()
            stride = xp.maximum(natural, self.least)
        decays = solver.learning_rate in ("optimal", "invscaling")
        schedule = Schedule(
            eta=eta,
            rate=rate,
            power=power,
            gain=gain,
            guard=guard,
            natural=natural,
            top=top,
            curvature=gain * curvature,
            horizon=max(n_rows, 500),
            average_from=int(solver.average),
            cools=decays and solver.precondition and not solver.average,
            adaptive=solver.learning_rate == "adaptive" and solver.optimizer is None,
            n_rows=n_rows,
            null=(null + (null <= 0)) * solver.precondition,
            # Without scaling, it is scikit-learn's absolute one.
            tol=solver.tol if solver.precondition else solver.tol / self.unit,
            patience=solver.n_iter_no_change,
            max_iter=solver.max_iter,
            validates=self.validates,
            decay=decay,
        )
        return schedule, stride


def _by_entries(squares: Array, filled: Array) -> Array:
    """A rare column's scale is that of its entries, and no less than a typical one's.

    Scales that are alike let the penalty act on all the columns at one pace.
    """
    own = squares / np.where(filled > 0, filled, 1)
    typical = 2 * np.median(own[filled > 0]) if filled.any() else 0.0
    return own + (1 - filled) * np.maximum(typical - own, 0)


@kernel
def _notes(shares: Array, held: Array, norms: Array, mass: float) -> Array:
    """Each row's weights for training and for validation, and its squared length."""
    parts = [shares, 0 * shares] if held is None else [shares * ~held, shares * held]
    if held is not None:
        parts = [part / part.sum() for part in parts]
    norms = parts[1] if norms is None else norms
    columns = [mass * parts[0], mass * parts[1], norms]
    return namespace(shares).stack(columns, dtype=shares.dtype)


def loss_scales(
    problem: Problem, z: Array, local: Local | None = None
) -> tuple[Array, Array]:
    """The mean loss and squared slope. Those of a constant prediction set the units.

    Lanes get a column of each.
    """
    if z.ndim == 1 or problem.design.outputs:
        local = local or problem.evaluate(z)
        return local.value, scaling.slope_squared(problem, local)
    rows = np.flatnonzero(problem.weight) if not problem.weight.all() else slice(None)
    value, slope, _ = problem.loss.derivatives(z[:, rows], problem.y[:, rows])
    return value @ problem.weight[rows, None], slope**2 @ problem.weight[rows, None]


def measure(
    problem: Problem, theta: Array, squares: Array, scales: Array
) -> tuple[Array, Array, Array]:
    """θ's objective, optimality and mean squared slope."""
    trial, eps = problem.probe(problem.offset, theta)[1], problem.design.eps
    loss, slope_squared = loss_scales(problem, trial.z, trial.local)
    value, gradient = loss + problem.penalty(theta), problem.gradient(trial)
    diagonal = scaling.secant_curvature(*scales) * squares
    optimality = scaling.optimality(
        problem.penalty, theta, gradient, diagonal, value + eps * scales[0], eps
    )
    return value, optimality, slope_squared
