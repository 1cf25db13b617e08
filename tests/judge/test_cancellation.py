"""Columns that nearly cancel: the fit is right, or says that rounding decides."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl
from tests.certificate import Objective, value, violation
from tests.problems import MODELS

from .truth import each_storage, newton, quantile_program

UNPENALISED = {
    "squared": jl.LinearRegression(),
    "logistic": jl.LogisticRegression(penalty=None),
    "poisson": jl.PoissonRegressor(alpha=0),
    "gamma": jl.GammaRegressor(alpha=0),
    "quantile": jl.QuantileRegressor(alpha=0),
}
each_loss = pytest.mark.parametrize("loss", UNPENALISED)


def draw(rng, loss, z):
    if loss == "logistic":
        return 1.0 * (z + rng.logistic(size=len(z)) > 0)
    if loss == "poisson":
        return 1.0 * rng.poisson(np.exp(z))
    return rng.gamma(2, np.exp(z)) if loss == "gamma" else z + rng.normal(size=len(z))


def least(loss, X, y):
    best = quantile_program(X, y, 0.5)[0] if loss == "quantile" else newton(loss, X, y)
    return value(Objective(loss, 0.5), X, y, best[:-1], best[-1])


def reached(loss, model, X, y):
    return value(Objective(loss, 0.5), X, y, model.coef_.T, model.intercept_)


def terms(B, degree):
    orders, columns = range(1, degree + 1), range(B.shape[1])
    picks = (itertools.combinations_with_replacement(columns, k) for k in orders)
    return np.column_stack([B[:, c].prod(axis=1) for c in itertools.chain(*picks)])


def cars(loss):
    """A model year, and a number of doors whose cube depends on its lower powers."""
    rng = np.random.default_rng(41)
    B = 1.0 * np.c_[rng.integers(1985, 2021, 500), rng.integers(3, 6, 500)]
    standard = (B - B.mean(axis=0)) / B.std(axis=0)
    return (
        B,
        standard,
        draw(rng, loss, standard @ [0.5, 0.3] - 0.1 * standard[:, 0] ** 2),
    )


def fit_or_warn(model, *data):
    """A fit that may fall short, but then must warn."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(*data)
    assert model.converged_ == (not caught)


@each_storage
@each_loss
def test_cubic_terms_of_raw_columns(loss, storage):
    B, standard, y = cars(loss)
    X = terms(B, 3)
    model = UNPENALISED[loss].fit(storage(X), y)
    assert_allclose(
        reached(loss, model, X, y), least(loss, terms(standard, 3), y), 1e-6
    )


