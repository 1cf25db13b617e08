"""The cross-validated estimators, against explicit refits and scikit-learn."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import jaxlin as jl

from .common import (
    CROSS_VALIDATED,
    assert_same_fit,
    each,
    make_data,
    make_weights,
    tight,
)


class Case(NamedTuple):
    shape: tuple[int, int] = (36, 4)
    storage: Any = np.asarray
    weighted: bool = False
    mixed_units: bool = False
    offset: bool = False
    cv: Any = KFold(3)
    options: dict = {}

    def arguments(self, model):
        (n, p), rng = self.shape, np.random.default_rng(2)
        X, y = make_data(model, n, p, classes=3)
        if self.mixed_units:
            X[:, :3] = X[:, :3] * [1e7, 1e-2, 1e3] + [1.7e9, 0, 5e4]
        s = make_weights(n) * (np.arange(n) != 5) if self.weighted else None
        return self.storage(X), y, s, rng.normal(0, 0.3, n) if self.offset else None

    def configure(self, model):
        known = model.get_params()
        return tight(model, **{k: v for k, v in self.options.items() if k in known})


CASES = {
    "dense": Case(),
    "sparse": Case(storage=sparse.csr_array, weighted=True),
    "weighted": Case(weighted=True, offset=True),
    "wide": Case((24, 220), weighted=True),
    "wide sparse": Case((24, 220), sparse.csc_array, offset=True),
    "nearly square": Case((24, 20), weighted=True),
    "mixed units": Case(mixed_units=True),
    "sparse mixed units": Case(storage=sparse.csr_array, mixed_units=True),
    "no intercept": Case(options={"fit_intercept": False}),
    "factors": Case(weighted=True, options={"penalty_factor": [0, 1, 9, 2]}),
    "shuffled": Case(cv=KFold(3, shuffle=True, random_state=0)),
    "time series": Case(cv=TimeSeriesSplit(2, test_size=6), weighted=True),
    "repeated rows": Case(cv=[(np.r_[:24, :5], np.r_[20:36, 30])] * 2),
    "bounds": Case(options={"bounds": (0, 0.5)}),
    "normalize": Case(weighted=True, options={"normalize": True}),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def rows(arguments, index):
    return [None if each is None else each[index] for each in arguments]


def refits(case, candidates, arguments, score):
    """Shaped (folds, candidates)."""
    splits = case.cv if isinstance(case.cv, list) else case.cv.split(arguments[1])
    return np.array(
        [
            [
                score(
                    case.configure(m).fit(*rows(arguments, train)),
                    *rows(arguments, test),
                )
                for m in candidates
            ]
            for train, test in splits
        ]
    )


def squared_error(model, X, y, s, offset):
    return np.average((model.predict(X, offset) - y) ** 2, weights=s)


def log_likelihood(model, X, y, s, offset):
    probability = model.predict_proba(X, offset)
    return -log_loss(y, probability, sample_weight=s, labels=[0, 1, 2])


@every_case
def test_elastic_net_equals_refits(case):
    model = jl.ElasticNetCV(l1_ratio=[0.5, 1], alphas=[0.5, 0.1], cv=case.cv)
    arguments = case.arguments(model)
    model = case.configure(model).fit(*arguments)
    plain = [jl.ElasticNet(a, l1_ratio=r) for r in (0.5, 1) for a in (0.5, 0.1)]
    errors = refits(case, plain, arguments, squared_error)
    assert_allclose(model.mse_path_.reshape(4, -1).T, errors, 1e-6)
    best = case.configure(jl.ElasticNet(model.alpha_, l1_ratio=model.l1_ratio_))
    chosen = refits(case, [best], arguments, squared_error).mean()
    assert chosen == pytest.approx(errors.mean(axis=0).min())
    assert_same_fit(model, best.fit(*arguments))


@every_case
def test_ridge_equals_refits(case):
    arguments, alphas = case.arguments(None), [0.1, 30, 3]
    model = case.configure(jl.RidgeCV(alphas, cv=case.cv)).fit(*arguments)
    scores = refits(case, list(map(jl.Ridge, alphas)), arguments, jl.Ridge.score)
    assert_allclose(model.scores_, scores, 1e-6)
    assert model.alpha_ == alphas[scores.mean(axis=0).argmax()]
    assert_same_fit(model, case.configure(jl.Ridge(model.alpha_)).fit(*arguments))


@every_case
def test_logistic_regression_equals_refits(case):
    def scorer(model, X, y, sample_weight=None):
        return log_likelihood(model, X, y, sample_weight, None)

    model = jl.LogisticRegressionCV(alphas=[5, 0.5], cv=case.cv, scoring=scorer)
    arguments = case.arguments(model)
    model = case.configure(model).fit(*arguments)
    plain = [jl.LogisticRegression(alpha=alpha) for alpha in (5, 0.5)]
    scores = refits(case, plain, arguments, log_likelihood)
    assert_allclose(model.scores_[:, 0], scores, 1e-6)
    best = case.configure(plain[scores.mean(axis=0).argmax()]).fit(*arguments)
    assert model.alpha_ == best.alpha
    assert_same_fit(model, best)


@pytest.mark.parametrize("name", list(CASES)[:10])
def test_leave_one_out_equals_refits(name):
    case, alphas = CASES[name], [1e-3, 1, 1e7]
    X, y, s, offset = arguments = case.arguments(None)
    model = jl.RidgeCV(alphas, store_cv_results=True)
    predicted = np.empty((len(y), 3))
    for i, k in np.ndindex(predicted.shape):
        fit = case.configure(jl.Ridge(alphas[k]))
        fit.fit(*rows(arguments, np.delete(np.arange(len(y)), i)))
        predicted[i, k] = fit.predict(*rows([X, offset], [i]))[0]
    errors = (predicted.T - y) ** 2 * (1 if s is None else s)
    fit = case.configure(model).fit(*arguments)
    assert_allclose(fit.cv_results_, errors.T, 1e-6)
    assert fit.best_score_ == pytest.approx(-errors.mean(axis=1).min())
    fit.set_params(scoring="neg_mean_absolute_error").fit(*arguments)
    assert_allclose(fit.cv_results_, predicted, 1e-6)
    misses = np.average(abs(predicted.T - y), axis=1, weights=s)
    assert_allclose(fit.scores_[0], -misses, 1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "params", "attributes"),
    [
        ("RidgeCV", {"store_cv_results": True}, "alpha_ best_score_ cv_results_"),
        ("RidgeCV", {"scoring": "r2"}, "alpha_ best_score_"),
        ("RidgeCV", {"cv": 4, "scoring": "neg_mean_absolute_error"}, "best_score_"),
        ("LassoCV", {"alphas": 10, "tol": 1e-12}, "alpha_ alphas_ mse_path_"),
        ("LassoCV", {"alphas": 5, "tol": 1e-12, "positive": True}, "alphas_"),
        (
            "ElasticNetCV",
            {"alphas": 5, "l1_ratio": [0.2, 0.9], "tol": 1e-12},
            "alpha_ l1_ratio_ alphas_ mse_path_",
        ),
        (
            "LogisticRegressionCV",
            {"Cs": [0.01, 1], "tol": 1e-10, "use_legacy_attributes": False},
            "C_ scores_ coefs_paths_",
        ),
    ],
    ids=str,
)
def test_equals_scikit_learn(name, params, attributes, weighted):
    model, peer = getattr(jl, name)(**params), getattr(linear_model, name)(**params)
    if name == "LogisticRegressionCV":
        for either in model, peer:
            either.set_params(scoring="neg_log_loss", solver="newton-cholesky")
    (X, y), s = make_data(model), make_weights() if weighted else None
    assert_same_fit(model.fit(X, y, s), peer.fit(X, y, sample_weight=s))
    for attribute in attributes.split():
        ours, theirs = getattr(model, attribute), getattr(peer, attribute)
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, 1e-6, 1e-8)


def test_alpha_per_target():
    X, y = make_data()
    Y, alphas = np.c_[y, np.cos(np.arange(60) ** 2)], np.logspace(-2, 3, 6)
    model = jl.RidgeCV(alphas, alpha_per_target=True).fit(X, Y)
    alone = [jl.RidgeCV(alphas).fit(X, target) for target in Y.T]
    assert_array_equal(model.alpha_, [fit.alpha_ for fit in alone])
    assert_allclose(model.coef_, [fit.coef_ for fit in alone])


@pytest.mark.parametrize("name", [n for n in CASES if n != "bounds"])
def test_the_grid_starts_where_the_first_coefficient_enters(name):
    case = CASES[name]
    arguments = case.arguments(None)
    top = case.configure(jl.LassoCV(alphas=1, cv=2)).fit(*arguments).alphas_[0]
    above, below = (
        case.configure(jl.Lasso(top * factor)).fit(*arguments).coef_
        for factor in (1.001, 0.999)
    )
    penalised = np.nonzero(case.options.get("penalty_factor", np.ones(case.shape[1])))
    assert not above[penalised].any()
    assert below[penalised].any()


@each(CROSS_VALIDATED)
def test_groups(model):
    (X, y), groups = make_data(model), np.arange(60) % 7
    listed = clone(model).set_params(cv=GroupKFold(3).split(X, y, groups)).fit(X, y)
    assert_same_fit(model.set_params(cv=GroupKFold(3)).fit(X, y, groups=groups), listed)
    with pytest.raises(ValueError, match="groups"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("model", "scores"),
    [
        (jl.LassoCV(alphas=20), lambda m: -m.mse_path_.T),
        (jl.RidgeCV(np.logspace(-2, 2, 20), cv=5), lambda m: m.scores_),
        (
            jl.RidgeCV(np.logspace(-2, 2, 20), store_cv_results=True),
            lambda m: -m.cv_results_,
        ),
        (
            jl.LogisticRegressionCV(
                alphas=np.logspace(0, 2, 9), scoring="neg_log_loss"
            ),
            lambda m: m.scores_[:, 0],
        ),
    ],
    indirect=["model"],
)
def test_one_standard_error(model, scores):
    X, y = make_data(model, n=100, p=20)
    best = model.fit(X, y).alpha_
    table = scores(model.set_params(rule="one_se").fit(X, y))
    winner = table[:, table.mean(axis=0).argmax()]
    floor = winner.mean() - winner.std(ddof=1) / len(winner) ** 0.5
    assert model.alpha_ == pytest.approx(
        model.alphas_[table.mean(axis=0) >= floor].max()
    )
    assert model.alpha_ > best


@each([jl.RidgeCV(), jl.RidgeCV(cv=3), jl.LogisticRegressionCV(Cs=2, cv=3)])
def test_a_scorer_that_takes_no_weights(model):
    X, y = make_data(model)
    model.set_params(scoring=lambda fit, X, y: -abs(fit.predict(X) - y).mean())
    model.fit(X, y)
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        model.fit(X, y, make_weights())


def test_a_nearly_exact_fit_keeps_the_digits_of_its_error():
    X, _ = make_data()
    y = X @ [1, 2, 3, 4] + 1e-7 * np.cos(np.arange(60))
    model = jl.LassoCV(alphas=[1e-9], cv=KFold(3), tol=1e-9).fit(X, y)
    errors = refits(Case(), [jl.Lasso(1e-9)], (X, y, None, None), squared_error)
    assert_allclose(model.mse_path_, errors[:, 0], 1e-4)


def test_logistic_regression_without_a_refit_averages_the_folds():
    model = jl.LogisticRegressionCV(Cs=[1.0], cv=KFold(2), refit=False)
    X, y = make_data(model, classes=3)
    halves = [
        jl.LogisticRegression().fit(X[k : k + 30], y[k : k + 30]) for k in (0, 30)
    ]
    assert_allclose(
        model.fit(X, y).coef_, (halves[0].coef_ + halves[1].coef_) / 2, 1e-5
    )


def test_a_class_that_a_training_fold_lacks():
    model = jl.LogisticRegressionCV(Cs=[0.1, 1], cv=KFold(3))
    X, y = make_data(model)
    y[:2] = 2
    with pytest.warns(ConvergenceWarning, match="2 of 6 fits.*the intercept"):
        model.fit(X, y)
    assert_same_fit(model, jl.LogisticRegression(C=model.C_[0]).fit(X, y), 1e-5)


@each(CROSS_VALIDATED)
def test_folds_that_cannot_be_fitted(model):
    X, y = make_data(model)
    with pytest.raises(ValueError, match="no empty fold"):
        model.set_params(cv=[(np.arange(60), [])]).fit(X, y)
    with pytest.raises(ValueError, match="No fold has weight"):
        model.set_params(cv=KFold(3)).fit(X, y, np.arange(60) < 20)


def test_a_lasso_that_penalises_nothing_is_least_squares():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    model = jl.LassoCV(alphas=3, penalty_factor=[0, 0]).fit(X, y)
    np.testing.assert_allclose(model.coef_, jl.LinearRegression().fit(X, y).coef_)
