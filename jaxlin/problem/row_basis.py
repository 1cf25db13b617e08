"""A wide design as a rows × rows triangle times a basis of the span of its rows."""

from typing import NamedTuple, Self

from jaxlin.backend import Array, namespace
from jaxlin.design import Design
from jaxlin.linalg.cholesky import checked_cholesky, cholesky, solve_lower


class RowBasis(NamedTuple):
    """design·diag(scale) = rows·Qᵀ, by Cholesky QR. Q is known only by its products."""

    design: Design
    scale: Array
    rows: Array
    condition: Array  # known only on the host

    @classmethod
    def of(cls, design: Design, scale: Array, constant: Array = None) -> Self:
        """`scale` is for the columns, and `constant` for any intercept.

        Centring removes one direction. By default the intercept, which is redundant as a
        feature, is scaled to put it back with an ordinary length.
        """
        xp, design = namespace(scale), design.replace(outputs=None)
        kernel = design.matrix.row_gram(scale)
        if design.intercept:
            constant = (
                kernel.trace() ** 0.5 / len(kernel) if constant is None else constant
            )
            kernel, scale = kernel + constant**2, xp.append(scale, constant)
        if design.matrix.traced:
            return cls(
                design, scale, xp.tril(cholesky(kernel, 0.0, 8 * design.eps)), None
            )
        lower, length, condition = checked_cholesky(kernel, 0.0)
        condition = condition if kernel.diagonal().all() else xp.inf
        return cls(design, scale, length[:, None] * lower, condition)

    def lift(self, reduced: Array) -> Array:
        """The unknowns that predict as `reduced` does on `rows`."""
        return self.design.tdot(solve_lower(self.rows, reduced, True)) * self.scale**2

    def project(self, gradient: Array) -> Array:
        """The transpose of `lift`."""
        return solve_lower(self.rows, self.design.dot(gradient * self.scale**2))
