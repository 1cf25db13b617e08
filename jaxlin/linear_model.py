"""The estimators under the module name that scikit-learn gives them."""

from jaxlin.estimators.functions import enet_path, lasso_path, ridge_regression
from jaxlin.estimators.glm import GammaRegressor, PoissonRegressor, TweedieRegressor
from jaxlin.estimators.grouped import MultiTaskElasticNet, MultiTaskLasso
from jaxlin.estimators.least_squares import (
    ElasticNet,
    Lasso,
    LinearRegression,
    Ridge,
    RidgeClassifier,
)
from jaxlin.estimators.least_squares_cv import (
    ElasticNetCV,
    LassoCV,
    MultiTaskElasticNetCV,
    MultiTaskLassoCV,
    RidgeClassifierCV,
    RidgeCV,
)
from jaxlin.estimators.logistic import LogisticRegression
from jaxlin.estimators.logistic_cv import LogisticRegressionCV
from jaxlin.estimators.robust import HuberRegressor, QuantileRegressor
from jaxlin.estimators.sgd import Perceptron, SGDClassifier, SGDRegressor

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "HuberRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MultiTaskElasticNet",
    "MultiTaskElasticNetCV",
    "MultiTaskLasso",
    "MultiTaskLassoCV",
    "Perceptron",
    "PoissonRegressor",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDClassifier",
    "SGDRegressor",
    "TweedieRegressor",
    "enet_path",
    "lasso_path",
    "ridge_regression",
]
