"""Dates, durations and missing values are not mistaken for numbers."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

import jaxlin as jl

from .common import ALL, CROSS_VALIDATED, STOCHASTIC, assert_same_fit, each, make_data

matplotlib.use("agg")

RNG = np.random.default_rng(0)
DAYS, OTHER = RNG.integers(0, 700, 60), RNG.normal(size=60)
DATES = np.datetime64("2021-03-01") + DAYS.astype("m8[D]")
Y = 0.1 * DAYS + OTHER + RNG.normal(size=60)


def pandas(dates):
    return pd.DataFrame({"when": dates, "other": OTHER})


def zoned(dates, zone="Asia/Tokyo"):
    return pandas(pd.DatetimeIndex(dates).tz_localize("UTC").tz_convert(zone))


def arrow(frame):
    return pytest.importorskip("pyarrow").Table.from_pandas(frame)


def polars(frame):
    return pytest.importorskip("polars").from_arrow(arrow(frame))


HOLDERS = {
    "array": lambda dates: dates[:, None],
    "list": lambda dates: list(dates[:, None]),
    "pandas": pandas,
    "zoned": zoned,
    "durations": lambda dates: pandas(dates - DATES[0]),
    "arrow": lambda dates: arrow(pandas(dates)),
    "zoned arrow": lambda dates: arrow(zoned(dates)),
    "arrow in pandas": lambda d: arrow(zoned(d)).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda dates: polars(pandas(dates)),
    "zoned polars": lambda dates: polars(zoned(dates)),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_other_resolutions_predict_the_same_and_nat_is_refused(hold):
    X = hold(DATES.astype("M8[us]"))
    A = np.c_[np.ones(60), DAYS, OTHER][:, : 1 + np.shape(X)[1]]
    expected = A @ np.linalg.lstsq(A, Y)[0]
    model = jl.LinearRegression().fit(X, Y)
    for unit in "us", "ns", "ms":
        assert_allclose(
            model.predict(hold(DATES.astype(f"M8[{unit}]"))), expected, 1e-8
        )
    spoilt = DATES.astype("M8[us]")
    spoilt[7] = np.datetime64("NaT", "us")
    for call in model.predict, lambda X: model.fit(X, Y):
        with pytest.raises(ValueError, match="X contains (NaT|nulls)"):
            call(hold(spoilt))


def test_a_column_fitted_as_dates_stays_dates_if_it_comes_as_categories():
    model = jl.LinearRegression().fit(pandas(DATES.astype("M8[us]")), Y)
    later = DATES.astype("M8[ms]")
    assert_allclose(
        model.predict(pandas(pd.Categorical(later))), model.predict(pandas(later))
    )


def test_every_later_call_converts():
    first, later = pandas(DATES.astype("M8[ns]")), pandas(DATES.astype("M8[s]"))
    whole = jl.LinearRegression().fit(first, Y)
    chunked = jl.Incremental().partial_fit(first[:30], Y[:30])
    assert_same_fit(chunked.partial_fit(later[30:], Y[30:]), whole)
    one, two = (jl.SGDRegressor(random_state=0).partial_fit(first, Y) for _ in "12")
    assert_allclose(one.partial_fit(later, Y).coef_, two.partial_fit(first, Y).coef_)
    assert_allclose(
        jl.summary(whole, later, Y).p_value, jl.summary(whole, first, Y).p_value
    )
    grid = jl.sweep(jl.Ridge(), first, Y, alpha=[0, 1])
    assert_allclose(grid.predict(later)[0], whole.predict(first))
    lines = [
        jl.plot.fitted_line(whole, X, Y, feature=0).lines[0] for X in (first, later)
    ]
    pyplot.close("all")
    assert_allclose(*(line.get_xydata() for line in lines))


def test_zones_and_calendar_units():
    dates = DATES.astype("M8[s]")
    model = jl.Ridge().fit(zoned(dates), Y)
    assert_array_equal(model.predict(zoned(dates, "UTC")), model.predict(zoned(dates)))
    for X, found in (
        (pandas(dates), "without a time zone"),
        (pandas(dates - dates), "dur"),
    ):
        with pytest.raises(ValueError, match=f"{found}.* fitted to dates with a"):
            model.predict(X)
    with pytest.raises(ValueError, match="fitted to plain numbers"):
        jl.Ridge().fit(pandas(DAYS), Y).predict(pandas(dates))
    months = DATES.astype("M8[M]")[:, None]
    for first, later in [
        (months.astype("M8[h]"), months),
        (months, months.astype("M8[h]")),
    ]:
        model.fit(first, Y)
        assert_allclose(model.predict(later), model.predict(first))
    with pytest.raises(ValueError, match="finer"):
        model.predict(DATES[:, None])


def test_durations_as_targets_and_offsets():
    X, y, offset = OTHER[:, None], DAYS.astype("m8[m]"), np.arange(60).astype("m8[h]")
    model = jl.Ridge().fit(X, y, offset=offset)
    plain = jl.Ridge().fit(X, DAYS - 60 * np.arange(60))
    assert_same_fit(model, plain)
    expected = plain.predict(X) + 60 * np.arange(60)
    assert_allclose(model.predict(X, offset.astype("m8[s]")), expected)
    assert_allclose(model.predict(X, np.timedelta64(1, "h")), plain.predict(X) + 60)
    scores = [model.score(X, each, offset=0) for each in (y.astype("m8[ms]"), DAYS)]
    assert_allclose(*scores)


def test_a_stored_model_that_knows_no_units_reads_dates_as_they_come():
    model = jl.Ridge().fit(DATES[:, None], Y)
    del model._time_units
    hours = DATES.astype("M8[h]")[:, None]
    assert_allclose(model.predict(hours), model.predict(hours.astype(float)))


def with_nat(values):
    values = np.rint(values).astype(int).astype("m8[s]")
    values.flat[5] = np.timedelta64("NaT", "s")
    return values


def masked(values):
    return np.ma.array(values, mask=np.arange(values.size).reshape(values.shape) == 5)


def among_objects(values):
    values = values.astype(object)
    values.flat[5] = np.datetime64("NaT", "ns")
    return values


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (with_nat, "NaT"),
        (among_objects, "NaT|NaN"),
        (masked, "masked"),
        (lambda values: list(masked(values)), "masked"),
    ],
)
@each(ALL + STOCHASTIC)
def test_missing_values_are_refused_in_every_argument(model, spoil, message):
    X, y = make_data(model)
    good = {"X": X, "y": y, "sample_weight": np.ones(60), "offset": np.zeros(60)}
    coef = model.fit(**good).coef_
    calls = [model.fit, model.score]
    if hasattr(model, "partial_fit"):
        calls.append(model.partial_fit)
    for call in calls:
        for name, values in good.items():
            with pytest.raises(ValueError, match=f"{name} .*({message})"):
                call(**{**good, name: spoil(values)})
    assert model.coef_ is coef
    unmasked = {name: np.ma.array(values) for name, values in good.items()}
    assert_array_equal(model.fit(**unmasked).coef_, coef)


def test_masks_elsewhere():
    X, y = make_data(jl.LinearSVC())
    grid = jl.sweep(jl.LogisticRegression(), X, y, C=[np.inf])
    for call in [
        lambda: grid.score(X, masked(y)),
        lambda: jl.summary(grid[0], X, masked(y)),
        lambda: jl.sweep(grid[0], X, y, C=masked(np.ones(6))),
        lambda: jl.RidgeClassifier().fit(X, masked(np.c_[y, y])),
        lambda: jl.SGDClassifier().partial_fit(X, y, masked(np.arange(6))),
        lambda: jl.Ridge(penalty_factor=np.ma.masked_equal([1, 1, 2, 1], 2)).fit(X, y),
        lambda: jl.shard_rows(masked(X)),
        lambda: jl.shard_rows(X, masked(y)),
    ]:
        with pytest.raises(ValueError, match="masked"):
            call()


@each(CROSS_VALIDATED)
def test_masked_groups(model):
    with pytest.raises(ValueError, match="groups has masked"):
        model.fit(*make_data(model), groups=masked(np.arange(60) % 4))


@each([model for model in ALL if is_classifier(model)])
def test_dates_may_be_labels(model):
    X, y = make_data(model)
    assert model.fit(X, DATES[y]).predict(X).dtype == DATES.dtype
    with pytest.raises(ValueError, match="y contains Na[TN]"):
        model.fit(X, zoned(np.where(y, DATES[0], np.datetime64("NaT", "D")))["when"])
