"""`summary` against statsmodels and exact arithmetic, and what it refuses."""

import tracemalloc
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.exceptions import NotFittedError

import jaxlin as jl

ERRORS = ["classical", "HC0", "HC1", "HC2", "HC3"]
N = 150
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3)) * [1, 20, 0.05] + [0, 30, 1]
A = sm.add_constant(X)
Z = A @ [0.5, 0.5, -0.01, 0.2]
WEIGHT, OFFSET = rng.uniform(0.3, 3, N), rng.normal(0, 0.2, N)
Y = Z + rng.normal(size=N) * (1 + abs(X[:, 0]))
BINARY = (rng.random(N) < special.expit(Z)).astype(int)
CLASSES = (np.outer(Z, [0, 1, -1]) + rng.gumbel(size=(N, 3))).argmax(axis=1)
COUNTS, AMOUNTS = rng.poisson(np.exp(Z)), rng.gamma(4, np.exp(Z) / 4)

F, LOG, TIGHT = sm.families, sm.families.links.Log(), {"alpha": 0, "tol": 1e-9}
FAMILIES = {
    "logistic": (jl.LogisticRegression(**TIGHT), BINARY, F.Binomial()),
    "poisson": (jl.PoissonRegressor(**TIGHT), COUNTS, F.Poisson()),
    "gamma": (jl.GammaRegressor(**TIGHT), AMOUNTS, F.Gamma(LOG)),
    "tweedie": (jl.TweedieRegressor(power=1.5, **TIGHT), COUNTS, F.Tweedie(LOG, 1.5)),
    "cubic": (jl.TweedieRegressor(power=3, **TIGHT), AMOUNTS, F.InverseGaussian(LOG)),
    "log-normal": (jl.TweedieRegressor(link="log", **TIGHT), AMOUNTS, F.Gaussian(LOG)),
}
EVERY_KIND = {name: case[:2] for name, case in FAMILIES.items()} | {
    "ols": (jl.LinearRegression(), Y),
    "multinomial": (jl.LogisticRegression(**TIGHT), CLASSES),
}


def summarise(model, X, y, sample_weight=None, offset=None, **options):
    rows = {"sample_weight": sample_weight, "offset": offset}
    return jl.summary(model.fit(X, y, **rows), X, y, **rows, **options)


def cov_type(errors):
    return "nonrobust" if errors == "classical" else errors


def assert_matches(found, peer, rtol=1e-5):
    assert_allclose(found.estimate, peer.params.T, rtol)
    assert_allclose(found.std_error, peer.bse.T, rtol)
    assert_allclose(found.p_value, peer.pvalues.T, 100 * rtol)
    assert_allclose(found.interval, peer.conf_int(1 - found.level), rtol, rtol)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_least_squares(errors, intercept):
    model = jl.LinearRegression(fit_intercept=intercept)
    found = summarise(model, X, Y, WEIGHT, OFFSET, errors=errors, level=0.9)
    peer = sm.WLS(Y - OFFSET, A if intercept else X, WEIGHT)
    peer = peer.fit(cov_type=cov_type(errors))
    assert_matches(found, peer, 1e-9)
    assert_allclose(found.covariance, peer.cov_params(), 1e-8)
    assert_allclose([found.dispersion, found.df_residual], [peer.scale, peer.df_resid])


@pytest.mark.parametrize(
    "model",
    [
        jl.Ridge(0),
        jl.Lasso(0),
        jl.ElasticNet(0),
        jl.Lasso(penalty_factor=[0, 0, 0]),
        jl.LinearRegression(bounds=(-np.inf, np.inf), tol=1e-9),
        jl.Incremental(),
    ],
    ids=repr,
)
def test_other_spellings_of_least_squares(model):
    assert_matches(summarise(model, X, Y), sm.OLS(Y, A).fit())


@pytest.mark.parametrize("errors", ["classical", "HC0"])
@pytest.mark.parametrize("name", FAMILIES)
def test_generalised_linear_models(name, errors):
    model, y, family = FAMILIES[name]
    peer = sm.GLM(y, A, family, offset=OFFSET, var_weights=WEIGHT)
    peer = peer.fit(cov_type=cov_type(errors), tol=1e-11, tol_criterion="params")
    found = summarise(model, X, y, WEIGHT, OFFSET, errors=errors)
    assert_matches(found, peer)
    assert_allclose(found.dispersion, peer.scale, 1e-5)


@pytest.mark.parametrize("errors", ["classical", "HC0"])
def test_multinomial(errors):
    found = summarise(jl.LogisticRegression(**TIGHT), X, CLASSES, errors=errors)
    peer = sm.MNLogit(CLASSES, A).fit(disp=0, cov_type=cov_type(errors))
    assert_matches(found, peer)


