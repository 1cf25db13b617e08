"""A seeded differential fuzzer: it draws fits, and tries to beat each answer.

    python -m tests.fuzz --seeds 0:2000 --jobs 2
    python -m tests.fuzz --seeds 123
    python -m tests.fuzz --solve --seeds 0:50 --jobs 2

`draw(123)` returns that case, with its `X`, `y`, `estimator` and `fit_args`.
"""

from tests.fuzz.cases import draw

__all__ = ["draw"]
