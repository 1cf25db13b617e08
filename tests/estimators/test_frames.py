"""A frame with categorical columns is fitted as its one-hot array would be."""

import io
import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, cross_val_score

import jaxlin as jl

from .common import ALL, STOCHASTIC, assert_same_fit, each, make_weights

REGIONS, POSTCODES = ["north", "south", "east"], [9000, 1000, 2000, 3500]
NAMES = ["age", *(f"region[{level}]" for level in REGIONS), "power"]
NAMES += [f"postcode[{level}]" for level in POSTCODES]


def policies(model=None, n=60):
    """A frame, the same with a column for each level, and a target."""
    rng = np.random.default_rng(0)
    age, power = rng.integers(18, 80, n), rng.normal(1e4, 2, n)
    region, postcode = rng.integers(3, size=n), rng.integers(4, size=n)
    frame = pd.DataFrame(
        {
            "age": age,
            "region": pd.Categorical.from_codes(region, REGIONS),
            "power": power,
            "postcode": pd.Categorical.from_codes(postcode, POSTCODES),
        }
    )
    X = np.column_stack([age, np.eye(3)[region], power, np.eye(4)[postcode]])
    y = np.exp(age / 80 + np.cos(region) / 2 - postcode % 2 + rng.normal(0, 0.5, n))
    return frame, X, y > np.median(y) if model and is_classifier(model) else y


def precise(model, **params):
    own = {"tol": 1e-9} if "tol" in model.get_params() else {}
    return clone(model).set_params(**own, **params)


@each(ALL)
def test_every_estimator_fits_each_level(model):
    (frame, X, y), weight, model = policies(model), make_weights(), precise(model)
    expected = clone(model).fit(X, y, weight)
    model = pickle.loads(pickle.dumps(model.fit(frame, y, weight)))
    assert_same_fit(model, expected, 1e-5)
    assert model.score(frame, y) == pytest.approx(expected.score(X, y), abs=1e-5)
    assert (model.n_features_in_, model.coef_names_) == (4, NAMES)
    assert model.categories_["postcode"].tolist() == POSTCODES
    assert not hasattr(model.fit(X, y), "categories_")


@pytest.mark.slow
@each(STOCHASTIC)
def test_sgd_takes_frames_in_chunks(model):
    frame, X, y = policies(model, 200)
    known = {"classes": [False, True]} if is_classifier(model) else {}
    expected = clone(model)
    for rows in slice(0, 100), slice(100, 200):
        chunk = frame[rows].astype({"region": str} if rows.start else {})
        model.partial_fit(chunk, y[rows], **known)
        expected.partial_fit(X[rows], y[rows], **known)
    assert_same_fit(model, expected, 1e-3)


def test_a_stream_matches_the_levels_of_later_chunks():
    frame, X, y = policies()
    ridge = jl.Ridge(standardize=True, penalty_factor={"region": 5})
    stream = jl.Incremental(ridge).partial_fit(frame[:2], y[:2])
    later = frame[2:].assign(region=frame.region.cat.reorder_categories(REGIONS[::-1]))
    stream.partial_fit(later, y[2:])
    assert_same_fit(stream, ridge.fit(frame, y))
    assert_allclose(stream.estimator_.predict(frame), ridge.predict(frame))


def in_polars(frame, kind):
    columns = {name: frame[name].tolist() for name in frame}
    return pl.DataFrame(columns).with_columns(pl.col("region").cast(kind))