@pytest.mark.parametrize("y", [BINARY, CLASSES], ids=["binary", "multinomial"])
def test_hc3_sums_the_newton_steps_that_leave_out_a_row(y):
    model = jl.LogisticRegression(**TIGHT)
    found = summarise(model, X, y, errors="HC3")
    p = model.predict_proba(X)[:, 1:]
    miss = p - (y[:, None] == model.classes_[1:])
    own = [
        np.kron(np.diag(q) - np.outer(q, q), np.outer(a, a))
        for q, a in zip(p, A, strict=True)
    ]
    whole = sum(own)
    steps = [np.linalg.solve(whole - own[i], np.kron(miss[i], A[i])) for i in range(N)]
    assert_allclose(found.covariance, np.transpose(steps) @ steps, 1e-7)


def test_a_softmax_of_two_classes_gives_the_log_odds():
    model = jl.LogisticRegression(multi_class="multinomial", **TIGHT)
    assert_matches(summarise(model, X, BINARY), sm.Logit(BINARY, A).fit(disp=0))


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("name", ["ols", "gamma", "multinomial"])
def test_frequency_weights_repeat_rows(name, errors):
    (model, y), times = EVERY_KIND[name], np.arange(N) % 4
    found = summarise(model, X, y, times, errors=errors, weights="frequency")
    stacked = summarise(model, X.repeat(times, 0), y.repeat(times), errors=errors)
    assert found.n_observations == times.sum()
    assert_allclose(found.interval, stacked.interval, 1e-5)


@pytest.mark.parametrize("errors", ["classical", "HC3"])
def test_rows_of_zero_weight_do_not_count(errors):
    model, wild = FAMILIES["gamma"][0], X.copy()
    wild[0, 0] = 1e4
    found = summarise(model, wild, AMOUNTS, np.arange(N) > 0, errors=errors)
    dropped = summarise(model, X[1:], AMOUNTS[1:], errors=errors)
    assert_allclose(found.interval, dropped.interval, 1e-5)


def test_class_weights_need_robust_errors():
    model = jl.LogisticRegression(class_weight={0: 1, 1: 3}, **TIGHT)
    with pytest.raises(ValueError, match="class_weight"):
        summarise(model, X, BINARY)
    peer = sm.GLM(BINARY, A, F.Binomial(), var_weights=1 + 2 * BINARY)
    assert_matches(summarise(model, X, BINARY, errors="HC0"), peer.fit(cov_type="HC0"))


@pytest.mark.parametrize("errors", ["classical", "HC3"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", EVERY_KIND)
def test_the_units_of_the_columns_do_not_matter(name, storage, errors):
    (model, y), scale = EVERY_KIND[name], np.array([1e3, 1e-8, 1e9])
    raw = summarise(model, storage(X * scale + [1.7e9, 0, 0]), y, errors=errors)
    plain = summarise(model, X, y, errors=errors)
    assert_allclose(raw.std_error[..., 1:] * scale, plain.std_error[..., 1:], 1e-5)


def exact_inverse_gram(A):
    A = np.vectorize(Fraction, otypes=[object])(A)
    size = A.shape[1]
    table = np.hstack([A.T @ A, np.eye(size, dtype=int).astype(object)])
    for j in range(size):
        row = table[j] / table[j, j]
        table -= np.outer(table[:, j], row)
        table[j] = row
    return table[:, size:].astype(float)


@pytest.mark.parametrize("degree", [4, 6, 8])
def test_ill_conditioned_columns_against_exact_arithmetic(degree):
    powers = np.vander(np.linspace(3, 9, N), degree + 1, increasing=True)
    found = summarise(jl.LinearRegression(), powers[:, 1:], Y)
    assert_allclose(
        found.covariance / found.dispersion, exact_inverse_gram(powers), 1e-7
    )


def test_many_rows_at_the_default_tol():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100_000, 4))
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    y = rng.poisson(np.exp(0.3 * X[:, 0]))
    found = summarise(jl.PoissonRegressor(alpha=0), X, y, errors="HC0")
    peer = sm.GLM(y, sm.add_constant(X), F.Poisson()).fit(cov_type="HC0")
    assert_allclose(found.std_error, peer.bse, 1e-5)


def test_sparse_x_stays_sparse():
    rng = np.random.default_rng(2)
    X = sparse.random_array((150_000, 200), density=0.005, rng=rng, format="csr")
    y = rng.normal(size=X.shape[0])
    model = jl.LinearRegression().fit(X, y)
    tracemalloc.start()
    robust = jl.summary(model, X, y, errors="HC3")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * X.shape[0] * X.shape[1]
    assert_allclose(robust.std_error, jl.summary(model, X, y).std_error, 0.2)


def test_float32_jax_arrays_and_a_column_target():
    model = jl.LinearRegression(dtype="float32")
    found = summarise(model, jnp.asarray(X), jnp.asarray(Y)[:, None])
    assert_matches(found, sm.OLS(Y, A).fit(), 1e-3)


