"""Penalties: `penalty(w)` is the value and `penalty.prox(w, step)` the proximal map.

`alpha`, `lower` and `upper` are scalars or hold one value per feature.
"""

from dataclasses import KW_ONLY
from typing import Self

from jaxlin.backend import Array, Frozen, clip, namespace

__all__ = ["L1", "L2", "ElasticNet", "Penalty"]


class Penalty(Frozen):
    """Base of all penalties. A new one needs its fields, `__call__` and `prox`.

    Subclasses are frozen dataclasses and pytrees, so their fields can be traced.
    """

    def __call__(self, w: Array) -> Array:
        """The penalty's value."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(w).")

    def prox(self, w: Array, step: Array) -> Array:
        """The v that minimises ½‖v − w‖² + step·penalty(v)."""
        raise NotImplementedError(f"{type(self).__name__} must define prox(w, step).")

    def scaled(self, factor: Array) -> "Penalty":
        """This penalty multiplied by `factor`."""
        return _Scaled(self, factor)


class _Scaled(Penalty):
    penalty: Penalty
    factor: Array

    def __call__(self, w: Array) -> Array:
        return self.factor * self.penalty(w)

    def prox(self, w: Array, step: Array) -> Array:
        return self.penalty.prox(w, self.factor * step)


def shrink(w: Array, l1: Array, l2: Array, lower: Array, upper: Array) -> Array:
    """The proximal map of l1·|w| + ½·l2·w² within bounds, which may be None."""
    xp = namespace(w, l1, l2, lower, upper)
    w = (w - clip(w, -l1, l1)) / (1 + l2)
    if lower is not None:
        w = xp.maximum(w, lower)
    return w if upper is None else xp.minimum(w, upper)


def _down_features(value: Array, w: Array) -> Array:
    """Shape a per-feature value for coefficients with one column per output."""
    if value is None:
        return None
    value = namespace(value).asarray(value)
    return value[:, None] if value.ndim == 1 and w.ndim == 2 else value


class Separable(Penalty):
    """l1·|w| + ½·l2·w² for each coefficient, infinite outside the bounds."""

    alpha: Array = 1.0
    _: KW_ONLY
    lower: Array = None
    upper: Array = None

    def strengths(self) -> tuple[Array | None, Array]:
        """(l1, l2), where l1 is None if the penalty has no such term."""
        raise NotImplementedError

    def on_intercept(self, factor: Array) -> tuple[Array, Array]:
        """Its strengths on a penalised intercept: a multiple of the features' mean ones."""
        l1, l2 = (
            factor * namespace(a).mean(0.0 if a is None else a)
            for a in self.strengths()
        )
        return l1, l2

    def _terms(self, w: Array) -> list[Array]:
        l1, l2 = self.strengths()
        terms = 0.0 if l1 is None else l1, l2, self.lower, self.upper
        return [_down_features(term, w) for term in terms]

    def __call__(self, w: Array) -> Array:
        w = namespace(w).asarray(w)
        l1, l2, lower, upper = self._terms(w)
        outside = (shrink(w, 0.0, 0.0, lower, upper) != w).any()
        value = (l1 * abs(w) + 0.5 * l2 * w * w).sum()
        return value + namespace(outside, value).where(outside, float("inf"), 0.0)

    def prox(self, w: Array, step: Array) -> Array:
        w = namespace(w).asarray(w)
        l1, l2, lower, upper = self._terms(w)
        return shrink(w, step * l1, step * l2, lower, upper)

    def scaled(self, factor: Array) -> Self:
        return self.replace(alpha=factor * self._alpha())

    def _alpha(self) -> Array:
        return namespace(self.alpha).asarray(self.alpha)


class L1(Separable):
    """alpha·‖w‖₁."""

    def strengths(self) -> tuple[Array, Array]:
        return self._alpha(), 0.0


class L2(Separable):
    """½·alpha·‖w‖²."""

    def strengths(self) -> tuple[None, Array]:
        return None, self._alpha()


class ElasticNet(Separable):
    """alpha·(l1_ratio·‖w‖₁ + ½·(1 − l1_ratio)·‖w‖²)."""

    l1_ratio: Array = 0.5

    def strengths(self) -> tuple[Array, Array]:
        return self._alpha() * self.l1_ratio, self._alpha() * (1 - self.l1_ratio)
