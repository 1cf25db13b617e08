"""The table of routes: from a problem's traits to the methods that solve it.

Names in brackets are the rows of `python -m benchmarks` that a threshold serves.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from jaxlin.plan.traits import Traits
from jaxlin.problem.accurate import can_factor
from jaxlin.problem.hessian import MATRIX_UNKNOWNS, fits_in_memory
from jaxlin.reductions.near_kinks import near_count
from jaxlin.solvers.interior import FACTORED

_NARROW = 200  # columns: any square matrix this small is cheap [diabetes-lasso]
_MIXED = 400  # rows and columns: with fewer, float32 saves less than refining costs
_SPARSE_SQUARE = 2000  # the side of a Gram or kernel matrix of sparse data
_DENSE_KERNEL = 3000  # rows: past these, products with X cost less [wide-logistic]
_LASSO_GRAM = 1000  # columns: past these, screening reads less [lasso, lasso-wide]
_HELD = 2**20  # entries in the dense copy of a sparse X's columns [lasso-sparse]
_LONG_PATH = 10  # fits, which repay a sparse X's Gram matrix or more of its columns
_TRACED_SET = 1500  # columns: a trace pays for a working set of fixed size
_KINKED_SET = 400  # columns: the interior point is quick on fewer
_FEW_ENTRIES = 2**15  # up to these, a step costs the same on any number of rows [svr]
_LARGEST_COPY = 2**28  # entries: SAG needs every row in the memory of JAX's devices
_WORTH_TRYING = 30  # steps: one-hot columns need about twenty [one-hot-ridge]
_DUAL_ROWS = 5  # for each column: more leave the dual badly conditioned
_DIRECT = "cholesky", "svd"


class Rung(NamedTuple):
    """A solver, the reductions that it runs within, and what gives it its start."""

    solver: str
    reductions: tuple[str, ...] = ()
    start: str | None = None
    patience: int | None = None  # steps, after which it gives way to the next route

    def __str__(self) -> str:
        name = " > ".join((*self.reductions, self.solver))
        name += f" (up to {self.patience} steps)" if self.patience else ""
        return name if self.start is None else f"{name} (started by {self.start})"


class Plan(NamedTuple):
    """The first of the `routes` that the data's values allow fits all the tasks.

    A fit that the judge refuses then climbs the `repairs`, until one is accepted.
    """

    routes: tuple[Rung, ...]
    repairs: tuple[Rung, ...] = ()

    def __str__(self) -> str:
        routes = ", else ".join(map(str, self.routes))
        return "; then ".join([routes, *map(str, self.repairs)])


@functools.lru_cache(maxsize=256)
def plan(t: Traits) -> Plan:
    # Nothing is stronger than the augmented Lagrangian for such a pair.
    strongest = (t.loss, t.penalty) == ("kinked", "user") and t.selects
    accurate = () if strongest else (Rung("accurate"),)
    repairs = [Rung("barrier")] if t.edge else []
    if not t.convex:
        solver, reductions, *_ = _iterative(t)
        return Plan(
            (Rung(solver, ("reweighting", *reductions)),), (*repairs, *accurate)
        )
    if t.place == "trace":
        return Plan((_traced(t),), (*repairs, *accurate))
    routes = [Rung("mixed-precision")] if _suits_float32(t) else []
    if _suits_dual(t):
        steps = 400 if min(t.rows, t.columns) < 1000 else 1500  # a factor is then cheap
        routes.append(Rung("dual-gradient", patience=steps))
    if (steps := _steps_before_a_factor(t)) >= _WORTH_TRYING:
        routes.append(Rung("sparse_cg", patience=steps))
    if _suits_row_space(t):
        routes.append(_in_row_space(_route, t._replace(place="host")))
    wide = t.columns >= 1.5 * t.rows and can_factor(t.rows)
    if wide and t.penalty == "l2" and t.place != "device":
        repairs.append(Rung("accurate", ("row space",)))
    return Plan((*routes, _route(t)), (*repairs, *accurate))


def _in_row_space(route: Callable[[Traits], Rung], t: Traits) -> Rung:
    cheap = t.rows < MATRIX_UNKNOWNS[0]
    small = route(
        t._replace(
            columns=t.rows, sparse=False, cheap_hessian=cheap, cheap_kernel=False
        )
    )
    return small._replace(reductions=("row space", *small.reductions))


def _traced(t: Traits) -> Rung:
    if (
        t.cheap_kernel
        and t.penalty == "l2"
        and (t.loss == "squared" or _suits_row_space(t))
    ):
        return _in_row_space(_traced, t)
    rung = _iterative(t)
    by_faces = (
        rung == Rung("proximal-gradient") and t.cheap_hessian and t.penalty != "user"
    )
    summarised = t.double and (by_faces or rung.solver == "cholesky")
    return rung._replace(reductions=("gram",)) if summarised else rung


def _kinked(t: Traits) -> Rung:
    size, on_host = t.columns + t.intercept, t.place not in ("device", "trace")
    exact = t.double and t.place != "device" and t.penalty != "user"
    if (
        t.penalty == "l1"
        and exact
        and on_host
        and t.columns >= max(_KINKED_SET, t.rows / 4)
    ):
        return Rung("interior-point", ("working set",))
    factored = exact and (t.cheap_hessian or size <= FACTORED[t.penalty == "l2"])
    factored = factored and (on_host or not t.sparse or t.cheap_hessian)
    share = 16 if t.place == "file" else 2.5
    tall = (
        t.picks_rows
        and t.entries > _FEW_ENTRIES
        and share * near_count(t.rows, size) < t.rows
    )
    return Rung(
        "interior-point" if factored else "augmented-lagrangian", ("near kinks",) * tall
    )


def _route(t: Traits) -> Rung:
    if t.loss == "squared" and t.penalty == "l2":
        return Rung("normal-equations") if by_gram(t) else _iterative(t)
    if t.loss != "squared" or t.penalty == "user" or _start(t) == "saga":
        return _iterative(t)
    if _suits_screening(t) and _reads_few_columns(t):
        return Rung("active-set", ("screening",))
    if by_gram(t):  # many targets have no path to follow, but can share products
        return Rung("proximal-gradient" if t.apart else "active-set", ("gram",))
    if t.penalty == "l1" and _suits_screening(t):
        return Rung("active-set", ("screening",))
    return Rung("proximal-gradient", ("working set",) if t.penalty == "l1" else ())


def _iterative(t: Traits) -> Rung:
    if t.loss == "concomitant":
        return Rung("concomitant")
    if t.loss == "kinked":
        return _kinked(t)
    start = _start(t)
    if t.method in ("newton-cholesky", "newton-cg"):
        return Rung(t.method)
    if t.loss == "squared" and t.penalty == "l2":
        return Rung("cholesky" if _suits_factor(t) else "sparse_cg", (), start)
    solver = "proximal-gradient" if t.loss == "squared" else "newton"
    start = "douglas-rachford" if _suits_continuation(t) else start
    return Rung(solver, ("working set",) if _suits_working_set(t) else (), start)


def _start(t: Traits) -> str | None:
    """A first-order method that was asked for by name, or a fit to some of the rows."""
    if t.method == "auto":
        return "row sample" if t.place in ("blocks", "accelerator", "file") else None
    if t.method not in ("lbfgs", "sag", "saga"):
        return None
    in_memory = t.place != "file" and t.entries <= _LARGEST_COPY
    drawn = t.method == "lbfgs" or t.sparse or t.place == "device" or in_memory
    return t.method if drawn and (t.penalty == "l2" or t.method == "saga") else None


def by_gram(t: Traits) -> bool:
    """Whether least squares goes through the Gram matrix, with one pass over the data."""
    n, p, smooth = t.rows, t.columns, t.penalty == "l2"
    if t.loss != "squared" or (smooth and t.method != "auto"):
        return t.loss == "squared" and t.method in _DIRECT
    if p <= _NARROW:
        return True
    if p > n and t.place == "file":  # the Gram matrix would be larger than the file
        return False
    if t.sparse:
        repaid = smooth or (t.fits >= _LONG_PATH and p < n)
        return (repaid and p <= _SPARSE_SQUARE) or (t.cheap_hessian and p < n)
    return fits_in_memory(p) and (t.penalty != "l1" or p <= min(_LASSO_GRAM, n // 4))


def _steps_before_a_factor(t: Traits) -> int:
    """Sparse ridge's steps of conjugate gradients that cost as much as a direct solve."""
    size, ridge = min(t.rows, t.columns), (t.loss, t.penalty) == ("squared", "l2")
    direct = by_gram(t) or _suits_row_space(t)
    if not (t.sparse and ridge and direct and t.method == "auto") or t.needs_sums:
        return 0
    # In nanoseconds.
    factor, step = size**3 / 60 + 20 * size**2, 3 * t.entries + 10 * t.rows + 1e5
    # Without a penalty, a singular matrix is to be expected, and takes an SVD.
    return min(int(factor * (20 if t.unpenalised else 1) / step / t.fits), 500)


