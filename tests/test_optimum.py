"""A default fit is the optimum: every estimator, on every awkward kind of data."""

import warnings
from fractions import Fraction

import jax
import numpy as np
import pytest
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin.design import blocks
from jaxlin.problem import float32_copy
from jaxlin.solvers.newton import hessians
from tests.certificate import Objective, value, violation
from tests.problems import KINDS, MODELS, targets


def make(kind, seed=0):
    rng = np.random.default_rng([seed, len(kind)])
    X = KINDS[kind](rng)
    return rng, X, targets(rng, X)


def assert_optimal(model, goal, X, y, weight=None):
    args = goal, X, y, model.coef_.T, model.intercept_, weight
    assert value(*args) < 1e-11 or violation(*args) < 1e-4
    assert model.converged_ and model.optimality_ <= model.tol


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", KINDS)
def test_optimality_condition_holds(kind, name):
    rng, X, ys = make(kind)
    counts = rng.integers(0, 4, len(X)) * 1.0
    for strength, weight, storage in [
        (1e-2, None, np.asarray),
        (1e-3, counts, sparse.csr_array),
    ]:
        total = len(X) if weight is None else weight.sum()
        model, target, goal = MODELS[name](strength, total)
        model.fit(storage(X), ys[target], sample_weight=weight)
        assert_optimal(model, goal, X, ys[target], weight)


@pytest.mark.parametrize("name", MODELS)
def test_optimal_without_an_intercept(name):
    _, X, ys = make("mixed units", 1)
    model, target, goal = MODELS[name](1e-2, len(X))
    model.set_params(fit_intercept=False).fit(X, ys[target])
    assert_optimal(model, goal._replace(intercept=False), X, ys[target])


@pytest.mark.parametrize("kind", KINDS)
def test_huber_is_optimal_in_its_scale_too(kind):
    _, X, ys = make(kind)
    y = ys["real"]
    model = jl.HuberRegressor(alpha=1.0).fit(X, y)
    sigma, residual = model.scale_, y - model.predict(X)
    if sigma > 1e-9:
        goal = Objective("huber", 1.35 * sigma, l2=sigma / len(y))
        assert np.minimum((residual / sigma) ** 2, 1.35**2).mean() == pytest.approx(
            1, 1e-5
        )
        assert (model.outliers_ == (abs(residual) > 1.35 * sigma)).all()
    else:  # most rows are fitted exactly, which leaves least absolute deviations
        goal = Objective("epsilon", l2=1 / 1.35 / len(y))
    assert_optimal(model, goal, X, y)


def test_huber_on_exactly_linear_data():
    X = np.random.default_rng(0).normal(size=(50, 3))
    y = X @ [1.0, 2.0, 3.0] + 4
    y[:3] += 100
    model = jl.HuberRegressor().fit(X, y)
    np.testing.assert_allclose([*model.coef_, model.intercept_], [1, 2, 3, 4], 1e-9)
    assert 0 < model.scale_ < 1e-9 and model.outliers_[:3].all()


@pytest.mark.parametrize("name", MODELS)
def test_only_the_objective_matters(name):
    """Not row order, repeats against weights, padding, storage or memory order."""
    rng, X, ys = make("plain", 2)
    counts = rng.integers(1, 4, len(X))
    model, target, goal = MODELS[name](0.01, counts.sum())
    y, order = ys[target], rng.permutation(len(X))
    padded = np.vstack([X, 1e3 * X[:9]]), np.r_[y, y[:9]], np.r_[counts, np.zeros(9)]
    forms = [
        (np.repeat(X, counts, 0), np.repeat(y, counts), None),
        (X[order], y[order], counts[order]),
        (np.asfortranarray(X), y, counts),
        (sparse.coo_matrix(X), y, counts),
        padded,
    ]
    X.flags.writeable = y.flags.writeable = counts.flags.writeable = False
    want = model.fit(X, y, counts).coef_
    for form in forms:
        np.testing.assert_allclose(model.fit(*form).coef_, want, atol=2e-6)


