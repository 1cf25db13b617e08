"""The estimators behave as scikit-learn's tools expect."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import jaxlin as jl
from tests.slow import slow_but

from .common import ALL, CROSS_VALIDATED, assert_same_fit, each, make_data, make_weights


@pytest.mark.filterwarnings("ignore")
@each(
    [
        *ALL,
        jl.RidgeCV(cv=2, alphas=[1.0, 10.0]),
        jl.Incremental(jl.Lasso(0.01)),
    ]
)
def test_check_estimator(model):
    check_estimator(model)
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.filterwarnings("ignore")
@slow_but("SweepCV(cv=2, estimator=Lasso(), n_alphas=3)", "RidgeClassifierCV()")
@each(
    [
        jl.SweepCV(jl.Lasso(), n_alphas=3, cv=2),
        jl.SweepCV(jl.LogisticRegression(), n_alphas=3, cv=2),
        jl.SweepCV(jl.PoissonRegressor(), {"alpha": [0.1, 1]}, cv=2),
        jl.RidgeClassifierCV(),
        jl.RidgeClassifierCV(cv=2),
        jl.MultiTaskLassoCV(alphas=3, cv=2),
        jl.MultiTaskElasticNetCV(alphas=3, cv=2),
        jl.MultiTaskLasso(0.02),
        jl.MultiTaskElasticNet(0.02),
        jl.GroupLasso(0.02),
        jl.GeneralRegressor(),
        jl.GeneralClassifier(),
    ]
)
def test_check_the_rarer_estimators(model):
    test_check_estimator(model)


@each(ALL)
def test_pipeline_with_pandas_output_in_cross_val_score(model):
    X, y = make_data(model)
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas")
    scores = cross_val_score(pipeline, frame, y, cv=KFold(2), error_score="raise")
    scaler = StandardScaler().fit(X[30:])
    alone = clone(model).fit(scaler.transform(X[30:]), y[30:])
    assert scores[0] == pytest.approx(alone.score(scaler.transform(X[:30]), y[:30]))
    assert list(pipeline.fit(frame, y)[-1].feature_names_in_) == list("abcd")


@each(ALL)
def test_grid_search_routes_weights_and_offsets(model):
    X, y = make_data(model)
    extras = {"sample_weight": make_weights(), "offset": np.linspace(-0.3, 0.3, 60)}
    grid = {"fit_intercept": [True]}
    if isinstance(model, jl.Incremental):
        grid = {"estimator": [None]}
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True, offset=True)
        model.set_score_request(sample_weight=True, offset=True)
        search = GridSearchCV(model, grid, cv=KFold(2), error_score="raise")
        search.fit(X, y, **extras)
    first, second = ({k: v[i : i + 30] for k, v in extras.items()} for i in (0, 30))
    score = clone(model).fit(X[30:], y[30:], **second).score(X[:30], y[:30], **first)
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(score)
    assert_same_fit(search.best_estimator_, model.fit(X, y, **extras))


@each(CROSS_VALIDATED)
def test_groups_are_routed_to_the_splitter(model):
    X, y = make_data(model)
    groups = np.arange(60) % 6
    model.set_params(cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(model)).fit(X, y, groups=groups)[-1]
    model.set_params(cv=list(GroupKFold(3).split(X, y, groups)))
    assert_same_fit(routed, model.fit(X, y))


@each(ALL)
def test_clone_and_pickle(model):
    X, y = make_data(model)
    model.fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert not hasattr(clone(model), "coef_")
    assert_allclose(clone(model).fit(X, y).coef_, model.coef_, rtol=0)


def test_a_subclass_with_its_own_constructor():
    class Doubled(jl.Ridge):
        def __init__(self, half=1.0):
            super().__init__(alpha=2 * half)
            self.half = half

    X, y = make_data()
    assert_same_fit(clone(Doubled(2.0)).fit(X, y), jl.Ridge(4.0).fit(X, y))
