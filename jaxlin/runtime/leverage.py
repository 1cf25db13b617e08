"""Ridge's leave-one-out residuals at leverages near one, where the usual formula is 0/0."""

import numpy as np

from jaxlin.backend import Array
from jaxlin.devices import to_host
from jaxlin.losses import Squared
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Task
from jaxlin.runtime.fit import fit_all

_BATCH = 2**23  # entries in the targets that are fitted together
_REFITS = 16  # in a batch, since each costs a whole fit
# Powers of eps. One less the leverage has few digits left below the first, and is
# zero but for rounding below the second.
_UNRESOLVED, _ZERO = 0.75, 1.6
_FAINT = 1e-8


def residuals(data: Data, l2: Array, rows: Array) -> Array:
    """Shaped (targets, rows), for the penalty ½·Σ l2·w²."""
    size = max(1, _BATCH // data.matrix.shape[0])
    batches = (rows[start : start + size] for start in range(0, len(rows), size))
    return np.hstack([_by_line_search(data, l2, batch) for batch in batches])


def _fit(data: Data, l2: Array) -> tuple[Array, Array]:
    """Each target's coefficients and predictions."""
    tasks = [
        Task(Squared(), Regulariser(l2), k, "cholesky") for k in range(len(data.y))
    ]
    fits = fit_all(data, tasks)
    coef = np.array([fit.coef for fit in fits])
    intercept = np.array([fit.intercept for fit in fits])
    theta = data.design.unknowns(coef, intercept, data.shift)
    return coef, np.array(to_host(data.design.dot(theta)), float)


def _by_line_search(data: Data, l2: Array, rows: Array) -> Array:
    """Dropping a row moves the fit along the fit to that row's indicator.

    The other rows and the penalty say how far, in sums that do not cancel.
    """
    y, shares = to_host(data.response) - data.level[:, None], to_host(data.shares)
    count, own = len(y), (np.arange(len(rows)), rows)
    indicators = np.zeros((len(rows), len(shares)), y.dtype)
    indicators[own] = 1
    coef, fitted = _fit(data.replace(y=np.vstack([y, indicators]), offset=None), l2)
    (coef, moves), (fitted, effects) = (
        np.split(coef, [count]),
        np.split(fitted, [count]),
    )
    effects[own] = 0
    held, felt = (l2 * moves**2).sum(axis=1), effects**2 @ shares
    squares = data.squares()[: moves.shape[1]]
    if (l2 * (squares > 0) <= 100 * _FAINT * squares).all():
        # Beside so faint a penalty, the other rows would add little but rounding errors.
        effects[felt <= _FAINT * held + data.design.eps**_ZERO * shares[rows]] = 0
    slope = (l2 * coef) @ moves.T - (shares * (y - fitted)) @ effects.T
    curvature = held + effects**2 @ shares
    result, slack = slope / curvature, curvature / shares[rows]
    # Where nothing resists the move, a refit takes the coefficients of least norm.
    free = slack < data.design.eps**_ZERO
    result[:, free] = coef @ moves[free].T / (moves[free] ** 2).sum(axis=1)
    unresolved = np.flatnonzero(
        effects.any(axis=1) & ~free & (slack < data.design.eps**_UNRESOLVED)
    )
    for k in unresolved[np.argsort(slack[unresolved])[:_REFITS]]:
        others = shares * (1 - indicators[k])
        without = data.replace(y=y, weight=others, offset=None)
        result[:, k] = (y - _fit(without, l2 / without.total)[1])[:, rows[k]]
    return result
