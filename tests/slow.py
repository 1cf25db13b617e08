"""Compiling a fit takes seconds, so by default only some cases of such tests run.

`pytest -m slow` runs the others.
"""

import pytest


def slow_but(*kept):
    """Mark a test's cases as slow, except those whose ids are `kept`."""

    def mark(test):
        test.quick_cases = kept
        return test

    return mark


def mark_slow_cases(items):
    for item in items:
        kept = getattr(getattr(item, "function", None), "quick_cases", None)
        if kept is not None and item.callspec.id not in kept:
            item.add_marker(pytest.mark.slow)
