"""Time jaxlin beside whichever peers are installed, at the same accuracy."""

import argparse
import os
import platform
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.data import GENERATOR
from benchmarks.libraries import DISTRIBUTIONS
from benchmarks.objectives import is_minimised
from benchmarks.problem import BATCH_ROWS, Workload
from benchmarks.process import Failure, Worker, find_libraries, output
from benchmarks.report import Run, duration, peer_lines, render
from benchmarks.result import Result
from benchmarks.runner import log, time_jaxlin, time_peer
from benchmarks.workloads import GROUPS, WORKLOADS


def parse() -> argparse.Namespace:
    listing = (f"{g}: {' '.join(w.name for w in ws)}." for g, ws in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=" ".join(listing)
    )
    add = parser.add_argument
    add("names", nargs="*", default=["main"], metavar="WORKLOAD_OR_GROUP")
    several = {"nargs": "+", "action": "extend", "default": []}
    add("--peer-python", **several, metavar="PATH", help="interpreters with peers")
    add("--peers-from", **several, metavar="FILE", help="reuse earlier peer timings")
    add("--only", default=",".join(DISTRIBUTIONS), metavar="LIB,...")
    add("--scale-rows", type=float, default=1.0, metavar="X")
    add("--limit", type=float, default=120.0, help="seconds allowed for one call")
    add("--json", type=Path, metavar="FILE", help="save every trial")
    add("--markdown", action="store_true", help="print the table as Markdown")
    args = parser.parse_args()

    args.only = args.only.split(",")
    for kind, given, known in [
        ("workload or group", args.names, [*GROUPS, *WORKLOADS]),
        ("library", args.only, DISTRIBUTIONS),
    ]:
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {kind} {unknown[0]}; choose from {' '.join(known)}")
    if missing := [path for path in args.peer_python if not shutil.which(path)]:
        parser.error(f"no such interpreter: {missing[0]}")
    if missing := [path for path in args.peers_from if not Path(path).is_file()]:
        parser.error(f"no such file: {missing[0]}")
    if args.scale_rows <= 0 or args.limit <= 0:
        parser.error("--scale-rows and --limit must be positive")
    return args


def select(names: list[str], scale: float) -> list[Workload]:
    chosen = {
        w.name: w for name in names for w in GROUPS.get(name) or [WORKLOADS[name]]
    }
    workloads = list(chosen.values())
    if any(w.form == "device" for w in workloads):
        backend = output(
            sys.executable, "-c", "import jax;print(jax.default_backend())"
        )
        if backend != "gpu":
            log("JAX has no GPU here: the GPU workloads are skipped.")
            workloads = [w for w in workloads if w.form != "device"]
    for i, w in enumerate(workloads):
        if w.data.generated:
            rows = max(BATCH_ROWS, round(w.data.rows * scale))
            workloads[i] = replace(w, data=replace(w.data, rows=rows))
    return workloads


def empty_result(w: Workload) -> Result:
    recipe = (w.data, w.estimator, w.params, w.call, w.shrink, w.n_alphas, w.form)
    return Result(
        w.name,
        recipe=f"{GENERATOR} {recipe}",
        shape=(w.data.rows, w.data.columns),
        goal=w.goal,
        minimised=is_minimised(w),
        stochastic=w.estimator.startswith("SGD"),
        first_fit_goal=w.first_fit_goal,
        seconds_goal=w.seconds_goal,
    )


def main() -> int:
    args = parse()
    # Not resolved: following a virtual environment's symlink would leave it.
    others = [os.path.abspath(shutil.which(path) or path) for path in args.peer_python]
    found = find_libraries([sys.executable, *others])
    found = {library: found[library] for library in args.only if library in found}
    workloads = select(args.names, args.scale_rows)
    if not workloads:
        return 0

    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    run = Run(machine, {})
    earlier: dict[str, tuple[str, Run, Result]] = {}
    for file in args.peers_from:
        saved = Run.load(Path(file))
        earlier |= {r.recipe: (file, saved, r) for r in saved.results if r.peers}
    if "jaxlin" in found:
        python = found["jaxlin"][0]
        timings = (output(python, "-m", "benchmarks.yardstick") for _ in range(3))
        run.yardstick = median(map(float, timings))

    for workload in workloads:
        log(workload.name)
        result, peers = empty_result(workload), workload.peers
        if result.recipe in earlier:
            file, saved, old = earlier[result.recipe]
            result.peers, result.peers_from = old.peers, old.peers_from or file
            run.versions |= {t.library: saved.versions[t.library] for t in old.peers}
            peers = ()
        elif args.peers_from:
            log("  no saved peers for this exact problem")
        for library in ("jaxlin", *peers):
            if library not in found:
                if library in args.only:
                    log(f"  {library}: not installed, skipped")
                continue
            python, run.versions[library] = found[library]
            measure = time_jaxlin if library == "jaxlin" else time_peer
            folder = workload.data.cache()
            with closing(Worker(python, library, workload.name, folder)) as worker:
                try:
                    measure(result, worker, args.limit)
                except Failure as failure:
                    result.failures[library] = str(failure)
        if result.jaxlin:
            log(f"  jaxlin: {duration(result.jaxlin.seconds)}")
        for line in [] if result.peers_from else peer_lines(result):
            log(line)
        run.results.append(result)
        if args.json:
            run.save(args.json)  # After every workload, so Ctrl-C loses little.

    print(render(run, args.markdown))
    # Speed varies with the machine; only a wrong or missing answer is an error.
    return any(
        "jaxlin" in r.failures or (r.jaxlin and not r.accurate) for r in run.results
    )


if __name__ == "__main__":
    sys.exit(main())
