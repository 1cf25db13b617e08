"""Fit statistics, joint tests, ratios and predictions, against statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

import jaxlin as jl

from .test_summary import (
    BINARY,
    CLASSES,
    COUNTS,
    EVERY_KIND,
    FAMILIES,
    OFFSET,
    TIGHT,
    WEIGHT,
    A,
    N,
    X,
    Y,
    assert_matches,
    cov_type,
    summarise,
)

EXACT = {"tol": 1e-11, "tol_criterion": "params"}
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.mark.parametrize("constant", ["fitted", "given", None])
def test_statistics_of_least_squares(constant):
    model = jl.LinearRegression(fit_intercept=constant == "fitted")
    found = summarise(model, A if constant == "given" else X, Y, WEIGHT, OFFSET)
    peer = sm.WLS(Y - OFFSET, A if constant else X, WEIGHT).fit()
    assert_allclose(
        [found.log_likelihood, found.aic, found.bic, found.deviance, found.r_squared],
        [peer.llf, peer.aic, peer.bic, peer.ssr, peer.rsquared],
    )
    assert found.pseudo_r_squared is None
    assert f"R² {peer.rsquared:.4g}" in str(found)


@pytest.mark.parametrize("weights", ["precision", "frequency"])
@pytest.mark.parametrize("name", FAMILIES)
def test_statistics_of_generalised_linear_models(name, weights):
    (model, y, family), weight = FAMILIES[name], np.ceil(WEIGHT)
    kind = "var_weights" if weights == "precision" else "freq_weights"
    peer = sm.GLM(y, A, family, offset=OFFSET, **{kind: weight}).fit(**EXACT)
    found = summarise(model, X, y, weight, OFFSET, weights=weights)
    assert_allclose(
        [found.log_likelihood, found.aic, found.bic, found.deviance],
        [peer.llf, peer.aic, peer.bic_llf, peer.deviance],
        1e-6,
    )
    assert_allclose(found.null_deviance, peer.null_deviance, 1e-6)
    assert found.r_squared is None
    if name != "logistic":
        assert_allclose(
            found.pearson_dispersion, peer.pearson_chi2 / peer.df_resid, 1e-5
        )


def test_statistics_of_a_softmax():
    found = summarise(jl.LogisticRegression(**TIGHT), X, CLASSES)
    peer = sm.MNLogit(CLASSES, A).fit(disp=0)
    assert_allclose(
        [found.log_likelihood, found.aic, found.bic, found.pseudo_r_squared],
        [peer.llf, peer.aic, peer.bic, peer.prsquared],
        1e-6,
    )


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.TweedieRegressor(power=1, alpha=0), COUNTS),
        (jl.LogisticRegression(None, class_weight="balanced"), BINARY),
    ],
)
def test_without_a_likelihood_there_is_no_aic(model, y):
    found = summarise(model, X, y, errors="HC1")
    assert found.log_likelihood is found.aic is found.bic is None
    assert "AIC" not in str(found) and "deviance" in str(found)


@pytest.mark.parametrize("errors", ["classical", "HC1"])
def test_joint_tests_of_least_squares(errors):
    found = summarise(jl.LinearRegression(), FRAME, Y, errors=errors)
    peer = sm.OLS(Y, A).fit(cov_type=cov_type(errors))
    peer = peer.wald_test(np.eye(4)[[2, 3]], scalar=True)
    assert_allclose(found.wald_test(["b", "c"]), [peer.statistic, 2, peer.pvalue])
    assert_allclose(found.wald_test_terms().p_value, found.p_value)
    with pytest.raises(ValueError, match=r"not \['d'\]"):
        found.wald_test(["a", "d"])


def test_a_joint_test_covers_every_class():
    found = summarise(jl.LogisticRegression(**TIGHT), FRAME, CLASSES)
    peer = sm.MNLogit(CLASSES, A).fit(disp=0).wald_test(np.eye(8)[[2, 6]], scalar=True)
    assert_allclose(found.wald_test("b"), [peer.statistic, 2, peer.pvalue], 1e-5)


def test_raw_powers_of_a_year_test_and_predict_as_centred_ones():
    year = 2000 + np.arange(N) % 25
    raw, centred = (np.vander(t, 4)[:, :3] * 1.0 for t in (year, year - 2012))
    found, plain = (summarise(jl.LinearRegression(), x, Y) for x in (raw, centred))
    names = ["x0", "x1", "x2"]
    assert_allclose(found.wald_test(names), plain.wald_test(names), 1e-6)
    assert_allclose(
        found.get_prediction(raw).interval,
        plain.get_prediction(centred).interval,
        0,
        1e-6,
    )


def test_too_few_groups_give_no_joint_test():
    groups = np.arange(N) % 3
    found = summarise(jl.LinearRegression(), FRAME, Y, errors="cluster", groups=groups)
    assert np.isnan(found.wald_test(["a", "b", "c"]).p_value)
    assert 0 < found.wald_test(["a", "b"]).p_value < 1


def test_ratios():
    ratios = summarise(jl.LogisticRegression(**TIGHT), FRAME, BINARY).exp()
    peer = sm.Logit(BINARY, A).fit(disp=0)
    expected = np.c_[np.exp(peer.params), peer.pvalues, np.exp(peer.conf_int())]
    assert_allclose(ratios.to_frame(), expected, 1e-4)
    assert "exponentiated" in str(ratios) and "<td>b</td>" in ratios.to_html()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_predictions_of_least_squares(storage):
    found = summarise(jl.LinearRegression(), storage(X), Y, WEIGHT, level=0.8)
    found = found.get_prediction(storage(2 * X), sample_weight=WEIGHT[::-1])
    peer = sm.WLS(Y, A, WEIGHT).fit()
    peer = peer.get_prediction(sm.add_constant(2 * X), weights=WEIGHT[::-1])
    assert_allclose(found.to_frame(), peer.summary_frame(0.2), 1e-8)
    assert len(str(found).splitlines()) < 30


@pytest.mark.parametrize("name", FAMILIES)
def test_predictions_of_generalised_linear_models(name):
    model, y, family = FAMILIES[name]
    found = summarise(model, X, y, None, OFFSET, errors="HC0")
    peer = sm.GLM(y, A, family, offset=OFFSET).fit(cov_type="HC0", **EXACT)
    peer = peer.get_prediction(A[:9], offset=-OFFSET[:9]).summary_frame()
    assert_allclose(found.get_prediction(X[:9], -OFFSET[:9]).to_frame(), peer, 1e-5)
    with pytest.raises(ValueError, match="fitted with an offset"):
        found.get_prediction(X)


def test_predictions_of_a_softmax_follow_the_delta_method():
    model = EVERY_KIND["multinomial"][0]
    found = summarise(model, X, CLASSES)
    predicted = found.get_prediction(X)

    def probabilities(move):
        z = A @ (found.estimate + move.reshape(2, 4)).T
        return special.softmax(np.c_[np.zeros(N), z], axis=1)

    slopes = [(probabilities(h) - probabilities(-h)) / 2e-6 for h in 1e-6 * np.eye(8)]
    variance = np.einsum("irk,ij,jrk->rk", slopes, found.covariance, slopes)
    assert_allclose(predicted.mean, model.predict_proba(X))
    assert_allclose(predicted.std_error, np.sqrt(variance), 1e-5)
    assert 0 < predicted.interval.min() < predicted.interval.max() < 1
    assert predicted.to_frame().loc[(3, 2), "mean"] == predicted.mean[3, 2]


def test_a_pipeline_is_summarised_in_its_own_features_and_is_kept_as_it_was():
    squares = make_column_transformer(
        (PolynomialFeatures(include_bias=False), ["a"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    pipeline = make_pipeline(squares, "passthrough", jl.PoissonRegressor(**TIGHT))
    found = jl.summary(pipeline.fit(FRAME, COUNTS), FRAME, COUNTS)
    assert found.names == ["intercept", "a", "a^2", "b", "c"]
    wide = np.insert(A, 2, X[:, 0] ** 2, axis=1)
    peer = sm.GLM(COUNTS, wide, sm.families.Poisson()).fit(**EXACT)
    assert_matches(found, peer)
    pipeline.set_params(columntransformer__polynomialfeatures__degree=3).fit(
        FRAME, COUNTS
    )
    stored = pickle.loads(pickle.dumps(found))
    assert_allclose(stored.get_prediction(FRAME).mean, peer.fittedvalues, 1e-6)


def test_feature_names():
    def names(model, given):
        return jl.summary(model.fit(X, Y), X, Y, feature_names=given).names[1:]

    ols = jl.LinearRegression
    assert names(ols(), FRAME.columns) == ["a", "b", "c"]
    assert names(ols(offset_column=1), ["a", "b", "c"]) == ["a", "c"]
    assert names(ols(offset_column=1), ["a", "c"]) == ["a", "c"]
    last_first = make_column_transformer(("passthrough", [2, 0]))
    assert names(make_pipeline(last_first, ols()), ["a", "b", "c"])[0].endswith("_c")
    fitted = make_pipeline(last_first, PolynomialFeatures(include_bias=False), ols())
    found = jl.summary(fitted.fit(FRAME, Y), FRAME, Y, feature_names=["b", "c", "a"])
    assert found.names[4] == "passthrough__a passthrough__b"
    unnamed = make_pipeline(FunctionTransformer(lambda X: X[:, 1:]), ols())
    assert names(unnamed, None) == ["x0", "x1"]
    assert names(unnamed, ["b", "c"]) == ["b", "c"]
    for model in ols(), ols(offset_column=2):
        with pytest.raises(ValueError, match="1 feature_names for"):
            names(model, ["a"])
