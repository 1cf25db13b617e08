"""Cox's loss and its estimator, against statsmodels and against the definition."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import jaxlin as jl
from jaxlin import losses, penalties
from jaxlin.losses.cox import ranked

both_ties = pytest.mark.parametrize("ties", ["efron", "breslow"])


def survival(n=150, p=4, seed=0, tied=True):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    time = rng.exponential(np.exp(-X[:, :3] @ [1, -0.5, 0.3]))
    return X, np.c_[np.round(3 * time) if tied else time, rng.random(n) < 0.7]


def by_definition(z, y, weight, ties="efron"):
    """The mean negative log partial likelihood, and its gradient in z."""
    (time, event), value = y.T, 0.0
    dead = (event > 0) & (weight > 0)
    slope = -weight * dead
    for t in np.unique(time[dead]):
        dying = dead & (time == t)
        for gone in np.arange(dying.sum()) / dying.sum() * (ties == "efron"):
            held = weight * ((time >= t) - gone * dying)
            logs = z[held > 0] + np.log(held[held > 0])
            value += weight[dying].mean() * special.logsumexp(logs)
            slope[held > 0] += weight[dying].mean() * special.softmax(logs)
    return (value - (weight * dead) @ z) / weight.sum(), slope / weight.sum()


def assert_optimal(model, X, y, weight=None):
    weight = np.ones(len(y)) if weight is None else weight
    w, l1 = model.coef_, model.alpha * model.l1_ratio
    slope = by_definition(X @ w, y, weight, model.ties)[1] @ X + (model.alpha - l1) * w
    left = np.where(w == 0, np.maximum(abs(slope) - l1, 0), slope + l1 * np.sign(w))
    assert model.converged_ and abs(left).max() < 2e-5


@both_ties
@pytest.mark.parametrize("tied", [True, False])
def test_matches_statsmodels_on_raw_columns(ties, tied):
    X, y = survival(tied=tied)
    offset, units = np.linspace(-1, 1, len(y)), np.array([1, 1e5, 1e-4, 1])
    peer = sm.PHReg(y[:, 0] + 1, X, y[:, 1], ties=ties, offset=offset).fit()
    raw = X * units + [2000, 1.7e9, 0, 0]
    for stored in raw, sparse.csr_array(raw):
        model = jl.CoxRegressor(alpha=0, ties=ties).fit(stored, y, offset=offset)
        assert_allclose(model.coef_ * units, peer.params, atol=1e-7)
        assert model.intercept_ == 0 and model.converged_
    rows = losses.Cox(ties)(model.predict(raw, offset), y)
    assert rows.sum() == pytest.approx(-peer.llf) and not rows[y[:, 1] == 0].any()


@both_ties
def test_weights(ties):
    X, y = survival()
    weight = np.random.default_rng(1).integers(0, 4, len(y)) * 1.0
    model = jl.CoxRegressor(alpha=0.03, l1_ratio=0.7, ties=ties)
    assert_optimal(model.fit(X, y, weight), X, y, weight)
    kept, wild = weight > 0, np.where(weight[:, None] > 0, X, 1e6 * X)
    same = [(X[kept], y[kept], 1e-9 * weight[kept]), (wild, y, weight)]
    if ties == "breslow":
        same.append([np.repeat(a, weight.astype(int), axis=0) for a in (X, y)])
    for arguments in same:
        assert_allclose(clone(model).fit(*arguments).coef_, model.coef_, atol=1e-6)
    found = jl.objective(
        model.coef_, 0.0, X, y, loss=losses.Cox(ties), sample_weight=weight
    )
    assert found == pytest.approx(by_definition(X @ model.coef_, y, weight, ties)[0])


@pytest.mark.parametrize(
    ("n", "p", "ratio", "stored"),
    [
        (60, 400, 0, np.array),
        (60, 400, 1, np.array),
        (400, 700, 0.5, np.array),
        (200, 1600, 0, np.asfortranarray),
        (300, 500, 0, sparse.csr_array),
        (300, 500, 1, sparse.csc_array),
    ],
)
def test_wide_data(n, p, ratio, stored):
    X, y = survival(n, p)
    X = X + 1 if "sparse" not in stored.__module__ else X * (abs(X) > 1.7)
    model = jl.CoxRegressor(alpha=0.05, l1_ratio=ratio).fit(stored(X), y)
    assert_optimal(model, X, y)
    assert model.coef_.any() and model.intercept_ == 0


@pytest.mark.parametrize("tied", [True, False])
def test_a_faint_ridge_on_wide_data_converges(tied):
    X, y = survival(40, 60, tied=tied)
    model = jl.CoxRegressor(1e-3).fit(1e6 * X, y)
    perfect = 100 * (y[:, 1] / 2 - np.unique(y[:, 0], return_inverse=True)[1])
    found, best = (losses.Cox()(z, y).mean() for z in (model.predict(1e6 * X), perfect))
    assert model.converged_ and found == pytest.approx(best, abs=1e-9)


@both_ties
def test_the_slopes_of_several_fits(ties):
    X, y = survival()
    weight = np.arange(150) % 3 / 150
    found = losses.RiskSets(ties).on(ranked(y), weight).slopes(X.T, weight)
    assert_allclose(
        found, [by_definition(z, y, weight, ties)[1] for z in X.T], atol=1e-15
    )


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_a_path_to_a_crowded_face(ratio):
    X, y = survival(200, 500)
    model, alphas = jl.CoxRegressor(l1_ratio=ratio), np.geomspace(0.2, 0.01, 40) / ratio
    fits = jl.sweep(model, X, y, alpha=alphas)
    assert np.count_nonzero(fits.coef_[-1]) > 130 and fits.converged_.all()
    for fit in fits[::13]:
        assert_optimal(fit, X, y)


def test_tall_data(monkeypatch):
    monkeypatch.setattr("jaxlin.problem.contrasts._PIECE", 100_000)
    X, y = survival(30_000, 10)
    peer = sm.PHReg(y[:, 0] + 1, X, y[:, 1]).fit()
    model = jl.CoxRegressor(alpha=0, ties="breslow").fit(X + 100, y)
    assert_allclose(model.coef_, peer.params, atol=2e-5)


@pytest.mark.parametrize("far", [1e3, 1e9])
def test_a_far_row_neither_overflows_nor_hides_the_rest(far):
    X, y = survival(tied=False)
    first = np.where(y[:, 1], y[:, 0], np.inf).argmin()
    rest = jl.CoxRegressor(alpha=0).fit(*(np.delete(a, first, 0) for a in (X, y)))
    X[first, 0] = far
    model = jl.CoxRegressor(alpha=0).fit(X, y)
    assert_allclose(model.coef_, rest.coef_, atol=1e-4)


@pytest.mark.parametrize("rows", [150, 30_000])
def test_dependent_columns_get_the_shortest_coefficients(rows):
    X, y = survival(rows, 7)
    levels = np.eye(3)[np.arange(rows) % 7 % 3]
    model = jl.CoxRegressor(alpha=0).fit(np.c_[X, levels, np.ones(rows)], y)
    assert model.converged_ and model.coef_[7:10].any()
    assert_allclose([model.coef_[7:10].sum(), model.coef_[10]], 0, atol=1e-7)


@pytest.mark.parametrize("cause", ["dies first", "never dies", "orders all"])
def test_a_monotone_likelihood_is_named(cause):
    X, y = survival(tied=False)
    time, event = y.T
    column = {
        "dies first": time < np.quantile(time, 0.1),
        "never dies": (event == 0) & (X[:, 3] > 1),
        "orders all": -time,
    }[cause]
    frame = pd.DataFrame(X, columns=list("abcd")).assign(marker=1.0 * column)
    with pytest.warns(ConvergenceWarning, match="no finite optimum.*: marker\\."):
        model = jl.CoxRegressor(alpha=0).fit(frame, y)
    assert not model.converged_ and model.score(frame, y) > 0.7
    assert jl.CoxRegressor(alpha=1e-3).fit(frame, y).converged_


@pytest.mark.parametrize(
    "penalty",
    [
        penalties.Group(0.05, [0, 1, 1, 2]),
        penalties.MCP(0.05),
        penalties.Quadratic(1, np.eye(4) + 1),
    ],
    ids=lambda penalty: type(penalty).__name__,
)
def test_any_penalty(penalty):
    X, y = survival()
    model = jl.GeneralRegressor(losses.Cox(), penalty).fit(X + 50, y)
    slope = by_definition(X @ model.coef_, y, np.ones(len(y)))[1] @ X
    assert_allclose(penalty.prox(model.coef_ - slope, 1.0), model.coef_, atol=1e-5)
    assert model.intercept_ == 0 and 0.7 < model.score(X, y) < 1


def concordance(y, risk, weight):
    time, event = y.T
    later = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    pairs = later * np.outer(event * weight, weight)
    return (pairs * (1 + np.sign(risk[:, None] - risk))).sum() / 2 / pairs.sum()


@pytest.mark.parametrize("n", [2, 64, 65, 150])
def test_the_score_is_the_concordance(n):
    X, y = survival()
    model = jl.CoxRegressor().fit(X, y)
    X, y, weight = X[:n].round(), y[:n], np.arange(n) % 4 + 0.5
    y[0] = 0, 1
    y[1, 0] += 1
    for w in None, weight:
        expected = concordance(y, model.predict(X), np.ones(n) if w is None else w)
        assert model.score(X, y, w) == pytest.approx(expected)
    if n == 150:
        traced = jax.jit(model.score)(X, y, weight)
        assert traced == pytest.approx(expected)
    assert np.isnan(model.score(X, y * [1, 0]))


def test_sweeps_and_folds_equal_separate_fits():
    X, y = survival()
    model, alphas = jl.CoxRegressor(l1_ratio=1), [0.01, 0.1, 0.03]
    fits = jl.sweep(model, X, y, alpha=alphas)
    search = jl.SweepCV(model, {"alpha": alphas}, cv=KFold(3)).fit(X, y)
    for k, fit in enumerate(fits):
        assert_optimal(fit, X, y)
        assert fits.score(X, y)[k] == pytest.approx(fit.score(X, y))
        scores = cross_val_score(fit, X, y, cv=KFold(3))
        assert_allclose(search.scores_[:, k], scores, atol=1e-9)
    top = jl.alpha_max(model, X, y)
    fits = jl.sweep(model, X, y, alpha=[1.0001 * top, 0.999 * top])
    assert list(fits.coef_.any(axis=1)) == [False, True]


def test_any_form_of_y():
    X, y = survival()
    model = jl.CoxRegressor().fit(X, y)
    frame = pd.DataFrame({"time": y[:, 0], "event": y[:, 1] > 0})
    days = frame.assign(time=pd.to_timedelta(frame.time, "D"))
    for other in (
        frame,
        days,
        frame[["event", "time"]].to_records(index=False),
        y.tolist(),
        y.astype(int),
        np.asfortranarray(y),
        jnp.asarray(y),
    ):
        twin = clone(model).fit(X, other)
        assert_array_equal(twin.coef_, model.coef_)
        assert twin.score(X, other) == model.score(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), X @ model.coef_)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y - [1, 0], "must not be negative"),
        (lambda y: y * [1, 0], "no events"),
        (lambda y: y[:, ::-1], "1 for an event"),
        (lambda y: y[:, 0], "two columns"),
        (lambda y: np.c_[y, y], "two columns"),
        (lambda y: y * [np.nan, 1], "NaN"),
    ],
)
def test_bad_targets(spoil, message):
    X, y = survival()
    model = jl.CoxRegressor().fit(X, y)
    coef = model.coef_
    with pytest.raises(ValueError, match=message):
        model.fit(X, spoil(y))
    with pytest.raises(ValueError, match=message):
        jl.solve(X, spoil(y), loss=losses.Cox())
    assert model.coef_ is coef


def test_other_refusals():
    X, y = survival()
    with pytest.raises(ValueError, match="no events"):
        jl.CoxRegressor().fit(X, y, sample_weight=1 - y[:, 1])
    with pytest.raises(ValueError, match="'efron' or 'breslow'"):
        losses.Cox("exact")
    for solver in jl.solvers.SGD(), jl.solvers.SAGA():
        with pytest.raises(ValueError, match="couples the rows"):
            jl.solve(X, y, loss=losses.Cox(), solver=solver)


class Uncensored(jl.CoxRegressor):
    """scikit-learn's checks know only one column of y."""

    def _read_times(self, y, n_rows):
        time = jl.estimators.inputs.read_targets(self, y, n_rows, False, float)
        return super()._read_times(np.c_[time, np.ones(n_rows)], n_rows)


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    check_estimator(Uncensored(ties="breslow"))


