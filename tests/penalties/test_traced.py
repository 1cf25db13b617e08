"""The structured penalties inside JAX, in its default 32-bit mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import losses, penalties
from tests.penalties.test_estimators import KINDS, make, structured

X, Y = (a.astype("float32") for a in make(targets=(2,)))
PROBE = np.cos(np.arange(12.0))
TARGETS = {
    losses.Squared(): Y[:, 0],
    losses.Logistic(): 1.0 * (Y[:, 0] + 3 * np.cos(np.arange(60.0) ** 2) > 0),
    losses.Quantile(0.3): Y[:, 0],
}


@pytest.fixture(autouse=True)
def _in_32_bits():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize("penalty", structured(12), ids=KINDS)
@pytest.mark.parametrize("step", [0.5, 4.0])
def test_the_proximal_map_minimises(penalty, step):
    rng = np.random.default_rng(0)
    w = rng.normal(size=(12, 2))
    best = penalty.prox(w, step)
    moves = rng.normal(size=(300, 12, 2)) * (rng.random((300, 12, 2)) < 0.1)
    costs = [((v - w) ** 2).sum() / 2 + step * penalty(v) for v in best + moves / 2]
    assert ((best - w) ** 2).sum() / 2 + step * penalty(best) <= min(costs) + 1e-12


def test_a_group_at_zero_has_a_finite_gradient():
    w = jnp.array([0.0, 0.0, 3.0, 4.0])
    slope = jax.grad(penalties.Group(1.0, [7, 7, -1, -1]))(w)
    assert_allclose(slope, 2**0.5 * np.array([0, 0, 0.6, 0.8]), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("loss", TARGETS, ids=str)
@pytest.mark.parametrize("penalty", structured(12), ids=KINDS)
def test_a_path_and_its_derivative_match_the_estimator(penalty, loss):
    y, alphas = TARGETS[loss], np.array([0.3, 0.6])
    if isinstance(penalty, penalties.MCP | penalties.SCAD):
        penalty = penalty.replace(gamma=20.0)

    def traced(alphas):
        fits = jl.path(X, y, alphas, loss=loss, penalty=penalty)
        return (fits.coef @ PROBE).sum(), fits

    def stepped(alphas):
        model = jl.GeneralRegressor(loss, penalty, tol=1e-6)
        return jl.sweep(model, X, y, alpha=alphas).coef_

    slope, fits = jax.jit(jax.grad(traced, has_aux=True))(alphas)
    assert fits.converged.all()
    assert_allclose(fits.coef, stepped(alphas), atol=1e-4)
    change = (stepped(alphas + 1e-5) - stepped(alphas - 1e-5)) @ PROBE / 2e-5
    assert_allclose(slope, change, rtol=1e-2, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.MultiTaskElasticNet(standardize=True), Y),
        (jl.GroupLasso(groups=list("aabbccddeeff")), Y[:, 0]),
        (
            jl.GeneralClassifier(penalty=penalties.Group(0.1)),
            Y.argmax(1) + (Y[:, 0] > 1),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_estimators_under_vmap_and_grad(model, y):
    def size(alpha):
        coef = model._copy(alpha=alpha).fit(X, y).coef_
        return (coef**2).sum()

    alphas = np.array([0.2, 0.4])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(size)))(alphas)
    assert_allclose(values, [size(alpha) for alpha in alphas], rtol=1e-4)
    changes = [(size(alpha + 1e-4) - size(alpha - 1e-4)) / 2e-4 for alpha in alphas]
    assert_allclose(slopes, changes, rtol=1e-3)
