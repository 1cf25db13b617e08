"""Logistic regression, binary and multinomial."""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from jaxlin.backend import Array, is_traced, is_tracer, namespace
from jaxlin.estimators.base import Penalised
from jaxlin.estimators.classifier import Classifier, log_sigmoids, log_softmax
from jaxlin.estimators.parameters import NONE, SHARE, estimator, number, one_of
from jaxlin.estimators.training import Training
from jaxlin.estimators.warn import warn
from jaxlin.losses import Logistic, Multinomial
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task

_RATIO_OF = {"l1": 1.0, "l2": 0.0}


@estimator
class LogisticModel(Classifier, Penalised):
    """Logistic regression, apart from how the penalty's strength is chosen."""

    _: KW_ONLY
    penalty: str | None = "auto"
    class_weight: Any = None
    solver: str = "auto"
    multi_class: str = "auto"
    intercept_scaling: float = 1
    random_state: Any = None
    dual: Any = False
    n_jobs: int | None = None

    _parameters = {
        "penalty": (NONE | one_of("auto", "l1", "l2", "elasticnet", "none")).means(
            "The older way to name the penalty. 'auto' leaves it to the L1 ratio."
        ),
        "multi_class": one_of("auto", "ovr", "multinomial").means(
            "One softmax, or each class against the rest. 'auto' is a softmax for more "
            "than two classes, unless the solver is 'liblinear'."
        ),
    }

    def _penalises_intercept(self) -> bool:
        return self.solver == "liblinear"

    def _weighs_own_class_only(self) -> bool:
        return self.solver == "liblinear"

    def _uses_softmax(self) -> bool:
        if self.multi_class == "multinomial" and self.solver == "liblinear":
            raise ValueError(
                "solver='liblinear' is one-vs-rest, not multi_class='multinomial'."
            )
        if self.multi_class in ("ovr", "multinomial"):
            return self.multi_class == "multinomial"
        return len(self.classes_) > 2 and self.solver != "liblinear"

    def _encode(self, codes: Array, dtype: Any) -> Array:
        if self._uses_softmax() and len(self.classes_) > 2:
            return codes.astype(dtype)[None]
        return super()._encode(codes, dtype)

    def _l1_share(self, ratio: Any) -> float:
        """The L1 share that `penalty` and a ratio, which may be unset, agree on."""
        named = _RATIO_OF.get(self.penalty or "none")
        if is_tracer(ratio):
            if named is not None:
                raise ValueError(
                    f"penalty={self.penalty!r} leaves no l1_ratio to trace."
                )
            return ratio
        if named == 1 and ratio == 0:  # as scikit-learn's `get_params` gives them
            warn(
                "penalty='l1' contradicts l1_ratio=0, which is ignored. Give only one."
            )
        elif named is not None and ratio not in (None, named):
            raise ValueError(
                f"penalty={self.penalty!r} contradicts l1_ratio={ratio}. Give only one, "
                "or use penalty='elasticnet'."
            )
        if self.penalty == "elasticnet" and ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        return (ratio or 0.0) if named is None else named

    def _log_probability(self, z: Array) -> Array:
        if not self._uses_softmax():
            return log_sigmoids(z)
        return log_softmax(z) if z.ndim == 2 else log_sigmoids(2 * z)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of each class's probability."""
        return self._answer(X, offset, self._log_probability)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Each class's probability, in the order of `classes_`."""
        return self._answer(
            X, offset, lambda z: namespace(z).exp(self._log_probability(z))
        )


class _Ratio:
    """An `l1_ratio` of None reads as the share that `penalty` implies.

    scikit-learn's `SelectFromModel` does arithmetic on the attribute.
    """

    def __get__(self, model: Any, kind: Any = None) -> float | None:
        if model is None:
            return None
        ratio = vars(model)["l1_ratio"]
        return float(model.penalty == "l1") if ratio is None else ratio

    def __set__(self, model: Any, ratio: float | None) -> None:
        vars(model)["l1_ratio"] = ratio


@estimator
class LogisticRegression(LogisticModel):
    """Minimises Σ s·logloss + alpha·(ρ·‖w‖₁ + ½·(1 − ρ)·‖w‖²).

    alpha is 1 / C, and ρ is `l1_ratio`. `solver="liblinear"` selects that library's
    objective: one-vs-rest, with the intercept penalised.
    """

    penalty: str | None = "auto"
    _: KW_ONLY
    C: float | None = None
    alpha: float | None = None
    l1_ratio: _Ratio = _Ratio()
    warm_start: bool = False

    _parameters = {
        "C": (NONE | number(ends="(]")).means(
            "1 / alpha. If neither is given, both are 1."
        ),
        "alpha": (NONE | number()).means("The strength of the penalty, 1 / C."),
        "l1_ratio": (NONE | SHARE).means("The L1 share of the penalty. None is 0."),
    }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        if "l1_ratio" in params:
            params["l1_ratio"] = vars(self)["l1_ratio"]
        return params

    def _strength(self) -> float:
        from_c = 1.0 if self.C is None else 1 / self.C
        if is_traced(self.C, self.alpha):
            if self.penalty in (None, "none") or (self.C is None) == (
                self.alpha is None
            ):
                raise ValueError(
                    "To trace C or alpha, give only that one, and a penalty."
                )
            return from_c if self.alpha is None else self.alpha
        # scikit-learn's default alpha gives way to C.
        alpha = None if self.C is not None and self.alpha == 1 else self.alpha
        if None not in (self.C, alpha) and not math.isclose(from_c, alpha or 0):
            raise ValueError(
                f"C={self.C} contradicts alpha={self.alpha}, which is 1 / C. Give only one."
            )
        if self.penalty not in (None, "none"):
            return from_c if alpha is None else alpha
        if self.alpha or self.l1_ratio:
            raise ValueError(
                f"penalty={self.penalty!r} contradicts alpha={self.alpha} and "
                f"l1_ratio={self.l1_ratio}. Give only one."
            )
        return 0.0

    def _tasks(self, data: Data) -> list[Task]:
        alpha = self._strength() / data.total
        ratio = self._l1_share(vars(self)["l1_ratio"])
        count, softmax = len(self.classes_), self._uses_softmax()
        terms = self._mixed(data, alpha, ratio)
        starts = self._warm_starts(data, 1 if count == 2 else count)
        if softmax and count > 2:
            start = starts[0] and tuple(
                map(namespace(*starts[0]).array, zip(*starts, strict=True))
            )
            return [self._task(Multinomial(count), terms, start=start)]
        if softmax:  # a softmax of two classes is the binary model, split between them
            if data.offset is not None or self.bounds is not None:
                raise ValueError(
                    "With two classes, offset and bounds need multi_class='auto'."
                )
            terms = terms.replace(l2=terms.l2 / 2)
            starts = [starts[0] and (2 * starts[0][0], 2 * starts[0][1])]
        return [self._task(Logistic(), terms, k, start=s) for k, s in enumerate(starts)]

    def _store(self, training: Training, fits: list[Fit]) -> None:
        super()._store(training, fits)
        self.n_iter_ = namespace(self.coef_).array(
            [fit.n_iter for fit in fits], np.int32
        )
        if self._uses_softmax() and len(self.classes_) == 2:
            self.coef_, self.intercept_ = self.coef_ / 2, self.intercept_ / 2
