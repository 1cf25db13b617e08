"""The two compiled stages of a fit: its route, and the climb that few fits need."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlin.backend import Array, in_float32, only_if
from jaxlin.batching import on_one_cpu
from jaxlin.core.inputs import Inputs
from jaxlin.core.island import Chunks, on_island
from jaxlin.core.solution import Solution
from jaxlin.devices import has_float64
from jaxlin.losses import PiecewiseLinear
from jaxlin.plan.climb import climb
from jaxlin.plan.ladder import Ladder
from jaxlin.plan.traced import Route, plan_of, scaled, tolerance
from jaxlin.problem.problem import Problem
from jaxlin.solvers import SGD

_CACHED = 2**17  # entries of X in a chunk of a batch
_RESERVED = (
    2**26
)  # entries in the square matrices of a chunk's repairs, on an accelerator


class Found(NamedTuple):
    """Fits, stacked by output and then by alpha. Vectors are `split`."""

    model: Array  # θ, for the data as it was given
    slopes: Array  # of the rows' kinks, or None
    converged: Array
    optimality: Array
    n_iter: Array


class Outcome(NamedTuple):
    solution: Solution
    found: Found
    refused: Array  # whether the first stage left any fit unconverged


def split(values: Array, dtype: Any) -> Array:
    """Two numbers of the caller's type for each, whose sum keeps nearly all its digits."""
    if values is None or dtype == values.dtype:
        return values if values is None else values[None]
    high = in_float32(values)
    return jnp.stack([high, values - high]).astype(dtype)


def joined(parts: Array) -> Array:
    return None if parts is None else parts.astype(float).sum(axis=0)


def as_model(problem: Problem, theta: Array) -> Array:
    design, shift = problem.design, problem.design.offsets
    return design.unknowns(
        *design.model(problem.canonical(theta, shift), shift), 0 * shift
    )


def as_theta(problem: Problem, model: Array) -> Array:
    design, shift = problem.design, problem.design.offsets
    return design.unknowns(*design.model(model, jnp.zeros_like(shift)), shift)


def each[T](
    count: int | None, function: Callable[..., T], together: bool, *stacked: Any
) -> T:
    """`function(place, *members)` for each place up to `count`, or once for None."""
    if count is None:
        return function(None, *stacked)
    if together:
        return jax.vmap(function)(jnp.arange(count), *stacked)
    return lax.map(lambda member: function(*member), (jnp.arange(count), *stacked))


def coefficients(inputs: Inputs, model: Array) -> tuple[Array, Array]:
    """From stacked models to a `Solution`'s axes: alphas, features, outputs."""
    p, model = inputs.matrix.shape[1], model[..., 0, :]
    width = p + inputs.fit_intercept
    if inputs.counts[0] is not None:
        model = jnp.moveaxis(model, 0, -1)
    elif inputs.y.ndim == 2 or model.shape[-1] > width:
        model = model.reshape(*model.shape[:-1], -1, width).swapaxes(-1, -2)
    axis = int(inputs.alphas is not None)
    coef, rest = jnp.split(model, [p], axis)
    return coef, rest.sum(axis=axis)


def _outcome(inputs: Inputs, found: Found) -> Outcome:
    apart = () if inputs.counts[0] is None else 0
    status = (
        found.converged.all(apart),
        found.optimality.max(apart),
        found.n_iter.max(apart),
    )
    return Outcome(
        Solution(*coefficients(inputs, found.model), *status),
        found,
        ~found.converged.all(),
    )


def _found(
    inputs: Inputs, problem: Problem, theta: Array, slopes: Array, *status: Array
) -> Found:
    types = bool, inputs.dtype, jnp.int32
    vectors = (split(a, inputs.dtype) for a in (as_model(problem, theta), slopes))
    return Found(*vectors, *map(jnp.asarray, status, types, strict=False))


def shares_gram(inputs: Inputs) -> bool:
    """Whether so many fits read a Gram matrix that refining them all would cost more."""
    outputs, alphas = inputs.counts
    return (outputs or 1) * (alphas or 1) > 8


