"""Whether a finite optimum exists, by a linear programme over unpenalised directions."""

import numpy as np
from scipy import linalg, optimize, sparse

from tests.fuzz import hazards
from tests.fuzz.basis import FACTORED, centred, dense, scaled, stacked
from tests.fuzz.goal import Goal, Shaped
from tests.fuzz.losses import LOGGED

_SECONDS = 5


def levelled(design, intercept):
    """Columns of typical size one, whatever their outliers."""
    design = centred(design)[0] if intercept else design
    stored = sparse.csc_array(abs(design))
    stored.eliminate_zeros()
    columns = np.split(stored.data, stored.indptr[1:-1])
    typical = np.array([np.sort(c)[len(c) // 2] if len(c) else 1 for c in columns])
    return scaled(design, columns=1 / typical)


def _margins(goal, design):
    """Rows that an endless descent may raise and must not lower, and which must stay."""
    if goal.loss == "logistic":
        return scaled(design, 2 * goal.y - 1), np.zeros(len(goal.y), bool)
    if goal.loss == "cox":
        rows = hazards.margins(goal, design)
        return rows, np.zeros(rows.shape[0], bool)
    if goal.loss in LOGGED:
        return -design, goal.y > 0
    classes = range(goal.offset.shape[1])
    rows = stacked(
        [
            stacked(
                [scaled(design, 1.0 * (goal.y == k) - (k == c)) for k in classes], 1
            )[np.flatnonzero(goal.y != c)]
            for c in classes
        ]
    )
    return rows, np.zeros(rows.shape[0], bool)


def _has_optimum_along(goal, directions):
    """With only these unknowns, which nothing penalises."""
    p = len(directions) - goal.intercept
    if directions.shape[1] == goal.intercept:
        return True
    left = np.linalg.svd(directions[:p])[0][:, : directions.shape[1] - goal.intercept]
    design = dense(goal.design)
    moves, blur = design[:, :p] @ left, 1e-13 * abs(design[:, :p]) @ abs(left)
    moves = np.where(abs(moves - moves[0]) <= blur + blur[0], moves[0], moves)
    design = np.hstack([moves, design[:, p:]])
    zeros = np.zeros((design.shape[1], 1))
    rows = design, goal.y, goal.share, goal.offset, goal.loss, goal.setting
    free = Goal(*rows, zeros, zeros, zeros - np.inf, zeros + np.inf, goal.intercept)
    return has_optimum(free)


def has_optimum(goal):
    """True or False, or None where rounding or time leaves it open."""
    has_zeros = goal.loss in LOGGED and not goal.y.all()
    if not (has_zeros or goal.loss in ("logistic", "multinomial", "cox")):
        return True
    if isinstance(goal, Shaped):
        return _has_optimum_along(goal, linalg.null_space(goal.root, 1e-15))
    free = goal.unpenalised & (np.isinf(goal.lower) | np.isinf(goal.upper))[:, 0]
    intercept = goal.intercept and free[-1]
    if free.sum() == intercept:
        return True
    rows, fixed = _margins(
        goal, levelled(goal.design[:, np.flatnonzero(free)], intercept)
    )
    rows = scaled(rows, 1 / np.maximum(np.sqrt((rows**2).sum(axis=1)), 1e-100))
    side = 1.0 * np.isfinite(goal.lower[free, 0]) - np.isfinite(goal.upper[free, 0])
    side = np.tile(side, goal.offset.shape[1])
    walls = sparse.diags_array(side).tocsr()[np.flatnonzero(side)]
    whitens = rows.shape[1] <= FACTORED and not sparse.issparse(rows)
    matrix, sharp = stacked([rows, walls]), True
    if whitens:
        left, singular, _ = linalg.svd(dense(matrix), False, lapack_driver="gesvd")
        singular /= singular[0] + 1e-300
        sharp = not ((singular > 1e-15) & (singular < 1e-8)).any()
        matrix = left[:, singular >= 1e-8]
        if not matrix.size:
            return True
    ceiling = np.r_[1.0 * ~fixed, np.full(walls.shape[0], np.inf)]
    result = optimize.milp(
        -(matrix.T @ (ceiling == 1)),
        constraints=optimize.LinearConstraint(matrix, 0, ceiling),
        bounds=(-np.inf, np.inf),
        options={"time_limit": _SECONDS},
    )
    if result.status != 0:
        return None
    if result.fun > -0.5:  # any endless descent can be scaled to raise some row by one
        return True if sharp else None
    margins = matrix @ result.x
    return False if np.maximum(-margins, margins - ceiling).max() < 1e-10 else None
