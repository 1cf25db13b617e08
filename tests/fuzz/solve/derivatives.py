"""A float32 gradient, against central differences of tight float64 fits."""

import numpy as np

from tests.fuzz.basis import dense
from tests.fuzz.checks import Verdict
from tests.fuzz.losses import OF_RESIDUAL
from tests.fuzz.solve.central_path import follow, from_scratch
from tests.fuzz.solve.datasets import spreads
from tests.fuzz.solve.estimators import estimate
from tests.fuzz.solve.fits import EPS32, STRICTLY_CONVEX
from tests.fuzz.solve.goals import goals_of, split

TOLERANCE = 1e-3
_STEPS = 1e-4, 1e-5, 1e-6
_FLOOR = 1e-3  # of the probed terms: a derivative that counts as vanishing
_TILT = 1e-9  # of the objective
_FOLLOWED = 450  # unknowns, up to which the central path is affordable


class _NoReference(Exception):
    """Says why the check is skipped."""


def _direction(rng, program, name, value):
    """Of the size of the value's own variation. Zeros on an edge of its domain stay."""
    noise = rng.normal(size=value.shape)
    if name == "X" or (name == "y" and program.family == "real"):
        return noise * spreads(value)
    return noise * (spreads(value) if name == "offset" else value)


def _tight(goal, near=None):
    """`near` is the optimum of a goal that is almost the same."""
    found = estimate(goal, tol=1e-10)
    if found is None and goal.origin().size <= _FOLLOWED:
        found = from_scratch(goal) if near is None else follow(goal, near, 1e-4)
    if found is None or not found[1]:
        raise _NoReference("no tight reference")
    return found[0]


def _plainly_unique(goal, same_answer):
    """By curvature, or by the rule of least norm if both fits read that rule alike."""
    free = (goal.l2 == 0)[:, 0]
    if (
        not same_answer
    ):  # a ridge that the objective's digits cannot show decides nothing
        free |= goal.l2[:, 0] < 1e-13 * dense(goal.design).var(axis=0)
    if not free.any():
        return True
    if goal.loss not in STRICTLY_CONVEX:
        return False
    unbounded = np.isinf([goal.lower, goal.upper]).all()
    if same_answer and unbounded and goal.unpenalised.all():
        return True
    columns = dense(goal.design[:, np.flatnonzero(free)])
    columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
    return np.linalg.matrix_rank(columns, rtol=1e-10) == free.sum()


def _require_unique(goal, theta, answer, probe, size):
    """Among several optima, the faintest tilt along the probe moves the answer far."""
    if _plainly_unique(goal, np.linalg.norm(probe * (answer - theta)) < 1e-3 * size):
        return
    if theta.size > (2000 if goal.l1.any() else _FOLLOWED):
        raise _NoReference("too large to test for uniqueness")
    tilt = _TILT * goal.size(theta) / size * probe
    for sign in 1, -1:
        moved = follow(goal, theta, 1e-4, sign * tilt)[0] - theta
        if not abs(np.vdot(probe, moved)) < 1e-4 * size:
            raise _NoReference("not unique")


class Differences:
    """The float64 fits around the probed member of a data set."""

    def __init__(self, program, data, answer):
        self.program, self.member = program, data.members[data.probed]
        goals = goals_of(program, self.member)
        self.thetas = [_tight(goal) for goal in goals]
        probes = split(data.probe, goals)
        self.probe, self.centre = np.vstack(probes), np.vstack(self.thetas)
        features = np.ones_like(data.probe)
        features[program.shape[1] :] = 0  # an intercept may be huge for no good reason
        terms = self.probe * self.centre * np.vstack(split(features, goals))
        unit = spreads(self.member["y"]).max() if goals[0].loss in OF_RESIDUAL else 1
        self.size = np.linalg.norm(terms) + 1e-2 * (unit or 1)
        for each in zip(goals, self.thetas, split(answer, goals), probes, strict=True):
            _require_unique(*each, self.size)

    def _quotients(self, name, direction, step):
        """A one-sided difference of each term of the probed function."""
        moved = self.member | {name: self.member[name] + step * direction}
        goals = goals_of(self.program, moved)
        theta = np.vstack(list(map(_tight, goals, self.thetas, strict=False)))
        terms = self.probe * (theta - self.centre) / step
        return terms.sum(axis=1) if self.program.loss == "Multinomial" else terms

    def _by_parts(self, name, direction, step):
        """Where many rows share a kink, a median's move is odd but not additive."""
        part = direction * np.random.default_rng(0).random(direction.shape)
        return sum(self._quotients(name, d, step) for d in (part, direction - part))

    def along(self, name, direction):
        """The derivative, and its scale: its terms' size, which cannot cancel by luck."""
        earlier = np.inf
        for step in _STEPS:
            ahead, behind = (self._quotients(name, direction, h) for h in (step, -step))
            central = (ahead + behind) / 2
            scale = (
                max(np.linalg.norm(central), abs(central.sum())) + _FLOOR * self.size
            )
            # At a kink, central differences agree on the mean of two slopes.
            bent = np.linalg.norm(ahead - behind) > TOLERANCE * scale
            change = central - earlier
            change = max(np.linalg.norm(change), abs(change.sum()))
            if not bent and change < 0.1 * TOLERANCE * scale:
                unexplained = central - self._by_parts(name, direction, step)
                if np.linalg.norm(unexplained) < TOLERANCE * scale:
                    return central.sum(), scale
            earlier = central
        raise _NoReference("differences disagree")


def _judge(differences, name, direction, gradient):
    expected, scale = differences.along(name, direction)
    terms = (gradient * direction)[direction != 0]
    if not np.isfinite(terms).all():
        return Verdict("miss", f"derivative by {name} is not finite")
    error = (abs(terms.sum() - expected) - EPS32 * abs(terms).sum()) / scale
    if error > TOLERANCE:
        found = f"{terms.sum():.5g}, not {expected:.5g}"
        return Verdict("miss", f"derivative by {name} is wrong: {found}", float(error))
    return Verdict("ok", f"derivative by {name}", max(float(error), 0.0))


def judge_derivatives(program, data, answer, gradients):
    """A verdict for each variable; beyond small data, the data sets take them in turn."""
    names = program.variables
    if names and program.size != "small":
        names = [names[(program.seed + data.number) % len(names)]]
    try:
        differences = Differences(program, data, answer) if names else None
    except _NoReference as reason:
        yield from (Verdict("skipped", f"derivative by {k}: {reason}") for k in names)
        return
    for name in names:
        rng = np.random.default_rng([program.seed, 5, data.number, *name.encode()])
        direction = _direction(rng, program, name, differences.member[name])
        try:
            yield _judge(differences, name, direction, gradients[name])
        except _NoReference as reason:
            yield Verdict("skipped", f"derivative by {name}: {reason}")
