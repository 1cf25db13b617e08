"""A data set in its storage, and the sums over it that several fits share."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy import sparse

from jaxlin.backend import Array, fetch, kernel, namespace, on_device
from jaxlin.design import Design, Matrix, Resident, Sparse
from jaxlin.losses import Loss, Multinomial
from jaxlin.runtime.blocks import Blocks, host_matrix
from jaxlin.runtime.csr import CSR
from jaxlin.runtime.devices import accelerator, has_room, like_rows, native, to_host
from jaxlin.solvers.problem import Problem
from jaxlin.solvers.regulariser import Regulariser

_PIECE = 2**21  # entries in a temporary that takes little room
#: Entries. The host fits fewer before a GPU has compiled its kernels.
_WORTH_MOVING = 2**24


def store(X: Any, dtype: Any) -> Matrix:
    """Storage for a 2-D array, where it lives."""
    if type(X) is not np.ndarray and sparse.issparse(X):
        return Sparse(CSR.of(X, dtype))
    if on_device(X):
        return Resident(X, np.zeros(X.shape[1], dtype))
    return host_matrix(X, dtype)


def accelerated(matrix: Matrix, whole: bool) -> Matrix:
    """Give a large host array to JAX's accelerator: by blocks, or `whole` if it fits."""
    if not (isinstance(matrix, Blocks) and matrix.entries > _WORTH_MOVING):
        return matrix
    device = accelerator()
    if whole and device is not None and has_room(device, matrix.entries * 8):
        return Resident(jax.device_put(native(matrix.values), device), matrix.shift)
    return matrix.replace(device=device)


def dense_rows(matrix: Any, span: Any) -> Array:
    """Some rows of a host matrix that has not been centred, as a float64 array."""
    if isinstance(matrix, Sparse):
        return matrix.store.values[span].toarray().astype(float)  # type: ignore[attr-defined]
    raw = matrix.raw(span) if isinstance(matrix, Blocks) else matrix.values[span]
    return np.asarray(raw, float)


