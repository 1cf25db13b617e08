"""Targets that depend on X, with the twists that real ones have."""

import numpy as np

from tests.fuzz.basis import dense
from tests.fuzz.features import PLACEHOLDERS, pick

_TWISTS = {
    "real": {
        "noisy": 6, "heavy tails": 1, "exact": 1, "mostly exact": 0.5, "ties": 1,
        "placeholder": 1,
    },
    "labels": {"noisy": 6, "separable": 1, "pure group": 1.5, "rare class": 1},
    "counts": {"noisy": 6, "empty group": 2, "exact": 0.5, "placeholder": 0.5},
    "spread counts": {"noisy": 6, "narrow": 2, "empty group": 2, "placeholder": 0.5},
    "times": {
        "noisy": 4, "ties": 4, "few events": 1, "censored group": 1.5, "early group": 1,
        "ordered": 0.5,
    },
    "amounts": {"noisy": 6, "heavy tails": 1, "exact": 0.5, "placeholder": 0.5},
}  # fmt: skip


def _signal(rng, X, hidden, clipped):
    chosen = rng.permutation(X.shape[1])[: pick(rng, [3, 10, 200])]
    columns = np.hstack([dense(X[:, chosen]), hidden])
    columns = columns - np.median(columns, axis=0)
    spread = np.quantile(abs(columns), 0.8, axis=0)
    spread = np.where(spread > 0, spread, abs(columns).max(axis=0) + 1e-300)
    columns = np.clip(columns / spread, -6, 6) if clipped else columns / spread
    effect = rng.normal(size=columns.shape[1])
    effect[len(chosen) :] = np.sqrt(len(chosen))
    signal = columns @ effect
    return signal / (signal.std() or 1)


def _group(rng, X):
    """The rows that a rarely non-zero column marks, if there is one."""
    filled = np.asarray((X != 0).sum(axis=0))
    rare = np.flatnonzero((filled > 0) & (filled < X.shape[0] / 3))
    return dense(X[:, rng.permutation(rare)[:2]]).any(axis=1)


def _labels(rng, twist, X, hidden, count):
    exact = twist == "separable"
    noisy = 2 * _signal(rng, X, hidden, not exact)
    noisy += (not exact) * pick(rng, [0.3, 1, 2]) * rng.logistic(size=len(noisy))
    cuts = np.sort(rng.uniform(0.15, 0.85, count - 1))
    cuts[-1] = 0.97 if twist == "rare class" else cuts[-1]
    y = np.digitize(noisy, np.quantile(noisy, cuts))
    if twist == "pure group":
        y[_group(rng, X)] = 0
    for label in range(count):  # every fold needs every class
        if np.count_nonzero(y == label) < 3:
            y[rng.choice(np.flatnonzero(y == np.bincount(y).argmax()), 3, False)] = (
                label
            )
    return y


def _real(rng, twist, signal):
    noise = pick(rng, [1e-3, 0.3, 1, 1]) * rng.normal(size=len(signal))
    if twist == "heavy tails":
        noise = rng.standard_cauchy(len(signal))
    if twist.endswith("exact"):
        noise *= (twist != "exact") * (rng.random(len(signal)) < 0.2)
    y = 2 * signal + noise + pick(rng, [0, 10, 10, 1000])
    return (y.round() if twist == "ties" else y) * pick(rng, {1: 6, 1e-4: 1, 1e5: 1})


def _positive(rng, twist, family, X, signal):
    mean = pick(rng, [0.3, 2, 50]) * np.exp(
        np.clip(signal * rng.uniform(0.2, 1), -8, 8)
    )
    if twist == "exact":
        return mean
    if family == "amounts":
        spread = 2.0 if twist == "heavy tails" else 0.5
        return mean * rng.lognormal(0, spread, len(mean)) * pick(rng, [1, 1e4])
    if family == "spread counts" and twist != "narrow":
        shape = pick(rng, [0.1, 1, 30])
        mean = mean * rng.gamma(shape, 1 / shape, len(mean))
    y = rng.poisson(mean) * 1.0
    if twist == "empty group":
        y[_group(rng, X)] = 0
    if np.count_nonzero(y) < 3:
        y[:3] = 1
    return y


def _times(rng, twist, X, signal):
    noise = 1 if twist == "ordered" else rng.exponential(size=len(signal))
    time = noise * np.exp(-np.clip(signal * pick(rng, [0.3, 1, 3]), -40, 40))
    event = rng.random(len(time)) < (
        0.1 if twist == "few events" else pick(rng, [0.6, 1])
    )
    if twist == "ties":
        time = (
            np.digitize(
                time, np.quantile(time, np.sort(rng.random(pick(rng, [1, 4, 30]))))
            )
            * 1.0
        )
    if twist == "censored group":
        event[_group(rng, X)] = False
    if twist == "early group":
        time += time.max() * ~_group(rng, X)
    event[:3] |= event.sum() < 3
    return np.column_stack([time, event])


def target(rng, family, X, hidden, count):
    """y and the name of its twist. `count` is the number of classes or targets."""
    twist = pick(rng, _TWISTS[family])
    if family == "labels":
        return _labels(rng, twist, X, hidden, count), twist
    signals = [
        _signal(rng, X, hidden, "exact" not in twist and twist != "ordered")
        for _ in range(count)
    ]
    if family == "times":
        return _times(rng, twist, X, signals[0]), twist
    if family == "real":
        y = np.column_stack([_real(rng, twist, signal) for signal in signals])
        y = y[:, 0] if count == 1 else y
    else:
        y = _positive(rng, twist, family, X, signals[0])
    if twist == "placeholder":
        y[rng.integers(0, len(y), min(2, len(y) // 20) or 1)] = abs(
            pick(rng, PLACEHOLDERS)
        )
    return y, twist
