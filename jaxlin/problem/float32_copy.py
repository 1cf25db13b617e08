"""A float32 copy of X, for Hessian products. Gradients, which decide, stay in float64."""

import numpy as np

from jaxlin.design import EVERY, draw_rows, store
from jaxlin.problem.hessian import cheaper_form
from jaxlin.problem.problem import Problem
from jaxlin.threads import for_each

_TAILS = 1e4  # how far a column's mean square may exceed that of its typical rows
_RANGE = 1e16  # of the columns' mean squares, so that no product leaves float32's


def offer_single(problem: Problem) -> None:
    """Leave the copy in `problem.sums`, if conjugate gradients will repay it."""
    design, matrix, sums = problem.design, problem.design.matrix, problem.sums
    if sums is None or sums.single is not None or problem.loss.couples_rows:
        return
    in_memory = not matrix.streamed and design.by_blocks
    wanted = problem.penalty.smooth and cheaper_form(design) == "operator"
    if not (in_memory and wanted and matrix.dtype == np.float64):
        return
    if not _is_tame(problem):
        return
    copy = np.empty(matrix.shape, np.float32)

    def fill(span: slice) -> None:
        copy[span] = matrix.piece(span, EVERY, np.float32)

    for_each(fill, len(copy), max(16, 2**18 // matrix.shape[1]))
    sums.single = store(copy, np.float32)


def _is_tame(problem: Problem) -> bool:
    """Rounding errors in far rows would drown the curvature of the ordinary ones."""
    n, p = problem.design.matrix.shape
    squares = problem.moment("squares")[:p]
    if squares.max() > _RANGE or ((squares > 0) & (squares < 1 / _RANGE)).any():
        return False
    rows = problem.design.matrix.piece(draw_rows(problem.weight, n, 31))
    typical = np.median(abs(rows - np.median(rows, axis=0)), axis=0)
    return bool((squares <= _TAILS * (typical**2 + problem.penalty.l2[:p])).all())
