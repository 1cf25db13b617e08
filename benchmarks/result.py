"""The timed calls of one workload, and which of them count."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

JAXLIN_GAP = 1e-6
PEER_GAP = 1e-4


@dataclass
class Trial:
    library: str
    setting: str
    tol: float | None
    first: float
    seconds: float  # The best later call, or the only call.
    score: list[float]

    @property
    def label(self) -> str:
        tol = "" if self.tol is None else f", tol={self.tol:g}"
        return f"{self.library} ({self.setting}{tol})"


@dataclass
class Result:
    name: str
    recipe: str  # Identifies the problem, so that stale peer timings are refused.
    shape: tuple[int, int]
    goal: float
    minimised: bool
    stochastic: bool
    first_fit_goal: float | None = None
    seconds_goal: float | None = None
    jaxlin: Trial | None = None
    peers: list[Trial] = field(default_factory=list)  # The reference comes first.
    failures: dict[str, str] = field(default_factory=dict)
    peers_from: str | None = None
    input_bytes: int | None = None
    memory: int | None = None
    recompilations: int | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Result":
        result = cls(**saved)
        result.jaxlin = Trial(**saved["jaxlin"]) if saved["jaxlin"] else None
        result.peers = [Trial(**trial) for trial in saved["peers"]]
        return result

    def gap(self, trial: Trial) -> float:
        """The worst relative distance from the best objective, or the reference.

        SGD does not reach the optimum, so there the peer's objective is the bar.
        """
        score = np.array(trial.score)
        trials = [*self.peers, self.jaxlin or trial]
        if self.minimised and not self.stochastic:
            same = [t.score for t in trials if len(t.score) == len(score)]
            best = np.fmin.reduce(same)
        else:
            best = np.array(trials[0].score)
        if len(score) != len(trials[0].score) or not np.isfinite(score).all():
            return math.inf
        excess = (score - best) / np.abs(best)
        return float(np.max(excess if self.minimised else np.abs(excess)))

    def counts(self, trial: Trial) -> bool:
        return self.gap(trial) <= PEER_GAP

    def fastest_peer(self, library: str | None = None) -> Trial | None:
        """The fastest accurate trial; failing that, the most accurate one."""
        trials = [t for t in self.peers if library in (None, t.library)]
        if accurate := [t for t in trials if self.counts(t)]:
            return min(accurate, key=lambda t: t.seconds)
        return min(trials, key=self.gap, default=None)

    @property
    def accurate(self) -> bool:
        return self.jaxlin is not None and self.gap(self.jaxlin) <= JAXLIN_GAP

    @property
    def ratio(self) -> float | None:
        peer = self.fastest_peer()
        return peer.seconds / self.jaxlin.seconds if peer and self.jaxlin else None
