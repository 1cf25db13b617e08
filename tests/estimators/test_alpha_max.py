"""`alpha_max` is where the first coefficient moves, as fits on either side of it show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import jaxlin as jl
from jaxlin import losses, penalties

from .common import each, make_data, make_weights, target_for, tight

SPARSIFYING = [
    jl.Lasso(),
    jl.ElasticNet(l1_ratio=0.3),
    jl.LogisticRegression(l1_ratio=1),
    jl.LogisticRegression(C=3, l1_ratio=0.5, class_weight="balanced"),
    jl.LogisticRegression("l1", solver="liblinear", class_weight={0: 3, 1: 1, 2: 1}),
    jl.LinearSVC("l1"),
    jl.LinearSVC("l1", "hinge"),
    jl.QuantileRegressor(quantile=0.3),
    jl.PoissonRegressor(l1_ratio=1),
    jl.TweedieRegressor(power=1.5, l1_ratio=0.5),
    jl.QuantileRegressor(l1_ratio=0.5),
]
SELECTING = [
    jl.GroupLasso(groups=list("abba")),
    jl.MultiTaskElasticNet(),
    jl.CoxRegressor(l1_ratio=1),
    jl.NegativeBinomialRegressor(l1_ratio=0.5),
    jl.GeneralRegressor(losses.Huber(1.0), penalties.MCP(0.5, 30)),
    jl.GeneralRegressor(losses.Quantile(0.3), penalties.SCAD(2.0, 30)),
    jl.GeneralClassifier(penalty=penalties.Group()),
]
OPTIONS = {
    "plain": {},
    "no intercept": {"fit_intercept": False},
    "factors": {"penalty_factor": [np.inf, 2, 0, 0.5]},
    "standardized": {"standardize": True},
    "bounds": {"bounds": (None, [0, 1, 1, 1])},
}


def penalised_part(model, alpha, *data):
    by_c = getattr(model, "C", None) is not None
    model = tight(model, **{"C": 1 / alpha} if by_c else {"alpha": alpha}).fit(*data)
    factor = np.ones(4) if model.penalty_factor is None else model.penalty_factor
    part = (model.coef_ * np.greater(factor, 0)).ravel()
    return np.r_[part, model.intercept_] if model._penalises_intercept() else part


@pytest.mark.parametrize(
    "option",
    [
        pytest.param(
            name, marks=[pytest.mark.slow] * (name not in ("factors", "bounds"))
        )
        for name in OPTIONS
    ],
)
@each(SPARSIFYING)
def test_the_first_coefficient_moves_just_below_it(model, option):
    turn = list(OPTIONS).index(option)
    X, y = make_data(model, classes=2 + turn % 2)
    X = X * [1e3, 1, 1e-2, 30] + [0, 100, 0, 0] * np.array(turn % 2 == 0)
    data = [sparse.csr_array(X) if turn % 2 else X, y]
    if turn:
        data += make_weights() * (np.arange(60) > 2), 0.3 * np.cos(np.arange(60))
    model.set_params(**OPTIONS[option])
    top = jl.alpha_max(model, *data)
    assert not penalised_part(model, top * 1.0001, *data).any()
    assert penalised_part(model, top * 0.999, *data).any()
    assert not hasattr(model, "n_features_in_")


@each([*SPARSIFYING[:3], *SPARSIFYING[5:10]])
@pytest.mark.parametrize("shape", [(60, 4), (30, 300)])
def test_a_default_fit_at_it_is_empty(model, shape):
    X, y = make_data(model, *shape)
    top = jl.alpha_max(model, X, y)
    model.set_params(**{"C": 1 / top} if hasattr(model, "loss") else {"alpha": top})
    assert not model.fit(X, y).coef_.any()


class Rows(penalties.Penalty):
    """A user's own group penalty."""

    def __call__(self, w):
        return jnp.sqrt((w.reshape(2, -1) ** 2).sum(axis=1) + 1e-300).sum()

    def prox(self, w, step):
        rows = w.reshape(2, -1)
        norms = jnp.sqrt((rows**2).sum(axis=1, keepdims=True) + 1e-300)
        return (rows * jnp.maximum(1 - step / norms, 0)).reshape(w.shape)


