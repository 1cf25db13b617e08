"""The derivative of the shortest among many optima.

That θ has the optimal predictions Z·θ, and its coefficients are Zᵀ·u for some u. Those two
conditions, differentiated, turn the tangent of any optimum into its own.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array
from jaxlin.core.linear_solve import linear_solve
from jaxlin.design import Design
from jaxlin.problem.accurate import accurate_inverse
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.least_norm import shortener
from jaxlin.problem.problem import Problem


def shortest_tangent(
    fixed: Problem,
    pose: Callable[[Any], Problem],
    values: Any,
    moves: Any,
    theta: Array,
    tangent: Array,
) -> Array:
    design, weight, shorten = (
        fixed.design.replace(outputs=None),
        fixed.weight,
        shortener(fixed),
    )
    inverse = accurate_inverse(
        design, Curvature(weight), jnp.zeros(design.size), jnp.ones(design.size, bool)
    )
    counted, rows = np.arange(design.size) < design.matrix.shape[1], weight > 0

    def moving(values: Any) -> Design:
        return pose(values).design.replace(outputs=None)

    def conditions(unknowns: tuple[Array, Array]) -> tuple[Array, Array]:
        (theta, dual), design = unknowns, moving(values)
        return counted * theta + design.tdot(rows * dual), rows * design.dot(theta)

    @jax.jit
    def solve(sides: tuple[Array, Array]) -> tuple[Array, Array]:
        pull, predictions = sides
        level = weight * (pull @ ~counted)  # the intercept has no norm to balance it
        pull = pull - design.tdot(level)
        theta = pull - shorten(pull - inverse(design.tdot(weight * predictions)))
        return theta, level + weight * design.dot(inverse(pull - counted * theta))

    def solved(*sides: Array) -> tuple[Array, Array]:
        return linear_solve(conditions, sides, solve, solve)

    def output(theta: Array, tangent: Array) -> Array:
        dual = rows * solved(counted * theta, 0 * weight)[1]
        turn = jax.jvp(lambda values: moving(values).tdot(dual), (values,), (moves,))[1]
        return solved(turn, rows * moving(values).dot(tangent))[0]

    stacked = (fixed.canonical(a).reshape(-1, design.size) for a in (theta, tangent))
    return jax.vmap(output)(*stacked).ravel()
