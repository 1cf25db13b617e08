"""An offset is never dropped in silence, and as a column it follows the rows."""

import pickle
import tracemalloc

import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxlin as jl
from jaxlin import plot
from jaxlin.design import blocks

from .common import ALL, STOCHASTIC, assert_optimal, assert_same_fit, each, make_data

matplotlib.use("agg")

OFFSET = np.random.default_rng(3).normal(0, 0.3, 60)
METHODS = "predict", "decision_function", "predict_proba", "predict_log_proba"


def joined(X, at=1):
    return np.insert(X, at, OFFSET, axis=1)


def frame(X):
    return pd.DataFrame(joined(X), columns=["a", "exposure", *"bcd"[: X.shape[1] - 1]])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@each(ALL + STOCHASTIC)
def test_a_model_fitted_with_an_offset_needs_one(model):
    X, y = make_data(model)
    model = pickle.loads(pickle.dumps(model.fit(X, y, offset=OFFSET)))
    for method in (getattr(model, name) for name in METHODS if hasattr(model, name)):
        with pytest.raises(ValueError, match="offset_column="):
            method(X)
        assert_array_equal(method(X, offset=0), method(X, offset=np.zeros(60)))
    with pytest.raises(ValueError, match="offset_column="):
        model.score(X, y)
    assert np.isfinite(model.fit(X, y).score(X, y))


def test_so_do_sweeps_summaries_and_plots():
    X, y = make_data(p=2)
    grid = jl.sweep(jl.PoissonRegressor(), X, y, offset=OFFSET, alpha=[0, 1])
    model, labels = grid[0], y > 3
    classifier = jl.LogisticRegression().fit(X, labels, offset=OFFSET)
    for call in [
        lambda: grid.predict(X),
        lambda: grid.score(X, y),
        lambda: model.predict(X),
        lambda: jl.summary(model, X, y),
        lambda: plot.scores(grid, X, y),
        lambda: plot.fitted_line(model, X, y),
        lambda: plot.boundaries(classifier, X, labels),
    ]:
        with pytest.raises(ValueError, match="offset_column="):
            call()
    assert_allclose(grid.predict(X, 0)[0], np.exp(X @ model.coef_ + model.intercept_))
    plot.boundaries(classifier, X, labels, offset=OFFSET)


@each([jl.Incremental(), jl.SGDRegressor()])
def test_one_chunk_with_an_offset_is_enough(model):
    X, y = make_data()
    model.partial_fit(X, y, offset=OFFSET).partial_fit(X, y)
    with pytest.raises(ValueError, match="offset_column="):
        model.predict(X)


@pytest.mark.parametrize("classes", [2, 3])
@each(ALL + STOCHASTIC)
def test_a_column_is_the_same_as_the_argument(model, classes):
    X, y = make_data(model, classes=classes)
    plain = clone(model).fit(X, y, offset=OFFSET)
    for column, given in [
        ("exposure", frame(X)),
        (0, joined(X, 0)),
        (-1, joined(X, 4)),
        (2, jnp.asarray(joined(X, 2))),
    ]:
        model.set_params(offset_column=column).fit(given, y)
        assert_same_fit(model, plain)
        assert model.n_features_in_ == 5
        assert_allclose(model.predict(given), plain.predict(X, OFFSET), 1e-5)
        assert model.score(given, y) == pytest.approx(plain.score(X, y, offset=OFFSET))


@pytest.mark.parametrize("storage", [sparse.coo_matrix, sparse.csc_array, np.asarray])
def test_the_fit_is_optimal_and_leaves_x_alone(storage):
    X, y = make_data()
    given = storage(joined(X))
    model = jl.PoissonRegressor(
        alpha=0.1, tol=1e-9, offset_column=1, penalty_factor=[0, 1, 2, 3]
    )
    assert_optimal(model.fit(given, y), X, y, offset=OFFSET)
    assert_allclose(
        model.predict(given), np.exp(X @ model.coef_ + model.intercept_ + OFFSET)
    )
    assert_array_equal(sparse.csr_array(given).toarray(), joined(X))


