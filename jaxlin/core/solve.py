"""`solve`, `path` and `objective`."""

from typing import Any

import jax.numpy as jnp

from jaxlin.backend import Array, is_traced, promoting
from jaxlin.core.arrays import as_floats
from jaxlin.core.implicit import optimum
from jaxlin.core.inputs import Inputs
from jaxlin.core.solution import Solution, linear
from jaxlin.core.stages import fitted
from jaxlin.losses import Loss, Squared
from jaxlin.penalties import Penalty
from jaxlin.solvers import Solver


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

    Pure: `jit`, `vmap` and `grad` apply. The results have the type of X, but are those
    of float64. Bad values (NaN, a label outside the loss's domain) show in `converged`.

    Parameters
    ----------
    X : (rows, features) array, SciPy sparse matrix, BCOO, BCSR or `design.Sparse`
    y : (rows,) or (rows, outputs) array
        For `Multinomial`, labels or rows of probabilities.
    loss : losses.Loss
    penalty : penalties.Penalty or None
    sample_weight : (rows,) or (rows, outputs) array
        A target of zero weight may be missing, as NaN.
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
    return solution_of(Inputs.of(X, y, *model, None, solver, init))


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
    return solution_of(Inputs.of(X, y, *model, alphas, solver, init))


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
    if inputs.y.ndim == 2 and z.shape != inputs.y.shape and not inputs.loss.n_outputs:
        raise ValueError(
            f"Predictions have shape {z.shape}, but y has {inputs.y.shape}."
        )
    with promoting():
        if inputs.offset is not None:
            z = (z.T + inputs.offset.T).T
        value = inputs.mean_loss(z)
        if inputs.penalty is not None:
            (l1, l2), b = (
                inputs.regulariser().on_intercept or (0, 0),
                jnp.asarray(intercept),
            )
            value += (
                inputs.penalty(jnp.asarray(coef)) + (l1 * abs(b) + l2 * b * b / 2).sum()
            )
    return value


def solution_of(inputs: Inputs) -> Solution:
    return (optimum if is_traced(inputs) else fitted)(inputs).solution
