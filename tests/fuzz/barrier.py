"""Kinks and bounds, rounded off by a logarithmic barrier of weight mu.

A kink is weight·max(0, g), or its square, and g = above − below with both positive.
Slopes are those of the rounded objective, so a line search can trust them. Curvatures
come from running estimates of the multipliers, which saves most of the steps.
"""

import numpy as np

from tests.fuzz.losses import row_kinks


class Barrier:
    """Acts on a point that stacks the predictions on the unknowns in `columns`."""

    def __init__(self, goal, columns, wall):
        """`wall` is, for each unknown, a slope that no bound's multiplier reaches."""
        n, outputs = goal.offset.shape
        rows = np.arange(n)
        squared = goal.loss.startswith("squared_")
        terms = [(rows, s, k, w * goal.share, squared) for s, k, w in row_kinks(goal)]
        own = n * outputs + np.arange(len(columns) * outputs).reshape(-1, outputs)
        for sign, bound in (-1, goal.lower[columns]), (1, goal.upper[columns]):
            terms.append((own, sign, 0, goal.l1[columns], False))
            terms.append((own, sign, bound, wall * np.isfinite(bound), False))
        flat = [[part.ravel() for part in np.broadcast_arrays(*term)] for term in terms]
        parts = [np.concatenate(part) for part in zip(*flat, strict=True)]
        kept = [part[parts[3] > 0] for part in parts]
        self.index, self.sign, self.knot, self.weight, self.squared = kept
        self.count = len(self.index)
        self._multipliers = None

    def _sides(self, point, mu):
        g, m = self.sign * (point.ravel()[self.index] - self.knot), mu / self.weight
        product = np.where(self.squared, m / 2, m * m)
        larger = abs(g) / 2 + np.sqrt(g * g / 4 + product)
        smaller = product / larger
        above, below = (
            np.where(g > 0, larger, smaller),
            np.where(g > 0, smaller, larger),
        )
        return above + m, below + m * ~self.squared

    def _scatter(self, values, point):
        return np.bincount(self.index, values, point.size).reshape(point.shape)

    def slope(self, point, mu):
        if not self.count:
            return 0.0
        return self._scatter(self.sign * mu / self._sides(point, mu)[1], point)

    def curvature(self, point, mu):
        if not self.count:
            return np.zeros_like(point)
        above, below = self._sides(point, mu)
        self._central = mu / below, mu / above
        pull, spare = self._multipliers = self._multipliers or self._central
        give = np.where(self.squared, 0.5 / self.weight, above / spare)
        self._bend = 1 / (give + below / pull)
        return self._scatter(self._bend, point)

    def follow(self, move):
        """Update the multipliers for the full Newton step `move`."""
        if self.count:
            change = self._bend * self.sign * move.ravel()[self.index]
            self._multipliers = [
                np.maximum(central + sign * change, 0.02 * np.minimum(old, central))
                for central, old, sign in zip(
                    self._central, self._multipliers, (1, -1), strict=True
                )
            ]
