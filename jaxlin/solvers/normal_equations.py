"""Least squares with a smooth penalty, from one pass; refined where that loses digits."""

import functools
from collections.abc import Callable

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

#: Maps coefficients and intercepts to minus the loss's gradients.
Downhill = Callable[[Array, Array], Array]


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
    moments, targets = data.moments, [task.target for task in tasks]
    cross = moments.cross[targets]
    theta = factor.solve_normal(cross)
    coef, intercept = data.design.model(theta, data.shift)
    intercept = intercept + moments.level[targets]
    downhill = _refinement(data, targets, factor, l2, coef, intercept)
    steps = 1
    if downhill is not None:
        coef, intercept, steps = _refine(data, factor, l2, downhill, coef, intercept)
    method = "cholesky" if isinstance(factor, CholeskyFactor) else "svd"
    singular = spectrum(data, factor) if tasks[0].spectrum else None
    whole = isinstance(factor, CholeskyFactor) or factor.rank == len(l2)
    condition = factor.condition if whole else np.inf
    return [
        Fit(w, b, False, np.inf, steps, method, singular, condition=condition)
        for w, b in zip(coef, intercept, strict=True)
    ]


def _refinement(
    data: Data,
    targets: list[int],
    factor: Factor,
    l2: Array,
    coef: Array,
    intercept: Array,
) -> Downhill | None:
    """How to compute residuals, if the estimated error is worth a further pass."""
    (n, p), eps = data.matrix.shape, data.design.eps
    growth = factor.condition**2
    can_double = not data.on_device and eps < 1e-10
    precise = functools.partial(_doubled, data, targets)
    if can_double and n * p * len(targets) <= _CHEAP:
        # A small intercept beside large means is a difference of large numbers.
        cancelled = (abs(coef) @ abs(data.shift) - 300 * abs(intercept)).max() > 0
        return precise if growth > 1e4 or cancelled else None
    # Plain residuals give the accuracy of QR. Doubled ones cost some fifty times more.
    wanted = growth > 1e11 or (growth > 1e6 and n * p <= 2**22 and not l2.any())
    too_costly = data.matrix.sparse and n * p > 1e8
    if can_double and wanted and not too_costly:
        return precise
    if growth > eps**-0.4 or not isinstance(factor, CholeskyFactor):
        return functools.partial(_plain, data, targets)
    return None


def _doubled(data: Data, targets: list[int], coef: Array, intercept: Array) -> Array:
    parts = [
        compensated.downhill(data, *fit)
        for fit in zip(targets, coef, intercept, strict=True)
    ]
    return np.array(parts)


def _plain(data: Data, targets: list[int], coef: Array, intercept: Array) -> Array:
    design, level = data.design, data.level[targets]
    theta = design.unknowns(coef, intercept - level, data.shift)
    residual = (data.response[np.array(targets)] - level[:, None]) - design.dot(theta)
    return design.tdot(residual * data.even_shares)


def _refine(
    data: Data,
    factor: Factor,
    l2: Array,
    downhill: Downhill,
    coef: Array,
    intercept: Array,
) -> tuple[Array, Array, int]:
    """Correct the fit against the original data until the corrections stop shrinking."""
    design, eps, gram = data.design, data.design.eps, data.moments.gram
    previous, steps = np.inf, 0
    while steps < _REFINEMENTS:
        steps += 1
        theta = design.unknowns(coef, intercept, data.shift)
        pull = downhill(coef, intercept)
        bare = design.unknowns(coef, intercept, 0 * data.shift)
        pull = pull - l2 * bare
        step = factor.solve_normal(pull)
        more_coef, more_intercept = design.model(step, data.shift)
        coef, intercept = coef + more_coef, intercept + more_intercept
        change = np.sqrt(
            ratio(step**2 @ gram.diagonal(), theta**2 @ gram.diagonal())
        ).max()
        # Each correction shrinks the error by about this much.
        contraction = eps * factor.condition ** (1 + isinstance(factor, CholeskyFactor))
        if change * contraction < 1e-4 * eps or (change > previous / 2 and steps > 2):
            break
        previous = change
    return coef, intercept, steps
