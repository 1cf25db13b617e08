"""Optima found in plain NumPy and SciPy, and the data that several files share."""

import numpy as np
import pytest
from scipy import optimize, sparse

from tests.certificate import row_loss, row_slope

each_storage = pytest.mark.parametrize(
    "storage", [np.asarray, sparse.csr_array], ids=["dense", "sparse"]
)


def one_hot(level, count):
    rows = np.arange(len(level))
    return sparse.csr_array((np.ones(len(rows)), (rows, level)), (len(rows), count))


def with_ones(X):
    return np.c_[X, np.ones(len(X))]


def unknowns(model):
    return np.append(model.coef_, model.intercept_)


def projection(X, y):
    """The least-squares predictions, for sparse columns that are all of order one."""
    X = sparse.hstack([X, np.ones((len(y), 1))]).tocsr()
    return X @ sparse.linalg.lsqr(X, y, atol=1e-14, btol=1e-14, iter_lim=10**4)[0]


def curvature(loss, z, y, setting=0.0):
    above, below = (row_slope(loss, setting, z + h, y) for h in (1e-5, -1e-5))
    return (above - below) / 2e-5


def newton(loss, X, y, l2=0.0, *, setting=0.0, offset=0.0, tied=False, start=0.0):
    """Coefficients, then the intercept, that minimise mean(loss) + ½·l2·w²."""
    A, (n, p) = with_ones(X), X.shape
    ridge = np.append(np.broadcast_to(l2, p), l2 if tied else 0)

    def value(theta):
        with np.errstate(over="ignore", invalid="ignore"):
            rows = row_loss(loss, setting, A @ theta + offset, y)
            return rows.mean() + ridge @ theta**2 / 2

    theta = np.append(np.zeros(p), start)
    for _ in range(300):
        z = A @ theta + offset
        gradient = A.T @ row_slope(loss, setting, z, y) / n + ridge * theta
        hessian = A.T * curvature(loss, z, y, setting) @ A / n + np.diag(ridge)
        unit = np.sqrt(hessian.diagonal())
        step = (
            -np.linalg.lstsq(hessian / unit / unit[:, None], gradient / unit)[0] / unit
        )
        now = value(theta)
        if -gradient @ step < 1e-14 * now:
            return theta + step
        while not value(theta + step) <= now:
            step /= 2
        theta = theta + step
    raise AssertionError("The reference did not converge.")


def quantile_program(X, y, q):
    """Coefficients and intercept by the simplex method, and each row's slope."""
    A = with_ones(X)
    dual = optimize.linprog(y, A_eq=A.T, b_eq=0 * A[0], bounds=(-q, 1 - q))
    return dual.eqlin.marginals, dual.x
