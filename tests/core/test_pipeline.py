"""The pieces of a training pipeline, in JAX's default precision."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import jaxlin as jl
from jaxlin import losses, penalties, solvers

pytestmark = pytest.mark.usefixtures("float32")

rng = np.random.default_rng(0)
X = (rng.normal(size=(120, 12)) * rng.uniform(0.5, 3, 12) + 0.5).astype("f")
Y = (X[:, :3] @ rng.normal(size=(3, 3)) + rng.normal(size=(120, 3))).astype("f")
SOFT = special.softmax(Y / 3, axis=1) * (Y.min(axis=1, keepdims=True) < Y)
SOFT /= SOFT.sum(axis=1, keepdims=True)


def softmax_optimum(soft, alpha):
    def objective(theta):
        w = theta.reshape(-1, 3)
        log_p = special.log_softmax(X.astype(float) @ w[:-1] + w[-1], axis=1)
        slope = (np.exp(log_p) - soft) / len(X)
        gradient = np.r_[X.T @ slope + alpha * w[:-1], slope.sum(axis=0)[None]]
        value = -(soft * log_p).sum() / len(X) + alpha / 2 * (w[:-1] ** 2).sum()
        return value, gradient.ravel()

    soft = soft / soft.sum(axis=1, keepdims=True, dtype=float)
    end = optimize.minimize(objective, np.zeros(39), jac=True, options={"gtol": 1e-11})
    return end.x.reshape(-1, 3)[:-1], end.fun


def cross_entropy(z, y):
    return optax.softmax_cross_entropy(z, y / y.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    "loss", [losses.Multinomial(3), cross_entropy], ids=["own", "user"]
)
def test_soft_labels_and_their_gradient(loss):
    ridge = penalties.L2(0.05)

    def probe(share):
        fit = jl.solve(X, (1 - share) * SOFT + share / 3, loss=loss, penalty=ridge)
        return fit.coef[0, 0], fit

    slope, fit = jax.grad(probe, has_aux=True)(0.0)
    coef, least = softmax_optimum(SOFT, 0.05)
    assert fit.converged
    assert_allclose(fit.coef, coef, atol=2e-5)
    value = jl.objective(fit.coef, fit.intercept, X, SOFT, loss=loss, penalty=ridge)
    assert_allclose(value, least, 1e-5)
    ends = (
        softmax_optimum((1 - h) * SOFT.astype(float) + h / 3, 0.05)[0]
        for h in (1e-3, -1e-3)
    )
    assert_allclose(slope, np.subtract(*ends)[0, 0] / 2e-3, 2e-3)


def test_a_users_loss_over_outputs_with_labels():
    class Softmax(losses.Loss):
        n_outputs = 3

        def __call__(self, z, y):
            return optax.softmax_cross_entropy_with_integer_labels(z, y.astype(int))

    fit = jl.solve(X, Y.argmax(axis=1), loss=Softmax(), penalty=penalties.L1(0.02))
    model = jl.LogisticRegression(alpha=0.02 * len(X), l1_ratio=1).fit(
        X, Y.argmax(axis=1)
    )
    assert fit.converged
    assert_allclose(fit.coef, model.coef_.T, atol=1e-4)


def test_soft_labels_must_be_probabilities():
    model = {"loss": losses.Multinomial(3), "penalty": penalties.L2(0.05)}
    assert not jl.solve(X, 2 * SOFT, **model).converged
    with pytest.raises(ValueError, match="3 probabilities"):
        jl.solve(X, SOFT[:, :2], **model)


def test_labels_can_be_missing():
    known = rng.random(Y.shape) < 0.7

    def probe(X):
        y = np.where(known, Y, np.nan)
        fit = jl.solve(X, y, sample_weight=known, penalty=penalties.L2(0.1))
        return fit.coef.sum(), fit

    slope, fit = jax.grad(probe, has_aux=True)(X)
    assert fit.converged and np.isfinite(slope).all()
    for k, rows in enumerate(known.T):
        want = jl.Ridge(0.1 * rows.sum()).fit(X[rows], Y[rows, k])
        assert_allclose(fit.coef[:, k], want.coef_, atol=1e-5)
    with pytest.raises(ValueError, match="differ by output"):
        jl.solve(X, SOFT, loss=losses.Multinomial(3), sample_weight=known)


def trained(optimizer, steps, batch=None):
    def loss(params, rows):
        z = jnp.asarray(X)[rows] @ params["w"] + params["b"]
        return jnp.mean((z - jnp.asarray(Y)[rows, 0]) ** 2) / 2

    def step(carry, key):
        rows = slice(None) if batch is None else jax.random.choice(key, len(X), [batch])
        moves, state = optimizer.update(
            jax.grad(loss)(carry[0], rows), carry[1], carry[0]
        )
        return (optax.apply_updates(carry[0], moves), state), None

    params, keys = (
        {"w": jnp.ones(12), "b": jnp.zeros(())},
        jax.random.split(jax.random.key(0), steps),
    )
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return jax.lax.scan(step, (params, optimizer.init(params)), keys)[0][0]


OPTIMISERS = {
    "sgd": optax.sgd(0.05),
    "nesterov": optax.sgd(0.01, 0.8, nesterov=True),
    "adam": optax.adam(0.01),
    "adam, other decay": optax.adam(optax.cosine_decay_schedule(0.03, 1500), 0.5),
    "rmsprop": optax.rmsprop(optax.cosine_decay_schedule(0.01, 1500)),
    "adagrad": optax.adagrad(0.5),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_proximal_reaches_the_lasso_with_exact_zeros(name):
    want = jl.Lasso(0.3).fit(X, Y[:, 0])
    got = trained(
        jl.proximal(OPTIMISERS[name], {"w": penalties.L1(0.3), "b": None}), 2000
    )
    assert (want.coef_ == 0).sum() > 5
    assert_array_equal(got["w"] == 0, want.coef_ == 0)
    assert_allclose(
        np.append(got["w"], got["b"]), [*want.coef_, want.intercept_], atol=1e-3
    )


def test_proximal_with_batches():
    want = jl.Lasso(0.3).fit(X, Y[:, 0])
    adam = optax.adam(optax.cosine_decay_schedule(0.03, 4000))
    got = trained(jl.proximal(adam, {"w": penalties.L1(0.3), "b": None}), 4000, 32)
    assert_allclose(got["w"], want.coef_, atol=0.02)


def test_proximal_with_a_users_penalty():
    class Pairs(penalties.Penalty):
        def prox(self, w, step):
            norms = jnp.linalg.norm(w.reshape(-1, 2), axis=1).repeat(2)
            return w * jnp.maximum(1 - 0.5 * step / norms, 0)

    got = trained(jl.proximal(optax.adam(0.02), {"w": Pairs(), "b": None}), 4000)
    w = np.asarray(got["w"], float)
    pull = ((Y[:, 0] - X @ w - float(got["b"])) @ X / len(X)).reshape(-1, 2)
    norms = np.linalg.norm(w.reshape(-1, 2), axis=1)
    assert 0 < (used := norms > 0).sum() < 6
    assert_allclose(
        pull[used], 0.5 * (w.reshape(-1, 2)[used].T / norms[used]).T, atol=2e-3
    )
    assert np.linalg.norm(pull[~used], axis=1).max() < 0.5


def test_proximal_needs_a_penalty_and_the_parameters():
    with pytest.raises(ValueError, match="penalties.L1"):
        jl.proximal(optax.sgd(0.1), 0.1)
    optimizer = jl.proximal(optax.sgd(0.1), penalties.L1())
    with pytest.raises(ValueError, match="needs the parameters"):
        optimizer.update(jnp.ones(2), optimizer.init(jnp.ones(2)))


def test_short_warm_started_runs_of_adam_leave_zero():
    @jax.jit
    def step(fit, key):
        solver = solvers.SGD(optimizer=optax.adam(0.01), max_iter=1, seed=key)
        fit = jl.solve(X, Y[:, 0], penalty=penalties.L1(0.3), solver=solver, init=fit)
        return jl.Solution(fit.coef, fit.intercept, None, None, None)

    fit = jl.Solution(jnp.zeros(12), jnp.zeros(()), None, None, None)
    for key in jax.random.split(jax.random.key(1), 200):
        fit = step(fit, key)
    assert_allclose(fit.coef, jl.Lasso(0.3).fit(X, Y[:, 0]).coef_, atol=0.08)


def streamed(X, y, weight, **options):
    def add(running, chunk):
        return running.add(*chunk), None

    chunks = jax.tree.map(lambda a: a.reshape(24, 5, *a.shape[1:]), (X, y, weight))
    return jax.lax.scan(add, jl.Running.empty(X.shape[1], **options), chunks)[0]


def test_running_equals_one_fit_and_so_does_its_gradient():
    weight, far = rng.integers(0, 3, 120).astype("f"), X + np.float32(1000)
    weight[:5] = 0

    def probe(fit):
        return jnp.sin(fit.coef).sum(), fit

    def by_chunks(X, y):
        return probe(streamed(X, y, weight, n_outputs=3).solve(penalties.L2(0.1)))

    def at_once(X, y):
        return probe(jl.solve(X, y, sample_weight=weight, penalty=penalties.L2(0.1)))

    got, want = (
        jax.grad(f, (0, 1), has_aux=True)(far, Y) for f in (by_chunks, at_once)
    )
    assert got[1].converged
    assert_allclose(got[1].coef, want[1].coef, atol=1e-5)
    assert_allclose(got[1].predict(far), want[1].predict(far), atol=5e-3)
    for a, b in zip(got[0], want[0], strict=True):
        assert_allclose(a, b, atol=1e-4 * abs(b).max())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_running_finds_the_least_norm_for_dependent_columns(fit_intercept):
    levels = np.eye(4, dtype="f")[np.arange(120) % 4]
    A = np.c_[levels, X[:, :2], 2 * X[:, 0], np.full(120, 3, "f")]
    fit = streamed(A, Y[:, 0], np.ones(120, "f"), fit_intercept=fit_intercept).solve()
    want = jl.LinearRegression(fit_intercept=fit_intercept).fit(A, Y[:, 0])
    assert fit.converged
    assert_allclose(
        np.append(fit.coef, fit.intercept), [*want.coef_, want.intercept_], atol=1e-4
    )


def test_running_names_a_wrong_shape():
    with pytest.raises(ValueError, match="must have the shapes"):
        jl.Running.empty(12).add(X, Y)


def test_a_solution_is_a_well_behaved_pytree():
    fit = jl.Ridge().fit(X, Y).solution_
    assert_allclose(fit.predict(X.reshape(4, 30, 12)), fit.predict(X).reshape(4, 30, 3))
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(fit)]
    assert paths[:2] == [".coef", ".intercept"]
    fit = jax.tree.map(jnp.asarray, fit)
    stored = jax.export.export(jax.jit(lambda fit: fit.replace(coef=2 * fit.coef)))(fit)
    back = jax.export.deserialize(stored.serialize()).call(fit)
    assert isinstance(back, jl.Solution) and (back.coef == 2 * fit.coef).all()
