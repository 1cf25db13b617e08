"""Newton systems solved to accuracy, whatever their conditioning and size."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxlin.backend import (
    Array,
    LinearMap,
    fetch,
    highest,
    inner,
    namespace,
    only_if,
    put,
    ratio,
    stack_map,
)
from jaxlin.design import Design, store
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.linalg.whitening import Whitened, whiten
from jaxlin.problem.curvature import Curvature, Softmax
from jaxlin.problem.hessian import Explicit, Operator, fits_in_memory
from jaxlin.problem.row_basis import RowBasis

#: A Hessian, a ridge on its diagonal, and the unknowns that are free.
System = tuple[Design, Curvature, Array, Array]

#: Under a trace, and on the host: the unknowns that are factored where not all can be.
_BLOCK = 256, 2000
_STEPS = 30, 5000  # of conjugate gradients: with a whole factor, and without
_PIECE = 2**19, 2**22  # likewise: entries in the predictions of several directions
_EXACT = 1e-10  # the share of a residual that is left
_UNSEEN = 1e-25  # the same, squared, beside its size on the diagonal alone
_GUARD = 1e-20  # a ridge, as a share of the diagonal
_NULL = 1e-27  # the squared singular value of a direction that rounding hides


def can_factor(size: int) -> bool:
    return fits_in_memory(2 * size)


def is_factored(design: Design) -> bool:
    """Whether its Hessian is. A trace reserves the memory whether it is needed or not."""
    matrix, size = design.matrix, design.size
    modest = size**2 <= 2**22 + 2 * matrix.entries and not _is_flat(design)
    return can_factor(size) and (modest or not matrix.traced)


def _is_flat(design: Design) -> bool:
    return design.width > max(2 * design.n_rows, 100)


def is_wide(design: Design) -> bool:
    """Whether a trace inverts through the span of the rows, which it needs together."""
    matrix, size = design.matrix, design.n_rows * (design.outputs or 1)
    together = matrix.traced and (matrix.picks_rows or matrix.sparse)
    return (
        together
        and _is_flat(design)
        and can_factor(size)
        and size**2 <= 2**22 + 2 * matrix.entries
    )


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
    if is_wide(design):
        return _by_rows(design, curvature, ridge, free)
    design, curvature = curvature.active(design)
    part, index = on_columns(design, free)
    if is_factored(part):
        within = np.flatnonzero(free[index]) if xp is np else None
        return _on(
            index if within is None else index[within],
            part,
            within,
            curvature,
            ridge,
            free,
        )

    if xp is not np and not (design.matrix.picks_rows or design.matrix.sparse):
        # A block's products would send a whole gradient for each column between devices.
        return diagonal_inverse(design, curvature, ridge, free)

    # Columns that the ridge holds least are those that can nearly cancel.
    squares, outputs = design.squares(curvature.diagonal()), design.outputs or 1
    loose = free * squares**2 / (ridge + _NULL * squares + 1e-300)
    loose = put(
        loose.reshape(outputs, -1).max(axis=0),
        slice(design.matrix.shape[1], None),
        np.inf,
    )
    count = (
        _BLOCK[1] // outputs
        if xp is np
        else min(_BLOCK[0] // outputs, 2 * design.n_rows)
    )
    chosen = highest(loose**0.125, int(np.clip(count, 1, len(loose))))
    block = free & xp.tile(put(loose < 0, chosen, True), outputs)
    if xp is np:
        exact = factored_inverse(design, curvature, ridge, block)
    else:
        index = (design.width * np.arange(outputs)[:, None] + chosen).ravel()
        exact = _on(index, design, index, curvature, ridge, free)
    rough = diagonal_inverse(design, curvature, ridge, free & ~block)
    return lambda rhs: exact(rhs) + rough(rhs)


def _on(
    index: Array,
    part: Design,
    within: Array,
    curvature: Curvature,
    ridge: Array,
    free: Array,
) -> LinearMap:
    """The inverse on the unknowns at `index`, which are those `within` the `part`."""
    inverse = whitened_hessian(
        part, curvature, ridge[index], within, free[index]
    ).inverse
    return lambda rhs: put(0 * rhs, index, inverse(rhs[index]))


def _by_rows(
    design: Design, curvature: Curvature, ridge: Array, free: Array
) -> LinearMap:
    """Woodbury's identity. It divides by the ridge, so a faint one is raised."""
    xp, outputs = namespace(ridge), design.outputs or 1
    squares = design.squares(curvature.diagonal()).reshape(outputs, -1).max(axis=0)
    ridge, held = (
        ridge.reshape(outputs, -1).min(axis=0),
        free.reshape(outputs, -1).any(axis=0),
    )
    # Raised in proportion, it leaves one eigenvalue to all that the rows do not span.
    both = (ridge > 0) & (squares > 0)
    faint = xp.exp(ratio(xp.log(xp.where(both, squares / ridge, 1)).sum(), both.sum()))
    ridge = xp.maximum(ridge * xp.maximum(1e-7 * faint, 1), 1e-9 * squares)
    scale, p = xp.sqrt(ratio(1.0 * held, ridge)), design.matrix.shape[1]
    basis = RowBasis.of(design, scale[:p], scale[-1])
    small = Design(store(basis.rows, float), False, design.outputs)
    inverse = Explicit(curvature.gram(small), design.eps**1.25).inverse(
        xp.ones(small.size)
    )

    def apply(rhs: Array) -> Array:
        rhs = design.unflatten(free * rhs)
        own = basis.project(rhs)
        spanned = basis.lift(inverse(own.ravel()).reshape(own.shape) - own)
        return free * (scale**2 * rhs + spanned).ravel()

    return apply


