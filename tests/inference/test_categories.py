"""Categorical columns against statsmodels' formulas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxlin as jl

from .test_summary import CLASSES, COUNTS, OFFSET, TIGHT, N, X, Y, summarise

rng = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "region": pd.Categorical.from_codes(rng.integers(4, size=N), [*"snew"]),
        "age": X[:, 1],
        "band": pd.Categorical.from_codes(rng.integers(3, size=N), [30, 10, 20]),
    }
)
GROUPS = rng.integers(30, size=N)


def assert_matches(found, peer):
    names = [n.replace("[T.", "[").replace("Int", "int") for n in peer.params.index]
    assert sorted(found.names) == sorted(names)
    order = [names.index(name) for name in found.names]
    assert_allclose(found.estimate, np.array(peer.params)[order].T, 1e-5)
    assert_allclose(found.std_error, np.array(peer.bse)[order].T, 1e-5)
    assert_allclose([found.aic, found.df_residual], [peer.aic, peer.df_resid])


@pytest.mark.parametrize("constant", [True, False])
def test_least_squares(constant):
    found = summarise(jl.LinearRegression(fit_intercept=constant), FRAME, Y)
    formula = f"y ~ {int(constant)} + region + age + band"
    peer = smf.ols(formula, FRAME.assign(y=Y)).fit()
    assert_matches(found, peer)
    assert_allclose(found.r_squared, peer.rsquared)
    assert found.references == {"band": "30"} | ({"region": "s"} if constant else {})
    predicted = peer.get_prediction(FRAME).summary_frame()
    assert_allclose(found.get_prediction(FRAME).to_frame(), predicted, 1e-7)


def test_counts_with_an_exposure_column_and_clusters():
    frame = FRAME.assign(time=OFFSET)[["region", "time", "age", "band"]]
    model = jl.PoissonRegressor(offset_column="time", **TIGHT)
    found = summarise(model, frame, COUNTS, errors="cluster", groups=GROUPS)
    data, family = FRAME.assign(y=COUNTS), sm.families.Poisson()
    peer = smf.glm("y ~ region + age + band", data, family=family, offset=OFFSET)
    peer = peer.fit(cov_type="cluster", cov_kwds={"groups": GROUPS}, tol=1e-12)
    assert_matches(found, peer)
    tests = found.wald_test_terms().to_frame()
    expected = peer.wald_test_terms(scalar=True).table.rename(
        {"Intercept": "intercept"}
    )
    expected = expected.loc[tests.index, ["statistic", "df_constraint", "pvalue"]]
    assert_allclose(tests, expected, 1e-4)
    assert_allclose(found.wald_test("region"), tests.loc["region"])
    assert_allclose(found.get_prediction(frame).mean, peer.fittedvalues, 1e-6)
    assert "reference levels: region[s], band[30]" in str(found)


def test_a_softmax():
    found = summarise(jl.LogisticRegression(**TIGHT), FRAME, CLASSES)
    peer = smf.mnlogit("y ~ region + age + band", FRAME.assign(y=CLASSES)).fit(disp=0)
    assert_allclose(np.sort(found.p_value), np.sort(peer.pvalues.T), 1e-4)
    assert found.wald_test("region").df == 6


def test_levels_without_rows_are_left_out_and_have_no_prediction():
    padded = FRAME.assign(region=FRAME.region.cat.set_categories([*"asnzew"]))
    used = FRAME.region != "s"
    found = summarise(jl.LinearRegression(), padded, Y, 1.0 * used, errors="HC3")
    rest = FRAME[used].assign(
        region=FRAME.region.cat.set_categories([*"new"]), y=Y[used]
    )
    assert_matches(found, smf.ols("y ~ region + age + band", rest).fit(cov_type="HC3"))
    assert (np.isnan(found.get_prediction(padded).std_error) == ~used).all()


def test_an_infinite_penalty_factor_leaves_out_columns_and_merges_levels():
    factor = dict.fromkeys(["age", "region[n]", "region[e]"], np.inf)
    found = summarise(jl.Ridge(0, penalty_factor=factor), FRAME, Y)
    merged = pd.Categorical(FRAME.region.astype(str).replace("e", "n"), [*"nsw"])
    peer = smf.ols("y ~ region + band", FRAME.assign(y=Y, region=merged)).fit()
    assert_matches(found, peer)
    assert_allclose(found.get_prediction(FRAME).mean, peer.fittedvalues)


def test_polars_and_feature_names():
    region = pl.Series(FRAME.region.tolist(), dtype=pl.Enum([*"snew"]))
    frame = pl.DataFrame({"region": region, "age": X[:, 1]})
    found = summarise(jl.LinearRegression(), frame, Y, feature_names=["r", "a"])
    assert found.names == ["intercept", "r[n]", "r[e]", "r[w]", "a"]
    expected = summarise(jl.LinearRegression(), FRAME[["region", "age"]], Y)
    assert_allclose(found.interval, expected.interval)


def test_nested_columns_are_refused_by_name():
    nested = FRAME.assign(coast=(FRAME.region == "w").astype("category"))
    with pytest.raises(ValueError, match=r"rank.*region\[w\], coast\[True\]"):
        summarise(jl.LinearRegression(), nested, Y)
