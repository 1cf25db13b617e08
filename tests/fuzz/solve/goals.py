"""The objective that `solve` documents, as the fuzzer's goals."""

from dataclasses import dataclass, replace

import numpy as np

from tests.fuzz.basis import dense
from tests.fuzz.goal import Goal
from tests.fuzz.reading import design_of
from tests.fuzz.solve.programs import LOSSES


@dataclass
class Grouped(Goal):
    """Adds alpha·Σ‖θ_g‖. `labels` is shaped like θ, and is −1 for an intercept."""

    alpha: float
    labels: np.ndarray

    @property
    def unpenalised(self):
        return self.labels[:, 0] < 0

    def penalties(self, theta):
        theta, groups = theta.astype(np.longdouble), range(self.labels.max() + 1)
        squares = [(theta[self.labels == group] ** 2).sum() for group in groups]
        return self.alpha * np.sqrt(squares)


def _grouped(program, goals, alpha):
    """One goal, whose unknowns are those of each of `goals` in turn."""
    first, count = goals[0], len(goals)
    labels = np.arange(program.shape[1]) // program.group_width
    labels = np.tile(np.append(labels, np.full(int(first.intercept), -1)), count)
    labels = np.repeat(labels[:, None], first.offset.shape[1], 1)
    names = "y", "share", "offset", "l1", "l2", "lower", "upper"
    joined = {k: np.concatenate([getattr(goal, k) for goal in goals]) for k in names}
    joined["share"] /= count
    joined["design"] = np.kron(np.eye(count), dense(first.design))
    joined["intercept"] = first.intercept and count == 1
    return Grouped(**vars(replace(first, **joined)), alpha=alpha / count, labels=labels)


def goals_of(program, member):
    """One goal for each output, or one for all where the loss or penalty couples them."""
    (n, p), intercept = program.shape, program.fit_intercept
    weight = member.get("sample_weight", np.ones(n))
    rows, grouped = np.flatnonzero(weight), program.penalty == "GroupLasso"
    ys = member["y"].reshape(n, -1)[rows]
    offset = member.get("offset", np.zeros((n, program.outputs))).reshape(n, -1)[rows]
    if program.loss == "Perceptron":  # the hinge, for margins that are greater by one
        offset = offset + 2 * ys - 1

    def per_unknown(features, last):
        features = np.broadcast_to(last if features is None else features, p)
        return np.append(features, [last] * intercept)[:, None] * 1.0

    alphas = 0.0 if grouped else member.get("alpha", 0.0) * member.get("factor", 1.0)
    alphas = per_unknown(alphas, program.intercept_penalty * np.mean(alphas))
    design = design_of(member["X"][rows], intercept)
    goals = [
        Goal(
            design,
            y,
            weight[rows] / weight.sum(),
            own_offset,
            LOSSES[program.loss][1],
            {"Poisson": 1, "Gamma": 2}.get(program.loss, program.setting or 0),
            program.l1_ratio * alphas,
            (1 - program.l1_ratio) * alphas,
            per_unknown(program.bounds[0], -np.inf),
            per_unknown(program.bounds[1], np.inf),
            intercept,
        )
        for y, own_offset in zip(ys.T, np.hsplit(offset, ys.shape[1]), strict=True)
    ]
    return [_grouped(program, goals, float(member["alpha"]))] if grouped else goals


def split(theta, goals):
    """An (unknowns, outputs) array, as one for each goal."""
    outputs = goals[0].offset.shape[1]
    if outputs == 1:
        theta = theta.T.reshape(-1, 1)
    return np.split(theta.astype(float), len(goals))
