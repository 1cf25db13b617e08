"""Linear models on JAX: scikit-learn's estimators, and fits that JAX can transform."""

from jaxlin import design, linear_model, losses, penalties, plot, solvers, svm
from jaxlin.core.lstsq import lstsq
from jaxlin.core.proximal import proximal
from jaxlin.core.running import Running
from jaxlin.core.solution import Solution
from jaxlin.core.solve import objective, path, solve
from jaxlin.estimators.cox import CoxRegressor
from jaxlin.estimators.general import GeneralClassifier, GeneralRegressor
from jaxlin.estimators.grouped import GroupLasso
from jaxlin.estimators.incremental import Incremental
from jaxlin.estimators.negative_binomial import NegativeBinomialRegressor
from jaxlin.estimators.strength import alpha_max
from jaxlin.estimators.sweep import Sweep, sweep
from jaxlin.estimators.sweep_cv import SweepCV
from jaxlin.inference import Summary, summary
from jaxlin.linear_model import *  # noqa: F403
from jaxlin.runtime.sharding import shard_rows
from jaxlin.svm import *  # noqa: F403

__version__ = "0.2.0"
__all__ = [
    "CoxRegressor",
    "GeneralClassifier",
    "GeneralRegressor",
    "GroupLasso",
    "Incremental",
    "NegativeBinomialRegressor",
    "Running",
    "Solution",
    "Summary",
    "Sweep",
    "SweepCV",
    "alpha_max",
    "design",
    "losses",
    "lstsq",
    "objective",
    "path",
    "penalties",
    "plot",
    "proximal",
    "shard_rows",
    "solve",
    "solvers",
    "summary",
    "sweep",
]
__all__ += linear_model.__all__
__all__ += svm.__all__
