"""The Hessian of the loss in θ: a matrix where one is affordable, else an operator."""

from typing import Literal

import jax
import numpy as np

from jaxlin.backend import (
    Array,
    Frozen,
    LinearMap,
    clip,
    fetch,
    kernel,
    namespace,
    pick,
    stack_map,
    static,
)
from jaxlin.design import Design
from jaxlin.linalg.cholesky import cho_solve, cholesky, solve_on
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.linalg.deflation import balanced
from jaxlin.problem.curvature import Curvature, Softmax, sampled_gram

#: "refined" is the operator, preconditioned by the matrix. Forming the matrix squares
#: the data's condition number, and this wins those digits back.
Form = Literal["matrix", "operator", "refined"]

MATRIX_UNKNOWNS = (
    1500,
    400,
)  # in a dense Hessian matrix: for one output, and for several
_CG_STEPS = 500
_OWN_BLOCKS = 16  # classes
_DEVICE_SAMPLE = 2**25  # entries: a GPU takes no longer over these than over fewer
_MEMORY_LIMIT = 2**31  # bytes in any one square matrix


def fits_in_memory(size: int) -> bool:
    return 8 * size * size <= _MEMORY_LIMIT


def require_memory(size: int, method: str) -> None:
    if not fits_in_memory(size):
        raise ValueError(
            f"{method} needs a {size} x {size} matrix of {8 * size**2 / 2**30:.1f} GiB; "
            f"the limit is {_MEMORY_LIMIT / 2**30:.0f} GiB. Let jaxlin choose the solver."
        )


def cheaper_form(design: Design) -> Form:
    """Whether factoring the Hessian costs less than some fifty products with it."""
    size, matrix = design.size, design.matrix
    if size <= 200:
        return "matrix"
    if matrix.sparse:
        per_row = matrix.entries / design.n_rows
        cost = size**3 / 100 + 5 * matrix.entries * per_row * (design.outputs or 1) ** 2
        affordable = design.namespace() is np and cost < 100 * matrix.entries + 3e5
    else:
        affordable = size <= MATRIX_UNKNOWNS[bool(design.outputs)]
    return "matrix" if affordable and fits_in_memory(size) else "operator"


class Explicit(Frozen):
    """A Hessian held as a matrix, whose entries are accurate to `eps`."""

    matrix: Array
    eps: float = static()

    @property
    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def resolves_weak_directions(self) -> bool:
        return False

    def dot(self, v: Array) -> Array:
        return v @ self.matrix

    def inverse(self, ridge: Array, free: Array = None) -> LinearMap:
        matrix = self.matrix
        if free is not None:
            matrix = namespace(matrix).where(free & free[:, None], matrix, 0)
        # Enough jitter that rounding errors cannot send θ far along a null direction.
        factor = cholesky(matrix, ridge, self.eps**0.75)
        return lambda rhs: cho_solve(factor, rhs)

    def solve(self, rhs: Array, ridge: Array, free: Array, tol: Array) -> Array:
        """Solve with `ridge` added to the diagonal, on the `free` coordinates or all."""
        if free is None:
            return self.inverse(ridge)(rhs)
        return solve_on(free, self.matrix, ridge, rhs, 8 * self.eps)


