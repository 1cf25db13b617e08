"""Parameters mean what they do in scikit-learn, in their older spellings too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import linear_model, svm
from sklearn.base import clone

import jaxlin as jl

from .common import (
    ALL,
    PLAIN,
    assert_optimal,
    assert_same_fit,
    each,
    make_data,
    make_weights,
    tight,
)

Logistic = jl.LogisticRegression


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("intercept", [True, False])
@each(PLAIN)
def test_same_optimum_as_scikit_learn(model, intercept):
    X, y = make_data(model, classes=3)
    name, s = type(model).__name__, make_weights()
    peer = (getattr(linear_model, name, None) or getattr(svm, name))()
    wanted = {"tol": 1e-12, "max_iter": 10**6, "fit_intercept": intercept}
    if name != "LogisticRegression":
        wanted |= {k: getattr(model, k, 0) for k in ("alpha", "power")}
    peer.set_params(**{k: v for k, v in wanted.items() if k in peer.get_params()})
    model.set_params(fit_intercept=intercept).fit(X, y, s)
    assert_same_fit(model, peer.fit(X, y, s), 1e-4)
    assert model.score(X, y, s) == pytest.approx(peer.score(X, y, s), abs=1e-4)
    for attribute in ("coef_", "intercept_"):
        if intercept or attribute == "coef_":
            assert np.shape(vars(model)[attribute]) == np.shape(vars(peer)[attribute])


@each(ALL)
def test_every_parameter_is_validated_and_documented(model):
    X, y = make_data(model)
    for name in model.get_params(deep=False):
        assert f"\n{name} : " in type(model).__doc__
        with pytest.raises(ValueError, match=f"'{name}' parameter of"):
            clone(model).set_params(**{name: object()}).fit(X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jl.Ridge(-1), "'alpha'"),
        (jl.Ridge([1.0, 2.0]), "Number of targets"),
        (jl.Lasso(np.nan), "'alpha'"),
        (jl.ElasticNet(l1_ratio=1.5), "'l1_ratio'"),
        (jl.Lasso(penalty_factor=[1, 2]), "penalty_factor has 2 values"),
        (jl.Lasso(penalty_factor=[1, 1, np.nan, 1]), "'penalty_factor'"),
        (jl.Lasso(bounds=(1, 0)), "no room"),
        (jl.Lasso(bounds=(None, -1), positive=True), "no room"),
        (jl.HuberRegressor(epsilon=0.5), "'epsilon'"),
        (jl.LinearSVC(multi_class="crammer_singer"), "'multi_class'"),
        (Logistic(C=0), "'C'"),
        (Logistic(C=2, alpha=2), "contradicts alpha"),
        (Logistic(penalty="l1", l1_ratio=0.5), "contradicts l1_ratio"),
        (Logistic(penalty="l2", l1_ratio=1), "contradicts l1_ratio"),
        (Logistic(penalty=None, alpha=1), "contradicts"),
        (Logistic(penalty="elasticnet"), "l1_ratio must be specified"),
        (Logistic(solver="liblinear", multi_class="multinomial"), "one-vs-rest"),
        (jl.LogisticRegressionCV(Cs=3, alphas=3), "contradicts"),
        (jl.ElasticNetCV(l1_ratio=0), "Give the alphas"),
        (jl.RidgeCV(cv=3, store_cv_results=True), "incompatible"),
    ],
    ids=str,
    indirect=["model"],
)
def test_refused_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_data(model))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"C": 4}, {"alpha": 0.25}),
        ({"C": 4, "alpha": 0.25}, {"alpha": 0.25}),
        ({"penalty": "l1", "C": 0.5}, {"l1_ratio": 1, "alpha": 2}),
        ({"penalty": "l2"}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": "none"}, {"alpha": 0}),
        ({"penalty": None, "C": 0.1}, {"C": np.inf}),
        ({"dual": True, "n_jobs": -1, "intercept_scaling": 5, "random_state": 1}, {}),
    ],
    ids=str,
)
def test_spellings_of_logistic_regression(old, new):
    X, y = make_data(Logistic())
    assert_same_fit(Logistic(**old).fit(X, y), Logistic(**new).fit(X, y), 1e-12)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@each([jl.LinearRegression(), jl.Ridge(0.3), jl.Lasso(0.01), jl.ElasticNet(0.01)])
def test_normalize(model, storage):
    (X, y), s = make_data(), make_weights()
    X *= [1, 1e3, 1e-3, 5]
    norms = np.linalg.norm(X - np.average(X, axis=0, weights=s), axis=0)
    scaled = tight(model).fit(X / norms, y, s)
    fit = tight(model, normalize=True).fit(storage(X), y, s)
    assert_allclose(fit.coef_ * norms, scaled.coef_, atol=1e-8)
    assert fit.intercept_ == pytest.approx(scaled.intercept_)
    model.set_params(fit_intercept=False)
    assert_same_fit(tight(model, normalize=True).fit(X, y), tight(model).fit(X, y))


def test_one_against_the_rest():
    X, y = make_data(Logistic(), classes=3)
    model = Logistic(multi_class="ovr").fit(X, y)
    binary = [Logistic().fit(X, y == k) for k in range(3)]
    assert_allclose(model.coef_, [fit.coef_[0] for fit in binary], atol=1e-8)
    each_own = np.array([fit.predict_proba(X)[:, 1] for fit in binary])
    assert_allclose(model.predict_proba(X), (each_own / each_own.sum(axis=0)).T, 1e-6)


def test_a_softmax_of_two_classes():
    X, y = make_data(Logistic())
    model = Logistic(multi_class="multinomial", tol=1e-10).fit(X, y)
    z = model.decision_function(X)
    probability = special.softmax(np.column_stack([-z, z]), axis=1)
    assert_allclose(model.predict_proba(X), probability)
    assert_allclose((y - probability[:, 1]) @ X, model.coef_[0], atol=1e-8)


@pytest.mark.parametrize("scaling", [0.1, 1, 30])
@each([Logistic(solver="liblinear"), jl.LinearSVC(penalty="l1"), jl.LinearSVR()])
def test_a_penalised_intercept_is_a_constant_feature(model, scaling):
    X, y = make_data(model)
    fit = tight(model, intercept_scaling=scaling).fit(X, y)
    wider = tight(model, fit_intercept=False).fit(np.c_[X, np.full(60, scaling)], y)
    expected = np.ravel(wider.coef_) * [1, 1, 1, 1, scaling]
    assert_allclose(np.append(fit.coef_, fit.intercept_), expected, atol=1e-6)


SMOOTH = [m for m in PLAIN if not isinstance(m, jl.LinearSVR | jl.QuantileRegressor)]
OPTIONS = [
    {"positive": True},
    {"bounds": (-0.05, 0.1)},
    {"bounds": ([0.9, -np.inf, 0, 0], None)},
    {"penalty_factor": [0, 30, 1, 5]},
    {"penalty_factor": [0, 30, 1, 5], "bounds": (None, 0.1), "l1_ratio": 0.5},
]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
@each(SMOOTH)
def test_constraints_factors_and_offsets_meet_the_optimality_condition(model, storage):
    (X, y), s = make_data(model), make_weights()
    offset = np.sin(np.arange(60)) / 2
    for options in OPTIONS:
        options = {k: v for k, v in options.items() if k in model.get_params()}
        fit = tight(model, **options).fit(storage(X), y, s, offset)
        assert_optimal(fit, X, y, s, offset)


@each([jl.LinearSVR(), jl.QuantileRegressor(alpha=0.01), jl.Ridge()])
def test_an_offset_shifts_the_target(model):
    (X, y), offset = make_data(), np.sin(np.arange(60))
    shifted = tight(model).fit(X, y - offset)
    fit = tight(model).fit(X, y, offset=offset)
    assert_same_fit(fit, shifted)
    assert_allclose(fit.predict(X, offset), shifted.predict(X) + offset, atol=1e-6)


@each([jl.LinearSVR(), jl.QuantileRegressor(alpha=0.01), jl.LinearSVC(loss="hinge")])
def test_factors_and_bounds_with_a_kinked_loss(model):
    X, y = make_data(model)
    factor = np.array([0.5, 30, 1, 5])
    scale = factor if isinstance(model, jl.QuantileRegressor) else np.sqrt(factor)
    fit = tight(model, penalty_factor=factor).fit(X, y)
    assert_allclose(fit.coef_ * scale, tight(model).fit(X / scale, y).coef_, atol=1e-6)
    # One active bound is the same as moving that feature into the offset.
    fit = tight(model, bounds=(None, [0.1, np.inf, np.inf, np.inf])).fit(X, y)
    rest = tight(model).fit(X[:, 1:], y, offset=0.1 * X[:, 0])
    assert_allclose(np.ravel(fit.coef_), np.append(0.1, rest.coef_), atol=1e-6)


@each(PLAIN)
def test_weights_are_repeated_rows(model):
    X, y = make_data(model, classes=3)
    counts = np.random.default_rng(0).integers(0, 4, 60)
    repeated = tight(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_fit(tight(model).fit(X, y, counts), repeated)


@each([Logistic(), jl.RidgeClassifier()])
def test_class_weights_are_row_weights(model):
    (X, y), s = make_data(model, classes=3), make_weights()
    names = np.array(["a", "b", "c"])[y]
    balanced = s.sum() / 3 / np.bincount(y, s)
    for chosen, factors in ({"a": 3, "c": 0.5}, [3, 1, 0.5]), ("balanced", balanced):
        fit = tight(model, class_weight=chosen).fit(X, names, s)
        assert_same_fit(fit, tight(model).fit(X, y, s * np.array(factors)[y]))
    for chosen in {"a": 1, "d": 2}, {"a": -1}:
        with pytest.raises(ValueError, match="class_weight"):
            tight(model, class_weight=chosen).fit(X, names)


@each([m for m in PLAIN if "warm_start" in m.get_params()])
def test_warm_start_saves_steps_and_keeps_the_optimum(model):
    X, y = make_data(model, classes=3)
    cold = tight(model).fit(X, y)
    warm = tight(model, warm_start=True).fit(*make_data(model, classes=3, seed=5))
    assert_same_fit(warm.fit(X, y), cold)
    assert np.max(warm.fit(X, y).n_iter_) < max(2, np.max(cold.n_iter_))
    with pytest.raises(ValueError, match="warm_start needs the same features"):
        warm.fit(X[:, :3], y)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@each([*PLAIN[:4], jl.Ridge(positive=True)])
def test_several_targets_are_separate_fits(model, storage):
    X, y = make_data()
    Y = np.column_stack([y, 1e3 * y**2, -y])
    offset = np.cos(np.arange(180)).reshape(60, 3)
    fit = tight(model).fit(storage(X), Y, offset=offset)
    for k in range(3):
        alone = tight(model).fit(X, Y[:, k], offset=offset[:, k])
        assert_allclose(fit.coef_[k], alone.coef_, 1e-6)
        assert_allclose(
            fit.predict(X, offset)[:, k], alone.predict(X, offset[:, k]), 1e-6
        )


@each(PLAIN[:4])
def test_a_one_column_target_has_scikit_learns_shapes(model):
    X, y = make_data()
    peer = getattr(linear_model, type(model).__name__)().fit(X, y[:, None])
    model.fit(X, y[:, None])
    assert model.coef_.shape == peer.coef_.shape
    assert model.intercept_.shape == peer.intercept_.shape
    assert model.predict(X).shape == peer.predict(X).shape


def test_ridge_takes_an_alpha_for_each_target():
    X, y = make_data()
    fit = jl.Ridge([0.1, 50]).fit(X, np.c_[y, y])
    assert_allclose(fit.coef_, [jl.Ridge(a).fit(X, y).coef_ for a in (0.1, 50)])


def test_ridge_classifier_takes_several_labels():
    X, y = make_data()
    Y = np.column_stack([y > 3, X[:, 0] > 0]).astype(int)
    peer = linear_model.RidgeClassifier().fit(X, Y)
    assert_array_equal(jl.RidgeClassifier().fit(X, Y).predict(X), peer.predict(X))
