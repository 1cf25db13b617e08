"""The negative binomial against statsmodels' two models of it."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlin as jl

from .test_clusters import GROUPS, by
from .test_summary import OFFSET, TIGHT, A, N, X, Z, assert_matches, summarise

rng = np.random.default_rng(8)
COUNTS = rng.poisson(rng.gamma(2, np.exp(Z + OFFSET + 1) / 2))
ERRORS = [
    ({}, {}),
    ({"errors": "HC0"}, {"cov_type": "HC0"}),
    ({"errors": "cluster", "groups": GROUPS}, by(GROUPS)),
]


@pytest.mark.parametrize(("ours", "theirs"), ERRORS)
def test_a_given_dispersion(ours, theirs):
    model = jl.NegativeBinomialRegressor(dispersion=0.4, **TIGHT)
    found = summarise(model, X, COUNTS, None, OFFSET, **ours)
    peer = sm.GLM(COUNTS, A, sm.families.NegativeBinomial(alpha=0.4), offset=OFFSET)
    peer = peer.fit(**theirs, tol=1e-11, tol_criterion="params")
    assert_matches(found, peer)
    assert_allclose(
        [found.aic, found.deviance, found.null_deviance, found.pearson_dispersion],
        [
            peer.aic,
            peer.deviance,
            peer.null_deviance,
            peer.pearson_chi2 / peer.df_resid,
        ],
        1e-6,
    )
    predicted = peer.get_prediction(A, offset=OFFSET).summary_frame()
    assert_allclose(found.get_prediction(X, OFFSET).to_frame(), predicted, 1e-5)


@pytest.mark.parametrize(("ours", "theirs"), ERRORS)
def test_a_fitted_dispersion(ours, theirs):
    model = jl.NegativeBinomialRegressor(**TIGHT)
    found = summarise(model, X, COUNTS, None, OFFSET, **ours)
    peer = sm.NegativeBinomial(COUNTS, A, offset=OFFSET)
    start = peer.fit(disp=0, maxiter=500).params
    peer = peer.fit(start, method="newton", disp=0, **theirs)
    assert_allclose([*found.estimate, found.overdispersion], peer.params, 1e-5)
    assert_allclose([*found.std_error, found.overdispersion_std_error], peer.bse, 1e-5)
    assert_allclose([found.aic, found.bic], [peer.aic, peer.bic])
    assert f"mean + {model.dispersion_:.5g}·mean²" in str(found)


def test_frequency_weights_repeat_rows():
    model, times = jl.NegativeBinomialRegressor(**TIGHT), np.arange(N) % 3
    found = summarise(model, X, COUNTS, times, errors="HC1", weights="frequency")
    stacked = summarise(model, X.repeat(times, 0), COUNTS.repeat(times), errors="HC1")
    assert_allclose(found.interval, stacked.interval, 1e-5)


def test_counts_that_vary_too_little_get_poissons_errors():
    y = np.round(np.exp(Z))
    found = summarise(jl.NegativeBinomialRegressor(**TIGHT), X, y)
    poisson = summarise(jl.PoissonRegressor(**TIGHT), X, y)
    assert found.overdispersion == 0 and found.overdispersion_std_error is None
    assert_allclose(found.interval, poisson.interval, 1e-5)
    assert_allclose(found.aic, poisson.aic + 2)
