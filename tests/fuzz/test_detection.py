"""The fuzzer passes right answers, and catches ones that are only slightly wrong."""

import time

import numpy as np
import pytest
from scipy import sparse

import jaxlin as jl
from tests import certificate, problems
from tests.fuzz import draw, reading
from tests.fuzz.cases import Case
from tests.fuzz.challenger import challenge
from tests.fuzz.checks import gap_to_best, judge
from tests.fuzz.folds import judge_folds
from tests.fuzz.goal import TOLERANCE
from tests.fuzz.separation import has_optimum
from tests.fuzz.targets import target
from tests.fuzz.trial import run


def case_of(estimator, X, y):
    return Case(0, "small", "", "C", X, X, y, estimator, {}, None, None)


def goal_of(estimator, X, y):
    return reading.goals(*reading.plain_model(estimator), X, y)[0]


def nudged(goal, theta, direction):
    """A point along `direction` that is a few times the tolerance above `theta`."""
    points = (goal.feasible(theta + t * direction) for t in np.logspace(-12, 3, 150))
    return next(point for point in points if goal.gap(point, theta) > 3e-6)


@pytest.mark.parametrize("kind", ["mixed units", "correlated", "one-hot"])
@pytest.mark.parametrize("name", problems.MODELS)
def test_finds_the_optimum_alone_and_from_nearby(name, kind):
    rng = np.random.default_rng(0)
    X = problems.KINDS[kind](rng)
    estimator, family, objective = problems.MODELS[name](0.01, len(X))
    y = problems.targets(rng, X)[family]
    goal = goal_of(estimator, X, y)
    best = challenge(goal, goal.origin())
    value = certificate.value(objective, X, y, best[:-1], best[-1])
    assert goal.size(best) - goal.floor / TOLERANCE == pytest.approx(value)
    fitted = reading.answers(estimator.fit(X, y), [goal])[0]
    assert max(goal.gap(best, fitted), goal.gap(fitted, best)) < 1e-6
    assert gap_to_best(goal, nudged(goal, best, -best)) > 1e-6


@pytest.mark.parametrize("width", [3, 600])
@pytest.mark.parametrize(
    "estimator",
    [
        jl.LinearRegression(),
        jl.Lasso(1e-4),
        jl.LogisticRegression(),
        jl.HuberRegressor(),
        jl.QuantileRegressor(alpha=1e-4),
    ],
    ids=str,
)
def test_sees_along_cancelling_columns(estimator, width):
    rng, n = np.random.default_rng(1), 2000
    start, length = 1.7e9 + rng.uniform(0, 3e7, n).round(), rng.integers(0, 10, n)
    levels = np.eye(width)[rng.integers(0, width, n)]
    X = sparse.csr_array(np.column_stack([start, start + length, levels]))
    y = length / 2 + rng.logistic(size=n)
    goal = goal_of(estimator, X, y > 2 if hasattr(estimator, "C") else y)
    best = goal.origin()
    for _ in range(3):
        best = challenge(goal, best)
    assert best[1, 0] == pytest.approx(0.5, abs=0.1)
    direction = np.zeros_like(best)
    direction[:2, 0] = 1, -1
    assert gap_to_best(goal, nudged(goal, best, direction)) > 1e-6


_GROUPS, _STEPS = [0, 0, 1, 1, 1, 2], np.diff(np.eye(6), axis=0)


@pytest.mark.parametrize(
    ("estimator", "family", "count"),
    [
        (jl.CoxRegressor(alpha=0), "times", 1),
        (jl.CoxRegressor(alpha=0.02, l1_ratio=1, standardize=True), "times", 1),
        (jl.NegativeBinomialRegressor(alpha=0.01), "spread counts", 1),
        (jl.GroupLasso(0.3, _GROUPS, standardize=True), "real", 1),
        (jl.MultiTaskElasticNet(0.3), "real", 2),
        (jl.GeneralClassifier(None, jl.penalties.Group(1, _GROUPS), 0.02), "labels", 3),
        (
            jl.GeneralClassifier(None, jl.penalties.Quadratic(1, _STEPS.T @ _STEPS)),
            "labels",
            2,
        ),
    ],
)
def test_finds_the_optimum_of_composed_models(estimator, family, count):
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(80, 6)) + 3) * [1, 0.1, 10, 1, 1, 5]
    y = target(rng, family, X, X[:, :0], count)[0]
    goal = goal_of(estimator.fit(X, y), X, y)
    best, fitted = challenge(goal, goal.origin()), reading.answers(estimator, [goal])[0]
    assert max(goal.gap(best, fitted), goal.gap(fitted, best)) < 1e-6
    estimator.coef_ = 1.05 * estimator.coef_
    assert judge(case_of(estimator, X, y), estimator, False).reason == "beaten"


