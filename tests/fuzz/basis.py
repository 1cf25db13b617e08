"""Centred and scaled coordinates for the challenger, and which directions are null."""

import numpy as np
from scipy import linalg, sparse

FACTORED = 450  # unknowns, up to which an SVD and QR factors are affordable
_NULL_CENTRED, _NULL_RAW = 1e-11, 1e-13


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def centred(design):
    """The columns less their medians, and the medians. The last column stays."""
    if sparse.issparse(design):
        full = np.flatnonzero((design != 0).sum(axis=0) > design.shape[0] / 2)
        middle = np.zeros(design.shape[1])
        middle[full] = np.median(design[:, full].toarray(), axis=0)
        middle[-1] = 0
        return design - design[:, [-1]] @ sparse.csr_array(middle[None]), middle
    middle = np.append(np.median(design[:, :-1], axis=0), 0)
    return design - middle, middle


def scaled(matrix, rows=None, columns=None):
    if sparse.issparse(matrix):
        matrix = matrix if rows is None else sparse.diags_array(rows) @ matrix
        return matrix if columns is None else matrix @ sparse.diags_array(columns)
    matrix = matrix if rows is None else rows[:, None] * matrix
    return matrix if columns is None else matrix * columns


def stacked(blocks, axis=0):
    if any(map(sparse.issparse, blocks)):
        join = sparse.hstack if axis else sparse.vstack
        return join([sparse.csr_array(block) for block in blocks], "csr")
    return np.concatenate(blocks, axis)


def _null_directions(columns, raw_size, share, intercept):
    """Orthonormal rows that span the directions below either cut-off."""
    features = columns[:, : columns.shape[1] - intercept]
    if not features.size:
        return np.zeros((0, columns.shape[1]))
    mean = share @ features * intercept
    features = np.sqrt(share)[:, None] * (features - mean)
    cut = np.maximum(
        _NULL_CENTRED * np.linalg.norm(features, axis=0),
        _NULL_RAW * raw_size[: len(mean)],
    )
    cut[cut == 0] = _NULL_CENTRED
    triangle = np.linalg.qr(features / cut, "r")
    _, singular, right = linalg.svd(triangle, lapack_driver="gesvd")
    null = right[np.count_nonzero(singular > 1) :] / cut
    if intercept:
        null = np.column_stack([null, -null @ mean])
    return np.linalg.qr(null.T)[0].T


class Basis:
    """A step in these coordinates moves predictions by `rows`, unknowns by `unknowns`.

    A null direction moves no prediction, so only the penalty can gain from it.
    """

    def __init__(self, goal, columns):
        design = goal.design[:, columns]
        self.small = len(columns) * goal.offset.shape[1] <= FACTORED
        self.small &= design.shape[0] * len(columns) <= 2e6
        design = dense(design) if self.small else design
        raw_size, middle = np.sqrt(goal.share @ design**2), np.zeros(len(columns))
        if goal.intercept:
            design, middle = centred(design)
        size = np.sqrt(goal.share @ design**2)
        self.size = size = np.where(size > 0, size, np.where(raw_size, raw_size, 1))
        self.rows = scaled(design, columns=1 / size)
        last = sparse.csr_array(np.eye(len(size), 1, 1 - len(size)))
        unknowns = sparse.diags_array(1 / size) - last @ sparse.csr_array(
            [middle / size]
        )
        self.unknowns = dense(unknowns) if self.small else unknowns.tocsr()
        if self.small:
            self.null = _null_directions(
                self.rows, raw_size / size, goal.share, goal.intercept
            )
            self.rows = self.rows - self.rows @ self.null.T @ self.null
        else:
            # Without an SVD, hold back whatever a barrier could push to infinity.
            bounded = np.isfinite(goal.lower[columns]) | np.isfinite(
                goal.upper[columns]
            )
            self.null = sparse.diags_array(1e-3 * bounded[:, 0]).tocsr()

    def move(self, step):
        return np.vstack([self.rows @ step, self.unknowns @ step])

    def pull_back(self, slopes):
        n = self.rows.shape[0]
        return self.rows.T @ slopes[:n] + self.unknowns.T @ slopes[n:]