@pytest.mark.parametrize(
    "option",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "factors"))
        for name in list(OPTIONS)[:4]
    ],
)
@each(SELECTING)
def test_other_losses_and_penalties(model, option):
    X, y = make_data(model, classes=3)
    data = X * [5, 1, 0.1, 30], target_for(model, y), make_weights()
    model.set_params(**OPTIONS[option])
    top = jl.alpha_max(model, *data)
    assert not penalised_part(model, top * 1.0001, *data).any()
    assert penalised_part(model, top * 0.999, *data).any()


@pytest.mark.slow
def test_a_users_penalty():
    X, y = make_data()
    model = jl.GeneralRegressor(penalty=Rows(), standardize=True)
    pull = ((X - X.mean(0)) / X.std(0)).T @ y / 60
    expected = np.linalg.norm(pull.reshape(2, 2), axis=1).max()
    assert_allclose(jl.alpha_max(model, X, y), expected)
    search = jl.SweepCV(model, n_alphas=3, cv=2).fit(X, y)
    assert_allclose(search.params_[0]["alpha"], expected)


@pytest.mark.parametrize("targets", [1, 3, 20])
def test_the_lassos_is_its_largest_covariance(targets):
    X, _ = make_data()
    Y = np.random.default_rng(1).normal(1e6, 1, (60, targets))
    expected = abs((X - X.mean(0)).T @ (Y - Y.mean(0))).max() / 60
    assert_allclose(jl.alpha_max(jl.Lasso(), X, Y), expected, 1e-8)
    with jax.enable_x64(False):
        assert_allclose(jl.alpha_max(jl.Lasso(), X.tolist(), Y), expected, 1e-8)


def test_ties_on_a_kink_equal_a_linear_program():
    X, y = make_data()
    y = y.round()
    r = np.sign(y - np.median(y)) / 2
    assert np.count_nonzero(r == 0) > 5
    rows = np.r_[np.c_[X.T, -np.ones(4)], np.c_[-X.T, -np.ones(4)]]
    limits = [(u, u) if u else (-0.5, 0.5) for u in r] + [(0, None)]
    least = optimize.linprog(
        np.eye(61)[-1], rows, np.zeros(8), [[1] * 60 + [0]], [0], limits
    )
    assert_allclose(jl.alpha_max(jl.QuantileRegressor(), X, y), least.fun / 60, 1e-5)


@each([jl.SGDRegressor(penalty="l1"), jl.SGDClassifier("log_loss", penalty="l1")])
def test_sgd_divides_its_loss_by_the_rows(model):
    (X, y), s = make_data(model), make_weights()
    expected = abs(X.T @ (s * (y - s @ y / s.sum()))).max() / 60
    assert_allclose(jl.alpha_max(model, X, y, s), expected, 1e-7)


def test_nothing_to_select():
    X, y = make_data()
    assert jl.alpha_max(jl.Lasso(penalty_factor=[0] * 4), X, y) == 0
    assert jl.alpha_max(jl.Lasso(), np.ones((60, 2)), y) == 0
    assert jl.alpha_max(jl.QuantileRegressor(), X, np.ones(60)) == 0


def test_refusals():
    X, y = make_data()
    for model, reason in (
        (jl.Ridge(), "L1 or a group"),
        (jl.PoissonRegressor(), "L1 or a group"),
        (jl.LinearRegression(), "no alpha or C"),
        (jl.Lasso(positive="yes"), "'positive' parameter"),
        ("lasso", "jaxlin estimator"),
    ):
        with pytest.raises(ValueError, match=reason):
            jl.alpha_max(model, X, y)
    with pytest.raises(ValueError, match="NaN"):
        jl.alpha_max(jl.Lasso(), np.where(X > 2, np.nan, X), y)
    with pytest.raises(ValueError, match="JAX transformation"):
        jax.eval_shape(lambda X: jl.alpha_max(jl.Lasso(), X, y), X)