class Operator(Frozen):
    """A Hessian applied by two passes over the data, plus `damping` on its diagonal."""

    design: Design
    curvature: Curvature
    diagonal: Array
    damping: Array = 0.0
    matrix: Explicit | None = None
    floor: Array = 0.0  # the squared size of the rounding errors in a right-hand side
    kept: LinearMap | None = static(default=None)  # an earlier Hessian's preconditioner

    @classmethod
    def of(
        cls, design: Design, curvature: Curvature, damping: Array = 0.0
    ) -> "Operator":
        design, curvature = curvature.active(design)
        return cls(
            design, curvature, design.squares(curvature.diagonal()) + damping, damping
        )

    @property
    def eps(self) -> float:
        return self.design.eps

    def resolves_weak_directions(self) -> bool:
        """Whether its preconditioner reaches directions in which columns nearly cancel."""
        return self.matrix is not None

    def dot(self, v: Array) -> Array:
        def block(span: slice) -> tuple[Array, None]:
            curvature = jax.tree.map(lambda a: a[..., span], self.curvature)
            return _product(
                curvature.weight, curvature, self.design.rows(span), v
            ), None

        by_blocks = self.design.by_blocks
        if by_blocks is None or self.curvature.couples_rows:
            image = _product(self.curvature.weight, self.curvature, self.design, v)
            return fetch(image) + self.damping * v
        return by_blocks(block, v.size // self.design.width)[0] + self.damping * v

    def inverse(self, ridge: Array, free: Array = None) -> LinearMap:
        """A cheap approximation to the inverse, on the `free` coordinates."""
        if self.matrix is not None:
            return self.matrix.inverse(ridge, free)
        inverse, groups = self._by_parts(ridge, free), self.design.matrix.cancelling()
        if not groups or free is not None:
            return inverse
        held = self.design.unflatten(ridge + self.damping)
        return balanced(inverse, groups, held, self.curvature.diagonal().sum())

    def _by_parts(self, ridge: Array, free: Array) -> LinearMap:
        xp = namespace(ridge)
        if isinstance(self.curvature, Softmax) and free is None:
            return self._class_by_class(ridge)
        diagonal = self.diagonal + ridge
        if xp is np and free is None and self.design.n_rows < self.design.size:
            # With fewer rows than unknowns, most eigenvalues equal the ridge. Where the
            # rows outweigh it, scaling by the diagonal would scatter that cluster.
            flat = ridge + self.damping
            own = self.diagonal - self.damping
            typical = np.median(own[own > 0]) if own.any() else 0.0
            if typical > (level := np.median(flat)):
                outsized = level * own / (1e4 * typical)
                diagonal = np.where(ridge > 0, np.maximum(flat, outsized), diagonal)
        diagonal = diagonal + (diagonal == 0)
        return lambda rhs: rhs / diagonal

    def _class_by_class(self, ridge: Array) -> LinearMap:
        design, xp = self.design, namespace(ridge)
        weights, ridge = self.curvature.diagonal(), design.unflatten(ridge)
        sample, blocks, inverses = sample_size(design, 20), None, None
        # A trace cannot keep its blocks from step to step, so many classes share one.
        shared = xp is not np and len(weights) > _OWN_BLOCKS
        if design.width <= 300 and not design.matrix.sparse:
            own = weights.mean(axis=0, keepdims=True) if shared else weights
            blocks = stack_map(xp, lambda w: sampled_gram(design, w, sample), own)
        if blocks is None:
            diagonal = design.unflatten(design.squares(weights))
        else:
            diagonal = blocks.diagonal(axis1=1, axis2=2)
            if xp is not np or (
                sample and not diagonal.all()
            ):  # it missed a rare column
                diagonal = design.unflatten(design.squares(weights))
        diagonal = diagonal + ridge
        scale = (diagonal + (diagonal == 0)) ** -0.5
        if blocks is not None:
            # Shrinking towards the diagonal guards against what a sample missed.
            lift = ridge * scale**2 + (1e-2 if sample else self.eps**0.5)
            unit = scale
            if shared:
                unit = (blocks[0].diagonal() + ridge.mean(axis=0) + 1e-30)[None] ** -0.5
                lift = lift.mean(axis=0, keepdims=True)
            blocks = blocks * unit[:, None] * unit[..., None]
            identity = np.eye(design.width, dtype=ridge.dtype)
            inverses = stack_map(
                xp,
                lambda block, ridge: cho_solve(
                    cholesky(block, ridge, self.eps), identity
                ),
                blocks,
                lift,
            )

        def apply(rhs: Array) -> Array:
            # Adding one vector to every class changes no probability: stay clear of it.
            rhs = design.unflatten(rhs)
            x = scale * (rhs - rhs.mean(axis=0))
            if inverses is not None:
                x = x @ inverses[0] if shared else (inverses @ x[..., None])[..., 0]
            x = scale * x
            return (x - x.mean(axis=0)).reshape(-1)

        return apply

    def solve(self, rhs: Array, ridge: Array, free: Array, tol: Array) -> Array:
        keep = True if free is None else free
        precondition, rhs = self.kept or self.inverse(ridge, free), keep * rhs
        step = conjugate_gradients(
            lambda v: keep * (self.dot(v) + ridge * v),
            precondition,
            rhs,
            tol if self.matrix is None else 1e-8,
            _CG_STEPS,
            self.floor,
        )[0]
        if free is not None or self.matrix is not None:
            return step
        # Where rounding leaves no curvature, a step of zero would pass for convergence.
        return pick(step.any(), step, precondition(rhs))


Hessian = Explicit | Operator


@kernel
def _product(weight: Array, curvature: Curvature, design: Design, v: Array) -> Array:
    """`weight` only tells where the rows live."""
    return design.tdot(curvature.times(design.dot(v)))


def sample_size(design: Design, rows_per_unknown: int) -> int | None:
    """How many rows estimate the Hessian well, or None if all should be used."""
    size = int(clip(rows_per_unknown * design.width, 2000, design.n_rows))
    matrix = design.matrix
    size = max(min(size, design.n_rows // 4), size // 2, 2000)
    if matrix.device_array is not None:
        size = max(size, min(_DEVICE_SAMPLE // design.width, 2**18))
    possible = matrix.picks_rows or not matrix.traced
    return size if possible and 4 * size <= design.n_rows else None
