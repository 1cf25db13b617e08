"""Draw each workload's ratio beside its goal, from a run saved with --json."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.report import Run

MET, MISSED, INACCURATE = "#2a78b5", "#e39b3a", "#b0b0b0"
LEGEND = {MET: "goal met", MISSED: "goal missed", INACCURATE: "not accurate enough"}
GOAL = {"marker": "|", "markersize": 13, "markeredgewidth": 2, "linestyle": ""}


def draw(run: Run) -> Figure:
    timed = [(r, r.ratio) for r in run.results if r.ratio and not r.seconds_goal]
    if not timed:
        raise SystemExit("No workload in this file has times for jaxlin and a peer.")
    figure = Figure(figsize=(8, 1.6 + 0.28 * len(timed)), layout="constrained")
    ax = figure.subplots()
    colours = set()
    for row, (result, ratio) in enumerate(timed):
        colour = MET if ratio >= result.goal else MISSED
        colour = colour if result.accurate else INACCURATE
        colours.add(colour)
        # Bars start at parity, so a loss points left.
        ax.barh(row, ratio - 1, left=1, height=0.65, color=colour)
        ax.plot(result.goal, row, color="black", **GOAL)
        peer = result.fastest_peer()
        assert peer
        ax.annotate(
            f"{ratio:.3g}× {peer.library}",
            (max(ratio, result.goal, 1), row),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
        )

    values = [value for result, ratio in timed for value in (ratio, result.goal, 1)]
    low, high = 0.8 * min(values), max(values)
    ax.set_xscale("log")
    ax.set_xlim(low, high * (high / low) ** 0.25)
    ticks = [m * 10.0**e for e in range(-3, 5) for m in (1, 2, 5)]
    ticks = [tick for tick in ticks if low <= tick <= ax.get_xlim()[1]]
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    ax.minorticks_off()
    ax.set_yticks(range(len(timed)), [result.name for result, _ in timed])
    ax.set_ylim(len(timed) - 0.4, -0.6)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_title("jaxlin's speed relative to the fastest peer", loc="left")
    reused = any(result.peers_from for result, _ in timed)
    note = "; peers timed in an earlier run" * reused
    ax.set_xlabel(f"Calls after the first; {run.machine}{note}")
    handles = [
        *(Patch(color=c, label=label) for c, label in LEGEND.items() if c in colours),
        Line2D([], [], color="black", label="goal", **GOAL),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    draw(Run.load(args.results)).savefig(args.picture, dpi=150)
