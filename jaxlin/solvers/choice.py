"""The rule that picks a solver from the shapes, the loss and the penalty."""

import numpy as np

from jaxlin.design import Sparse
from jaxlin.losses import PiecewiseLinear
from jaxlin.solvers import working_set
from jaxlin.solvers.base import Solver
from jaxlin.solvers.direct import Cholesky, ConjugateGradient, has_kernel_form
from jaxlin.solvers.hessian import cheaper_form, fits_in_memory, is_wide_and_dense
from jaxlin.solvers.lagrangian import AugmentedLagrangian
from jaxlin.solvers.newton import Newton
from jaxlin.solvers.problem import Problem
from jaxlin.solvers.proximal import ProximalGradient


def choose(problem: Problem) -> Solver:
    design, penalty = problem.design, problem.penalty
    if isinstance(problem.loss, PiecewiseLinear):
        return AugmentedLagrangian()
    has_matrix = cheaper_form(design) == "matrix"
    # A trace pays for a working set of fixed size, so it needs more columns to gain.
    on_host = design.namespace() is np
    wide = design.width > (max(200, design.n_rows / 20) if on_host else 1500)
    if working_set.applies(problem) and (wide or (on_host and not has_matrix)):
        return working_set.WorkingSet()
    if not problem.least_squares:
        return Newton()
    if not penalty.smooth:
        return ProximalGradient()
    # The Gram matrix of a wide X is larger than X.
    dense = not isinstance(design.matrix, Sparse) and not is_wide_and_dense(
        design, design.n_rows
    )
    if (
        has_matrix
        or has_kernel_form(design)
        or (dense and fits_in_memory(2 * design.size))
    ):
        return Cholesky()
    return ConjugateGradient()