def test_catches_a_wrong_dispersion():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 2)), rng.negative_binomial(2, 0.3, 80)
    model = jl.NegativeBinomialRegressor(dispersion=0.8).fit(X, y)
    model.dispersion = None
    assert "dispersion" in judge(case_of(model, X, y), model, False).reason


def test_a_huge_loss_does_not_loosen_the_measure():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(200, 2))
    y = np.r_[999_999_999, (X @ [1, 2] + rng.normal(size=200))[1:]]
    goal = goal_of(jl.QuantileRegressor(alpha=0), X, y)
    assert gap_to_best(goal, challenge(goal, goal.origin()) + 0.05) > 1e-5


def test_null_directions_are_not_used():
    rng = np.random.default_rng(3)
    x, hidden = rng.normal(size=(2, 100))
    for size, usable in (1e-13, False), (1e-9, True):
        goal = goal_of(jl.LinearRegression(), np.c_[x, x + size * hidden], hidden)
        assert (goal.size(challenge(goal, goal.origin())) < 0.1) == usable


def test_decides_whether_an_optimum_exists():
    x = np.arange(20.0)
    flag, mixed = x < 3, (x % 3 == 0) * 1.0
    logistic, poisson = jl.LogisticRegression(None), jl.PoissonRegressor(alpha=0)
    for estimator, X, y, exists in [
        (logistic, x, x > 9, False),
        (logistic, x, mixed, True),
        (logistic, np.r_[x[:-1], 1e12], mixed, True),
        (logistic, np.c_[x, flag], x % 3 * ~flag, False),
        (jl.LogisticRegression(None, bounds=(None, 0)), x, x > 9, True),
        (jl.LogisticRegression(), x, x > 9, True),
        (poisson, np.c_[x, flag], mixed, True),
        (jl.CoxRegressor(alpha=0), mixed, np.c_[x, x >= 0], True),
        (jl.CoxRegressor(alpha=0), np.c_[mixed, flag], np.c_[x, x >= 0], False),
        (jl.CoxRegressor(alpha=0), np.c_[mixed, flag], np.c_[x // 6, x >= 0], True),
        (poisson, np.c_[x, flag], mixed * ~flag, False),
    ]:
        assert has_optimum(goal_of(estimator, X.reshape(20, -1), y)) is exists


def test_catches_a_needless_norm_and_a_wrong_prediction():
    rng = np.random.default_rng(4)
    x = rng.normal(size=50)
    case = case_of(jl.LinearRegression(), np.c_[x, x], x + rng.normal(size=50))
    (model,) = case.fit()
    assert judge(case, model, False).status == "ok"
    model.coef_ = model.coef_ + [0.01, -0.01]
    assert judge(case, model, False).reason == "not of least norm"
    model.predict = lambda X: X @ model.coef_
    assert "predictions disagree" in judge(case, model, False).reason


@pytest.mark.parametrize(
    ("estimator", "attribute"),
    [
        (jl.LassoCV(alphas=4), "mse_path_"),
        (jl.RidgeCV(store_cv_results=True), "cv_results_"),
        (
            jl.LogisticRegressionCV(Cs=[1, 10], use_legacy_attributes=False),
            "coefs_paths_",
        ),
    ],
)
def test_catches_wrong_folds(estimator, attribute):
    rng, fold = np.random.default_rng(5), np.arange(90) % 3
    X = rng.normal(size=(90, 4))
    if attribute != "cv_results_":
        estimator.cv = [
            (np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)
        ]
    case = case_of(estimator, X, 1.0 * (X[:, 0] + rng.normal(size=90) > 0))
    (model,) = case.fit()
    assert {verdict.status for verdict in judge_folds(case, model)} == {"ok"}
    setattr(model, attribute, 1.05 * getattr(model, attribute))
    assert "miss" in {verdict.status for verdict in judge_folds(case, model)}


def test_a_case_depends_only_on_its_seed():
    first, _, again = draw(7), draw(8), draw(7)
    assert str(first) == str(again) and np.array_equal(first.y, again.y)


def test_the_limit_stops_a_fit(monkeypatch):
    monkeypatch.setattr(Case, "fit", lambda _: time.sleep(60))
    assert run(7, limit=0.05).verdicts[0].status == "time-out"
