"""Classes that separate along a direction that `Quadratic` leaves free."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin import losses, penalties

STEPS = np.diff(np.eye(4), axis=0)
SMOOTH = penalties.Quadratic(0.1, STEPS.T @ STEPS)


def rows(flipped):
    """The sign of a row's sum gives its class, unless that sum is zero."""
    rng = np.random.default_rng(0)
    X = 1.0 * rng.integers(-2, 3, (120, 4))
    total = X.sum(axis=1)
    y = np.where(total == 0, rng.integers(2, size=120), total > 0)
    y[np.flatnonzero(total > 0)[:flipped]] = 0
    y[np.flatnonzero(total < 0)[:flipped]] = 1
    return X, y


def test_an_estimator_says_that_no_optimum_exists():
    model = jl.GeneralClassifier(losses.Logistic(), SMOOTH)
    with pytest.warns(ConvergenceWarning, match="no finite optimum.*x0, x1, x2, x3"):
        assert not model.fit(*rows(0)).converged_
    assert model.fit(*rows(1)).converged_


@pytest.mark.slow
def test_solve_says_so_too(float32):
    for flipped in 0, 1:
        fit = jl.solve(*rows(flipped), loss=losses.Logistic(), penalty=SMOOTH)
        assert fit.converged == bool(flipped)
