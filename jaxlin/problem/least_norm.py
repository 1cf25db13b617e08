"""Where many coefficient vectors fit equally well, choose the shortest."""

import itertools

import numpy as np

from jaxlin.backend import Array, LinearMap, fetch, namespace, only_if, ratio, stack_map
from jaxlin.devices import to_host
from jaxlin.linalg.cholesky import cho_solve, cholesky
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.linalg.pseudoinverse import shortest_mixtures
from jaxlin.problem.accurate import (
    accurate_inverse,
    is_factored,
    is_wide,
    steps_worth_a_factor,
    whitened_hessian,
)
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Operator
from jaxlin.problem.problem import Problem
from jaxlin.problem.sums import Sums

_STEPS = 100, 5000  # by products: the fewest that are worth trying, and the most


def shortener(problem: Problem) -> LinearMap:
    """The map that removes the part of θ that changes no prediction."""
    problem = problem.replace(design=problem.design.replace(outputs=None))
    design, curvature, sums = (
        problem.design,
        Curvature(problem.weight),
        problem.sums or Sums(),
    )
    xp, factored = design.namespace(), is_factored(design)
    steps = steps_worth_a_factor(design, curvature) if factored else _STEPS[1]

    def null_directions() -> Array:
        return whitened_hessian(design, curvature, xp.zeros(design.size)).null

    null = null_directions() if factored and xp is not np else None

    def shorten(theta: Array) -> Array:
        thetas = theta.reshape(-1, design.size)
        if null is not None:
            return only_if(
                null.any(), lambda: _by_null(problem, thetas, null), thetas
            ).ravel()
        if steps >= _STEPS[0] // 2 and sums.null is None and xp is np:
            short = _without_group_means(problem, thetas)
            if all(_is_shortest(problem, each) for each in short):
                return short.ravel()
        if steps >= _STEPS[0] and sums.null is None:
            short = stack_map(xp, _by_products(problem, steps, factored), thetas)
            if not factored or np.isfinite(short).all():
                return short.ravel()
        if sums.null is None:
            sums.null = null_directions()
        return _by_null(problem, thetas, sums.null).ravel()

    return shorten


def _without_group_means(problem: Problem, thetas: Array) -> Array:
    """Adjacent columns that add up to a constant, as a one-hot group does, lose their mean.

    The running sum of the columns returns to its value at the end of such a group, which
    one product with a random vector shows.
    """
    design, weight = problem.design, to_host(problem.weight)
    present = np.flatnonzero(problem.moment("squares")[: design.matrix.shape[1]])
    if not (design.intercept and len(present)):
        return thetas
    noise = np.random.default_rng(0).random(len(weight))
    sums = design.tdot(weight * (noise - weight @ noise))[present]
    running = np.append(0, sums.cumsum())
    order, slack = running.argsort(), 1e-12 * abs(running).max()
    repeats = np.flatnonzero(np.diff(running[order]) <= slack)
    edges = np.union1d(order[repeats], order[repeats + 1])
    change = np.zeros(thetas.shape)
    for first, last in itertools.pairwise(edges):
        if abs(running[first] - running[last]) <= slack:
            group = present[first:last]
            change[:, group] = -thetas[:, group].mean(axis=1, keepdims=True)
    moved = to_host(design.dot(change))
    change[:, -1] = -moved @ weight
    size = np.sqrt(change**2 @ problem.moment("squares"))
    harmless = np.sqrt((moved + change[:, -1:]) ** 2 @ weight) <= 1e-12 * size
    return thetas + harmless[:, None] * change


def _is_shortest(problem: Problem, theta: Array) -> bool:
    """Whether the coefficients lie in the span of the rows, by a scaled solve.

    That is quick where the shortening itself, which cannot scale the columns, is slow.
    """
    design, squares = problem.design, problem.moment("squares")
    p, present = design.matrix.shape[1], squares[squares > 0]
    if design.size > design.n_rows or present.min(initial=1) < 1e-8 * squares.max():
        return False
    tol = 1e-5 * np.sqrt(present.min(initial=1) / present.max(initial=1))
    scale, side = ratio(1.0, squares), np.where(np.arange(design.size) < p, theta, 0)
    hessian = Operator(design, Curvature(problem.weight), squares)
    image = hessian.dot(scale * side)
    spanned = conjugate_gradients(hessian.dot, scale.__mul__, image, tol / 4, _STEPS[0])
    rest = side - squares * spanned[0]
    unused = theta[:p][squares[:p] == 0].any()
    return not unused and rest**2 @ scale <= tol**2 * (side**2 @ scale)


def _by_null(problem: Problem, thetas: Array, null: Array) -> Array:
    design, xp = problem.design, namespace(thetas)
    norm = xp.sqrt(problem.moment("squares"))
    thetas = thetas * (norm > 0)
    if not len(null):
        return thetas

    def felt(columns: Array) -> Array:
        return xp.sqrt(fetch(design.dot(columns.T) ** 2 @ problem.weight))

    unit = xp.maximum(felt(thetas.T).max(), 1e-12 * abs(thetas * norm).max()) + 1e-300
    # Rounding noise on a small column outside the dependency would dominate the norm.
    null = null / (xp.linalg.norm(null * norm, axis=1, keepdims=True) + 1e-300)
    null = null * (abs(null) * norm > 1e-11)
    counted = np.arange(design.size) < design.matrix.shape[1]
    reach = norm + abs(design.offset_of_unknowns())
    return (
        unit
        * shortest_mixtures(thetas.T / unit, null.T, felt, counted, reach, design.eps).T
    )


def _by_products(problem: Problem, steps: int, may_fail: bool) -> LinearMap:
    """Craig's method stays in the span of the rows. If it `may_fail`, it does so by NaN."""
    design, xp = problem.design, problem.design.namespace()
    weight = to_host(problem.weight)
    root, p = xp.sqrt(weight), design.matrix.shape[1]
    mean = design.matrix.tdot(weight) * design.intercept
    matrix, factor = design.matrix.shifted(mean), None
    if is_wide(design):
        factor = cholesky(matrix.row_gram(xp.ones(p)) * xp.outer(root, root), 0.0, 1e-9)

    def image_of(coef: Array) -> Array:
        return root * to_host(matrix.dot(coef))

    def shorten(theta: Array) -> Array:
        image = image_of(theta[:p])
        dual = conjugate_gradients(
            lambda dual: image_of(matrix.tdot(root * dual)),
            lambda miss: miss if factor is None else cho_solve(factor, miss),
            image,
            1e-12 if factor is None else 1e-10,
            steps,
        )[0]
        coef = matrix.tdot(root * dual)
        short = xp.append(coef, theta[p:] + mean @ (theta[:p] - coef))
        lost = image - image_of(coef)
        missed = xp.linalg.norm(lost) / (xp.linalg.norm(image) + 1e-300)
        if may_fail and not missed <= 1e-6:
            return np.nan * short

        def restored() -> Array:
            inverse = accurate_inverse(
                design, Curvature(weight), 0 * theta, theta == theta
            )
            return short + inverse(design.tdot(root * lost))

        return only_if(missed > 1e-11, restored, short)

    return shorten
