"""Objects that earlier code pickled open whole, and give the results that they gave then.

Each file holds (X, y, {name: (kind, pickled object, settings, results)}). Never rewrite
one: add another.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from .uses import USES, fields

STORED = [
    pytest.param(X, y, *entry, id=f"{path.stem}-{name}")
    for path in sorted(Path(__file__).parent.glob("*.pkl"))
    for X, y, entries in [pickle.loads(path.read_bytes())]
    for name, entry in entries.items()
]


def test_every_kind_is_stored():
    assert {entry.values[2] for entry in STORED} == set(USES)


@pytest.mark.parametrize("X, y, kind, pickled, settings, results", STORED)
def test_a_stored_object_gives_the_same_results(X, y, kind, pickled, settings, results):
    thing = pickle.loads(pickled)
    if settings:
        now = fields(thing)
        assert_equal({name: now[name] for name in settings}, settings)
        assert type(thing).__name__ in repr(thing)
    found = USES[kind](thing, X, y)
    # A solver may change its steps, but not where they lead.
    solved = kind in ("solver", "sparse", "penalty")
    for name, expected in results.items():
        if expected.dtype.kind != "f":
            assert_array_equal(found[name], expected, name)
        elif solved and name in ("coef", "intercept", "predictions"):
            assert_allclose(found[name], expected, 0, 1e-5, err_msg=name)
        else:
            single = expected.dtype == np.float32
            assert_allclose(
                found[name], expected, 1e-5 if single else 1e-10, err_msg=name
            )
