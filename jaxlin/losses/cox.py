"""Cox's partial likelihood, in which each event is compared with all the rows at risk.

The rows fall into blocks, numbered from the latest time to the earliest: the events of one
time, or the censored rows between two such. An event's risk set is then its own block and
all before it. Sums over those are kept as logs and shares, so that no range of predictions
overflows, and no digits cancel where one row outweighs the rest.
"""

from typing import NamedTuple, Self

import numpy as np

from jaxlin.backend import (
    Array,
    add_at,
    clip,
    is_traced,
    kernel,
    namespace,
    promoting,
    put,
    static,
)
from jaxlin.linalg.scans import carried, carried_log, segment_max
from jaxlin.losses.base import Derivatives, Loss

TIES = "efron", "breslow"
_NOTHING = -1e30  # the log of an empty sum


class Cox(Loss):
    """The negative log partial likelihood. y has the columns (time, event).

    An event is 1, and a censored row 0. `ties` is "efron" or "breslow". Rows of zero
    weight are absent, and Efron's rule gives tied events their mean weight. Only the
    differences between predictions count, so the intercept is zero.
    """

    ties: str = static(default="efron")
    has_flats = False
    couples_rows = True

    def __post_init__(self) -> None:
        if self.ties not in TIES:
            raise ValueError(f"ties must be 'efron' or 'breslow', not {self.ties!r}.")

    def __call__(self, z: Array, y: Array) -> Array:
        """Each row's part of it: zero if censored, and tied events share theirs."""
        xp = namespace(z, y)
        with promoting():
            z, y = 1.0 * xp.asarray(z), namespace(y).asarray(y)
            require_survival(y)
            return row_losses(z, ranked(y), xp.ones_like(z), RiskSets(self.ties))

    def derivatives(self, z: Array, y: Array) -> Derivatives:
        raise ValueError(
            "Cox's loss couples the rows, so a solver that takes a few at a time cannot "
            "fit it. Let jaxlin choose the solver."
        )


def require_survival(y: Array, weight: Array = None) -> None:
    """Raise unless y holds times and events, in the rows that have weight."""
    if y.shape[1:] != (2,):
        raise ValueError(
            f"y must have the two columns (time, event), but has shape {y.shape}."
        )
    if is_traced(y, weight):
        return
    time, event = np.asarray(y)[... if weight is None else np.asarray(weight) > 0].T
    if not np.isfinite(time).all():
        raise ValueError("The times, in y's first column, contain NaN or infinity.")
    if (time < 0).any():
        raise ValueError(
            f"The times, in y's first column, must not be negative, but one is {time.min()}."
        )
    if (wrong := (event != 0) & (event != 1)).any():
        raise ValueError(
            "y's second column must be 1 for an event and 0 for a censored row, but holds "
            f"{event[wrong][0]}. The columns are (time, event)."
        )


def require_events(event: Array, weight: Array) -> None:
    if is_traced(event, weight):
        return
    if not np.any(
        (np.asarray(event) == 1) & (weight is None or np.asarray(weight) > 0)
    ):
        raise ValueError(
            "y has no events: every row that has weight is censored, so there is nothing "
            "to fit. The second column must be 1 for an event."
        )


@kernel
def ranked(y: Array) -> Array:
    """One integer for each (time, event): twice its block, plus the event. −1 if invalid."""
    xp, (time, event) = namespace(y), y.T
    valid = (time >= 0) & (time < np.inf) & ((event == 0) | (event == 1))
    order = xp.lexsort((event, -time))
    time, died = time[order], (event == 1)[order]
    new = (died[1:] != died[:-1]) | (died[1:] & (time[1:] != time[:-1]))
    blocks = xp.cumsum(xp.append(False, new), dtype="int32")
    codes = 2 * blocks + died.astype("int32")
    return xp.where(valid, put(codes, order, codes), -1)