@each_storage
@each_loss
@pytest.mark.parametrize("degree", [4, 6])
def test_higher_raw_terms_do_no_worse_than_lower_ones(degree, loss, storage):
    B, standard, y = cars(loss)
    X, model = terms(B, degree), UNPENALISED[loss]
    fit_or_warn(model, storage(X), y)
    assert (
        model.converged_ or loss == "quantile"
    )  # a kink feels rounding at first order
    lower = least(loss, terms(standard, 4), y)
    assert reached(loss, model, X, y) <= lower * (1 + 1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_a_cancelling_pair_among_thousands_of_larger_columns(loss):
    rng, n, p = np.random.default_rng(42), 9000, 1700
    sales = sparse.random_array((n, p), density=0.012, random_state=rng).tocsr()
    opened, days = rng.integers(0, 5e6, n), rng.integers(0, 8, n)
    y = draw(rng, loss, 0.25 * days - 0.5)
    X = sparse.hstack([4e9 * sales, np.c_[opened, opened + days]]).tocsr()
    plain = sparse.hstack([sales, np.c_[opened / 5e6, days / 8]]).tocsr()
    # The same objective in tame units: the large columns are held, the pair is free.
    factor = np.r_[np.ones(p), 0, 0]
    model = {
        "squared": lambda f: jl.Ridge(1, penalty_factor=f),
        "logistic": lambda f: jl.LogisticRegression(penalty_factor=f),
        "poisson": lambda f: jl.PoissonRegressor(alpha=1 / n, penalty_factor=f),
    }[loss](4e9**2 * factor).fit(X, y)
    w = model.coef_.ravel()
    mean = model.predict_proba(X)[:, 1] if loss == "logistic" else model.predict(X)
    gradient = plain.T @ (mean - y) + np.r_[4e9 * w[:p], 0, 0]
    assert abs(gradient).max() < 1e-4 * np.sqrt(n)


def test_a_cancelling_pair_under_the_default_penalty():
    rng, n = np.random.default_rng(43), 14_000
    sales = sparse.random_array((n, 1600), density=0.015, random_state=rng).tocsr()
    opened, days = rng.integers(0, 2e7, n), rng.integers(0, 8, n)
    y = draw(rng, "logistic", 0.4 * days - 1.4)
    X = sparse.hstack([4e9 * sales, np.c_[opened, opened + days]]).tocsr()
    model = jl.LogisticRegression().fit(X, y)
    miss, w = model.predict_proba(X)[:, 1] - y, model.coef_[0]
    assert abs(miss @ days + w[-1] - w[-2]) < 1e-3 * np.linalg.norm(days)
    assert w[-1] > 0.35


@pytest.mark.parametrize("name", ["ridge", "logistic", "poisson", "tweedie", "svc"])
def test_wide_raw_terms_give_one_fit_in_either_storage(name):
    rng = np.random.default_rng(44)
    B = rng.random((40, 8)) * [1, 5, 30, 80, 2, 10, 60, 3] + [0, 0, 15, 1990] * 2
    X, (model, kind, goal) = terms(B, 3), MODELS[name](0.02, 40)
    loss = {"real": "squared", "binary": "logistic", "counts": "poisson"}[kind]
    y, values = draw(rng, loss, B[:, 0]), []
    for stored in X, sparse.csr_array(X):
        model.fit(stored, y)
        values.append(value(goal, X, y, model.coef_.T, model.intercept_))
        if name != "svc":  # its active rows are within rounding of their margins
            assert violation(goal, X, y, model.coef_.T, model.intercept_) < 1e-2
    assert_allclose(*values, 2e-6)


@each_storage
@pytest.mark.parametrize("name", ["svc", "l1 svc", "hinge", "svr", "squared svr"])
def test_svms_on_raw_amounts(name, storage):
    rng, n, p = np.random.default_rng(45), 220, 100
    X = rng.lognormal(9, 1.4, (n, 1)) * rng.lognormal(0, 0.4, (n, p))
    X = X.round(2) * (rng.random((n, p)) < np.linspace(0.1, 1.3, p))
    model, kind, goal = MODELS[name](1 / n, n)
    y = np.log1p(X[:, ::20]).sum(axis=1) + 4 * rng.normal(size=n)
    y = 1.0 * (y > np.median(y)) if kind == "binary" else y
    model.fit(storage(X), y)
    assert violation(goal, X, y, model.coef_.T, model.intercept_) < 1e-3


def twins(loss, size, gap):
    """Only the difference of two large columns matters."""
    rng = np.random.default_rng(46)
    common, own = rng.normal(size=(2, 300))
    return size * np.c_[common, common + gap * own], draw(rng, loss, own)


@each_storage
@each_loss
@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-10])
def test_a_slight_difference_of_columns_is_found(gap, loss, storage):
    X, y = twins(loss, 1e3, gap)
    model = UNPENALISED[loss].fit(storage(X), y)
    best = least(loss, np.c_[X[:, 0] / 1e3, np.diff(X) / 1e3 / gap], y)
    assert_allclose(reached(loss, model, X, y), best, 1e-6)


def test_the_warning_when_rounding_decides():
    """Bounds force huge coefficients on two columns that cancel exactly."""
    rng = np.random.default_rng(47)
    x = rng.normal(size=(100, 2))
    X, y = np.c_[x, -x[:, 1]], x.sum(axis=1) + rng.normal(size=100)
    model = jl.LinearRegression(bounds=([-np.inf, 1e14, 1e14], None))
    with pytest.warns(ConvergenceWarning, match="rounding decides"):
        assert not model.fit(X, y).converged_


@each_storage
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_float32_warns_if_it_cannot_hold_the_coefficients(loss, storage):
    X, y = twins(loss, 1.0, 1e-7)
    model = type(UNPENALISED[loss])(
        **UNPENALISED[loss].get_params() | {"dtype": "float32"}
    )
    with pytest.warns(UserWarning, match="rounding them to float32"):
        model.fit(storage(X), y)
    with warnings.catch_warnings(action="error"):
        assert model.fit(storage(twins(loss, 1.0, 0.1)[0]), y).converged_


@each_storage
@pytest.mark.parametrize("name", MODELS)
def test_a_fit_cut_short_is_no_worse_than_no_coefficients(name, storage):
    model, kind, goal = MODELS[name](1e-4, 500)
    loss = {"binary": "logistic", "counts": "poisson", "amounts": "gamma"}
    B, _, y = cars(loss.get(kind, "squared"))
    y = 1.0 * np.digitize(y, [-0.5, 0.5]) if kind == "classes" else y
    X, y, outputs = terms(B[:150], 5), y[:150], 3 if kind == "classes" else 1
    if "max_iter" in model.get_params():
        model.set_params(max_iter=2)
    fit_or_warn(model, storage(X), y)
    zero = value(goal, X, y, np.zeros((X.shape[1], outputs)), np.zeros(outputs))
    assert value(goal, X, y, model.coef_.T, model.intercept_) <= zero * (1 + 1e-9)
