"""`solve`, `path` and `objective`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxlin.backend import Array
from jaxlin.core.chunks import in_chunks
from jaxlin.core.compilation import SMALL, compiled
from jaxlin.core.implicit import optimum
from jaxlin.core.inputs import Inputs, as_floats
from jaxlin.core.moments import summarised
from jaxlin.core.solution import Solution, linear
from jaxlin.design import Design, for_trace
from jaxlin.losses import Loss, PiecewiseLinear, Squared
from jaxlin.penalties import Penalty, Separable
from jaxlin.plan.solvers import choose
from jaxlin.problem.hessian import cheaper_form
from jaxlin.problem.problem import Problem
from jaxlin.solvers import Cholesky, ProximalGradient, Solver
from jaxlin.solvers.direct import has_kernel_form


def solve(
    X: Any,
    y: Any,
    *,
    loss: Loss = Squared(),
    penalty: Penalty | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    intercept_penalty: Any = 0.0,
    solver: Solver | None = None,
    init: Solution | None = None,
) -> Solution:
    """Minimise Σ sᵢ·loss(xᵢ·w + b + offsetᵢ, yᵢ) / Σ sᵢ + penalty(w).

    Pure: `jit`, `vmap` and `grad` apply. It computes in the precision of X, and reports
    bad values (NaN, a label outside the loss's domain) through `converged`.

    Parameters
    ----------
    X : (rows, features) array, SciPy sparse matrix, BCOO, BCSR or `design.Sparse`
    y : (rows,) or (rows, outputs) array
    loss : losses.Loss
    penalty : penalties.Penalty or None
    sample_weight : (rows,) array
    offset : array shaped like the predictions
    fit_intercept : bool
    intercept_penalty : float
        The penalty applies to the intercept too, multiplied by this factor.
    solver : solvers.Solver or None
        None chooses one from the shapes, the loss and the penalty.
    init : Solution
        Where to start.
    """
    model = loss, penalty, sample_weight, offset, fit_intercept, intercept_penalty
    return _call(Inputs.of(X, y, *model), None, solver, init)


def path(
    X: Any,
    y: Any,
    alphas: Any,
    *,
    penalty: Penalty,
    loss: Loss = Squared(),
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    intercept_penalty: Any = 0.0,
    solver: Solver | None = None,
    init: Solution | None = None,
) -> Solution:
    """`solve` for `penalty` multiplied by each of `alphas`, stacked in their order.

    The fits share the Gram matrix, or else each starts from the last.
    """
    alphas = as_floats(alphas, "alphas")
    if alphas.ndim != 1 or not len(alphas):
        raise ValueError(
            f"alphas must be a non-empty vector, not of shape {alphas.shape}."
        )
    if penalty is None:
        raise ValueError("path needs a penalty for alphas to multiply.")
    model = loss, penalty, sample_weight, offset, fit_intercept, intercept_penalty
    return _call(Inputs.of(X, y, *model), alphas, solver, init)


def objective(
    coef: Any,
    intercept: Any,
    X: Any,
    y: Any,
    *,
    loss: Loss = Squared(),
    penalty: Penalty | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    intercept_penalty: Any = 0.0,
) -> Array:
    """The value that `solve` minimises, at the given coefficients and intercept."""
    inputs = Inputs.of(
        X, y, loss, penalty, sample_weight, offset, True, intercept_penalty
    )
    z = linear(inputs.matrix, coef, intercept)
    if inputs.offset is not None:
        z = (z.T + inputs.offset.T).T
    if inputs.y.ndim == 2 and z.shape != inputs.y.shape:
        raise ValueError(
            f"Predictions have shape {z.shape}, but y has {inputs.y.shape}."
        )
    value = (inputs.loss(z, jnp.asarray(inputs.y, z.dtype)).T * inputs.shares()).sum()
    if inputs.penalty is not None:
        l1, l2 = inputs.on_intercept()
        b = jnp.asarray(intercept)
        value += (
            inputs.penalty(jnp.asarray(coef)) + (l1 * abs(b) + l2 * b * b / 2).sum()
        )
    return value


def _call(inputs: Inputs, alphas: Array, solver: Any, init: Any) -> Solution:
    if not (solver is None or isinstance(solver, Solver)):
        raise ValueError(
            f"solver must be None or like solvers.Newton(), not {solver!r}."
        )
    few_steps = solver is None and not isinstance(inputs.loss, PiecewiseLinear)
    single = alphas is None and inputs.y.ndim == 1
    brief = few_steps and single and math.prod(inputs.matrix.shape) <= SMALL
    return compiled(_fit, brief)(inputs, alphas, solver, init)


def with_any_mesh(function: Callable[..., Any], matrix: Any) -> Callable[..., Any]:
    """Let the compiler place the sums over rows, even on a mesh with explicit axes."""
    leaf = jax.tree.leaves(matrix)[0]
    mesh = jax.typeof(leaf).sharding.mesh
    if not mesh.explicit_axes:
        return function

    def placed(*args: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, out_sharding=PartitionSpec())(*args)

    return placed


def _fit(inputs: Inputs, alphas: Array, solver: Any, init: Any) -> Solution:
    def fit(matrix: Any) -> Solution:
        given = inputs.replace(matrix=matrix)
        return with_any_mesh(_fit_outputs, matrix)(given, alphas, solver, init)

    with jax.default_matmul_precision("highest"):
        if inputs.matrix.array is not None:
            return in_chunks(lambda X: fit(for_trace(X)), inputs.matrix.array)
        return fit(inputs.matrix)


def _fit_outputs(inputs: Inputs, alphas: Array, solver: Any, init: Any) -> Solution:
    """Fit the columns of y as a batch, unless a user's penalty may couple them."""
    start = None if init is None else (init.coef.T, init.intercept)
    separable = inputs.penalty is None or isinstance(inputs.penalty, Separable)
    if inputs.y.ndim == 1 or not separable:
        return _fit_alphas(inputs, alphas, solver, start)

    def one(y: Array, offset: Array, start: Any) -> Solution:
        return _fit_alphas(inputs.replace(y=y, offset=offset), alphas, solver, start)

    offset_axis = (
        1 if jnp.ndim(inputs.offset if inputs.offset is not None else 0) == 2 else None
    )
    fits = jax.vmap(one, (1, offset_axis, 0), -1)(inputs.y, inputs.offset, start)
    return fits.replace(
        converged=fits.converged.all(axis=-1),
        optimality=fits.optimality.max(axis=-1),
        n_iter=fits.n_iter.max(axis=-1),
    )


def _first_theta(problem: Problem, shift: Array, start: Any) -> Array:
    if start is None and problem.summary is not None:
        return problem.penalty.feasible(problem.summary.anchor)
    if start is None:
        return problem.origin()
    design: Design = problem.design
    coef, intercept = (jnp.asarray(a, shift.dtype) for a in start)
    expected = design.model(problem.penalty.l2, shift)[0].shape
    if coef.shape != expected:
        raise ValueError(f"init.coef has shape {coef.T.shape}, not {expected[::-1]}.")
    theta = problem.canonical(design.unknowns(coef, intercept, shift))
    return problem.penalty.feasible(theta)


def _fit_alphas(inputs: Inputs, alphas: Array, solver: Any, start: Any) -> Solution:
    design, shift = inputs.design()
    base = inputs.problem(design)
    solver = choose(base) if solver is None else solver
    solver.check(base)
    tall = inputs.matrix.array is not None and not has_kernel_form(design)
    by_gram = isinstance(solver, ProximalGradient) and cheaper_form(design) == "matrix"
    if tall and (by_gram or isinstance(solver, Cholesky)):
        base, shift = summarised(inputs, base)
        design = base.design
    theta = jax.lax.stop_gradient(_first_theta(base, shift, start))

    def fit(problem: Problem, theta: Array) -> tuple[Array, Solution]:
        result = optimum(problem, solver, theta)
        coef, intercept = design.model(problem.canonical(result.theta, shift), shift)
        status = result.converged, result.optimality, result.n_iter
        restart = jnp.where(result.converged, result.theta, theta)
        return jax.lax.stop_gradient(restart), Solution(coef.T, intercept, *status)

    if alphas is None:
        return fit(base, theta)[1]

    def at(alpha: Array) -> Problem:
        scaled = inputs.replace(penalty=inputs.penalty.scaled(alpha))  # type: ignore[union-attr]
        return scaled.problem(design).replace(summary=base.summary)

    if isinstance(solver, Cholesky) and design.size <= 2 * design.n_rows:
        # A batch computes the Gram matrix once, and a warm start would save nothing.
        return jax.vmap(lambda alpha: fit(at(alpha), theta)[1])(alphas)
    order = jnp.argsort(-alphas)
    fits = jax.lax.scan(
        lambda theta, alpha: fit(at(alpha), theta), theta, alphas[order]
    )[1]
    return jax.tree.map(lambda a: a[jnp.argsort(order)], fits)
