"""A data set in its storage, and the sums over it that several fits share."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxlin.backend import Array, fetch, kernel, namespace
from jaxlin.design import EVERY, Design, Matrix
from jaxlin.devices import like_rows, to_host
from jaxlin.losses import Loss
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.spread import Spread, among_ordinary
from jaxlin.problem.sums import Sums
from jaxlin.threads import for_each

_PIECE = 2**21  # entries in a temporary that takes little room


class Moments(NamedTuple):
    """Weighted means of products of the design Z and the targets less their `level`."""

    gram: Array  # ZᵀZ
    cross: Array  # (targets, unknowns)
    square: Array  # (targets,)
    level: Array  # (targets,)

    def plus(self, other: "Moments") -> "Moments":
        gram, cross, square = (self[k] + other[k] for k in range(3))
        return Moments(gram, cross, square, self.level)


@dataclasses.dataclass(eq=False)
class Data:
    """`y` has one row per target. Row-sized arrays live where the matrix does."""

    matrix: Matrix
    y: Array
    weight: Array = None
    offset: Array = None
    intercept: bool = True
    centre: bool = True  # False where a penalty on the intercept forbids it
    real: Array = None  # if `shard_rows` added padding, a host mask of the other rows
    single: bool = False  # the solvers' passes are in float32; the judge's never are
    #: What was taken from each column before the matrix came here, if anything.
    offsets: Array = None
    blur: Array = 0.0  # each column's errors from earlier work, in units of eps
    traced: bool = False  # under a JAX transformation, so that no value can be read
    shared: bool = False  # it serves several calls, which may share costly sums
    #: By the penalty's pattern. They hold for any weights, so folds share them.
    row_spaces: dict[bytes, Any] = dataclasses.field(default_factory=dict)
    earlier: tuple[Any, ...] | None = None  # the `Spread` of a stream's earlier rows
    relative: bool = False  # only differences between predictions count, as for Cox

    def __post_init__(self) -> None:
        self.sums = Sums()
        if self.on_device:
            rows = self.y, self.weight, self.offset
            self.y, self.weight, self.offset = like_rows(self.matrix.device_array, rows)
        elif namespace(self.y, self.weight, self.offset) is not np and not self.traced:
            rows = self.y, self.weight, self.offset
            self.y, self.weight, self.offset = map(to_host, rows)

    def unpadded(self, values: Array) -> Array:
        """`values` on the host, without the padding along their last axis."""
        values = values if self.traced else to_host(values)
        return values if values is None or self.real is None else values[..., self.real]

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def on_device(self) -> bool:
        return self.matrix.device_array is not None

    @property
    def streamed(self) -> bool:
        return self.matrix.streamed

    @property
    def is_centred(self) -> bool:
        return (self.intercept and self.centre) or self.relative

    @functools.cached_property
    def total(self) -> float:
        """The sum of the weights."""
        if self.weight is None:
            return float(self.matrix.shape[0])
        return self.weight.sum() if self.traced else float(fetch(self.weight.sum()))

    @functools.cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to one."""
        if self.weight is None:
            n = self.y.shape[1]
            return _even(self.y) if self.on_device else np.full(n, 1 / n, self.y.dtype)
        return self.weight / self.total

    @property
    def even_shares(self) -> Array:
        """`shares`, as a scalar if they are all equal."""
        return np.float64(1 / self.total) if self.weight is None else self.shares

    @property
    def _sampled_by(self) -> Array:
        return self.shares if self.on_device else np.float64(1)

    @functools.cached_property
    def centred(self) -> tuple[Design, Array]:
        """The design, and the shift that was taken from the matrix to make it."""
        matrix, shift = self.matrix, np.zeros(self.matrix.shape[1])
        if self.is_centred:
            weight = self.even_shares if matrix.blocked else self.shares
            matrix, shift = matrix.centred(weight)
        shift = shift.astype(float, copy=False)
        offsets = shift if self.offsets is None else self.offsets
        return Design(matrix, self.intercept, None, offsets), shift

    @property
    def design(self) -> Design:
        return self.centred[0]

    @property
    def shift(self) -> Array:
        return self.centred[1]

    @functools.cached_property
    def narrowed(self) -> Self:
        """The data in the precision of the solvers' passes."""
        if not self.single:
            return self
        matrix = self.matrix.astype(np.float32)
        rows = {"y": self.y, "weight": self.weight, "offset": self.offset}
        rows = jax.tree.map(lambda a: a.astype(np.float32), rows)
        return self.replace(matrix=matrix, row_spaces={}, single=False, **rows)

    @functools.cached_property
    def robust(self) -> Self:
        """The same data, centred among its ordinary values where far ones moved a mean.

        A loss that ignores the far rows would otherwise see a nearly constant column.
        """
        if not self.is_centred:
            return self
        shift = among_ordinary(self.matrix.sample(self._sampled_by, 15)[0], self.shift)
        if shift is self.shift:
            return self
        twin, matrix = (
            self.replace(row_spaces={}),
            self.matrix.centred_at(shift, self.shares),
        )
        twin.centred = Design(matrix, self.intercept, None, shift), shift
        twin.robust = twin
        return twin

    @property
    def response(self) -> Array:
        """The targets of a least-squares fit."""
        return self.y if self.offset is None else self.y - self.offset

    @functools.cached_property
    def level(self) -> Array:
        """A typical value of each target, if an intercept can take it up."""
        if not (self.intercept and self.centre):
            return np.zeros(len(self.y))
        return fetch(_sums(self.response, self.weight)).astype(float) / self.total

    @functools.cached_property
    def variance(self) -> Array:
        """Each target's mean square about its `level`."""
        return fetch(_squares(self.response, self.level, self.shares))

    def moments_of(self, rows: Any = None) -> Moments:
        """The part of the moments that comes from `rows`, in one pass over them."""
        design, weight, y = self.design, self.even_shares, self.response
        if rows is not None:
            design, y = design.rows(rows), y[:, rows]
            weight = weight[rows] if weight.ndim else weight
        size = design.size
        if len(y) > size + 32:  # the targets' own products would dominate
            cross, square = np.empty((len(y), size)), np.empty(len(y))

            def fill(some: slice) -> None:
                own = _less(y[some], self.level[some])
                pull = weight * own
                cross[some] = design.tdot(pull)
                square[some] = fetch(namespace(own).einsum("kn,kn->k", pull, own))

            if self.on_device:
                fill(EVERY)
            else:  # a few at a time stay in cache
                for_each(fill, len(y), max(64, 2**16 // y.shape[1]))
            return Moments(design.gram(weight), cross, square, self.level)
        y = _less(y, self.level)
        whole = design.matrix.gram(weight, self.intercept, y).astype(float, copy=False)
        gram = np.ascontiguousarray(whole[:size, :size])
        return Moments(gram, whole[size:, :size], whole.diagonal()[size:], self.level)

    @functools.cached_property
    def moments(self) -> Moments:
        by_targets = len(self.y) > max(self.design.size + 32, self.y.shape[1])
        if self.on_device or self.y.size <= _PIECE or by_targets:
            return self.take_moments(self.moments_of())
        # By pieces, since the targets are copied to take their level off.
        parts = (self.moments_of(span) for span in self.pieces(2 * len(self.y)))
        return self.take_moments(functools.reduce(Moments.plus, parts))

    def take_moments(self, moments: Moments) -> Moments:
        """Check and keep moments, which may have been put together from parts."""
        self._accept(moments.gram.diagonal())
        if not np.isfinite(moments.square).all():
            raise ValueError("y has values too large to square. Rescale it.")
        self.sums.gram, self.moments = moments.gram, moments
        return moments

    @functools.cached_property
    def norms(self) -> Array:
        """The unweighted L2 norms of the columns about their weighted means."""
        matrix, ones = self.design.matrix, namespace(self.y).ones_like(self.y[0])
        ones = ones if self.real is None else ones * self.real
        count = len(ones) if self.real is None else int(self.real.sum())
        mean = matrix.tdot(self.shares)
        squares = matrix.squares(ones) - mean * (2 * matrix.tdot(ones) - count * mean)
        xp = namespace(squares)
        return (squares > 0) * xp.sqrt(xp.where(squares > 0, squares, 1))

    @functools.cached_property
    def spread(self) -> Spread:
        """Each column's weighted mean and variance."""
        own, gram = None, self.sums.gram
        if gram is not None and self.intercept:  # a fold's sums, which need no pass
            rest, squares = gram[-1, :-1], gram.diagonal()[:-1]
            if (rest**2 <= 0.999 * squares).all():  # else too many digits cancel
                own = Spread(self.total, self.shift + rest, squares - rest**2)
        own = own or Spread.of(self.matrix, self.shares, self.total)
        if not (self.traced or np.isfinite(own.variance).all()):
            self._accept(own.variance)
        return own if self.earlier is None else Spread(*self.earlier).pooled(own)

    @functools.cached_property
    def deviations(self) -> Array:
        return self.spread.deviations()

    def squares(self) -> Array:
        """The Gram matrix's diagonal. Computing it also checks the matrix's values."""
        if self.sums.squares is None or not np.isfinite(self.sums.squares.sum()):
            self._accept(self.design.squares(self.shares))
        return self.sums.squares

    @functools.cached_property
    def _sample_is_ordinary(self) -> bool:
        """Whether the check of the values can wait until a fit comes back with NaN."""
        rows, share = self.design.sample(self._sampled_by, 16)
        squares = rows.squares(share if share.ndim else np.full(16, share))
        size = squares[: len(self.shift)] ** 0.5 + abs(self.shift)
        limit = np.finfo(self.matrix.dtype).max ** 0.4
        return bool(((size < limit) & ((size > 1 / limit) | (size == 0))).all())

    def _accept(self, squares: Array) -> None:
        limits = np.finfo(self.matrix.dtype)
        if not np.isfinite(squares).all():
            self.matrix.require_finite()
            raise ValueError(
                f"Column {np.isfinite(squares).argmin()} of X has values too large to "
                f"square in {limits.dtype} (above {limits.max**0.5:.0e}). Rescale it."
            )
        if squares.min() < limits.tiny / limits.eps:
            self._refuse_underflow(np.flatnonzero(squares < limits.tiny / limits.eps))
        self.sums.squares = squares

    def _refuse_underflow(self, suspects: Array) -> None:
        """Tell columns that are constant from those whose squares vanished."""
        n = self.matrix.shape[0]
        probe = self.shares * np.resize(np.cos(np.arange(min(n, 1009))), n)
        varies = self.design.tdot(probe)[suspects] != 0
        if varies.any():
            raise ValueError(
                f"Column {suspects[varies][0]} of X has values too small to square in "
                f"{self.matrix.dtype}. Rescale it."
            )

    @property
    def bare(self) -> Problem:
        """A problem with only the weighted design."""
        return Problem(self.design, None, self.shares, None, None, sums=self.sums)  # type: ignore[arg-type]

    def pieces(self, width: int, n_rows: int | None = None) -> Iterator[Any]:
        """Spans of rows, short enough that `width` numbers for each take little room."""
        n = n_rows or self.matrix.shape[0]
        height = n if self.on_device else max(256, _PIECE // width)
        return (slice(start, start + height) for start in range(0, n, height))

    def design_for(self, loss: Loss, target: Any) -> Design:
        """With the outputs that the loss joins, or all the targets if that is None."""
        outputs = loss.n_outputs or (len(self.y) if target is None else None)
        return self.design.replace(outputs=outputs) if outputs else self.design

    def problem(self, loss: Loss, penalty: Regulariser, target: Any) -> Problem:
        if not ((self.matrix.blocked or self.on_device) and self._sample_is_ordinary):
            self.squares()
        design, offset = self.design_for(loss, target), self.offset
        if not design.outputs and offset is not None and offset.ndim == 2:
            offset = offset[target]
        y = self.y if target is None else _pick(self.y, target)
        loss = loss.on(y, self.shares)
        return Problem(design, y, self.shares, loss, penalty, offset, sums=self.sums)


# One compiled call is several times quicker than a device's eager operations.
@kernel
def _even(y: Array) -> Array:
    # Starting from y, which is finite, puts the result beside its rows.
    return 0 * y[0] + 1 / y.shape[1]


@kernel
def _squares(y: Array, level: Array, weight: Array) -> Array:
    return _less(y, level) ** 2 @ weight


@kernel
def _sums(y: Array, weight: Array) -> Array:
    return y.sum(axis=1) if weight is None else y @ weight


@kernel
def _less(y: Array, level: Array) -> Array:
    return y - level[:, None]


@kernel
def _pick(y: Array, target: Array) -> Array:
    return y[target]