def _suits_dual(t: Traits) -> bool:
    """Sparse rows with many columns are nearly orthogonal [text-hinge, text-classes]."""
    ridge = t.penalty == "l2" and t.method == "auto"
    if not (ridge and t.boxed and t.sparse and t.double):
        return False
    if t.loss == "kinked":
        return t.rows <= _DUAL_ROWS * t.columns and t.columns > _NARROW
    thin = 16 * t.entries <= t.rows * t.columns
    return thin and t.columns >= t.rows and not t.cheap_hessian


def _suits_float32(t: Traits) -> bool:
    size = min(t.rows, t.columns)
    ridge = (
        t.loss == "squared" and t.penalty == "l2" and t.method in ("auto", "cholesky")
    )
    plain = t.place == "blocks" and t.double and (t.centred or not t.intercept)
    large = size >= max(_MIXED, 100 * t.fits) and fits_in_memory(size)
    return ridge and plain and large and not t.needs_sums


def _suits_row_space(t: Traits) -> bool:
    n, p, squared = t.rows, t.columns, t.loss == "squared"
    wide = p > max(n, _NARROW) and fits_in_memory(n)
    if not wide or t.penalty != "l2" or t.place == "device":
        return False
    if t.place == "trace":
        return t.cheap_kernel and n <= _DENSE_KERNEL
    if t.method != "auto":
        return squared and t.method in _DIRECT
    if t.sparse:
        return n <= _SPARSE_SQUARE and (p > 2 * n or (squared and p > _SPARSE_SQUARE))
    return squared or (n <= _DENSE_KERNEL and p > 2 * n)