FORMS = {
    "other order": lambda f: f.assign(
        region=f.region.cat.set_categories(sorted(REGIONS))
    ),
    "spare level": lambda f: f.assign(region=f.region.cat.add_categories("west")),
    "undeclared": lambda f: f.astype({"region": str, "postcode": int}),
    "objects": lambda f: f.astype(object),
    "from a file": lambda f: pd.read_csv(io.StringIO(f.to_csv(index=False))),
    "float labels": lambda f: f.astype({"postcode": float}),
    "nullable": lambda f: f.convert_dtypes(),
    "polars text": lambda f: in_polars(f, pl.String),
    "polars categorical": lambda f: in_polars(f, pl.Categorical),
    "polars enum": lambda f: in_polars(f, pl.Enum(["west", *REGIONS[::-1]])),
    "array": lambda f: f.to_numpy(),
    "lists": lambda f: f.to_numpy().tolist(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_levels_match_by_label(form):
    frame, X, y = policies()
    model = jl.Ridge().fit(frame, y)
    for rows in slice(None), slice(7, 8):
        expected = X[rows] @ model.coef_ + model.intercept_
        assert_allclose(model.predict(FORMS[form](frame[rows])), expected)


@pytest.mark.parametrize(
    "kind, levels",
    [(pl.Categorical, sorted(REGIONS)), (pl.Enum(["x", *REGIONS]), ["x", *REGIONS])],
)
def test_polars_declares_levels(kind, levels):
    frame, _, y = policies()
    other = pl.Series(["of", "another", "column"], dtype=pl.Categorical)
    model = jl.Ridge().fit(in_polars(frame, kind), y)
    assert model.categories_["region"].tolist() == levels
    expected = jl.Ridge().fit(frame.astype({"postcode": int}), y).predict(frame)
    assert_allclose(model.predict(frame), expected, err_msg=str(other))


def test_bins_dates_flags_and_unnamed_columns():
    frame, _, y = policies()
    days = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(frame.age, "D"))
    levels = [pd.cut(frame.age, 3), days.dt.to_period("M"), frame.age > 30]
    frame = pd.DataFrame(dict(enumerate([*map(pd.Categorical, levels), days])))
    X = pd.get_dummies(frame[[0, 1, 2]]).assign(days=days)
    model, expected = jl.Ridge().fit(frame, y), jl.Ridge().fit(X, y)
    assert_allclose(model.predict(frame), expected.predict(X))
    assert list(model.categories_) == [0, 1, 2]
    assert b"pandas" not in pickle.dumps(model)


@each([jl.LinearRegression(), jl.PoissonRegressor(alpha=0), jl.Ridge(standardize=True)])
def test_levels_with_no_rows_or_all_the_rows_get_zero(model):
    frame, X, y = policies()
    frame = frame.assign(land=pd.Categorical(["BE"] * 60, ["BE", "NL"]))
    model = precise(model)
    expected = clone(model).fit(X, y)
    assert_allclose(model.fit(frame, y).coef_, [*expected.coef_, 0, 0], atol=1e-7)


def test_an_unpenalised_fit_is_the_shortest():
    frame, X, y = policies()
    shortest = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-9) @ y
    assert_allclose(jl.LinearRegression().fit(frame, y).coef_, shortest, atol=1e-9)
    model = jl.PoissonRegressor(alpha=0, tol=1e-9).fit(frame, y)
    assert_allclose((model.predict(frame) - y) @ X / abs(X).sum(axis=0), 0, atol=1e-8)
    assert_allclose([model.coef_[1:4].sum(), model.coef_[5:].sum()], 0, atol=1e-9)


@pytest.mark.parametrize("place", [0, 2, 4])
@each([jl.PoissonRegressor(), jl.RidgeCV(cv=3), jl.LassoCV(alphas=3, cv=3)])
def test_an_offset_column_among_categories(model, place):
    (frame, X, y), offset = policies(), np.linspace(-1, 1, 60)
    frame.insert(place, "exposure", offset)
    expected = precise(model, penalty_factor=[1, 0.1, 0.1, 0.1, 1, 1, 1, 1, 1])
    model = precise(model, offset_column="exposure", penalty_factor={"region": 0.1})
    expected = expected.fit(X, y, offset=offset).predict(X, offset)
    assert_allclose(model.fit(frame, y).predict(frame), expected, 1e-6)
    assert model.coef_names_ == NAMES


def test_sweeps_and_scikit_learns_folds():
    frame, X, y = policies()
    found, expected = (
        jl.sweep(jl.Lasso(), t, y, alpha=[0.1, 0.01]) for t in (frame, X)
    )
    assert_allclose(found.score(frame, y), expected.score(X, y), 1e-6)
    assert found[1].coef_names_ == NAMES
    order = np.argsort(frame.region.cat.codes)  # so that a fold lacks a level
    scores = [
        cross_val_score(jl.Ridge(), t, y[order], cv=KFold(2), error_score="raise")
        for t in (frame.iloc[order], X[order])
    ]
    assert_allclose(*scores)


INF = np.inf


@pytest.mark.parametrize(
    "name, given, meant",
    [
        ("penalty_factor", [0, 2, INF, 3], [0, 2, 2, 2, INF, 3, 3, 3, 3]),
        ("penalty_factor", {"region[east]": 0, "region": 9}, [1, 9, 9, 0, *[1] * 5]),
        ("bounds", ([-1, 0, -1, -1], None), ([-1, 0, 0, 0, *[-1] * 5], None)),
        ("bounds", (None, {"postcode": 0.1}), (None, [INF] * 5 + [0.1] * 4)),
        ("bounds", {"age": (0.5, None)}, ([0.5, *[-INF] * 8], None)),
    ],
)
def test_options_by_column_or_by_name(name, given, meant):
    frame, X, y = policies()
    model = precise(jl.ElasticNet(0.05), **{name: given}).fit(frame, y)
    assert_same_fit(model, precise(model, **{name: meant}).fit(X, y))
    assert getattr(model, name) == given


