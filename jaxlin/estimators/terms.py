"""From a model's options for each feature to the terms of its penalty."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlin.backend import Array, is_traced, is_tracer, namespace
from jaxlin.estimators.arguments import Reader
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser

#: A ridge that holds a coefficient at zero, to all the digits of the others.
_STIFF = 1e30


class Terms(Reader):
    """Applies whichever of `penalty_factor`, `bounds` and their kin the model has."""

    def _mixed(self, data: Data, alpha: float, l1_ratio: float) -> Regulariser:
        """The elastic net. A traced alpha leaves it smooth if the ratio is zero."""
        l1 = alpha * l1_ratio if is_tracer(l1_ratio) or l1_ratio else 0.0
        return self._terms(data, l1, alpha * (1 - l1_ratio))

    def _terms(self, data: Data, l1: float, l2: float) -> Regulariser:
        """l1·‖w‖₁ + ½·l2·‖w‖², with the options for each feature."""
        on_intercept = None
        if not data.centre:
            scaling = vars(self)["intercept_scaling"]
            on_intercept = l1 / scaling, l2 / scaling**2
        factor, lower, upper = self._limits(data)
        l1_each, l2_each = (l1, l2) if factor is None else (l1 * factor, l2 * factor)
        if (units := self._units(data)) is not None:
            l1_each, l2_each = l1_each * units, l2_each * units**2
        if is_tracer(factor):  # bounds would cost every traced ridge its direct solver
            l2_each = l2_each + _STIFF * self._left_out(len(factor))
        felt = factor is None or is_tracer(factor) or factor.any() or not data.centre
        rough = (is_tracer(l1) or l1) and felt
        return Regulariser(
            l2_each, l1_each if rough else None, lower, upper, on_intercept
        )

    def _units(self, data: Data) -> Array:
        """What multiplies each coefficient before the penalty sees it, if anything."""
        settings = vars(self)
        if settings.get("standardize"):
            if settings.get("normalize"):
                raise ValueError("standardize contradicts normalize. Give only one.")
            return data.deviations
        centred = settings.get("normalize") and settings["fit_intercept"]
        return data.norms if centred else None

    def _factor(self, count: int) -> Array:
        given = vars(self).get("penalty_factor")
        return self._per_feature(given, count, "penalty_factor", 1.0)

    def _left_out(self, count: int) -> Array:
        """Which coefficients have an infinite factor."""
        return self._factor(count) == np.inf

    def _limits(self, data: Data) -> tuple[Array, Array, Array]:
        """The finite factors and the bounds, which hold a left-out feature at zero."""
        p = data.matrix.shape[1]
        factor, (lower, upper) = self._factor(p), self._bounds(p)
        if vars(self).get("positive"):
            lower = 0.0 if lower is None else namespace(lower).maximum(lower, 0)
        if factor is not None:
            out = factor == np.inf
            factor = namespace(factor).where(out, 1, factor)
            if not is_tracer(out) and out.any():
                xp, reach = namespace(lower, upper), np.where(out, 0, np.inf)
                lower = -reach if lower is None else xp.maximum(lower, -reach)
                upper = reach if upper is None else xp.minimum(upper, reach)
        if (lower is not None or upper is not None) and not is_traced(lower, upper):
            low = -np.inf if lower is None else lower
            high = np.inf if upper is None else upper
            if np.any((low > high) | (low == np.inf) | (high == -np.inf)):
                raise ValueError(
                    "bounds leave no room: a lower bound is above its upper bound. "
                    "positive=True and an infinite penalty_factor count as bounds of zero."
                )
        return factor, lower, upper

    def _bounds(self, count: int) -> tuple[Array, Array]:
        given: Any = vars(self).get("bounds")
        if given is None:
            return None, None
        if isinstance(given, Mapping):
            given = [
                {name: pair[k] for name, pair in given.items() if pair[k] is not None}
                or None
                for k in range(2)
            ]
        return (
            self._per_feature(given[0], count, "bounds", -np.inf),
            self._per_feature(given[1], count, "bounds", np.inf),
        )
