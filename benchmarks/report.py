"""Results as a table. `python -m benchmarks.report FILE...` prints saved runs."""

import argparse
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from benchmarks.result import Result

# What the first call of a large workload may cost beyond a later one.
EXTRA_YARDSTICKS = 10
HEADER = [
    "Workload",
    "Shape",
    "First",
    "Later",
    "Yardsticks",
    "Gap",
    "Memory",
    "Fastest peer",
    "Peer time",
    "Peer gap",
    "Ratio",
    "Goal",
    "Missed",
]


@dataclass
class Run:
    machine: str
    versions: dict[str, str]
    yardstick: float | None = None
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "Run":
        run = json.loads(path.read_text())
        return cls(**{**run, "results": [Result.from_json(r) for r in run["results"]]})


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def _row(r: Result, yardstick: float | None) -> list[str]:
    ours, theirs, missed = ["-"] * 5, ["-"] * 3, []
    if trial := r.jaxlin:
        ours[:2] = duration(trial.first), duration(trial.seconds)
        if yardstick:
            cost = (
                trial.first - (0 if r.first_fit_goal else trial.seconds)
            ) / yardstick
            allowed = r.first_fit_goal or EXTRA_YARDSTICKS
            ours[2] = f"{cost:.1f} / {allowed:g}"
            missed += ["first call"] * (cost > allowed)
        if r.peers:
            ours[3] = f"{r.gap(trial):.0e}"
            missed += ["ACCURACY"] * (not r.accurate)
        if r.memory is not None and r.input_bytes:
            ours[4] = f"{r.memory / 1e6:.0f} MB"
            if r.input_bytes > 1e7:
                ours[4] += f" ({r.memory / r.input_bytes:.2f} X)"
        if r.seconds_goal:
            missed += ["speed"] * (trial.seconds > r.seconds_goal)
        elif r.ratio:
            missed += ["speed"] * (r.ratio < r.goal)
        if r.recompilations:
            missed.append(f"{r.recompilations} recompilations")
    if "jaxlin" in r.failures:
        missed.append(r.failures["jaxlin"].upper())
    if peer := r.fastest_peer():
        name = peer.library + "*" * bool(r.peers_from)
        gap = f"{r.gap(peer):.0e}" + ("" if r.counts(peer) else " (too large)")
        theirs = [name, duration(peer.seconds), gap]
    return [
        r.name,
        "{:,} × {:,}".format(*r.shape),
        *ours,
        *theirs,
        f"{r.ratio:.2f}×" if r.ratio else "-",
        duration(r.seconds_goal) if r.seconds_goal else f"{r.goal:g}×",
        ", ".join(missed),
    ]


def render(run: Run, markdown: bool = False) -> str:
    rows = [HEADER, *(_row(result, run.yardstick) for result in run.results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    cells = [[c.ljust(w) for c, w in zip(row, widths, strict=True)] for row in rows]
    if markdown:
        lines = [f"| {' | '.join(row)} |" for row in cells]
    else:
        lines = ["  ".join(row).rstrip() for row in cells]

    notes = []
    if timed := [(r.ratio, r.goal) for r in run.results if r.ratio]:
        ratio, goal = (geometric_mean(c) for c in zip(*timed, strict=True))
        notes.append(
            f"Geometric mean of {len(timed)} ratios: {ratio:.2f}× (goals: {goal:.2f}×)."
        )
    if sources := sorted({r.peers_from for r in run.results if r.peers_from}):
        notes.append(f"(*) Not timed in this run: reused from {', '.join(sources)}.")
    if run.yardstick:
        notes.append(f"One yardstick: {duration(run.yardstick)}.")
    notes.append(f"{run.machine}; {', '.join(dict.fromkeys(run.versions.values()))}.")
    return "\n".join([*lines, "", *notes])


def peer_lines(result: Result) -> list[str]:
    """Each peer's best trial, and the settings that were abandoned."""
    libraries = dict.fromkeys(trial.library for trial in result.peers)
    best = filter(None, map(result.fastest_peer, libraries))
    return [
        *(f"  {t.label}: {duration(t.seconds)}, gap {result.gap(t):.0e}" for t in best),
        *(f"  {name}: {reason}" for name, reason in result.failures.items()),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print saved benchmark runs.")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--markdown", action="store_true")
    args = parser.parse_args()
    print("\n\n".join(render(Run.load(file), args.markdown) for file in args.files))
