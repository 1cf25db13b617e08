"""The derivative of a fit, from its optimality condition rather than its iterations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxlin.backend import Array, only_if, ratio
from jaxlin.batching import solve_square
from jaxlin.core.hessian_solves import by_iteration, by_summary
from jaxlin.core.moments import written_out
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Operator
from jaxlin.problem.problem import Problem, stack_kinks
from jaxlin.problem.regulariser import Regulariser, UserRegulariser
from jaxlin.solvers.base import Result, Solver
from jaxlin.solvers.direct import Cholesky
from jaxlin.solvers.lagrangian import Multipliers
from jaxlin.solvers.proximal.refinement import run_refined

_MULTIPLIER_ROUNDS = 6

#: Maps (inputs, θ) to the loss's gradient, and inputs to the penalty.
Gradient = Callable[[Any, Array], Array]
PenaltyOf = Callable[[Any], Regulariser]


@jax.custom_jvp
def optimum(problem: Problem, solver: Solver, theta: Array) -> Result:
    """Run the solver. Of its `work`, only multipliers are kept."""

    def kept(result: Result) -> Result:
        work = result.work if isinstance(result.work, Multipliers) else None
        return result._replace(work=work, n_iter=jnp.asarray(result.n_iter, jnp.int32))

    with jax.default_matmul_precision("highest"):
        if problem.summary is None or not isinstance(solver, Cholesky):
            return kept(run_refined(solver, problem, theta))
        quick = solver.from_summary(problem)
        # NaN is beyond help, and must not slow down the rest of a batch.
        doubtful = ~quick.converged & ~jnp.isnan(problem.summary.gradient.sum())
        return only_if(
            doubtful, lambda: kept(solver.from_data(written_out(problem), theta)), quick
        )


@functools.partial(optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Result, Result]:
    # Calling `optimum` again, rather than `run`, is what gives higher derivatives.
    result = optimum(*primals)
    tree: Any
    leaves, tree = jax.tree.flatten(primals[0])
    dots = tree.flatten_up_to(tangents[0])
    moving = [i for i, dot in enumerate(dots) if not isinstance(dot, SymbolicZero)]

    def rebuild(values: list[Array]) -> Problem:
        changed = dict(zip(moving, values, strict=True))
        merged = [changed.get(i, leaf) for i, leaf in enumerate(leaves)]
        return tree.unflatten(merged)

    values, moves = [leaves[i] for i in moving], [dots[i] for i in moving]
    tangent = jax.tree.map(_no_tangent, result)
    # A piecewise-linear loss has no derivative to give without its multipliers.
    usable = result.work is not None or not isinstance(primals[0].loss, PiecewiseLinear)
    validity = jnp.where(result.converged & usable, 1, jnp.nan).astype(
        result.theta.dtype
    )
    with jax.default_matmul_precision("highest"):
        if result.work is None:
            d_theta = _smooth_tangent(rebuild, values, moves, result.theta)
        else:
            d_theta, d_slope = _kinked_tangent(rebuild, values, moves, result)
            tangent = tangent._replace(work=tangent.work._replace(slope=d_slope))
    return result, tangent._replace(theta=validity * d_theta)


def _no_tangent(value: Array) -> Array:
    if jnp.issubdtype(value.dtype, jnp.floating):
        return jnp.zeros_like(value)
    return np.zeros(value.shape, jax.dtypes.float0)


def _smooth_tangent(
    rebuild: Callable[[Any], Problem], values: Any, moves: Any, theta: Array
) -> Array:
    def gradient(values: Any, theta: Array) -> Array:
        problem = written_out(rebuild(values))
        slope = problem.loss.derivatives(problem.predict(theta), problem.y)[1]
        return problem.design.tdot(problem.weight * slope)

    fixed, at = jax.lax.stop_gradient((rebuild(values), theta))
    curvature = fixed.evaluate(written_out(fixed).predict(at)).curvature
    respond = _response(
        gradient, lambda v: rebuild(v).penalty, values, theta, fixed, curvature
    )
    return respond(moves)


def _kinked_tangent(
    rebuild: Callable[[Any], Problem], values: Any, moves: Any, result: Result
) -> tuple[Array, Array]:
    """Rows on a kink stay on it. Their multipliers' tangents are found by iteration.

    This is the augmented Lagrangian method again, applied to the linearised problem.
    """
    theta, (slope, on_kink, width) = result.theta, result.work
    fixed = jax.lax.stop_gradient(rebuild(values))
    width = jax.lax.stop_gradient(width) * min(1, fixed.design.eps**0.5 * 1e6)
    width = jnp.maximum(width, _least_width(fixed, jax.lax.stop_gradient(result)))

    def slopes(inputs: Any, theta: Array) -> Array:
        problem, slope = rebuild(inputs[0]), inputs[1]
        at, left, right = stack_kinks(problem.y, problem.loss)
        away = problem.predict(theta) - at
        held = slope + (away - jax.lax.stop_gradient(away)) / width
        return jnp.where(
            on_kink, held, jnp.where(2 * slope > left + right, right, left)
        )

    def gradient(inputs: Any, theta: Array) -> Array:
        problem = rebuild(inputs[0])
        return problem.design.tdot(problem.weight * slopes(inputs, theta).sum(axis=0))

    curvature = Curvature(
        fixed.weight * on_kink.sum(axis=0).astype(theta.dtype) / width
    )
    inputs = values, slope
    respond = _response(
        gradient, lambda i: rebuild(i[0]).penalty, inputs, theta, fixed, curvature
    )

    def improve(d_slope: Array, _: None) -> tuple[Array, Array]:
        d_theta = respond((moves, d_slope))
        return jax.jvp(slopes, (inputs, theta), ((moves, d_slope), d_theta))[1], d_theta

    d_slope, d_thetas = jax.lax.scan(
        improve, jnp.zeros_like(slope), length=_MULTIPLIER_ROUNDS
    )
    return d_thetas[-1], d_slope


def _least_width(fixed: Problem, result: Result) -> Array:
    """Narrower kinks would leave no digits for columns whose coefficients cancel."""
    theta, weight = result.theta, fixed.weight * result.work.on_kink.sum(axis=0)
    l2 = fixed.penalty.l2
    reach = (fixed.design.squares(weight) * (l2 > 0)) @ theta**2
    return 0.01 * fixed.design.eps * ratio(reach, l2 @ theta**2)


def _response(
    gradient: Gradient,
    penalty_of: PenaltyOf,
    inputs: Any,
    theta: Array,
    fixed: Problem,
    curvature: Curvature,
) -> Callable[[Any], Array]:
    """The linear map from a change of the inputs to the change of the optimum."""
    eps, summary = fixed.design.eps, fixed.summary
    hessian = (
        Operator.of(fixed.design, curvature) if summary is None else summary.hessian
    )
    # This keeps derivatives finite where the optimum is not unique.
    share: Array = 16 * eps
    if isinstance(fixed.loss, PiecewiseLinear):  # its curvature would swamp a ridge
        share = jnp.where(fixed.penalty.l2 > 0, eps**1.25, share)
    jitter = share * hessian.diagonal + (hessian.diagonal + fixed.penalty.l2 == 0)
    if isinstance(fixed.penalty, UserRegulariser):
        step = fixed.penalty.common_step(1 / (hessian.diagonal + jitter))

        def fixed_point(inputs: Any, moved: Array) -> Array:
            slope = gradient(inputs, moved) + jitter * (
                moved - jax.lax.stop_gradient(theta)
            )
            return moved - penalty_of(inputs).prox(moved - step * slope, step)

        jacobian = jax.jacfwd(fixed_point, 1)(inputs, theta)
        return lambda moves: (
            -solve_square(
                jacobian,
                jax.jvp(lambda i: fixed_point(i, theta), (inputs,), (moves,))[1],
            )
        )

    low, high = fixed.penalty.face(theta)
    free = (low < theta) & (theta < high)
    if summary is None:
        solve = by_iteration(fixed, hessian, jitter, free)
    else:
        solve = by_summary(fixed, jitter, free)

    def stationarity(inputs: Any, theta: Array) -> Array:
        return free * (gradient(inputs, theta) + penalty_of(inputs).slope(theta))

    def pinned(inputs: Any) -> Array:
        penalty, held = penalty_of(inputs), jnp.zeros_like(theta)
        for bound in (penalty.lower, penalty.upper):
            held = held if bound is None else jnp.where(theta == bound, bound, held)
        return held

    curve = jax.linearize(lambda theta: stationarity(inputs, theta), theta)[1]

    def respond(moves: Any) -> Array:
        if fixed.penalty.lower is None and fixed.penalty.upper is None:
            d_pinned = 0.0
            push = jax.jvp(lambda i: stationarity(i, theta), (inputs,), (moves,))[1]
        else:
            d_pinned = jax.jvp(pinned, (inputs,), (moves,))[1]
            push = jax.jvp(stationarity, (inputs, theta), (moves, d_pinned))[1]
        return d_pinned - jax.lax.custom_linear_solve(
            lambda v: curve(free * v) + jnp.where(free, jitter, 1) * v,
            push,
            lambda matvec, rhs: solve(matvec, free * rhs) + ~free * rhs,
            symmetric=True,
        )

    return respond
