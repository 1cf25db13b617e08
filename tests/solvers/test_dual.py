"""Kinked losses on sparse data with many columns, and least squares on one-hot tables."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

import jaxlin as jl
from jaxlin import losses, penalties


def documents(n=500, p=3000, classes=2):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=n)
    words = (rng.zipf(1.2, (n, 15)) + 40 * labels[:, None]) % p
    entries = rng.uniform(0.1, 0.4, words.size), words.ravel(), 15 * np.arange(n + 1)
    X = sparse.csr_array(entries, (n, p))
    X.indices, X.indptr = X.indices.astype("int32"), X.indptr.astype("int32")
    X.sum_duplicates()
    return X, labels, np.resize([1.0, 0.0, 2.5], n)


@pytest.mark.parametrize("classes", [2, 19])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_classes_equal_liblinears_with_its_exact_zeros(loss, classes, fit_intercept):
    X, labels, weight = documents(classes=classes)
    settings = {"loss": loss, "fit_intercept": fit_intercept}
    model = jl.LinearSVC(**settings).fit(X, labels, weight)
    peer = svm.LinearSVC(tol=1e-9, max_iter=10**6, dual=True, **settings)
    peer.fit(X, labels, weight)
    assert model.solver_ == "dual-gradient"
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-3)
    assert np.count_nonzero(model.coef_) <= 1.01 * (abs(peer.coef_) > 1e-12).sum()


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    "loss",
    [losses.EpsilonInsensitive(0.0), losses.EpsilonInsensitive(0.3), losses.Huber(0.5)],
    ids=repr,
)
def test_a_free_intercept_and_offsets_give_the_dense_fit(loss, unit):
    X, labels, weight = documents(200, 1300)
    offset = np.cos(np.arange(200.0))
    y = 50 + X @ np.sin(np.arange(1300.0)) + offset + labels
    alpha = 0.01 if isinstance(loss, losses.Huber) else 0.01 / unit
    scaled = type(loss)(unit * next(iter(vars(loss).values())))
    model = jl.GeneralRegressor(scaled, penalties.L2(alpha))
    model.fit(X, unit * y, weight, unit * offset)
    dense = jl.GeneralRegressor(loss, penalties.L2(0.01))
    dense.fit(X.toarray(), y, weight, offset)
    assert model.solver_ == "dual-gradient" != dense.solver_
    np.testing.assert_allclose(model.coef_ / unit, dense.coef_, atol=1e-3)
    assert model.intercept_ / unit == pytest.approx(dense.intercept_, abs=1e-3)


def test_an_unpenalised_or_raw_column_leaves_the_fit_to_the_next_route():
    X, labels, _ = documents()
    factor = 1.0 * (np.arange(3000) > 0)
    assert jl.LinearSVC(penalty_factor=factor).fit(X, labels).solver_ == "newton"
    raw = sparse.hstack([X, 1e6 * np.cos(np.arange(500.0))[:, None]]).tocsr()
    assert jl.LinearSVC(loss="hinge").fit(raw, labels).converged_


def test_newtons_method_also_leaves_exact_zeros():
    X, labels, _ = documents(3000, 2500)
    model = jl.LinearSVC().fit(X, labels)
    support = (2 * labels - 1) * model.decision_function(X) < 1
    untouched = abs(X).T @ support == 0
    assert model.solver_ == "newton" and (untouched & (X.sum(axis=0) > 0)).any()
    assert not model.coef_[0, untouched].any()


def one_hot(nested):
    rng = np.random.default_rng(0)
    first = rng.integers(700, size=4000)
    second = first // 7 if nested else rng.integers(100, size=4000)
    blocks = [sparse.eye_array(k).tocsr()[c] for k, c in [(700, first), (100, second)]]
    X = sparse.hstack([blocks[0], rng.normal(size=(4000, 1)), blocks[1]]).tocsr()
    return X, X @ rng.normal(size=801) + rng.normal(size=4000)


@pytest.mark.parametrize("nested", [False, True])
def test_one_hot_least_squares_is_the_shortest(nested):
    X, y = one_hot(nested)
    centred = X.toarray() - X.mean(axis=0)
    gram, cross = centred.T @ centred, centred.T @ y
    model = jl.LinearRegression().fit(X, y)
    assert model.solver_ == "sparse_cg"
    shortest = np.linalg.pinv(gram, 1e-11, hermitian=True) @ cross
    np.testing.assert_allclose(model.coef_, shortest, atol=1e-5)
    ridge = np.linalg.solve(gram + np.eye(801), cross)
    np.testing.assert_allclose(jl.Ridge().fit(X, y).coef_, ridge, atol=1e-5)
