"""Folded concave penalties, MCP and SCAD, over a design's unknowns."""

from typing import Any, Self

from jaxlin.backend import Array, LinearMap, inner, namespace
from jaxlin.design import Design
from jaxlin.penalties import tapered
from jaxlin.problem.curved import Curved
from jaxlin.problem.regulariser import Regulariser, spread


class Concave(Curved):
    """The slope in |θ| is reach·l1 − taper·|θ|, held between 0 and l1.

    Solvers and the judge see only its `majorant`. θ is stationary if it minimises that.
    """

    reach: Array = 1.0
    taper: Array = 1.0

    convex = False

    def weighted(self, factor: Array, units: Array) -> Self:
        return super().weighted(factor, units).replace(taper=self.taper * units**2)

    def over(self, design: Design, squares: Any) -> Self:
        reach, taper = (spread(design, a, 1.0) for a in (self.reach, self.taper))
        return super().over(design, squares).replace(reach=reach, taper=taper)  # type: ignore[return-value]

    def restricted(self, index: Array, theta: Array) -> Self:
        own = {"reach": self.reach[index], "taper": self.taper[index]}
        return self.replace(**vars(super().restricted(index, theta)), **own)

    def _weights(self, theta: Array) -> Array:
        xp, line = namespace(theta), self.reach * self.l1 - self.taper * abs(theta)
        return xp.where(line >= self.l1, self.l1, xp.where(line > 0, line, 0))

    def majorant(self, theta: Array) -> Regulariser:
        return Regulariser(self.l2, self._weights(theta), self.lower, self.upper)

    def __call__(self, theta: Array) -> Array:
        rough = tapered(abs(theta), self.l1, self.reach, self.taper).sum()
        return rough + 0.5 * inner(self.l2 * theta, theta)

    def rough_change(self, old: Array, new: Array) -> Array:
        terms = self.l1, self.reach, self.taper
        return (tapered(abs(new), *terms) - tapered(abs(old), *terms)).sum()

    def slope(self, theta: Array) -> Array:
        return self.majorant(theta).slope(theta)

    def bend(self, theta: Array) -> LinearMap:
        weights = self._weights(theta)
        own = self.l2 - self.taper * ((weights > 0) & (weights < self.l1))
        return lambda v: own * v
