"""Sharded data gives the single-device answer. Run by `test_devices.py`."""

import contextlib
import math
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxlin as jl
from jaxlin import losses, penalties
from tests.slow import slow_but

# One row of padding. A device's 503 rows outnumber any feature-sized sum here.
N, P, HEIGHT = 2011, 4, 503
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, P)) + 1
Y = X @ [1.0, -0.5, 0.0, 0.25] + RNG.normal(size=N)
WEIGHT = RNG.uniform(0.5, 2, N) * (RNG.random(N) > 0.1)
OFFSET = 0.1 * RNG.normal(size=N)
BINARY, THREE = 3 + 2 * (Y > 1), np.digitize(Y, [0, 1.5])

AUTO = jax.make_mesh((4,), ("rows",), axis_types=(AxisType.Auto,))
EXPLICIT = jax.make_mesh((4,), ("rows",), axis_types=(AxisType.Explicit,))
GRID = jax.make_mesh((2, 2), ("hosts", "chips"))
both_kinds = pytest.mark.parametrize("mesh", [AUTO, EXPLICIT], ids=["auto", "explicit"])

COLLECTIVE = re.compile(
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-\w+)"
    r"(?:-start)?\("
)


def programs():
    return jax.devices()[0].client.live_executables()


def crossing(executables):
    """The number of elements in each array that these programs send between devices."""
    return [
        math.prod(int(size) for size in shape.split(",") if size)
        for executable in executables
        for result in COLLECTIVE.findall(executable.hlo_modules()[0].to_string())
        for shape in re.findall(r"\[([\d,]*)\]", result)
    ]


@contextlib.contextmanager
def only_sums_cross(limit=HEIGHT):
    """Audits everything that is compiled meanwhile, eager operations included."""
    earlier = programs()
    yield
    new = [each for each in programs() if not any(each is old for old in earlier)]
    assert max(crossing(new), default=0) < limit


def test_the_audit_sees_a_gather():
    rows = jl.shard_rows(X, mesh=AUTO)
    with pytest.raises(AssertionError), only_sums_cross():
        rows.X[np.arange(0, N, 2)]


def test_padding():
    rows = jl.shard_rows(X[:5], np.array(list("abcde")), [1, -0.0, 1, 1, 2], 0.5)
    assert [shard.data.shape for shard in rows.X.addressable_shards] == [(2, P)] * 4
    assert_array_equal(rows.sample_weight, [1, 0, 1, 1, 2, 0, 0, 0])
    assert "".join(rows.y) == "abcdeeee"
    assert_array_equal(rows.unpad(rows.X), X[:5])
    assert jl.shard_rows(X[:1]).X.shape == (4, P)


@pytest.mark.parametrize(
    ("mesh", "y", "loss", "penalty"),
    [
        (AUTO, np.c_[Y, -Y], losses.Squared(), penalties.L1(0.1)),
        (GRID, np.exp(Y), losses.Gamma(), None),
        (EXPLICIT, THREE, losses.Multinomial(3), penalties.L2(0.1)),
        (AUTO, Y, losses.Quantile(0.3), penalties.L2(0.1)),
    ],
    ids=["lasso", "gamma", "multinomial", "quantile"],
)
@slow_but("lasso")
def test_solve(mesh, y, loss, penalty):
    rows = jl.shard_rows(X, y, WEIGHT, OFFSET, mesh=mesh)
    model = {"loss": loss, "penalty": penalty}
    whole = {"X": X, "y": y, "sample_weight": WEIGHT, "offset": OFFSET}
    with only_sums_cross():
        fit = jl.solve(**rows._asdict(), **model)
        value = jl.objective(fit.coef, fit.intercept, **rows._asdict(), **model)
        predicted = fit.predict(rows.X)
    expected = jl.solve(**whole, **model)
    assert fit.converged and not predicted.is_fully_replicated
    assert_allclose(rows.unpad(predicted), expected.predict(X), atol=1e-5)
    best = jl.objective(expected.coef, expected.intercept, **whole, **model)
    assert_allclose(value, best, rtol=1e-8)


