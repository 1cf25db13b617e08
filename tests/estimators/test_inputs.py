"""Data as users hold it is accepted. Bad data is refused by name, and harms nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import DataConversionWarning

import jaxlin as jl

from .common import ALL, assert_same_fit, each, make_data, make_weights

FORMATS = "csr", "csc", "coo", "lil", "dok", "bsr", "dia"
KINDS = [jl.Ridge(), jl.Lasso(0.02), jl.LogisticRegression(), *ALL[-4:]]


def mixed_frame(X):
    kinds = {0: "Int64", 1: "Float32", 2: "uint8", 3: "boolean"}
    return pd.DataFrame(X, index=np.arange(len(X))[::-1]).astype(kinds)


def repeated_entries(X):
    half = sparse.csr_array(X / 2)
    parts = half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr
    return sparse.csr_array(parts, X.shape)


def read_only(X):
    return np.broadcast_to(X, X.shape)


HOLDERS = {
    "lists": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read only": read_only,
    "masked": np.ma.asarray,
    "frame": pd.DataFrame,
    "mixed frame": mixed_frame,
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "repeated entries": repeated_entries,
    "sparse integers": lambda X: sparse.csc_matrix(X.astype(np.int8)),
    **{
        kind: lambda X, kind=kind: X.astype(kind)
        for kind in ("int8", "uint64", "float16", "float32", ">f8", "object")
    },
    **{name: getattr(sparse, f"{name}_array") for name in FORMATS},
    "csr_matrix": sparse.csr_matrix,
}


@pytest.mark.parametrize("holder", HOLDERS)
@each(KINDS)
def test_any_container(model, holder):
    X, y = make_data(model)
    X = np.round(20 * abs(X))
    X[:, 3] = X[:, 3] > 15
    expected, held = clone(model).fit(X, y), HOLDERS[holder](X)
    assert_same_fit(model.fit(held, y), expected)
    assert model.coef_.dtype == np.float64
    assert_allclose(model.predict(held), expected.predict(X), 1e-6)


@each(ALL)
def test_bools_series_and_lists(model):
    (X, y), s = make_data(model), make_weights()
    expected = clone(model).fit((X > 0.5) * 1.0, y, s)
    backwards = np.arange(60)[::-1]
    model.fit(
        X > 0.5, pd.Series(y, backwards).convert_dtypes(), pd.Series(s, backwards)
    )
    assert_same_fit(model, expected)
    assert_same_fit(model.fit(X > 0.5, y.tolist(), s.tolist()), expected)


LABELS = {
    "words": lambda y: np.array(["no", "yes", "ö"])[y],
    "objects": lambda y: np.array(["no", "yes", "ö"], object)[y],
    "list": lambda y: [("no", "yes", "ö")[k] for k in y],
    "negative": lambda y: 2 * y - 1,
    "huge": lambda y: y + 2**60,
    "floats": lambda y: 3.0 * y,
    "bools": lambda y: y > 0,
    "strings": lambda y: pd.Series(y).astype("string"),
    "nullable": lambda y: pd.Series(y, dtype="Int64"),
    "categories": lambda y: pd.Series(y).astype(str).astype("category"),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", LABELS)
@each([m for m in ALL if is_classifier(m)])
def test_any_labels(model, kind, classes):
    X, y = make_data(model, classes=classes)
    labels = LABELS[kind](y)
    names, codes = np.unique(np.asarray(labels), return_inverse=True)
    expected = clone(model).fit(X, codes)
    assert_array_equal(model.fit(X, labels).classes_, names)
    assert_array_equal(model.predict(X), names[expected.predict(X)])
    assert model.score(X, labels) == expected.score(X, codes)


@each([jl.HuberRegressor(), jl.LogisticRegression(), jl.LassoCV(alphas=3)])
def test_a_column_of_targets_warns(model):
    X, y = make_data(model)
    with pytest.warns(DataConversionWarning):
        model.fit(X, pd.DataFrame(y))
    assert_same_fit(model, clone(model).fit(X, y))


def spoil(values, bad):
    values = np.array(values, float if isinstance(bad, float) else object)
    values.flat[values.size // 2] = bad
    return values


@each(ALL)
def test_bad_input_is_named_and_changes_nothing(model):
    (X, y), s = make_data(model), make_weights()
    cases = [
        ({"X": spoil(X, np.nan)}, "X contains NaN"),
        ({"X": spoil(X, -np.inf)}, "X contains infinity"),
        ({"X": spoil(X, None).tolist()}, "X contains NaN"),
        ({"X": pd.DataFrame(spoil(X, None), dtype="Float64")}, "X contains NaN"),
        ({"X": sparse.coo_array(spoil(X, np.nan))}, "X contains NaN"),
        ({"X": spoil(X, "word")}, "could not convert string"),
        ({"X": np.ma.masked_less(X, 0)}, "masked"),
        ({"X": X * 1e200}, "too large"),
        ({"X": X + 1j}, "Complex"),
        ({"X": X[:, 0]}, "Expected 2D array"),
        ({"X": X[:, :, None]}, "dim 3"),
        ({"X": X[:, :0]}, "0 feature"),
        ({"X": X[:0], "y": y[:0]}, "0 sample"),
        ({"y": y[1:]}, "60 rows, but y has 59"),
        ({"y": None}, "requires y"),
        ({"y": spoil(y, np.nan)}, "y contains NaN"),
        ({"y": spoil(y, None)}, "y contains NaN"),
        ({"y": spoil(y, np.inf)}, "y contains infinity"),
        ({"sample_weight": s[1:]}, "sample_weight has 59"),
        ({"sample_weight": -s}, "Negative"),
        ({"sample_weight": 0 * s}, "non-zero"),
        ({"sample_weight": np.c_[s, s]}, "1D"),
        ({"sample_weight": spoil(s, np.nan)}, "sample_weight contains NaN"),
        ({"offset": s[1:]}, "offset has 59"),
        ({"offset": X}, "offset must have one column"),
        ({"offset": spoil(s, np.inf)}, "offset contains infinity"),
    ]
    if is_classifier(model):
        cases += [
            ({"y": 0 * y}, "only one class"),
            ({"y": s}, "Unknown label type"),
            ({"y": spoil(y, "word")}, "label"),
        ]
    before = pickle.dumps(model.fit(pd.DataFrame(X[:, :3], columns=list("abc")), y))
    for change, message in cases:
        with pytest.raises(ValueError, match=message):
            model.fit(**{"X": X, "y": y, **change})
        assert pickle.dumps(model) == before


@each([jl.PoissonRegressor(), jl.GammaRegressor(), jl.TweedieRegressor(power=1.5)])
def test_a_target_outside_the_domain(model):
    X, y = make_data()
    with pytest.raises(ValueError, match="needs y >=? 0, but the smallest is -1"):
        model.fit(X, spoil(y, -1.0))


@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(60, 4), (30, 2500), (40_000, 30)], ids=str)
@each(ALL)
def test_nan_is_found_wherever_it_is(model, shape, storage):
    X = np.resize(np.cos(np.arange(1009.0) ** 2), shape)
    y = np.arange(len(X)) % 2 + 1.0
    X[-2, -1] = np.nan
    s = np.ones(len(X))
    s[-2] = 0  # even in a row that does not count
    for weight in None, s:
        with pytest.raises(ValueError, match="X contains NaN"):
            model.fit(storage(X), y, weight)
    for coef in 1.0, 0.0:  # or in a column that does not
        model.coef_, model.intercept_ = np.full(shape[1], coef), 0.0
        with pytest.raises(ValueError, match="X contains NaN"):
            model.predict(storage(X))


@each(ALL)
def test_predict_checks_the_columns(model):
    X, y = make_data(model)
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="same order"):
        model.fit(frame, y).predict(frame[list("badc")])
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    with pytest.raises(ValueError, match="X has 3 features"):
        model.predict(X[:, :3])


@pytest.mark.parametrize("storage", [np.array, np.asfortranarray, repeated_entries])
@each(ALL)
def test_the_callers_arrays_stay_as_they_were(model, storage):
    X, y = make_data(model)
    arguments = storage(X), y, make_weights(), np.linspace(0, 0.1, 60)
    if "copy_X" in model.get_params():
        model.set_params(copy_X=False)
    before = pickle.dumps(arguments)
    model.fit(*arguments).score(*arguments)
    assert pickle.dumps(arguments) == before
