"""A sweep equals separate fits."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import jaxlin as jl

from .common import assert_same_fit, make_data, make_weights, tight

ALPHAS = [0.01, 0.3, 0.05]
SWEEPS = [
    (jl.LinearRegression(), {"tol": [1e-9, 1e-8]}),
    (jl.Ridge(), {"alpha": [1, 0, 100]}),
    (jl.Ridge(positive=True), {"alpha": [1, 0, 100]}),
    (jl.RidgeClassifier(class_weight="balanced"), {"alpha": [1, 100]}),
    (jl.Lasso(normalize=True), {"alpha": ALPHAS}),
    (jl.Lasso(penalty_factor=[0, 1, 2, 9], bounds=(-0.1, 0.8)), {"alpha": [0.1, 0, 9]}),
    (jl.ElasticNet(), {"l1_ratio": [1, 0, 0.5], "alpha": ALPHAS}),
    (jl.LogisticRegression(), {"C": [1, 0.01], "l1_ratio": [0, 0.5]}),
    (jl.LogisticRegression(multi_class="ovr", bounds=(0, 1)), {"alpha": [1, 9]}),
    (jl.LinearSVC(), {"C": [0.1, 1], "intercept_scaling": [1, 10]}),
    (jl.LinearSVC(loss="hinge"), {"C": [0.1, 1]}),
    (jl.LinearSVR(), {"C": [0.1, 1], "epsilon": [0, 0.5]}),
    (jl.HuberRegressor(), {"epsilon": [1.2, 2], "alpha": [1e-4, 10]}),
    (jl.QuantileRegressor(), {"quantile": [0.2, 0.9], "alpha": [0, 0.05]}),
    (jl.PoissonRegressor(l1_ratio=0.5), {"alpha": ALPHAS}),
    (jl.GammaRegressor(), {"alpha": ALPHAS}),
    (jl.TweedieRegressor(alpha=0.1), {"power": [0, 1, 1.5, 3]}),
    (jl.RidgeCV(), {"alphas": [0.1, 10]}),
    (jl.LassoCV(alphas=4, cv=2), {"eps": [0.01, 0.5]}),
    (jl.ElasticNetCV(alphas=4, cv=2), {"l1_ratio": [0.2, 1]}),
    (jl.LogisticRegressionCV(cv=2, scoring="neg_log_loss"), {"Cs": [2, 3]}),
]


def assert_separate(model, grids, X, y, s=None, offset=None):
    grid = jl.sweep(tight(model), X, y, sample_weight=s, offset=offset, **grids)
    points = itertools.product(*grids.values())
    assert grid.params == [dict(zip(grids, point, strict=True)) for point in points]
    predictions, scores = grid.predict(X, offset), grid.score(X, y, s, offset)
    for i, params in enumerate(grid.params):
        alone = tight(model, **params).fit(X, y, s, offset)
        assert grid[i].get_params() == alone.get_params()
        assert_same_fit(grid[i], alone, 1e-5)
        assert_allclose(grid.coef_[i], grid[i].coef_, rtol=0)
        assert_allclose(grid.intercept_[i], grid[i].intercept_, rtol=0)
        assert_allclose(predictions[i], alone.predict(X, offset), 1e-5, 1e-6)
        assert scores[i] == pytest.approx(alone.score(X, y, s, offset), abs=1e-5)


@pytest.mark.parametrize(("model", "grids"), SWEEPS, ids=str, indirect=["model"])
def test_equals_separate_fits(model, grids):
    X, y = make_data(model)
    assert_separate(model, grids, pd.DataFrame(X, columns=list("abcd")), y)
    X, y = make_data(model, classes=3)
    offset = np.sin(np.arange(60)) / 2
    assert_separate(model, grids, sparse.csr_array(X), y, make_weights(), offset)


@pytest.mark.parametrize("shape", [(60, 4), (30, 250)], ids=str)
@pytest.mark.parametrize("model", [jl.Ridge(), jl.ElasticNet()], ids=str, indirect=True)
def test_several_targets_tall_and_wide(model, shape):
    X, y = make_data(None, *shape)
    offset = np.cos(X[:, :2])
    assert_separate(model, {"alpha": [0.3, 1]}, X, np.c_[y, -(y**2)], offset=offset)


def test_the_estimator_is_left_unfitted():
    model = jl.Lasso()
    assert len(jl.sweep(model, *make_data(), alpha=np.logspace(-2, 0, 70))) == 70
    assert vars(model) == vars(jl.Lasso())


def test_one_warning_counts_the_unconverged_fits():
    model = jl.LogisticRegression(max_iter=1)
    with pytest.warns(ConvergenceWarning, match="in 2 of 2 fits") as caught:
        grid = jl.sweep(model, *make_data(model), C=[1, 100])
    assert [w.filename for w in caught if w.category is ConvergenceWarning] == [
        __file__
    ]
    assert not grid.converged_.any()


@pytest.mark.parametrize(
    ("estimator", "grids", "message"),
    [
        (jl.Lasso(), {"C": [1]}, "'C' is not a parameter"),
        (jl.Lasso(), {"positive": [True]}, "'positive' cannot be swept"),
        (jl.Lasso(), {"alpha": []}, "non-empty"),
        (jl.Lasso(), {"alpha": [1, -1]}, "'alpha' parameter"),
        (jl.Lasso(), {}, "at least one parameter"),
        (linear_model.Lasso(), {"alpha": [1]}, "needs a jaxlin estimator"),
    ],
)
def test_refusals(estimator, grids, message):
    with pytest.raises(ValueError, match=message):
        jl.sweep(estimator, *make_data(), **grids)