@both_kinds
def test_an_offset_column_stays_with_its_rows(mesh):
    joined = np.insert(X, 2, OFFSET, axis=1)
    rows = jl.shard_rows(joined.astype(">f8"), Y, WEIGHT, mesh=mesh)
    with only_sums_cross():
        model = jl.Ridge(offset_column=2).fit(*rows)
        predicted = model.predict(rows.X)
    expected = jl.Ridge().fit(X, Y - OFFSET, WEIGHT).predict(X) + OFFSET
    assert_allclose(rows.unpad(predicted), expected, atol=1e-8)


def test_class_weights_against_the_rest():
    model = jl.LinearSVC(class_weight="balanced", tol=1e-9)
    found = clone(model).fit(*jl.shard_rows(X, THREE, WEIGHT, mesh=AUTO))
    assert_allclose(found.coef_, model.fit(X, THREE, WEIGHT).coef_, atol=1e-6)


def path_error(scale, X, y, weight):
    penalty = penalties.L2(scale)
    fits = jl.path(X, y, [1.0, 0.1], penalty=penalty, sample_weight=weight)
    return ((fits.predict(X) - y) ** 2 * weight).sum()


@both_kinds
@slow_but("explicit")
def test_path_and_its_gradient(mesh):
    rows, gradient = jl.shard_rows(X, Y, WEIGHT, mesh=mesh), jax.grad(path_error)
    with only_sums_cross(), jax.set_mesh(mesh):
        found = gradient(0.5, *rows[:3])
    assert_allclose(found, gradient(0.5, X, Y, WEIGHT), rtol=1e-8)


ESTIMATORS = [
    (jl.LinearRegression(), np.c_[Y, Y**2]),
    (jl.Ridge(normalize=True), Y),
    (jl.Ridge(solver="sparse_cg"), Y),
    (jl.Lasso(0.001, normalize=True), Y),
    (jl.ElasticNet(0.1, positive=True), Y),
    (jl.HuberRegressor(), Y),
    (jl.QuantileRegressor(alpha=0.01), Y),
    (jl.LinearSVR(), Y),
    (jl.PoissonRegressor(), np.floor(np.exp(Y / 2))),
    (jl.GammaRegressor(), np.exp(Y)),
    (jl.TweedieRegressor(power=1.5), np.exp(Y)),
    (jl.RidgeClassifier(class_weight="balanced"), THREE),
    (jl.LogisticRegression(l1_ratio=0.5), BINARY),
    (jl.LogisticRegression(), THREE),
    (jl.LogisticRegression(solver="newton-cg"), np.array(list("abc"))[THREE]),
    (jl.LogisticRegression(solver="lbfgs", tol=1e-7), BINARY),
    (jl.LinearSVC(), BINARY),
    (jl.LinearSVC(loss="hinge"), BINARY),
    (jl.RidgeCV(store_cv_results=True), Y),
    (jl.RidgeCV(cv=3), Y),
    (jl.LassoCV(alphas=5, cv=3, normalize=True), Y),
    (jl.ElasticNetCV(alphas=5, cv=3), Y),
    (jl.LogisticRegressionCV(Cs=2, cv=3, use_legacy_attributes=False), BINARY),
]
ATTRIBUTES = "coef_ intercept_ alpha_ scores_ mse_path_ cv_results_ scale_ outliers_"


def numbers(values):
    return np.asarray(values, float)


