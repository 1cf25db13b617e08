"""Least squares on tall dense data as a small quadratic, without a copy of X.

XLA writes a centred X out in full before it multiplies, which takes longer than the
product. So multiply X as it is and correct the sums, unless that would cancel digits.
"""

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, only_if
from jaxlin.core.inputs import Inputs
from jaxlin.design import Dense
from jaxlin.solvers.hessian import Explicit
from jaxlin.solvers.problem import Problem
from jaxlin.solvers.quadratic import Quadratic


def summarised(inputs: Inputs, problem: Problem) -> tuple[Problem, Array]:
    """The problem with its `summary`, and the shift, which its design only records."""
    raw: Dense = inputs.matrix  # type: ignore[assignment]
    y = problem.y if problem.offset is None else problem.y - problem.offset
    X, y, weight = jax.lax.stop_gradient((raw.values, y, problem.weight))
    (n, p), intercept, eps = X.shape, inputs.fit_intercept, problem.design.eps
    centre = intercept and inputs.intercept_penalty is None
    level = centre * (y @ weight)
    pull = weight * (y - level)

    def exact() -> tuple[Array, Array]:
        plain = Dense(X, jnp.zeros(p, X.dtype))
        shift = plain.centred(weight)[1] if centre else plain.shift
        return shift, Dense(X, shift).gram(weight, intercept)

    if inputs.weight is None:
        mean, gram = weight @ X, X.T @ X / n
        shift = centre * mean
        mild = (shift**2 <= eps**-0.16 * (gram.diagonal() - shift**2)).all()
        gram = gram - jnp.outer(shift, shift)
        if intercept:
            edge = (mean - shift)[None]
            gram = jnp.block([[gram, edge.T], [edge, jnp.ones((1, 1), X.dtype)]])
        # NaN is beyond help, and must not slow down the rest of a batch.
        redo = ~mild & ~jnp.isnan(mean.sum())
        shift, gram = only_if(redo, exact, (shift, gram))
        cross = pull @ X - pull.sum() * shift
        cross = only_if(redo, lambda: Dense(X, shift).tdot(pull), cross)
    else:
        shift, gram = exact()
        cross = pull @ (X - shift)
    cross = jnp.append(cross, pull.sum()) if intercept else cross
    anchor = jnp.zeros_like(cross).at[-1].set(level)
    value = pull @ (y - level) / 2
    summary = Quadratic(Explicit(gram, eps), anchor, value, -cross, None)  # type: ignore[arg-type]
    design = problem.design.replace(matrix=Dense(raw.values, shift))
    return problem.replace(design=design, summary=summary), shift


def written_out(problem: Problem) -> Problem:
    """The problem with its centred X formed, for work that reads it many times."""
    if problem.summary is None:
        return problem
    lazy: Dense = problem.design.matrix  # type: ignore[assignment]
    design = problem.design.replace(matrix=Dense(lazy.values - lazy.shift))
    return problem.replace(
        design=design, known={"gram": problem.summary.hessian.matrix}
    )
