"""Data that is read by blocks: from a mapped file, or from the host to a device."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import jaxlin as jl
from jaxlin.design import blocks, storage

LIMITED = """
import re, resource, sys
import jax
import numpy as np
import jaxlin as jl

def fit_all(X, y):
    labels = y > 0
    alpha = 2 / len(y) ** 0.5
    for model in jl.Ridge(), jl.Lasso(alpha), jl.HuberRegressor():
        assert model.fit(X, y).score(X, y) > 0.5, model
    for model in (
        jl.LogisticRegression(),
        jl.LogisticRegression(l1_ratio=1, C=0.1),
        jl.LogisticRegressionCV(Cs=[0.01], cv=2),
    ):
        assert model.fit(X, labels).score(X, labels) > 0.8, model
    assert (jl.sweep(jl.Lasso(), X, y, alpha=[0.1, alpha]).score(X, y) > 0.5).all()

X = np.load(sys.argv[1], mmap_mode="r")
y = X[:, :3].sum(axis=1) + 0.5 * np.random.default_rng(1).normal(size=len(X))
# Threads, BLAS and JAX take their fixed buffers on first use.
jax.devices()
fit_all(X[:3000], y[:3000])
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + X.nbytes // 3,) * 2)
try:
    np.array(X)
except MemoryError:
    fit_all(X, y)
else:
    sys.exit(77)
"""


def mapped(folder, X):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def regression(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + 1
    return X, X[:, :3] @ [1.0, -2.0, 1.0] + rng.normal(size=n)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")
def test_a_file_three_times_the_memory_allowed(tmp_path, monkeypatch):
    path = tmp_path / "X.npy"
    X = np.lib.format.open_memmap(path, "w+", float, (80_000, 250))
    np.random.default_rng(0).standard_normal(out=X)
    X.flush()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    for library in "OMP", "OPENBLAS", "MKL":  # each thread holds a block
        monkeypatch.setenv(f"{library}_NUM_THREADS", "2")
    command = [sys.executable, "-W", "error::UserWarning", "-c", LIMITED, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    path.unlink()
    if done.returncode == 77:
        pytest.skip("this kernel does not enforce RLIMIT_DATA")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (jl.Lasso(0.05), (300, 1200)),
        (jl.Ridge(), (300, 1200)),
        (jl.LinearRegression(), (300, 1200)),
        (jl.LogisticRegression(), (300, 1200)),
        (jl.LogisticRegression(l1_ratio=1, C=0.1), (1500, 300)),
        (jl.LinearSVC(penalty="l1", C=0.01), (1500, 300)),
        (jl.RidgeCV(cv=3), (1500, 300)),
    ],
    ids=str,
)
def test_a_mapped_file_gives_the_same_fit(tmp_path, monkeypatch, model, shape):
    monkeypatch.setattr(blocks, "_LOADABLE", 0)
    monkeypatch.setattr(storage, "accelerator", lambda: None)
    X, y = regression(*shape)
    X[1] = X[0]  # wide data then has no cheap basis of its rows
    y = y > 0 if hasattr(model, "class_weight") else y
    file = mapped(tmp_path, X)
    assert storage.store(file, float).streamed
    streamed, loaded = clone(model).fit(file, y), clone(model).fit(X, y)
    assert_allclose(streamed.coef_, loaded.coef_, atol=1e-4)
    assert_allclose(streamed.predict(file), streamed.predict(X), atol=1e-12)


@pytest.mark.parametrize("verbose", [0, 1])
def test_verbose_shows_a_bar(tmp_path, capsys, monkeypatch, verbose):
    monkeypatch.setattr(storage, "accelerator", lambda: None)
    X, y = regression(6000, 50)
    jl.Ridge(verbose=verbose).fit(mapped(tmp_path, X), y)
    shown = capsys.readouterr().err
    assert "6.00krow" in shown if verbose else not shown


@pytest.fixture
def puts(monkeypatch):
    """JAX's first device poses as a small accelerator. Lists the blocks sent to it."""
    sent, put = [], jax.device_put

    def record(block, device=None):
        placed = put(block, device)
        sent.append((placed.shape, placed.dtype))
        return placed

    monkeypatch.setattr(storage, "accelerator", lambda: jax.devices()[0])
    monkeypatch.setattr(storage, "has_room", lambda device, size: False)
    monkeypatch.setattr(storage, "_WORTH_MOVING", 0)
    monkeypatch.setattr(blocks, "_STREAMED", 2000 * 20)
    monkeypatch.setattr(jax, "device_put", record)
    return sent


@pytest.mark.parametrize(
    "model", [jl.Ridge(), jl.LogisticRegression(), jl.LinearSVC()], ids=str
)
def test_blocks_stream_to_a_device(request, float32, model):
    X, y = regression(15_001, 20)
    X[:, 5] += 1e9  # nothing of this column would survive float32
    y = y > 0 if hasattr(model, "class_weight") else y
    if isinstance(model, jl.LinearSVC):  # its penalised intercept forbids centring
        X = X - X.mean(axis=0)
    expected = clone(model).fit(X, y).coef_
    sent = request.getfixturevalue("puts")
    assert_allclose(clone(model).fit(X, y).coef_, expected, atol=1e-6)
    assert set(sent) == {((2000, 20), np.dtype(float))}  # one shape, so one compilation


def test_host_data_that_fits_moves_once(puts, monkeypatch):
    X, y = regression(15_001, 20)
    expected = jl.HuberRegressor().fit(X, y).coef_
    puts.clear()
    monkeypatch.setattr(storage, "has_room", lambda device, size: True)
    assert_allclose(jl.HuberRegressor().fit(X, y).coef_, expected, atol=1e-5)
    assert [shape for shape, _ in puts if shape[-1] == 20] == [X.shape]


@pytest.mark.parametrize("room", [False, True])
def test_big_endian_data_reaches_a_device(request, monkeypatch, room):
    X, y = regression(15_001, 20)
    expected = jl.LogisticRegression().fit(X, y > 0).coef_
    sent = request.getfixturevalue("puts")
    monkeypatch.setattr(storage, "has_room", lambda device, size: room)
    found = jl.LogisticRegression().fit(X.astype(">f8"), y > 0).coef_
    assert sent
    assert_allclose(found, expected, atol=1e-5)


def test_sparse_data_stays_on_the_host(puts):
    X, y = regression(15_001, 20)
    jl.Ridge().fit(sparse.csr_array(X), y)
    assert not puts
