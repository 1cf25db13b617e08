"""Empty columns of a sparse X change nothing, and get coefficients of zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl

from .common import each, make_data, tight

USED = np.array([3, 40, 41, 299])


def spread_out(X):
    wide = np.zeros((len(X), 300))
    wide[:, USED] = X
    return sparse.csr_array(wide)


@each(
    [
        jl.Ridge(),
        jl.Lasso(0.02, warm_start=True),
        jl.LogisticRegression(warm_start=True),
        jl.LinearSVC(standardize=True),
    ]
)
def test_the_fit_is_that_to_the_other_columns(model):
    X, y = make_data(model, classes=3)
    y = y if y.dtype.kind == "i" else y[:, None] ** np.linspace(0.5, 2, 20)
    expected = tight(model).fit(X, y)
    model = tight(model).fit(spread_out(X), y).fit(spread_out(X), y)
    assert not np.delete(model.coef_, USED, axis=1).any()
    assert_allclose(model.coef_[:, USED], expected.coef_, atol=1e-6)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-6)


def test_rank_and_singular_values():
    X, y = make_data()
    model = jl.LinearRegression().fit(spread_out(X), y)
    assert model.rank_ == 4
    singular = np.linalg.svdvals(X - X.mean(axis=0))
    assert_allclose(model.singular_, np.pad(singular, (0, 56)), atol=1e-9)


def test_a_separating_column_keeps_its_name():
    X, _ = make_data()
    factor = np.arange(300) != 41
    model = jl.LogisticRegression(penalty_factor=1.0 * factor)
    with pytest.warns(ConvergenceWarning, match="for ever: x41"):
        model.fit(spread_out(X), X[:, 2] > 0.5)