@pytest.mark.parametrize(
    "name",
    [
        "ols",
        "ridge",
        "lasso",
        "logistic",
        "l1 logistic",
        "softmax",
        "quantile",
        "gamma",
        "tweedie",
    ],
)
def test_units_change_the_fit_only_as_the_objective_says(name):
    _, X, ys = make("plain", 3)
    units, origin = np.logspace(-6, 6, 6), np.array([0, 1e-3, 5, 1e5, -1e8, 1.7e12])
    model, target, goal = MODELS[name](0.02, len(X))
    want = model.fit(X, ys[target]).coef_
    if "penalty_factor" in model.get_params():
        model.set_params(penalty_factor=units if goal.l1 else units**2)
    got = model.fit(X * units + origin, ys[target]).coef_
    np.testing.assert_allclose(got * units, want, atol=1e-6)


@pytest.fixture(scope="module")
def tall():
    """One column is non-zero in three rows, and one has a timestamp's offset."""
    rng = np.random.default_rng(5)
    X = rng.normal(size=(40_000, 8))
    ys = targets(rng, X)
    X[:, 0] = np.isin(np.arange(len(X)), [17, 20_001, 39_003])
    X[:, 1] = 1.7e9 + 1e3 * X[:, 1]
    ys["binary"][[17, 20_001, 39_003]] = 0, 1, 1
    ys["classes"][[17, 20_001, 39_003]] = 0, 1, 2
    ys["real"][[17, 20_001, 39_003]] += 30
    return X, ys


@pytest.mark.parametrize("name", MODELS)
def test_a_row_sample_does_not_hide_a_rare_column(tall, name):
    X, ys = tall
    model, target, goal = MODELS[name](1e-6, len(X))
    assert_optimal(model.fit(X, ys[target]), goal, X, ys[target])


@pytest.mark.parametrize("name", ["logistic", "l1 logistic", "softmax", "svc", "hinge"])
def test_a_row_sample_does_not_hide_a_rare_class(tall, name):
    X, ys = tall
    model, target, goal = MODELS[name](1e-6, len(X))
    y = np.minimum(ys[target], ys[target].max() - 1)
    y[[5, 11_111, 22_222, 33_333]] = y.max() + 1
    assert_optimal(model.fit(X, y), goal, X, y)


@pytest.mark.parametrize(
    "name",
    [
        "ridge",
        "lasso",
        "boxed net",
        "logistic",
        "l1 logistic",
        "softmax",
        "svc",
        "hinge",
        "poisson",
    ],
)
def test_matrix_free_fits_of_sparse_data_are_optimal(name):
    rng = np.random.default_rng(6)
    X = sparse.random_array((2500, 2100), density=0.004, rng=rng, format="csr")
    y = {k: v for k, v in targets(rng, X[:, :40].toarray()).items()}
    model, target, goal = MODELS[name](1e-3, X.shape[0])
    model.fit(X, y[target])
    tight = (
        MODELS[name](1e-3, X.shape[0])[0]
        .set_params(tol=1e-8)
        .fit(X.toarray(), y[target])
    )
    values = [
        value(goal, X.toarray(), y[target], m.coef_.T, m.intercept_)
        for m in (model, tight)
    ]
    assert values[0] == pytest.approx(values[1], rel=1e-7)


def exact_least_squares(X, y):
    rational = np.frompyfunc(Fraction, 1, 1)
    Z = rational(np.column_stack([X, np.ones(len(X))]))
    table = Z.T @ np.column_stack([Z, rational(y)])
    for j in range(len(table)):
        table[j] /= table[j, j]
        others = np.arange(len(table)) != j
        table[others] -= np.outer(table[others, j], table[j])
    return table[:, -1].astype(float)


