"""The objective that `solve` documents, as the fuzzer's goals."""

import numpy as np

from tests.fuzz.goal import Goal, side_by_side
from tests.fuzz.reading import design_of
from tests.fuzz.solve.programs import LOSSES


def goals_of(program, member):
    """One goal for each output, or one for all where the loss or penalty couples them."""
    (n, p), intercept = program.shape, program.fit_intercept
    weight = member.get("sample_weight", np.ones(n))
    rows, grouped = np.flatnonzero(weight), program.grouped
    ys = member["y"].reshape(n, -1)[rows]
    targets = [ys] if program.family == "times" else ys.T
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
        for y, own_offset in zip(targets, np.hsplit(offset, len(targets)), strict=True)
    ]
    if not grouped:
        return goals
    labels = np.append(np.arange(p) // program.group_width, [-1] * intercept).astype(
        int
    )
    sizes = np.bincount(labels + 1)[labels + 1, None] ** (
        0.5 * (program.penalty == "Group")
    )
    return [side_by_side(goals, float(member["alpha"]), labels, sizes)]


def split(theta, goals):
    """An (unknowns, outputs) array, as one for each goal."""
    outputs = goals[0].offset.shape[1]
    if outputs == 1:
        theta = theta.T.reshape(-1, 1)
    return np.split(theta.astype(float), len(goals))
