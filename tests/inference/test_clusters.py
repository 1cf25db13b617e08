"""Clustered errors against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlin as jl

from .test_summary import (
    CLASSES,
    EVERY_KIND,
    FAMILIES,
    OFFSET,
    WEIGHT,
    A,
    N,
    X,
    Y,
    assert_matches,
    summarise,
)

rng = np.random.default_rng(5)
GROUPS, PERIODS = rng.integers(25, size=N), rng.integers(12, size=N)


def clustered(model, X, y, *rows, groups=GROUPS, **options):
    return summarise(model, X, y, *rows, errors="cluster", groups=groups, **options)


def by(groups):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


@pytest.mark.parametrize("groups", [GROUPS, np.c_[GROUPS, PERIODS]], ids=["one", "two"])
def test_weighted_least_squares(groups):
    found = clustered(jl.LinearRegression(), X, Y, WEIGHT, OFFSET, groups=groups)
    peer = sm.WLS(Y - OFFSET, A, WEIGHT).fit(**by(groups))
    assert_matches(found, peer, 1e-9)
    assert_allclose(found.covariance, peer.cov_params(), 1e-8)
    assert found.n_groups == (25, 12)[: groups.ndim]
    assert "clustered in 25" in str(found)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("name", FAMILIES)
def test_generalised_linear_models(name):
    model, y, family = FAMILIES[name]
    peer = sm.GLM(y, A, family, offset=OFFSET, var_weights=WEIGHT)
    peer = peer.fit(**by(GROUPS), tol=1e-11, tol_criterion="params")
    assert_matches(clustered(model, X, y, WEIGHT, OFFSET), peer)


def test_multinomial():
    peer = sm.MNLogit(CLASSES, A).fit(disp=0, **by(GROUPS))
    assert_matches(clustered(EVERY_KIND["multinomial"][0], X, CLASSES), peer)


def test_groups_that_span_several_blocks_of_sparse_rows():
    rng = np.random.default_rng(0)
    X = sparse.random_array((25_000, 100), density=0.02, rng=rng, format="csr")
    groups = rng.geometric(0.05, size=X.shape[0])
    y = rng.normal(size=X.shape[0]) + np.sin(groups)
    peer = sm.OLS(y, sm.add_constant(X.toarray())).fit(**by(groups))
    assert_matches(clustered(jl.LinearRegression(), X, y, groups=groups), peer, 1e-8)


def test_frequency_weights_repeat_rows_and_empty_groups_do_not_count():
    (model, y), times = EVERY_KIND["gamma"], np.arange(N) % 4 * (GROUPS > 2)
    found = clustered(model, X, y, times, weights="frequency")
    rows = np.arange(N).repeat(times)
    stacked = clustered(model, X[rows], y[rows], groups=GROUPS[rows])
    assert found.n_groups == (len(set(GROUPS[rows])),) < (23,)
    assert_allclose(found.interval, stacked.interval, 1e-5)


def test_labels_of_any_type_and_columns_of_any_scale():
    model = jl.LinearRegression()
    expected = clustered(model, X, Y).std_error[1:]
    text = [f"policy {group}" for group in GROUPS]
    mixed = np.array([str(g) if g % 2 else g for g in GROUPS.tolist()], object)
    for groups in (text, mixed, pd.Series(text, dtype="category"), GROUPS + 2**60):
        found = clustered(model, X + [1.7e9, 0, 0], Y, groups=groups)
        assert_allclose(found.std_error[1:], expected, 1e-5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"errors": "cluster"}, "go together"),
        ({"groups": GROUPS}, "go together"),
        ({"errors": "cluster", "groups": GROUPS[1:]}, "150 rows"),
        ({"errors": "cluster", "groups": 0 * GROUPS}, "at least 2"),
        ({"errors": "cluster", "groups": np.where(GROUPS, GROUPS, np.nan)}, "NaN"),
        ({"errors": "cluster", "groups": [None, *"ab" * 74, "c"]}, "None"),
    ],
)
def test_bad_groups(options, reason):
    with pytest.raises(ValueError, match=reason):
        summarise(jl.LinearRegression(), X, Y, **options)
