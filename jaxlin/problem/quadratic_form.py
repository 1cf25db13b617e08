"""A penalty ½·alpha·wᵀ·matrix·w on each output's coefficients, over a design's unknowns."""

from typing import Any, Self

import numpy as np

from jaxlin.backend import Array, LinearMap, inner, namespace
from jaxlin.design import Design
from jaxlin.linalg.cholesky import cho_solve, cholesky
from jaxlin.linalg.whitening import eigh, whiten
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

    def null_space(self, n_features: int, most: int) -> tuple[Array, Array]:
        """The coefficients' directions that cost nothing, and what measures along them.

        Both have `most` rows under a trace, of which the spare ones are zero.
        """
        xp = namespace(self.matrix, self.l2)
        free = self._runs(self.kept & (self.l2 == 0))[0, :n_features] > 0
        matrix = self.matrix[:n_features, :n_features] * xp.outer(free, free)
        size = xp.sqrt(matrix.diagonal() + (matrix.diagonal() == 0))
        values, vectors = eigh(matrix / size / size[:, None] + xp.diag(1.0 * ~free))
        null = values <= n_features * 2.0**-50 * values.max()
        rows = (vectors * null).T[null if xp is np else slice(most)]
        return rows / size, rows * size

    def preconditioner(
        self, tangent: Tangent, hessian: Hessian, invert: Inverter, ridge: Array
    ) -> LinearMap:
        """One factor for all the outputs. It leaves out what neither Hessian feels."""
        width, kept = len(self.matrix), self._runs(self.kept)[0]
        xp, own = namespace(kept), self.alpha * self.matrix
        if isinstance(hessian, Explicit):
            blocks = hessian.matrix.reshape(-1, width, len(self.l2) // width, width)
            gram = own = own + blocks.trace(axis1=0, axis2=2) / len(blocks)
        else:
            design, ridge = (
                hessian.design.replace(outputs=None),
                ridge + hessian.damping,
            )
            rows = hessian.curvature.diagonal().reshape(-1, design.n_rows).mean(axis=0)
            gram = own + design.gram(rows)

        def product(v: Array) -> Array:
            felt = 0 if gram is own else design.tdot(rows * design.dot(kept * v))
            return kept * ((kept * v) @ own + felt)

        noise = 8 * hessian.eps * own.diagonal() + 1e-27 * gram.diagonal()
        ridge = kept * self._runs(ridge + self.l2).mean(axis=0)
        inverse = whiten(gram * xp.outer(kept, kept), ridge, product, noise).inverse
        return lambda rhs: inverse(self._runs(rhs)).ravel()

    def common_step(self, step: Array) -> Array:
        runs = self._runs(step)
        return namespace(runs).tile(runs.min(axis=0), len(runs))

    def prox(self, theta: Array, step: Array) -> Array:
        return self.prox_for(step)(theta)

    def prox_for(self, step: Array) -> LinearMap:
        kept, ridge = self._runs(self.kept)[0], self._runs(1 / step + self.l2)[0]
        factor = cholesky(
            self.alpha * self.matrix * kept * kept[:, None], ridge, 2.0**-49
        )
        return lambda theta: cho_solve(factor, kept * self._runs(theta / step)).ravel()
