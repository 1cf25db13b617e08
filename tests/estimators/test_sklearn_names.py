"""scikit-learn's functions and rarer searches, against scikit-learn at a tight tolerance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, metrics, svm

import jaxlin as jl

from .common import assert_same_fit, make_data, make_weights

X, Y1 = make_data()
Y3 = np.c_[Y1, np.cos(np.arange(60) ** 2) - Y1, X[:, 3]]
each_storage = pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])


def assert_same(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, 1e-6, 1e-6)


@each_storage
@pytest.mark.parametrize(
    ("name", "y", "params"),
    [
        ("lasso_path", Y1, {"alphas": 6}),
        ("lasso_path", Y1, {"alphas": [0.01, 1, 0.1], "positive": True}),
        ("lasso_path", Y1[:, None], {"alphas": 3}),
        ("enet_path", Y1, {"alphas": 4, "l1_ratio": 0.2, "eps": 0.1}),
        ("enet_path", Y3, {"alphas": 4}),
    ],
)
def test_paths(name, y, params, storage):
    params = params | {"tol": 1e-13, "return_n_iter": True}
    *found, steps = getattr(jl, name)(storage(X), y, **params | {"tol": 1e-7})
    *expected, _ = getattr(linear_model, name)(X, y, **params)
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs)
    assert len(steps) == len(found[0])


def test_paths_take_older_spellings_and_refuse_unknown_ones():
    assert len(jl.lasso_path(X, Y1, n_alphas=7, alphas=None)[0]) == 7
    assert len(jl.enet_path(X.tolist(), Y1, alphas="warn")[0]) == 100
    for params, reason in (
        ({"fit_intercept": True}, "Unexpected"),
        ({"l1_ratio": 0}, "Give the alphas"),
        ({"l1_ratio": [0.1, 0.5]}, "'l1_ratio' parameter"),
        ({"alphas": [-1]}, "'alphas' parameter"),
    ):
        with pytest.raises(ValueError, match=reason):
            jl.enet_path(X, Y1, **params)
    with pytest.raises(ValueError, match="multi-output"):
        jl.lasso_path(X, Y3, positive=True)


@each_storage
@pytest.mark.parametrize(("y", "alpha"), [(Y1, 2), (Y1[:, None], 2), (Y3, [1, 0, 9])])
def test_ridge_regression(y, alpha, storage):
    s, alpha = make_weights(), np.array(alpha)
    found = jl.ridge_regression(storage(X), y, alpha[()], sample_weight=s)
    assert_same(found, linear_model.ridge_regression(X, y, alpha[()], sample_weight=s))
    both = {"return_n_iter": True, "return_intercept": True}
    coef, steps, intercept = jl.ridge_regression(storage(X), y, alpha[()], **both)
    peer = linear_model.Ridge(alpha[()]).fit(X, y)
    assert_same(coef, peer.coef_)
    assert_same(intercept, np.squeeze(peer.intercept_))
    assert steps.shape == (alpha.size,)


@each_storage
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["squared_hinge", "log"])
@pytest.mark.parametrize(
    "params", [{}, {"fit_intercept": False}, {"intercept_scaling": 50}]
)
def test_l1_min_c(loss, params, classes, storage):
    y = np.array(list("abc"))[
        np.digitize(Y1, np.quantile(Y1, [0.3, 0.6][: classes - 1]))
    ]
    expected = svm.l1_min_c(X, y, loss=loss, **params)
    assert_allclose(jl.svm.l1_min_c(storage(X), y, loss=loss, **params), expected)


@pytest.mark.parametrize("kind", ["two", "three", "several labels"])
@pytest.mark.parametrize(
    "params",
    [{"store_cv_results": True}, {"cv": 3}, {"cv": 3, "scoring": "f1_macro"}],
    ids=str,
)
def test_ridge_classifier_cv(params, kind):
    y = np.array(list("abc"))[
        np.digitize(Y1, np.quantile(Y1, [0.3] if kind == "two" else [0.3, 0.6]))
    ]
    if kind == "several labels":
        y = 1 * (np.median(Y3, axis=0) < Y3)
    elif kind == "three":
        params = params | {"class_weight": {"a": 2, "b": 1, "c": 0.5}}
    data = X, y, make_weights()
    ours = jl.RidgeClassifierCV([0.1, 30, 1e3], **params).fit(*data)
    peer = linear_model.RidgeClassifierCV([0.1, 30, 1e3], **params).fit(*data)
    for name in vars(peer).keys() & {"coef_", "alpha_", "best_score_", "cv_results_"}:
        assert_same(getattr(ours, name), getattr(peer, name))
    assert_array_equal(ours.predict(X), peer.predict(X))
    assert_array_equal(ours.classes_, peer.classes_)


@pytest.mark.parametrize("edges", [[0.3], [0.3, 0.6]])
def test_a_classifiers_leave_one_out_scorer_sees_its_labels(edges):
    y = np.array(list("abc"))[np.digitize(Y1, np.quantile(Y1, edges))]
    model = jl.RidgeClassifierCV([3.0], scoring="balanced_accuracy").fit(X, y)
    predicted = [
        jl.RidgeClassifier(3).fit(X, y, np.arange(60) != i).predict(X[[i]])[0]
        for i in range(60)
    ]
    assert_allclose(model.best_score_, metrics.balanced_accuracy_score(y, predicted))


def test_leave_one_out_without_the_features_that_are_left_out():
    model = jl.RidgeCV(penalty_factor=[1, np.inf, 0, 2]).fit(X, Y1)
    fewer = jl.RidgeCV(penalty_factor=[1, 0, 2]).fit(X[:, [0, 2, 3]], Y1)
    assert_allclose(model.scores_, fewer.scores_)
    assert_allclose(model.coef_, np.insert(fewer.coef_, 1, 0), 1e-5)


@pytest.mark.parametrize(
    ("name", "params"),
    [("MultiTaskLassoCV", {}), ("MultiTaskElasticNetCV", {"l1_ratio": [0.3, 0.8]})],
)
def test_multi_task_searches(name, params):
    params = params | {"alphas": 4, "cv": 3}
    ours = getattr(jl, name)(tol=1e-7, **params).fit(X, Y3, make_weights())
    peer = getattr(linear_model, name)(tol=1e-13, **params)
    assert_same_fit(ours, peer.fit(X, Y3, sample_weight=make_weights()))
    for attribute in "alpha_", "alphas_", "mse_path_", "dual_gap_":
        assert_same(getattr(ours, attribute), getattr(peer, attribute))
    with pytest.raises(ValueError, match="mono-task"):
        ours.fit(X, Y1)
