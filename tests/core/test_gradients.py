"""Derivatives of fits, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlin as jl
from jaxlin import losses, penalties, solvers
from tests.core.test_solve import LOSSES, make
from tests.slow import slow_but

X, YS = make("plain", 1)
X = X[:, :4] * [1, 10, 0.1, 1] + [0, 30, 0, 2]
PROBE = np.random.default_rng(0).normal(size=(5, 4)) * [1, 10, 0.1, 1] + [0, 30, 0, 2]


def score(fit):
    return jnp.sin(fit.predict(PROBE)).sum()


def assert_matches_differences(function, point, step=1e-6, rtol=2e-5, once=False):
    """Check the gradient along one random direction for each input.

    A function that traces its fits anyway is compiled only `once`.
    """
    both = jax.value_and_grad(function)
    if once:
        both = jax.jit(both)
    gradient, rng = both(point)[1], np.random.default_rng(0)
    for name, value in point.items():
        direction = jax.tree.map(lambda v: rng.normal(size=np.shape(v)), value)

        def moved(by, name=name, value=value, direction=direction):
            new = jax.tree.map(lambda v, d: v + by * d, value, direction)
            return (
                both({**point, name: new})[0]
                if once
                else function({**point, name: new})
            )

        parts = jax.tree.map(np.vdot, gradient[name], direction)
        want = float(moved(step) - moved(-step)) / (2 * step)
        assert sum(jax.tree.leaves(parts)) == pytest.approx(want, rel=rtol, abs=1e-6), (
            name
        )


def tight(loss):
    kinked = isinstance(loss, losses.PiecewiseLinear)
    return solvers.AugmentedLagrangian(1e-6) if kinked else None


@pytest.mark.parametrize("name", LOSSES)
@slow_but("squared", "multinomial", "quantile")
def test_gradient_in_every_input(name):
    loss, _, target = LOSSES[name]
    rng = np.random.default_rng(2)
    point = {
        "X": X,
        "sample_weight": rng.uniform(0.5, 2, len(X)),
        "offset": 0.5 * rng.normal(size=(len(X), 3) if target == "classes" else len(X)),
        "loss": jax.tree.map(np.float64, loss),
        "penalty": penalties.ElasticNet(
            np.full(4, 0.03), np.float64(0.6), upper=np.array([0.1, 9, 9, 9])
        ),
    }
    if target in ("real", "amounts"):
        point["y"] = YS[target]
    assert_matches_differences(
        lambda given: score(jl.solve(**{"y": YS[target], **given}, solver=tight(loss))),
        point,
    )


@pytest.mark.parametrize("name", ["squared", "logistic", "hinge"])
@slow_but("squared")
def test_gradient_in_float32(name):
    loss, _, target = LOSSES[name]
    slope = jax.grad(
        lambda a, X: score(jl.solve(X, YS[target], loss=loss, penalty=penalties.L2(a)))
    )
    want = slope(0.05, X)
    with jax.enable_x64(False):
        got = slope(0.05, X)
    assert got.dtype == np.float32 and got == pytest.approx(float(want), rel=5e-3)


@pytest.mark.parametrize("name", ["squared", "logistic", "quantile"])
@slow_but("logistic")
def test_second_derivatives(name):
    loss, _, target = LOSSES[name]

    def function(a):
        penalty = penalties.L2(a)
        return score(
            jl.solve(X, YS[target], loss=loss, penalty=penalty, solver=tight(loss))
        )

    slope = jax.grad(function)
    want = float(slope(0.05 + 1e-6) - slope(0.05 - 1e-6)) / 2e-6
    assert jax.jvp(slope, (0.05,), (1.0,))[1] == pytest.approx(want, rel=1e-4)


@pytest.mark.slow
def test_gradient_of_a_path_inside_scan_and_vmap():
    def function(point):
        def one(y):
            return score(jl.path(X, y, point["alphas"], penalty=penalties.L1()))

        def add(total, ys):
            return total + jax.vmap(one)(ys).sum(), None

        return jax.lax.scan(add, 0.0, point["ys"])[0]

    ys = YS["real"] + np.random.default_rng(3).normal(size=(2, 2, len(X)))
    assert_matches_differences(
        function, {"alphas": np.array([0.01, 0.3]), "ys": ys}, once=True
    )


@pytest.mark.parametrize("penalty", [penalties.L2, penalties.L1])
@slow_but("L1")
def test_gradient_of_a_wide_fit(penalty):
    wide, ys = make("very wide")

    def function(point):
        return jnp.sin(
            jl.solve(point["X"], ys["real"], penalty=penalty(point["a"])).coef
        ).sum()

    assert_matches_differences(function, {"X": wide, "a": 0.5}, rtol=1e-3)


def test_gradient_at_repeated_singular_values_and_duplicate_columns():
    def ridge(A):
        return jl.solve(
            A, jnp.arange(4.0), penalty=penalties.L2(0.25), fit_intercept=False
        ).coef.sum()

    np.testing.assert_allclose(
        jax.grad(ridge)(jnp.eye(4)),
        np.subtract.outer(np.arange(4.0), np.arange(4.0)) / 4,
        atol=1e-9,
    )

    def lasso(a, columns):
        fit = jl.solve(X[:, columns], YS["real"], penalty=penalties.L1(a))
        return (fit.predict(PROBE[:, columns]) ** 2).sum()

    slope = jax.grad(lasso)
    assert slope(0.01, [0, 1, 2, 3, 3, 0]) == pytest.approx(
        float(slope(0.01, [0, 1, 2, 3])), rel=1e-5
    )


def test_an_unconverged_fit_has_no_derivative():
    def function(a):
        solver = solvers.Newton(max_iter=1)
        return score(
            jl.solve(
                X,
                YS["binary"],
                loss=losses.Logistic(),
                penalty=penalties.L2(a),
                solver=solver,
            )
        )

    value, slope = jax.value_and_grad(function)(0.01)
    assert np.isfinite(value) and np.isnan(slope)


@pytest.mark.parametrize("A", [np.eye(5, 3), X[:7], X[:3]])
def test_gradient_of_lstsq(A):
    point = {"A": A, "b": YS["real"][: len(A)]}
    assert_matches_differences(
        lambda p: jnp.sin(jl.lstsq(p["A"], p["b"])[0]).sum(), point
    )


@pytest.mark.parametrize("A", [X[:7], X[:3]])
def test_derivatives_of_singular_values(A):
    def curvature(values):
        return jax.jit(jax.hessian(lambda A: jnp.log(values(A)).sum()))(A)

    found = curvature(lambda A: jl.lstsq(A, jnp.ones(len(A)))[3])
    np.testing.assert_allclose(found, curvature(jnp.linalg.svdvals), atol=1e-9)


class LogCosh(losses.Loss):
    scale: float

    def __call__(self, z, y):
        return self.scale * jnp.logaddexp((z - y) / self.scale, (y - z) / self.scale)


class GroupLasso(penalties.Penalty):
    """The sum of the norms of the rows of w, or of its pairs if it is a vector."""

    alpha: float

    def __call__(self, w):
        return self.alpha * jnp.linalg.norm(w.reshape(-1, 2), axis=1).sum()

    def prox(self, w, step):
        groups = w.reshape(-1, 2)
        norm = jnp.sqrt((groups**2).sum(axis=1, keepdims=True) + 1e-300)
        return (groups * jnp.maximum(1 - step * self.alpha / norm, 0)).reshape(w.shape)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (LogCosh(0.5), YS["real"]),
        (losses.Squared(), np.c_[YS["real"], YS["counts"]]),
        (losses.Quantile(0.5), YS["real"]),
    ],
)
@slow_but("loss2-y2")
def test_a_users_loss_and_penalty_get_solvers_paths_and_gradients(loss, y):
    def fit(point):
        fits = jl.path(X, y, jnp.ones(1), **point, solver=tight(loss))
        return jax.tree.map(lambda a: a[0], fits)

    point = {
        "loss": jax.tree.map(np.float64, loss),
        "penalty": GroupLasso(np.float64(0.05)),
    }
    best = fit(point)
    nudges = (
        1e-4
        * np.random.default_rng(4).normal(size=(200, *best.coef.shape))
        * np.random.default_rng(5).random((200, *best.coef.shape)) ** 8
    )
    centre = X.mean(axis=0)
    values = jax.vmap(
        lambda d: jl.objective(
            best.coef + d, best.intercept - centre @ d, X, y, **point
        )
    )(jnp.asarray([0 * nudges[0], *nudges]))
    assert best.converged and values[0] <= values.min() + 1e-12
    assert_matches_differences(lambda point: score(fit(point)), point, rtol=1e-3)


@pytest.mark.parametrize("gap", [1.0, 1e-5])
def test_ridge_gradient_is_accurate_at_any_conditioning(gap):
    A = np.c_[X, X[:, 0] + gap * np.random.default_rng(6).normal(size=len(X))]
    alpha, y = 1e-11, YS["real"]
    slope = jax.jacfwd(lambda a: jl.solve(A, y, penalty=penalties.L2(a)).coef)(alpha)
    u, s, vt = np.linalg.svd((A - A.mean(axis=0)) / len(A) ** 0.5, False)
    want = -((y - y.mean()) / len(A) ** 0.5 @ u * s / (s * s + alpha) ** 2) @ vt
    np.testing.assert_allclose(slope, want, atol=1e-4 * abs(want).max())
