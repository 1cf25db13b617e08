"""What large device data takes samples and blocks for. Run by `test_devices.py`."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import jaxlin as jl
from jaxlin.design import products, resident
from jaxlin.design.resident import Resident
from jaxlin.devices import adopt, full_precision
from jaxlin.problem import hessian
from tests.design.four_devices import AUTO, GRID, only_sums_cross

N = 9001
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4)) * [1, 1e3, 1, 0] + [0, 1.7e9, 1, 0.1]
Z = X[:, 0] - X[:, 2] + RNG.logistic(size=N)
WEIGHT = RNG.uniform(0.5, 2, N) * (np.arange(N) > 3000)  # one device has no weight


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(products, "_BLOCK", 2000)
    monkeypatch.setattr(resident, "_CENTRING", 400)
    monkeypatch.setattr(hessian, "_DEVICE_SAMPLE", 0)


@pytest.mark.parametrize("targets", [1, 6])
def test_overlapping_blocks_count_each_row_once(targets):
    extra = RNG.normal(size=(N, targets))
    rows = jl.shard_rows(X, extra, WEIGHT, mesh=GRID)
    shift = X[0]
    with full_precision():
        matrix = Resident(adopt(rows.X), shift)
        gram = matrix.gram(adopt(rows.sample_weight), True, adopt(rows.y).T)
    table = np.c_[X - shift, np.ones(N), extra]
    assert_allclose(gram, table.T * WEIGHT @ table, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.Ridge(), Z),
        (jl.LogisticRegression(), Z > 0),
        (jl.LogisticRegression(), np.digitize(Z, [-2, 0])),
        (jl.HuberRegressor(), Z),
    ],
    ids=["ridge", "logistic", "softmax", "huber"],
)
def test_each_device_samples_its_own_rows(model, y):
    rows = jl.shard_rows(X, y, WEIGHT, mesh=AUTO)
    with only_sums_cross(100):
        fitted = clone(model).fit(*rows)
    assert_allclose(fitted.coef_, clone(model).fit(X, y, WEIGHT).coef_, atol=1e-4)
    assert not fitted.coef_[..., 3].any()


@pytest.mark.parametrize("row", [3001, 5432, N - 2])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "too large")]
)
def test_a_bad_value_outside_the_sample_is_named(row, value, message):
    bad = X.copy()
    bad[row, 2] = value
    for model in jl.Ridge(), jl.LogisticRegression():
        with pytest.raises(ValueError, match=message):
            model.fit(*jl.shard_rows(bad, Z > 0, WEIGHT, mesh=AUTO))
    with pytest.raises(ValueError, match=message):
        jl.Ridge().fit(*jl.shard_rows(X, bad[:, 2], WEIGHT, mesh=AUTO))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.where(Z > 0, 0.5, 1.5), "Unknown label type"),
        (np.where(Z > 0, np.nan, 1), "NaN"),
        (np.where(Z > 0, np.inf, 1), "infinity"),
        (np.arange(N) < 0, "only one class"),
    ],
)
def test_bad_labels_on_a_device_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        jl.LogisticRegression().fit(*jl.shard_rows(X, labels, WEIGHT, mesh=AUTO))


def test_two_classes_are_encoded_on_the_device(monkeypatch):
    rows = jl.shard_rows(X, np.where(Z > 0, 7, -2), mesh=AUTO)
    rows = rows._replace(sample_weight=abs(rows.sample_weight))
    get, sizes = jax.device_get, []

    def spy(tree):
        sizes.extend(np.size(leaf) for leaf in jax.tree.leaves(tree))
        return get(tree)

    monkeypatch.setattr(jax, "device_get", spy)
    assert jl.LogisticRegression().fit(*rows).classes_.tolist() == [-2, 7]
    assert max(sizes) < 100
