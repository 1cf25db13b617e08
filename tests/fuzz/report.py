"""One line for each case that needs attention, and the totals."""

from collections import Counter

from tests.fuzz.goal import TOLERANCE

NOTABLE = "miss", "time-out", "unjudged", "warning", "unconverged"


def line(outcome, verdict):
    gap = (
        f", gap {verdict.gap:.1e}" if verdict.gap or verdict.status == "warning" else ""
    )
    return (
        f"{verdict.status.upper()} {outcome.seed}: {verdict.reason}{gap} | "
        f"{outcome.case} | {outcome.fit_seconds:.2f} s"
    )


def lines(outcome, statuses=NOTABLE):
    """The case's worst verdict of each status."""
    each = ([v for v in outcome.verdicts if v.status == status] for status in statuses)
    return [line(outcome, max(found, key=lambda v: v.gap)) for found in each if found]


def summary(outcomes):
    verdicts = [verdict for outcome in outcomes for verdict in outcome.verdicts]
    count = Counter(verdict.status for verdict in verdicts)
    undecided = sum(verdict.reason == "undecided" for verdict in verdicts)
    far = sum(v.status == "warning" and v.gap > TOLERANCE for v in verdicts)
    fitting, total = (
        sum(getattr(o, k) for o in outcomes) for k in ("fit_seconds", "seconds")
    )
    slowest = sorted(outcomes, key=lambda outcome: -outcome.fit_seconds)[:5]
    return "\n".join(
        [
            "Slowest fits:",
            *(f"  {o.fit_seconds:.1f} s, seed {o.seed}: {o.case}" for o in slowest),
            f"{len(outcomes)} cases, {len(verdicts)} fits; {fitting:.0f} s fitting, "
            f"{total - fitting:.0f} s judging",
            f"misses: {count['miss']}",
            f"no finite optimum, rightly: {count['no optimum'] - undecided} "
            f"(and {undecided} that the linear programme left open)",
            f"other warnings: {count['warning']} ({far} beaten by more than {TOLERANCE:g})",
            f"time-outs: {count['time-out']}",
            f"unjudged: {count['unjudged']}",
        ]
    )
