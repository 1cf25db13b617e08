"""However the rows are split into chunks, `Incremental` gives the fit of them all."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import jaxlin as jl

from .common import assert_same_fit, each, make_data, make_weights, tight

MODELS = [
    jl.LinearRegression(),
    jl.LinearRegression(fit_intercept=False),
    jl.LinearRegression(positive=True),
    jl.Ridge(3.0),
    jl.Ridge(0.3, normalize=True),
    jl.Lasso(0.05, penalty_factor=[0, 1, 2, 3]),
    jl.Lasso(0.01, normalize=True),
    jl.ElasticNet(0.05, bounds=(-0.3, 0.5), fit_intercept=False),
]


def exact_least_squares(X, y):
    """The intercept and coefficients, by Gauss-Jordan elimination on fractions."""
    table = np.vectorize(Fraction, otypes="O")(np.c_[np.ones(len(y)), X, y])
    system = table[:, :-1].T @ table
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system = system - np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


def in_chunks(model, cuts, *arguments):
    for index in np.split(np.arange(len(arguments[1])), cuts):
        model.partial_fit(*(each[index] for each in arguments))
        model = pickle.loads(pickle.dumps(model))
    return model


@pytest.mark.parametrize("cuts", [[], [1, 2, 3, 59], [30, 33]], ids=str)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@each(MODELS)
def test_any_split(model, storage, cuts):
    (X, y), s = make_data(), make_weights()
    s[30:33] = 0
    arguments = storage(X), np.c_[y, y**2], s, np.sin(np.arange(60))
    streamed = in_chunks(jl.Incremental(tight(model)), cuts, *arguments)
    assert_same_fit(streamed, tight(model).fit(*arguments), 1e-8)
    assert streamed.n_samples_seen_ == 60


@pytest.mark.parametrize("cuts", [[1], range(7, 200, 7)], ids=str)
def test_timestamps_beside_a_flag(cuts):
    rng = np.random.default_rng(0)
    X = np.c_[
        1.7e12 + 1e3 * np.arange(200), rng.random(200) < 0.1, rng.random(200) / 1e4
    ]
    y = (X - X[0]) @ [1e-5, 2, 3e3] + rng.normal(0, 0.1, 200)
    model = in_chunks(jl.Incremental(), cuts, X, y)
    assert_allclose([model.intercept_, *model.coef_], exact_least_squares(X, y), 1e-10)


@pytest.mark.parametrize("cuts", [[], [40], range(1, 80)], ids=["one", "two", "rows"])
def test_a_polynomial_that_sums_of_products_cannot_fit(cuts):
    rng = np.random.default_rng(0)
    x = rng.uniform(-9, -3, 80)
    # Off centre, so that no coefficient is zero by symmetry and has no digits to keep.
    X, y = x[:, None] ** np.arange(1, 11), np.tanh(x + 5) + rng.normal(0, 0.003, 80)
    model = in_chunks(jl.Incremental(), cuts, X, y)
    assert_allclose([model.intercept_, *model.coef_], exact_least_squares(X, y), 1e-6)


def test_dependent_columns_get_the_least_norm():
    X, y = make_data(n=300)
    X = np.c_[X, X[:, 0] + X[:, 1], np.full(300, 0.1)]
    model = in_chunks(jl.Incremental(), range(1, 300, 3), X, y)
    least = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-10) @ y
    assert_allclose(model.coef_, least, atol=1e-10)
    assert model.rank_ == 4


@each([jl.LinearRegression(), jl.Ridge(), jl.Lasso(0.1)])
def test_fewer_rows_than_features(model):
    X, y = make_data(n=12, p=30)
    streamed = in_chunks(jl.Incremental(tight(model)), [5], X, y)
    assert_same_fit(streamed, tight(model).fit(X, y))


def test_a_bad_chunk_changes_nothing():
    X, y = make_data()
    model = jl.Incremental().partial_fit(X[:30], y[:30])
    before = pickle.dumps(model)
    for chunk, message in [
        ((np.where(X > 2, np.nan, X), y), "NaN"),
        ((X, np.where(y > 4, np.inf, y)), "infinity"),
        ((X * 1e200, y), "too large"),
        ((X[:, :3], y), "3 features"),
        ((X, np.c_[y, y]), "number of targets"),
        ((X, y, -y), "Negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*chunk)
        assert pickle.dumps(model) == before
    model.partial_fit(X[30:], y[30:])
    assert_same_fit(model, jl.LinearRegression().fit(X, y), 1e-12)


def test_the_penalty_can_change_and_fit_starts_again():
    X, y = make_data()
    model = jl.Incremental().partial_fit(X[:30], y[:30])
    model.set_params(estimator=jl.Ridge(7)).partial_fit(X[30:], y[30:])
    assert_same_fit(model, jl.Ridge(7).fit(X, y), 1e-12)
    assert not hasattr(model, "rank_")
    assert_same_fit(model.fit(X[:9], y[:9]), clone(model).fit(X[:9], y[:9]), 1e-12)
    with pytest.raises(ValueError, match="fit_intercept cannot change"):
        model.set_params(estimator__fit_intercept=False).partial_fit(X, y)


def test_the_state_does_not_grow_with_the_rows():
    few, many = (jl.Incremental().fit(*make_data(n=n)) for n in (300, 30_000))
    assert len(pickle.dumps(many)) == len(pickle.dumps(few))