def test_solve_in_float32_keeps_close_times_apart(float32):
    X, y = survival(tied=False)
    X, y = (X + 1000).astype("float32"), y + [1.7e9, 0]
    fit = jl.solve(X, y, loss=losses.Cox(), penalty=penalties.L2(0.01))
    assert fit.converged and fit.intercept == 0
    assert_allclose(fit.coef, jl.CoxRegressor(alpha=0.01).fit(X, y).coef_, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ties", "stored"), [("efron", np.array), ("breslow", sparse.csr_array)]
)
def test_a_path_and_its_derivatives(ties, stored, float32):
    X, y = survival()
    X, weight = X.astype("float32"), np.arange(len(y), dtype="float32") % 3
    given = np.float32([0.1, 0.01]), weight, np.float32(0.1) * X[:, 3]

    def traced(alphas, weight, offset, y):
        rows = {"sample_weight": weight, "offset": offset}
        fits = jl.path(
            stored(X), y, alphas, loss=losses.Cox(ties), penalty=penalties.L1(), **rows
        )
        return (fits.coef**2).sum()

    def stepped(alphas, weight, offset):
        model = jl.CoxRegressor(l1_ratio=1, ties=ties, tol=1e-9)
        fits = jl.sweep(model, X, y, alpha=alphas, sample_weight=weight, offset=offset)
        return (fits.coef_**2).sum()

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        program = jax.jit(jax.value_and_grad(traced, (0, 1, 2)))
        value, gradients = program(*given, y)
        spoilt = program(*given, y - [1, 0])
    assert value == pytest.approx(stepped(*given), rel=1e-5)
    assert np.isnan(spoilt[1][0]).all()
    for k, gradient in enumerate(gradients):
        move = 1e-4 * given[k] * np.cos(np.arange(len(gradient)))
        ahead, behind = (
            stepped(*given[:k], given[k] + m, *given[k + 1 :]) for m in (move, -move)
        )
        assert gradient @ move == pytest.approx((ahead - behind) / 2, rel=2e-3)


@pytest.mark.slow
def test_the_estimator_under_vmap_reports_a_monotone_likelihood(float32):
    X, y = survival(tied=False)
    early = np.c_[X[:, :3], y[:, 0] < 0.05]

    def fit(X, y):
        model = jl.CoxRegressor(alpha=0).fit(X, y)
        return model.coef_, model.optimality_, model.score(X, y)

    coef, optimality, score = jax.jit(jax.vmap(fit, (0, None)))(np.stack([X, early]), y)
    plain = jl.CoxRegressor(alpha=0).fit(X, y)
    assert_allclose(coef[0], plain.coef_, atol=1e-5)
    assert score[0] == pytest.approx(plain.score(X, y), abs=1e-4)
    assert optimality[0] < 1e-4 and optimality[1] == np.inf and abs(coef[1]).max() < 100
