"""Fits to columns that nearly cancel, against fits in a basis where none do."""

import jax
import numpy as np
import pytest
from scipy import linalg, optimize, sparse

import jaxlin as jl
from jaxlin import losses, penalties, solvers
from tests.certificate import Objective, value, violation
from tests.problems import MODELS
from tests.slow import slow_but

storages = pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])


def powers(low, high, degree, n=150):
    rng = np.random.default_rng(degree)
    x = rng.uniform(low, high, n)
    y = np.sin(9 * (x - low) / (high - low)) + 0.3 * rng.normal(size=n)
    return x[:, None] ** np.arange(1, degree + 1), y


def least_quantile_loss(X, y, alpha):
    """The median's objective, from the dual programme in an orthonormal basis."""
    n, p = X.shape
    rows = np.block(
        [[np.ones((n, 1)), X], [np.zeros((p, 1)), 2 * n * alpha * np.eye(p)]]
    )
    basis = linalg.qr(rows, mode="economic")[0]
    dual = optimize.linprog(
        -np.append(y, np.zeros(p)), A_eq=basis.T, b_eq=np.zeros(p + 1), bounds=(-1, 1)
    )
    return -dual.fun / (2 * n)


def assert_least(model, X, y, alpha):
    goal = Objective("quantile", 0.5, l1=alpha)
    found = value(goal, X, y, *model)
    assert found == pytest.approx(least_quantile_loss(X, y, alpha), rel=1e-6)


@storages
@pytest.mark.parametrize("alpha", [0, 1e-7])
@pytest.mark.parametrize("shape", [(1990, 2020, 4), (20, 80, 9), (0, 10, 10, 6000)])
def test_a_median_of_raw_powers(shape, alpha, storage):
    X, y = powers(*shape)
    model = jl.QuantileRegressor(alpha=alpha).fit(storage(X), y)
    assert_least((model.coef_, model.intercept_), X, y, alpha)


def test_zeros_stay_exact():
    X, y = powers(20, 80, 9)
    X = np.c_[X, 1e-9 * np.random.default_rng(0).normal(size=(len(X), 2))]
    model = jl.QuantileRegressor(alpha=1e-9).fit(X, y)
    assert_least((model.coef_, model.intercept_), X, y, 1e-9)
    assert not model.coef_[-2:].any()


def test_a_column_in_two_units_gets_no_huge_coefficients():
    X, y = powers(20, 80, 9)
    seconds = 1.7e9 + np.random.default_rng(0).uniform(0, 3600, len(X))
    model = jl.QuantileRegressor(alpha=0).fit(np.c_[X, seconds, seconds / 86400], y)
    coef = np.append(model.coef_[:-2], model.coef_[-2] + model.coef_[-1] / 86400)
    assert_least((coef, model.intercept_), np.c_[X, seconds], y, 0)


def test_bounds_that_do_not_bind_change_nothing():
    X, y = powers(20, 80, 9)
    model = jl.QuantileRegressor(alpha=0, bounds=(-1e12, 1e12)).fit(X, y)
    assert_least((model.coef_, model.intercept_), X, y, 0)


@storages
@pytest.mark.parametrize("name", ["svr", "hinge"])
@pytest.mark.parametrize("C", [1, 1e5])
def test_start_and_end_times(C, name, storage):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 200), rng.exponential(1, 200)
    X = np.c_[start, start + duration]
    y = duration + 0.3 * rng.normal(size=200)
    y = y if name == "svr" else 1.0 * (y > 1.5)
    model, _, goal = MODELS[name](1 / (200 * C), 200)
    # A rotation leaves an L2 penalty as it is.
    turned = np.c_[X.sum(axis=1), X[:, 1] - X[:, 0]] / 2**0.5
    model.fit(turned, y)
    best = goal, turned, y, model.coef_.T, model.intercept_
    assert violation(*best) < 1e-4
    model.fit(storage(X), y)
    found = value(goal, X, y, model.coef_.T, model.intercept_)
    assert found == pytest.approx(value(*best), rel=1e-6)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_classes_that_a_polynomial_separates(penalty):
    X, _ = powers(100, 900, 7)
    y = np.digitize(X[:, 0], [200, 230, 480, 500, 790, 820]) % 2
    model = jl.LinearSVC(penalty, "hinge", C=1e9).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() > 1 - 1e-5