class Shares(NamedTuple):
    """The Hessian is Σ within·(v − its block's mean)² + Σ between·(that mean − earlier mean)².

    The earlier mean is over all the blocks before. This is Welford's form of a variance.
    """

    block: Array  # by row
    share: Array  # each row's part of its block's hazard
    within: Array
    rest: Array  # by block: the part of the hazard so far that earlier blocks have
    own: Array  # and the part that it has itself
    between: Array
    lost: (
        Array  # the weight of its events that the earlier blocks were expected to have
    )
    doubt: Array  # and the variance of that


class RiskSets(Cox):
    """`Cox` as solvers see it: y is `ranked`, and the least value that it can have is zero.

    It must be put `on` its rows before it is used.
    """

    block: Array = None
    event: Array = None
    present: Array = None  # the rows that have weight
    felt: Array = None  # the blocks that have some, after others that do
    tied: Array = None  # the weight of the events that share their time
    #: For Efron's rule, each term's block, its part of that block's events, and the log
    #: of how much of the block is left at risk. Otherwise each block is one term.
    terms: tuple[Array, Array, Array] | None = None

    def admits(self, y: Array) -> Array:
        return y >= 0

    def on(self, y: Array, weight: Array) -> Self:
        xp, present = namespace(y, weight), weight > 0
        block = xp.where(y > 0, y // 2, 0).astype(int)
        event = xp.where(y >= 0, y - 2 * block, np.nan).astype(weight.dtype)
        size = block.max() + 1 if xp is np else len(y)
        held = add_at(block, 1 * present, size) > 0
        felt, terms = held & (xp.cumsum(held) > 1), None
        count = add_at(block, 1 * (present & (event > 0)), size).astype(int)
        shared = (event * (count > 1)[block]) @ weight
        if self.ties == "efron" and (xp is not np or count.max() > 1):
            count = xp.maximum(count, add_at(block, event, size) > 0)
            fixed = {} if xp is np else {"total_repeat_length": size}
            owner = xp.repeat(xp.arange(size), count, **fixed)
            place, tied = xp.arange(len(owner)), xp.maximum(count, 1)[owner]
            real, left = place < count.sum(), xp.cumsum(count)[owner] - place
            terms = owner, real / tied, xp.log(xp.where(real, left / tied, 1))
        return self.replace(
            block=block,
            event=event,
            present=present,
            felt=felt,
            tied=shared,
            terms=terms,
        )

    def _logs(self, z: Array, weight: Array) -> tuple[Array, ...]:
        """Of the rows' weights and hazards, and of each block's and all before it."""
        xp, size = namespace(z), len(self.felt)
        # A trace of weight, at a harmless prediction, keeps the derivatives in it right.
        trace = np.finfo(z.dtype).tiny ** (1 / 3)
        if xp is not np or not self.present.all():
            lowest, reach = (
                xp.where(self.present, z, np.inf).min(),
                -0.2 * np.log(trace),
            )
            tame = clip(xp.nan_to_num(z), lowest - reach, lowest + reach)
            z = xp.where(self.present, z, tame)
        mass = xp.log(weight + trace)
        hazard = z + mass
        top = segment_max(self.block, hazard, size, _NOTHING)
        sums = add_at(self.block, xp.exp(hazard - top[self.block]), size)
        own = top + xp.log(sums + (sums == 0))
        return mass, hazard, own, carried_log(own, _NOTHING)

    def _by_block(self, values: Array) -> Array:
        """The mean over each block's terms."""
        if self.terms is None:
            return values
        return add_at(self.terms[0], self.terms[1] * values, len(self.felt))

    def by_row(self, z: Array, weight: Array) -> Array:
        """Each row's part of the negative log partial likelihood, before it is weighted."""
        _, _, own, earlier = self._logs(z, weight)
        owner, _, left = self.terms or (slice(None), None, 0)
        risk = self._by_block(namespace(z).logaddexp(earlier[owner], own[owner] + left))
        return self.event * (risk[self.block] - z)

    def weighted(self, z: Array, weight: Array) -> tuple[Array, Array, Array, Shares]:
        """The value, the slopes, roughly the Hessian's diagonal, and the Hessian."""
        xp, block, size = namespace(z), self.block, len(self.felt)
        mass, hazard, total, earlier = self._logs(z, weight)
        died, odds = self.event * weight, earlier - total
        deaths, log_share = add_at(block, died, size), hazard - total[block]
        value, rest, own = _logistic(odds)
        lost, bend = rest, rest * own
        if self.terms is not None:
            value, lost, kept = _logistic(odds[self.terms[0]] - self.terms[2])
            value, lost, bend = map(self._by_block, (value, lost, lost * kept))
        lost, bend = deaths * lost, deaths * bend
        # Tied events are at their best with equal predictions.
        level = xp.log(deaths + np.finfo(z.dtype).tiny ** (1 / 3))[block]
        value = deaths @ value + died @ (mass - level - log_share)

        # The later blocks' events that this one is expected to have had.
        share, expected = xp.exp(log_share), own * carried(rest, lost, reverse=True)
        slope = share * (expected - lost)[block] + (share * deaths[block] - died)
        share, among = share * self.present, xp.maximum(deaths - lost, 0)
        within = share * (expected + among)[block]
        diagonal = share * ((expected + bend)[block] + (1 - share) * among[block])
        between = (rest * expected + bend) * self.felt
        shares = Shares(block, share, within, rest, own, between, lost, bend)
        return value, slope, diagonal, shares

    def slopes(self, stack: Array, weight: Array) -> Array:
        """On the host, for several fits whose hazards are too near each other to underflow."""
        size, died = len(self.felt), self.event * weight
        starts, deaths = (
            size * np.arange(len(stack))[:, None],
            add_at(self.block, died, size),
        )

        def by_block(index: Array, values: Array) -> Array:
            sums = add_at((starts + index).ravel(), values.ravel(), len(stack) * size)
            return sums.reshape(-1, size)

        hazard = weight * np.exp(stack - stack.max())
        own = by_block(self.block, hazard)
        at_risk = np.cumsum(own, axis=1) + 1e-300
        rate, spared = deaths / at_risk, 0.0
        if self.terms is not None:
            (owner, part, _), gone = self.terms, -np.expm1(self.terms[2])
            each = deaths[owner] * part / (at_risk[:, owner] - gone * own[:, owner])
            rate, spared = by_block(owner, each), by_block(owner, gone * each)
        total = np.cumsum(rate[:, ::-1], axis=1)[:, ::-1] - spared
        return hazard * total.take(self.block, axis=1) - died

    def leaders(self) -> tuple[Array, Array]:
        """For each row, an event whose risk set holds it, and whether they are tied events.

        Chained together, these pairs give every comparison. A row with none leads itself.
        """
        xp, block, size = namespace(self.block), self.block, len(self.felt)
        rows, died = xp.arange(len(block)), self.present & (self.event > 0)
        first = segment_max(block, xp.where(died, rows, -1), size, -1)
        places = xp.where(first >= 0, xp.arange(size), size)
        following = xp.minimum.accumulate(xp.append(places[1:], size)[::-1])[::-1]
        tied = died & (first[block] != rows)
        leader = xp.where(tied, first[block], xp.append(first, -1)[following][block])
        return xp.where(self.present & (leader >= 0), leader, rows), tied

    def wrong_way(self, move: Array, y: Array) -> Array:
        leader, tied = self.leaders()
        gain = move - move[leader]
        return namespace(move).where(tied, abs(gain), gain)

    def usual(self, weight: Array) -> Array:
        """About its value where all the predictions are equal."""
        return (self.event @ weight) * np.log(len(weight) + 1)


@kernel
def row_losses(z: Array, y: Array, weight: Array, loss: RiskSets) -> Array:
    return loss.on(namespace(z).asarray(y), weight).by_row(z, weight)


def _logistic(odds: Array) -> tuple[Array, Array, Array]:
    """log(1 + exp(odds)), and the two probabilities with all their digits."""
    xp, likely = namespace(odds), odds >= 0
    small = xp.exp(xp.where(likely, -odds, odds))
    larger = 1 / (1 + small)
    smaller = small * larger
    return (
        xp.log1p(small) + likely * odds,
        xp.where(likely, larger, smaller),
        xp.where(likely, smaller, larger),
    )
