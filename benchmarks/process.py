"""Interpreters and worker processes, seen from the runner."""

import json
import os
import select
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.libraries import DISTRIBUTIONS

ROOT = Path(__file__).resolve().parent.parent
LIST_VERSIONS = """
import importlib.metadata as m, json
found = {d.name.lower().replace("_", "-"): d.version for d in m.distributions()}
print(json.dumps(found))
"""


class Failure(Exception):
    """A worker crashed or ran out of time."""


def output(python: str, *arguments: str) -> str:
    command = [python, *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True, timeout=120).strip()


def find_libraries(pythons: list[str]) -> dict[str, tuple[str, str]]:
    """Map each installed library to the first interpreter with it, and its version."""
    found: dict[str, tuple[str, str]] = {}
    for python in pythons:
        versions = json.loads(output(python, "-c", LIST_VERSIONS))
        for library, needs in DISTRIBUTIONS.items():
            if all(name in versions for name in needs):
                found.setdefault(library, (python, f"{needs[0]} {versions[needs[0]]}"))
    return found


class Worker:
    """Starts on first use, and again after a failure."""

    def __init__(self, python: str, library: str, workload: str, folder: Path) -> None:
        self.library = library
        self._command = [python, "-m", "benchmarks.worker", library, workload, folder]
        self._process: subprocess.Popen[str] | None = None
        self._greeting: dict[str, Any] = {}
        self.warm = False

    def start(self) -> dict[str, Any]:
        if self._process is None:
            # A persistent cache would hide compilation from the first call.
            env = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
            if self.library == "sklearn_gpu":
                env["SCIPY_ARRAY_API"] = "1"
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=env
            )
            self._greeting = self._receive(300)
        return self._greeting

    def ask(self, limit: float, **request: Any) -> dict[str, Any]:
        self.start()
        assert self._process and self._process.stdin
        print(json.dumps(request), file=self._process.stdin, flush=True)
        reply = self._receive(limit)
        self.warm = True
        return reply

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
        self._process, self.warm = None, False

    def _receive(self, limit: float) -> dict[str, Any]:
        assert self._process and self._process.stdout
        ready = select.select([self._process.stdout], [], [], limit)[0]
        if ready and (line := self._process.stdout.readline()):
            return json.loads(line)
        self.close()
        raise Failure("crashed" if ready else f"stopped after {limit:.1f} s")
