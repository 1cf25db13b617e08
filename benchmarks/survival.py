"""Time a Cox lasso path of 100 alphas, down to 1/20 of the largest, beside scikit-survival's.

    python -m benchmarks.survival [PYTHON WITH SCIKIT-SURVIVAL]

Each library runs in its own process. scikit-survival gets its fastest tolerance that is
within 1e-4 of the best objective at every alpha.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.data import Data, load

DATA = Data(1000, 5000)


def patients() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and the alphas. No times are tied."""
    X, risk = load(DATA.cache())
    rng = np.random.default_rng(1)
    death, leaving = rng.exponential(np.exp(1 - risk)), rng.exponential(2.5, len(X))
    times, events = np.minimum(death, leaving), death <= leaving
    order = np.argsort(-times)
    means = np.cumsum(X[order], axis=0) / np.arange(1, len(X) + 1)[:, None]
    largest = abs(events[order] @ (X[order] - means)).max() / len(X)
    return X, np.c_[times, events], largest * np.geomspace(1, 1 / 20, 100)


def trial(fit: Callable[[], np.ndarray], *data: np.ndarray) -> tuple[float, np.ndarray]:
    """The best time of up to three paths, and the objective at each alpha."""
    (X, y, alphas), times = data, []
    while len(times) < 3 and sum(times) < 5:
        start = time.perf_counter()
        coef = fit()
        times.append(time.perf_counter() - start)
    order = np.argsort(-y[:, 0])
    z = (X @ coef.T)[order]
    loss = y[order, 1] @ (np.logaddexp.accumulate(z) - z) / len(X)
    return min(times), loss + alphas * abs(coef).sum(axis=1)


def of_peer(best: list[float]) -> tuple[str, float, list[float]]:
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    X, y, alphas = data = patients()
    table = Surv.from_arrays(y[:, 1] > 0, y[:, 0])
    model: Any = CoxnetSurvivalAnalysis(alphas=alphas, l1_ratio=1.0)
    for tol in 1e-5, 1e-6, 3e-7, 1e-7, 3e-8, 1e-8, 1e-9:
        model.set_params(tol=tol)
        seconds, reached = trial(lambda: model.fit(X, table).coef_.T, *data)
        if (reached / best).max() <= 1 + 1e-4:
            break
    return f"scikit-survival, tol={tol:g}", seconds, reached.tolist()


def main(peer: str = sys.executable) -> None:
    import jaxlin as jl

    X, y, alphas = data = patients()

    def path(**options: float) -> np.ndarray:
        return jl.sweep(
            jl.CoxRegressor(l1_ratio=1, **options), X, y, alpha=alphas
        ).coef_

    best = trial(lambda: path(tol=1e-7), *data)[1]
    own = "jaxlin", *trial(path, *data)
    command = peer, "-m", "benchmarks.survival", "--peer", json.dumps(best.tolist())
    for name, seconds, reached in own, json.loads(subprocess.check_output(command)):
        gap = (reached / best).max() - 1
        print(f"{name:30}{seconds:7.2f} s  gap {gap:8.1e}  {seconds / own[1]:5.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        print(json.dumps(of_peer(json.loads(sys.argv[2]))))
    else:
        main(*sys.argv[1:])