@pytest.mark.parametrize(
    ("low", "high", "degree", "noise"),
    [(0, 20, 5, 1e6), (-9, -3, 10, 1e-2), (1e5, 3e6, 2, 1e-4), (0, 900, 1, 1.0)],
)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_least_squares_has_the_digits_of_exact_arithmetic(
    low, high, degree, noise, storage
):
    rng = np.random.default_rng(7)
    x = rng.uniform(low, high, 60)
    X = x[:, None] ** np.arange(1, degree + 1)
    y = x + np.sin(x) + noise * rng.normal(size=60)
    model = jl.LinearRegression().fit(storage(X), y)
    np.testing.assert_allclose(
        [*model.coef_, model.intercept_], exact_least_squares(X, y), 1e-12
    )


def test_large_ill_conditioned_least_squares_is_refined():
    x = np.arange(1, 60_001) % 997
    X = x[:, None] ** np.arange(1, 6)  # whole numbers below 2**53, so y is exact
    model = jl.LinearRegression().fit(X, X @ [5, -4, 3, -2, 1] + 7)
    np.testing.assert_allclose(
        [*model.coef_, model.intercept_], [5, -4, 3, -2, 1, 7], 1e-9
    )


@pytest.mark.parametrize("shape", [(40, 9), (9, 40), (30, 190), (30, 300), (40_000, 9)])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_rank_deficient_least_squares_has_least_norm(shape, storage):
    rng = np.random.default_rng(8)
    X = (rng.integers(-5, 5, (shape[0], 6)) @ rng.integers(-3, 3, (6, shape[1]))) + 2.0
    y = rng.normal(size=len(X))
    want, _, rank, singular = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=1e-10)
    model = jl.LinearRegression().fit(storage(X), y)
    np.testing.assert_allclose(model.coef_, want, atol=1e-12)
    np.testing.assert_allclose(model.singular_, singular, atol=1e-9 * singular[0])
    assert model.rank_ == rank == 6


def test_duplicates_of_a_huge_column_share_its_effect():
    rng = np.random.default_rng(9)
    t, flag = 1.7e9 + rng.integers(0, 10**8, 80), rng.integers(0, 2, 80)
    model = jl.LinearRegression().fit(np.c_[t, t, flag], 2e-7 * t + 5 * flag)
    np.testing.assert_allclose(model.coef_, [1e-7, 1e-7, 5], 1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("wholly", [True, False])
def test_separable_data_has_no_finite_optimum(classes, wholly):
    rng = np.random.default_rng(10)
    X = rng.normal(size=(90, 3))
    y = np.digitize(
        X[:, 0] + (not wholly) * rng.normal(size=90), [-0.4, 0.4][: classes - 1]
    )
    if not wholly:
        X[:, 2] = (y == 1) & (rng.random(90) < 0.2)
    with pytest.warns(ConvergenceWarning, match="no finite optimum"):
        model = jl.LogisticRegression(penalty=None).fit(X, y)
    assert not model.converged_ and np.isfinite(model.coef_).all()
    assert not wholly or model.score(X, y) == 1
    with warnings.catch_warnings(action="error"):
        jl.LogisticRegression(C=1e8).fit(X, y)


def test_one_far_row_does_not_stall_logistic_regression():
    rng = np.random.default_rng(11)
    X = rng.normal(size=(200, 2))
    y = rng.random(200) < special.expit(2 * X[:, 0])
    want = jl.LogisticRegression().fit(X, y).coef_
    got = (
        jl.LogisticRegression().fit(np.vstack([X, [1e7, 0]]), np.append(y, True)).coef_
    )
    np.testing.assert_allclose(got, want, 1e-5)


@pytest.mark.parametrize("factor", [1e-170, 1e170])
def test_values_beyond_the_range_of_squares_are_refused(factor):
    _, X, ys = make("plain")
    X[:, 2] *= factor
    for model in (jl.LinearRegression(), jl.HuberRegressor()):
        with pytest.raises(ValueError, match="Column 2 of X .* to square"):
            model.fit(X, ys["real"])


def test_a_group_of_zero_counts_has_no_finite_optimum():
    _, X, ys = make("plain")
    with pytest.warns(ConvergenceWarning, match="no finite optimum"):
        jl.PoissonRegressor(alpha=0).fit(np.c_[X, ys["counts"] == 0], ys["counts"])


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (jl.GammaRegressor(alpha=0), "amounts"),
        (jl.LogisticRegression(alpha=0), "classes"),
    ],
)
def test_without_a_penalty_duplicate_columns_share_their_effect(model, target):
    _, X, ys = make("plain", 4)
    want = model.fit(X, ys[target]).coef_
    got = model.fit(np.hstack([X, 2 * X]), ys[target]).coef_
    np.testing.assert_allclose(got, np.hstack([want, 2 * want]) / 5, atol=1e-7)


