"""The structured penalties through the estimators, against independent truth."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from jaxlin import losses, penalties
from tests.penalties import awkward

KINDS = "group", "quadratic", "mcp", "scad"


def make(n=60, p=12, targets=()):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + rng.normal(size=p)
    z = X[:, :4] @ rng.normal(size=(4, *targets))
    return X, z - z.mean(axis=0) + 0.5 * rng.normal(size=z.shape)


def structured(p):
    steps = np.diff(np.eye(p), axis=0)
    return [
        penalties.Group(0.2, np.arange(p) // 3),
        penalties.Quadratic(0.2, steps.T @ steps),
        penalties.MCP(0.2),
        penalties.SCAD(0.2),
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 48), marks=pytest.mark.slow)], ids=str
)
def test_nothing_is_left_to_gain_on_awkward_data(kind, seeds):
    for case in (awkward.draw(seed, kind) for seed in seeds):
        model = case.fit()
        with np.errstate(all="ignore"):
            gain = awkward.possible_gain(case, model.coef_, model.intercept_)
        assert model.converged_ and gain < 1e-7, case.name


def test_the_challenger_sees_a_poor_fit():
    case = awkward.draw(0, "group")
    model = case.fit()
    assert awkward.possible_gain(case, 0.98 * model.coef_, model.intercept_) > 1e-6


@pytest.mark.parametrize("name", ["MultiTaskLasso", "MultiTaskElasticNet"])
@pytest.mark.parametrize("shape", [(60, 12), (30, 300)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_several_tasks_agree_with_scikit_learn(name, shape, form):
    X, Y = make(*shape, targets=(3,))
    ours = getattr(jl, name)(0.2).fit(form(X), Y)
    theirs = getattr(linear_model, name)(0.2, tol=1e-13, max_iter=10**5).fit(X, Y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)
    assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all()
    assert ours.eps_ / 1e-4 == pytest.approx(theirs.eps_ / 1e-13)


@pytest.mark.parametrize("loss", [losses.Squared(), losses.Logistic()], ids=str)
@pytest.mark.parametrize("size", [1, 4])
def test_every_fit_of_a_wide_path_is_optimal(loss, size):
    X, y = make(50, 400)
    y, alphas = 1.0 * (y > 0), np.geomspace(0.3, 0.005, 30)
    weight = np.arange(50) % 3
    penalty = (
        penalties.Group(groups=np.arange(400) // 4) if size > 1 else penalties.L1()
    )
    model = jl.GeneralRegressor(loss, penalty)
    fits = jl.sweep(model, X, y, sample_weight=weight, alpha=alphas)
    z = fits.coef_ @ X.T + fits.intercept_[:, None]
    miss = (y - (special.expit(z) if loss.of_labels else z)) * weight / weight.sum()
    pull = (miss @ X / alphas[:, None] / size**0.5).reshape(30, -1, size)
    groups = fits.coef_.reshape(pull.shape)
    norms = np.linalg.norm(groups, axis=2)
    used = norms > 0
    assert fits.converged_.all() and used[-1].sum() > 10
    assert_allclose(pull[used], groups[used] / norms[used, None], atol=1e-6)
    assert (
        np.linalg.norm(pull, axis=2).max() < 1 + 1e-6 and abs(miss.sum(1)).max() < 1e-8
    )


@pytest.mark.parametrize(
    "penalty", [penalties.MCP(0.4, 3), penalties.SCAD(0.4)], ids=str
)
def test_orthonormal_columns_give_the_threshold_rule(penalty):
    X = np.linalg.qr(make(40, 9)[0])[0] * 40**0.5
    plain = np.array([0.1, -0.3, 0.5, -0.7, 0.9, -1.1, 1.4, -2.0, 3.0])
    model = jl.GeneralRegressor(penalty=penalty, fit_intercept=False).fit(X, X @ plain)
    assert_allclose(model.coef_, penalty.prox(plain, 1.0), atol=1e-7)


def test_a_concave_fit_is_the_end_of_its_path():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 150)) + 0.7 * rng.normal(size=(60, 1))
    y = X[:, :6] @ [2, -2, 1.5, -1.5, 1, -1] + 0.3 * rng.normal(size=60)
    model = jl.GeneralRegressor(penalty=penalties.MCP(gamma=3), alpha=0.15)
    path = jl.sweep(model, X, y, alpha=np.geomspace(3, 0.15, 40))
    assert_allclose(model.fit(X, y).coef_, path.coef_[-1], atol=1e-6)
    assert np.flatnonzero(model.coef_).tolist() == list(range(6))


@pytest.mark.parametrize("penalty", structured(12), ids=KINDS)
def test_options_for_each_feature(penalty):
    X, y = make()
    X *= np.logspace(-3, 3, 12)
    model = jl.GeneralRegressor(losses.Huber(1.0), penalty, standardize=True).fit(X, y)
    plain = jl.GeneralRegressor(losses.Huber(1.0), penalty).fit(X / X.std(axis=0), y)
    assert_allclose(model.coef_ * X.std(axis=0), plain.coef_, atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))

    model.set_params(penalty_factor=[np.inf, *[1] * 10, 0]).fit(X, y)
    assert model.converged_ and model.coef_[0] == 0 and model.coef_[-1] != 0


def test_built_in_penalties_compile_nothing(caplog):
    X, Y = make(31, 9, (2,))
    with jax.log_compiles():
        for penalty in structured(9):
            jl.GeneralRegressor(losses.Huber(1.0), penalty).fit(X, Y)
            jl.GeneralClassifier(None, penalty, 0.5).fit(X, np.arange(31) % 3)
    assert "ompil" not in caplog.text


def test_plain_penalties_give_the_named_models():
    X, y = make()
    counts, labels = np.floor(np.exp(y / 3)), np.array(list("abc"))[np.arange(60) % 3]
    general = jl.GeneralRegressor(losses.Poisson(), penalties.L2(0.5), 0.2).fit(
        X, counts
    )
    named = jl.PoissonRegressor(alpha=0.1).fit(X, counts)
    assert_allclose(general.predict(X), named.predict(X), rtol=1e-7)
    general = jl.GeneralClassifier(penalty=penalties.Quadratic(1 / 60, np.eye(12)))
    chances = jl.LogisticRegression().fit(X, labels).predict_proba(X)
    assert_allclose(general.fit(X, labels).predict_proba(X), chances, atol=1e-6)
    grouped = jl.GroupLasso(0.1, groups=list("abcdefghijkl")).fit(X, y)
    assert_allclose(grouped.coef_, jl.Lasso(0.1).fit(X, y).coef_, atol=1e-7)


class OwnL1(penalties.Penalty):
    def __call__(self, w):
        return abs(w).sum()

    def prox(self, w, step):
        return jnp.sign(w) * jnp.maximum(abs(w) - step, 0)


def test_a_loss_and_a_penalty_of_your_own():
    X, y = make()
    X *= np.logspace(-2, 2, 12)
    with jax.enable_x64(False):
        own = jl.GeneralRegressor(
            lambda z, y: jnp.square(z - y) / 2, OwnL1(), 0.1, standardize=True
        ).fit(X, y)
    lasso = jl.Lasso(0.1, standardize=True).fit(X, y)
    assert own.converged_
    assert_allclose(own.coef_, lasso.coef_, rtol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (penalties.Group(1.0, [0, 1]), "for each of the 3 features"),
        (penalties.Group(1.0, [[0, 1], [2]]), "not lists of features"),
        (penalties.Group(1.0, [0.5, 1, 2]), "integer label"),
        (penalties.Group(-1.0), "not negative"),
        (penalties.Quadratic(1.0, np.eye(2)), "has shape"),
        (penalties.Quadratic(1.0, np.diag([1e9, 1, -1e-3])), "eigenvalue -0.001"),
        (penalties.Quadratic(1.0, 1 - np.eye(3)), "semi-definite"),
        (penalties.Quadratic(1.0, np.tri(3)), "symmetric"),
        (penalties.Quadratic(1.0, np.full((3, 3), np.nan)), "finite"),
        (penalties.MCP(1.0, 0.0), "above 0"),
        (penalties.SCAD(1.0, 2.0), "above 2"),
    ],
)
def test_a_bad_penalty_is_named_by_both_front_ends(penalty, message):
    X, y = make()
    with pytest.raises(ValueError, match=message):
        jl.solve(X[:, :3], y, penalty=penalty)
    with pytest.raises(ValueError, match=message):
        jl.GeneralRegressor(penalty=penalty).fit(X[:, :3], y)


def test_targets_that_do_not_suit_are_refused():
    X, y = make()
    with pytest.raises(ValueError, match="use Lasso"):
        jl.MultiTaskLasso().fit(X, y)
    with pytest.raises(ValueError, match="valid range"):
        jl.GeneralRegressor(losses.Poisson()).fit(X, y)
    with pytest.raises(ValueError, match="2 classes"):
        jl.GeneralClassifier(losses.Multinomial(3)).fit(X, y > 0)


@pytest.mark.parametrize("loss", [losses.Quantile(0.3), losses.Huber(1.0)], ids=str)
def test_a_repeated_target_only_scales_the_strength(loss):
    X, y = make(p=6)
    twice = jl.GeneralRegressor(loss, penalties.Group(0.1 * 2**0.5)).fit(X, np.c_[y, y])
    once = jl.GeneralRegressor(loss, penalties.L1(0.1)).fit(X, y)
    assert_allclose(twice.coef_, [once.coef_] * 2, atol=1e-4)


def test_bounds_alone_are_screened_on_wide_data():
    X, y = make(30, 400)
    X[:, 0], X[:, 1:] = 0, abs(X[:, 1:]) + np.arange(30)[:, None]
    model = jl.LinearRegression(positive=True).fit(X, -np.arange(30) + y)
    peer = linear_model.LinearRegression(positive=True).fit(X, -np.arange(30) + y)
    assert model.solver_ == "working-set" and model.coef_.min() == 0
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-7)


def test_an_escape_that_a_quadratic_form_does_not_feel_is_named():
    X, steps = make()[0][:, :3], np.diff(np.eye(3), axis=0)
    model = jl.GeneralClassifier(penalty=penalties.Quadratic(1.0, steps.T @ steps))
    with pytest.warns(ConvergenceWarning, match="no finite optimum.*x0, x1, x2"):
        model.fit(X, X.sum(axis=1) > np.median(X.sum(axis=1)))
    assert model.fit(X, X[:, 0] > np.median(X[:, 0])).converged_


@pytest.mark.parametrize(
    "loss", [losses.Squared(), losses.Poisson(), losses.Quantile()], ids=str
)
def test_smoothed_levels_do_not_drift_against_the_intercept(loss):
    levels, steps = np.arange(90) % 6, np.diff(np.eye(6), axis=0)
    y = np.random.default_rng(0).poisson(1 + levels)
    model = jl.GeneralRegressor(loss, penalties.Quadratic(0.1, steps.T @ steps))
    assert model.fit(np.eye(6)[levels], y).converged_ and abs(model.coef_).max() < 10
