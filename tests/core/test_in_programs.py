"""`solve` as a part of other JAX programs, in JAX's default mode."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from scipy import special

import jaxlin as jl
from jaxlin import losses, penalties

pytestmark = pytest.mark.usefixtures("float32")

RNG = np.random.default_rng(0)
X = RNG.integers(-8, 8, (30, 3)).astype("float32") * (RNG.random((30, 3)) < 0.7)
Y = (X @ [1, -2, 0] + RNG.normal(size=30)).astype("float32")


def ridge(X, y=Y, alpha=0.1):
    return jl.solve(X, y, penalty=penalties.L2(alpha)).coef


def by_hand(X, y=Y, alpha=0.1):
    with jax.numpy_rank_promotion("allow"):
        X = X - X.mean(axis=0)
    return jnp.linalg.solve(X.T @ X + 30 * alpha * jnp.eye(3), X.T @ y)


def slope_in_alpha(fit, transform=lambda f: f):
    return jax.grad(transform(lambda alpha: fit(X, Y, alpha).sum()))(0.1)


def test_checkpoint_and_the_leak_checker():
    with jax.checking_leaks():
        found = slope_in_alpha(ridge, jax.checkpoint)
    assert_allclose(found, slope_in_alpha(by_hand), 1e-4)


def test_shard_map_sums_the_gradient_of_a_shared_alpha():
    mesh = jax.make_mesh((1,), ("i",), (jax.sharding.AxisType.Auto,))
    layout = {"in_specs": (jax.P("i"), jax.P("i"), jax.P()), "out_specs": jax.P("i")}
    fit = jax.jit(jax.shard_map(ridge, mesh=mesh, **layout))
    assert_allclose(slope_in_alpha(fit), slope_in_alpha(by_hand), 1e-4)


def test_it_exports_for_cuda_and_runs_from_bytes():
    exported = jax.export.export(jax.jit(ridge), platforms=["cpu", "cuda"])(X, Y)
    assert "callback" not in exported.mlir_module()
    assert_allclose(exported.call(X, Y), by_hand(X), 1e-4)


@pytest.mark.parametrize("fault", ["no rows", "a missing target"])
def test_a_fit_that_is_masked_out_adds_nothing_to_a_gradient(fault):
    ys, weights = np.stack([Y, -Y]), np.ones((2, 30), "float32")
    if fault == "no rows":
        weights[1] = 0
    else:
        ys[1, 3] = np.nan

    def total(scale, alpha, masked):
        def fit(y, weight):
            return jl.solve(
                scale * X, y, penalty=penalties.L2(alpha), sample_weight=weight
            )

        fits = jax.vmap(fit)(ys, weights)
        return jnp.where(fits.converged | (not masked), fits.coef[:, 0], 0).sum()

    want = jax.grad(lambda s, a: by_hand(s * X, Y, a)[0], (0, 1))(1.0, 0.1)
    assert_allclose(jax.grad(total, (0, 1))(1.0, 0.1, True), want, 1e-3)
    assert np.isnan(jax.grad(total, (0, 1))(1.0, 0.1, False)).all()


def test_the_callers_buffers_may_be_refilled_at_once():
    tables = RNG.normal(size=(6, 3000, 8)).astype("float32")
    for skip in range(16):  # JAX reads only some alignments in place
        table = np.empty(24_016, "float32")[skip:][:24_000].reshape(3000, 8)
        y, found = np.empty(3000, "float32"), []
        for k, values in enumerate(tables):
            table[:], y[:] = values, k * values[:, 0]
            found.append(jl.solve(table, y).coef)
        assert_allclose(np.array(found)[:, 0], np.arange(6), atol=1e-4)


def test_bcoo_with_batch_axes_and_bfloat16():
    assert_allclose(ridge(X.astype(jnp.bfloat16)), by_hand(X), 1e-4)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        by_row, two = (BCOO.fromdense(A, n_batch=1) for A in (X, np.stack([X, 2 * X])))
    assert_allclose(ridge(by_row), by_hand(X), 1e-4)
    assert_allclose(jax.vmap(ridge)(two)[1], by_hand(2 * X), 1e-4)
    with pytest.raises(ValueError, match=r"shape \(2, 30, 3\)"):
        ridge(two)


def test_masked_entries_and_timestamps_are_refused():
    with pytest.raises(ValueError, match="masked"):
        ridge(np.ma.masked_equal(X, 0))
    times = 1.7e9 + np.arange(30.0)[:, None]
    with pytest.raises(ValueError, match="float32"):
        jl.Ridge().fit(times, Y).solution_.predict(times)


def test_softmax_gives_a_value_for_each_row_whatever_the_leading_axes():
    z, y = X.reshape(5, 6, 3), np.arange(30).reshape(5, 6) % 3
    want = special.logsumexp(z, -1) - np.take_along_axis(z, y[..., None], -1)[..., 0]
    loss = losses.Multinomial(3)
    for found in loss(z, y), jax.vmap(loss)(z, y), jax.vmap(jax.vmap(loss))(z, y):
        assert_allclose(found, want, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda z, y: jnp.mean((z - y) ** 2), r"has shape \(\)"),
        (lambda z, y: (z - z.mean() - y) ** 2, "depend on each other"),
        (lambda z, y: y * (jax.lax.cumlogsumexp(z) - z), "depend on each other"),
    ],
)
def test_a_loss_must_give_each_row_its_own_value(loss, message):
    with pytest.raises(ValueError, match="one value for each row.*" + message):
        jl.solve(X, Y, loss=loss)


def test_a_loss_must_not_close_over_a_tracer():
    with pytest.raises(ValueError, match="field of a losses.Loss"):
        jax.jit(lambda a: jl.solve(X, Y, loss=lambda z, y: a * (z - y) ** 2))(1.0)


def test_a_loss_may_hold_a_number_for_each_row():
    class Weighted(losses.Loss):
        weight: jax.Array

        def __call__(self, z, y):
            return self.weight * (z - y) ** 2

    A, weight = RNG.normal(size=(500, 2)), RNG.uniform(1, 9, 500)
    fit = jl.solve(A, A[:, 0] ** 2, loss=Weighted(weight))
    assert fit.converged
    assert_allclose(
        fit.coef, jl.LinearRegression().fit(A, A[:, 0] ** 2, weight).coef_, 1e-4
    )


def test_no_lapack_call_of_a_second_derivative_is_batched():
    """Several at once can deadlock XLA's threads."""
    curvature = jax.hessian(lambda A: jl.lstsq(A, Y[:5])[3].sum())
    program = jax.jit(jax.vmap(curvature)).lower(X.reshape(6, 5, 3)).as_text()
    assert set(re.findall(r'num_batch_dims = "(\d)"', program)) == {"0"}
