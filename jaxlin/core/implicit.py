"""The derivative of a fit, from its optimality conditions rather than its iterations."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxlin.backend import Array, is_traced, only_if
from jaxlin.core.conditions import Conditions
from jaxlin.core.inputs import Inputs
from jaxlin.core.island import on_island
from jaxlin.core.shortest import shortest_tangent
from jaxlin.core.stages import (
    Found,
    Outcome,
    as_model,
    as_theta,
    coefficients,
    each,
    fitted,
    joined,
    shares_gram,
    split,
)
from jaxlin.losses import PiecewiseLinear
from jaxlin.plan.traced import plan_of, scaled
from jaxlin.problem.problem import Problem
from jaxlin.reductions.gram import gram_of


@jax.custom_jvp
def optimum(inputs: Inputs) -> Outcome:
    return fitted(inputs)


@functools.partial(optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Outcome, Outcome]:
    # Calling `optimum` again, rather than `fitted`, is what gives higher derivatives.
    (inputs,), outcome = primals, optimum(*primals)
    dots = jax.tree.leaves(tangents[0])
    moves = [
        None
        if isinstance(dot, SymbolicZero) or jax.typeof(dot).dtype == jax.dtypes.float0
        else jnp.asarray(dot)
        for dot in dots
    ]
    if not (is_traced(outcome.refused) or outcome.refused):  # so the optimum is unique
        inputs = inputs.replace(least_norm=False)
    (coef, intercept), model, slopes = on_island(
        _tangents, inputs, outcome.found, outcome.refused, moves
    )
    solution, found, refused = jax.tree.map(_no_tangent, outcome)
    solution = solution.replace(coef=coef, intercept=intercept)
    return outcome, Outcome(
        solution, found._replace(model=model, slopes=slopes), refused
    )


def _no_tangent(value: Array) -> SymbolicZero:
    return SymbolicZero(jax.typeof(value).to_tangent_aval())


def _tangents(inputs: Inputs, found: Found, refused: Array, moves: list[Array]) -> Any:
    """`moves` has the tangent of each of the inputs' leaves, or None."""
    leaves, tree = jax.tree.flatten(inputs)
    values = [
        None if move is None else leaf for leaf, move in zip(leaves, moves, strict=True)
    ]
    still = lax.stop_gradient(inputs)
    # It is zero, but a cotangent that reaches it reaches every input.
    anything = sum(0 * move.sum(dtype=float) for move in moves if move is not None)

    def output(output: Array, found: Found) -> Any:
        whole = still.member(output).problem()
        route = plan_of(whole, None).routes[0]
        gram = (
            gram_of(whole, shares_gram(inputs))
            if route.reductions == ("gram",)
            else None
        )

        def fit(alpha: Array, found: Found) -> tuple[Array, Array]:
            fixed = scaled(whole, None if alpha is None else still.alphas[alpha])
            # A piecewise-linear loss has no derivative to give without its multipliers.
            usable = found.slopes is not None or not isinstance(
                fixed.loss, PiecewiseLinear
            )
            valid = found.converged & usable

            def tame(tree: Any) -> Any:
                """Numbers with which an invalid fit turns a zero cotangent into no NaN."""
                return jax.tree.map(
                    lambda a: jnp.where(valid, a, jnp.ones_like(a)), tree
                )

            def pose(values: list[Array]) -> Problem:
                merged = [
                    a if new is None else new
                    for a, new in zip(leaves, values, strict=True)
                ]
                own = jax.tree.unflatten(tree, merged).member(output, alpha)
                return (
                    tame(own.replace(matrix=None, solver=None))
                    .replace(matrix=own.matrix)
                    .problem(fixed)
                )

            theta = jnp.where(valid, as_theta(fixed, joined(found.model)), 0)
            slopes = tame(joined(found.slopes))
            conditions = Conditions(
                fixed, gram, *lax.stop_gradient((theta, slopes)), valid
            )
            valid = conditions.valid
            d_theta, d_slopes = conditions.tangents(pose, values, moves, theta, slopes)
            if inputs.least_norm:
                shortest = functools.partial(
                    shortest_tangent, fixed, pose, values, moves, theta, d_theta
                )
                d_theta = only_if(
                    refused & valid & ~fixed.penalty.l2.any(), shortest, d_theta
                )
            at = fixed.replace(
                design=fixed.design.replace(
                    offsets=jnp.nan_to_num(fixed.design.offsets)
                )
            )
            d_model = jax.jvp(functools.partial(as_model, at), (theta,), (d_theta,))[1]
            d_model = jnp.where(valid, d_model, 0) + _nan_unless(
                valid, jnp.broadcast_to(anything, d_model.shape)
            )
            return split(d_model, inputs.dtype), split(d_slopes, inputs.dtype)

        return each(inputs.counts[1], fit, False, found)

    model, slopes = each(inputs.counts[0], output, True, found)
    return coefficients(inputs, model), model, slopes


def _nan_unless(valid: Array, zeros: Array) -> Array:
    """Zeros, or NaN for an invalid fit. In reverse, a cotangent of zero stays zero."""
    return lax.custom_linear_solve(
        lambda x: x,
        zeros,
        lambda _, x: jnp.where(valid, 0, np.nan) + jnp.zeros_like(x),
        lambda _, x: jnp.where(valid | (x == 0), 0, np.nan) + jnp.zeros_like(x),
    )
