"""The negative binomial loss and its estimator, against statsmodels and SciPy."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import jaxlin as jl
from jaxlin import losses, penalties

Model = jl.NegativeBinomialRegressor


def counts(dispersion=0.5, level=1.0, n=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    mean = np.exp(level + X @ [0.6, -0.3, 0])
    return X, rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * mean))


def log_likelihood(z, y, dispersion):
    return stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * np.exp(z)))


@pytest.mark.parametrize("dispersion", [1e-4, 0.1, 0.16, 3.0])
def test_the_loss_and_its_derivatives(dispersion):
    z, y = (
        a.ravel() for a in np.meshgrid([-9, -1, 0.7, 3, 12.0], [0, 1, 2, 20, 5000.0])
    )
    loss, h = losses.NegativeBinomial(dispersion), 1e-5
    full = log_likelihood(z, y, dispersion)
    assert_allclose(loss.log_likelihood(z, y), full, rtol=1e-7, atol=1e-9)
    best = log_likelihood(np.log(y + 1e-300), y, dispersion)
    assert_allclose(loss(z, y), best - full, rtol=1e-7, atol=1e-9)
    ahead, behind = (np.array(loss.derivatives(z + step, y)) for step in (h, -h))
    assert_allclose(
        loss.derivatives(z, y)[1:], (ahead - behind)[:2] / 2 / h, 1e-5, 1e-6
    )
    ahead, behind = (
        losses.NegativeBinomial(dispersion * k).log_likelihood(z, y)
        for k in (1.001, 0.999)
    )
    score = np.subtract(*loss.dispersion_score(z, y))
    assert_allclose(score, (ahead - behind) / 0.002 / dispersion, 1e-5, 1e-7)


def test_its_limits():
    z, y = np.array([-3, 0, 2, 8.0]), np.array([0, 5, 7, 2.5])
    for dispersion in 0.0, 1e-15:
        found = losses.NegativeBinomial(dispersion).derivatives(z, y)
        assert_allclose(found, losses.Poisson().derivatives(z, y), rtol=1e-9)
    far = losses.NegativeBinomial(2.0)(np.array([1e4, -1e4]), np.array([3.0, 3.0]))
    assert_allclose(far, [1e4 / 2, 3e4], rtol=1e-3)


def test_a_given_dispersion_matches_statsmodels():
    (X, y), units = counts(), np.array([1e-4, 1e5, 1])
    weight, offset = np.arange(200) % 4, np.linspace(-1, 1, 200)
    family = sm.families.NegativeBinomial(alpha=0.7)
    peer = sm.GLM(y, sm.add_constant(X), family, offset, freq_weights=weight).fit(
        tol=1e-12
    )
    raw = X * units + [0, 1.7e9, 2000]
    for stored in raw, sparse.csr_array(raw):
        model = Model(alpha=0, dispersion=0.7).fit(stored, y, weight, offset)
        assert_allclose(model.coef_ * units, peer.params[1:], atol=1e-6)
        assert model.dispersion_ == 0.7
    peer = sm.GLM(y, sm.add_constant(X), family).fit()
    score = Model(alpha=0, dispersion=0.7).fit(X, y).score(X, y)
    assert score == pytest.approx(1 - peer.deviance / peer.null_deviance)


@pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning"
)
@pytest.mark.parametrize(
    ("dispersion", "level"), [(0.5, 1), (8, 0), (1, -1.5), (1e-3, 9)]
)
def test_a_fitted_dispersion_matches_statsmodels(dispersion, level):
    X, y = counts(dispersion, level)
    start = [level, 0.6, -0.3, 0, dispersion]
    peer = sm.NegativeBinomial(y, sm.add_constant(X)).fit(
        start, "bfgs", 500, gtol=1e-9, disp=0
    )
    model = Model(alpha=0).fit(X, y)
    found = [model.intercept_, *model.coef_, model.dispersion_]
    assert_allclose(found, peer.params, rtol=1e-4, atol=1e-6)


def test_a_fitted_dispersion_is_best_beside_a_penalty_and_weights():
    X, y = counts()
    weight, options = np.arange(200) % 3, {"alpha": 0.1, "l1_ratio": 1}

    def profile(dispersion):
        fit = Model(dispersion=dispersion, **options).fit(X, y, weight)
        rows = log_likelihood(np.log(fit.predict(X)), y, dispersion)
        return 0.1 * abs(fit.coef_).sum() - np.average(rows, weights=weight)

    best = optimize.minimize_scalar(profile, bounds=(0.01, 5)).x
    model = Model(**options).fit(X, y, weight)
    assert model.dispersion_ == pytest.approx(best, rel=1e-3)
    general = jl.GeneralRegressor(losses.NegativeBinomial(None), penalties.Group(0.1))
    assert general.fit(X, y, weight).dispersion_ == pytest.approx(
        model.dispersion_, rel=1e-4
    )


@pytest.mark.parametrize("kind", ["binomial", "exact", "constant"])
def test_without_overdispersion_it_is_poisson(kind):
    X, _ = counts()
    y = {
        "binomial": np.random.default_rng(1).binomial(10, 0.4 + 0.1 * np.tanh(X[:, 0])),
        "exact": np.exp(X[:, 0]),
        "constant": np.full(200, 7),
    }[kind]
    model, poisson = (kind(alpha=0).fit(X, y) for kind in (Model, jl.PoissonRegressor))
    assert model.dispersion_ == 0 and model.converged_
    assert_allclose(model.coef_, poisson.coef_, atol=1e-8)


def test_the_poisson_limit_is_no_trap():
    """A few large counts that fit exactly make it a local minimum."""
    y = np.r_[np.tile([0, 0, 0, 1, 9], 8), 1000, 1000]
    X = 1.0 * (y[:, None] > 100)
    mean = jl.PoissonRegressor(alpha=0).fit(X, y).predict(X)
    assert ((y - mean) ** 2 - y).sum() < 0
    model = Model(alpha=0).fit(X, y)
    found = log_likelihood(np.log(mean), y, model.dispersion_).sum()
    assert found > stats.poisson.logpmf(y, mean).sum() + 10


def test_no_finite_optimum():
    X, y = counts()
    with pytest.warns(ConvergenceWarning, match="no finite optimum.*x3"):
        model = Model(alpha=0).fit(np.c_[X, (y == 0) & (X[:, 2] > 0)], y)
    assert 0.2 < model.dispersion_ < 1
    with pytest.warns(ConvergenceWarning, match="no finite optimum.*intercept"):
        assert Model().fit(X, 0 * y).dispersion_ == 0


def test_sweeps_and_folds_fit_their_own_dispersions():
    X, y = counts()
    alphas = [0.01, 3.0]
    fits = jl.sweep(Model(), X, y, alpha=alphas)
    search = jl.SweepCV(Model(), {"alpha": alphas}, cv=KFold(2)).fit(X, y)
    for k, alpha in enumerate(alphas):
        alone = Model(alpha=alpha).fit(X, y)
        assert fits[k].dispersion_ == pytest.approx(alone.dispersion_, rel=1e-5)
        assert_allclose(search.scores_[:, k], cross_val_score(alone, X, y, cv=2), 1e-4)
    top = jl.alpha_max(Model(l1_ratio=1), X, y)
    fits = jl.sweep(Model(l1_ratio=1), X, y, alpha=[1.001 * top, 0.99 * top])
    assert list(fits.coef_.any(axis=1)) == [False, True]


def test_bad_input():
    X, y = counts()
    with pytest.raises(ValueError, match="y >= 0"):
        Model().fit(X, y - 1)
    for make in Model(dispersion=-1.0).fit, lambda *_: losses.NegativeBinomial(-1.0):
        with pytest.raises(ValueError, match="dispersion"):
            make(X, y)
    with pytest.raises(ValueError, match="needs a number for the dispersion"):
        jl.solve(X, y, loss=losses.NegativeBinomial(None))


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    check_estimator(Model())


@pytest.mark.slow
def test_solve_is_differentiable_in_the_dispersion(float32):
    X, y = counts()

    def first(dispersion):
        loss = losses.NegativeBinomial(dispersion)
        return jl.solve(X, y, loss=loss, penalty=penalties.L1(0.05)).coef[0]

    program = jax.jit(jax.value_and_grad(first))
    for at in 0.0, 0.5:
        now, then = (
            Model(alpha=0.05, l1_ratio=1, dispersion=a, tol=1e-9).fit(X, y).coef_[0]
            for a in (at, at + 1e-5)
        )
        assert_allclose(program(at), [now, (then - now) / 1e-5], rtol=1e-3)


@pytest.mark.slow
def test_a_fitted_dispersion_under_jit_vmap_and_grad(float32):
    X, y = counts()
    ys = np.stack([y, np.random.default_rng(1).binomial(10, 0.5, 200)])

    def summed(alpha, y):
        model = Model(alpha=alpha, tol=1e-6).fit(X, y)
        return model.dispersion_ + model.coef_[0] + model.score(X, y)

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = jax.jit(jax.vmap(jax.value_and_grad(summed), (None, 0)))(0.3, ys)
    for y, value, slope in zip(ys, *found, strict=True):
        assert value == pytest.approx(summed(0.3, y), abs=1e-4)
        expected = (summed(0.301, y) - summed(0.299, y)) / 0.002
        assert slope == pytest.approx(expected, rel=5e-3)
