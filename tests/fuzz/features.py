"""Shapes on both sides of the engine's thresholds, and awkward kinds of X."""

import itertools

import numpy as np
from scipy import sparse

PLACEHOLDERS = 999_999_999, 999_999_999, 99_999, -9_999, 999_999_999_999
SIZES = {"small": 0.89, "medium": 0.05, "tall": 0.03, "large": 0.03}
SPARSE_KINDS = "factors", "text", "sparse times"


def pick(rng, options):
    """One of a sequence, or of a dict's keys with its values as the odds."""
    odds = (
        np.array(list(options.values()), float) if isinstance(options, dict) else None
    )
    chosen = rng.choice(len(options), p=None if odds is None else odds / odds.sum())
    return list(options)[chosen]


def _around(rng, threshold):
    return int(threshold * pick(rng, [0.9, 0.97, 1.03, 1.15])) + int(
        rng.integers(-2, 3)
    )


def shape(rng, size, kind):
    if size == "small":
        p = int(np.exp(rng.uniform(0, np.log(60))))
        rows = p * pick(rng, {0.3: 1, 0.7: 1, 1: 1, 2: 2, 6: 4, 25: 4})
        return int(np.clip(rows, rng.integers(14, 90 if rows > p else 20), 600)), p
    if size == "tall":
        p = int(rng.integers(4, 50))
        entries = pick(rng, {2**15: 5, 2**16: 2, 2**18: 2, 2**19: 1, 900_000: 0.5})
        return min(_around(rng, entries) // p, 40_000), p
    if size == "medium":
        p = _around(rng, pick(rng, {128: 2, 200: 4, 250: 2, 300: 1, 400: 2}))
        return int(p * pick(rng, {0.15: 3, 0.45: 2, 0.6: 1, 1.1: 2, 2.2: 2, 5: 1})), p
    p = _around(rng, pick(rng, {600: 2, 1000: 3, 1500: 2, 2000: 2, 2200: 0.5}))
    if kind in SPARSE_KINDS:
        return int(p * pick(rng, [0.4, 0.8, 2, 4.2])), p
    return int(pick(rng, [1e5, 3e5, 1e6]) // p), p


def _plain(rng, n, p):
    return rng.normal(size=(n, p))


def _correlated(rng, n, p):
    X, rho = _plain(rng, n, p), 1 - 10 ** rng.uniform(-6, -0.5)
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X + pick(rng, [0, 1, 50])


def _mixed_units(rng, n, p):
    shifts = rng.choice([0, 2, 100, 1e4], p, p=[0.4, 0.4, 0.15, 0.05])
    return (_plain(rng, n, p) + shifts) * 10 ** rng.uniform(-5, 7, p)


def _raw_columns(rng, n, count):
    makers = (
        lambda: np.exp(rng.normal(15, 1, n)).round(),
        lambda: 2000.0 + rng.integers(0, 25, n),
        lambda: 1.7e9 + rng.uniform(0, 3e7, n).round(),
        lambda: rng.integers(18, 90, n) * 1.0,
        lambda: rng.normal(size=n),
    )
    return np.array([pick(rng, makers)() for _ in range(count)]).reshape(count, n).T


def _factors(rng, n, p):
    raw = int(rng.integers(0, min(p, 4)))
    shares = rng.dirichlet(np.full(rng.integers(1, 4), 0.7))
    blocks = [sparse.csr_array(_raw_columns(rng, n, raw))]
    codes = None
    for levels in np.maximum(2, (shares * (p - raw)).round().astype(int)):
        odds = np.arange(1.0, levels + 1) ** -pick(rng, [0, 1, 1.5])
        if codes is not None and rng.random() < 0.25:
            codes = codes % levels  # nested in the factor before
        else:
            codes = rng.choice(levels, n, p=odds / odds.sum())
        block = sparse.csr_array((np.ones(n), (np.arange(n), codes)), (n, levels))
        blocks.append(block[:, int(rng.random() < 0.25) :])
    return sparse.hstack([blocks[i] for i in rng.permutation(len(blocks))], "csr")


def _polynomial(rng, n, p):
    makers = (
        lambda: pick(rng, [0, 1990, 2000]) + rng.integers(0, 25, n),
        lambda: rng.integers(1, 4, n),
        lambda: rng.integers(0, 2, n),
        lambda: rng.uniform(100, 900, n),
        lambda: rng.uniform(-1, 1, n),
    )
    count = int(rng.integers(1, 4) if p < 30 else np.ceil(p ** (1 / 3)) + 2)
    base = np.column_stack([pick(rng, makers)() for _ in range(count)]).astype(float)
    terms = itertools.chain.from_iterable(
        itertools.combinations_with_replacement(range(count), degree)
        for degree in range(1, 7)
    )
    return np.column_stack(
        [base[:, t].prod(axis=1) for t in itertools.islice(terms, p)]
    )


def _spans(rng, n, pairs):
    """Starts and ends, and the lengths that they hide."""
    start = pick(rng, [0, 1.7e9]) + rng.uniform(0, 10 ** rng.uniform(4, 8), (n, pairs))
    length = rng.exponential(pick(rng, [5, 60, 3600]), (n, pairs)).round()
    return np.hstack([start.round(), start.round() + length]), length


def _amounts(rng, n, p):
    X = np.exp(rng.normal(10, 1.5, (n, 1)) + pick(rng, [0.3, 1]) * _plain(rng, n, p))
    return (X * (rng.random((n, p)) < rng.uniform(0.05, 1.5, p))).round(2)


def _text(rng, n, p):
    words = int(np.clip(p * 0.02, 3, 30))
    odds = 1 / np.arange(3.0, p + 3)
    places = (
        np.repeat(np.arange(n), words),
        rng.choice(p, n * words, p=odds / odds.sum()),
    )
    counts = sparse.csr_array((np.ones(n * words), places), (n, p))
    if rng.random() < 0.5:
        return counts
    return sparse.diags_array(1 / np.sqrt((counts**2).sum(axis=1))) @ counts


def _placeholders(rng, n, p):
    X = (_plain(rng, n, p) * 10 ** rng.uniform(0, 2, p) + 20).round(1)
    rows = rng.choice(n, rng.integers(1, 4), replace=False)
    X[np.ix_(rows, rng.integers(0, p, rng.integers(1, 3)))] = pick(rng, PLACEHOLDERS)
    return X


def _duplicates(rng, n, p):
    X = rng.integers(-9, 10, (n, p)) * 2.0 ** rng.integers(-2, 3, p)
    for j in rng.permutation(np.arange(1, p))[: 1 + p // 4]:
        a, b = X[:, rng.integers(0, p, 2)].T
        X[:, j] = pick(rng, [a, -2 * a, a + b, a + 3, 0, 0.1, 7])
    if rng.random() < 0.3:
        X[n // 2 :] = X[: n - n // 2]
    return X


_MAKERS = {
    "plain": _plain,
    "correlated": _correlated,
    "mixed units": _mixed_units,
    "factors": _factors,
    "polynomial": _polynomial,
    "amounts": _amounts,
    "placeholders": _placeholders,
    "duplicates": _duplicates,
    "text": _text,
}
KINDS = dict.fromkeys([*_MAKERS, "times", "sparse times"], 1) | {"factors": 2.5}


def features(rng, kind, n, p):
    """X, and columns that it spans but does not show, for y to depend on."""
    if kind in _MAKERS:
        return _MAKERS[kind](rng, n, p), np.zeros((n, 0))
    spans, lengths = _spans(rng, n, pick(rng, {1: 4, 2: 1, max(p // 8, 1): 0.5}))
    rest = max(p - spans.shape[1], 1)
    if kind == "times":
        X = np.hstack(
            [pick(rng, [_plain, _amounts, _mixed_units])(rng, n, rest), spans]
        )
    else:
        others = _factors(rng, n, rest)
        if rng.random() < 0.5:
            others = _text(rng, n, rest)
            others.data = (3e8 * rng.exponential(size=others.nnz)).round()
        X = sparse.hstack([others, sparse.csr_array(spans)], "csr")
    return X[:, rng.permutation(X.shape[1])], lengths
