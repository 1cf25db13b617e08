"""Class weights against the rest, and classes that have no weight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone, is_classifier
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import KFold

import jaxlin as jl

from .common import (
    ALL,
    STOCHASTIC,
    assert_same_fit,
    each,
    make_data,
    make_weights,
    tight,
)

FACTORS = {0: 4.0, 1: 1.0, 2: 0.3}
X, Y = make_data(jl.LinearSVC(), n=90, classes=3)
WEIGHT = make_weights(90)
LIBLINEAR = jl.LogisticRegression(solver="liblinear")


def own_weights(k):
    return WEIGHT * np.where(k == Y, FACTORS[k], 1)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("chosen", ["balanced", FACTORS])
@pytest.mark.parametrize("classes", [2, 3])
def test_linear_svc_equals_scikit_learns(storage, chosen, classes):
    y = np.minimum(Y, classes - 1)
    peer = svm.LinearSVC(class_weight=chosen, tol=1e-12).fit(X, y, WEIGHT)
    model = tight(jl.LinearSVC(class_weight=chosen)).fit(storage(X), y, WEIGHT)
    assert_same_fit(model, peer, 1e-5)


@each([LIBLINEAR, jl.LinearSVC(loss="hinge"), jl.LinearSVC(penalty="l1")])
def test_a_class_is_weighted_only_in_its_own_fit(model):
    offset = np.random.default_rng(0).normal(size=(90, 3))
    weighted = tight(model, class_weight=FACTORS)
    grid = jl.sweep(weighted, X, Y, sample_weight=WEIGHT, offset=offset, C=[0.2, 3])
    for fit in grid:
        for k in FACTORS:
            alone = tight(model, C=fit.C).fit(X, k == Y, own_weights(k), offset[:, k])
            assert_allclose(fit.coef_[k], alone.coef_[0], atol=1e-5)


def test_folds_weight_their_fits_and_scores():
    model = jl.LogisticRegressionCV(Cs=[0.2], cv=KFold(2), solver="liblinear")
    model = tight(model, class_weight=FACTORS, use_legacy_attributes=False)
    model.fit(X, Y, WEIGHT)
    plain = tight(LIBLINEAR, C=0.2, class_weight=FACTORS)
    assert_same_fit(model, plain.fit(X, Y, WEIGHT))
    plain.fit(X[45:], Y[45:], WEIGHT[45:])
    assert_allclose(model.coefs_paths_[0, 0, 0, :, :-1], plain.coef_, atol=1e-6)
    both = WEIGHT * np.array(list(FACTORS.values()))[Y]
    assert_allclose(model.scores_[0, 0, 0], plain.score(X[:45], Y[:45], both[:45]))


def test_textbook_sgd_equals_scikit_learns():
    shared = {"class_weight": FACTORS, "shuffle": False, "max_iter": 3, "tol": None}
    shared |= {"loss": "log_loss", "learning_rate": "constant", "eta0": 0.01}
    peer = linear_model.SGDClassifier(**shared).fit(X, Y)
    model = jl.SGDClassifier(precondition=False, batch_size=1, **shared).fit(X, Y)
    assert_same_fit(model, peer, 1e-5)


def test_chunks_of_sgd_are_those_of_each_class_alone():
    model = jl.SGDClassifier(random_state=0, class_weight=FACTORS)
    alone = [jl.SGDClassifier(random_state=0) for _ in FACTORS]
    for rows in np.split(np.arange(90), 3):
        model.partial_fit(X[rows], Y[rows], [0, 1, 2], WEIGHT[rows])
        for k in FACTORS:
            alone[k].partial_fit(X[rows], Y[rows] == k, [0, 1], own_weights(k)[rows])
    assert_allclose(model.coef_, [each.coef_[0] for each in alone], atol=1e-9)


def test_a_sweep_of_sgd_equals_separate_fits():
    model = jl.SGDClassifier(random_state=0, class_weight="balanced", loss="log_loss")
    for fit in jl.sweep(model, X, Y, alpha=[0.01, 0.1]):
        assert_same_fit(fit, clone(fit).fit(X, Y))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("chosen", [None, "balanced"])
@pytest.mark.parametrize(("classes", "kept"), [(2, [1]), (3, [0]), (3, [0, 2])])
@each(
    [LIBLINEAR, jl.SGDClassifier("log_loss"), *filter(is_classifier, ALL + STOCHASTIC)]
)
def test_classes_without_weight_stay_and_are_not_predicted(
    model, classes, kept, chosen
):
    X, y = make_data(model, classes=classes)
    counted = np.isin(y, kept)
    model.set_params(class_weight=chosen).fit(X, y, counted)
    assert model.classes_.tolist() == list(range(classes))
    assert np.isin(model.predict(X[counted]), kept).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_bags_that_miss_a_rare_class():
    rare = np.arange(90) < 2
    bags = BaggingClassifier(jl.LogisticRegression(), 20, random_state=0).fit(X, rare)
    assert not all(rare[rows].any() for rows in bags.estimators_samples_)
    assert bags.score(X, rare) > 0.97


@each([jl.LinearSVC(), jl.LogisticRegression()])
def test_some_row_must_keep_a_weight(model):
    with pytest.raises(ValueError, match="no row any weight"):
        model.set_params(class_weight={0: 0}).fit(X, Y, Y == 0)
