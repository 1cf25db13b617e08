"""Cox's model against statsmodels, and against its definition where that differs."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlin as jl
from jaxlin.inference import cox

from .test_categories import FRAME, GROUPS
from .test_summary import OFFSET, TIGHT, WEIGHT, N, X, Z, assert_matches, summarise

rng = np.random.default_rng(7)
TIME, EVENT = rng.exponential(np.exp(-Z)), 1.0 * (rng.random(N) < 0.7)
DISTINCT, TIED = np.c_[TIME, EVENT], np.c_[np.ceil(5 * TIME), EVENT]


def peer_of(y, X, ties="efron", offset=None, **options):
    peer = sm.PHReg(y[:, 0], X, y[:, 1], offset=offset, ties=ties)
    return peer.fit(**options)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_classical_errors_and_statistics(ties):
    found = summarise(jl.CoxRegressor(ties=ties, **TIGHT), X, TIED, None, OFFSET)
    peer = peer_of(TIED, X, ties, OFFSET)
    assert_matches(found, peer)
    assert found.names == ["x0", "x1", "x2"] and found.n_events == EVENT.sum()
    assert_allclose(found.log_likelihood, peer.llf)
    assert_allclose(found.bic, 3 * np.log(EVENT.sum()) - 2 * peer.llf)
    gain = peer.llf - peer.model.loglike(np.zeros(3))
    assert_allclose(found.null_deviance - found.deviance, 2 * gain)
    predicted = found.get_prediction(X, 0)
    assert_allclose(predicted.mean, X @ peer.params, 1e-5, 1e-7)
    variance = (X @ peer.cov_params() * X).sum(axis=1)
    assert_allclose(predicted.std_error**2, variance, 1e-5)


@pytest.mark.parametrize(("y", "ties"), [(DISTINCT, "efron"), (TIED, "breslow")])
def test_robust_and_clustered_errors(y, ties):
    model = jl.CoxRegressor(ties=ties, **TIGHT)
    # statsmodels has no residual for a row that leaves before the first event.
    y = np.where(y[:, :1] == y[:, 0].min(), [y[:, 0].min(), 1], y)
    found = summarise(model, X, y, errors="cluster", groups=GROUPS)
    assert_matches(found, peer_of(y, X, ties, groups=GROUPS))
    found = summarise(model, X, y, errors="HC0")
    assert_matches(found, peer_of(y, X, ties, groups=np.arange(N)))


def test_weighted_efron_residuals_by_their_definition(monkeypatch):
    monkeypatch.setattr(cox, "_PANEL", N)
    monkeypatch.setattr(cox, "_HELD", 2 * N)
    weight, (time, event) = WEIGHT * (np.arange(N) % 9 > 0), TIED.T
    model = jl.CoxRegressor(**TIGHT)
    found = summarise(model, sparse.csr_array(X), TIED, weight, errors="HC0")
    hazard = weight * np.exp(X @ model.coef_)
    scores, information = np.zeros((N, 3)), np.zeros((3, 3))
    for t in np.unique(time):
        died = (time == t) & (event * weight > 0)
        for k in range(count := died.sum()):
            share = hazard * ((time >= t) - died * k / count)
            share /= share.sum()
            apart, mean = X - share @ X, weight[died].mean()
            scores += (died * weight / count - mean * share)[:, None] * apart
            information += mean * (share * apart.T) @ apart
    steps = scores @ np.linalg.inv(information)
    assert_allclose(found.covariance, steps.T @ steps, 1e-8)


def test_frequency_weights_repeat_rows_and_units_do_not_matter():
    model, times = jl.CoxRegressor(ties="breslow", **TIGHT), np.arange(N) % 3
    raw = X + [1.7e9, 0, 0]
    found = summarise(model, raw, TIED, times, errors="HC1", weights="frequency")
    stacked = summarise(model, X.repeat(times, 0), TIED.repeat(times, 0), errors="HC1")
    assert_allclose(found.interval, stacked.interval, 1e-5)
    assert_allclose(found.bic, stacked.bic)


def test_levels_are_compared_with_the_first():
    found = summarise(jl.CoxRegressor(**TIGHT), FRAME, TIED)
    dummies = np.c_[
        np.eye(4)[FRAME.region.cat.codes, 1:],
        FRAME.age,
        np.eye(3)[FRAME.band.cat.codes, 1:],
    ]
    assert_matches(found, peer_of(TIED, dummies))
    assert found.wald_test("region").df == 3


def test_refusals():
    model = jl.CoxRegressor(**TIGHT)
    with pytest.raises(ValueError, match="penalised"):
        summarise(jl.CoxRegressor(), X, TIED)
    with pytest.raises(ValueError, match=r"rank.*: x3\."):
        summarise(model, np.c_[X, np.ones(N)], TIED)
    with pytest.raises(ValueError, match="HC1"):
        summarise(model, X, TIED, errors="HC3")
    with pytest.raises(ValueError, match="not at its optimum"):
        jl.summary(model, X, DISTINCT)
