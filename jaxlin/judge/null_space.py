"""Separation along directions that a quadratic penalty does not feel."""

from typing import Any

import jax

from jaxlin.backend import Array, namespace, only_if
from jaxlin.design import store
from jaxlin.devices import to_host
from jaxlin.judge.separation import escape, spent_rows
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser

_ENTRIES = 2**24  # that a trace reserves for the rows' moves along those directions


def escape_in_null_space(
    problem: Problem, theta: Array, z: Array, slope: Array, typical: Array
) -> Array:
    """`escape` looks among free columns, so make those directions such."""
    xp, design = namespace(theta), problem.design
    penalty: Any = problem.penalty
    (n, p), runs = design.matrix.shape, theta.reshape(-1, design.width)

    def search() -> Array:
        basis, measure = penalty.null_space(p, max(16, _ENTRIES // n))
        if not len(basis):
            return 0 * theta
        rows = design.matrix.dot(basis).T, z, slope, problem.y, problem.weight
        columns, own_z, own_slope, y, weight = jax.tree.map(to_host, rows)
        small = design.replace(matrix=store(columns, float), offsets=None)
        own = xp.hstack([runs[:, :p] @ measure.T, runs[:, p:]]).ravel()
        free, rest = Regulariser().over(small, None), own_z - small.dot(own)
        part = Problem(small, y, weight, problem.loss, free, rest)
        away = escape(part, own, own_slope, typical, iter(())).reshape(len(runs), -1)
        effects = away[:, : len(basis)] @ abs(basis)
        return xp.hstack([effects, away[:, len(basis) :]]).ravel()

    return only_if(spent_rows(problem, slope, typical).any(), search, 0 * theta)
