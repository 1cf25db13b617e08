"""Newton systems solved to accuracy, whatever their conditioning and size."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxlin.backend import Array, LinearMap, branch, fetch, inner, namespace, put
from jaxlin.design import Design
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.linalg.whitening import Whitened, whiten
from jaxlin.problem.curvature import Curvature, Softmax
from jaxlin.problem.hessian import Explicit, Operator, fits_in_memory

T = TypeVar("T")
#: A Hessian, a ridge on its diagonal, and the unknowns that are free.
System = tuple[Design, Curvature, Array, Array]

_BLOCK = 2000  # unknowns that are factored, where not all of them can be
_STEPS = 30, 5000  # of conjugate gradients: with a whole factor, and without
_PIECE = 2**22  # entries in the predictions of several directions
_EXACT = 1e-10  # the share of a residual that is left
_GUARD = 1e-20  # a ridge, as a share of the diagonal
_NULL = 1e-27  # the squared singular value of a direction that rounding hides


def can_factor(size: int) -> bool:
    return fits_in_memory(2 * size)


def on_columns(design: Design, free: Array) -> tuple[Design, Array]:
    """The design of the columns that hold a `free` unknown, and its unknowns' places."""
    p = design.matrix.shape[1]
    used = free.reshape(-1, design.width)[:, :p].any(axis=0)
    if design.namespace() is not np or used.all():
        return design, np.arange(design.size)
    used[0] |= not used.any()
    places = np.tile(np.append(used, [True] * design.intercept), design.outputs or 1)
    return design.columns(np.flatnonzero(used)), np.flatnonzero(places)


