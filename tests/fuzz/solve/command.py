"""What `python -m tests.fuzz --solve` runs and prints."""

import re
from collections import Counter

from tests.fuzz import report
from tests.fuzz.solve import programs
from tests.fuzz.solve.trial import run
from tests.fuzz.workers import run_all

_TOTALS = {
    "ok": "right",
    "miss": "misses",
    "unconverged": "unconverged where the estimator converges",
    "warning": "unconverged otherwise",
    "no optimum": "no finite optimum, rightly",
    "skipped": "derivatives skipped",
    "time-out": "time-outs, each of which ends its seed",
    "unjudged": "unjudged",
}


def _summary(outcomes):
    fitting = sum(outcome.fit_seconds for outcome in outcomes)
    judging = sum(outcome.seconds for outcome in outcomes) - fitting
    yield f"{len(outcomes)} data sets; {fitting:.0f} s fitting, {judging:.0f} s judging"
    for status, title in _TOTALS.items():
        found = [v.reason for o in outcomes for v in o.verdicts if v.status == status]
        yield f"{title}: {len(found)}"
        noise = r"^member \d+: |(?<=wrong): .*|\(.*"
        noise += r"|^derivative.*: " * (status == "skipped")
        kinds = Counter(re.sub(noise, "", reason) for reason in found)
        yield from (f"  {count} {kind}" for kind, count in kinds.most_common() if kind)


def main(args):
    """Print what needs attention, or with `--set` everything. Returns the outcomes."""
    sizes = {*args.size, *["few-shot"] * ("medium" in args.size)}
    seeds = [seed for seed in args.seeds if programs.draw(seed).size in sizes]
    options = {"limit": args.limit, "only": args.only, "number": args.set}
    outcomes = []
    for of_seed in run_all(seeds, args.jobs, run, **options):
        for outcome in of_seed:
            outcomes.append(outcome)
            shown = [v for v in outcome.verdicts if v.status in report.NOTABLE]
            for verdict in shown if args.set is None else outcome.verdicts:
                print(report.line(outcome, verdict), flush=True)
            if args.set is not None and outcome.trace:
                print(outcome.trace)
    print(*_summary(outcomes), sep="\n")
    return outcomes
