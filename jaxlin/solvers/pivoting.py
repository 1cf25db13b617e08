"""A quadratic plus L1 terms and bounds, by an active-set method. For the host only.

Coordinates join or leave the face one at a time, each for the price of a few vector
operations. No face is ever singular, and neighbouring penalties share one tableau.
"""

import functools

import numpy as np

from jaxlin.backend import Array, LinearMap
from jaxlin.linalg.tableau import SINGULAR, Share, Tableau, in_turn
from jaxlin.problem.hessian import Explicit
from jaxlin.problem.quadratic import Quadratic
from jaxlin.problem.regulariser import Regulariser
from jaxlin.solvers.block_pivoting import LARGEST, BlockPivots
from jaxlin.solvers.proximal.spectral import approach

EXACT = 1e-12  # an optimality that leaves poor conditioning no room to hide a gain
_MANY = 60  # pivots that take as long as gradient steps and a new tableau
_PROBES = 4  # pivots, after which the number of violations shows how far is left to go


class _Walk:
    """On the basis θ moves, within its face, and the pull (minus the gradient) is held.

    Elsewhere θ is held and the pull moves; at the optimum it is within the penalty's
    one-sided slopes. So each coordinate has a `moving` value and a box for it.
    """

    def __init__(self, tableau: Tableau, q: Quadratic, theta: Array) -> None:
        self.tableau, self.penalty = tableau, q.penalty
        self.diagonal = diagonal = q.hessian.diagonal + q.penalty.l2
        basic, pull = tableau.basic, -q.slope(theta) - q.penalty.l2 * theta
        slopes, face = q.penalty.one_sided_slopes(theta), q.penalty.face(theta)
        self.low, self.high = self.box = np.where(basic, face, slopes)
        self.held: Array = np.where(basic, slopes[1], theta)
        self.moving: Array = np.where(basic, theta, pull)
        # One row picks out the basis, and the other puts the rest in common units.
        self.units = (diagonal + (diagonal <= 0)) ** -0.5
        self.weights = np.array([basic, self.units * ~basic])
        self._settle((pull - self.held) * basic)

    def reweigh(self, penalty: Regulariser, factor: Array) -> None:
        """Go over to a penalty whose L1 term is `factor` times the present one."""
        basic, self.penalty = self.tableau.basic, penalty
        self.box *= np.where(basic, 1.0, factor)
        held, self.held = self.held, np.where(basic, factor * self.held, self.held)
        self._settle(held - self.held)

    @property
    def theta(self) -> Array:
        return np.where(self.tableau.basic, self.moving, self.held)

    def _terms(self, k: int) -> tuple[float, float, float]:
        penalty = self.penalty
        return (
            0.0 if penalty.l1 is None else penalty.l1.item(k),
            -np.inf if penalty.lower is None else penalty.lower.item(k),
            np.inf if penalty.upper is None else penalty.upper.item(k),
        )

    def _hold(self, k: int, value: float) -> None:
        l1, lower, upper = self._terms(k)
        self.held[k] = value
        self.low[k] = -np.inf if value <= lower else l1 if value > 0 else -l1
        self.high[k] = np.inf if value >= upper else -l1 if value < 0 else l1
        self.weights[0, k], self.weights[1, k] = 0, self.units[k]

    def _advance(self, length: float, column: Array) -> tuple[float, int]:
        """Go along minus a column. Returns the share done, and what blocked it or -1."""
        move = length * column
        trial = self.moving - move
        beyond = np.maximum(self.low - trial, np.maximum(trial - self.high, 0.0))
        self.excess = beyond * self.weights
        blocked, self.worst = self.excess.argmax(axis=1).tolist()
        if not self.excess[0, blocked] > 0:
            self.moving = trial
            return 1.0, -1
        some = (self.excess[0] > 0).nonzero()[0]
        undone = beyond[some] / abs(move[some])
        first = undone.argmax()
        share, k = max(1 - undone.item(first), 0.0), some.item(first)
        self.moving -= share * move
        self.moving[k] = self.low[k] if trial[k] < self.low[k] else self.high[k]
        return share, k

    def _drop(self, k: int, column: Array, push: float, pull: float) -> None:
        """Take `k` off the basis, and bend `column`, which pushed on it, to match."""
        change = column[k] * self.tableau.pivot(k, self.tableau.column(k))
        column[k] = push
        column -= change
        self._hold(k, self.moving.item(k))
        self.moving[k] = pull

    def _settle(self, push: Array) -> None:
        """Remove the basis's excess pull, dropping coordinates as they reach their edges."""
        column, left = self.tableau.times(push), 1.0
        while True:
            share, k = self._advance(left, column)
            if k < 0:
                return
            left *= 1 - share
            self._drop(k, column, push[k], self.held[k] + left * push[k])

    def finish(self, noise: float, impatient: bool) -> bool:
        """Free the worst violator until there is none. False if that would take too long."""
        for count in range(100 + 5 * len(self.held)):
            if not self.excess[1, self.worst] > noise:
                break
            late = impatient and count == _PROBES
            if late and (self.excess[1] > 0).sum() > _MANY + self.weights[0].sum() / 4:
                return False
            self._free(self.worst)
        return True

    def _free(self, j: int) -> None:
        """Move `j` downhill, with the basis following, until it can join or is at an edge."""
        l1, low, high = self._terms(j)
        value, rising = self.held.item(j), self.moving[j] > self.high[j]
        slope = self.high.item(j) if rising else self.low.item(j)
        if l1 and (value > 0 or (value == 0 and rising)):
            low = max(low, 0.0)
        elif l1:
            high = min(high, 0.0)
        column, least = self.tableau.column(j), SINGULAR * self.diagonal.item(j)
        self.weights[1, j] = 0
        while True:
            curvature = column.item(j)
            goal = value + (self.moving.item(j) - slope) / max(curvature, least, 1e-300)
            end, before = min(max(goal, low), high), self.moving
            share, k = self._advance(end - value, column)
            if k < 0:
                break
            value += share * (end - value)
            self._drop(k, column, 0.0, self.held.item(k))
        if not low < goal < high:
            self._hold(j, end)
            self._advance(0.0, column)
        elif curvature > least:
            self.tableau.pivot(j, column)
            self.moving[j], self.held[j], self.weights[0, j] = end, slope, 1
            self.low[j], self.high[j] = low, high
        else:  # a flat direction with no end in sight: its slope is rounding error
            self.moving, self.held[j] = before, value
            self._advance(0.0, column)


