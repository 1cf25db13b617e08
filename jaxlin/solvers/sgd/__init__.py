"""Stochastic gradient descent: its settings, and the steps and batch that they imply."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, clip, namespace, pick, resolution, static
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import UserRegulariser
from jaxlin.solvers import scaling
from jaxlin.solvers.base import Solver, State, Step, first_state
from jaxlin.solvers.minibatches import Table, capacity_for, least_batch, usual_batch
from jaxlin.solvers.sgd.epoch import Descent, Iterate, Monitor, Schedule

SCHEDULES = "constant", "optimal", "invscaling", "adaptive"
_USUAL_ETA = 0.01  # the scaling makes this step stable on any data
_FLATTEST = 0.003  # the share of the typical curvature that "optimal" counts on


class Conditioning(NamedTuple):
    """What the step size depends on, in the coordinates of the steps."""

    trace: Array  # the mean squared length of a row
    top: Array  # the Gram matrix's largest eigenvalue
    null: Array  # the loss of a constant prediction
    curvature: Array
    n_rows: int
    spread: Array  # the columns' mean square, before scaling
    unit: Array = 1.0  # what the weights were divided by, to average one


class SGD(Solver):
    """For every loss and penalty. It gets near the optimum; `max_iter` counts epochs.

    Parameters
    ----------
    optimizer : optax.GradientTransformation or None
        It is given each batch's mean gradient, and replaces the next three settings.
    learning_rate : "optimal", "invscaling", "constant" or "adaptive"
    eta0, power_t : float
        The step for one row: a batch sums its rows' gradients, and t counts rows.
    batch_size : int or None
        None is as many rows as keep the step stable.
    precondition : bool
        Step in scaled coordinates. The objective is the same.
    average : bool or int
        Answer with the mean of the iterates from this many rows on.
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

    def check(self, problem: Problem) -> None:
        self.require(self.learning_rate in SCHEDULES, f"a learning_rate in {SCHEDULES}")
        self.require(self.batch_size is None or self.batch_size > 0, "batch_size ≥ 1")
        self.require(
            self.optimizer is None or hasattr(self.optimizer, "update"),
            "an optimizer like optax.adam(0.01)",
        )

    def plan(
        self, conditioning: Conditioning, alpha: Array, capacity: int, least: int
    ) -> tuple[Schedule, Array]:
        """The run's numbers, and how many rows to take at a time.

        The schedule is that of the usual batch. If a step's fixed cost calls for `least`
        rows instead, momentum lets them step as far as they would have.
        """
        xp = namespace(*conditioning, self.eta0, alpha)
        trace, top, null, curvature, n_rows, spread, unit = conditioning
        usual = capacity if self.batch_size else usual_batch(n_rows)
        most = min(usual, n_rows)
        gain, guard = unit, 0.0
        if self.precondition:
            # A loss far from unit curvature, such as |r| for large r, is rescaled too.
            # A flat one keeps the longer steps that wide columns would have given it.
            felt = xp.maximum(curvature, xp.minimum(curvature * spread, 1))
            felt = clip(felt, 0.1, 2.0)
            stiffness = felt * (trace + most * top / 2)
            gain = felt / curvature / xp.maximum(1, _USUAL_ETA * stiffness)
            guard = self.eta0 / xp.maximum(1, self.eta0 / _USUAL_ETA)
        eta, rate, power = self.eta0, 1.0, 0.0
        if self.learning_rate == "invscaling":
            power = self.power_t
        elif self.learning_rate == "optimal" and self.precondition:
            eta = guard = 1 / (gain * curvature * (trace + most * top))
            rate, power = _FLATTEST * eta * gain * curvature, 1.0
        elif self.learning_rate == "optimal":
            eta, rate, power = alpha**-0.25, alpha**0.75, 1.0
        stride = natural = capacity
        if self.optimizer is not None:
            gain = 1 / curvature
        elif self.batch_size is None:
            sizes = 2 ** np.arange(usual.bit_length(), dtype="int32")
            steps = sizes * eta / (1 + rate * (sizes - 1) / 2) ** power
            stable = steps * gain * curvature * top <= 1
            natural = xp.where(stable, sizes, 1).max()
            stride = xp.maximum(natural, least)
        decays = self.learning_rate in ("optimal", "invscaling")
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
            average_from=int(self.average),
            cools=decays and self.precondition and not self.average,
            adaptive=self.learning_rate == "adaptive" and self.optimizer is None,
            n_rows=n_rows,
            null=pick(null > 0, null, null + 1) * self.precondition,
            tol=self.tol,
            patience=self.n_iter_no_change,
            max_iter=self.max_iter,
            validates=False,
        )
        return schedule, stride

    def iterate(self, penalty: Any, theta: Array, metric: Array, least: int) -> Iterate:
        """The state from which a run starts."""
        pull = (
            0 * theta if isinstance(penalty, UserRegulariser) else penalty.slope(theta)
        )
        inner = None
        if self.optimizer is not None:
            inner = self.optimizer.init(jnp.asarray(theta / metric**0.5))
        elif least > 1 and self.batch_size is None:
            inner = 0 * theta
        monitor = np.array(Monitor(), theta.dtype)
        return Iterate(theta, pull, theta if self.average else None, inner, monitor)

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        design, penalty, dtype = problem.design, problem.penalty, theta.dtype
        n, width, outputs = design.n_rows, design.width, design.outputs or 1
        squares = jnp.tile(problem.moment("squares"), outputs)
        metric = jnp.ones_like(theta)
        if self.precondition:
            metric = scaling.fit_to(penalty, scaling.inverse_scales(squares))
        constant = problem.evaluate(problem.predict(problem.origin()))
        curvature = scaling.secant_curvature(
            constant.value, scaling.slope_squared(problem, constant)
        )
        top = scaling.top_eigenvalue(design, problem.weight, metric[:width])
        trace = metric @ squares / outputs
        spread = squares[: design.matrix.shape[1]].mean()
        conditioning = Conditioning(trace, top, constant.value, curvature, n, spread)

        rows = design.matrix.batches()
        capacity = self.batch_size or capacity_for(rows, n)
        alpha = (penalty.l2 if penalty.l1 is None else penalty.l2 + penalty.l1).max()
        schedule, stride = self.plan(
            conditioning, alpha, capacity, least_batch(rows, n)
        )
        packed = jnp.array(schedule._replace(tol=self.tol**2), dtype)
        norms = rows.norms(metric[: design.matrix.shape[1]]) + design.intercept
        notes = jnp.stack([n * problem.weight, 0 * norms, norms])
        table = Table(
            rows,
            problem.y,
            problem.offset,
            notes,
            design.intercept,
            design.outputs,
            capacity,
        )
        textbook = not self.precondition
        descent = Descent(
            problem.loss, penalty, packed, metric, self.optimizer, textbook
        )
        order = shuffle = jnp.arange(n, dtype="int32")
        if self.shuffle:
            shuffle = jax.random.permutation(jax.random.key(self.seed), order)

        def step(state: State) -> State:
            iterate, order = state.work
            order = order[shuffle]  # far cheaper than drawing a new permutation
            span = 0, n, jnp.asarray(stride, "int32")
            iterate = descent.close(descent.visit(table, order, span, iterate))
            theta = iterate.answer()
            local = problem.evaluate(problem.predict(theta))
            value = local.value + penalty(theta) + design.eps * constant.value
            gradient = design.tdot(local.slope)
            optimality = scaling.optimality(
                penalty, theta, gradient, curvature * squares, value, design.eps
            )
            optimality = jnp.where(jnp.isfinite(value), optimality, jnp.nan)
            done = optimality <= jnp.maximum(self.tol, resolution(design.eps) / 10)
            return State(theta, optimality, done, (iterate, order))

        iterate = self.iterate(penalty, theta, metric, least_batch(rows, n))
        return step, first_state(theta, (iterate, order))
