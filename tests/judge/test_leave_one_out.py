"""Leave-one-out where a level has one row, and the penalty all but vanishes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl

from .truth import each_storage

ALPHAS = [1e-7, 1e-10, 1e-13, 1e-16, 1e-20]


def misses(X, y, alpha):
    """Refit without each row. Exact null directions get no coefficient."""
    for i in range(len(y)):
        A, b = np.delete(X, i, axis=0), np.delete(y, i)
        u, s, vt = np.linalg.svd(A - A.mean(axis=0), full_matrices=False)
        coef = (b - b.mean()) @ u * (s > 1e-11 * s[0]) * s / (s * s + alpha) @ vt
        yield y[i] - b.mean() - (X[i] - A.mean(axis=0)) @ coef


@each_storage
@pytest.mark.parametrize("first", [0, 1], ids=["all levels", "one dropped"])
@pytest.mark.parametrize("p, unit", [(2, 1), (2, 1e4), (27, 1), (70, 1)])
def test_lone_levels_under_a_faint_penalty(p, unit, first, storage):
    rng = np.random.default_rng(71)
    farm = rng.permutation(np.r_[np.arange(33) % 4, 4, 5, 6])
    X = np.c_[unit * rng.normal(size=(36, p)), np.eye(7)[farm][:, first:]]
    y = X[:, 0] / unit + np.sin(farm) + rng.normal(size=36)
    model = jl.RidgeCV(ALPHAS, store_cv_results=True).fit(storage(X), y)
    truth = np.array([list(misses(X, y, alpha)) for alpha in ALPHAS]).T
    assert_allclose(np.sqrt(model.cv_results_), abs(truth), 1e-4, 1e-5)


def test_times_that_cancel_under_uneven_weights():
    rng = np.random.default_rng(72)
    start, length = 1.7e9 + rng.uniform(0, 1e8, 40), rng.uniform(0, 9, 40)
    X = np.c_[rng.normal(size=(40, 28)), start, start + length]
    y, weight = 10 + length + 0.02 * rng.normal(size=40), 10 ** rng.uniform(0, 6, 40)
    settings = {"fit_intercept": False, "penalty_factor": 1.0 * (np.arange(30) < 28)}
    model = jl.RidgeCV([1e-4], store_cv_results=True, **settings).fit(X, y, weight)
    plain = np.c_[X[:, :28], start / 1e9, X[:, -1] - start]  # the same span
    for i, found in enumerate(np.sqrt(model.cv_results_[:, 0] / weight)):
        root = np.sqrt(weight * (np.arange(40) != i))
        A = np.r_[root[:, None] * plain, 1e-2 * np.eye(28, 30)]
        coef = np.linalg.lstsq(A, np.r_[root * y, np.zeros(28)])[0]
        assert_allclose(found, abs(y[i] - plain[i] @ coef), 1e-2, 1e-3)
