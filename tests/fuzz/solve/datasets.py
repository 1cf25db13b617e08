"""The data sets that a program runs on, exact in float32 and held in float64."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tests.fuzz.basis import dense
from tests.fuzz.cases import draw_offset, draw_weights, single
from tests.fuzz.features import KINDS, SPARSE_KINDS, features, pick
from tests.fuzz.models import draw_strength
from tests.fuzz.targets import target

_KINDS = KINDS | {"factors": 1.5, "plain": 2, "ReLU": 2.5}
_LARGEST = 1e15  # so that float32 can hold the squares


class DataSet(NamedTuple):
    """`members` has the arguments of each fit. What is differentiated is the sum of
    `probe` times the coefficients, and below them the intercept, of member `probed`.
    """

    number: int
    description: str
    members: list
    probed: int
    probe: np.ndarray


def _activations(rng, n, p):
    """The last layer of a network: low rank before its ReLU, with a few spiking units."""
    rank = pick(rng, [4, 16, 64])
    X = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p)) / np.sqrt(rank)
    X = np.maximum(X + rng.normal(size=p), 0)
    for j in rng.permutation(p)[: rng.integers(1, 4)]:
        rows = rng.random(n) < pick(rng, [0.02, 0.1, 1])
        X[rows, j] += 10 ** rng.uniform(2, 4) * rng.uniform(0.9, 1.1, rows.sum())
    return X


def _features(rng, kind, n, p):
    if kind == "ReLU":
        return _activations(rng, n, p), np.zeros((n, 0))
    X, hidden = features(rng, kind, n, p)
    X = dense(X)[:, :p]
    X = np.hstack([X, rng.normal(size=(n, p - X.shape[1]))])
    return X / np.maximum(abs(X).max(axis=0) / _LARGEST, 1), hidden


def _matrix(rng, program):
    """X, the columns that it hides, and the name of its kind."""
    if not program.sparse:
        few_shot = program.size == "few-shot" and rng.random() < 0.7
        kind = "ReLU" if few_shot else pick(rng, _KINDS)
        X, hidden = _features(rng, kind, *program.shape)
        return single(X), hidden, kind
    # The pattern of a sparse matrix decides what is compiled, so only its values vary.
    fixed = np.random.default_rng([program.seed, 3])
    kind = pick(fixed, [*SPARSE_KINDS, "text", "amounts", "ReLU"])
    X, hidden = _features(fixed, kind, *program.shape)
    change, scale = pick(
        rng,
        [
            *[("", 1)] * 2,
            (" in mixed units", 10 ** rng.uniform(-4, 3, X.shape[1])),
            (" with random values", rng.normal(size=X.shape)),
        ],
    )
    return sparse.csr_array(single(X * scale)), hidden, kind + change


def _member(rng, program, X, hidden):
    family, outputs = program.family, program.outputs
    if program.loss == "Multinomial":
        y, twist = target(rng, family, X, hidden, outputs)
        offset, first = draw_offset(rng, y, family, outputs), y
    else:
        count = 2 if family == "labels" else 1
        each = [target(rng, family, X, hidden, count) for _ in range(outputs)]
        ys, twist = [y for y, _ in each], "/".join(twist for _, twist in each)
        offsets, first = [draw_offset(rng, y, family, count) for y in ys], ys[0]
        y, offset = (np.column_stack(a) if outputs > 1 else a[0] for a in (ys, offsets))
    optional = {
        "sample_weight": (program.weighted, draw_weights(rng, first, family)),
        "offset": (program.offset, offset),
        "alpha": (program.penalty, np.array(draw_strength(rng))),
        "factor": (program.per_feature, rng.choice([0, 1, 1, 1, 0.01, 30], X.shape[1])),
    }
    present = {name: single(value) for name, (on, value) in optional.items() if on}
    return {"X": X, "y": single(y), **present}, twist


def spreads(values):
    """Each column's typical distance from its median, whatever its outliers."""
    columns = dense(values).reshape(values.shape[0], -1)
    away = abs(columns - np.median(columns, axis=0)).T
    return np.array([np.median(a[a > 0]) if a.any() else 0.0 for a in away])


def _probe(rng, program, X):
    """Every coefficient counts by its effect on a typical prediction."""
    sizes, middle = spreads(X), np.median(dense(X), axis=0)
    sizes = np.where(sizes > 0, sizes, abs(middle))
    distance = np.linalg.norm(middle / np.where(sizes > 0, sizes, 1))
    sizes = np.append(sizes, [1 / (1 + distance)] * program.fit_intercept)
    probe = rng.normal(size=(len(sizes), program.outputs))
    if program.loss == "Cox":  # its intercept is arbitrary
        probe[-1] = 0
    if program.loss == "Multinomial":  # a shift of all classes is arbitrary
        contrast = np.r_[1, -1, np.zeros(program.outputs - 2)]
        probe = probe[:, :1] * rng.permuted(np.tile(contrast, (len(sizes), 1)), axis=1)
    return single(sizes[:, None] * probe)


def draw(program, number):
    """The program's data set of this number."""
    rng = np.random.default_rng([program.seed, 4, number])
    X, hidden, kind = _matrix(rng, program)
    first, twist = _member(rng, program, X, hidden)
    members, names = [first], [f"{kind}, {twist}"]
    for step in rng.permutation([10, 0.125]) if program.batch else ():
        if "X" in program.batch:
            X, hidden, kind = _matrix(rng, program)
        other, twist = _member(rng, program, X, hidden)
        if "alpha" in program.batch:
            other["alpha"] = single(np.array(step * first["alpha"]))
        members.append(first | {name: other[name] for name in program.batch})
        names += [f"{kind}, {twist}"] * ("y" in program.batch)
    alphas = dict.fromkeys(f"alpha={m['alpha']:.2g}" for m in members if "alpha" in m)
    probed = int(rng.integers(len(members)))
    probe = _probe(rng, program, members[probed]["X"])
    return DataSet(number, "; ".join([*names, *alphas]), members, probed, probe)