@both_kinds
@pytest.mark.parametrize(
    ("model", "y"), ESTIMATORS, ids=[str(m) for m, _ in ESTIMATORS]
)
def test_estimators(mesh, model, y):
    rows = jl.shard_rows(X, y, WEIGHT, OFFSET, mesh=mesh)
    with only_sums_cross(), jax.set_mesh(mesh):
        fitted = clone(model).fit(*rows)
        predicted, score = fitted.predict(rows.X, rows.offset), fitted.score(*rows)
    expected = clone(model).fit(X, y, WEIGHT, OFFSET)
    for name in set(ATTRIBUTES.split()) & set(vars(expected)):
        pair = (numbers(getattr(each, name)) for each in (fitted, expected))
        assert_allclose(*pair, atol=1e-5, err_msg=name)
    assert score == pytest.approx(expected.score(X, y, WEIGHT, OFFSET), abs=1e-6)
    if y.dtype.kind != "U":
        assert predicted.sharding.mesh == mesh and not predicted.is_fully_replicated
        assert_allclose(rows.unpad(predicted), expected.predict(X, OFFSET), atol=1e-4)


@pytest.mark.parametrize("kind", [jl.SGDRegressor, jl.SGDClassifier])
def test_sgd_leaves_the_padding_out(kind):
    model = kind(random_state=0)
    found = clone(model).fit(*jl.shard_rows(X, THREE, WEIGHT))
    assert_allclose(found.coef_, model.fit(X, THREE, WEIGHT).coef_, atol=1e-8)


@both_kinds
def test_lstsq(mesh):
    A = np.c_[X, X[:, 0]][:-3]
    rows = jl.shard_rows(A, Y[:-3], mesh=mesh)
    with only_sums_cross(HEIGHT - 1):
        x, _, rank, singular = jl.lstsq(rows.X, rows.y)
    expected = np.linalg.lstsq(A, Y[:-3])
    assert rank == P
    assert_allclose(x, expected[0])
    assert_allclose(singular, expected[3], atol=1e-10)


@both_kinds
@pytest.mark.slow
def test_the_svd_solver(mesh):
    rows = jl.shard_rows(X, Y, WEIGHT, mesh=mesh)
    with only_sums_cross():
        fit = jl.solve(**rows._asdict(), solver=jl.solvers.SVD())
    assert_allclose(fit.coef, jl.LinearRegression().fit(X, Y, WEIGHT).coef_)


@both_kinds
@pytest.mark.slow
def test_wide_ridge_and_its_gradient(mesh):
    rng = np.random.default_rng(1)
    wide = rng.normal(size=(40, 1600)) * 10 ** rng.uniform(-2, 2, 1600)
    rows = jl.shard_rows(wide, Y[:40], mesh=mesh)

    def size(alpha, X, y):
        coef = jl.solve(X, y, penalty=penalties.L2(alpha)).coef
        return coef @ coef, coef

    with only_sums_cross(2 * 1600), jax.set_mesh(mesh):
        slope, coef = jax.grad(size, has_aux=True)(1.0, rows.X, rows.y)
    expected = jl.Ridge(40.0).fit(wide, Y[:40]).coef_
    assert_allclose(coef, expected, atol=1e-5 * abs(expected).max())
    whole = jax.grad(size, has_aux=True)(1.0, wide, Y[:40])[0]
    assert_allclose(slope, whole, rtol=1e-3)


def test_sweep():
    rows, alphas = jl.shard_rows(X, Y, mesh=EXPLICIT), [1.0, 0.1, 0.01]
    with only_sums_cross():
        grid = jl.sweep(jl.Lasso(), **rows._asdict(), alpha=alphas)
        predicted, scores = grid.predict(rows.X), grid.score(*rows)
    expected = jl.sweep(jl.Lasso(), X, Y, alpha=alphas)
    assert isinstance(predicted, jax.Array)
    assert_allclose(np.asarray(predicted)[:, :N], expected.predict(X), atol=1e-8)
    assert_allclose(scores, expected.score(X, Y), atol=1e-8)


