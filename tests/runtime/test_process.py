"""jaxlin as a guest in a process: its threads, its forks and its compiled code."""

import contextlib
import functools
import gc
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxlin as jl
from jaxlin import backend, devices, threads


def output_of(code):
    env = {k: v for k, v in os.environ.items() if k != "JAX_PLATFORMS"}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=env,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.strip()


AFTER_THE_MAIN_THREAD = """
import threading, numpy as np, threadpoolctl, jaxlin as jl
threadpoolctl.threadpool_limits(2)
X = np.random.default_rng(0).normal(size=(8000, 50))
def work():
    threading.main_thread().join()
    models = jl.Ridge(), jl.Ridge(solver="lbfgs"), jl.SGDRegressor()
    print(min(model.fit(X, X[:, 0]).score(X, X[:, 0]) for model in models) > 0.99)
threading.Thread(target=work).start()
"""


def test_a_fit_outlives_the_main_thread():
    assert output_of(AFTER_THE_MAIN_THREAD) == "True"


FORK_AFTER_HOST_FITS = """
import os, signal, jax, numpy as np, jaxlin as jl
from jaxlin.design import storage
from scipy import sparse
storage._WORTH_MOVING = 0
X = np.random.default_rng(0).normal(size=(6000, 50))
y = 1.0 + (X[:, 0] + X[:, 1] * X[:, 2] > 0)
for given in X, sparse.csr_array(X[:200]):
    t = y[: given.shape[0]]
    for model in (
        jl.RidgeCV(), jl.LassoCV(alphas=3), jl.LogisticRegression(), jl.LinearSVC(),
        jl.HuberRegressor(), jl.PoissonRegressor(offset_column=9), jl.Incremental(),
    ):
        model.fit(given, t).score(given, t)
    grid = jl.sweep(jl.Ridge(), given, t, alpha=[0, 1])
    grid.predict(given), grid.score(given, t), jl.summary(grid[0], given, t)
jax.config.update("jax_num_cpu_devices", 2)  # refused once the backend has started
if not os.fork():
    signal.alarm(60)
    print(jl.SGDRegressor().fit(X, X[:, 0]).score(X, X[:, 0]) > 0.99, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork") or devices._may_have_gpu(), reason="a GPU")
def test_host_fits_do_not_start_jax():
    assert output_of(FORK_AFTER_HOST_FITS) == "True"


@pytest.mark.parametrize("platform", ["gpu", "tpu", "METAL", "cpu"])
def test_only_a_device_with_float64_gets_host_data(monkeypatch, platform):
    device = SimpleNamespace(platform=platform)
    monkeypatch.setattr(devices, "default_device", lambda: device)
    with jax.default_device("cpu"):  # any choice of the user's is looked at
        assert devices.accelerator() is (device if platform == "gpu" else None)


def test_a_limit_that_is_kept_by_thread_is_set_in_each_worker(monkeypatch):
    class Library(threading.local):
        num_threads = 3

        def set_num_threads(self, count):
            self.num_threads = count

    @contextlib.contextmanager
    def limit(limits):
        library.set_num_threads(limits)
        yield
        library.set_num_threads(3)

    library = Library()
    controller = SimpleNamespace(lib_controllers=[library], limit=limit)
    monkeypatch.setattr(threads, "_blas", lambda: controller)
    assert threads.share_out(lambda _: library.num_threads, 9, 1) == [1, 1, 1]
    assert library.num_threads == 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "place"),
    [
        (jl.SGDClassifier(max_iter=2), np.asarray),
        (jl.LogisticRegression(solver="saga", max_iter=2), np.asarray),
        (jl.LogisticRegression(solver="lbfgs", max_iter=2), np.asarray),
        (jl.RidgeClassifier(), lambda X: jl.shard_rows(X).X),
    ],
    ids=["sgd", "saga", "lbfgs", "device"],
)
def test_programs_for_old_shapes_are_dropped(monkeypatch, compilations, model, place):
    for name, size in ("_loops", 2), ("_kernels", 6):
        recent = functools.lru_cache(size)(backend._program)
        monkeypatch.setattr(backend, name, recent)
    X, alive = np.random.default_rng(0).normal(size=(40, 16)), []
    for width in range(10, 16):
        model.fit(place(X[:, :width]), X[:, 0] > 0)
        gc.collect()
        alive.append(len(jax.devices()[0].client.live_executables()))
    assert alive[-1] == alive[-3]
    assert compilations
    compilations.clear()
    model.fit(place(X[:, :15]), X[:, 0] > 0)
    assert not compilations
