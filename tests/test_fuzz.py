"""A quick slice of the fuzzer. `python -m tests.fuzz --seeds SEED` replays a failure."""

import pytest

from tests.fuzz import report
from tests.fuzz.cases import size_of
from tests.fuzz.solve import trial as solve_trial
from tests.fuzz.trial import run
from tests.slow import slow_but

SLICES = [("small", range(first, first + 200)) for first in range(0, 800, 200)]
SLICES += [("medium", range(150)), ("tall", range(150))]


@pytest.mark.parametrize(("size", "seeds"), SLICES, ids=str)
def test_no_answer_is_beaten(size, seeds):
    outcomes = [run(seed, limit=60) for seed in seeds if size_of(seed) == size]
    faults = "miss", "time-out", "unjudged"
    found = [line for outcome in outcomes for line in report.lines(outcome, faults)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("seed", [17, 21])
@slow_but("17")
def test_no_float32_fit_or_derivative_is_wrong(seed):
    """`python -m tests.fuzz --solve --seeds SEED --set NUMBER` replays a failure."""
    outcomes = solve_trial.run(seed, limit=60)
    faults = "miss", "unconverged", "time-out", "unjudged"
    found = [line for outcome in outcomes for line in report.lines(outcome, faults)]
    assert not found, "\n".join(found)
    verdicts = [verdict for outcome in outcomes for verdict in outcome.verdicts]
    assert any(v.status == "ok" and "derivative" in v.reason for v in verdicts)