@pytest.mark.parametrize("solver", [None, solvers.AugmentedLagrangian(form="refined")])
@pytest.mark.slow
def test_solve_on_raw_powers(solver):
    X, y = powers(20, 80, 9)
    fit = jl.solve(X, y, loss=losses.Quantile(0.5), solver=solver)
    assert fit.converged
    assert_least((np.asarray(fit.coef), float(fit.intercept)), X, y, 0)


def test_a_named_solver_says_when_it_is_not_enough():
    X, y = powers(20, 80, 9)
    weaker = solvers.AugmentedLagrangian()
    assert not jl.solve(X, y, loss=losses.Quantile(0.5), solver=weaker).converged


def test_huber_on_raw_powers():
    X, y = powers(1990, 2020, 4)
    centred = (X[:, :1] - 2005) ** np.arange(1, 5)
    raw, best = (jl.HuberRegressor(alpha=0).fit(A, y) for A in (X, centred))
    np.testing.assert_allclose(raw.predict(X), best.predict(centred), atol=1e-4)


def times_among_many(n, p, classes=3, pairs=1):
    """Sparse columns, too many for a Hessian matrix, then start times and end times."""
    rng = np.random.default_rng(0)
    many = sparse.random_array((n, p), density=8 / p, rng=rng)
    start = 1.7e9 + rng.uniform(0, 3e7, (n, pairs))
    duration = rng.exponential(5, (n, pairs))
    y = 1 + (duration / 5 - 1).sum(axis=1) / pairs**0.5
    y += 0.3 * (many @ rng.normal(size=p) + rng.normal(size=n))
    ys = {
        "real": y,
        "binary": 1.0 * (y > 1),
        "classes": np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)),
        "counts": 1.0 * rng.poisson(np.exp(y.clip(max=4) / 2)),
    }
    return sparse.hstack([many, np.c_[start, start + duration]], format="csr"), ys


def turned_objective(model, goal, X, y, storage, pairs=1):
    """That of the fit to the times' sums and differences, turned back."""
    # At this length, a difference bears the same penalty as its two times.
    pair = np.array([[1, -1], [1, 1]]) / (2 if goal.l1 else 2**0.5)
    others = np.eye(X.shape[1] - 2 * pairs)
    turn = linalg.block_diag(others, np.kron(pair, np.eye(pairs)))
    model.fit(storage(X @ turn), y)
    return value(goal, X.toarray(), y, turn @ model.coef_.T, model.intercept_)


def assert_as_good_as_turned(model, goal, X, y, storage, pairs=1):
    bound = turned_objective(model, goal, X, y, storage, pairs)
    model.fit(storage(X.toarray()), y)
    found = value(goal, X.toarray(), y, model.coef_.T, model.intercept_)
    assert found < bound * (1 + 1e-6)


@pytest.mark.parametrize(
    "name", ["lasso", "logistic", "softmax", "svc", "l1 svc", "hinge", "svr", "tweedie"]
)
@slow_but("hinge", "softmax", "svc")
def test_start_and_end_times_without_a_hessian_matrix(name):
    X, ys = times_among_many(2100, 1300)
    model, target, goal = MODELS[name]((0.2 if name == "lasso" else 1) / 2100, 2100)
    assert_as_good_as_turned(model, goal, X, ys[target], sparse.csr_array)


@pytest.mark.parametrize(
    ("name", "pairs"),
    [("ridge", 20), ("lasso", 50), ("l1 logistic", 50), ("svc", 50), ("softmax", 170)],
)
@slow_but("lasso-50", "svc-50")
def test_many_start_and_end_times(name, pairs):
    X, ys = times_among_many(1500, 700, pairs=pairs)
    model, target, goal = MODELS[name](1 / 1500, 1500)
    assert_as_good_as_turned(model, goal, X, ys[target], sparse.csr_array, pairs)


@storages
@pytest.mark.parametrize(("name", "pairs"), [("lasso", 40), ("l1 svc", 5)])
def test_start_and_end_times_in_a_working_set(name, pairs, storage):
    X, ys = times_among_many(400, 900, pairs=pairs)
    model, target, goal = MODELS[name](1 / 400, 400)
    assert_as_good_as_turned(model, goal, X, ys[target], storage, pairs)