def _by_route(inputs: Inputs) -> Outcome:
    def output(place: Array) -> Found:
        own = inputs.member(place)
        problem = own.problem()
        route = Route(
            problem,
            inputs.solver,
            (inputs.tolerance, inputs.max_iter),
            inputs.centred,
            shares_gram(inputs),
        )
        theta = None
        if own.start is not None:
            coef, intercept = (jnp.asarray(a, float) for a in own.start)
            theta = problem.design.unknowns(coef.T, intercept, problem.design.offsets)
        start = route.start(theta)

        def fit(start: Array, alpha: Array) -> tuple[Array, Found]:
            start, (theta, optimality, converged, steps, slopes) = route.fit(
                alpha, start
            )
            return start, _found(
                inputs,
                scaled(problem, alpha),
                theta,
                slopes,
                converged,
                optimality,
                steps,
            )

        if inputs.alphas is None:
            return fit(start, None)[1]
        if route.direct:
            return jax.vmap(lambda alpha: fit(start, alpha)[1])(inputs.alphas)
        order = jnp.argsort(-inputs.alphas)
        fits = lax.scan(fit, start, inputs.alphas[order])[1]
        return jax.tree.map(lambda a: a[jnp.argsort(order)], fits)

    count, n = inputs.counts[0], inputs.matrix.shape[0]
    if (
        count
        and "working set"
        in plan_of(inputs.member(0).problem(), inputs.solver).routes[0].reductions
    ):
        # Each output holds columns of its own, so they share nothing but the cache.
        most = max((_CACHED if on_one_cpu() else _RESERVED) // n**2, 1)
        return _outcome(
            inputs, lax.map(output, jnp.arange(count), batch_size=min(most, count))
        )
    return _outcome(inputs, each(count, output, True))


def _by_climb(inputs: Inputs, found: Found) -> Outcome:
    def output(place: Array, found: Found) -> Found:
        whole = inputs.member(place).problem()
        plan = plan_of(whole, inputs.solver)

        def fit(place: Array, found: Found) -> Found:
            problem = scaled(whole, None if place is None else inputs.alphas[place])
            tol = tolerance(problem, inputs.tolerance)
            # Where steps are cheap, further digits are almost free.
            aim = (
                0.03 * tol if plan.repairs and inputs.matrix.entries <= _CACHED else tol
            )
            ladder = Ladder(
                problem,
                problem.design.offsets,
                aim,
                inputs.max_iter or jnp.inf,
                inputs.least_norm,
                single=inputs.dtype != float,
            )

            def climbed() -> Found:
                first = ladder.opened(
                    as_theta(problem, joined(found.model)), joined(found.slopes)
                )
                best, steps = climb(
                    ladder, first, found.n_iter, (*plan.routes, *plan.repairs)
                )
                optimality = jnp.where(
                    best.verdict.escape.any(), jnp.inf, best.verdict.optimality
                )
                return _found(
                    inputs, problem, *best[:2], optimality <= tol, optimality, steps
                )

            return (
                climbed()
                if inputs.counts == (None, None)
                else only_if(~found.converged, climbed, found)
            )

        return each(inputs.counts[1], fit, False, found)

    return _outcome(inputs, each(inputs.counts[0], output, False, found))


def fitted(inputs: Inputs) -> Outcome:
    """Outside `jit`, the second stage is not compiled unless it is needed."""
    (n, p), entries = inputs.matrix.shape, inputs.matrix.entries
    few_steps = inputs.solver is None and not isinstance(inputs.loss, PiecewiseLinear)
    brief = few_steps and inputs.counts == (None, None)
    chunks = Chunks(-(-_CACHED // max(entries, 1)) if on_one_cpu() else None)
    first = on_island(_by_route, inputs, chunks=chunks, brief=brief)
    if isinstance(inputs.solver, SGD) or not (has_float64() or inputs.dtype == float):
        return first

    def second() -> Outcome:
        most = 1 if on_one_cpu() else max(_RESERVED // (min(p, 2048) ** 2 + 16 * n), 1)
        # Slices would gather a batch that is sharded.
        chunks = Chunks(most, most) if jax.device_count() == 1 else Chunks()
        return on_island(_by_climb, inputs, first.found, chunks=chunks)._replace(
            refused=first.refused
        )

    return only_if(first.refused, second, first)