def factored_inverse(
    design: Design, curvature: Curvature, ridge: Array, free: Array
) -> LinearMap:
    """The inverse on the `free` unknowns; of too many, all but a block's is diagonal."""
    xp = namespace(ridge)
    if xp is not np:
        if not can_factor(design.size):
            return diagonal_inverse(design, curvature, ridge, free)
        gram = xp.where(free & free[:, None], curvature.gram(design), 0)
        return Explicit(gram, design.eps).inverse(ridge)

    design, curvature = curvature.active(design)
    part, index = on_columns(design, free)
    if not can_factor(part.size):
        # Columns that the ridge holds least are those that can nearly cancel.
        squares = design.squares(curvature.diagonal())
        loose = design.unflatten(free * squares**2 / (ridge + _NULL * squares + 1e-300))
        loose = np.atleast_2d(loose).max(axis=0)
        loose[design.matrix.shape[1] :] = np.inf
        count = max(_BLOCK // (design.outputs or 1), 1)
        block = np.zeros(design.width, bool)
        block[np.argpartition(-loose, count)[:count]] = True
        block = free & np.tile(block, design.outputs or 1)
        exact = factored_inverse(design, curvature, ridge, block)
        rough = diagonal_inverse(design, curvature, ridge, free & ~block)
        return lambda rhs: exact(rhs) + rough(rhs)

    within = np.flatnonzero(free[index])
    index = index[within]
    inverse = whitened_hessian(part, curvature, ridge[index], within).inverse
    return lambda rhs: put(np.zeros(len(rhs)), index, inverse(rhs[index]))


def whitened_hessian(
    design: Design, curvature: Curvature, ridge: Array, index: Array
) -> Whitened:
    """That of the unknowns at `index`."""
    gram = curvature.gram(design).astype(float, copy=False)
    gram = gram if len(index) == len(gram) else gram[np.ix_(index, index)]

    single, outputs = design.replace(outputs=None), design.outputs or 1

    def product(directions: Array) -> Array:
        whole = put(np.zeros((len(directions), design.size)), index, directions)
        height = max(1, _PIECE // (design.n_rows * outputs))
        images = []
        for group in np.split(whole, range(height, len(whole), height)):
            move = single.dot(group.reshape(-1, design.width))
            pull = curvature.times(move.reshape(len(group), outputs, -1))
            images.append(single.tdot(pull.reshape(move.shape)).reshape(group.shape))
        return np.vstack(images)[:, index]

    blur = (2 * design.eps * design.offset_of_unknowns()[index]) ** 2
    noise = _NULL * abs(gram.diagonal()) + blur * fetch(curvature.diagonal().sum())
    return whiten(gram, ridge, product, noise)


def diagonal_inverse(
    design: Design, curvature: Curvature, ridge: Array, free: Array
) -> LinearMap:
    diagonal = design.squares(curvature.diagonal()) + ridge
    factor = free * (diagonal > 0) / (diagonal + (diagonal <= 0))
    return lambda rhs: factor * rhs


def steps_worth_a_factor(design: Design, curvature: Curvature) -> int:
    """How many products with the Hessian take as long as to form and factor it."""
    (n, p), entries, size = design.matrix.shape, design.matrix.entries, design.size
    outputs = design.outputs or 1
    grams = outputs * (outputs - 1) / 2 if isinstance(curvature, Softmax) else outputs
    # In nanoseconds.
    product, gram = entries * (0.7 + 0.05 * outputs), entries * p / 40
    if design.matrix.sparse:
        product, gram = 2 * entries * outputs, min(n * p * p / 40, 8 * entries**2 / n)
    size = size if can_factor(size) else _BLOCK
    factor = grams * (gram + 3e4) + size**3 / 60 + 20 * size**2
    return int(min(factor / (product + 20 * n * outputs + 1e5), _STEPS[1] / 5))


@dataclasses.dataclass
class Factors:
    """What the solves with one Hessian leave for those with the next."""

    last: LinearMap | None = None
    reusable: bool = True  # no earlier factor has yet failed as a preconditioner


class Stages:
    """Preconditioners: one that is at hand until a factor would have paid, then that."""

    def __init__(self, system: System, earlier: Factors | None = None) -> None:
        self.system, self.earlier = system, earlier or Factors()
        self.factored: LinearMap | None = None

    def run(
        self,
        run: Callable[[LinearMap, int, bool, T], T],
        unfinished: Callable[[T], Array],
        state: T,
    ) -> T:
        """`run(preconditioner, most steps, is a whole factor, state)` while `unfinished`."""
        (design, curvature, ridge, _), earlier = self.system, self.earlier
        xp, steps = namespace(ridge), steps_worth_a_factor(design, curvature)
        whole = can_factor(design.size)
        if steps > _STEPS[0] and self.factored is None and earlier.reusable:
            first = earlier.last or diagonal_inverse(*self.system)
            state = run(first, steps, whole and earlier.last is not None, state)

        def with_factor() -> T:
            inverse = self.factored or factored_inverse(*self.system)
            if xp is np and self.factored is None:
                earlier.reusable = earlier.reusable and earlier.last is None
                self.factored = earlier.last = inverse
            return run(inverse, _STEPS[not whole], whole, state)

        return branch(xp, unfinished(state), with_factor, lambda: state)


def accurate_inverse(
    design: Design,
    curvature: Curvature,
    ridge: Array,
    free: Array,
    earlier: Factors | None = None,
    tol: float = _EXACT,
) -> LinearMap:
    """Solves with the Hessian plus `ridge` on the `free` unknowns, to rounding level.

    A larger `tol` applies only once a factor shows every direction.
    """
    xp, (design, curvature) = namespace(ridge), curvature.active(design)
    hessian = Operator(design, curvature, None)
    stages = Stages((design, curvature, ridge, free), earlier)

    def solve(rhs: Array) -> Array:
        def run(
            inverse: LinearMap, most: int, whole: bool, _: object
        ) -> tuple[Array, Array]:
            # With no factor to leave them out, rounding would grow along null directions.
            guard = 0.0 if whole else _GUARD * design.squares(curvature.diagonal())

            def product(v: Array) -> Array:
                return free * (hessian.dot(v) + (ridge + guard) * v)

            aim = tol if whole else _EXACT
            x, reached = conjugate_gradients(product, inverse, free * rhs, aim, most)
            return x, reached & (inner(guard * x, x) <= 1e-8 * inner(x, rhs))

        first = xp.zeros_like(rhs), xp.asarray(False)[()]
        return stages.run(run, lambda state: ~state[1], first)[0]

    return solve
