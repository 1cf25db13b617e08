"""Choosing features and penalties at the edges: bounds, empty folds, lone rows."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, metrics, svm
from sklearn.base import clone
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import KFold

import jaxlin as jl

from .common import (
    ALL,
    CROSS_VALIDATED,
    STOCHASTIC,
    assert_same_fit,
    each,
    make_data,
    make_weights,
    tight,
)

Logistic = jl.LogisticRegression


@pytest.mark.parametrize("classes", [2, 3])
@each(
    [*ALL, *STOCHASTIC, Logistic("l2"), Logistic(None), jl.SGDRegressor(l1_ratio=None)]
)
def test_feature_selectors(model, classes):
    X, y = make_data(model, classes=classes)
    size = abs(np.atleast_2d(clone(model).fit(X, y).coef_)).sum(axis=0)
    least = 1e-5 if "Lasso" in type(model).__name__ else size.mean()
    assert_array_equal(SelectFromModel(model).fit(X, y).get_support(), size >= least)
    if not isinstance(model, jl.SGDRegressor | jl.SGDClassifier):  # each width compiles
        assert RFE(model, n_features_to_select=2).fit(X, y).support_[0]


@each(
    [
        Logistic("l1"),
        Logistic(l1_ratio=1),
        jl.LogisticRegressionCV(l1_ratios=[1], Cs=[1]),
    ]
)
def test_an_l1_penalty_selects_whatever_is_not_zero(model):
    X, y = make_data(model, p=20)
    selector = SelectFromModel(model).fit(X, y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_[0] != 0)
    assert clone(model).get_params() == model.get_params()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@each([*ALL[:-1], *STOCHASTIC])
def test_scikit_learns_own_parameters_are_accepted(model):
    name = type(model).__name__
    peer = (getattr(linear_model, name, None) or getattr(svm, name))()
    X, y = make_data(model)
    model = type(model)(**peer.get_params()).fit(X, y)
    assert np.isfinite(model.score(X, y))
    assert model.get_params().items() >= peer.get_params().items()


def test_placeholders_and_scikit_learns_defaults_give_way():
    X, y = make_data(Logistic())
    gone = {"intercept_scaling": "deprecated", "dual": "deprecated"}
    model = Logistic(C="deprecated", alpha=0, **gone).fit(X, y)
    assert_allclose(
        jl.summary(model, X, y).estimate[1:], Logistic(None).fit(X, y).coef_[0]
    )
    assert_same_fit(Logistic(C=0.1, alpha=1.0).fit(X, y), Logistic(C=0.1).fit(X, y))
    with pytest.warns(UserWarning, match="l1_ratio=0, which is ignored"):
        assert_same_fit(Logistic("l1", l1_ratio=0).fit(X, y), Logistic("l1").fit(X, y))
    model = jl.LogisticRegressionCV(Cs=[2, 3], alphas=10, scoring="warn", **gone)
    assert model.fit(X, y).Cs_.tolist() == [2, 3]
    assert model.score(X, y) == np.mean(model.predict(X) == y)


@each(CROSS_VALIDATED)
def test_folds_without_weight_are_left_out(model):
    (X, y), weight = make_data(model), make_weights() * (np.arange(60) >= 20)
    splits = list(KFold(3).split(X))
    no_training = splits[0][::-1]
    found = clone(model).set_params(cv=[*splits, no_training]).fit(X, y, weight)
    kept = [(train[train >= 20] - 20, test - 20) for train, test in splits[1:]]
    assert_same_fit(
        found, model.set_params(cv=kept).fit(X[20:], y[20:], weight[20:]), 1e-4
    )


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("factor", [None, [1, 2, 0, 1]])
@pytest.mark.parametrize(
    "bounds",
    [(0, None), (None, 0), (0.2, 3), (None, -0.2), ([0, -1, 0.1, -2], [0, 1, 5, -1])],
)
def test_the_grid_starts_where_a_bounded_coefficient_first_moves(
    bounds, factor, storage
):
    X, y = make_data()
    shared = {"bounds": bounds, "penalty_factor": factor, "tol": 1e-10}
    model = jl.ElasticNetCV(l1_ratio=[0.3, 1], alphas=3, cv=2, **shared)
    for ratio, top in zip(
        [0.3, 1], model.fit(storage(X), y).alphas_[:, 0], strict=True
    ):
        far, above, below = (
            jl.ElasticNet(share * top, l1_ratio=ratio, **shared).fit(X, y).coef_
            for share in (100, 1.001, 0.99)
        )
        assert_allclose(above, far, atol=1e-8)
        assert abs(below - far).max() > 1e-5


def left_out_misses(X, y, weight, factor, alpha):
    """By least squares of least norm, with the penalty as extra rows."""
    misses = np.empty(y.shape)
    for i in range(len(y)):
        s = weight * (np.arange(len(y)) != i)
        centred, target = X - s @ X / s.sum(), y - s @ y / s.sum()
        A = np.r_[np.sqrt(s)[:, None] * centred, np.diag(np.sqrt(alpha * factor))]
        b = np.r_[np.sqrt(s)[:, None] * target, np.zeros((len(factor), y.shape[1]))]
        misses[i] = target[i] - centred[i] @ np.linalg.lstsq(A, b, rcond=1e-13)[0]
    return misses


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array, jnp.asarray])
@pytest.mark.parametrize("p", [3, 26, 210], ids=["tall", "square", "wide"])
@pytest.mark.parametrize(
    "kind", ["lone", "lone of all levels", "lone and penalised", "far", "very far"]
)
def test_leave_one_out_at_a_leverage_near_one(kind, p, storage):
    rng = np.random.default_rng(0)
    level = np.r_[3, 4, rng.integers(0, 3, 28)]
    X = np.c_[rng.normal(size=(30, p)), np.eye(5)[level][:, "all" not in kind :]]
    y = (X[:, 0] + level)[:, None] + rng.normal(size=(30, 2))
    factor, alphas = 1.0 * (np.arange(X.shape[1]) < p), [0.01, 100]
    if "penalised" in kind:
        factor[p:] = 1e-11
    if "far" in kind:
        factor[p:], X[5, 1] = 1, 1e11 if "very" in kind else 99_999
    weight = make_weights(30)
    model = jl.RidgeCV(alphas, penalty_factor=factor, store_cv_results=True)
    model.fit(storage(X), y, weight)
    for k, alpha in enumerate(alphas):
        misses = left_out_misses(X, y, weight, factor, alpha)
        found = np.sqrt(model.cv_results_[..., k] / weight[:, None])
        assert_allclose(found, abs(misses), 1e-5, 1e-3 if "very" in kind else 1e-5)


@pytest.mark.parametrize("labels", [["no", "yes"], [1, 2], [-3, 0]])
def test_the_positive_class_of_a_score_is_the_last(labels):
    X, codes = make_data(Logistic())
    y = np.array(labels)[codes]
    model = jl.LogisticRegressionCV(Cs=[1], cv=2).fit(X, y)
    hard, soft = model.predict(X) == labels[1], model.predict_proba(X)[:, 1]
    for scoring, expected in {
        "f1": metrics.f1_score(codes, hard),
        "recall": metrics.recall_score(codes, hard),
        "average_precision": metrics.average_precision_score(codes, soft),
        "roc_auc": metrics.roc_auc_score(codes, soft),
        "neg_brier_score": -np.mean((codes - soft) ** 2),
    }.items():
        assert_allclose(
            model.set_params(scoring=scoring).fit(X, y).score(X, y), expected
        )
    model.set_params(scoring="neg_log_loss")
    assert_allclose(
        model.score(X[codes > 0], y[codes > 0]), np.log(soft[codes > 0]).mean()
    )


def test_without_a_refit_alphas_are_averaged():
    X, y = make_data(Logistic())
    alphas = np.array([30, 3, 0.3, 0.03])
    model = jl.LogisticRegressionCV(alphas=alphas, refit=False, scoring="neg_log_loss")
    best = alphas[tight(model).fit(X, y).scores_[:, 0].argmax(axis=1)]
    assert len(set(best)) > 1
    assert_allclose([model.fit(X, y).alpha_, 1 / model.C_], best.mean())
