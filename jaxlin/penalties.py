"""Penalties: `penalty(w)` is the value and `penalty.prox(w, step)` the proximal map.

`alpha`, `gamma`, `lower` and `upper` are scalars or hold one value per feature, except
that `Group` and `Quadratic` take one `alpha`.
"""

from dataclasses import KW_ONLY
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from jaxlin.backend import (
    Array,
    Frozen,
    add_at,
    clip,
    is_traced,
    namespace,
    promoting,
)

__all__ = ["L1", "L2", "MCP", "SCAD", "ElasticNet", "Group", "Penalty", "Quadratic"]


class Penalty(Frozen):
    """Base of all penalties. A new one needs its fields, `__call__` and `prox`.

    Subclasses are frozen dataclasses and pytrees, so their fields can be traced.
    """

    #: With several outputs it is more than a sum over them, so they are fitted together.
    joins_outputs: ClassVar[bool] = True

    def __call__(self, w: Array) -> Array:
        """The penalty's value."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(w).")

    def prox(self, w: Array, step: Array) -> Array:
        """The v that minimises ½‖v − w‖² + step·penalty(v)."""
        raise NotImplementedError(f"{type(self).__name__} must define prox(w, step).")

    def scaled(self, factor: Array) -> "Penalty":
        """This penalty multiplied by `factor`."""
        return _Scaled(self, factor)

    def checked(self, n_features: int) -> Self:
        """With its fields as arrays. Raises ValueError if they do not suit the data."""
        return self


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


def _array(value: Array) -> Array:
    return namespace(*(value if type(value) in (list, tuple) else [value])).asarray(
        value
    )


class _Multiple(Penalty):
    """A penalty whose strength is its `alpha`."""

    alpha: Array = 1.0

    def scaled(self, factor: Array) -> Self:
        return self.replace(alpha=factor * self._alpha())

    def _alpha(self) -> Array:
        return _array(self.alpha)

    def _number(self, name: str, n_features: int | None, least: float) -> Array:
        """A field that is above `least`, or not negative if that is NaN."""
        value, kind = _array(getattr(self, name)), type(self).__name__
        if value.shape not in ((), (n_features,)):
            each = f" or hold one value for each of the {n_features} features"
            raise ValueError(
                f"{kind}'s {name} must be a scalar{each if n_features else ''}, but has "
                f"shape {value.shape}."
            )
        if not is_traced(value):
            known = np.asarray(value)
            real = known.dtype.kind in "biuf" and np.isfinite(known).all()
            if not real or (known < 0).any() or (known <= least).any():
                limit = f"above {least}" if least == least else "not negative"
                raise ValueError(
                    f"{kind}'s {name} must be finite and {limit}: {value}."
                )
        return 1.0 * value


class Separable(_Multiple):
    """l1·|w| + ½·l2·w² for each coefficient, infinite outside the bounds."""

    _: KW_ONLY
    lower: Array = None
    upper: Array = None

    joins_outputs = False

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


def safe_sqrt(squares: Array) -> Array:
    """With a derivative of zero at zero."""
    xp = namespace(squares)
    return xp.sqrt(squares + (squares == 0)) * (squares != 0)


def group_codes(labels: Array) -> Array:
    """Labels as places, each below their number, in a form that a trace can work out."""
    xp = namespace(labels)
    return xp.searchsorted(xp.sort(labels), labels)


class Group(_Multiple):
    """alpha·Σ √(size of g)·‖w_g‖, which keeps or drops whole groups of features.

    `groups` has an integer label for each feature, and None makes each its own group.
    With several outputs, a group holds its features' coefficients for all of them.
    """

    groups: Array = None

    def checked(self, n_features: int) -> Self:
        groups = None if self.groups is None else self._labels(n_features)
        return self.replace(alpha=self._number("alpha", None, np.nan), groups=groups)

    def _labels(self, count: int) -> Array:
        need = f"groups must hold one integer label for each of the {count} features"
        try:
            labels = _array(self.groups)
        except ValueError as error:
            raise ValueError(f"{need}, not lists of features.") from error
        if labels.shape != (count,):
            raise ValueError(f"{need}, but has shape {labels.shape}.")
        if labels.dtype.kind not in "biu":
            raise ValueError(f"{need}, but they are of type {labels.dtype}.")
        # JAX would wrap labels that need 64 bits.
        return labels if is_traced(labels) else group_codes(np.asarray(labels))

    def _norms(self, w: Array) -> tuple[Array, Array]:
        """For each feature, the norm of its group and the group's size."""
        xp, p = namespace(w, self.groups), len(w)
        codes = xp.arange(p) if self.groups is None else group_codes(self._labels(p))
        squares = xp.square(w).reshape(p, -1).sum(axis=1)
        sums, sizes = (add_at(codes, a, p)[codes] for a in (squares, 1 + 0 * squares))
        return safe_sqrt(sums), sizes

    @promoting()
    def __call__(self, w: Array) -> Array:
        norms, sizes = self._norms(_array(w))
        return self.alpha * (norms / sizes**0.5).sum()

    @promoting()
    def prox(self, w: Array, step: Array) -> Array:
        norms, sizes = self._norms(w := _array(w))
        left = clip(norms - step * self.alpha * sizes**0.5, 0.0, np.inf)
        return (w.T * left / (norms + (norms == 0))).T