def test_an_exact_fit_has_no_error():
    found = summarise(jl.LinearRegression(), X, Z, errors="HC1")
    assert found.std_error.max() < 1e-12
    assert "intercept" in str(found)


def test_text_html_and_frame():
    frame = pd.DataFrame(X, columns=["age", "<script>", "a & b"])
    found = summarise(jl.LinearRegression(), frame, Y)
    assert found.names == ["intercept", *frame.columns]
    table = str(found).splitlines()[3:]
    assert table[0].split() == [
        "term",
        "estimate",
        "std_error",
        "t",
        "p_value",
        "lower",
        "upper",
    ]
    assert len({len(line) for line in table}) == 1
    assert_allclose(float(table[3].split()[2]), found.std_error[1], 1e-4)
    assert "<script>" not in found._repr_html_()
    assert "&lt;script&gt;" in found._repr_html_()
    assert found.to_frame().loc["age", "upper"] == found.interval[1, 1]


def test_class_names_are_shown_and_escaped():
    y = np.array(["<a>", "<m>", "<z>"])[CLASSES]
    found = summarise(jl.LogisticRegression(penalty=None), X, y)
    assert "against '<a>'" in str(found)
    assert not any(label in found.to_html() for label in set(y))
    assert found.to_frame().loc[("<z>", "x1"), "estimate"] == found.estimate[1, 2]


@pytest.mark.parametrize(
    ("model", "X", "y", "reason"),
    [
        (jl.Ridge(), X, Y, "penalised.*alpha=0"),
        (jl.Lasso(1e-9), X, Y, "penalised"),
        (jl.PoissonRegressor(), X, COUNTS, "penalised"),
        (jl.LogisticRegression(), X, BINARY, "penalised.*penalty=None"),
        (jl.LassoCV(), X, Y, "unpenalised"),
        (jl.HuberRegressor(), X, Y, "least-squares"),
        (jl.LinearRegression(positive=True), X, Y, "bounds"),
        (jl.LinearRegression(), np.c_[X, X[:, 0] - X[:, 2]], Y, "rank.*: x0, x2, x3"),
        (jl.LinearRegression(), A, Y, r"rank-deficient.*: x0\."),
        (jl.LinearRegression(), sparse.csr_array(np.eye(3)[CLASSES]), Y, "rank"),
        (jl.LinearRegression(), X[:4], Y[:4], "no residual degrees"),
        (jl.LinearRegression(), X, np.c_[Y, Z], "one target"),
        (jl.LogisticRegression(None, multi_class="ovr"), X, CLASSES, "One-vs-rest"),
    ],
)
def test_refused_fits(model, X, y, reason):
    with pytest.raises(ValueError, match=reason):
        summarise(model, X, y)


@pytest.mark.parametrize(
    ("model", "X", "y", "reason"),
    [
        (jl.LogisticRegression(None), X, X[:, 0] > 0, "separable"),
        (jl.PoissonRegressor(alpha=0), np.c_[X, COUNTS == 0], COUNTS, "separable"),
        (jl.PoissonRegressor(alpha=0, max_iter=1), X, COUNTS, "did not converge"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_unconverged_fits_are_refused(model, X, y, reason):
    with pytest.raises(ValueError, match=reason):
        summarise(model, X, y)


@pytest.mark.parametrize("name", EVERY_KIND)
def test_other_data_are_refused(name):
    model, y = EVERY_KIND[name]
    model.fit(X, y)
    for rows, extra in (
        (slice(10, None), {}),
        (slice(None), {"sample_weight": WEIGHT}),
        (slice(None), {"offset": np.outer(OFFSET, np.ravel(model.intercept_))}),
    ):
        with pytest.raises(ValueError, match="not at its optimum"):
            jl.summary(model, X[rows], y[rows], **extra)


def test_a_row_with_all_the_leverage():
    with pytest.raises(ValueError, match="Row 7 alone"):
        summarise(jl.LinearRegression(), np.c_[X, np.arange(N) == 7], Y, errors="HC3")


def test_bad_arguments():
    with pytest.raises(NotFittedError):
        jl.summary(jl.LinearRegression(), X, Y)
    model = jl.LogisticRegression(None).fit(X, BINARY)
    for changed, reason in (
        ({"errors": "robust"}, "HC0"),
        ({"level": 95}, "between 0 and 1"),
        ({"weights": WEIGHT}, "sample_weight"),
        ({"X": X[:, :2]}, "features"),
        ({"X": X * [1, np.nan, 1]}, "NaN"),
        ({"y": BINARY + 1}, "classes"),
        ({"y": BINARY[1:]}, "inconsistent"),
    ):
        with pytest.raises(ValueError, match=reason):
            jl.summary(model, **{"X": X, "y": BINARY, **changed})
    assert model.classes_.tolist() == [0, 1]
