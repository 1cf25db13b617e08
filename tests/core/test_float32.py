"""JAX's default mode gets the fit, and the derivative, of float64 on the same numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlin as jl
from jaxlin import devices, losses, penalties
from tests import certificate
from tests.certificate import Objective
from tests.slow import slow_but

pytestmark = pytest.mark.usefixtures("float32")


def single(*arrays):
    return [np.asarray(a, "float32") for a in arrays]


def assert_as_good(fit, model, goal, X, y, rel=1e-5):
    X, y = X.astype(float), y.astype(float)
    own = np.asarray(fit.coef, float), np.asarray(fit.intercept, float)
    best = model.fit(X, y).coef_.T.reshape(own[0].shape), model.intercept_
    found, least = (certificate.value(goal, X, y, *each) for each in (own, best))
    assert fit.converged and fit.coef.dtype == np.float32
    assert found == pytest.approx(least, rel=rel)


def test_a_lasso_on_columns_with_common_spikes():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = np.maximum(rng.normal(size=(300, 6)) @ rng.normal(size=(6, 40)), 0)
        y = np.tanh(X[:, 0] - X[:, 1]) + 0.1 * rng.normal(size=300)
        X[::15, 2:6] += 3000
        X, y = single(X, y)
        fit = jl.solve(X, y, penalty=penalties.L1(0.01))
        assert_as_good(fit, jl.Lasso(0.01), Objective("squared", l1=0.01), X, y)


@pytest.mark.parametrize("n", [500, 60_000], ids=["copied", "read in place"])
@pytest.mark.parametrize("name", ["ridge", "logistic"])
@slow_but("ridge-read in place", "logistic-copied")
def test_start_and_end_times(name, n):
    rng = np.random.default_rng(1)
    start, length = rng.integers(0, 10**6, n), rng.integers(0, 90, n)
    y = length + rng.normal(0, 30, n) > 45
    X, y = single(np.c_[start, start + length, rng.normal(size=(n, 8))], y)
    loss, model = losses.Squared(), jl.Ridge()
    if name == "logistic":
        loss, model = losses.Logistic(), jl.LogisticRegression()
    fit = jl.solve(X, y, loss=loss, penalty=penalties.L2(1 / n))
    assert fit.converged
    assert_allclose(fit.coef[:2], model.fit(X, y).coef_.ravel()[:2], rtol=1e-3)


def test_a_tall_hinge_fit_merges_the_rows_far_from_a_kink():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(9000, 5))
    X, y = single(X, X @ rng.normal(size=5) + rng.normal(size=9000) > 0.3)
    penalty = penalties.L2(1 / 9000)
    fit = jl.solve(X, y, loss=losses.Hinge(), penalty=penalty, intercept_penalty=1.0)
    goal = Objective("hinge", l2=1 / 9000, tied=1)
    assert_as_good(fit, jl.LinearSVC(loss="hinge"), goal, X, y, 1e-6)


def test_an_optimum_on_the_edge_of_the_identity_link():
    rng = np.random.default_rng(3)
    X = rng.uniform(0, 1, (200, 2))
    X, y = single(X, rng.poisson(np.maximum(8 * X[:, 0] - 3, 0)))
    fit = jl.solve(X, y, loss=losses.Tweedie(1.0, "identity"))
    model = jl.TweedieRegressor(power=1, alpha=0, link="identity").fit(X, y)
    assert fit.predict(X).min() >= 0
    assert_allclose(fit.coef, model.coef_, atol=1e-3)


def test_the_gradient_through_a_wide_ridge_head():
    rng = np.random.default_rng(4)
    X, Y, probe = single(
        *(abs(rng.normal(size=s)) for s in [(20, 900), (20, 3), (900, 3)])
    )

    def by_hand(X):
        X = X - X.mean(axis=0, keepdims=True)
        dual = jnp.linalg.solve(X @ X.T + 20 * 1e-5 * jnp.eye(20), Y - Y.mean(0, float))
        return (X.T @ dual * probe.astype(float)).sum()

    found = jax.grad(
        lambda X: (jl.solve(X, Y, penalty=penalties.L2(1e-5)).coef * probe).sum()
    )(X)
    with jax.enable_x64(True):
        want = np.asarray(jax.grad(by_hand)(X.astype(float)))
    assert_allclose(found, want, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("width", [30, 300])
def test_the_gradient_through_an_svm_head(width):
    rng = np.random.default_rng(5)
    X, move, probe = single(
        *(rng.normal(size=s) for s in [(24, width), (24, width), width])
    )
    X, y = 10 * abs(X), np.arange(24) % 3 == 0
    settings = {
        "loss": losses.Hinge(),
        "penalty": penalties.L2(0.01),
        "intercept_penalty": 1.0,
    }
    found = jax.grad(lambda X: jl.solve(X, y, **settings).coef @ probe)(X)
    model = jl.LinearSVC(loss="hinge", C=1 / 0.24, tol=1e-10)
    above, below = (
        model.fit(X + h * move.astype(float), y).coef_[0] @ probe for h in (1e-4, -1e-4)
    )
    assert np.vdot(found, move) == pytest.approx((above - below) / 2e-4, rel=1e-3)


@pytest.mark.parametrize("shape", [(30, 8), (6, 120)], ids=["tall", "wide"])
@slow_but("wide")
def test_the_derivative_is_that_of_the_shortest_answer(shape):
    """X keeps its rank as its left factor and its right factor move."""
    rng = np.random.default_rng(6)
    sizes = (shape[0], 4), (4, shape[1])
    left, right, d_left, d_right = (1.0 * rng.integers(-3, 4, s) for s in sizes * 2)
    y, probe = rng.integers(-5, 5, shape[0]), rng.integers(-5, 5, shape[1])

    def truth(t):
        X = (left + t * d_left) @ (right + t * d_right)
        return probe @ np.linalg.pinv(X - X.mean(axis=0), 1e-9) @ y

    def probed(X):
        return jl.solve(X, y).coef @ jnp.asarray(probe, "float32")

    value, slope = jax.value_and_grad(probed)(*single(left @ right))
    assert value == pytest.approx(truth(0), rel=1e-5)
    want = (truth(1e-6) - truth(-1e-6)) / 2e-6
    assert np.vdot(slope, d_left @ right + left @ d_right) == pytest.approx(
        want, rel=1e-4
    )


@pytest.mark.slow
def test_a_wide_sparse_fit_is_the_shortest():
    X = sparse.random_array((15, 150), density=0.2, rng=np.random.default_rng(7))
    y = np.arange(15.0)
    fit = jl.solve(X, y, fit_intercept=False)
    assert fit.converged
    assert_allclose(fit.coef, np.linalg.pinv(X.toarray()) @ y, atol=1e-4)


@pytest.mark.slow
def test_the_derivative_in_a_target_of_zero():
    X, y = single(np.arange(12)[:, None] % 2, [0, 3, 40, 0, 7, 9, 20, 1, 0, 5, 2, 6])
    slope = jax.grad(lambda y: jl.solve(X, y, loss=losses.Tweedie(1.5)).intercept)(y)
    # The intercept is the log of the first group's mean.
    assert_allclose(slope, (1 - X[:, 0]) / y[::2].sum(), atol=1e-6)


@pytest.mark.parametrize("loss", [losses.Squared(), losses.Logistic()], ids=str)
@slow_but("Squared()")
def test_a_large_x_is_not_copied_to_float64(loss):
    def coef(X, y):
        return jl.solve(X, y, loss=loss, penalty=penalties.L2(0.1)).coef

    X, y = (jax.ShapeDtypeStruct(s, "float32") for s in [(200_000, 200), (200_000,)])
    memory = jax.jit(coef).lower(X, y).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.5 * memory.argument_size_in_bytes


def test_a_device_without_float64_says_what_it_cannot_resolve(monkeypatch):
    device = type("Device", (), {"platform": "tpu"})
    monkeypatch.setattr(devices, "default_device", device)
    rng = np.random.default_rng(8)
    X = rng.normal(size=(101, 3))
    X, y = single(X, X[:, 0] + rng.normal(size=101) > 0)

    def fit(X, alpha=0.01):
        return jl.solve(X, y, loss=losses.Logistic(), penalty=penalties.L2(alpha))

    slope = jax.jit(jax.grad(lambda alpha: fit(X, alpha).coef[0]))
    assert "xf64" not in slope.lower(0.01).as_text()
    model = jl.LogisticRegression(alpha=1.01)
    assert_as_good(fit(X), model, Objective("logistic", l2=0.01), X, y)
    above = jl.LogisticRegression(alpha=1.01 * 1.001).fit(X, y).coef_[0, 0]
    assert slope(0.01) == pytest.approx((above - model.coef_[0, 0]) / 1e-5, rel=1e-2)
    assert not fit(X + 1e5 * X[:, 2:]).converged


def test_the_gradient_of_a_fit_whose_residuals_are_below_rounding():
    rng = np.random.default_rng(9)
    X, y, probe = single(*(rng.normal(size=s) for s in [(10, 30), 10, 30]))
    X, ridge = X * np.float32(1e8), penalties.L2(0.01)

    def probed(X):
        return jl.solve(X, y, penalty=ridge, fit_intercept=False).coef @ probe

    def by_rows(X):
        dual = jnp.linalg.solve(X @ X.T + 0.1 * jnp.eye(10), y.astype(float))
        return dual @ X @ probe.astype(float)

    found = jax.grad(probed)(X)
    with jax.enable_x64(True):
        want = np.asarray(jax.grad(by_rows)(X.astype(float)))
    assert_allclose(found, want, atol=1e-4 * abs(want).max())


def test_a_row_without_weight_may_lie_outside_the_loss_s_domain():
    X, y, weight = single([[0], [0], [1], [1], [900]], [1, 3, 5, 7, 2], [1, 1, 1, 1, 0])

    def intercept(y):
        return jl.solve(X, y, loss=losses.Poisson(), sample_weight=weight).intercept

    assert_allclose(jax.grad(intercept)(y), [0.25, 0.25, 0, 0, 0], atol=1e-6)


@pytest.mark.slow
def test_rows_on_the_edge_of_the_identity_link_stay_there_in_a_derivative():
    rng = np.random.default_rng(3)
    X, move = rng.uniform(0, 1, (200, 2)), rng.normal(size=(200, 2))
    X, y = single(X, rng.poisson(np.maximum(8 * X[:, 0] - 3, 0)))
    model = {"loss": losses.Tweedie(1.0, "identity"), "penalty": penalties.L2(0.01)}
    found = jax.grad(lambda X: jl.solve(X, y, **model).coef[0])(X)
    peer = jl.TweedieRegressor(power=1, alpha=0.01, link="identity", tol=1e-5)
    above, below = (peer.fit(X + h * move, y).coef_[0] for h in (1e-4, -1e-4))
    assert np.vdot(found, move) == pytest.approx((above - below) / 2e-4, rel=1e-3)


@pytest.mark.slow
def test_light_rows_hold_their_kinks_in_a_derivative():
    rng = np.random.default_rng(10)
    X, y, move = single(*(rng.normal(size=s) for s in [(40, 20), 40, 40]))
    (weight,) = single(10 ** rng.uniform(-6, 0, 40))
    model = {
        "loss": losses.Quantile(),
        "penalty": penalties.L2(1e-5),
        "sample_weight": weight,
    }
    found = jax.grad(lambda y: jl.solve(X, y, **model).coef[0])(y)
    peer = jl.QuantileRegressor(alpha=1e-5, l1_ratio=0, tol=1e-7)
    above, below = (
        peer.fit(X, y + h * move.astype(float), weight).coef_[0] for h in (1e-4, -1e-4)
    )
    assert found @ move == pytest.approx((above - below) / 2e-4, rel=1e-3)


def test_a_users_loss_may_be_negative():
    rng = np.random.default_rng(11)
    start, length = rng.integers(0, 10**6, 300), rng.integers(0, 90, 300)
    X, y = single(np.c_[start, start + length], rng.poisson(np.exp(2 + length / 50)))

    def likelihood(z, y):
        return jnp.exp(z) - y * z

    fit = jl.solve(X, y, loss=likelihood, penalty=penalties.L2(0.01))
    assert fit.converged
    assert_allclose(fit.coef, jl.PoissonRegressor(alpha=0.01).fit(X, y).coef_, 1e-3)
    solver = jl.solvers.Newton(max_iter=1)
    assert not jl.solve(X[:, :1] / 1e5, y**2, loss=likelihood, solver=solver).converged
