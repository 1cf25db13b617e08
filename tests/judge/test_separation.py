"""Where no finite optimum exists, the fit names the columns and stays usable."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl

from .truth import each_storage, newton, one_hot, unknowns, with_ones


def named(fit):
    """The columns in the one warning that `fit` gives."""
    with pytest.warns(ConvergenceWarning, match="no finite optimum") as caught:
        fit()
    (message,) = (str(each.message) for each in caught)
    return re.search(r"for ever: (.*?)\. Pen", message)[1].split(", ")


def escaping(model, *data, **options):
    names = named(lambda: model.fit(*data, **options))
    assert not model.converged_ and model.optimality_ == np.inf
    assert abs(unknowns(model)).max() < 1e3
    return names


def clinics():
    """Two measurements and two flags. Rows with the last flag have no events."""
    rng = np.random.default_rng(51)
    X = np.c_[rng.normal(size=(320, 2)), rng.random((320, 2)) < [0.3, 0.06]]
    return X, rng.poisson(np.exp(0.3 * X[:, 0] + 0.4 * X[:, 2])) * (1 - X[:, 3])


@each_storage
@pytest.mark.parametrize(
    "model, loss",
    [
        (jl.PoissonRegressor(alpha=0), "poisson"),
        (jl.TweedieRegressor(power=1.4, alpha=0), "tweedie"),
        (jl.LogisticRegression(penalty=None), "logistic"),
    ],
)
def test_the_other_rows_get_their_own_optimum(model, loss, storage):
    X, y = clinics()
    y, rest = y.clip(max=1) if loss == "logistic" else y, X[:, 3] == 0
    assert escaping(model, storage(X), y) == ["x3"]
    best = newton(loss, X[rest, :3], y[rest], setting=1.4)
    assert_allclose(np.delete(unknowns(model), 3), best, atol=2e-3)
    assert unknowns(model)[3] < -8


@pytest.mark.parametrize("count, dense", [(30, True), (30, False), (700, False)])
def test_groups_with_no_counts_under_an_offset(count, dense):
    rng, n = np.random.default_rng(52), 40 * count
    group, hours = np.arange(n) % count, rng.uniform(0.2, 3, n)
    y = rng.poisson(0.6 * hours) * ~np.isin(group, [4, 17])
    X, model = one_hot(group, count)[:, 1:], jl.PoissonRegressor(alpha=0)
    X = X.toarray() if dense else X
    assert escaping(model, X, y, offset=np.log(hours)) == ["x3", "x16"]
    rate = np.bincount(group, y) / np.bincount(group, hours)
    assert_allclose(model.predict(X, offset=0), rate[group], 1e-2, 1e-4)


@each_storage
def test_groups_with_no_amounts_among_crossed_factors(storage):
    rng = np.random.default_rng(53)
    origin, target = rng.integers(0, 20, (2, 500))
    X = sparse.hstack([one_hot(origin, 20), one_hot(target, 20)]).toarray()
    y = (
        rng.lognormal(3, 1.5, 500)
        * (rng.random(500) < 0.6)
        * (origin != 6)
        * (target != 2)
    )
    model = jl.PoissonRegressor(alpha=0)
    assert escaping(model, storage(X), y) == ["x6", "x22"]
    assert_allclose(model.predict(X) @ X, y @ X, 1e-2, 1e-2)


@each_storage
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_only_an_unpenalised_column_escapes(l1_ratio, storage):
    X, y = clinics()
    model = jl.PoissonRegressor(alpha=0.02, l1_ratio=l1_ratio)
    assert model.set_params(penalty_factor=[0, 0, 0, 1]).fit(storage(X), y).converged_
    assert escaping(model.set_params(penalty_factor=[1, 1, 0, 0]), storage(X), y) == [
        "x3"
    ]


@each_storage
def test_only_a_bound_on_its_own_side_stops_an_escape(storage):
    X, y = clinics()
    model = jl.PoissonRegressor(alpha=0, bounds=(None, 5))
    assert escaping(model, storage(X), y) == ["x3"]
    model.set_params(bounds=(-6, None)).fit(storage(X), y)
    best = newton("poisson", X[:, :3], y, offset=-6 * X[:, 3])
    assert_allclose(unknowns(model), np.insert(best, 3, -6), atol=1e-3)


@each_storage
def test_a_single_event_is_enough_for_an_optimum(storage):
    X, y = clinics()
    y[X[:, 3].argmax()] = 1
    model = jl.PoissonRegressor(alpha=0).fit(storage(X), y)
    assert_allclose(unknowns(model), newton("poisson", X, y), atol=1e-3)
    weight = 1.0 * (np.arange(320) != X[:, 3].argmax())
    assert escaping(model, storage(X), y, weight) == ["x3"]


@each_storage
def test_a_combination_of_columns_that_separates(storage):
    rng = np.random.default_rng(54)
    X = rng.integers(0, 4, (400, 3)) * 1.0
    y = np.where(X[:, 0] == X[:, 2], rng.random(400) < 0.5, X[:, 0] > X[:, 2])
    model = jl.LogisticRegression(penalty=None)
    assert escaping(model, storage(X), y) == ["x0", "x2"]
    assert (model.predict(X) == y)[X[:, 0] != X[:, 2]].all()


@each_storage
def test_a_class_that_one_group_never_takes(storage):
    X, _ = clinics()
    y = np.random.default_rng(55).integers(0, 3 - X[:, 3])
    model = jl.LogisticRegression(penalty=None)
    assert escaping(model, storage(X), y) == ["x3"]
    miss = model.predict_proba(X) - np.eye(3)[y]
    assert abs(with_ones(X).T @ miss).max() < 1e-3 * len(y)


@each_storage
@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_without_weight_sends_the_intercept_off(classes, storage):
    X, y = clinics()[0], np.arange(320) % classes
    model = jl.LogisticRegression()
    assert escaping(model, storage(X), y, 1.0 * (y != 1)) == ["the intercept"]
    assert model.predict_proba(X)[:, 1].max() < 1e-4


def test_no_counts_at_all_send_the_intercept_off():
    X, model = clinics()[0], jl.PoissonRegressor()
    assert escaping(model, X, np.zeros(320)) == ["the intercept"]
    assert model.predict(X).max() < 1e-4


def test_columns_go_by_their_names_and_their_places_in_x():
    X, y = clinics()
    X = np.c_[np.linspace(-1, 1, 320), X]
    frame = pd.DataFrame(X, columns=["exposure", "age", "dose", "urban", "closed"])
    model = jl.PoissonRegressor(alpha=0)
    assert escaping(model, frame, y) == ["closed"]
    assert escaping(model.set_params(offset_column="exposure"), frame, y) == ["closed"]
    assert escaping(model.set_params(offset_column=0), X, y) == ["x4"]


@each_storage
def test_a_sweep_marks_only_the_fit_that_escapes(storage):
    (X, y), grids = clinics(), []
    model, alphas = jl.PoissonRegressor(), [0.1, 0, 1e-5]
    names = named(lambda: grids.append(jl.sweep(model, storage(X), y, alpha=alphas)))
    assert names == ["x3"] and grids[0].converged_.tolist() == [True, False, True]
    assert_allclose(unknowns(grids[0][2]), newton("poisson", X, y, 1e-5), atol=2e-2)


def test_cross_validation_reports_a_fold_that_escapes():
    X, y = clinics()
    y[X[:, 3].argmax()] = 1  # the fold that holds this row out is separable
    model = jl.LogisticRegressionCV(Cs=2, cv=3, penalty_factor=[1, 1, 1, 0])
    assert named(lambda: model.fit(X, y > 0)) == ["x3"]
    assert abs(model.coef_).max() < 10
