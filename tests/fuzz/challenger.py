"""Newton's method along a barrier's path: one rival for every loss and penalty.

It only proposes points. `Goal.gain` decides whether they are better, so a weakness here
can hide a miss but never invent one.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from tests.fuzz import hazards, normal_equations
from tests.fuzz.barrier import Barrier
from tests.fuzz.basis import FACTORED, Basis, dense, scaled, stacked
from tests.fuzz.goal import Grouped, Shaped
from tests.fuzz.losses import OF_RESIDUAL, row_kinks, smooth_derivatives

_FIRST, _SHRINK, _LAST = (
    1e-2,
    0.05,
    2e-8,
)  # the barrier's cost, relative to the objective
_STEPS, _STEPS_PER_LEVEL = 200, 30
_WORK = 2.5e11  # steps × unknowns³
_ENTERING = 150


@np.errstate(all="ignore")
def challenge(goal, answer):
    """The best point found, starting from `answer`."""
    best = goal.feasible(answer)
    starts = [lambda: best]
    if not goal.rounding_cost(best) < 1e-9 * goal.size(best):
        starts.append(goal.origin)  # steps from huge coefficients cannot shed them
    for start in starts:
        best = _better(goal, best, _descend(goal, start()))
    if goal.loss == "huber":
        residual = abs(goal.predict(best)[:, 0] - goal.y)
        exact = goal.share @ (residual < 1e-2 * goal.size(best))
        if exact > 0.5 * (1 - goal.setting**-2):
            # As σ vanishes the loss turns into 2·epsilon·|r|, on which Newton stalls.
            l1, l2 = (term / (4 * goal.setting) for term in (goal.l1, goal.l2))
            limit = replace(goal, loss="quantile", setting=0.5, l1=l1, l2=l2)
            corner = _descend(limit, best)
            best = _better(goal, best, _descend(goal, corner))
    return best


def _better(goal, best, other):
    return other if goal.gain(best, other) > 0 else best


def _working_set(goal, theta):
    """In a large problem, leave out the zeros and bounds that are least likely to move."""
    pinned = (
        (theta == 0) & (goal.l1 > 0) | (theta == goal.lower) | (theta == goal.upper)
    )
    pinned = pinned.all(axis=1)
    pinned[-1] = False
    if theta.size <= FACTORED / 3 or isinstance(goal, Grouped | Shaped):
        return np.arange(len(theta))
    z = goal.predict(theta).astype(float)
    slope = smooth_derivatives(goal, z)[0]
    for sign, knot, weight in row_kinks(goal):
        beyond = np.maximum(sign * (z[:, 0] - knot), 0)
        beyond = 2 * beyond if goal.loss.startswith("squared") else beyond > 0
        slope[:, 0] += sign * weight * beyond
    pull = -(goal.design.T @ (goal.share[:, None] * slope)) - goal.l2 * theta
    pull[np.where(pull > 0, theta == goal.upper, theta == goal.lower)] = 0
    spread = (
        goal.share @ goal.design**2 - (goal.share @ goal.design) ** 2 * goal.intercept
    )
    urge = (abs(pull) - goal.l1).max(axis=1) / np.sqrt(np.maximum(spread, 1e-300))
    ranked = np.argsort(np.where(pinned, -urge, np.inf))
    pinned[ranked[: max(_ENTERING, np.count_nonzero(~pinned) // 4)]] = False
    return np.flatnonzero(~pinned)


def _descend(goal, theta):
    size = goal.size(theta)
    if not np.isfinite(size):
        return theta
    path, best = Path(goal, theta, size), theta
    steps = int(np.clip(_WORK / path.step.size**3, 8, _STEPS))
    # With few steps to spend, stay near the answer.
    level = (
        size * (_FIRST if steps > 60 else 1e-5)
        if path.barrier.count or path.groups
        else 0
    )
    while steps > 0:
        level = max(level, _LAST * size)
        for _ in range(min(steps, _STEPS_PER_LEVEL)):
            steps -= 1
            if settled := not path.advance(level) > 0.3 * level / max(
                len(path.groups), 1
            ):
                break
        best = _better(goal, best, path.unknowns())
        size = goal.size(best)
        if settled and level <= 2 * _LAST * size:
            break
        level *= _SHRINK
    return best


class Path:
    """A group costs alpha·t − mu·log(t² − ‖θ_g‖²), at the best t. `tilt`·θ is added."""

    def __init__(self, goal, theta, size, tilt=0.0):
        self.goal, self.theta, self.n = goal, theta, len(goal.y)
        self.columns = columns = _working_set(goal, theta)
        self.basis = basis = Basis(goal, columns)
        self.start = np.vstack([goal.predict(theta).astype(float), theta[columns]])
        unit = 1.0  # a change in the predictions that matters
        if goal.loss in OF_RESIDUAL:
            unit = np.sqrt(size) if goal.loss.startswith("squared") else size
        own, spread = theta[columns], basis.size[:, None]
        self.reach = max(unit, abs(own * spread)[:-1].max(initial=1e-150))
        lower, upper = goal.lower[columns], goal.upper[columns]
        margin = np.minimum(1e-3 * unit / spread / len(columns), (upper - lower) / 4)
        self.step = (np.clip(own, lower + margin, upper - margin) - own) * spread
        self.barrier = Barrier(goal, columns, 1e9 * size / margin)
        self.l2 = goal.l2[columns]
        self.tilt, self.groups = np.broadcast_to(tilt, theta.shape)[columns], []
        if isinstance(goal, Grouped):
            labels = goal.labels.T.ravel()
            self.groups = [np.flatnonzero(labels == g) for g in range(labels.max() + 1)]
        if isinstance(goal, Grouped | Shaped):
            self.moves = np.kron(np.eye(theta.shape[1]), dense(basis.unknowns))

    def _cones(self, point, mu):
        """Each group's places, its scaled coefficients, mu / alpha, and t less that."""
        for places in self.groups:
            w = (self.goal.reach * point[self.n :]).T.ravel()[places]
            m = mu / len(self.groups) / self.goal.alpha
            yield places, w, m, np.sqrt(m * m + w @ w)

    def _joint_slopes(self, point, mu):
        goal, own = self.goal, np.zeros(self.tilt.size)
        if isinstance(goal, Shaped):
            return goal.root.T @ (goal.root @ point[self.n :])
        for places, w, m, s in self._cones(point, mu):
            own[places] = goal.alpha * w / (m + s)
        return own.reshape(self.tilt.T.shape).T * getattr(goal, "reach", 0)

    def _joint_blocks(self, point, mu):
        goal, roots = self.goal, []
        if isinstance(goal, Shaped):
            return [np.kron(np.eye(point.shape[1]), goal.root) @ self.moves]
        for places, w, m, s in self._cones(point, mu):
            unit = w / (np.linalg.norm(w) or 1)
            moves = goal.reach.T.ravel()[places, None] * self.moves[places]
            moves = moves - (1 - np.sqrt(m / s)) * np.outer(unit, unit @ moves)
            roots.append(np.sqrt(goal.alpha / (m + s)) * moves)
        return [np.vstack(roots)] if roots else []

    def unknowns(self):
        theta = self.theta.copy()
        theta[self.columns] += self.basis.unknowns @ self.step
        return self.goal.feasible(theta)

    def _slopes(self, point, mu):
        rows = smooth_derivatives(self.goal, point[: self.n])[0]
        own = self.l2 * point[self.n :] + self.tilt + self._joint_slopes(point, mu)
        smooth = np.vstack([self.goal.share[:, None] * rows, own])
        return smooth + self.barrier.slope(point, mu)

    def _blocks(self, point, mu, leash):
        """Matrices whose Gram matrices add up to the Hessian."""
        goal, basis, n = self.goal, self.basis, self.n
        bend = smooth_derivatives(goal, point[:n])[1]
        kinks = self.barrier.curvature(point, mu)
        root = np.sqrt(goal.share[:, None] * bend + kinks[:n])
        own = [scaled(basis.unknowns, np.sqrt(h)) for h in (self.l2 + kinks[n:]).T]
        null = np.sqrt(leash) * basis.null
        if goal.loss != "multinomial":
            rows = scaled(basis.rows, root[:, 0])
            if goal.loss == "cox":
                rows = hazards.root(goal, point[:n, 0]) @ basis.rows
            if goal.loss == "huber" and basis.small:  # σ follows the residuals
                along = root[:, 0] * (point[:n, 0] - goal.y)
                along /= np.linalg.norm(along) + 1e-300
                rows -= 0.999 * np.outer(along, along @ rows)
            return [rows, own[0], null]
        classes = range(len(own))
        blocks = [
            stacked(
                [
                    scaled(basis.rows, root[:, c] * ((c == k) - bend[:, k]))
                    for k in classes
                ],
                1,
            )
            for c in classes
        ]
        shift = np.sqrt(leash) * sparse.eye_array(len(self.columns))
        rest = [
            sparse.block_diag(own, "csr"),
            sparse.block_diag([null] * len(own), "csr"),
            stacked([shift] * len(own), 1),
        ]
        return blocks + [block.toarray() if basis.small else block for block in rest]

    def advance(self, level):
        """One step at a barrier that costs `level` in all. Returns the expected gain."""
        basis, mu = self.basis, level / max(self.barrier.count, 1)
        leash = level / self.reach**2  # against drifting along null directions
        point = self.start + basis.move(self.step)
        held = leash * basis.null.T @ (basis.null @ self.step)
        gradient = basis.pull_back(self._slopes(point, mu)) + held
        if not np.isfinite(gradient).all():
            return 0.0
        solve = (
            normal_equations.by_factoring
            if basis.small
            else normal_equations.by_refining
        )
        direction = solve(
            self._blocks(point, mu, leash) + self._joint_blocks(point, mu),
            -gradient.T.ravel(),
        )
        direction = direction.reshape(gradient.T.shape).T
        expected, move = -np.vdot(gradient, direction), basis.move(direction)
        if not 0 < expected < np.inf:
            return 0.0
        taut, stiff = (
            np.vdot(held, direction),
            leash * ((basis.null @ direction) ** 2).sum(),
        )
        length = _line_search(
            lambda t: (
                (np.vdot(self._slopes(point + t * move, mu), move) + taut + t * stiff)
                / expected
            )
        )
        self.barrier.follow(move)
        self.step = self.step + length * direction
        return expected * max(length, 1) if length else 0.0


def _line_search(slope):
    """From slopes alone, which start at −1: values would drown in rows of huge loss."""
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(50):
        here = slope(length)
        if (-0.2 if high == np.inf else -0.6) <= here <= 0.05:
            return length
        low, high = (length, high) if here < 0 else (low, length)
        if high - low < 0.04 * high or low > 1e6:
            break
        length = 3 * low if high == np.inf else (low + high) / 2 if low else high / 4
    return low
