"""The negative binomial's dispersion, as one more unknown of the penalised likelihood.

It is the root of its score, around fits to the coefficients. The search is in the log of
the factor on a typical count's variance, which is zero at the Poisson limit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, fetch, namespace, pick, stack_map
from jaxlin.linalg.roots import falling_root
from jaxlin.losses import NegativeBinomial


class Counts(NamedTuple):
    y: Array
    weight: Array
    mean: Array
    widest: Array  # the level at which no feature explains anything

    @classmethod
    def of(cls, y: Array, weight: Array) -> "Counts":
        y = namespace(y).where(weight > 0, y, 0)
        mean = fetch(y @ weight)
        mean = mean + (mean == 0)
        spread = fetch((y / mean - 1) ** 2 @ weight)
        return cls(y, weight, mean, namespace(mean).log1p(mean * spread))

    def loss(self, level: Array) -> NegativeBinomial:
        xp = namespace(level)
        dispersion = xp.expm1(xp.maximum(level, 0)) / self.mean
        return NegativeBinomial().replace(dispersion=dispersion)

    def miss(self, level: Array, z: Array) -> tuple[Array, Array]:
        """About how far the level should rise, and the negative log-likelihood."""
        xp, loss = namespace(level), self.loss(level)
        z = namespace(z).where(self.weight > 0, z, 0)
        seen, due = (fetch(a @ self.weight) for a in loss.dispersion_score(z, self.y))
        some = (seen != 0) & (due != 0)
        miss = xp.log(xp.where(some, seen, 1) / xp.where(some, due, 1))
        value = -fetch(loss.log_likelihood(z, self.y) @ self.weight)
        return xp.where(some & ~(miss <= -level), miss, -level)[()], value


def best_level(
    at: Callable[[Array], tuple[Array, Array]], start: Array, tol: float
) -> tuple[Array, Array]:
    """The best level and its error, where `at` fits one and gives its miss and objective.

    The Poisson limit can be a minimum of its own, so it is tried beside a search from above.
    """
    xp = namespace(start)

    def search(start: Array, rounds: Array) -> Array:
        root = falling_root(at, start, tol, rounds)
        return xp.stack([root.at, root.error, root.note])

    limit, found = stack_map(
        xp, search, xp.stack([0 * start, start]), np.array([1, 60])
    )
    simple = (limit[1] <= tol) & ((found[0] <= 2 * tol) | (limit[2] <= found[2]))
    return pick(simple, limit[0], found[0]), pick(simple, limit[1], found[1])
