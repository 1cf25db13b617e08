"""What a fit leaves behind: plain state, a `Solution`, warnings and progress bars."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import jaxlin as jl

from .common import ALL, CROSS_VALIDATED, each, make_data


def is_plain(value):
    if isinstance(value, BaseEstimator):
        return is_plain(vars(value))
    if type(value) is dict:
        return is_plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    scalars = np.generic | bool | int | float | str | None
    return type(value) is np.ndarray or isinstance(value, scalars)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@each(ALL)
def test_the_state_is_numpy_arrays_and_python_values(model, dtype):
    X, y = make_data(model, classes=3)
    if isinstance(model, jl.Incremental):
        model.set_params(estimator=jl.Ridge(dtype=dtype))
    else:
        model.set_params(dtype=dtype)
    assert is_plain(model.fit(X.astype(np.float32), y))
    assert model.coef_.dtype == dtype


@pytest.mark.parametrize("classes", [2, 3])
@each(ALL)
def test_the_solution_gives_the_linear_predictions(model, classes):
    X, y = make_data(model, classes=classes)
    with pytest.raises(NotFittedError):
        _ = model.solution_
    z = jax.jit(jl.Solution.predict)(model.fit(X, y).solution_, X)
    assert_allclose(z, (X @ model.coef_.T + model.intercept_).squeeze(), atol=1e-4)
    assert model.solution_.converged


@each([jl.LogisticRegression(max_iter=1), jl.LogisticRegressionCV(Cs=2, max_iter=1)])
def test_running_out_of_steps_warns_at_the_callers_line(model):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model.fit(*make_data(model))
    assert caught.pop(ConvergenceWarning).filename == __file__


@each(ALL)
def test_silence_by_default(model, capfd):
    X, y = make_data(model)
    model.fit(X, y)
    jl.sweep(jl.Lasso(), X, y, alpha=[1, 2])
    assert capfd.readouterr() == ("", "")


@each(CROSS_VALIDATED)
def test_verbose_cross_validation_shows_a_bar(model, capsys):
    model.set_params(verbose=1, cv=3).fit(*make_data(model))
    assert "cross-validation: 100%" in capsys.readouterr().err


def test_a_verbose_sweep_counts_models(capsys):
    model = jl.LinearSVC(verbose=True)
    jl.sweep(model, *make_data(model, classes=3), C=[1, 2])
    assert " 2/2 " in capsys.readouterr().err


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("pickles/*")), ids=lambda p: p.name
)
def test_pickles_of_earlier_releases_still_work(path):
    """Each file holds (X, y, [(model, its predictions)]). Never rewrite one."""
    X, y, saved = pickle.loads(path.read_bytes())
    for model, predictions in saved:
        assert_allclose(model.predict(X), predictions, 1e-12)
        assert set(model.get_params(deep=False)) <= set(vars(model))
        assert repr(clone(model)) == repr(model)
        refit = getattr(model, "partial_fit", model.fit)
        assert refit(X, y).score(X, y) > 0
        assert model.fit(X, y).score(X, y) > 0