def whitened_hessian(
    design: Design,
    curvature: Curvature,
    ridge: Array,
    index: Array = None,
    free: Array = True,
) -> Whitened:
    """That of the unknowns at `index`, or of all. A trace marks the `free` among them."""
    xp, single, outputs = (
        namespace(ridge),
        design.replace(outputs=None),
        design.outputs or 1,
    )
    some = index is not None and len(index) < design.size
    height = max(1, _PIECE[xp is np] // (design.n_rows * outputs))

    def of_group(group: Array) -> Array:
        group = (
            put(xp.zeros((len(group), design.size)), index, group) if some else group
        )
        move = single.dot(group.reshape(-1, design.width))
        pull = curvature.times(move.reshape(len(group), outputs, -1))
        images = single.tdot(pull.reshape(move.shape)).reshape(group.shape)
        return free * (images[:, index] if some else images)

    def product(directions: Array) -> Array:
        if xp is np:
            groups = np.split(directions, range(height, len(directions), height))
            return np.vstack([*map(of_group, groups)])
        size, count = len(directions), -(-len(directions) // height)
        groups = xp.pad(directions, ((0, -size % count), (0, 0))).reshape(
            count, -1, size
        )
        return stack_map(xp, of_group, groups).reshape(-1, size)[:size]

    if some and xp is not np:
        gram = product(xp.diag(1.0 * free))
    else:
        gram = curvature.gram(design).astype(float, copy=False)
        gram = gram[np.ix_(index, index)] if some else gram
        gram = gram if xp is np else gram * xp.outer(free, free)
    offsets = design.offset_of_unknowns()
    blur = (2 * design.eps * (offsets[index] if some else offsets)) ** 2
    noise = _NULL * abs(gram.diagonal()) + blur * fetch(curvature.diagonal().sum())
    return whiten(gram, free * ridge, product, noise)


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
    if is_wide(design):
        gram, grams, size = entries * n / 20, 1, n * outputs
    elif not is_factored(design):
        size = _BLOCK[not design.matrix.traced]
    if design.matrix.sparse and design.matrix.traced:  # a product for each of its rows
        gram, grams = product * size, 1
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
        self.steps = steps_worth_a_factor(*system[:2])
        self.factored: LinearMap | None = None
        if self.steps <= _STEPS[0] and system[0].matrix.traced:  # outside any branch
            self.factored = factored_inverse(*system)

    def run[T](
        self,
        run: Callable[[LinearMap, int, bool, T], T],
        unfinished: Callable[[T], Array],
        state: T,
    ) -> T:
        """`run(preconditioner, most steps, is a whole factor, state)` while `unfinished`."""
        design, earlier = self.system[0], self.earlier
        whole = is_factored(design)
        if self.steps > _STEPS[0] and self.factored is None and earlier.reusable:
            first = earlier.last or diagonal_inverse(*self.system)
            state = run(first, self.steps, whole and earlier.last is not None, state)

        def with_factor() -> T:
            inverse = self.factored or factored_inverse(*self.system)
            if self.factored is None and not design.matrix.traced:
                earlier.reusable = earlier.reusable and earlier.last is None
                self.factored = earlier.last = inverse
            return run(inverse, _STEPS[not whole], whole, state)

        return only_if(unfinished(state), with_factor, state)


def accurate_inverse(
    design: Design,
    curvature: Curvature,
    ridge: Array,
    free: Array,
    earlier: Factors | None = None,
    tol: float = _EXACT,
    refined: bool = False,
) -> LinearMap:
    """Solves with the Hessian plus `ridge` on the `free` unknowns, to rounding level.

    A larger `tol` applies only once a factor shows every direction. If the caller's answer is
    `refined`, which takes back what rounding adds, the faintest ridge counts in full.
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
            guard = guard * (ridge == 0) if refined else guard

            def product(v: Array) -> Array:
                return free * (hessian.dot(v) + (ridge + guard) * v)

            aim = tol if whole else _EXACT
            # What refinement leaves of a side may lie along null directions, but for rounding.
            floor = (
                _UNSEEN * inner(rhs, diagonal_inverse(*stages.system)(rhs))
                if refined
                else 0
            )
            x, reached = conjugate_gradients(
                product, inverse, free * rhs, aim, most, floor
            )
            return x, reached & (inner(guard * x, x) <= 1e-8 * inner(x, rhs))

        first = xp.zeros_like(rhs), np.False_
        return stages.run(run, lambda state: ~state[1], first)[0]

    return solve
