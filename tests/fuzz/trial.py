"""Fitting and judging one seed, within a time limit."""

import contextlib
import signal
import time
import traceback
import warnings
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from tests.fuzz.cases import draw
from tests.fuzz.checks import Verdict, judge
from tests.fuzz.folds import judge_folds


@dataclass
class Outcome:
    """A verdict for each fit. "time-out" is jaxlin's; "unjudged" is the fuzzer's fault."""

    seed: int | str
    case: str
    verdicts: list = field(default_factory=list)
    fit_seconds: float = 0.0
    seconds: float = 0.0
    trace: str = ""


class _OutOfTime(BaseException):
    """Not an Exception, so that no fallback inside a fit can swallow it."""


@contextlib.contextmanager
def _time_limit(seconds):
    def stop(*_):
        raise _OutOfTime

    earlier = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _fit(case):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        models = case.fit()
    return models, any(issubclass(w.category, ConvergenceWarning) for w in caught)


def _verdicts(case, models, warned):
    for index, model in enumerate(models):
        separate = None
        if case.grid and index == case.seed % len(models):
            separate = clone(model).fit(case.X, case.y, **case.fit_args)
        verdict = judge(case, model, warned, separate)
        if case.grid and verdict.status in ("miss", "warning"):
            verdict = verdict._replace(reason=f"member {index}: {verdict.reason}")
        yield verdict
    if not warned:
        yield from judge_folds(case, models[0])
    elif all(model.converged_ for model in models):
        yield Verdict("warning", "from a fold or an inner fit")


def _raised_by_jaxlin(error):
    frames = traceback.walk_tb(error.__traceback__)
    return any(f.f_globals["__name__"].startswith("jaxlin") for f, _ in frames)


def run(seed, limit=30.0, only=""):
    """The seed's outcome, or None if its description lacks the words in `only`.

    The fit has `limit` seconds, and the judging four times as many.
    """
    case = draw(seed)
    if only not in str(case):
        return None
    outcome = Outcome(seed, str(case))
    return attempt(outcome, partial(_fit, case), partial(_verdicts, case), limit)


def attempt(outcome, fit, verdicts, limit):
    """Fill `outcome` with `verdicts(*fit())`, or with what went wrong."""
    start, fitted = time.perf_counter(), None
    try:
        with _time_limit(limit):
            fitted = fit()
        outcome.fit_seconds = time.perf_counter() - start
        with (
            _time_limit(4 * limit),
            np.errstate(all="ignore"),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            for verdict in verdicts(*fitted):
                outcome.verdicts.append(verdict)
    except _OutOfTime:
        status = "unjudged" if fitted else "time-out"
        outcome.verdicts.append(Verdict(status, "out of time"))
    except Exception as error:
        status = "miss" if _raised_by_jaxlin(error) or not fitted else "unjudged"
        outcome.verdicts.append(Verdict(status, f"raised {error!r:.120}"))
        outcome.trace = traceback.format_exc()
    outcome.seconds = time.perf_counter() - start
    if not fitted:
        outcome.fit_seconds = outcome.seconds
    return outcome
