"""One adapter per library, imported only in that library's own process.

An adapter has `settings(problem)`, which names the ways to solve the problem, the
most promising first. Whatever a library needs beyond the given input (a change of
layout, centring) happens inside the timed call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

# Adapter: the distributions that it needs, the one whose version is reported first.
DISTRIBUTIONS = {
    "jaxlin": ("jax",),
    "estimator": ("jax",),
    "sklearn": ("scikit-learn",),
    "sklearn_gpu": ("scikit-learn", "torch"),
    "intelex": ("scikit-learn-intelex",),
    "skglm": ("skglm",),
    "celer": ("celer",),
    "glum": ("glum",),
    "adelie": ("adelie",),
    "glmnet": ("python-glmnet",),
    "liblinear": ("liblinear-multicore",),
    "rehline": ("rehline",),
}
# These compile on their first call, which must not count against them.
COMPILING = ("skglm", "sklearn_gpu")

LADDER = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-9)
# For the libraries whose tolerance bounds a squared step.
SQUARED_LADDER = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-13)
# For those whose tolerance bounds the gradient of a sum over the rows, not a mean.
SUMMED_LADDER = (1e4, 1e3, 1e2, 1e1, 1.0, 1e-1, 1e-3, 1e-6, 1e-9)


class Setting(NamedTuple):
    """`run(tol)` is the timed call; `tols` go from loose to tight."""

    run: Callable[[Any], Any]
    tols: tuple[float | None, ...] = (None,)


class Fitted(NamedTuple):
    coef_: Any
    intercept_: Any