def test_start_and_end_times_with_many_classes():
    X, ys = times_among_many(5000, 60, classes=9)
    model, target, goal = MODELS["softmax"](1 / 5000, 5000)
    assert_as_good_as_turned(model, goal, X, ys[target], np.asarray)


@pytest.mark.parametrize("name", ["hinge", "svr"])
def test_one_huge_column_without_a_hessian_matrix(name):
    rng = np.random.default_rng(0)
    X = 0.1 * rng.normal(size=(1200, 400))
    y = 0.5 * X @ rng.normal(size=400) + 0.3 * rng.normal(size=1200)
    X[:, 0] *= 1e8
    y = y if name == "svr" else 1.0 * (y > 0)
    model, _, goal = MODELS[name](1 / 1200, 1200)
    best = value(goal, X, y, model.fit(X, y).coef_.T, model.intercept_)
    # With so many empty columns, sparse data gets no Hessian matrix.
    padded = sparse.hstack([X, sparse.csr_array((1200, 600))], format="csr")
    assert model.fit(padded, y).solver_ == "augmented-lagrangian"
    found = value(goal, X, y, model.coef_.T[:400], model.intercept_)
    assert found == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "loss", "pairs"),
    [
        ("softmax", losses.Multinomial(3), 1),
        ("softmax", losses.Multinomial(3), 20),
        ("hinge", losses.Hinge(), 1),
        ("ridge", losses.Squared(), 20),
        ("lasso", losses.Squared(), 20),
    ],
    ids=["softmax", "softmax, many", "hinge", "ridge", "lasso"],
)
@pytest.mark.slow
def test_solve_with_start_and_end_times_among_many(name, loss, pairs):
    X, ys = times_among_many(600, 250, pairs=pairs)
    model, target, goal = MODELS[name](1 / 600, 600)
    y = ys[target]
    penalty = penalties.L1(goal.l1) if goal.l1 else penalties.L2(goal.l2)
    fit = jl.solve(X, y, loss=loss, penalty=penalty, intercept_penalty=goal.tied)
    best = turned_objective(model, goal, X, y, sparse.csr_array, pairs)
    found = value(goal, X.toarray(), y, fit.coef, fit.intercept)
    assert fit.converged and found == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "loss", "solver"),
    [
        ("lasso", losses.Squared(), None),
        ("lasso", losses.Squared(), solvers.WorkingSet(size=40)),
        ("lasso", losses.Squared(), solvers.WorkingSet(size=40, refined=True)),
        ("svc", losses.SquaredHinge(), solvers.Newton(form="refined")),
    ],
    ids=["lasso", "working set", "refined set", "svc"],
)
@slow_but("working set")
def test_solve_with_start_and_end_times_and_a_gram_matrix(name, loss, solver):
    X, ys = times_among_many(1000, 20, pairs=5)
    model, target, goal = MODELS[name](1 / 1000, 1000)
    dense, y = X.toarray(), ys[target]
    penalty = penalties.L1(goal.l1) if goal.l1 else penalties.L2(goal.l2)
    fit = jl.solve(
        dense, y, loss=loss, penalty=penalty, intercept_penalty=goal.tied, solver=solver
    )
    best = turned_objective(model, goal, X, y, np.asarray, pairs=5)
    found = value(goal, dense, y, fit.coef, fit.intercept)
    assert fit.converged and found == pytest.approx(best, rel=1e-8)


@pytest.mark.parametrize(
    ("target", "loss", "solver"),
    [
        ("real", losses.Squared(), None),
        ("binary", losses.Logistic(), None),
        ("binary", losses.Hinge(), None),
    ],
    ids=["squared", "logistic", "hinge"],
)
@slow_but("hinge")
def test_derivatives_with_start_and_end_times(target, loss, solver):
    X, ys = times_among_many(400, 20, pairs=2)

    @jax.value_and_grad
    def effect(alpha, X, y):
        fit = jl.solve(X, y, loss=loss, penalty=penalties.L2(alpha), solver=solver)
        return fit.coef[-2:].sum()

    (below, _), (_, slope), (above, _) = (
        effect(0.01 + step, X.toarray(), ys[target]) for step in (-2e-5, 0, 2e-5)
    )
    assert float(slope) == pytest.approx(float(above - below) / 4e-5, rel=1e-3)
