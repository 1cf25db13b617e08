"""The challenger's method, with group norms, followed until θ itself is accurate."""

import numpy as np

from tests.fuzz.basis import dense
from tests.fuzz.challenger import Path
from tests.fuzz.solve.goals import Grouped

_SHRINK, _LAST = 0.05, 1e-12  # the barrier's cost, relative to the objective
_STEPS_PER_LEVEL = 40


class _Path(Path):
    """A group costs alpha·t − mu·log(t² − ‖θ_g‖²), at the best t. `tilt`·θ is added."""

    def __init__(self, goal, theta, size, tilt):
        super().__init__(goal, theta, size)
        self.tilt, self.groups = np.broadcast_to(tilt, theta.shape)[self.columns], []
        if isinstance(goal, Grouped):
            labels = goal.labels.T.ravel()
            self.groups = [np.flatnonzero(labels == g) for g in range(labels.max() + 1)]
            outputs = np.eye(theta.shape[1])
            self.moves = np.kron(outputs, dense(self.basis.unknowns))

    def _cones(self, point, mu):
        """Each group's places, its coefficients, mu / alpha, and t less that."""
        theta = point[self.n :].T.ravel()
        for places in self.groups:
            w, m = theta[places], mu / len(self.groups) / self.goal.alpha
            yield places, w, m, np.sqrt(m * m + w @ w)

    def _slopes(self, point, mu):
        slopes, own = super()._slopes(point, mu), np.zeros(self.tilt.size)
        for places, w, m, s in self._cones(point, mu):
            own[places] = self.goal.alpha * w / (m + s)
        slopes[self.n :] += own.reshape(self.tilt.T.shape).T + self.tilt
        return slopes

    def _blocks(self, point, mu, leash):
        roots = []
        for places, w, m, s in self._cones(point, mu):
            unit, moves = w / (np.linalg.norm(w) or 1), self.moves[places]
            moves = moves - (1 - np.sqrt(m / s)) * np.outer(unit, unit @ moves)
            roots.append(np.sqrt(self.goal.alpha / (m + s)) * moves)
        return super()._blocks(point, mu, leash) + ([np.vstack(roots)] if roots else [])


@np.errstate(all="ignore")
def follow(goal, start, first=1e-2, tilt=0.0):
    """The end of the path from `start`, and whether Newton's method settled there."""
    size = goal.size(start)
    if not np.isfinite(size):
        return start, False
    path = _Path(goal, start, size, tilt)
    level = size * (first if path.barrier.count or path.groups else _LAST)
    while True:
        last = level <= 2 * _LAST * size
        enough = level * (1e-6 if last else 0.1 / max(len(path.groups), 1))
        for _ in range(_STEPS_PER_LEVEL):
            if not (expected := path.advance(level)) > enough:
                break
        size = min(size, goal.size(path.unknowns()))
        if last and level <= 10 * _LAST * size:
            return path.unknowns(), bool(expected < 0.1 * level)
        level = max(level * _SHRINK, _LAST * size)


def from_scratch(goal):
    start = goal.origin()
    if goal.loss == "additive_poisson":  # its means must be positive
        start[goal.unpenalised] = goal.share @ goal.y
    return follow(goal, start)