@pytest.mark.parametrize(
    "params, message",
    [
        ({"penalty_factor": {"Age": 0}}, r"names \['Age'\]"),
        ({"penalty_factor": {"age": -1}}, "penalty_factor"),
        ({"bounds": ([0, 0, 0], None)}, "3 values, but X has 4 columns, with 9"),
        ({"offset_column": "region"}, "not categories"),
    ],
)
def test_bad_options_are_named(params, message):
    frame, _, y = policies()
    with pytest.raises(ValueError, match=message):
        jl.Ridge(**params).fit(frame, y)


def without(frame, name):
    return frame.assign(**{name: frame[name].where(frame.index != 3)})


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda f: without(f, "region"), "'region' of X has missing"),
        (lambda f: without(f, "power"), "'power' of X has missing"),
        (lambda f: f.assign(power=np.inf), "'power', contains infinity"),
        (lambda f: in_polars(f, pl.Categorical).with_columns(age=None), "'age'"),
        (lambda f: f.assign(age="old"), "'age' of X (holds text.*category|must hold)"),
        (lambda f: f[:0], "no rows"),
    ],
)
def test_bad_frames_are_named_and_leave_the_model(spoil, message):
    frame, _, y = policies()
    model = jl.Ridge().fit(frame, y)
    before = model.predict(frame)
    for call in model.fit, model.score:
        with pytest.raises(ValueError, match=message):
            call(spoil(frame), y)
    assert_array_equal(model.predict(frame), before)


def test_text_and_unseen_levels_are_refused():
    frame, X, y = policies()
    for text in frame.astype({"postcode": str}), in_polars(frame, pl.String):
        with pytest.raises(ValueError, match="holds text. Declare it as categorical"):
            jl.Ridge().fit(text, y)
    model = jl.Ridge().fit(frame, y)
    with pytest.raises(ValueError, match=r"'postcode' .* not fitted to: \[4000\]"):
        model.predict(frame.assign(postcode=4000))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])


def test_a_model_with_one_slope_for_a_column_keeps_it():
    frame, _, y = policies()
    frame = frame.drop(columns="region")
    model = jl.Ridge().fit(frame.astype(float), y)
    assert_array_equal(model.predict(frame), model.predict(frame.astype(float)))


def test_no_level_gets_a_dense_column():
    rng, n = np.random.default_rng(0), 40_000
    frame = pd.DataFrame({"shop": pd.Categorical(rng.integers(3000, size=n))})
    y = rng.poisson(2, n)
    tracemalloc.start()
    jl.PoissonRegressor(alpha=1e-4).fit(frame, y).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 8 * n


@pytest.mark.slow
def test_a_frame_with_a_traced_alpha():
    frame, _, y = policies()

    def score(alpha):
        return jl.Ridge(alpha, standardize=True).fit(frame, y).score(frame, y)

    slope = (score(9.001) - score(8.999)) / 0.002
    assert jax.grad(score)(9.0) == pytest.approx(slope, 1e-5)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("alpha", [0, 1e-6])
def test_many_levels_with_a_faint_penalty(alpha, nested):
    rng, n = np.random.default_rng(0), 20_000
    town = rng.integers(600, size=n)
    county = town % 100 if nested else rng.integers(100, size=n)
    frame = pd.DataFrame({"town": town, "county": county}).astype("category")
    y = rng.poisson(np.exp(1 + np.cos(town) / 2 + np.sin(county) / 2))
    model = jl.PoissonRegressor(alpha=alpha, tol=1e-7).fit(frame, y)
    miss = (model.predict(frame) - y) / n
    gradient = np.r_[np.bincount(town, miss), np.bincount(county, miss)]
    assert_allclose(gradient, -alpha * model.coef_, atol=1e-8)
    towns, counties = np.split(model.coef_, [600])
    # What the data leave open, the least norm settles.
    if nested:
        assert_allclose(towns.reshape(6, 100).sum(axis=0), counties, atol=1e-3)
    assert_allclose([towns.sum(), counties.sum()], 0, atol=1e-3)


@pytest.mark.parametrize("nested", [False, True])
def test_softmax_on_many_levels(nested):
    rng, n = np.random.default_rng(0), 6000
    town = rng.integers(300, size=n)
    county = town % 30 if nested else rng.integers(30, size=n)
    frame = pd.DataFrame({"town": town, "county": county}).astype("category")
    y = np.digitize(np.cos(town) + np.sin(county) + rng.logistic(size=n), [-1, 1])
    model = jl.LogisticRegression(C=10, tol=1e-7).fit(frame, y)
    miss = model.predict_proba(frame) - np.eye(3)[y]
    gradient = [np.r_[np.bincount(town, r), np.bincount(county, r)] for r in miss.T]
    assert_allclose(gradient, -model.coef_ / 10, atol=1e-4)
