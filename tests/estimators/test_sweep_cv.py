"""`SweepCV`, against separate fits to each fold and scikit-learn's search."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlin as jl
from jaxlin import losses, penalties

from .common import (
    PLAIN,
    assert_same_fit,
    each,
    make_data,
    make_weights,
    target_for,
    tight,
)

FOLDS = KFold(3, shuffle=True, random_state=0)
PENALISED = [
    *PLAIN[1:],
    jl.LogisticRegression(C=1, l1_ratio=1, class_weight="balanced"),
    jl.LinearSVC(class_weight={0: 3, 1: 1, 2: 0.5}),
    jl.RidgeClassifier(class_weight="balanced"),
    jl.PoissonRegressor(l1_ratio=1, penalty_factor=[1, np.inf, 0, 2]),
    jl.GroupLasso(groups=list("abba")),
    jl.MultiTaskLasso(),
    jl.CoxRegressor(l1_ratio=0.5),
    jl.NegativeBinomialRegressor(),
    jl.GeneralRegressor(losses.Poisson(), penalties.Quadratic(1, np.eye(4) + 1)),
    jl.GeneralRegressor(penalty=penalties.MCP(1, 30)),
    jl.GeneralClassifier(penalty=penalties.Group()),
]


def rows(data, index):
    return [getattr(each, "iloc", each)[index] for each in data]


def assert_equals_refits(search, *data, counts=True):
    """Also the counts of features, and the final fit."""
    for i, (train, test) in enumerate(search.cv.split(data[1])):
        for k, point in enumerate(search.params_):
            fit = clone(search.estimator).set_params(**point).fit(*rows(data, train))
            assert_allclose(search.scores_[i, k], fit.score(*rows(data, test)), 0, 1e-6)
            used = np.atleast_2d(fit.coef_).any(axis=0).sum()
            assert search.n_nonzero_[i, k] == used or not counts
    assert search.best_params_ == search.params_[search.scores_.mean(0).argmax()]
    final = clone(search.estimator).set_params(**search.best_params_)
    assert_same_fit(search, final.fit(*data), 1e-5)
    assert repr(search.best_estimator_) == repr(final)


@pytest.mark.parametrize(
    "storage", [np.asarray, pytest.param(sparse.csr_array, marks=pytest.mark.slow)]
)
@each(PENALISED)
def test_equals_refits(model, storage):
    X, y = make_data(model, classes=3)
    weight, offset = make_weights() * (np.arange(60) != 7), np.cos(np.arange(60)) / 4
    data = storage(X * [50, 1, 0.1, 3]), target_for(model, y), weight, offset
    tol = 1e-5 if isinstance(model, jl.GeneralClassifier) else 1e-9
    model = tight(model, standardize=storage is np.asarray, tol=tol)
    assert_equals_refits(jl.SweepCV(model, n_alphas=3, cv=FOLDS).fit(*data), *data)


@pytest.mark.parametrize("targets", [2, 20])
@each([jl.Ridge(), jl.Lasso(tol=1e-9)])
def test_several_targets(model, targets):
    X, y = make_data()
    Y = y[:, None] + np.random.default_rng(1).normal(size=(60, targets))
    assert_equals_refits(jl.SweepCV(model, n_alphas=2, cv=FOLDS).fit(X, Y), X, Y)


@each([jl.GroupLasso(), jl.PoissonRegressor(l1_ratio=1, penalty_factor={"b": 0})])
def test_a_frame_with_a_level_that_a_training_fold_lacks(model):
    X, y = make_data()
    level = pd.Categorical(np.r_[3, np.digitize(X[1:, 1], [0, 1])], range(5))
    frame = pd.DataFrame({"a": X[:, 0], "g": level, "b": X[:, 2], "o": X[:, 3] / 9})
    model = tight(model, standardize=True, offset_column="o")
    search = jl.SweepCV(model, n_alphas=3, cv=FOLDS).fit(frame, y)
    # In a group, that level's coefficient is zero only to rounding.
    assert_equals_refits(search, frame, y, counts=not hasattr(model, "groups"))
    assert search.coef_names_[:2] == ["a", "g[0]"]
    assert list(search.feature_names_in_) == list(frame)


def test_a_column_that_a_training_fold_holds_constant():
    X, y = make_data()
    X[:, 3] = 0.1 + (np.arange(60) == 4)
    model = jl.Lasso(standardize=True, tol=1e-9)
    assert_equals_refits(jl.SweepCV(model, n_alphas=3, cv=FOLDS).fit(X, y), X, y)


@pytest.mark.slow
def test_sgd_equals_refits():
    X, y = make_data()
    model = jl.SGDRegressor(random_state=0)
    search = jl.SweepCV(model, n_alphas=2, cv=FOLDS).fit(X, y, make_weights())
    assert_equals_refits(search, X, y, make_weights())


@pytest.mark.parametrize(
    ("model", "scoring"),
    [
        (jl.ElasticNet(), "neg_mean_squared_error"),
        (jl.ElasticNet(), "neg_median_absolute_error"),
        (jl.PoissonRegressor(), "neg_mean_poisson_deviance"),
        (jl.PoissonRegressor(), "r2"),
        (jl.LogisticRegression(), "roc_auc"),
        (jl.LogisticRegression(), "neg_log_loss"),
        (jl.LogisticRegression(), metrics.make_scorer(metrics.fbeta_score, beta=2)),
    ],
    indirect=["model"],
)
def test_equals_a_grid_search(model, scoring):
    X, y = make_data(model)
    arguments = tight(model), {"alpha": [0.01, 0.3], "l1_ratio": [0.2, 1]}
    ours = jl.SweepCV(*arguments, scoring=scoring).fit(X, y)
    peer = GridSearchCV(*arguments, scoring=scoring).fit(X, y)
    assert ours.params_ == peer.cv_results_["params"]
    expected = [peer.cv_results_[f"split{i}_test_score"] for i in range(5)]
    assert_allclose(ours.scores_, expected, 1e-6)
    assert_allclose(ours.best_score_, peer.best_score_, 1e-6)
    assert_allclose(ours.score(X, y), peer.score(X, y), 1e-6)


def test_a_scorer_sees_the_users_own_rows_and_offset():
    X, y = make_data()
    frame, offset = pd.DataFrame(X, columns=list("abcd")), X[:, 3] / 5

    def scorer(model, X, y):
        return -np.average(abs(model.predict(X) - y), weights=X["a"] ** 2)

    search = jl.SweepCV(jl.PoissonRegressor(), {"alpha": [0.1, 1]}, scoring=scorer)
    apart = clone(search).fit(frame, y, offset=offset)
    search.set_params(estimator__offset_column="log_time")
    within = search.fit(frame.assign(log_time=offset), y)
    fit = jl.PoissonRegressor(alpha=1).fit(X[12:], y[12:], offset=offset[12:])
    miss = abs(fit.predict(X[:12], offset[:12]) - y[:12])
    assert_allclose(within.scores_[0, 1], -np.average(miss, 0, X[:12, 0] ** 2), 1e-4)
    assert_allclose(apart.scores_, within.scores_)
    assert_allclose(
        apart.score(frame, y, offset=offset),
        within.score(frame.assign(log_time=offset), y),
    )
    with pytest.raises(ValueError, match="fitted with an offset"):
        apart.predict(frame)


@each([jl.Lasso(), jl.Ridge(), jl.LogisticRegression(C=1, l1_ratio=1)])
def test_one_standard_error(model):
    X, y = make_data(model, n=100, p=20)
    search = jl.SweepCV(model, n_alphas=20, rule="one_se").fit(X, y)
    mean = search.scores_.mean(axis=0)
    floor = mean.max() - search.scores_[:, mean.argmax()].std(ddof=1) / 5**0.5
    assert search.best_index_ == np.argmax(mean >= floor) < mean.argmax()
    ((name, chosen),) = search.best_params_.items()
    rising = {name: [point[name] for point in search.params_[::-1]]}
    assert search.set_params(grid=rising).fit(X, y).best_params_ == {name: chosen}


def test_each_l1_ratio_gets_its_own_path():
    X, y = make_data()
    grid = {"l1_ratio": [0.2, 1], "alpha": None}
    search = jl.SweepCV(jl.ElasticNet(), grid, n_alphas=4).fit(X, y)
    peer = jl.ElasticNetCV(l1_ratio=[0.2, 1], alphas=4).fit(X, y)
    assert_allclose([point["alpha"] for point in search.params_], peer.alphas_.ravel())
    top = pytest.approx(jl.alpha_max(jl.Lasso(), X, y))
    assert search.params_[4] == {"l1_ratio": 1, "alpha": top}


@pytest.mark.parametrize("ratio", [0, 1])
def test_the_grid_reaches_past_the_best_on_raw_columns(ratio):
    model = jl.LogisticRegression(l1_ratio=ratio)
    search = jl.SweepCV(model, n_alphas=12, cv=3, scoring="neg_log_loss")
    mean = search.fit(*load_breast_cancer(return_X_y=True)).scores_.mean(axis=0)
    assert mean[0] < -0.64 and mean[-1] < mean.max() > -0.13


def test_a_fold_without_a_score_is_left_out_of_the_choice():
    X, y = make_data(jl.LogisticRegression())
    y[:20] = 0
    grid = {"alpha": [1e4, 5]}
    model = jl.LogisticRegression(l1_ratio=1)
    search = jl.SweepCV(model, grid, cv=KFold(3), scoring="roc_auc")
    with pytest.warns(UserWarning, match="Only one class"):
        assert search.fit(X, y).best_params_ == {"alpha": 5}
    assert search.best_score_ == search.scores_[1:, 1].mean()


@each([jl.Lasso(), jl.LogisticRegression(l1_ratio=1)])
def test_in_scikit_learns_tools(model):
    (X, y), groups = make_data(model), np.arange(60) % 6
    search = jl.SweepCV(model, n_alphas=5, cv=GroupKFold(3))
    assert is_classifier(search) == hasattr(search, "predict_proba")
    with pytest.raises(NotFittedError):
        search.predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), search).fit(X, y, groups=groups)
    stored, scaled = pickle.loads(pickle.dumps(pipeline)), pipeline[0].transform(X)
    listed = clone(search).set_params(cv=list(GroupKFold(3).split(X, y, groups)))
    assert_array_equal(stored.predict(X), listed.fit(scaled, y).predict(scaled))
    assert SelectFromModel(listed).fit(scaled, y).get_support()[0]
    assert cross_val_score(jl.SweepCV(model, n_alphas=5), X, y, cv=2).min() > 0.4
    assert not hasattr(model, "coef_")


def test_device_arrays_and_traced_predictions(float32):
    X, y = (a.astype(np.float32) for a in make_data())
    search = jl.SweepCV(jl.Lasso(), n_alphas=3, scoring="neg_mean_absolute_error")
    found = clone(search).fit(jnp.asarray(X), jnp.asarray(y))
    assert_allclose(found.scores_, search.fit(X, y).scores_, 1e-6)
    assert_allclose(jax.jit(search.predict)(X), search.predict(X), 1e-5)
    with pytest.raises(ValueError, match="jaxlin.sweep"):
        jax.eval_shape(lambda X: search.fit(X, y).coef_, X)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"estimator": make_pipeline(jl.Lasso())}, "last step"),
        ({"estimator": jl.LinearRegression()}, "no alpha or C"),
        ({"estimator": jl.GeneralRegressor()}, "needs a penalty"),
        ({"grid": [0.1, 1]}, "a dict"),
        ({"grid": {}}, "at least one"),
        ({"grid": {"alpha": [1, -1]}}, "'alpha' parameter"),
        ({"grid": {"alpha": []}}, "non-empty"),
        ({"grid": {"C": None}}, "not a parameter"),
        ({"grid": {"positive": [True]}}, "cannot be swept"),
        ({"grid": {"tol": [0.1]}, "rule": "one_se"}, "needs alpha or C"),
        ({"rule": "1se"}, "'one_se'"),
        ({"scoring": "rmse"}, "rmse"),
        ({"cv": GroupKFold(2)}, "groups"),
    ],
)
def test_a_refusal_leaves_the_fit(params, reason):
    X, y = make_data()
    search = jl.SweepCV(jl.Lasso(), n_alphas=2).fit(X, y)
    before = search.predict(X)
    with pytest.raises(ValueError, match=reason):
        search.set_params(**params).fit(X[:, :2], y)
    assert_array_equal(search.predict(X), before)


def test_a_sweeps_probabilities_and_scorers():
    X, codes = make_data(jl.LogisticRegression(), classes=3)
    y, s, offset = np.array(list("abc"))[codes], make_weights(), X[:, :3] / 3
    grid = jl.sweep(jl.LogisticRegression(), X, y, offset=offset, C=[0.1, 10])
    expected = [model.predict_proba(X, offset) for model in grid]
    assert_allclose(grid.predict_proba(X, offset), expected)
    assert_allclose(jax.jit(grid.predict_proba)(X, offset), expected)
    assert_allclose(
        grid.decision_function(X, offset)[1], grid[1].decision_function(X, offset)
    )
    i = codes > 0  # the rows that are scored lack a class
    assert_allclose(
        grid.score(X[i], y[i], s[i], offset[i], scoring="neg_log_loss"),
        [np.average(np.log(p[i, codes[i]]), weights=s[i]) for p in expected],
    )
    assert_allclose(
        grid.score(
            X, y, offset=offset, scoring=lambda m, X, y: m.predict_proba(X)[0, 0]
        ),
        [p[0, 0] for p in expected],
    )
    with pytest.raises(ValueError, match="JAX transformation"):
        jax.eval_shape(lambda X: grid.score(X, y, scoring="accuracy"), X)
    assert not hasattr(jl.sweep(jl.LinearSVC(), X, y, C=[1]), "predict_proba")
