"""jaxlin's estimators at their defaults, as the peer of its jitted functions."""

from benchmarks.libraries import Setting
from benchmarks.libraries.jaxlin import estimator
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    run = estimator(p)
    return {"default": Setting(lambda _: run())}
