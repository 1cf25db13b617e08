"""SGD on wide sparse rows, and the rules that take one row at a time."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import jaxlin as jl
from jaxlin.estimators import stochastic


def documents(n=600, p=20_000, classes=3):
    """Words from a small part of the columns, beside a raw timestamp."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=n)
    words = 7 * ((rng.zipf(1.3, (n, 12)) + 50 * labels[:, None]) % 1500) + 1
    entries = rng.uniform(0.1, 0.5, words.size), words.ravel(), 12 * np.arange(n + 1)
    X = sparse.csr_array(entries, (n, p)).tolil()
    X[:, 0] = 1.7e9 + 1e5 * (labels + rng.normal(size=n))[:, None]
    return X.tocsr(), labels


def log_loss(model, X, labels, weight, alpha):
    z = model.decision_function(X) * np.where(labels[:, None] == model.classes_, 1, -1)
    loss = weight @ np.logaddexp(0, -z) / len(z)
    return loss + alpha / 2 * (model.coef_**2).sum(axis=1)


@pytest.mark.parametrize("alpha", [1e-3, 0.1])
def test_each_class_gets_near_its_optimum_and_unused_columns_stay_zero(alpha):
    X, labels = documents()
    weight = np.resize([0.0, 1.0, 2.0], len(labels))
    model = jl.SGDClassifier("log_loss", alpha=alpha, random_state=0, tol=1e-5)
    got = log_loss(model.fit(X, labels, weight), X, labels, weight, alpha)
    assert not model.coef_[:, X.sum(axis=0) == 0].any()
    assert model.loss_curve_[-1] == pytest.approx(got.sum())
    for k in range(3):
        exact = jl.LogisticRegression(C=1 / (alpha * len(labels)))
        exact.fit(X, labels == k, weight)
        model.coef_[k], model.intercept_[k] = exact.coef_[0], exact.intercept_[0]
    assert (got < 1.02 * log_loss(model, X, labels, weight, alpha)).all()


def test_chunks_bring_new_columns_and_the_pickle_stays_small():
    X, labels = documents(p=2**17)
    model = jl.SGDClassifier("log_loss", random_state=0)
    for rows in np.split(np.arange(600), 3):
        model.partial_fit(X[rows], labels[rows], classes=[0, 1, 2])
        model = pickle.loads(stored := pickle.dumps(model))
    assert model.score(X, labels) > 0.9
    assert len(stored) < 1.1 * model.coef_.nbytes
    np.testing.assert_array_equal(model.coef_.any(axis=0), X.sum(axis=0) != 0)


@pytest.mark.slow
@pytest.mark.parametrize("precondition", [False, True])
def test_without_a_penalty_the_steps_are_the_usual_ones(precondition, monkeypatch):
    X, labels = documents(p=11_000)
    model = jl.SGDRegressor(penalty=None, batch_size=4, max_iter=2, tol=None)
    model.set_params(precondition=precondition, random_state=0)
    if precondition:  # which then only centres
        monkeypatch.setattr(jl.solvers.scaling, "inverse_scales", np.ones_like)
    lazy = model.fit(X[:, 1:], labels).coef_
    monkeypatch.setattr(stochastic, "is_wide_and_sparse", lambda _: False)
    np.testing.assert_allclose(model.fit(X[:, 1:], labels).coef_, lazy, 1e-8, 1e-12)


@pytest.mark.slow
def test_l1_bounds_offsets_and_averaging_on_many_classes():
    X, labels = documents(classes=17)
    X = X[:, 1:]
    offset = np.random.default_rng(1).normal(size=(len(labels), 17))
    settings = {"alpha": 1e-3, "bounds": (None, 2.0), "average": 20_000, "tol": None}
    model = jl.SGDClassifier(
        "log_loss", penalty="l1", max_iter=200, random_state=0, **settings
    )
    model.fit(X, labels, offset=offset).partial_fit(X, labels, offset=offset)
    assert model.coef_.max() <= 2
    exact = jl.LogisticRegression(C=1 / 0.6, l1_ratio=1.0, bounds=(None, 2.0))
    exact.fit(X, labels == 16, offset=offset[:, 16])

    def objective(coef, intercept):
        z = (X @ coef + intercept + offset[:, 16]) * np.where(labels == 16, 1, -1)
        return np.logaddexp(0, -z).mean() + 1e-3 * abs(coef).sum()

    best = objective(exact.coef_[0], exact.intercept_[0])
    assert objective(model.coef_[16], model.intercept_[16]) < 1.05 * best


@pytest.mark.parametrize(
    "name, settings",
    [
        ("Perceptron", {}),
        ("SGDClassifier", {"learning_rate": "pa1", "eta0": 0.1}),
        ("SGDRegressor", {"learning_rate": "pa2", "loss": "epsilon_insensitive"}),
    ],
)
def test_row_by_row_rules_equal_scikit_learns(name, settings):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(40, 3)) + 1, rng.uniform(0, 2, 40)
    X[5] = 0
    y = np.sign(X[:, 0] - 1 + rng.normal(size=40))
    ours, theirs = (
        getattr(library, name)(penalty=None, shuffle=False, tol=None, max_iter=3)
        .set_params(**settings)
        .fit(X, y, sample_weight=weight)
        for library in (jl, linear_model)
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, 1e-9)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, 1e-9)


def test_passive_aggressive_steps_need_their_losses():
    with pytest.raises(ValueError, match="only works with loss 'hinge'"):
        jl.SGDClassifier("log_loss", learning_rate="pa1").fit([[0], [1]], [0, 1])
