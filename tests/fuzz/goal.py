"""One objective on one set of data, and by how much one point beats another."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tests.fuzz import hazards
from tests.fuzz.basis import dense
from tests.fuzz.losses import LINEAR_TAILS, LOGGED, OF_LABEL, OF_RESIDUAL, row_losses

EPS = np.finfo(float).eps
TOLERANCE = 1e-6
_HUGE = 1e3  # times the loss of a row at the ninth decile


@dataclass
class Goal:
    """Σ share·loss(design·θ + offset) + l1·|θ| + ½·l2·θ², for θ within the bounds.

    θ is (unknowns, outputs). An intercept is the last unknown, with a column of ones.
    """

    design: object
    y: np.ndarray
    share: np.ndarray
    offset: np.ndarray
    loss: str
    setting: float
    l1: np.ndarray
    l2: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    intercept: bool
    #: How far a mean with the identity link may fall below zero, as a share of y's.
    leeway: float = field(default=1e-9, kw_only=True)

    @cached_property
    def _extended(self):
        return self.design.astype(np.longdouble)

    @cached_property
    def _magnitudes(self):
        return abs(self.design)

    @cached_property
    def risk_sets(self):
        return hazards.risk_sets(self)

    @property
    def unpenalised(self):
        return (self.l1 == 0)[:, 0] & (self.l2 == 0)[:, 0]

    def feasible(self, theta):
        return np.clip(theta, self.lower, self.upper)

    def origin(self):
        return self.feasible(np.zeros((len(self.l1), self.offset.shape[1])))

    def predict(self, theta):
        return self._extended @ theta.astype(np.longdouble) + self.offset

    def blur(self, theta, eps=EPS):
        """How far rounding can move each prediction."""
        return eps * (self._magnitudes @ abs(theta))

    def penalties(self, theta):
        theta = theta.astype(np.longdouble)
        return self.l1 * abs(theta) + self.l2 * theta**2 / 2

    def blurred_losses(self, theta, eps=EPS):
        """The rows' losses, averaged over rounding the predictions up and down."""
        z, blur = self.predict(theta), self.blur(theta, eps)
        if self.loss == "cox":  # rows must move against each other
            blur = blur * np.random.default_rng(0).choice([-1, 1], blur.shape)
        # A softmax would not notice a common shift, so each class moves against the rest.
        moves = (blur * signs for signs in 2 * np.eye(z.shape[1]) - 1)
        sums = [
            row_losses(self, z + move) + row_losses(self, z - move) for move in moves
        ]
        return np.max(sums, axis=0) / 2

    def rounding_cost(self, theta, eps=EPS):
        exact = row_losses(self, self.predict(theta))
        return float(self.share @ (self.blurred_losses(theta, eps) - exact))

    @cached_property
    def _null_losses(self):
        z = np.zeros(self.offset.shape, np.longdouble)
        if self.loss not in (*OF_LABEL, *OF_RESIDUAL, "cox"):
            typical = np.median(self.y[self.y > 0])
            z += np.log(2 * typical) if self.loss in LOGGED else 2 * typical
        # The size of y sets the floor, even if all of it lies within epsilon of zero.
        return row_losses(
            replace(self, setting=0) if "epsilon" in self.loss else self, z
        )

    @cached_property
    def _null_decile(self):
        return _ninth_decile(self._null_losses)

    @cached_property
    def floor(self):
        """A difference that does not count, even where the fit is exact."""
        null = self.share @ np.minimum(self._null_losses, _HUGE * self._null_decile)
        if self.loss == "cox":  # the losses leave out what ties add to the objective
            null += 1e6 * self.risk_sets[1] @ (self.risk_sets[2].sum(axis=1) > 1)
        return float((1e-9 if self.loss in LINEAR_TAILS else 1e-16) * null) + 1e-200

    def size(self, theta):
        """What gaps are relative to: the objective with huge rows capped, and the floor."""
        losses = row_losses(self, self.predict(theta))
        if self.loss == "huber":
            losses = np.maximum(losses, 0)
        if self.loss not in (*OF_LABEL, "cox"):
            cap = _HUGE * max(self._null_decile, _ninth_decile(losses))
            losses = np.minimum(losses, cap)
        total = float(self.share @ losses + self.penalties(theta).sum())
        return max(total, 0) + self.floor / TOLERANCE

    def gain(self, answer, rival, scale=None):
        """The fall in the objective from `answer` to `rival`, who pays for rounding.

        `scale` is the answer's own σ, for Huber's loss.
        """
        theirs = self.blurred_losses(rival)
        terms = abs(theirs)  # what extended precision itself rounds
        if self.loss == "tweedie":
            terms = terms + 30 * self.y ** (2 - self.setting)
        if self.loss in ("negative_binomial", "cox"):
            terms = terms + 30 * (self.y if self.y.ndim == 1 else self.y[:, 1])
        rows = row_losses(self, self.predict(answer), scale) - theirs
        rows = rows - 4 * np.finfo(np.longdouble).eps * terms
        penalties = self.penalties(answer) - self.penalties(rival)
        gain = float(self.share @ rows + penalties.sum())
        return -np.inf if np.isnan(gain) else gain

    def gap(self, answer, rival, scale=None, eps=EPS):
        """`gain` as a share of the objective, less what storing the answer can cost."""
        gain = self.gain(answer, rival, scale)
        if eps > EPS:
            # A rival's rows may just clear a margin that the optimum's lie on.
            alike = self.blur(answer).max() <= 2 * self.blur(rival).max()
            own = self.rounding_cost(answer, eps) if alike else 0
            gain -= max(4 * self.rounding_cost(rival, eps), own)
        gap = gain / self.size(rival)
        return gap if gap > 0 else 0.0


@dataclass
class Grouped(Goal):
    """Adds alpha·Σ‖(reach·θ)_g‖. `labels` is shaped like θ, and is −1 for an intercept."""

    alpha: float
    labels: np.ndarray
    reach: np.ndarray

    @property
    def unpenalised(self):
        return self.labels[:, 0] < 0

    def penalties(self, theta):
        own, groups = self.reach * theta.astype(np.longdouble), self.labels.max() + 1
        squares = [(own[self.labels == group] ** 2).sum() for group in range(groups)]
        return np.append(super().penalties(theta), self.alpha * np.sqrt(squares))


@dataclass
class Shaped(Goal):
    """Adds ½‖root·θ‖²."""

    root: np.ndarray

    def penalties(self, theta):
        return (self.root @ theta.astype(np.longdouble)) ** 2 / 2


def side_by_side(goals, alpha, labels, reach=1.0):
    """One goal with groups, whose unknowns are those of each of `goals` in turn."""
    first, count = goals[0], len(goals)
    labels, reach = (
        np.tile(np.broadcast_to(a, first.origin().shape), (count, 1))
        for a in (labels[:, None], reach)
    )
    names = "y", "share", "offset", "l1", "l2", "lower", "upper"
    joined = {k: np.concatenate([getattr(goal, k) for goal in goals]) for k in names}
    for name in "share", "l1", "l2":
        joined[name] /= count
    joined["design"] = np.kron(np.eye(count), dense(first.design))
    joined["intercept"] = first.intercept and count == 1
    fields = vars(replace(first, **joined))
    return Grouped(**fields, alpha=alpha / count, labels=labels, reach=reach)


def _ninth_decile(losses):
    positive = np.sort(losses[losses > 0])
    return positive[int(0.9 * (len(positive) - 1))] if len(positive) else 0.0
