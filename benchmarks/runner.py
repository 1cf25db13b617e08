"""Time jaxlin once, and search each peer for its fastest accurate setting."""

import math
import sys

from benchmarks.libraries import COMPILING
from benchmarks.process import Failure, Worker
from benchmarks.result import Result, Trial

REPEAT_SECONDS = 1.5
# A setting this many times slower than the leader is not pursued.
HOPELESS = 1.5
# Calls longer than this are not repeated: noise is small beside them.
LONG_SECONDS = 5.0


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def time_jaxlin(result: Result, worker: Worker, limit: float) -> None:
    call = {"setting": "default", "tol": None}
    result.input_bytes = worker.start()["bytes"]
    first = worker.ask(limit, **call, budget=0)
    later = worker.ask(limit + REPEAT_SECONDS, **call, budget=REPEAT_SECONDS)
    result.jaxlin = Trial(
        "jaxlin", "default", None, first["seconds"], later["seconds"], later["score"]
    )
    # The first call, since later ones reuse memory that the allocator has kept.
    result.memory = first["memory"]
    if result.first_fit_goal:
        result.recompilations = worker.ask(limit)["count"]


def time_peer(result: Result, worker: Worker, limit: float) -> None:
    for setting, tols in worker.start()["tols"].items():
        try:
            _climb(result, worker, setting, tols, limit)
        except Failure as failure:
            result.failures[f"{worker.library} ({setting})"] = str(failure)


def _climb(
    result: Result, worker: Worker, setting: str, tols: list[float | None], limit: float
) -> None:
    """Tighten the tolerance until the answer counts or can no longer win."""

    def attempt(tol: float | None, allowed: float) -> Trial:
        if worker.library in COMPILING and not worker.warm:
            worker.ask(limit, setting=setting, tol=tols[0], budget=0)
        reply = worker.ask(allowed, setting=setting, tol=tol, budget=0)
        seconds = reply["seconds"]
        trial = Trial(worker.library, setting, tol, seconds, seconds, reply["score"])
        result.peers.append(trial)
        return trial

    # Without a reference, any answer would count as the best one.
    reference = None
    if not result.peers:
        try:
            reference = attempt(tols[-1], limit)
        except Failure as failure:
            if len(tols) == 1:
                raise
            result.failures[f"{worker.library} (tightest reference)"] = str(failure)
            tols = tols[:-3]
            reference = attempt(tols[-1], limit)

    for tol in tols:
        lead = _leading_seconds(result)
        if reference and tol == reference.tol:
            trial = reference
        else:
            trial = attempt(tol, min(limit, HOPELESS * lead + 2))
        if trial.seconds > HOPELESS * lead + 0.05:
            return
        if result.counts(trial):
            if trial.seconds < LONG_SECONDS:
                again = worker.ask(
                    limit, setting=setting, tol=tol, budget=REPEAT_SECONDS
                )
                trial.seconds = min(trial.seconds, again["seconds"])
            return


def _leading_seconds(result: Result) -> float:
    leader = result.fastest_peer()
    return leader.seconds if leader and result.counts(leader) else math.inf
