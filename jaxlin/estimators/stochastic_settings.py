"""The SGD estimators' parameters, and the solver that they describe."""

import math
from dataclasses import KW_ONLY
from typing import Any

from jaxlin.backend import is_traced
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.parameters import (
    BOOL,
    NONE,
    SHARE,
    Rule,
    estimator,
    integer,
    number,
    one_of,
)
from jaxlin.solvers.sgd import PASSIVE, SCHEDULES, SGD

_OPTAX = Rule(
    lambda value: hasattr(value, "init") and hasattr(value, "update"),
    "an optax transformation",
)


@estimator
class StochasticSettings(Penalised):
    loss: str = "squared_error"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 0.0001
    l1_ratio: float | None = 0.15
    tol: float | None = 1e-3  # type: ignore[assignment]
    shuffle: bool = True
    epsilon: float = 0.1
    random_state: Any = None
    learning_rate: str = "invscaling"
    eta0: float = 0.01
    power_t: float = 0.25
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False
    batch_size: int | None = None
    precondition: bool = True
    optimizer: Any = None

    _parameters = {
        "loss": one_of("squared_error").means("The loss."),
        "penalty": (NONE | one_of("l2", "l1", "elasticnet", "none")).means(
            "The kind of penalty."
        ),
        "l1_ratio": (NONE | SHARE).means("The L1 share of an 'elasticnet' penalty."),
        "max_iter": integer().means("The most epochs."),
        "tol": (NONE | number()).means(
            "An epoch stalls if it improves the best objective by less than this, measured "
            "against the loss's own scale if `precondition`. None runs all the epochs."
        ),
        "shuffle": BOOL.means("Take the rows in a new order in each epoch."),
        "epsilon": number().means(
            "The width of the Huber and epsilon-insensitive losses."
        ),
        "learning_rate": one_of(*SCHEDULES).means(
            "How the step changes over time. 'pa1' and 'pa2' are passive-aggressive, with "
            "`eta0` as their C: one row at a time, on the columns as they are."
        ),
        "eta0": number().means("One row's first step. 'optimal' chooses its own."),
        "power_t": number(-math.inf, ends="()").means(
            "The step of 'invscaling' is eta0 / t**power_t at row t."
        ),
        "early_stopping": BOOL.means("Judge the epochs by the loss on held-out rows."),
        "validation_fraction": number(0, 1, "()").means("The share of rows held out."),
        "n_iter_no_change": integer().means("Stop after this many stalls in a row."),
        "average": (BOOL | integer(0)._replace(numeric=False)).means(
            "Answer with the mean of the iterates, from this row on if it is an int."
        ),
        "batch_size": (NONE | integer()).means(
            "Rows in a step, whose gradients are summed. None is as many as stay stable."
        ),
        "precondition": BOOL.means(
            "Step in centred, scaled coordinates. The objective is the same."
        ),
        "optimizer": (NONE | _OPTAX).means(
            "It is given each batch's mean gradient, and replaces the learning rate."
        ),
    }

    def _solver(self, seed: int) -> SGD:
        if self.optimizer is None and not is_traced(self.eta0, self.alpha):
            if self.learning_rate != "optimal" and not self.eta0:
                raise ValueError(
                    f"eta0 must be > 0 with learning_rate={self.learning_rate!r}."
                )
            if self.learning_rate == "optimal" and not (
                self.alpha or self.precondition
            ):
                raise ValueError(
                    "alpha must be > 0 with learning_rate='optimal' and precondition=False, "
                    "since the step is 1 / (alpha·t)."
                )
        passive = self.learning_rate in PASSIVE
        if passive and self.loss not in ("hinge", "epsilon_insensitive"):
            raise ValueError(
                f"Learning rate '{self.learning_rate}' only works with loss 'hinge' or "
                f"'epsilon_insensitive', not {self.loss!r}."
            )
        return SGD(
            0.0 if self.tol is None else self.tol,
            self.max_iter,
            self.optimizer,
            self.learning_rate,
            self.eta0,
            self.power_t,
            self.batch_size or (1 if passive else None),
            bool(self.precondition) and not passive,
            self.average,
            bool(self.shuffle),
            math.inf if self.tol is None else self.n_iter_no_change,
            seed,
        )

    def _divergence(self) -> ValueError:
        knob = f"eta0 (now {self.eta0})"
        if self.optimizer is not None:
            knob = "the optimizer's learning rate"
        elif self.learning_rate == "optimal":
            knob = "the step with another learning_rate"
        more = "" if self.batch_size in (None, 1) else " or batch_size"
        more += (
            "" if self.precondition else ", scale the columns or set precondition=True"
        )
        return ValueError(f"{type(self).__name__} diverged. Lower {knob}{more}.")
