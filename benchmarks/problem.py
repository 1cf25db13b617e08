"""What a workload is, and the concrete problem that a library receives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import Data, load

BATCH_ROWS = 100


@dataclass(frozen=True)
class Workload:
    """One row of the table.

    `call` is fit, predict, predict-row, sweep, vmap, or solve, path or grad under
    jit. `shrink` sets alpha (or C) as a fraction of the smallest one that gives all
    zeros; with `n_alphas`, a grid runs down to that fraction. `form` changes how the
    input is presented. The first installed peer supplies the reference answer.
    """

    name: str
    data: Data
    estimator: str
    goal: float = 1.0
    params: dict[str, Any] = field(default_factory=dict)
    peers: tuple[str, ...] = ("sklearn",)
    call: str = "fit"
    shrink: float | None = None
    n_alphas: int = 0
    form: str = "array"
    first_fit_goal: float | None = None  # In yardsticks.
    seconds_goal: float | None = None


@dataclass(frozen=True)
class Problem:
    """Arrays and final parameters, in scikit-learn's conventions."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    estimator: str
    params: dict[str, Any]
    alphas: np.ndarray
    call: str
    on_device: bool
    single: bool  # The numbers are exact in float32.

    @property
    def fit_params(self) -> dict[str, Any]:
        return {} if self.weights is None else {"sample_weight": self.weights}

    @property
    def rows(self) -> int:
        return self.y.shape[-1] if self.call == "vmap" else len(self.y)

    @property
    def alpha(self) -> float:
        """The penalty's strength beside the *mean* loss, as most peers define it."""
        if self.estimator in ("LogisticRegression", "LinearSVC"):
            return 1 / (self.params.get("C", 1.0) * self.rows)
        alpha = self.params.get("alpha", 1.0)
        return alpha / self.rows if self.estimator == "Ridge" else alpha

    @property
    def l1_ratio(self) -> float:
        default = {"Lasso": 1.0, "QuantileRegressor": 1.0, "ElasticNet": 0.5}
        return self.params.get("l1_ratio", default.get(self.estimator, 0.0))


def build(workload: Workload, folder: Path) -> Problem:
    X, y = load(folder)
    if single := workload.form == "single":
        X = X.astype(np.float32).astype(float)
        y = y.astype(np.float32).astype(y.dtype)
    params = dict(workload.params)
    alphas = np.geomspace(1e6, 1e-2, workload.n_alphas)
    if workload.shrink is not None:
        largest = np.abs((y - y.mean()) @ X).max() / len(y) / params.get("l1_ratio", 1)
        alphas = largest * np.geomspace(1, workload.shrink, workload.n_alphas)
        if workload.estimator == "LogisticRegression":
            params["C"] = float(1 / (largest * workload.shrink * len(y)))
        elif not workload.n_alphas:
            params["alpha"] = float(largest * workload.shrink)
    if workload.n_alphas and workload.estimator.endswith("CV"):
        params["alphas"] = alphas
    if workload.call == "vmap":
        count = len(y) // BATCH_ROWS
        X = X[: count * BATCH_ROWS].reshape(count, BATCH_ROWS, -1)
        y = y[: count * BATCH_ROWS].reshape(count, BATCH_ROWS)

    weights = None
    match workload.form:
        case "float32":
            X = X.astype(np.float32)
        case "fortran":
            X = np.asfortranarray(X)
        case "frame":
            import pandas as pd

            X = pd.DataFrame(X).add_prefix("x")
        case "weighted":
            weights = np.random.default_rng(1).uniform(0.1, 2, len(y))
    on_device = workload.form == "device"
    estimator, call = workload.estimator, workload.call
    return Problem(X, y, weights, estimator, params, alphas, call, on_device, single)
