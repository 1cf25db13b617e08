"""Huber regression with its scale σ fitted too.

The objective is convex in σ once the coefficients are optimal for it, so σ is the root
of one equation, around warm-started Newton fits.
"""

import numpy as np

from jaxlin.backend import Array, clip, fetch, kernel, namespace, resolution
from jaxlin.losses import Huber
from jaxlin.problem.problem import Problem, advance
from jaxlin.solvers.base import Result, iterate
from jaxlin.solvers.lagrangian import Multipliers
from jaxlin.solvers.newton import NewtonSteps

_ROUNDS = 100
_PATIENCE = 50  # steps at one σ, after which the data's conditioning is to blame


@kernel
def _split(error: Array, weight: Array, cut: Array) -> Array:
    """The inliers' weighted squares, and the outliers' weight."""
    held = namespace(error).minimum(abs(error), cut)
    outliers = (held == cut) @ weight
    return (held * held * (held < cut)) @ weight, outliers


def _best_scale(error: Array, weight: Array, epsilon: float, guess: float) -> float:
    """Solve mean(min(r², ε²σ²)) = σ², which is concave and piecewise linear in σ²."""
    scale = guess
    for _ in range(30):
        squares, outliers = map(fetch, _split(error, weight, epsilon * scale))
        room = 1 - epsilon**2 * outliers
        last, scale = scale, float(np.sqrt(squares / room)) if room > 0 else np.inf
        if scale == 0 or abs(scale - last) <= 1e-12 * scale < np.inf:
            break
    return scale


def fit_with_scale(
    problem: Problem, theta: Array, tol: float, max_iter: int
) -> tuple[Result, float]:
    """`problem` holds the loss and the penalty at σ = 1. Also returns σ."""
    epsilon, weight = problem.loss.delta, problem.weight  # type: ignore[attr-defined]
    newton, eps = NewtonSteps(problem, None), problem.design.eps
    # Carrying residuals, not predictions, keeps their digits however small σ gets.
    z = advance(problem.predict(theta), -1.0, problem.y)
    problem = problem.replace(y=0 * problem.y)
    scale = _best_scale(z, weight, epsilon, np.inf)
    # Exactly fitted rows send σ to zero; stop where it no longer changes the fit.
    least = eps**0.8 * scale or eps
    scale, low, high = max(scale, least), 0.0, np.inf
    miss, last, steps = 1.0, None, 0
    for _ in range(_ROUNDS):
        l1 = problem.penalty.l1
        penalty = problem.penalty.replace(
            l2=scale * problem.penalty.l2, l1=None if l1 is None else scale * l1
        )
        at_scale = problem.replace(loss=Huber(epsilon * scale), penalty=penalty)
        # While σ is far off, one rough step for each value of it is enough.
        rough = steps < 8 and abs(miss) > tol
        budget = 1 if rough else min(max_iter, _PATIENCE)
        result = iterate(*newton.start(at_scale, theta, tol, z), tol, budget, eps)
        theta, z, steps = result.theta, result.work.trial.z, steps + 1
        best = _best_scale(z, weight, epsilon, scale)
        miss = float(np.log(max(best, least / 2) / scale))
        cornered = miss < 0 and scale <= least
        if not rough:
            low, high = (scale, high) if miss > 0 else (low, scale)
        settled = abs(miss) <= max(1e-2 * tol, resolution(eps)) or high <= low * (
            1 + tol**2
        )
        if steps >= max_iter or (
            not rough and (settled or cornered or not result.converged)
        ):
            break
        move = miss
        if not rough:
            if last is not None:  # a secant step, since σ and θ can pull on each other
                slope = (miss - last[1]) / (np.log(scale / last[0]) or 1)
                move = -miss / min(slope, -1e-9)
            last = scale, miss
        following = scale * np.exp(np.clip(move, -2.5, 2.5))
        scale = max(least, following if low < following < high else np.sqrt(low * high))
    optimality = max(result.optimality, 0.0 if settled or cornered else abs(miss))
    converged = result.converged and optimality <= max(tol, resolution(eps))
    slopes = Multipliers(clip(z / scale, -epsilon, epsilon)[None])
    return Result(theta, optimality, converged, steps, slopes), scale
