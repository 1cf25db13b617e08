"""Faults that show only in use: threads, interrupts, memory and global state."""

import gc
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl
from scipy import sparse
from sklearn.base import clone

import jaxlin as jl
from jaxlin.design import Design, blocks
from jaxlin.design.dense import Dense
from jaxlin.plan import iterative
from jaxlin.plan.lockstep import in_lockstep
from tests.problems import targets


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 20))
    return X, targets(rng, X)


def fit_one(i, X, ys):
    model, target = [
        (jl.Ridge(), "real"),
        (jl.Lasso(0.01), "real"),
        (jl.LogisticRegression(), "binary"),
        (jl.PoissonRegressor(), "counts"),
    ][i % 4]
    return model.fit(X, ys[target]).coef_


def test_threads_agree_with_serial_fits_and_restore_blas(large):
    before = threadpoolctl.threadpool_info()
    serial = [fit_one(i, *large) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda i: fit_one(i, *large), range(12)))
        assert threadpoolctl.threadpool_info() == before
    for i, coef in enumerate(threaded):
        np.testing.assert_allclose(coef, serial[i % 4], 1e-9)


def test_joblib_workers_agree_with_serial_fits(large):
    X, ys = large
    models = [jl.Ridge(), jl.LogisticRegression()]
    jobs = (joblib.delayed(clone(model).fit)(X, ys["binary"]) for model in models)
    for model, remote in zip(models, joblib.Parallel(2)(jobs), strict=True):
        np.testing.assert_allclose(remote.coef_, model.fit(X, ys["binary"]).coef_, 1e-7)


def test_an_interrupt_stops_the_pass_and_keeps_the_earlier_fit(large, monkeypatch):
    X, ys = large
    model = jl.LogisticRegression().fit(X[:100, :3], ys["binary"][:100])
    state, before = dict(vars(model)), threadpoolctl.threadpool_info()
    calls, read = [], blocks.Blocks.raw

    def interrupting(self, span):
        calls.append(span)
        if len(calls) >= 4 and threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return read(self, span)

    monkeypatch.setattr(blocks.Blocks, "raw", interrupting)
    # A shell's background jobs start with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, ys["binary"])
    finally:
        signal.signal(signal.SIGINT, handler)
    assert vars(model).keys() == state.keys()
    assert all(vars(model)[name] is value for name, value in state.items())
    assert threadpoolctl.threadpool_info() == before


def test_fits_of_varied_shapes_compile_nothing_and_keep_nothing(compilations):
    rng = np.random.default_rng(1)

    def burst(count):
        for i in range(count):
            X = rng.normal(size=(rng.integers(20, 200), rng.integers(1, 12)))
            model = [jl.Ridge(), jl.Lasso(0.1), jl.LogisticRegression()][i % 3]
            model.fit(X, np.arange(len(X)) % 2).predict(X[: i % 7 + 1])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled = burst(100)
        assert burst(900) - settled < 200_000
    finally:
        tracemalloc.stop()
    assert not compilations


def peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("model", "share"),
    [
        (jl.LinearRegression(), 0.1),
        (jl.Lasso(0.01), 0.1),
        (jl.LogisticRegression(), 0.5),
    ],
)
def test_tall_fits_do_not_copy_the_data(model, share, order):
    X = np.asarray(np.random.default_rng(2).random((100_000, 100)), order=order)
    y = X[:, 0] + X[:, 1] + np.sin(1e3 * X[:, 2]) > 1
    with threadpoolctl.threadpool_limits(2):
        assert peak_memory(lambda: model.fit(X, y)) < share * X.nbytes


@pytest.mark.parametrize(
    "model", [jl.Ridge(), jl.Lasso(1e-4), jl.LogisticRegression(), jl.LinearSVC()]
)
def test_sparse_data_is_never_made_dense(model):
    rng = np.random.default_rng(3)
    X = sparse.random_array((5000, 100_000), density=2e-4, rng=rng, format="csr")
    y = X @ rng.normal(size=100_000) > 0
    assert peak_memory(lambda: model.fit(X, y)) < 40e6  # dense, it would be 4e9
    assert model.converged_


@pytest.mark.parametrize(
    "model",
    [
        jl.Ridge(solver="cholesky"),
        jl.Ridge(solver="svd"),
        jl.LogisticRegression(solver="newton-cholesky"),
        jl.RidgeCV(),
        jl.Incremental(),
    ],
)
def test_a_method_that_cannot_fit_in_memory_is_refused_with_the_size(model):
    X, y = sparse.eye_array(10**5, format="csr"), np.arange(10**5) % 2

    def refused():
        with pytest.raises(ValueError, match="74.5 GiB"):
            model.fit(X, y)

    assert peak_memory(refused) < 50e6


def test_using_jaxlin_changes_no_setting_and_imports_no_extras():
    script = """
import sys, jax, numpy as np
before = dict(jax.config.values), np.geterr()
import jaxlin as jl
X = np.random.default_rng(0).normal(size=(30000, 10))
assert jl.LogisticRegression().fit(X, X[:, 0] > X[:, 1] ** 2).coef_.dtype == np.float64
assert all(jax.config.values[k] == v for k, v in before[0].items())
assert np.geterr() == before[1] and jax.numpy.ones(1).dtype == np.float32
assert not {"optax", "matplotlib", "tqdm"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [jl.LinearSVC(), jl.LinearSVC("l1", C=0.1), jl.LinearSVC(loss="hinge", C=0.01)],
    ids=str,
)
def test_classes_share_passes_and_get_their_own_fits(model, form, monkeypatch):
    monkeypatch.setattr(iterative, "SMALL", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 8)) * (rng.random((600, 8)) < 0.5)
    y = (X[:, :4] + rng.normal(size=(600, 4))).argmax(axis=1)
    shapes, dot = [], Design.dot
    monkeypatch.setattr(Design, "dot", lambda d, w: shapes.append(w.shape) or dot(d, w))
    together = clone(model).fit(form(X), y)
    assert (4, 9) in shapes
    for k in range(4):
        alone = clone(model).fit(form(X), y == k)
        np.testing.assert_allclose(together.coef_[k], alone.coef_[0], atol=1e-7)


def test_an_error_in_one_lane_ends_the_others():
    design, ended = Design(Dense(np.eye(2)), False), threading.Semaphore(0)

    def endless(design):
        try:
            while True:
                design.dot(np.ones(2))
        finally:
            ended.release()

    def failing(design):
        design.dot(np.ones(2))
        raise MemoryError

    with pytest.raises(MemoryError):
        in_lockstep(design, [endless, failing, endless])
    assert ended.acquire(timeout=60) and ended.acquire(timeout=60)
