"""Cox's loss from its definition, with a row of a matrix for each term's risk set."""

import numpy as np


def risk_sets(goal):
    """Each row's weight in each term, each term's weight, and which rows die in it."""
    (time, event), share = goal.y.T, goal.share
    deaths = np.flatnonzero(event)
    dying = (time == time[deaths, None]) & (event > 0)
    gone = (dying & (np.arange(len(time)) < deaths[:, None])).sum(axis=1)
    gone = gone / dying.sum(axis=1) * (goal.setting == "efron")
    at_risk = share * ((time >= time[deaths, None]) - gone[:, None] * dying)
    return at_risk, dying @ share / dying.sum(axis=1), dying


def _log_chances(at_risk, z):
    z = np.where(at_risk > 0, z, -np.inf)
    z = z - z.max(axis=1, keepdims=True)
    return z - np.log((at_risk * np.exp(z)).sum(axis=1, keepdims=True))


def row_losses(goal, z):
    """Less their least value. Each term is charged to one of its events."""
    at_risk, _, dying = goal.risk_sets
    log = np.where(dying, _log_chances(at_risk, z), 0)
    terms = -(log @ goal.share) / dying.sum(axis=1)
    terms -= goal.risk_sets[1] * np.log((at_risk * dying).sum(axis=1))
    losses = np.zeros_like(z)
    losses[goal.y[:, 1] > 0] = terms
    return losses / goal.share


def _chances(goal, z):
    at_risk, weight, _ = goal.risk_sets
    return at_risk * np.exp(_log_chances(at_risk, z)), weight


def slopes(goal, z):
    chances, weight = _chances(goal, z)
    return weight @ chances / goal.share - goal.y[:, 1]


def root(goal, z):
    """A root of the Hessian in z, in which the common level is held too."""
    chances, weight = _chances(goal, z)
    links = (chances.T * weight) @ chances
    np.fill_diagonal(links, 0)
    degree = links.sum(axis=0)
    hessian = np.diag(degree * (1 + 1e-12) + 1e-200) - links
    return np.vstack(
        [np.linalg.cholesky(hessian).T, degree / (degree.sum() + 1e-200) ** 0.5]
    )


def margins(goal, design):
    """Each row's lead over those that outlive it, down to the next time of an event."""
    time, event = goal.y.T
    times = np.unique(time[event > 0])
    following = np.append(times, np.inf)[np.searchsorted(times, time, "right")]
    held = (time >= time[:, None]) & (time <= following[:, None])
    # Among tied events, a cycle of leads says as much as all their pairs.
    first, second = np.nonzero(held & (event[:, None] > 0))
    heads = np.flatnonzero(event)[np.unique(time[event > 0], return_index=True)[1]]
    kept = (first != second) & (np.isin(first, heads) | np.isin(second, heads))
    return design[first[kept]] - design[second[kept]]
