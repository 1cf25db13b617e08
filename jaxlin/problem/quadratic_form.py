"""A penalty ½·alpha·wᵀ·matrix·w on each output's coefficients, over a design's unknowns."""

from typing import Any, Self

from jaxlin.backend import Array, LinearMap, inner, namespace
from jaxlin.design import Design
from jaxlin.linalg.cholesky import cho_solve, cholesky
from jaxlin.problem.curved import Curved, Inverter
from jaxlin.problem.hessian import Explicit, Hessian
from jaxlin.problem.regulariser import Tangent


class QuadraticForm(Curved):
    alpha: Array = 1.0
    matrix: Array = None

    separable = False

    def strength(self) -> float:
        return float(self.alpha)

    def scaled(self, factor: Array) -> Self:
        return self.replace(alpha=factor * self.alpha)

    def weighted(self, factor: Array, units: Array) -> Self:
        xp = namespace(factor, units, self.matrix)
        side = xp.broadcast_to(factor**0.5 * units, len(self.matrix))
        return self.replace(matrix=self.matrix * xp.outer(side, side))

    def over(self, design: Design, squares: Any) -> Self:
        xp, laid = design.namespace(), super().over(design, squares)
        matrix = xp.pad((self.matrix + self.matrix.T) / 2, (0, int(design.intercept)))
        return laid.replace(matrix=matrix.astype(laid.l2.dtype))  # type: ignore[return-value]

    def _runs(self, values: Array) -> Array:
        """One row for each output."""
        return (values + 0 * self.l2).reshape(-1, len(self.matrix))

    def _pull(self, theta: Array) -> Array:
        return self.alpha * (self._runs(theta) @ self.matrix).ravel()

    def slope(self, theta: Array) -> Array:
        return self._pull(theta) + self.l2 * theta

    def bend(self, theta: Array) -> LinearMap:
        return self.slope

    def __call__(self, theta: Array) -> Array:
        return 0.5 * inner(theta, self.slope(theta))

    def rough_change(self, old: Array, new: Array) -> Array:
        return 0.5 * inner(new - old, self._pull(new + old))

    def unheld(self) -> Array:
        own = namespace(self.matrix).tile(self.matrix.diagonal(), len(self._runs(0)))
        return super().unheld() & (self.alpha * own == 0)

    def _inverse(self, other: Array, ridge: Array) -> LinearMap:
        """Of its Hessian plus `other` and a `ridge`, by one factor for all the outputs."""
        kept, eps = self._runs(self.kept)[0], 2.0**-52
        matrix = (self.alpha * self.matrix + other) * kept * kept[:, None]
        factor = cholesky(matrix, self._runs(ridge + self.l2).mean(axis=0), 8 * eps)
        return lambda rhs: cho_solve(factor, kept * self._runs(rhs)).ravel()

    def preconditioner(
        self, tangent: Tangent, hessian: Hessian, invert: Inverter, ridge: Array
    ) -> LinearMap:
        width, outputs = len(self.matrix), len(self._runs(0))
        known: Any = hessian if isinstance(hessian, Explicit) else hessian.matrix
        if known is not None:
            blocks = known.matrix.reshape(-1, width, len(known.matrix) // width, width)
            return self._inverse(blocks.trace(axis1=0, axis2=2) / len(blocks), ridge)
        operator: Any = hessian
        rows = operator.curvature.diagonal()
        rows = rows.mean(axis=0) if outputs > 1 else rows.reshape(-1)
        gram = operator.design.replace(outputs=None).gram(rows)
        return self._inverse(gram, ridge + operator.damping)

    def common_step(self, step: Array) -> Array:
        runs = self._runs(step)
        return namespace(runs).tile(runs.min(axis=0), len(runs))

    def prox(self, theta: Array, step: Array) -> Array:
        return self.prox_for(step)(theta)

    def prox_for(self, step: Array) -> LinearMap:
        inverse = self._inverse(0.0, 1 / step)
        return lambda theta: inverse(theta / step)
