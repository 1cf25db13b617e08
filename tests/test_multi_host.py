"""Two processes with their own rows get the fit of the whole."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlin as jl
from jaxlin import losses, penalties

EXAMPLE = Path(__file__).parents[1] / "examples" / "multi_host.py"
# 127.0.0.1 as Linux lists it, for IPv4 and mapped into IPv6.
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}


def listening(parent):
    """The addresses and ports on which the children of a process listen."""
    found = set()
    with contextlib.suppress(OSError):  # a child may exit meanwhile
        for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
            own = {os.readlink(fd) for fd in Path(f"/proc/{child}/fd").iterdir()}
            for table in Path(f"/proc/{child}/net").glob("tcp*"):
                for row in map(str.split, table.read_text().splitlines()[1:]):
                    if row[3] == "0A" and f"socket:[{row[9]}]" in own:
                        found.add(tuple(row[1].split(":")))
    return found


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    output, sockets = tmp_path_factory.mktemp("multi_host") / "output", set()
    with output.open("w") as file:
        launcher = subprocess.Popen([sys.executable, EXAMPLE], stdout=file)
        while launcher.poll() is None:  # the example has its own time limit
            sockets |= listening(launcher.pid)
            time.sleep(0.2)
    assert launcher.returncode == 0
    lines = output.read_text().splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")], sockets


def test_both_processes_get_the_fit_of_the_whole(run):
    load = runpy.run_path(str(EXAMPLE))["load"]
    X, y = map(np.concatenate, zip(load(0), load(1), strict=True))
    solution = jl.solve(X, y, loss=losses.Logistic(), penalty=penalties.L2(0.01))
    model = jl.LogisticRegression(C=0.1).fit(X, y)
    assert sorted(report["process"] for report in run[0]) == [0, 1]
    for report in run[0]:
        assert_allclose(report["solve"], solution.coef, atol=1e-6)
        assert_allclose(report["estimator"], model.coef_[0], atol=1e-6)
        assert report["accuracy"] == pytest.approx(model.score(X, y))


def test_only_loopback_is_listened_on(run):
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        pytest.skip("needs Linux's list of child processes")
    assert len(run[1]) >= 3  # the coordinator, and each process's collectives
    assert {address for address, _ in run[1]} <= LOOPBACK