def _l1_factors(penalties: Regulariser) -> list[Array]:
    """For each penalty, its L1 term over the one before's, if nothing else differs."""
    l1 = penalties.l1
    if l1 is None or len(l1) == 1:
        return [None] * len(penalties.l2)
    others = l1 > 0, penalties.l2, penalties.lower, penalties.upper
    same = np.all([(a[1:] == a[:-1]).all(axis=1) for a in others if a is not None], 0)
    factors = np.where(l1[1:] > 0, l1[1:] / l1[:-1], 1.0)
    return [None, *(f if ok else None for f, ok in zip(factors, same, strict=True))]


class ActiveSet:
    """Solves problems on one Gram matrix of about this `rank`, each from the last."""

    def __init__(self, rank: int, share: Share = in_turn) -> None:
        self.tableau: Tableau | None = None
        self.rank, self._share = rank, share

    def forget(self) -> None:
        self.tableau = None

    def basis(self, size: int) -> Array:
        return np.zeros(size, bool) if self.tableau is None else self.tableau.basic

    def exchange(self, slots: Array, products: LinearMap, ridge: Array) -> None:
        """New coordinates are in `slots`. `products` gives their Gram matrix rows."""
        tableau = self.tableau
        if tableau is None or not len(slots):
            return
        changed = tableau.ridge != ridge[: len(tableau.ridge)]
        changed[slots[slots < len(changed)]] = False
        if tableau.extensible and not changed.any():
            tableau.exchange(slots, products(slots), ridge)
        else:
            self.forget()

    def gains_by_gradients(self, size: int, penalty: Regulariser) -> bool:
        """On a small singular problem, gradient steps free more than they should."""
        return self.rank > LARGEST or self.rank >= size or bool(penalty.l2.any())

    def follow(self, q: Quadratic, theta: Array, far: bool = True) -> Array:
        """The minimum for each of a stack of penalties, for the caller to check.

        If θ may be `far` from the first, gradient steps can make many changes at once.
        """
        factors, found, noise = [*_l1_factors(q.penalty), None], [], q.noise
        blocks, walk = functools.cache(lambda: BlockPivots.of(q, self.rank)), None
        far = far and self.gains_by_gradients(len(theta), q.penalty)
        for i, factor in enumerate(factors[:-1]):
            penalty = q.penalty.at(i)
            if walk is not None and factor is not None:
                walk.reweigh(penalty, factor)
            else:
                if self.tableau and (self.tableau.ridge != penalty.l2).any():
                    self.forget()
                # A tableau is worth making only if the next penalty can use it too.
                if self.tableau is None and factors[i + 1] is None:
                    theta, solved = blocks().solve(penalty, theta)
                    if solved:
                        found.append(theta)
                        continue
                walk = self._begin(q.replace(penalty=penalty), theta)
            if not walk.finish(noise, far):
                self.forget()
                hessian = Explicit(q.hessian.matrix, q.hessian.eps)
                one = q.replace(hessian=hessian, penalty=penalty)
                walk = self._begin(one, approach(one, walk.theta, 1e-4, 80)[0])
                walk.finish(noise, False)
            found.append(theta := walk.theta)
        return np.array(found)

    def _begin(self, q: Quadratic, theta: Array) -> _Walk:
        if self.tableau is None:
            low, high = q.penalty.face(theta)
            free = (low < theta) & (theta < high)
            self.tableau = Tableau(q.hessian.matrix, q.penalty.l2, free, self._share)
        return _Walk(self.tableau, q, theta)
