"""Fit seeded random problems, and try to beat each answer. Exits with 1 on any miss."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from tests.fuzz import report, speed
from tests.fuzz.cases import size_of
from tests.fuzz.features import SIZES
from tests.fuzz.solve import command
from tests.fuzz.workers import run_all


def _seeds(text):
    spans = [[int(end) for end in part.split(":")] for part in text.split(",")]
    return [seed for s in spans for seed in (range(*s) if len(s) > 1 else s)]


def _arguments():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add(
        "--seeds",
        type=_seeds,
        default="0:200",
        help="0:2000, 3,17,40, or one to replay",
    )
    add("--jobs", type=int, default=1, help="processes")
    add("--limit", type=float, default=30, help="seconds for a fit")
    add("--only", default="", help="keep the cases whose description has this text")
    add("--size", choices=SIZES, nargs="+", default=list(SIZES))
    add("--json", type=Path, help="write every outcome to this file")
    add("--solve", action="store_true", help="fuzz `solve` and `path` in float32")
    add(
        "--speed",
        action="store_true",
        help="list the fits that scikit-learn does sooner",
    )
    add("--set", type=int, help="with --solve, run only this data set of each seed")
    args = parser.parse_args()
    if args.set is not None and not args.solve:
        parser.error("--set needs --solve")
    return args


def _estimators(args):
    outcomes = []
    seeds = [seed for seed in args.seeds if size_of(seed) in args.size]
    for outcome in filter(
        None, run_all(seeds, args.jobs, limit=args.limit, only=args.only)
    ):
        outcomes.append(outcome)
        shown = report.lines(outcome)
        if len(args.seeds) == 1:
            shown = [report.line(outcome, v) for v in outcome.verdicts] + [
                outcome.trace
            ]
        for line in shown:
            print(line, flush=True)
    print(report.summary(outcomes))
    return outcomes


def main():
    args = _arguments()
    if args.speed:
        return int(speed.main(args.seeds, args.only))
    outcomes = command.main(args) if args.solve else _estimators(args)
    if args.json:
        args.json.write_text(json.dumps([asdict(outcome) for outcome in outcomes]))
    return int(any(report.lines(outcome, ["miss"]) for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
