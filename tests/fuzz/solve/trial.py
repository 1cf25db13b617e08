"""Running and judging one program on its data sets."""

from functools import partial

import jax

from tests.fuzz.checks import Verdict
from tests.fuzz.solve import datasets, programs
from tests.fuzz.solve.calls import Caller
from tests.fuzz.solve.derivatives import judge_derivatives
from tests.fuzz.solve.fits import judge_fit
from tests.fuzz.solve.goals import goals_of
from tests.fuzz.trial import Outcome, attempt


def verdicts(program, data, thetas, converged, gradients):
    statuses = []
    for index, fit in enumerate(zip(data.members, thetas, converged, strict=True)):
        verdict = judge_fit(goals_of(program, fit[0]), *fit[1:])
        if program.batch:
            verdict = verdict._replace(reason=f"member {index}: {verdict.reason}")
        statuses.append(verdict.status)
        yield verdict
    # One unconverged member makes the derivative by a shared argument NaN.
    if converged.all() and statuses[data.probed] == "ok":
        yield from judge_derivatives(program, data, thetas[data.probed], gradients)
    elif program.variables:
        yield Verdict("skipped", "derivatives: a fit is wrong or unconverged")


def run(seed, limit=30.0, only="", number=None):
    """An outcome for each data set, or for that of this `number` alone."""
    program, outcomes = programs.draw(seed), []
    if only not in str(program):
        return outcomes
    call = Caller(program)
    for k in range(program.data_sets) if number is None else [number]:
        data = datasets.draw(program, k)
        outcome = Outcome(f"{seed} --set {k}", f"{program} | {data.description}")
        judge = partial(verdicts, program, data)
        outcomes.append(attempt(outcome, partial(call, data), judge, limit))
        if any(verdict.status == "time-out" for verdict in outcome.verdicts):
            break
    jax.clear_caches()  # compiled programs would exhaust the memory mappings
    return outcomes
