"""Time a Poisson fit to a data frame with categorical columns, beside glum's.

    python -m benchmarks.frames [PYTHON WITH GLUM]

Each library runs in its own process. glum gets its fastest tolerance that is within 1e-4
of the best objective, for each of its solvers.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

ROWS, ALPHA = 600_000, 1e-4
LEVELS = 2000, 1000, 400, 150, 80, 40, 20, 10, 5, 3


def policies(nested: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Levels have Zipf's frequencies. If `nested`, every second column groups the last."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(ROWS, 10))
    frame = pd.DataFrame(numbers).add_prefix("number")
    z = numbers @ rng.normal(0, 0.1, 10) - 1
    for j, count in enumerate(LEVELS):
        if nested and j % 2:
            codes = frame.iloc[:, -1].cat.codes % count
        else:
            share = 1 / np.arange(1, count + 1)
            codes = rng.choice(count, ROWS, p=share / share.sum())
        frame[f"category{j}"] = pd.Categorical.from_codes(codes, range(count))
        z += rng.normal(0, 0.2, count)[codes]
    return frame, rng.poisson(np.exp(z)).astype(float)


def trial(model: Any, frame: pd.DataFrame, y: np.ndarray) -> tuple[float, float]:
    """The best time of up to three fits, and the objective."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 5:
        start = time.perf_counter()
        model.fit(frame, y)
        times.append(time.perf_counter() - start)
    mean = model.predict(frame)
    loss = np.mean(mean - y + y * np.log(np.maximum(y, 1) / mean))
    return min(times), loss + ALPHA / 2 * model.coef_ @ model.coef_


def of_glum(nested: bool, best: float) -> Iterator[tuple[str, float, float]]:
    from glum import GeneralizedLinearRegressor

    frame, y = policies(nested)
    for solver in "irls-ls", "lbfgs":
        for tol in 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5:
            model = GeneralizedLinearRegressor(
                family="poisson", alpha=ALPHA, solver=solver, gradient_tol=tol
            )
            seconds, objective = trial(model, frame, y)
            if objective <= best * (1 + 1e-4):
                break
        yield f"glum, {solver}, tol={tol:g}", seconds, objective


def main(peer: str = sys.executable) -> None:
    import jaxlin as jl

    for nested in False, True:
        data = policies(nested)
        best = trial(jl.PoissonRegressor(alpha=ALPHA, tol=1e-7), *data)[1]
        own, objective = trial(jl.PoissonRegressor(alpha=ALPHA), *data)
        command = peer, "-m", "benchmarks.frames", "--glum", json.dumps([nested, best])
        rows = json.loads(subprocess.check_output(command))
        print("nested" if nested else "independent", "categories")
        for name, seconds, reached in [("jaxlin", own, objective), *rows]:
            gap = reached / best - 1
            print(f"  {name:28}{seconds:7.2f} s  gap {gap:8.1e}  {seconds / own:5.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--glum"]:
        print(json.dumps(list(of_glum(*json.loads(sys.argv[2])))))
    else:
        main(*sys.argv[1:])
