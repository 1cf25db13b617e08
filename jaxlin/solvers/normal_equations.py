"""Least squares with a smooth penalty, from one pass; refined where that loses digits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array, ratio
from jaxlin.linalg.cholesky import CholeskyFactor, cholesky
from jaxlin.problem import compensated
from jaxlin.problem.data import Data
from jaxlin.problem.factor import Factor, factorise, spectrum
from jaxlin.problem.task import Fit, Task

_REFINEMENTS = 12
_BENIGN = 100  # a condition number that calls for no refinement
_CHEAP = 2**15  # entries: refining so few takes under a millisecond
_ENOUGH = 4096  # a relative error, in units of the data's eps

Model = tuple[Array, Array]  # coefficients and intercepts


class System(NamedTuple):
    """A·x = b, with a row of x for each target. A guess may hold x in a form of its own."""

    residual: Callable[[Any], Array]  # b − A·x, from the data
    diagonal: Array  # A's, in which errors are measured
    corrected: Callable[[Any, Array], Any] = np.add
    unknowns: Callable[[Any], Array] = np.asarray


def refine(system: System, guess: Any, factor: Factor, eps: float) -> tuple[Any, int]:
    """The refined guess and the number of steps, for data of precision `eps`.

    A stall shows that the data's rounding is the limit, unless the factor is in a
    coarser precision. Then the answer is None.
    """
    rate, coarse = eps * factor.condition, False
    if isinstance(factor, CholeskyFactor):
        own = max(float(np.finfo(factor.lower.dtype).eps), eps)
        rate, coarse = own * factor.condition**2, own > eps
    aim = eps * (_ENOUGH if coarse else 1e-4)
    previous, steps = np.inf, 0
    while steps < _REFINEMENTS:
        step = factor.solve_normal(system.residual(guess))
        guess, steps = system.corrected(guess, step), steps + 1
        moved, size = (v**2 @ system.diagonal for v in (step, system.unknowns(guess)))
        change = np.sqrt(ratio(moved, size).max())
        # A correction should shrink the error by `rate`; the last two show if it does.
        done = change * rate < aim and change**2 <= _ENOUGH * eps * previous
        if done or (steps > 2 and not change < previous / 2):
            break
        previous = change
    return guess if done or not coarse else None, steps


def as_fits(
    model: Model, steps: int, factor: Factor, condition: float, singular: Any = None
) -> list[Fit]:
    method = "cholesky" if isinstance(factor, CholeskyFactor) else "svd"
    return [
        Fit(w, b, False, np.inf, steps, method, singular, condition=condition)
        for w, b in zip(*model, strict=True)
    ]


def fit_ridges(data: Data, tasks: list[Task]) -> list[Fit]:
    """Tasks with the same penalty share a factorisation."""
    groups: dict[tuple[bytes, str], list[int]] = {}
    for i, task in enumerate(tasks):
        groups.setdefault(
            (task.regulariser(data).l2.tobytes(), task.method), []
        ).append(i)
    fits: dict[int, Fit] = {}
    # A further penalty cannot worsen the conditioning, so start with the weakest.
    weakest: Array = np.inf
    condition = np.inf
    for key, members in sorted(
        groups.items(), key=lambda g: np.frombuffer(g[0][0]).sum()
    ):
        l2, by_svd = np.frombuffer(key[0]), key[1] == "svd"
        factor: Factor
        if condition < _BENIGN and not by_svd and (l2 >= weakest).all():
            factor = CholeskyFactor(
                cholesky(data.moments.gram, l2, 0.0), 1.0, condition
            )
        else:
            factor = factorise(data, l2, by_svd)
            if isinstance(factor, CholeskyFactor) and not tasks[0].spectrum:
                weakest, condition = l2, factor.condition
        found = _fit_targets(data, [tasks[i] for i in members], l2, factor)
        fits.update(zip(members, found, strict=True))
    return [fits[i] for i in range(len(tasks))]


def _fit_targets(data: Data, tasks: list[Task], l2: Array, factor: Factor) -> list[Fit]:
    design, moments, shift = data.design, data.moments, data.shift
    listed = np.array([task.target for task in tasks])
    targets = listed.ravel()
    coef, intercept = design.model(factor.solve_normal(moments.cross[targets]), shift)
    model, steps = (coef, intercept + moments.level[targets]), 1

    def residual(model: Model) -> Array:
        return downhill(data, targets, *model) - l2 * design.unknowns(*model, 0 * shift)

    def corrected(model: Model, step: Array) -> Model:
        # Added in the data's own units, a small intercept keeps its digits.
        coef, intercept = design.model(step, shift)
        return model[0] + coef, model[1] + intercept

    def unknowns(model: Model) -> Array:
        return design.unknowns(*model, shift)

    if downhill := _downhill(data, factor, l2, *model):
        system = System(residual, moments.gram.diagonal(), corrected, unknowns)
        model, steps = refine(system, model, factor, design.eps)
    singular = spectrum(data, factor) if tasks[0].spectrum else None
    whole = isinstance(factor, CholeskyFactor) or factor.rank == len(l2)
    condition = factor.condition if whole else np.inf
    by_task = model[0].reshape(*listed.shape, -1), model[1].reshape(listed.shape)
    return as_fits(by_task, steps, factor, condition, singular)


def _downhill(
    data: Data, factor: Factor, l2: Array, coef: Array, intercept: Array
) -> Any:
    """How to compute minus the loss's gradient, if the error is worth a further pass."""
    (n, p), eps = data.matrix.shape, data.design.eps
    growth = factor.condition**2
    can_double = not data.on_device and eps < 1e-10
    if can_double and n * p * len(coef) <= _CHEAP:
        # A small intercept beside large means is a difference of large numbers.
        cancelled = (abs(coef) @ abs(data.shift) - 300 * abs(intercept)).max() > 0
        return _doubled if growth > 1e4 or cancelled else None
    # Plain residuals give the accuracy of QR. Doubled ones cost some fifty times more.
    wanted = growth > 1e11 or (growth > 1e6 and n * p <= 2**22 and not l2.any())
    too_costly = data.matrix.sparse and n * p > 1e8
    if can_double and wanted and not too_costly:
        return _doubled
    if growth > eps**-0.4 or not isinstance(factor, CholeskyFactor):
        return _plain
    return None


def _doubled(data: Data, targets: Array, coef: Array, intercept: Array) -> Array:
    fits = zip(targets, coef, intercept, strict=True)
    return np.array([compensated.downhill(data, *fit) for fit in fits])


def _plain(data: Data, targets: Array, coef: Array, intercept: Array) -> Array:
    design, level = data.design, data.level[targets]
    theta = design.unknowns(coef, intercept - level, data.shift)
    residual = (data.response[targets] - level[:, None]) - design.dot(theta)
    return design.tdot(residual * data.even_shares)
