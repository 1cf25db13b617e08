"""SGD: the textbook update, raw data, chunks, storage and failure."""

import pickle

import jax
import numpy as np
import optax
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import jaxlin as jl
from jaxlin import losses, penalties, solvers
from jaxlin.design import staging
from jaxlin.design.batches import DenseRows
from jaxlin.design.blocks import Blocks
from jaxlin.solvers import minibatches
from jaxlin.solvers.sgd import feeder


def table(n=400, seed=0):
    """Standard columns, the same in raw units, and a target that ignores two of them."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, 5))
    X = Z * [1e6, 1.0, 300.0, 1.0, 1.0] + [1.7e9, 0.0, 2e4, 5.0, 0.0]
    return Z, X, Z @ [2.0, -3.0, 1.0, 0.0, 0.0] + 10 + 0.3 * rng.normal(size=n)


def plain_loop(X, y, weight, slope, step, l1, l2, passes):
    w, b, t, iterates = np.zeros(X.shape[1]), 0.0, 1, []
    for i in np.tile(np.arange(len(y)), passes):
        eta, g = step(t), weight[i] * slope(X[i] @ w + b, y[i])
        w = w * max(0, 1 - eta * l2) - eta * g * X[i]
        w, b, t = np.sign(w) * np.maximum(abs(w) - eta * l1, 0), b - eta * g, t + 1
        iterates.append(np.append(w, b))
    return np.array(iterates)


TEXTBOOK = dict(precondition=False, batch_size=1, shuffle=False, tol=None, max_iter=3)
STEPS = {
    "constant": lambda t: 0.01,
    "invscaling": lambda t: 0.01 / t**0.25,
    "optimal": lambda t: 1 / (0.05 * (0.05**-0.75 + t - 1)),
}


@pytest.mark.parametrize("schedule", STEPS)
def test_textbook_classifier_matches_a_plain_loop(schedule):
    Z, _, y = table(40)
    labels, weight = y > 10, np.linspace(0.5, 3, 40)
    model = jl.SGDClassifier(
        "log_loss", penalty="elasticnet", alpha=0.05, l1_ratio=0.4, power_t=0.25
    ).set_params(learning_rate=schedule, **TEXTBOOK)
    model.fit(Z, labels, weight)
    want = plain_loop(
        Z, labels, weight, lambda z, y: expit(z) - y, STEPS[schedule], 0.02, 0.03, 3
    )
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), want[-1], 1e-9)
    assert (model.t_, model.n_iter_, len(model.loss_curve_)) == (121, 3, 3)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_textbook_average_matches_a_plain_loop_whole_and_in_chunks(storage):
    Z, _, y = table(40)
    want = plain_loop(Z, y, np.ones(40), np.subtract, STEPS["invscaling"], 0, 1e-4, 3)
    whole = jl.SGDRegressor(average=50, **TEXTBOOK).fit(storage(Z), y)
    chunked = jl.SGDRegressor(average=50, **TEXTBOOK)
    for rows in np.split(np.tile(np.arange(40), 3), 6):
        chunked = pickle.loads(
            pickle.dumps(chunked.partial_fit(storage(Z[rows]), y[rows]))
        )
    for model in whole, chunked:
        got = np.append(model.coef_, model.intercept_)
        np.testing.assert_allclose(got, want[49:].mean(axis=0), 1e-9)


@pytest.mark.parametrize("loss", ["squared_loss", "huber", "epsilon_insensitive"])
def test_default_regressor_fits_raw_columns(loss):
    _, X, y = table()
    assert jl.SGDRegressor(loss, random_state=0).fit(X, y).score(X, y) > 0.99


def test_default_classifier_fits_raw_columns_and_several_classes():
    Z, X, _ = table()
    labels = np.array(list("abc"))[Z[:, :3].argmax(axis=1)]
    model = jl.SGDClassifier("modified_huber", random_state=0).fit(X, labels)
    assert model.score(X, labels) > 0.95
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert not hasattr(jl.SGDClassifier(), "predict_proba")


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.02)])
def test_l1_gives_the_lassos_exact_zeros(optimizer):
    Z, _, y = table()
    model = jl.SGDRegressor(
        penalty="l1", alpha=0.2, optimizer=optimizer, random_state=0
    )
    want = jl.Lasso(0.2).fit(Z, y).coef_
    np.testing.assert_allclose(model.fit(Z, y).coef_, want, atol=0.06)
    np.testing.assert_array_equal(model.coef_ == 0, want == 0)


@pytest.mark.parametrize("width", [1.0, 3.0, 30.0])
def test_scaling_does_not_slow_a_flat_loss_on_wide_columns(width):
    X = width * np.linspace(-1.7, 1.7, 100)[:, None]
    y, settings = 0.5 * X[:, 0], dict(max_iter=20, tol=None, random_state=0)
    theirs = linear_model.SGDRegressor("huber", **settings).fit(X, y).score(X, y)
    assert jl.SGDRegressor("huber", **settings).fit(X, y).score(X, y) > theirs - 0.01


@pytest.mark.parametrize(
    "stop", [{"tol": None}, {"tol": 0.0, "n_iter_no_change": 2000}], ids=str
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_cooling_does_not_freeze_a_run_short_of_the_zeros(stop):
    block = [[1, 0.9, 0.8], [1, 0.84, 0.98], [1, 0.96, 0.88], [1, 0.91, 0.99]]
    X, labels = np.kron(np.eye(2), block), np.repeat([0, 1], 4)
    model = jl.SGDClassifier(penalty="l1", alpha=0.2, fit_intercept=False, **stop)
    model.set_params(max_iter=2000, shuffle=False).fit(X, labels)
    np.testing.assert_allclose(model.coef_[0, ::3], [-1, 1], atol=0.02)
    assert np.count_nonzero(model.coef_) == 2


def test_more_epochs_lower_the_objective():
    X, labels = load_breast_cancer(return_X_y=True)
    short, long = (
        jl.SGDClassifier(tol=None, max_iter=count, random_state=0).fit(scale(X), labels)
        for count in (50, 1000)
    )
    assert long.loss_curve_[-1] < 0.85 * short.loss_curve_[-1]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [jl.SGDRegressor, jl.SGDClassifier])
def test_float32_fits_whole_and_in_chunks(kind, storage):
    Z, _, y = table()
    X, known = storage((Z * [100, 1, 0.5, 1, 1] + 1).astype("float32")), {}
    if kind is jl.SGDClassifier:
        y, known = y > 10, {"classes": [False, True]}
    whole = kind(dtype="float32", random_state=0).fit(X, y)
    chunked = kind(dtype="float32", random_state=0)
    for _ in range(5):
        chunked.partial_fit(X, y, **known)
    for model in whole, chunked:
        assert model.coef_.dtype == model.intercept_.dtype == np.float32
        assert model.score(X, y) > 0.95


def test_offset_and_bounds():
    Z, _, y = table()
    model = jl.SGDRegressor(bounds=(-1, None), random_state=0).fit(Z, y, offset=Z[:, 0])
    want = jl.Ridge(0.04, bounds=(-1, None)).fit(Z, y, offset=Z[:, 0])
    np.testing.assert_allclose(model.coef_, want.coef_, atol=0.05)
    assert model.coef_[1] == -1


def test_a_seed_repeats_whatever_the_storage():
    _, X, y = table()
    fits = [
        jl.SGDRegressor(random_state=3).fit(A, y) for A in (X, X, sparse.csr_array(X))
    ]
    np.testing.assert_array_equal(fits[0].coef_, fits[1].coef_)
    np.testing.assert_allclose(fits[0].predict(X), fits[2].predict(X), 1e-6)


def test_long_and_empty_sparse_rows_give_the_dense_fit():
    rng = np.random.default_rng(0)
    full = rng.choice([0, 0.02, 1], (150, 1), p=[0.3, 0.65, 0.05])
    X = rng.normal(size=(150, 60)) * (rng.random((150, 60)) < full)
    model = jl.SGDRegressor(batch_size=4, max_iter=3, tol=None, random_state=0)
    want = model.fit(X, X.sum(axis=1)).coef_
    got = model.fit(sparse.csr_array(X), X.sum(axis=1)).coef_
    np.testing.assert_allclose(got, want, 1e-8)


def test_streaming_and_short_calls_change_nothing(monkeypatch, tmp_path):
    _, X, y = table()
    model = jl.SGDRegressor(shuffle=False)
    want = model.fit(X, y).coef_
    monkeypatch.setattr(minibatches, "_WORK_PER_CALL", 10_000)
    np.testing.assert_allclose(model.fit(X, y).coef_, want, 1e-9)
    monkeypatch.setattr(staging, "_HUGE", 0)
    monkeypatch.setattr(feeder, "_CHUNK", 500)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_allclose(model.fit(mapped, y).coef_, want, 1e-9)


def test_rows_read_in_place_are_those_of_a_copy(monkeypatch):
    rng = np.random.default_rng(0)
    memory, y = rng.normal(size=4000), rng.normal(size=400)
    for start, n in enumerate([386, 387, 388, 393, 397, 398, 399, 400]):
        X = memory[start : start + 5 * n].reshape(n, 5)  # at every alignment
        model = jl.SGDRegressor(max_iter=2, tol=None, random_state=0)
        want = model.fit(X, y[:n]).coef_
        with monkeypatch.context() as patch:
            patch.setattr(staging, "_COPIED", 0)
            for A in X, np.asfortranarray(X):
                np.testing.assert_allclose(model.fit(A, y[:n]).coef_, want, 1e-9)


@pytest.mark.parametrize(
    "model", [jl.SGDRegressor("huber"), jl.SGDClassifier(penalty="l1")], ids=str
)
def test_an_accelerators_large_batches_lose_nothing(monkeypatch, model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(33_000, 8)) + 3 * rng.normal(size=(33_000, 1))
    y = np.sign(X @ np.cos(np.arange(8)) + rng.normal(size=len(X)))
    usual = model.set_params(random_state=0).fit(X, y).loss_curve_[-1]
    monkeypatch.setattr(Blocks, "batches", lambda m: DenseRows(m.values, m.shift, True))
    assert model.fit(X, y).loss_curve_[-1] < 1.005 * usual


def test_partial_fit_learns_raw_columns_one_row_at_a_time():
    _, X, y = table()
    labels, model = y > 10, jl.SGDClassifier(random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, labels)
    for i in range(300):
        model.partial_fit(X[i : i + 1], labels[i : i + 1], classes=[False, True])
    assert model.score(X, labels) > 0.9 and model.t_ == 301
    with pytest.raises(ValueError, match="features"):
        model.partial_fit(X[:, :2], labels)


def test_divergence_raises_and_keeps_the_earlier_fit():
    _, X, y = table()
    model = jl.SGDRegressor(random_state=0).fit(X, y)
    before = model.coef_.copy()
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(eta0=100.0, learning_rate="constant").fit(X, y)
    np.testing.assert_array_equal(model.coef_, before)


def test_stopping_rules():
    _, X, y = table()
    with pytest.warns(ConvergenceWarning) as caught:
        assert not jl.SGDRegressor(max_iter=2).fit(X, y).converged_
    assert caught[0].filename == __file__
    for more in {"early_stopping": True}, {"learning_rate": "adaptive"}:
        model = jl.SGDRegressor(random_state=0, **more).fit(X, y)
        assert model.converged_ and model.score(X, y) > 0.99


def test_new_numbers_and_nearby_sizes_share_a_kernel(compilations):
    _, X, y = table()
    jl.SGDRegressor().fit(X, y)
    compilations.clear()
    jl.SGDRegressor(alpha=0.01, eta0=0.1, tol=0.01, max_iter=500).fit(X[:333], y[:333])
    assert not compilations


def test_sweep_equals_separate_fits():
    Z, _, y = table()
    model = jl.SGDRegressor("huber", penalty="elasticnet", random_state=0)
    grid = jl.sweep(model, Z, y, eta0=[0.01, 0.05], epsilon=[1.0, 2.0], l1_ratio=[0, 1])
    for params, coef in zip(grid.params, grid.coef_, strict=True):
        np.testing.assert_allclose(
            model.set_params(**params).fit(Z, y).coef_, coef, 1e-7
        )


@pytest.mark.parametrize(
    "storage, solver",
    [
        (np.asarray, solvers.SGD(max_iter=100)),
        (sparse.csr_array, solvers.SGD(optimizer=optax.sgd(0.02, 0.5), max_iter=100)),
    ],
)
def test_solve_under_jit_and_vmap(storage, solver):
    Z, _, y = table()
    X, alphas = storage(Z.astype("float32")), np.float32([0.05, 0.5])

    def fit(alpha):
        return jl.solve(
            X, y, loss=losses.Squared(), penalty=penalties.L1(alpha), solver=solver
        )

    fits = jax.jit(jax.vmap(fit))(alphas)
    want = [jl.Lasso(float(alpha)).fit(Z, y).coef_ for alpha in alphas]
    np.testing.assert_allclose(fits.coef, want, atol=0.03)
    assert (fits.converged == (fits.optimality <= 1.04e-3)).all()
