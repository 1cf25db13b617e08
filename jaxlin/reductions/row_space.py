"""With an L2 penalty or none, a wide problem is a rows × rows one in disguise.

The optimal coefficients lie in the span of the rows, so the fit runs in a basis of it.
Columns that the penalty leaves free stay as they are, beside that basis.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, namespace
from jaxlin.design import EVERY, Design, store
from jaxlin.linalg.cholesky import solve_lower
from jaxlin.linalg.pseudoinverse import row_basis
from jaxlin.problem.data import Data
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.row_basis import RowBasis
from jaxlin.problem.sums import Sums
from jaxlin.problem.task import Fit, Task

_LOADED = 2**22  # entries in a dense piece that takes little room


class RowSpace(NamedTuple):
    """The data's rows in the new basis, and the map from its coefficients to ours."""

    rows: Array
    lift: Callable[[Array], Array]
    constant: Array  # what each new coefficient adds to every prediction
    factor: Array = np.float64(1)  # the penalty's, on the new columns

    @classmethod
    def of(cls, basis: RowBasis) -> "RowSpace":
        (n, p), xp = basis.design.matrix.shape, namespace(basis.rows)
        constant = solve_lower(basis.rows, xp.full(n, (basis.scale[p:] ** 2).sum()))
        return cls(basis.rows, lambda coef: basis.lift(coef)[..., :p], constant)

    def problem(self, whole: Problem) -> Problem:
        design, l2 = whole.design, whole.penalty.l2
        small = Design(
            store(self.rows, design.matrix.dtype), design.intercept, design.outputs
        )
        strengths = l2[: design.matrix.shape[1]].max() * self.factor, (0.0, l2[-1])
        penalty = whole.penalty.replace(l2=strengths[0], on_intercept=strengths[1])
        return whole.replace(
            design=small, penalty=penalty.over(small, None), sums=Sums()
        )

    def theta(self, small: Design, theta: Array) -> Array:
        """The unknowns of the whole `problem`, from those of the small one."""
        xp = namespace(theta)
        coef, rest = xp.split(
            theta.reshape(-1, small.width), [self.rows.shape[1]], axis=1
        )
        return xp.hstack(
            [self.lift(coef), rest + (coef @ self.constant)[:, None]]
        ).ravel()

    def reduce(self, data: Data) -> Data:
        return data.replace(
            matrix=store(self.rows, data.matrix.dtype),
            offsets=None,
            blur=0.0,
            row_spaces={},
        )

    def task(self, task: Task) -> Task:
        terms = task.penalty.replace(l2=np.max(task.penalty.l2) * self.factor)
        return task._replace(penalty=terms, start=None)

    def expand(self, fits: list[Fit], shift: Array) -> list[Fit]:
        shape = np.shape(fits[0].coef)[:-1]
        reduced = np.array([fit.coef for fit in fits]).reshape(-1, self.rows.shape[1])
        coefs = self.lift(reduced).reshape(len(fits), *shape, -1)
        levels = (reduced @ self.constant).reshape(coefs.shape[:-1]) - coefs @ shift
        return [
            fit._replace(coef=coef, intercept=fit.intercept + level, condition=np.inf)
            for fit, coef, level in zip(fits, coefs, levels, strict=True)
        ]


def shared_pattern(all_terms: list[Regulariser]) -> Array | None:
    """The per-feature factor of which each L2 penalty is a multiple, if any."""
    if not all(terms.smooth for terms in all_terms):
        return None
    patterns = [
        t.l2 / np.max(t.l2) if np.any(t.l2) else np.float64(1) for t in all_terms
    ]
    same = all(np.allclose(pattern, patterns[0], 1e-14, 0) for pattern in patterns[1:])
    return patterns[0] if same else None


def row_space(data: Data, factor: Array) -> RowSpace | None:
    """For a penalty proportional to Σ factor·w². None if it has no good, small basis."""
    if factor is None or np.sum(factor == 0) >= min(data.matrix.shape):
        return None
    key = np.asarray(factor).tobytes()
    if key not in data.row_spaces:
        space = _row_space(data, (factor > 0) * (factor + (factor == 0)) ** -0.5)
        if space is not None and not np.all(factor):
            space = _with_free(space, data, np.flatnonzero(factor == 0))
        data.row_spaces[key] = space
    return data.row_spaces[key]


def _with_free(space: RowSpace, data: Data, free: Array) -> RowSpace:
    size, none = space.rows.shape[1], np.zeros(len(free))

    def lift(coef: Array) -> Array:
        whole = space.lift(coef[:, :size])
        whole[:, free] = coef[:, size:]
        return whole

    rows = np.hstack([space.rows, data.design.matrix.piece(EVERY, free)])
    constant, factor = np.append(space.constant, none), np.append(np.ones(size), none)
    return RowSpace(rows, lift, constant, factor)


def _row_space(data: Data, scale: Array) -> RowSpace | None:
    matrix, n = data.design.matrix, data.matrix.shape[0]
    design = data.design.replace(intercept=data.is_centred)
    basis = RowBasis.of(design, np.broadcast_to(scale, matrix.shape[1]))
    if basis.condition < data.design.eps**-0.22:
        return RowSpace.of(basis)
    data.squares()  # names the cause, if the values are at fault
    large = n * matrix.shape[1] > _LOADED
    if large and (matrix.sparse or data.streamed):  # not to be loaded whole
        return None
    scaled = (data.matrix.piece(EVERY) - data.shift) * scale
    rows, turn = row_basis(scaled, data.design.eps)
    return RowSpace(rows, lambda coef: coef @ turn * scale, np.zeros(rows.shape[1]))


def traced_row_space(problem: Problem, centred: bool) -> RowSpace:
    """Columns that the penalty leaves free get a faint one, which the judge may refuse."""
    design, xp = problem.design, problem.design.namespace()
    l2 = problem.penalty.l2[: design.matrix.shape[1]]
    factor = xp.where(l2.any(), xp.maximum(l2 / l2.max(), 1e-10), 1)
    return RowSpace.of(RowBasis.of(design.replace(intercept=centred), factor**-0.5))
