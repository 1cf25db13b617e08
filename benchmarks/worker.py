"""The process in which one library solves one workload, a request at a time.

Requests and replies are JSON lines, because the two ends may run different versions
of Python and NumPy.
"""

import json
import os
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.libraries import Setting
from benchmarks.objectives import score
from benchmarks.problem import Problem, build
from benchmarks.workloads import WORKLOADS

MAX_REPEATS = 500


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(s.split()[1]) * 1024 for s in lines if s.startswith(field))


def reset_peak_memory() -> int | None:
    """Return the memory now in use, or None where the peak cannot be reset."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
        return resident_bytes("VmRSS")
    except OSError:
        return None


def measure(
    problem: Problem, setting: Setting, tol: float | None, budget: float
) -> dict[str, Any]:
    """Call once, and again until `budget` seconds have passed."""
    before = reset_peak_memory()
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < MAX_REPEATS):
        answer = None  # Otherwise the last answer counts towards this call's memory.
        start = time.perf_counter()
        answer = setting.run(tol)
        times.append(time.perf_counter() - start)
    memory = None if before is None else resident_bytes("VmHWM") - before
    scores = score(problem, answer).tolist()
    return {"seconds": min(times), "memory": memory, "score": scores}


def input_bytes(X: Any) -> int:
    if hasattr(X, "indptr"):
        return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    return getattr(X, "values", X).nbytes


def main(library: str, workload: str, folder: str) -> None:
    # Libraries print, some from C, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    adapter = import_module(f"benchmarks.libraries.{library}")
    if library != "jaxlin":
        warnings.simplefilter("ignore")  # Loose tolerances are deliberate.
    problem = build(WORKLOADS[workload], Path(folder))
    settings = adapter.settings(problem)
    tols = {name: setting.tols for name, setting in settings.items()}
    print(json.dumps({"tols": tols, "bytes": input_bytes(problem.X)}), file=replies)
    for line in sys.stdin:
        request = json.loads(line)
        if "setting" in request:
            setting = settings[request["setting"]]
            reply = measure(problem, setting, request["tol"], request["budget"])
        else:
            reply = {"count": adapter.count_recompilations(problem)}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
