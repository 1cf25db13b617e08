"""Linear models on JAX: scikit-learn's estimators, and fits that JAX can transform."""

from jaxlin import design, linear_model, losses, penalties, plot, solvers, svm
from jaxlin.core.lstsq import lstsq
from jaxlin.core.proximal import proximal
from jaxlin.core.running import Running
from jaxlin.core.solution import Solution
from jaxlin.core.solve import objective, path, solve
from jaxlin.estimators.incremental import Incremental
from jaxlin.estimators.sweep import Sweep, sweep
from jaxlin.inference import Summary, summary
from jaxlin.linear_model import *  # noqa: F403
from jaxlin.runtime.sharding import shard_rows
from jaxlin.svm import *  # noqa: F403

__version__ = "0.1.0"
__all__ = [
    "Incremental",
    "Running",
    "Solution",
    "Summary",
    "Sweep",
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
