"""Curvatures that couple the rows: weighted squares of differences between predictions."""

from typing import Self

import numpy as np

from jaxlin.backend import Array, add_at, fetch, kernel, namespace, ratio, stack_map
from jaxlin.design import EVERY, Design, draw_rows
from jaxlin.linalg.scans import carried, scale_rows, segment_sums
from jaxlin.losses.cox import RiskSets, Shares
from jaxlin.problem.curvature import Curvature

_PIECE = 2**21  # entries in the predictions of several directions


class Contrasts(Curvature):
    """`weight` is roughly its diagonal. No row can be left out, or stand for others."""

    couples_rows = True

    def active(self, design: Design) -> tuple[Design, Self]:
        return design, self

    def roots(self, values: Array) -> Array:
        """On the host: the weighted contrasts of each column of `values`."""
        raise NotImplementedError

    def gram(self, design: Design, sample: int | None = None) -> Array:
        xp, size, matrix = design.namespace(), design.size, design.matrix
        count = min(-(-size * design.n_rows // _PIECE), size)
        height, dense = -(-size // count), not (matrix.sparse or matrix.streamed)
        if dense and type(self.weight) is np.ndarray and not design.intercept:
            roots = self.roots(matrix.piece(EVERY, slice(height)))
            roots = np.pad(roots, [(0, 0), (0, size - height)]) if count > 1 else roots
            for first in range(height, size, height):
                span = slice(first, first + height)
                roots[:, span] = self.roots(matrix.piece(EVERY, span))
            return roots.T @ roots

        def panel(first: Array) -> Array:
            units = xp.arange(size) == first + xp.arange(height)[:, None]
            return design.tdot(self.times(design.dot(units.astype(self.weight.dtype))))

        gram = stack_map(xp, panel, np.arange(0, size, height)).reshape(-1, size)[:size]
        return (gram + gram.T) / 2


class AtRisk(Contrasts):
    """That of Cox's loss: for each event, the variance over its risk set."""

    shares: Shares
    source: tuple[Array, ...] | None = None  # on the host: z, y and the weights

    def times(self, move: Array) -> Array:
        return _times(move, self.shares)

    def along(self, move: Array) -> Array:
        return fetch(_along(move, self.shares))

    def _of_cohort(self, design: Design, size: int) -> Array:
        """An estimate from the risk sets of a few rows, half of them events."""
        z, y, weight = self.source or ()
        odds = weight * (1 + y % 2 / (y % 2 @ weight + 1e-300))
        rows = draw_rows(odds, len(y), size)
        y, weight = y[rows], (weight / (odds + 1e-300))[rows] * odds.sum() / size
        y = 2 * np.unique(y, return_inverse=True)[1] + y % 2
        few = RiskSets("breslow").on(y, weight).weighted(z[rows], weight)
        return AtRisk(*few[2:]).gram(design.gathered(rows))

    def gram(self, design: Design, sample: int | None = None) -> Array:
        if sample and self.source:
            return self._of_cohort(design, sample)
        return super().gram(design)

    def roots(self, values: Array) -> Array:
        s, (means, steps) = self.shares, _contrasts(values, self.shares)
        (rows,) = np.nonzero(np.bincount(s.block)[s.block] > 1)
        roots = np.concatenate([steps, values[rows] - means[s.block[rows]]])
        roots *= np.sqrt(np.append(s.between, s.within[rows]))[:, None]
        return roots

    def faded(self, later: Self) -> Array:
        now, then = self.shares, later.shares
        between = Curvature(now.between).faded(Curvature(then.between))
        return Curvature(now.within).faded(Curvature(then.within)) | between[now.block]

    def without(self, dropped: Array) -> Self:
        s = self.shares
        kept = add_at(s.block, s.share * dropped, len(s.own)) < 0.5
        s = s._replace(within=s.within * ~dropped, between=s.between * kept)
        return self.replace(weight=self.weight * ~dropped, shares=s)

    def raised(self, extra: Array, weight: Array) -> Self:
        s, extra = self.shares, extra * weight
        between = s.between + add_at(s.block, extra, len(s.own)) * (s.rest > 0)
        s = s._replace(within=s.within + extra, between=between)
        return self.replace(weight=self.weight + extra, shares=s)


def _contrasts(values: Array, s: Shares) -> tuple[Array, Array]:
    """Each block's mean of the rows' values, and its step from that of all before it."""
    means = segment_sums(s.block, s.share, values, len(s.own))
    return means, means - carried(s.rest, scale_rows(s.own, means))


@kernel
def _along(move: Array, s: Shares) -> Array:
    means, steps = _contrasts(move, s)
    return (s.between @ steps**2 + s.within @ (move - means[s.block]) ** 2).astype(
        move.dtype
    )


@kernel
def _times(move: Array, s: Shares) -> Array:
    means, steps = _contrasts(move.T, s)
    apart, pull = move.T - means[s.block], scale_rows(s.between, steps)
    pull -= scale_rows(s.own, carried(s.rest, pull, reverse=True))
    pull -= segment_sums(s.block, s.within, apart, len(s.own))
    return (s.within * apart.T + s.share * pull[s.block].T).astype(move.dtype)


def score_residuals(sets: RiskSets, z: Array, weight: Array, values: Array) -> Array:
    """Each row's weighted part of the score of the columns of `values`, as Therneau's."""
    s, died = sets.weighted(z, weight)[3], sets.event * weight
    (means, steps), deaths = _contrasts(values, s), add_at(s.block, died, len(s.own))
    earlier, kept = means - steps, deaths - s.lost
    apart, step = values - earlier[s.block], steps[s.block]
    seen = scale_rows(died, apart - scale_rows(ratio(kept, deaths)[s.block], step))
    due = scale_rows(kept[s.block], apart - step) + scale_rows(s.doubt[s.block], step)
    # What it was expected to have of the later blocks' events.
    centres = scale_rows(s.lost, earlier) + scale_rows(s.doubt, steps)
    count, sums = (carried(s.rest, a, reverse=True)[s.block] for a in (s.lost, centres))
    due += scale_rows(s.own[s.block], scale_rows(count, values) - sums)
    return seen - scale_rows(s.share, due)


class Paired(Contrasts):
    """Σ bend·(v − its leader's v)²."""

    leader: Array
    bend: Array

    @classmethod
    def between(cls, leader: Array, bend: Array) -> Self:
        bend = bend * (leader != namespace(leader).arange(len(leader)))
        return cls(bend + add_at(leader, bend, len(bend)), leader, bend)

    def times(self, move: Array) -> Array:
        return self.pulled(move - move[..., self.leader])

    def roots(self, values: Array) -> Array:
        return scale_rows(np.sqrt(self.bend), values - values[self.leader])

    def pulled(self, apart: Array) -> Array:
        led = segment_sums(self.leader, self.bend, apart.T, len(self.bend))
        return self.bend * apart - led.T
