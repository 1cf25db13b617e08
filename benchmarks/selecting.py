"""Time a group lasso path beside adelie's, and a multi-task lasso beside scikit-learn's.

    python -m benchmarks.selecting [PYTHON WITH ADELIE]

Each peer runs in its own process, at its fastest tolerance that is within 1e-4 of the
best objective for every alpha.
"""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks.data import Data, load


class Job(NamedTuple):
    data: Data
    size: int  # of a group
    shares: np.ndarray  # of the largest alpha
    peer: str
    tolerances: tuple[float, ...]


JOBS = {
    "group-path": Job(
        Data(1000, 20_000),
        10,
        np.geomspace(1, 0.01, 100),
        "adelie",
        (1e-6, 1e-8, 1e-10),
    ),
    "multi-task": Job(
        Data(300, 10_000, outputs=20), 1, np.array([0.1]), "sklearn", (1e-2, 3e-3, 1e-3)
    ),
}


def coefficients(
    library: str,
    X: np.ndarray,
    y: np.ndarray,
    size: int,
    alphas: np.ndarray,
    tol: float,
) -> np.ndarray:
    """Shaped (alphas, features) or (targets, features)."""
    if library == "adelie":
        import adelie

        return adelie.grpnet(
            np.asfortranarray(X),
            adelie.glm.gaussian(y),
            groups=np.arange(0, X.shape[1], size),
            lmda_path=alphas,
            tol=tol,
            early_exit=False,
            progress_bar=False,
            n_threads=os.cpu_count(),
        ).betas.toarray()
    if library == "sklearn":
        from sklearn.linear_model import MultiTaskLasso

        return MultiTaskLasso(alphas[0], tol=tol).fit(X, y).coef_
    import jaxlin as jl

    if y.ndim == 2:
        return jl.MultiTaskLasso(alphas[0]).fit(X, y).coef_
    model = jl.GroupLasso(groups=np.arange(X.shape[1]) // size)
    return jl.sweep(model, X, y, alpha=alphas).coef_


def trial(job: Job, library: str, tol: float = 0.0) -> tuple[float, np.ndarray]:
    """The best time of up to five calls, and the objective at each alpha."""
    X, y = load(job.data.cache())
    targets, times = (y - y.mean(axis=0)).reshape(len(y), -1).T, []

    def norms(w: np.ndarray) -> np.ndarray:
        groups = w.reshape(-1, len(targets), X.shape[1] // job.size, job.size)
        return np.sqrt((groups**2).sum(axis=(1, 3)))

    alphas = job.shares * norms(targets @ X).max() / len(y) / job.size**0.5
    while len(times) < 2 or (len(times) < 5 and sum(times) < 5):
        start = time.perf_counter()
        coef = coefficients(library, X, y, job.size, alphas, tol)
        times.append(time.perf_counter() - start)
    errors = (coef @ X.T).reshape(len(alphas), *targets.shape) - targets
    loss = errors.var(axis=2).sum(axis=1) / 2
    return min(times), loss + alphas * job.size**0.5 * norms(coef).sum(axis=1)


def of_peer(job: Job, best: list[float]) -> tuple[str, float, list[float]]:
    for tol in job.tolerances:
        seconds, reached = trial(job, job.peer, tol)
        if (reached / best).max() <= 1 + 1e-4:
            break
    return f"{job.peer}, tol={tol:g}", seconds, reached.tolist()


def main(peer: str = sys.executable) -> None:
    for name, job in JOBS.items():
        seconds, own = trial(job, "jaxlin")
        python = peer if job.peer == "adelie" else sys.executable
        command = python, "-m", __spec__.name, "--peer", name, json.dumps(own.tolist())
        theirs = json.loads(subprocess.check_output(command))
        best = np.minimum(own, theirs[2])
        for who, spent, reached in ("jaxlin", seconds, own), theirs:
            gap, ratio = (reached / best).max() - 1, spent / seconds
            print(f"{name:12}{who:22}{spent:7.2f} s  gap {gap:8.1e}  {ratio:5.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        print(json.dumps(of_peer(JOBS[sys.argv[2]], json.loads(sys.argv[3]))))
    else:
        main(*sys.argv[1:])
