"""The pure functions: right answers, under jit and vmap, in both precisions."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse

import jaxlin as jl
from jaxlin import losses, penalties, solvers
from tests import certificate
from tests.certificate import Objective
from tests.problems import KINDS, targets
from tests.slow import slow_but

LOSSES = {
    "squared": (losses.Squared(), 0, "real"),
    "huber": (losses.Huber(0.7), 0.7, "real"),
    "epsilon": (losses.EpsilonInsensitive(0.3), 0.3, "real"),
    "squared_epsilon": (losses.SquaredEpsilonInsensitive(0.3), 0.3, "real"),
    "quantile": (losses.Quantile(0.2), 0.2, "real"),
    "logistic": (losses.Logistic(), 0, "binary"),
    "hinge": (losses.Hinge(), 0, "binary"),
    "perceptron": (losses.Perceptron(), 0, "binary"),
    "squared_hinge": (losses.SquaredHinge(), 0, "binary"),
    "modified_huber": (losses.ModifiedHuber(), 0, "binary"),
    "multinomial": (losses.Multinomial(3), 0, "classes"),
    "poisson": (losses.Poisson(), 0, "counts"),
    "gamma": (losses.Gamma(), 0, "amounts"),
    "tweedie": (losses.Tweedie(1.4), 1.4, "counts"),
}


def make(kind="plain", seed=0):
    rng = np.random.default_rng(seed)
    X = KINDS[kind](rng)
    return X, targets(rng, X)


def assert_optimal(fit, goal, X, y, weight=None, limit=1e-5):
    args = goal, X, y, np.asarray(fit.coef), np.asarray(fit.intercept), weight
    assert fit.converged
    assert certificate.value(*args) < 1e-12 or certificate.violation(*args) < limit


@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_their_derivatives(name):
    loss, setting, target = LOSSES[name]
    y = make()[1][target]
    z = np.random.default_rng(1).normal(
        0, 2, (len(y), 3) if target == "classes" else len(y)
    )
    z = z + 10 * (target == "real")
    want = certificate.row_loss(name, setting, z, y)
    np.testing.assert_allclose(loss(z, y), want, atol=1e-11)
    np.testing.assert_allclose(jax.jit(lambda f: f(z, y))(loss), want, atol=1e-11)
    slope = certificate.row_slope(name, setting, z, y)
    np.testing.assert_allclose(loss.derivatives(z.T, y)[1].T, slope, atol=1e-11)
    np.testing.assert_allclose(
        jax.grad(lambda z: loss(z, y).sum())(z), slope, atol=1e-11
    )


def test_penalties_and_their_proximal_maps():
    w = np.array([-2.0, 0.3, 1.5])
    net = penalties.ElasticNet(np.array([1.0, 1.0, 2.0]), 0.5, lower=-1.0)
    assert penalties.L1(2.0)(w) == pytest.approx(7.6)
    assert penalties.L2(2.0)(w) == pytest.approx(6.34)
    assert net(w) == np.inf and net(abs(w)) == pytest.approx(3.7975 + 1.0)
    np.testing.assert_allclose(net.prox(w, 0.8), [-1, 0, 0.7 / 1.8])
    np.testing.assert_allclose(net.prox(np.c_[w, w], 0.8)[:, 1], net.prox(w, 0.8))
    with pytest.raises(AttributeError):
        net.alpha = 3


@pytest.mark.parametrize("name", LOSSES)
@slow_but("squared", "logistic", "poisson", "tweedie", "quantile")
def test_every_loss_with_every_penalty(name):
    """Elastic-net numbers that make it L1, L2 or none reuse one compiled program."""
    loss, setting, target = LOSSES[name]
    X, ys = make("mixed units")
    weight = np.random.default_rng(2).integers(0, 3, len(X)) * 1.0
    for alpha, ratio, upper in [
        (0.02, 1, np.inf),
        (0.02, 0, np.inf),
        (0.05, 0.5, 0.01),
    ]:
        penalty = penalties.ElasticNet(alpha, ratio, upper=upper)
        fit = jl.solve(X, ys[target], loss=loss, penalty=penalty, sample_weight=weight)
        goal = Objective(name, setting, alpha * ratio, alpha * (1 - ratio), upper=upper)
        assert_optimal(fit, goal, X, ys[target], weight)
    args = fit.coef, fit.intercept, X, ys[target]
    got = jl.objective(*args, loss=loss, penalty=penalty, sample_weight=weight)
    want = certificate.value(goal, X, ys[target], *map(np.asarray, args[:2]), weight)
    assert float(got) == pytest.approx(want, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("name", ["squared", "logistic", "multinomial", "hinge"])
@slow_but("multinomial")
def test_float32_with_an_l2_penalty(float32, name):
    loss, setting, target = LOSSES[name]
    X, ys = make("mixed units")
    fit = jl.solve(X, ys[target], loss=loss, penalty=penalties.L2(0.01))
    with jax.enable_x64(True):
        best = jl.solve(X, ys[target], loss=loss, penalty=penalties.L2(0.01))
    goal = Objective(name, setting, l2=0.01)
    got, want = (
        certificate.value(goal, X, ys[target], f.coef, f.intercept) for f in (fit, best)
    )
    assert fit.converged and fit.coef.dtype == np.float32
    assert got == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize(
    "kind", ["timestamps", "polynomial", "degenerate", "very wide"]
)
@pytest.mark.parametrize("solver", [None, solvers.SVD()])
@slow_but("None-timestamps", "None-polynomial", "None-very wide", "solver1-degenerate")
def test_least_squares_on_awkward_data(kind, solver):
    X, ys = make(kind)
    fit = jl.solve(
        X, ys["real"], penalty=penalties.L2(1e-3 * (kind == "very wide")), solver=solver
    )
    assert_optimal(
        fit, Objective("squared", l2=1e-3 * (kind == "very wide")), X, ys["real"]
    )


def test_wide_lasso_uses_a_working_set_of_fixed_size():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(40, 1600))
    y = X[:, :5] @ rng.normal(size=5) + 0.1 * rng.normal(size=40)
    for alpha, ratio in [(0.05, 1.0), (0.5, 0.1)]:  # the second overflows the set
        fit = jl.solve(X, y, penalty=penalties.ElasticNet(alpha, ratio))
        best = jl.ElasticNet(alpha, l1_ratio=ratio).fit(X, y)
        assert fit.converged
        np.testing.assert_allclose(fit.coef, best.coef_, atol=1e-5)


@pytest.mark.parametrize(
    ("storage", "name", "width"),
    [(jl.design.Sparse.of, "squared", 300), (BCOO.from_scipy_sparse, "logistic", 12)],
)
@slow_but("from_scipy_sparse-logistic-12")
def test_sparse_equals_dense_under_jit(storage, name, width):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(150, width)) * (rng.random((150, width)) < 0.2)
    loss, _, target = LOSSES[name]
    y = targets(rng, X)[target]
    X[:, 0] = 1.7e9 + rng.uniform(0, 10, 150)
    fit = jax.jit(lambda X: jl.solve(X, y, loss=loss, penalty=penalties.L1(0.02)))
    stored = storage(sparse.csr_array(X))
    assert_optimal(fit(stored), Objective(name, l1=0.02), X, y)
    np.testing.assert_allclose(
        fit(stored).predict(stored), fit(stored).predict(X), atol=1e-6
    )


def test_intercept_penalty_offset_and_several_targets():
    X, ys = make()
    Y, offset = np.c_[ys["real"], ys["counts"]], X[:, 0] ** 2
    fit = jl.solve(
        X, Y, penalty=penalties.L1(0.1), offset=offset, intercept_penalty=2.0
    )
    assert fit.predict(X).shape == Y.shape
    for k in range(2):
        one = fit.replace(coef=fit.coef[:, k], intercept=fit.intercept[k])
        assert_optimal(one, Objective("squared", l1=0.1, tied=2.0), X, Y[:, k] - offset)


@pytest.mark.parametrize(
    ("name", "ratio"), [("squared", 0), ("squared", 1), ("logistic", 1)]
)
def test_path_keeps_the_order_of_its_alphas(name, ratio):
    X, ys = make("correlated")
    loss, _, target = LOSSES[name]
    alphas, penalty = (
        np.array([0.01, 1.0, 1e-3, 0.1]),
        [penalties.L2, penalties.L1][ratio](0.5),
    )
    fits = jl.path(X, ys[target], alphas, penalty=penalty, loss=loss)
    assert fits.predict(X).shape == (4, len(X))
    for i, a in enumerate(alphas / 2):
        goal = Objective(name, l1=a * ratio, l2=a * (1 - ratio))
        assert_optimal(jax.tree.map(lambda v, i=i: v[i], fits), goal, X, ys[target])


@pytest.mark.parametrize(
    ("name", "l1"), [("squared", 0), ("squared", 1), ("logistic", 0), ("quantile", 0)]
)
@slow_but("squared-1")
def test_a_bad_member_of_a_batch_neither_spoils_nor_stalls_the_rest(name, l1):
    loss, setting, target = LOSSES[name]
    sets = [make(seed=seed) for seed in range(3)]
    X, y = np.stack([s[0] for s in sets]), np.stack([s[1][target] for s in sets])
    X[1, 5, 2] = np.nan
    penalty = penalties.L1(0.05) if l1 else penalties.L2(0.05)
    fits = jax.vmap(lambda X, y: jl.solve(X, y, loss=loss, penalty=penalty))(X, y)
    assert fits.converged.tolist() == [True, False, True] and fits.n_iter[1] <= 1
    goal = Objective(name, setting, 0.05 * l1, 0.05 * (1 - l1))
    assert_optimal(jax.tree.map(lambda v: v[2], fits), goal, X[2], y[2])


def test_bad_values_are_reported_not_raised():
    X, ys = make()
    separable, labels = (X[:, 0] > 0) * 1.0, ys["binary"]
    assert jl.solve(X, labels, loss=losses.Logistic()).converged
    assert not jl.solve(X, 2 * labels - 1, loss=losses.Logistic()).converged
    assert jl.solve(X, separable, loss=losses.Logistic()).optimality == np.inf


def test_new_numbers_do_not_recompile_and_init_saves_steps(compilations):
    X, ys = make()

    def fit(alpha, tol, max_iter, init):
        solver = solvers.Newton(tol, max_iter)
        return jl.solve(
            X,
            ys["binary"],
            loss=losses.Logistic(),
            penalty=penalties.L2(alpha),
            solver=solver,
            init=init,
        )

    zero = jl.Solution(
        jnp.zeros(6), jnp.zeros(()), jnp.array(True), jnp.zeros(()), jnp.int32(0)
    )
    first = fit(0.1, 1e-4, 100, zero)
    assert not fit(0.1, 1e-4, 2, zero).converged  # which compiles the full judge
    compilations.clear()
    assert not fit(0.01, 1e-6, 1, zero).converged
    assert int(fit(0.1, 1e-4, 100, first).n_iter) == 1 < int(first.n_iter)
    assert not compilations


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(7)}, "80 rows"),
        ({"X": np.zeros(80)}, "shape"),
        ({"sample_weight": np.ones(3)}, "sample_weight"),
        ({"offset": np.ones((80, 2))}, "offset"),
        ({"penalty": penalties.L1(np.ones(4))}, "6 features"),
        ({"penalty": "l1"}, "penalties.L1"),
        ({"loss": losses.Squared}, "losses.Squared"),
        ({"loss": losses.Hinge(), "solver": solvers.Newton()}, "smooth loss"),
        ({"penalty": penalties.L1(1.0), "solver": solvers.Cholesky()}, "L2 penalty"),
        (
            {"X": sparse.eye_array(80, 10**5), "solver": solvers.Newton(form="matrix")},
            "74.5 GiB",
        ),
    ],
)
def test_impossible_calls_raise(change, message):
    X, ys = make()
    with pytest.raises(ValueError, match=message):
        jl.solve(**{"X": X, "y": ys["binary"], **change})


@pytest.mark.parametrize("dtype", [float, np.int64])
def test_timestamps_are_refused_where_float32_would_destroy_them(float32, dtype):
    X = (1_700_000_000 + np.arange(50)[:, None]).astype(dtype)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jl.solve(X, np.arange(50))
    assert jl.solve(X - X[0], np.arange(50)).coef[0] == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("shape", [(20, 6), (6, 20)])
def test_lstsq_gives_the_least_norm_solution(shape):
    rng = np.random.default_rng(5)
    A = (rng.integers(-4, 5, (shape[0], 4)) @ rng.integers(-4, 5, (4, shape[1]))) * 1.0
    b = rng.normal(size=(shape[0], 2))
    x, residual, rank, singular = jl.lstsq(A, b)
    np.testing.assert_allclose(x, np.linalg.pinv(A, 1e-10) @ b, atol=1e-12)
    np.testing.assert_allclose(residual, ((A @ x - b) ** 2).sum(axis=0))
    np.testing.assert_allclose(singular, np.linalg.svd(A)[1], atol=1e-12)
    assert rank == 4


def test_lstsq_rank_does_not_depend_on_units():
    A = np.random.default_rng(6).normal(size=(20, 3)) * [1e-12, 1, 1e12]
    x, _, rank, _ = jl.lstsq(A, A @ [1e12, 2, 3e-12])
    assert rank == 3
    np.testing.assert_allclose(x, [1e12, 2, 3e-12], 1e-12)


def ridge_by_qr(X, y, alpha, weight):
    share = weight / weight.sum()
    mean, level, root = share @ X, share @ y, np.sqrt(share)
    A = np.r_[root[:, None] * (X - mean), np.sqrt(alpha) * np.eye(X.shape[1])]
    coef = np.linalg.lstsq(A, np.r_[root * (y - level), np.zeros(X.shape[1])])[0]
    return np.append(coef, level - mean @ coef)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_batch_in_chunks_with_awkward_members(weighted):
    rng = np.random.default_rng(7)
    X, y = rng.normal(size=(7, 12_000, 4)), rng.normal(size=(7, 12_000))  # 3, 3 and 1
    X[0, :, 1] += 1e6
    X[3, :, 2] = 0.1
    X[6, :, 0] = X[6, :, 1] + 1e-4 * X[6, :, 0]
    weight = rng.integers(0, 3, y.shape) * 1.0 if weighted else np.ones(y.shape)

    def fit(X, y, weight):
        weight = weight if weighted else None
        return jl.solve(X, y, penalty=penalties.L2(1e-12), sample_weight=weight)

    fits = jax.vmap(fit)(X, y, weight)
    want = [
        ridge_by_qr(*member[:2], 1e-12, member[2])
        for member in zip(X, y, weight, strict=True)
    ]
    assert fits.converged.all() and fits.coef[3, 2] == 0
    np.testing.assert_allclose(np.c_[fits.coef, fits.intercept], want, 1e-7, 1e-9)


def test_a_tall_x_is_read_in_blocks():
    rng, n = np.random.default_rng(8), 400_003
    X, y = rng.normal(size=(n, 3)) + [0, 1e6, 5], rng.normal(size=n) + 1e4
    fit = jl.solve(X, y, penalty=penalties.L2(0.1))
    want = ridge_by_qr(X, y, 0.1, np.ones(len(y)))
    np.testing.assert_allclose(np.append(fit.coef, fit.intercept), want, 1e-9)


@pytest.mark.parametrize("shape", [(3, 8, 4), (3, 4, 8)])
def test_batched_factorisations_go_one_at_a_time(shape):
    """Several batched LAPACK calls at once can deadlock XLA's threads."""
    rng = np.random.default_rng(9)
    A, b = rng.normal(size=shape), rng.normal(size=shape[:2])

    def both(A, b):
        fit = jl.solve(A, b, fit_intercept=False, solver=solvers.SVD())
        return fit.coef, *jl.lstsq(A, b)

    lowered = jax.jit(jax.vmap(both)).lower(A, b)
    assert set(re.findall(r'num_batch_dims = "(\d)"', lowered.as_text())) == {"0"}
    coef, x, _, _, singular = lowered.compile()(A, b)
    np.testing.assert_allclose(
        [coef, x], [(np.linalg.pinv(A) @ b[..., None])[..., 0]] * 2
    )
    np.testing.assert_allclose(singular, np.linalg.svdvals(A))


@pytest.mark.parametrize("crossed", [False, True], ids=["on a line", "crossed"])
def test_a_batch_of_ridges_on_one_x(crossed):
    rng = np.random.default_rng(10)
    X, y = rng.normal(size=(90, 40)) * np.geomspace(0.01, 100, 40), rng.normal(size=90)
    alphas = np.geomspace(1e-4, 10, 15)[:, None] * np.ones(40)
    alphas[:, :20] = alphas[::-1, :20] if crossed else 0
    fits = jax.vmap(lambda alpha: jl.solve(X, y, penalty=penalties.L2(alpha)))(alphas)
    want = [ridge_by_qr(X, y, alpha, np.ones(90)) for alpha in alphas]
    assert fits.converged.all()
    np.testing.assert_allclose(np.c_[fits.coef, fits.intercept], want, 1e-7, 1e-10)