def _reads_few_columns(t: Traits) -> bool:
    """Whether a lasso, or a fit within bounds, would use little of a Gram matrix."""
    if t.penalty == "bounds":  # [positive-wide]
        flat = t.columns > max(_NARROW, 2 * t.rows)
        # Uncentred columns can be so parallel that screening gives up on them.
        return flat and t.intercept and t.method == "auto"
    alone = t.fits == 1 and not (t.needs_sums or t.sparse or t.place == "accelerator")
    return alone and t.columns > _NARROW


def _suits_screening(t: Traits) -> bool:
    if t.sparse:
        room = _HELD * (8 if t.fits >= _LONG_PATH else 1)
        return t.centred and t.rows * min(t.rows, t.columns) <= room
    return t.centred and t.place not in ("device", "file")


def _suits_continuation(t: Traits) -> bool:
    """Groups, and L1 paths on wide data [group-path, multi-task, logistic-path]."""
    held = t.place in ("host", "blocks") and t.double and _suits_screening(t)
    wide_path = t.columns > max(_NARROW, t.rows / 4) and t.fits > 1 and not t.apart
    plain = t.method == "auto" and t.selects and t.closed_form and not t.edge
    return held and plain and (t.penalty == "user" or wide_path)


def _suits_working_set(t: Traits) -> bool:
    width, sparsifies = (
        t.columns + t.intercept,
        t.selects and t.penalty in ("l1", "user"),
    )
    if t.place == "trace":
        wide = (
            t.loss == "squared"
            and t.penalty == "l1"
            and width > max(_NARROW, 2 * t.rows)
        )
        return sparsifies and not t.sparse and (wide or width > _TRACED_SET)
    return sparsifies and (width > max(_NARROW, t.rows / 20) or not t.cheap_hessian)


def _suits_factor(t: Traits) -> bool:
    """On the host, least squares gets here only if it does not go `by_gram`."""
    size = t.columns + t.intercept
    # The Gram matrix of a wide X is larger than X.
    dense = not t.sparse and 2 * t.rows > size and fits_in_memory(2 * size)
    return t.place == "trace" and (t.cheap_hessian or dense)