def test_ill_conditioned_columns_without_64_bit_mode(float32):
    times = X[:, 0] + 1.7e9
    powers = np.c_[np.vander(np.linspace(0, 1, N), 9)[:, :-1], times]
    rows = jl.shard_rows(powers, Y)
    with only_sums_cross():
        model = jl.LinearRegression().fit(*rows)
    assert_allclose(model.coef_, jl.LinearRegression().fit(powers, Y).coef_, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "y"),
    [(jl.LinearSVR(), Y), (jl.LogisticRegression(solver="newton-cg"), THREE)],
)
@slow_but("model1-y1")
def test_columns_that_nearly_cancel(model, y):
    start = 1.7e9 + 1e7 * X[:, 3]
    times = np.c_[start, start + X[:, 0]]
    with only_sums_cross():
        found = clone(model).fit(*jl.shard_rows(times, y)).coef_
    assert abs(found).max() > 0.5  # the effect of the duration
    assert_allclose(found, model.fit(times, y).coef_, atol=2e-3)


@both_kinds
@pytest.mark.slow
def test_solve_on_columns_that_nearly_cancel(mesh):
    times = 1e7 * X[:, 3:] + np.c_[0 * Y, X[:, 0]]
    rows, penalty = jl.shard_rows(times, Y > 1, mesh=mesh), penalties.L2(1 / N)
    model = {"loss": losses.Logistic()}
    with only_sums_cross():
        fit = jl.solve(**rows._asdict(), penalty=penalty, **model)
    expected = jl.LogisticRegression().fit(times, Y > 1).coef_[0]
    assert fit.converged
    assert_allclose(fit.coef, expected, rtol=1e-3)


def test_a_wide_lasso_compiles_few_sizes():
    wide = RNG.normal(size=(80, 700))
    y = wide[:, :30].sum(axis=1)
    rows, earlier = jl.shard_rows(wide, y), programs()
    for alpha in 1.0, 0.5, 0.2, 0.05, 0.02:
        fits = (jl.Lasso(alpha).fit(*data).coef_ for data in (rows, (wide, y)))
        assert_allclose(*fits, atol=1e-6)
    new = [each for each in programs() if not any(each is old for old in earlier)]
    modules = [each.hlo_modules()[0] for each in new]
    assert 1 <= sum(module.name == "jit_columns" for module in modules) <= 2
    assert not crossing(e for e in new if e.hlo_modules()[0].name == "jit_columns")


@pytest.mark.parametrize(("kind", "y"), [(jl.Ridge, Y), (jl.LogisticRegression, THREE)])
def test_float32_never_drops_to_tf32(kind, y):
    rows, earlier = jl.shard_rows(X.astype("float32"), y), programs()
    model = kind(dtype="float32").fit(*rows)
    assert model.predict(rows.X).shape == (N + 1,) and model.coef_.dtype == "float32"
    assert_allclose(model.coef_, kind().fit(X, y).coef_, atol=2e-3)
    new = [each for each in programs() if not any(each is old for old in earlier)]
    text = "".join(each.hlo_modules()[0].to_string() for each in new)
    products = re.findall(r"f32\S* dot\(.*", text)
    assert products and all("highest" in line for line in products)


@pytest.mark.parametrize(
    ("model", "y"),
    [(jl.RidgeCV(), Y), (jl.LogisticRegressionCV(Cs=2), BINARY)],
    ids=str,
)
def test_x_never_visits_the_host(monkeypatch, capfd, model, y):
    rows = jl.shard_rows(X, y)
    kind, fetched = type(rows.X), []
    value = kind._value
    # On the CPU, JAX's guard does not see copies to the host.
    spy = property(lambda array: fetched.append(array.size) or value.fget(array))
    monkeypatch.setattr(kind, "_value", spy)
    with jax.transfer_guard("log_explicit"):
        model.fit(*rows).predict(rows.X)
    log = capfd.readouterr().err
    assert fetched and max(fetched) < X.size
    assert "transfer" in log and not re.search(rf"({N + 1}|{HEIGHT}), ?{P}\b", log)


def test_rows_may_be_sharded_without_the_rest():
    rows, expected = jl.shard_rows(X[1:-2], Y[1:-2]), jl.Ridge().fit(X[1:-2], Y[1:-2])
    for data in (rows.X, Y[1:-2]), (X[1:-2], rows.y):
        assert_allclose(jl.Ridge().fit(*data).coef_, expected.coef_)
