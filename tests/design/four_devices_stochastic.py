"""SGD, SAG and `Incremental` on sharded data. Run by `test_devices.py`."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import jaxlin as jl
from jaxlin.runtime import stream

from .four_devices import (
    AUTO,
    BINARY,
    EXPLICIT,
    GRID,
    OFFSET,
    THREE,
    WEIGHT,
    N,
    X,
    Y,
    only_sums_cross,
)

SHORT = {"random_state": 0, "max_iter": 3, "tol": None}


@pytest.fixture(autouse=True)
def x_stays_on_the_devices(monkeypatch):
    kind, fetched = type(jax.numpy.zeros(1)), [0]
    value = kind._value
    # On the CPU, JAX's guard does not see copies to the host.
    spy = property(lambda array: fetched.append(array.size) or value.fget(array))
    monkeypatch.setattr(kind, "_value", spy)
    yield
    assert 0 < max(fetched) < X.size


def assert_same(found, expected, atol=1e-9):
    assert_allclose(found.coef_, expected.coef_, atol=atol)
    assert_allclose(found.intercept_, expected.intercept_, atol=atol)


@pytest.mark.parametrize(
    ("mesh", "model", "y"),
    [
        (GRID, jl.SGDRegressor(optimizer=optax.sgd(0.01, 0.5), **SHORT), Y),
        (EXPLICIT, jl.SGDClassifier(early_stopping=True, penalty="l1", **SHORT), THREE),
    ],
    ids=["regressor", "classifier"],
)
def test_sgd(mesh, model, y):
    rows = jl.shard_rows(X, y, WEIGHT, OFFSET, mesh=mesh)
    with only_sums_cross(), jax.set_mesh(mesh):
        found = clone(model).fit(*rows)
    assert_same(found, model.fit(X, y, WEIGHT, OFFSET))
    assert_allclose(found.loss_curve_, model.loss_curve_)
    assert found.t_ == 3 * N + 1


def test_sgd_in_chunks_from_devices_and_host():
    rows, found = jl.shard_rows(X, Y, mesh=AUTO), jl.SGDRegressor(**SHORT)
    expected = clone(found).partial_fit(X, Y).partial_fit(X, Y).partial_fit(X, Y)
    with only_sums_cross():
        found.partial_fit(*rows).partial_fit(X, Y).partial_fit(*rows)
    assert_same(found, expected)


def test_sgd_on_data_that_is_centred_by_a_sample():
    wide = np.random.default_rng(1).normal(3, size=(N, 150))
    model = jl.SGDRegressor(**SHORT)
    with only_sums_cross(limit=200**2):
        found = clone(model).fit(*jl.shard_rows(wide, Y, mesh=AUTO))
    assert_same(found, model.fit(wide, Y))


def test_sgd_sweep():
    rows, model = jl.shard_rows(X, Y, mesh=AUTO), jl.SGDRegressor(**SHORT)
    with only_sums_cross():
        found = jl.sweep(model, **rows._asdict(), alpha=[0.01, 1.0])
    assert_same(found, jl.sweep(model, X, Y, alpha=[0.01, 1.0]))


@pytest.mark.parametrize(("name", "y"), [("sag", BINARY), ("saga", THREE)])
def test_sag(name, y):
    model = jl.LogisticRegression(solver=name, random_state=0)
    with only_sums_cross():
        found = clone(model).fit(*jl.shard_rows(X, y, WEIGHT, mesh=AUTO))
    assert found.solver_ == name
    assert_same(found, jl.LogisticRegression().fit(X, y, WEIGHT), 1e-5)


def test_incremental(monkeypatch):
    monkeypatch.setattr(stream, "_ON_DEVICE", 500)  # several blocks on each device
    ridge, y = jl.Ridge(normalize=True), np.c_[Y, Y**2]
    model = jl.Incremental(ridge)
    with only_sums_cross():
        for part in slice(3, None), slice(3):
            chunk = X[part], y[part], WEIGHT[part], OFFSET[part]
            model.partial_fit(*jl.shard_rows(*chunk, mesh=GRID))
    assert_same(model, ridge.fit(X, y, WEIGHT, OFFSET))
    assert model.n_samples_seen_ == N


def test_incremental_has_the_accuracy_of_qr():
    x = np.linspace(-9, -3, N)
    powers, y = x[:, None] ** np.arange(1, 11), np.tanh(x + 5)
    model = jl.Incremental().fit(*jl.shard_rows(powers, y))
    assert_allclose(model.coef_, jl.Incremental().fit(powers, y).coef_, rtol=1e-6)
    powers[7, 3] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(*jl.shard_rows(powers, y))
