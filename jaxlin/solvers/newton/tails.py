"""On a loss's exponential tail, a tiny Newton decrement does not mean a tiny step."""

import numpy as np

from jaxlin.backend import Array, branch, fetch, kernel, namespace, pick
from jaxlin.losses import Loss
from jaxlin.problem.problem import Problem, Trial

_STILL = 0.02  # a step down a tail moves some prediction by more than this share


def is_still(problem: Problem, trial: Trial, move: Array) -> Array:
    return (
        not problem.loss.has_tails
        or fetch(_travel(move, trial.z, problem.weight)) <= _STILL
    )


def check(
    problem: Problem, trial: Trial, move: Array, optimality: Array, done: Array
) -> tuple[Array, Array]:
    """Keep going while predictions still move, unless they provably can for ever.

    Returns the optimality, which is infinite in that case, and whether to stop.
    """
    if not problem.loss.has_tails:
        return optimality, done
    xp, eps = namespace(optimality), problem.design.eps
    unheld = problem.penalty.unheld().reshape(-1, problem.design.width)
    perfect = (trial.local.value < eps**0.625) & unheld.all()
    some = unheld[:, : problem.design.matrix.shape[1]].any()
    suspect = perfect | (some & (optimality < eps**0.25))

    def look() -> tuple[Array, Array]:
        witness = pick(perfect, trial.z, move)
        moving = ~is_still(problem, trial, witness) & (trial.length > 0)
        settled = done & (perfect | ~moving | (optimality < 100 * eps))
        if xp is np and not (moving and suspect):
            return optimality, settled
        wrong = fetch(_wrong_way(witness, problem.y, problem.weight, problem.loss))
        escaping = moving & suspect & (wrong <= eps**0.6)
        return pick(escaping, np.inf + 0 * optimality, optimality), escaping | settled

    return branch(xp, done | suspect, look, lambda: (optimality, done))


@kernel
def _travel(move: Array, z: Array, weight: Array) -> Array:
    return ((weight > 0) * abs(move) / (1 + abs(z))).max()


@kernel
def _wrong_way(move: Array, y: Array, weight: Array, loss: Loss) -> Array:
    move = move * (weight > 0)
    return loss.wrong_way(move, y).max() / abs(move).max()