def test_independent_batches_of_fits_run_side_by_side():
    """Two batched LAPACK calls at once would deadlock XLA on two cores."""
    X = np.random.default_rng(0).normal(size=(2, 2000, 50, 20))
    fit = jax.vmap(lambda X: jl.solve(X, X[:, 0]).coef[0])
    first, second = jax.jit(lambda a, b: (fit(a), fit(b)))(*X)
    np.testing.assert_allclose([first, second], 1)


def make_tall(kind, rows):
    rng = np.random.default_rng(1)
    X = np.vstack([KINDS[kind](rng) for _ in range(rows // 90)])
    return rng, X, targets(rng, X)


@pytest.mark.parametrize("name", ["hinge", "l1 hinge", "svr", "quantile", "median"])
@pytest.mark.parametrize("kind", ["plain", "one-hot", "degenerate", "outlier"])
def test_rows_far_from_a_kink_may_be_merged(kind, name, capsys):
    rng, X, ys = make_tall(kind, 8200)
    X[:, 0] *= np.arange(len(X)) < 5  # a rare column, which the near rows can miss
    weight, offset = rng.integers(0, 4, len(X)) * 1.0, 0.1 * rng.normal(size=len(X))
    model, target, goal = MODELS[name](1e-3, weight.sum())
    model.set_params(verbose=2)
    y = ys[target]
    assert_optimal(model.fit(X, y, weight), goal, X, y, weight)
    assert "plan: near kinks > interior-point" in capsys.readouterr().out
    if target == "real":
        assert_optimal(model.fit(X, y + offset, weight, offset), goal, X, y, weight)


@pytest.mark.parametrize("kind", ["plain", "mixed units", "timestamps", "outlier"])
def test_float32_hessian_products_leave_the_optimum(kind, monkeypatch):
    monkeypatch.setattr(blocks, "SMALL", 100)
    for module in float32_copy, hessians:
        monkeypatch.setattr(module, "cheaper_form", lambda design: "operator")
    verdicts, is_tame = [], float32_copy._is_tame
    monkeypatch.setattr(
        float32_copy, "_is_tame", lambda p: verdicts.append(is_tame(p)) or verdicts[-1]
    )
    _, X, ys = make_tall(kind, 2000)
    model, target, goal = MODELS["softmax"](1e-4, len(X))
    assert_optimal(model.fit(X, ys[target]), goal, X, ys[target])
    assert verdicts == [kind != "outlier"]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["l1 hinge", "quantile"])
def test_kinked_losses_find_their_columns_among_many(name, storage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 900)) * (rng.random((60, 900)) < 0.3)
    ys, weight = targets(rng, X), rng.integers(0, 4, 60) * 1.0
    for strength in 1.0, 0.02:
        model, target, goal = MODELS[name](strength, weight.sum())
        model.fit(storage(X), ys[target], weight)
        assert_optimal(model, goal, X, ys[target], weight)
    assert 10 < np.count_nonzero(model.coef_) <= 60