class Quadratic(_Multiple):
    """½·alpha·wᵀ·matrix·w, for a symmetric positive semi-definite matrix."""

    matrix: Array = None

    joins_outputs = False

    def checked(self, n_features: int) -> Self:
        matrix = self._matrix()
        if matrix.shape != (n_features, n_features):
            raise ValueError(
                f"Quadratic's matrix must have a row and a column for each of the "
                f"{n_features} features, but has shape {matrix.shape}."
            )
        if not is_traced(matrix):
            _require_semidefinite(np.asarray(matrix))
        alpha = self._number("alpha", None, np.nan)
        return self.replace(alpha=alpha, matrix=1.0 * matrix)

    def _matrix(self) -> Array:
        matrix = self.matrix
        return matrix.toarray() if sparse.issparse(matrix) else _array(matrix)

    def __call__(self, w: Array) -> Array:
        w = _array(w)
        return 0.5 * self.alpha * (w * (self._matrix() @ w)).sum()

    def prox(self, w: Array, step: Array) -> Array:
        pull = step * self.alpha * self._matrix()
        xp = namespace(w, pull)
        return xp.linalg.solve(xp.eye(len(pull), dtype=pull.dtype) + pull, _array(w))


def _require_semidefinite(matrix: Array) -> None:
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise ValueError("Quadratic's matrix must hold finite real numbers.")
    # Products that made the matrix have left their rounding in it.
    slack = np.finfo(np.float32 if matrix.itemsize < 8 else float).eps ** 0.7
    size = abs(matrix.diagonal().astype(float)) ** 0.5
    size[size == 0] = slack * size.max() or 1e-100
    unit = matrix / size / size[:, None]
    if abs(unit - unit.T).max() > slack * max(abs(unit).max(), 1):
        raise ValueError(
            "Quadratic's matrix must be symmetric and positive semi-definite, but it "
            "differs from its transpose."
        )
    try:
        np.linalg.cholesky(unit + slack * np.eye(len(unit)))
    except np.linalg.LinAlgError:
        least = np.linalg.eigvalsh(matrix.astype(float))[0]
        raise ValueError(
            "Quadratic's matrix must be positive semi-definite, but it has the "
            f"eigenvalue {least:.3g}."
        ) from None


def tapered(size: Array, l1: Array, reach: Array, taper: Array) -> Array:
    """The integral from 0 to `size` of the slope reach·l1 − taper·size, held to [0, l1]."""
    knee, end = (reach - 1) * l1 / taper, reach * l1 / taper
    held = namespace(size, end).minimum(size, end)
    return l1 * held - 0.5 * taper * clip(held - knee, 0.0, np.inf) ** 2


class _Concave(_Multiple):
    """Its slope in |w| starts at alpha and tapers to zero, so large effects are unbiased."""

    gamma: Array = 3.0

    joins_outputs = False
    _least_gamma: ClassVar[int]

    def shape(self) -> tuple[Array, Array]:
        """The (reach, taper) of `tapered`."""
        raise NotImplementedError

    def checked(self, n_features: int) -> Self:
        return self.replace(
            alpha=self._number("alpha", n_features, np.nan),
            gamma=self._number("gamma", n_features, self._least_gamma),
        )

    def _terms(self, w: Array) -> list[Array]:
        return [_down_features(a, w) for a in (self._alpha(), *self.shape())]

    @promoting()
    def __call__(self, w: Array) -> Array:
        w = _array(w)
        return tapered(abs(w), *self._terms(w)).sum()

    @promoting()
    def prox(self, w: Array, step: Array) -> Array:
        w = _array(w)
        size, (l1, reach, taper) = abs(w), self._terms(w)
        xp = namespace(w, step, l1, taper)
        knee, end = (reach - 1) * l1 / taper, reach * l1 / taper
        bend = xp.where(step * taper < 1, 1 - step * taper, 1)
        # The best of each piece. If the middle one is concave, an end of it is best.
        pieces = xp.stack(
            [
                clip(size - step * l1, 0.0, knee),
                clip((size - step * reach * l1) / bend, knee, end),
                xp.maximum(size, end),
            ]
        )
        costs = 0.5 * (pieces - size) ** 2 + step * tapered(pieces, l1, reach, taper)
        return xp.sign(w) * xp.take_along_axis(pieces, costs.argmin(axis=0)[None], 0)[0]


class MCP(_Concave):
    """The minimax concave penalty: alpha·|w| − w²/(2·gamma), level from |w| = gamma·alpha.

    It is not convex. Fits follow the path from the largest alpha to a stationary point.
    """

    _least_gamma = 0

    def shape(self) -> tuple[Array, Array]:
        return 1.0, 1 / _array(self.gamma)


class SCAD(_Concave):
    """alpha·|w| up to |w| = alpha, whose slope then falls evenly to zero at gamma·alpha.

    It is not convex. Fits follow the path from the largest alpha to a stationary point.
    """

    gamma: Array = 3.7
    _least_gamma = 2

    def shape(self) -> tuple[Array, Array]:
        gamma = _array(self.gamma)
        return gamma / (gamma - 1), 1 / (gamma - 1)
