"""The plots of estimates and of actual against expected; categories and pipelines."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxlin as jl
from jaxlin import plot

from .test_plot import PETALS, SPECIES, close_figures, drawn, legend, ticks  # noqa: F401

N, REGIONS = 600, ["south", "north", "east"]
rng = np.random.default_rng(0)
CODES, TIME = rng.choice(3, N, p=[0.2, 0.5, 0.3]), rng.uniform(0.1, 2, N)
X = pd.DataFrame(
    {
        "region": pd.Categorical.from_codes(CODES, REGIONS),
        "age": rng.uniform(20, 70, N),
    },
    index=rng.permutation(N),
)
Y = rng.poisson(TIME * np.exp(0.4 * CODES - 0.01 * X.age))
TIMED = X.assign(time=np.log(TIME))


def across(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_estimates_of_two_summaries_line_up_by_term():
    whole = jl.summary(jl.PoissonRegressor(alpha=0).fit(X, Y), X, Y).exp()
    part = jl.summary(jl.PoissonRegressor(alpha=0).fit(X[["age"]], Y), X[["age"]], Y)
    ax = plot.estimates({"whole": whole, "part": part.exp()})
    assert ticks(ax) == ["region[north]", "region[east]", "age"]
    assert ax.get_xscale() == "log" and legend(ax) == ["whole", "part"]
    assert_allclose(drawn(ax, "whole").get_xdata(), whole.estimate[1:])
    assert_allclose(drawn(ax, "part").get_xdata()[2], np.exp(part.estimate[1]))
    assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 0], whole.interval[1:]
    )
    ax = plot.estimates(whole.log, terms=["intercept", "region"])
    assert ticks(ax) == whole.names[:3] and ax.get_xscale() == "linear"


def test_estimates_of_several_classes():
    found = jl.summary(
        jl.LogisticRegression(None).fit(X[["age"]], X.region), X[["age"]], X.region
    )
    assert ticks(plot.estimates(found)) == ["age (class north)", "age (class south)"]
    point = plot.estimates(found, output="south").lines[0]
    assert_allclose(point.get_xdata(), found.estimate[1, 1])


@pytest.mark.parametrize("column", [True, False])
def test_rates_by_level_are_counts_over_exposure(column):
    model = jl.PoissonRegressor(alpha=0.3, offset_column="time" if column else None)
    data, rows = (TIMED, {}) if column else (X, {"offset": np.log(TIME)})
    model.fit(data, Y, **rows)
    ax = plot.actual_vs_expected(model, data, Y, feature="region", **rows)
    exposure = np.bincount(CODES, TIME)
    expected = np.bincount(CODES, model.predict(data, **rows)) / exposure
    assert across(ax) == REGIONS and "exposure" in ax.get_ylabel()
    assert_allclose(drawn(ax, "actual").get_ydata(), np.bincount(CODES, Y) / exposure)
    assert_allclose(drawn(ax, "expected").get_ydata(), expected)


def test_bins_of_the_prediction_are_even_and_show_their_errors():
    model = jl.Ridge().fit(X, Y)
    ax, predicted = plot.actual_vs_expected(model, X, Y, bins=6), model.predict(X)
    bins = np.argsort(predicted).reshape(6, -1)
    expected = np.c_[predicted[bins].mean(axis=1), Y[bins].mean(axis=1)]
    assert_allclose(drawn(ax, "actual").get_xydata(), expected)
    length = np.diff(drawn(ax, "interval").get_ydata())[::3]
    assert_allclose(length, 2 * 1.96 * Y[bins].std(axis=1) / 10, 1e-4)


def test_weights_count_as_repeated_rows():
    model, times = jl.Ridge().fit(X, Y), np.arange(N) % 3
    rows = np.arange(N).repeat(times)
    weighted = plot.actual_vs_expected(model, X, Y, feature="age", sample_weight=times)
    stacked = plot.actual_vs_expected(model, X.iloc[rows], Y[rows], feature=1)
    assert_allclose(*(drawn(ax, "actual").get_xydata() for ax in (weighted, stacked)))


def test_a_classifier_shows_one_class_share():
    model = jl.LogisticRegression().fit(PETALS, SPECIES)
    ax = plot.actual_vs_expected(model, PETALS, SPECIES, bins=1, output="virginica")
    share = model.predict_proba(PETALS)[:, 2].mean()
    assert_allclose(drawn(ax, "actual").get_xydata(), [[share, 1 / 3]])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_fitted_line_holds_a_category_at_its_commonest_level(kind):
    frame = kind(TIMED.reset_index(drop=True) if kind is pa.table else TIMED)
    model = jl.PoissonRegressor(alpha=0, offset_column="time").fit(frame, Y)
    coef = dict(zip(model.coef_names_, model.coef_, strict=True))
    base = model.intercept_ + np.log(TIME).mean()
    age, line = drawn(
        plot.fitted_line(model, frame, Y, feature="age"), "fit"
    ).get_data()
    assert_allclose(np.log(line), base + coef["region[north]"] + coef["age"] * age)
    ax = plot.fitted_line(model, frame, Y, feature="region")
    levels = np.array([coef[f"region[{name}]"] for name in across(ax)])
    line = drawn(ax, "fit").get_ydata()[::3]
    assert_allclose(np.log(line), base + levels + coef["age"] * X.age.mean())


def test_boundaries_across_levels():
    y = X.age + 10 * CODES > 55
    model = jl.LogisticRegression().fit(X, y)
    ax = plot.boundaries(model, X, y)
    inside = ax.collections[2].get_paths()[0].contains_points(np.c_[CODES, X.age])
    assert across(ax) == REGIONS and (inside == model.predict(X)).mean() > 0.98


def test_coefficients_and_paths_name_the_levels():
    grid = jl.sweep(jl.Ridge(), X, Y, alpha=[1, 10])
    assert sorted(legend(plot.paths(grid))) == sorted(grid[0].coef_names_)
    assert "r[east]" in ticks(plot.coefficients(grid[0], feature_names=["r", "a"]))


def test_a_pipeline_of_text_with_an_offset_column():
    text = TIMED.astype({"region": str})
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["region"]),
        (StandardScaler(), ["age"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    model = make_pipeline(
        encoder, jl.PoissonRegressor(alpha=0.01, offset_column="time")
    )
    ax = plot.coefficients(model.fit(text, Y))
    assert sorted(ticks(ax)) == ["age", *(f"region_{name}" for name in sorted(REGIONS))]
    assert legend(ax) == ["PoissonRegressor"]
    ax = plot.actual_vs_expected(model, text, Y, feature="region")
    assert_allclose(
        drawn(ax, "actual").get_ydata()[0], Y[CODES == 2].sum() / TIME[CODES == 2].sum()
    )
    assert across(plot.fitted_line(model, text, Y, feature="region")) == sorted(REGIONS)


def test_mistakes_are_explained_and_leave_no_figure():
    ols, flowers = jl.LinearRegression().fit(X, Y), jl.LogisticRegression()
    found, machine = jl.summary(ols, X, Y), jl.LinearSVC().fit(PETALS, SPECIES)
    flowers.fit(PETALS, SPECIES)
    for call, reason in (
        (lambda: plot.estimates(ols), "summary"),
        (lambda: plot.estimates([found, found.exp()]), "or none"),
        (lambda: plot.estimates(found, terms="height"), "region"),
        (lambda: plot.actual_vs_expected(ols, X, Y, bins=0), "positive"),
        (lambda: plot.actual_vs_expected(ols, X, Y[1:]), "inconsistent"),
        (lambda: plot.actual_vs_expected(flowers, PETALS, SPECIES), "setosa"),
        (lambda: plot.actual_vs_expected(machine, PETALS, SPECIES), "predict_proba"),
    ):
        with pytest.raises(ValueError, match=reason):
            call()
    assert not pyplot.get_fignums()
