"""`to_sklearn`: the same answers, from scikit-learn's classes alone."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import jaxlin as jl
from jaxlin import losses
from jaxlin.penalties import L2

pytestmark = pytest.mark.filterwarnings("error")

N = 90
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3))
Y = np.exp(0.3 * (X @ [1, -1, 0.5] + rng.normal(size=N)))
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [0.8, 1.3])]
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "zip": pd.Categorical.from_codes(np.arange(N) % 3, [90210, 10001, 60601, 5]),
        "time": X[:, 1] / 5,
        "old": X[:, 2] > 0,
        "car": pd.Categorical.from_codes(np.arange(N) % 2, ["van", "bus"]),
    }
)
NAMESAKES = [
    pytest.param(kind, marks=[pytest.mark.slow] * hasattr(kind, "partial_fit"))
    for name in jl.__all__
    if name[0].isupper() and name in linear_model.__all__ + svm.__all__
    for kind in [getattr(jl, name)]
]


def exported(model, X):
    """Checks every kind of answer."""
    stored = pickle.dumps(model.to_sklearn())
    assert b"jax" not in stored
    twin = pickle.loads(stored)
    check = assert_array_equal if is_classifier(model) else assert_allclose
    check(twin.predict(X), model.predict(X), strict=True)
    for method in "predict_proba", "decision_function":
        assert hasattr(twin, method) == hasattr(model, method)
        if hasattr(model, method):
            found, expected = (getattr(each, method)(X) for each in (twin, model))
            assert_allclose(found, expected, 1e-9, 1e-12, strict=True)
    return twin


@pytest.mark.parametrize("kind", NAMESAKES)
def test_every_class_that_scikit_learn_has_too(kind):
    model, y = kind(), np.c_[Y, -Y] if "MultiTask" in kind.__name__ else Y
    if "alpha" in model.get_params():
        model.set_params(alpha=0.01)
    if "alphas" in model.get_params():
        model.set_params(alphas=[0.01, 0.1])
    y = Y > 1 if is_classifier(model) else y
    twin = exported(model.fit(X, y), X)
    assert type(twin).__name__ == kind.__name__
    assert twin.get_params().get("alpha", 0.01) == 0.01
    assert not np.shares_memory(twin.coef_, model.coef_)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.LogisticRegression("l1", C=4, class_weight={"low": 2}), LABELS),
        (jl.LogisticRegression(None, fit_intercept=False), LABELS),
        (jl.LogisticRegression(solver="liblinear"), LABELS),
        (jl.LogisticRegression(multi_class="ovr"), LABELS),
        (jl.RidgeClassifier(), LABELS),
        (jl.RidgeClassifier(), 1 * np.c_[Y > 1, X[:, 0] > 0]),
        (jl.LinearSVC(), LABELS),
        (jl.SGDClassifier("log"), Y > 1),
        (jl.TweedieRegressor(power=1.5, alpha=0.1), Y),
        (jl.TweedieRegressor(link="log"), Y),
        (jl.LinearRegression(), Y[:, None]),
        (jl.Ridge([1, 2], standardize=True, fit_intercept=False), np.c_[Y, -Y]),
        (jl.RidgeCV(cv=3, scoring=lambda model, X, y: model.score(X, y)), Y),
        (jl.Incremental(jl.Lasso(0.01)), Y),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_settings_that_change_the_answers(model, y):
    values = sparse.csr_array(X)
    twin = exported(model.fit(values, y), values)
    assert_allclose(twin.score(values, y), model.score(values, y))


@pytest.mark.parametrize(
    ("model", "y", "name"),
    [
        (jl.GroupLasso(0.01, groups=[0, 0, 1]), Y, "LinearRegression"),
        (jl.NegativeBinomialRegressor(alpha=0.01), np.round(Y**3), "PoissonRegressor"),
        (jl.CoxRegressor(), np.c_[Y, X[:, 0] < 1], "LinearRegression"),
        (jl.GeneralRegressor(losses.Huber()), np.c_[Y, -Y], "LinearRegression"),
        (jl.GeneralRegressor(losses.Gamma()), Y, "PoissonRegressor"),
        (jl.GeneralClassifier(None, L2(0.1)), LABELS, "LogisticRegression"),
        (
            jl.GeneralClassifier(losses.Multinomial(2), L2()),
            Y > 1,
            "LogisticRegression",
        ),
        (jl.GeneralClassifier(losses.Logistic(), L2(0.1)), LABELS, "SGDClassifier"),
        (jl.GeneralClassifier(losses.Hinge(), L2(0.1)), LABELS, "LinearSVC"),
        (jl.SweepCV(jl.Lasso(), n_alphas=3), Y, "Lasso"),
    ],
)
def test_other_models_become_a_class_that_predicts_alike(model, y, name):
    assert type(exported(model.fit(X, y), X)).__name__ == name


def test_the_settings_state_the_same_objective():
    model = jl.LogisticRegression("l1", C=4, tol=1e-9).fit(X, Y > 1)
    refitted = clone(model.to_sklearn()).fit(X, Y > 1)
    assert_allclose(refitted.coef_, model.coef_, 1e-4)


def test_a_softmax_of_two_classes_keeps_its_probabilities():
    model = jl.LogisticRegression(multi_class="multinomial").fit(X, Y > 1).sparsify()
    assert_allclose(model.to_sklearn().predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("model", "y"),
    [(jl.PoissonRegressor(alpha=0.01), Y), (jl.LogisticRegression(), LABELS)],
)
def test_categories_and_an_offset_column(model, y):
    twin = exported(model.set_params(offset_column="time").fit(FRAME, y), FRAME)
    plain = FRAME.astype({"zip": int, "car": str})
    assert_array_equal(twin.predict(plain), twin.predict(FRAME))
    assert list(twin.feature_names_in_) == list(FRAME)
    with pytest.raises(ValueError, match="unknown categories"):
        twin.predict(plain.assign(car="tram"))
    numbers = FRAME[["a", "time"]]
    assert list(exported(model.fit(numbers, y), numbers).feature_names_in_) == list(
        numbers
    )


def test_categories_of_other_frames():
    unnamed = FRAME.set_axis(range(5), axis=1)
    for frame in unnamed, FRAME[["car"]], pl.from_pandas(FRAME[["a", "car"]]):
        exported(jl.Ridge().fit(frame, Y), frame)


def test_levels_that_are_known_by_how_they_print():
    frame = pd.DataFrame(
        {
            "band": pd.cut(X[:, 0], [-9, -1, 0, 1]).add_categories("top").fillna("top"),
            "day": pd.date_range("2020-01-01", periods=3)[np.arange(N) % 3],
            "mixed": pd.Categorical.from_codes(np.arange(N) % 2, [1, "many"]),
        },
        dtype="category",
    )
    pickle.dumps(exported(jl.Ridge().fit(frame, Y), frame))


def test_refusals():
    class Floored(jl.Ridge):
        def predict(self, X):
            return np.maximum(super().predict(X), 1)

    dated = FRAME.assign(a=pd.date_range("2020-01-01", periods=N))
    for model, reason in (
        (jl.PoissonRegressor().fit(X, Y, offset=X[:, 0]), "offset_column"),
        (jl.Ridge().fit(dated, Y), "dates"),
        (jl.GeneralRegressor(losses.Logistic()).fit(X, Y / Y.max()), "link"),
        (Floored().fit(X, Y), "its own predict"),
    ):
        with pytest.raises(ValueError, match=reason):
            model.to_sklearn()
    with pytest.raises(NotFittedError):
        jl.Ridge().to_sklearn()
    with pytest.raises(ValueError, match="concrete"):
        jax.eval_shape(lambda y: jl.Ridge().fit(X, y).to_sklearn(), Y)