@pytest.mark.parametrize("at", [0, 7])
def test_a_file_is_not_loaded_to_take_the_column_out(tmp_path, monkeypatch, at):
    monkeypatch.setattr(blocks, "_LOADABLE", 0)
    X = np.random.default_rng(0).normal(size=(60_000, 100))
    np.save(tmp_path / "X.npy", X)
    file, y = np.load(tmp_path / "X.npy", mmap_mode="r"), X[:, at] + 2 * X[:, -1]
    tracemalloc.start()
    model = jl.LinearRegression(offset_column=at).fit(file, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_allclose(model.coef_, 2 * np.eye(99)[-1], atol=1e-9)


def test_scikit_learns_tools_carry_the_column():
    (X, y), model = make_data(), jl.PoissonRegressor(offset_column="exposure")
    pipeline = make_pipeline(FunctionTransformer(), model)
    held_out = [
        jl.PoissonRegressor(alpha=alpha)
        .fit(X[30:], y[30:], offset=OFFSET[30:])
        .score(X[:30], y[:30], offset=OFFSET[:30])
        for alpha in (1, 0.01)
    ]
    search = GridSearchCV(pipeline, {"poissonregressor__alpha": [1, 0.01]}, cv=KFold(2))
    assert_allclose(search.fit(frame(X), y).cv_results_["split0_test_score"], held_out)
    assert_allclose(cross_val_score(model, frame(X), y, cv=KFold(2))[0], held_out[0])
    grid = jl.sweep(model, frame(X)[30:], y[30:], alpha=[1, 0.01])
    assert_allclose(grid.score(frame(X)[:30], y[:30]), held_out, 1e-4)


@each([jl.Incremental(), *STOCHASTIC])
def test_chunks(model):
    X, y = make_data(model)
    known = {"classes": [0, 1]} if hasattr(model, "class_weight") else {}
    by_column = clone(model).set_params(offset_column="exposure")
    for rows in slice(30), slice(30, 60):
        model.partial_fit(X[rows], y[rows], offset=OFFSET[rows], **known)
        by_column.partial_fit(frame(X)[rows], y[rows], **known)
    assert_same_fit(by_column, model)
    with pytest.raises(ValueError, match="offset_column has changed"):
        by_column.set_params(offset_column="a").partial_fit(frame(X), y)


@each(
    [
        jl.LinearRegression(offset_column=1),
        jl.Incremental(offset_column="exposure"),
        jl.Incremental(jl.LinearRegression(offset_column="exposure")),
    ]
)
def test_summaries_and_plots_leave_the_column_out(model):
    X, y = make_data()
    table = jl.summary(model.fit(frame(X), y), frame(X), y)
    plain = jl.LinearRegression().fit(X, y - OFFSET)
    assert table.names == ["intercept", *"abcd"]
    assert_allclose(table.std_error, jl.summary(plain, X, y - OFFSET).std_error)
    ticks = plot.coefficients(model).get_yticklabels()
    assert sorted(tick.get_text() for tick in ticks) == list("abcd")
    for feature in "b", 2:
        x, line = (
            plot.fitted_line(model, frame(X), y, feature=feature).lines[0].get_data()
        )
        assert_allclose(line, y.mean() + plain.coef_[1] * (x - X[:, 1].mean()))


def test_boundaries_beside_an_offset_column():
    X, y = make_data(jl.LinearSVC(), p=2)
    model = jl.LinearSVC(offset_column="exposure").fit(frame(X), y)
    ax = plot.boundaries(model, frame(X), y)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")


def test_bad_columns_are_named():
    X, y = make_data()
    missing = joined(X)
    missing[3, 1] = np.nan
    for column, given, message in [
        ("years", frame(X), "not among the columns"),
        ("exposure", joined(X), "no column names"),
        (5, joined(X), "X has 5 columns"),
        (0, X[:, :1], "at least one feature"),
        (True, X, "'offset_column' parameter"),
        (1, missing, "offset contains NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            jl.Ridge(offset_column=column).fit(given, y)
    model = jl.Ridge(offset_column=1).fit(joined(X), y)
    for call in (
        lambda: model.fit(X, y, offset=OFFSET),
        lambda: model.predict(missing, 0),
    ):
        with pytest.raises(ValueError, match="no offset="):
            call()
    with pytest.raises(ValueError, match="NaN"):
        model.predict(missing)