def centred_rows(matrix: Any, span: Any) -> Array:
    """Some rows of a dense host matrix, less its shift."""
    rows = dense_rows(matrix, span)
    return rows if matrix.shift is None else rows - matrix.shift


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
    #: Results that other modules keep for later fits to the same matrix.
    memo: dict[Any, Any] = dataclasses.field(default_factory=dict)
    real: Array = None  # if `shard_rows` added padding, a host mask of the other rows
    single: bool = False  # the solvers' passes are in float32; the judge's never are

    def __post_init__(self) -> None:
        self.known: dict[str, Array] = {}
        if self.on_device:
            rows = self.y, self.weight, self.offset
            self.y, self.weight, self.offset = like_rows(self.matrix.values, rows)  # type: ignore[attr-defined]
        elif namespace(self.y, self.weight, self.offset) is not np:
            rows = self.y, self.weight, self.offset
            self.y, self.weight, self.offset = map(to_host, rows)

    def unpadded(self, values: Array) -> Array:
        """`values` on the host, without the padding along their last axis."""
        values = to_host(values)
        return values if values is None or self.real is None else values[..., self.real]

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def on_device(self) -> bool:
        return isinstance(self.matrix, Resident)

    @property
    def streamed(self) -> bool:
        return isinstance(self.matrix, Blocks) and self.matrix.streamed

    @functools.cached_property
    def total(self) -> float:
        """The sum of the weights."""
        if self.weight is None:
            return float(self.matrix.shape[0])
        return float(fetch(self.weight.sum()))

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

    @functools.cached_property
    def centred(self) -> tuple[Design, Array]:
        """The design, and the shift that was taken from the matrix to make it."""
        matrix, shift = self.matrix, np.zeros(self.matrix.shape[1])
        if self.intercept and self.centre:
            weight = self.even_shares if isinstance(matrix, Blocks) else self.shares
            matrix, shift = matrix.centred(weight)
        shift = shift.astype(float, copy=False)
        offsets = self.known.get("offsets", shift)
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
        matrix: Any = self.matrix
        if isinstance(matrix, Sparse):
            matrix = store(matrix.store.values, np.float32)  # type: ignore[attr-defined]
        elif matrix.shift is None:
            matrix = matrix.astype(np.float32)
        else:
            matrix = matrix.replace(shift=matrix.shift.astype(np.float32))
        rows = {"y": self.y, "weight": self.weight, "offset": self.offset}
        rows = jax.tree.map(lambda a: a.astype(np.float32), rows)
        return self.replace(matrix=matrix, memo={}, single=False, **rows)

    @functools.cached_property
    def robust(self) -> Self:
        """The same data, centred among its ordinary values where far ones moved a mean.

        A loss that ignores the far rows would otherwise see a nearly constant column.
        """
        if not (self.intercept and self.centre):
            return self
        matrix: Any = self.design.sample(
            self.shares if self.on_device else np.float64(1), 15
        )[0].matrix
        present = np.arange(len(self.shift))
        if isinstance(matrix, Sparse):
            present = np.unique(matrix.store.values.indices)  # type: ignore[attr-defined]
            matrix = matrix.columns(present)
        if self.on_device:
            matrix = matrix.replace(values=to_host(matrix.values))
        rows = centred_rows(matrix, slice(None))
        suspect = (1e5 * abs(rows[1:6] - rows[:-1][:5]) < abs(rows[1:6])).any(axis=0)
        if not suspect.any():
            return self
        rows, present = np.sort(rows[:, suspect], axis=0), present[suspect]
        middle, gaps = rows[len(rows) // 2], rows[1:] - rows[:-1]
        far = ((gaps > 0) & (1e6 * gaps < abs(middle))).any(axis=0)
        if not far.any():
            return self
        step, twin = np.zeros(len(self.shift)), self.replace(memo={})
        step[present] = middle * far
        matrix, shift = self.design.matrix, self.shift + step
        if isinstance(matrix, Blocks | Resident):
            matrix = matrix.replace(shift=shift.astype(matrix.dtype), mild=False)
        elif isinstance(matrix, Sparse):
            matrix = matrix.replace(shift=(matrix.shift + step).astype(matrix.dtype))
        else:
            matrix = matrix.replace(
                values=(self.matrix.values - shift).astype(matrix.dtype)
            )  # type: ignore[attr-defined]
        twin.centred, twin.robust = (Design(matrix, True, None, shift), shift), twin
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

    def sums(self, rows: Any = None) -> Moments:
        """The part of the moments that comes from `rows`, in one pass over them."""
        design, weight, y = self.design, self.even_shares, self.response
        if rows is not None:
            design, y = design.rows(rows), y[:, rows]
            weight = weight[rows] if weight.ndim else weight
        y, size = _less(y, self.level), design.size
        if len(y) > size + 32:  # the targets' own products would dominate
            pull = weight * y
            square = fetch((pull * y).sum(axis=1))
            return Moments(design.gram(weight), design.tdot(pull), square, self.level)
        whole = design.matrix.gram(weight, self.intercept, y).astype(float, copy=False)
        gram = np.ascontiguousarray(whole[:size, :size])
        return Moments(gram, whole[size:, :size], whole.diagonal()[size:], self.level)

    @functools.cached_property
    def moments(self) -> Moments:
        if self.on_device or self.y.size <= _PIECE:
            return self.take_moments(self.sums())
        # By pieces, since the targets are copied to take their level off.
        parts = (self.sums(span) for span in self.pieces(2 * len(self.y)))
        return self.take_moments(functools.reduce(Moments.plus, parts))

    def take_moments(self, moments: Moments) -> Moments:
        """Check and keep moments, which may have been put together from parts."""
        self._accept(moments.gram.diagonal())
        if not np.isfinite(moments.square).all():
            raise ValueError("y has values too large to square. Rescale it.")
        self.known["gram"], self.moments = moments.gram, moments
        return moments

    @functools.cached_property
    def norms(self) -> Array:
        """The unweighted L2 norms of the columns about their weighted means."""
        matrix, ones = self.design.matrix, namespace(self.y).ones_like(self.y[0])
        ones = ones if self.real is None else ones * self.real
        count = len(ones) if self.real is None else int(self.real.sum())
        mean = matrix.tdot(self.shares)
        squares = matrix.squares(ones) - mean * (2 * matrix.tdot(ones) - count * mean)
        return np.sqrt(np.maximum(squares, 0))

    def squares(self) -> Array:
        """The Gram matrix's diagonal. Computing it also checks the matrix's values."""
        if "squares" not in self.known or not np.isfinite(self.known["squares"].sum()):
            self._accept(self.design.squares(self.shares))
        return self.known["squares"]

    @functools.cached_property
    def _sample_is_ordinary(self) -> bool:
        """Whether the check of the values can wait until a fit comes back with NaN."""
        rows, share = self.design.sample(
            self.shares if self.on_device else np.float64(1), 16
        )
        squares = rows.squares(share if share.ndim else np.full(16, share))
        size = squares[: len(self.shift)] ** 0.5 + abs(self.shift)
        limit = np.finfo(self.matrix.dtype).max ** 0.4
        return bool(((size < limit) & ((size > 1 / limit) | (size == 0))).all())

    def _accept(self, squares: Array) -> None:
        limits = np.finfo(self.matrix.dtype)
        if not np.isfinite(squares).all():
            refuse_non_finite(self.matrix)
            raise ValueError(
                f"Column {np.isfinite(squares).argmin()} of X has values too large to "
                f"square in {limits.dtype} (above {limits.max**0.5:.0e}). Rescale it."
            )
        if squares.min() < limits.tiny / limits.eps:
            self._refuse_underflow(np.flatnonzero(squares < limits.tiny / limits.eps))
        self.known["squares"] = squares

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

    def problem_squares(self) -> Array:
        """The Gram matrix's diagonal, or an estimate where that would take a pass."""
        bare = Problem(self.design, None, self.shares, None, None, known=self.known)  # type: ignore[arg-type]
        return bare.rough_squares()

    def pieces(self, width: int, n_rows: int | None = None) -> Iterator[Any]:
        """Spans of rows, short enough that `width` numbers for each take little room."""
        n = n_rows or self.matrix.shape[0]
        height = n if self.on_device else max(256, _PIECE // width)
        return (slice(start, start + height) for start in range(0, n, height))

    def problem(self, loss: Loss, penalty: Regulariser, target: Any) -> Problem:
        if not (
            isinstance(self.matrix, Blocks | Resident) and self._sample_is_ordinary
        ):
            self.squares()
        design, offset = self.design, self.offset
        if isinstance(loss, Multinomial):
            design = design.replace(outputs=loss.n_classes)
        elif offset is not None and offset.ndim == 2:
            offset = offset[target]
        y = _pick(self.y, target)
        return Problem(design, y, self.shares, loss, penalty, offset, known=self.known)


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


@kernel
def _extremes(values: Array) -> tuple[Array, Array]:
    low, xp = values.min(), namespace(values)
    if xp is not np:  # a minimum across devices can drop NaN
        low = xp.where((values != values).any(), np.nan, low)
    return low, values.max()


def refuse_non_finite(matrix: Any) -> None:
    """Raise if a matrix that has not been centred holds NaN or infinity."""
    values = matrix.store.values.data if isinstance(matrix, Sparse) else matrix.values  # type: ignore[attr-defined]
    if values.size:
        require_finite(values, "X")


def require_finite(values: Array, name: str) -> None:
    # The extremes reveal both, and need no array of flags.
    low, high = _extremes(values)
    low, high = float(fetch(low)), float(fetch(high))
    if low != low or high != high:
        raise ValueError(
            f"Input {name} contains NaN. Drop or impute the missing values."
        )
    if low == -np.inf or high == np.inf:
        raise ValueError(f"Input {name} contains infinity.")
