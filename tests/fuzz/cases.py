"""A case: data, its storage, an estimator and a way to fit it, all from one seed."""

import tempfile
import warnings
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

import jaxlin as jl
from tests.fuzz import composed, models
from tests.fuzz.basis import dense
from tests.fuzz.features import KINDS, SIZES, SPARSE_KINDS, features, pick, shape
from tests.fuzz.targets import target

_STORAGES = {
    "C": 8, "Fortran": 2, "integer": 1, "float32": 1, "CSR": 3, "CSC": 1.5, "frame": 1.5,
    "memmap": 1, "JAX": 0.1,
}  # fmt: skip


@dataclass
class Case:
    """`X` is as the estimator gets it, and `values` holds the same numbers in float64."""

    seed: int
    size: str
    kind: str
    storage: str
    X: object
    values: object
    y: np.ndarray
    estimator: object
    fit_args: dict
    grid: dict | None
    chunks: list | None

    def fit(self):
        """The fitted models: several for a sweep, and else one."""
        model, args = clone(self.estimator), self.fit_args
        if self.grid:
            return list(jl.sweep(model, self.X, self.y, **args, **self.grid))
        if self.chunks:
            for rows in self.chunks:
                X = self.X.iloc[rows] if self.storage == "frame" else self.X[rows]
                with warnings.catch_warnings():
                    if rows != self.chunks[-1]:
                        warnings.simplefilter("ignore")
                    model.partial_fit(X, self.y[rows], **self.arguments_for(rows))
            return [model]
        if getattr(model, "warm_start", False):
            self._fit_other_targets(model)
        return [model.fit(self.X, self.y, **args)]

    def _fit_other_targets(self, model):
        """Leave a start that is near the answer for even seeds, and far for odd ones."""
        y = self.y[::-1] if self.seed % 2 else np.r_[self.y[1::-1], self.y[2:]]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.fit(self.X, y)

    def arguments_for(self, rows):
        return {name: value[rows] for name, value in self.fit_args.items()}

    def __str__(self):
        model = getattr(self.estimator, "estimator", self.estimator)
        defaults = type(model)().get_params()
        shown = [
            f"{name}={_brief(value)}"
            for name, value in model.get_params().items()
            if _brief(value) != _brief(defaults[name])
        ]
        name = f"{type(model).__name__}({', '.join(shown)})"
        extras = [*self.fit_args, *([f"sweep {self.grid}"] if self.grid else [])]
        n, p = self.values.shape
        name = f"Incremental({name})" if self.chunks else name
        return " | ".join(
            [name, self.kind, " ".join([f"{n}x{p}", self.storage, *extras])]
        )


def _brief(value):
    if isinstance(value, jl.penalties.Penalty):
        return f"{type(value).__name__}({_brief(list(vars(value).values())[-1])})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_brief, value))})"
    folds = isinstance(value, list) and isinstance(value[0], tuple)
    if folds or isinstance(value, np.ndarray):
        return "…"
    return f"{value:g}" if isinstance(value, float) else repr(value)


def single(values):
    return values.astype(np.float32).astype(float)


def _stored(values, storage):
    if storage in ("CSR", "CSC"):
        return (sparse.csr_array if storage == "CSR" else sparse.csc_matrix)(
            values, copy=True
        )
    values = np.array(dense(values), order="F" if storage == "Fortran" else "C")
    if storage == "memmap":
        with tempfile.TemporaryFile() as file:
            values.tofile(file)
            file.flush()
            return np.memmap(file, float, "r", shape=values.shape)
    if storage == "frame":
        return pd.DataFrame(values).add_prefix("x")
    if storage == "JAX":
        return jnp.asarray(values, "float32")
    return values.astype(
        {"integer": np.int64, "float32": np.float32}.get(storage, float), copy=False
    )


def draw_weights(rng, y, family):
    n = len(y)
    weight = pick(
        rng,
        [
            rng.integers(1, 5, n) * 1.0,
            10 ** rng.uniform(-3, 3, n),
            rng.uniform(0.1, 2, n),
        ],
    )
    dropped = rng.random(n) < pick(rng, [0, 0.1, 0.4])
    marks = y[:, 1] if family == "times" else y
    groups = (
        np.zeros(n)
        if family in ("real", "amounts")
        else marks
        if family == "labels"
        else marks > 0
    )
    for group in np.unique(
        groups
    ):  # so that every class keeps some weight in every fold
        dropped[np.flatnonzero(groups == group)[:3]] = False
    return weight * ~dropped * pick(rng, {1: 4, 1e-4: 1, 1e4: 1})


def draw_offset(rng, y, family, count):
    if family == "real":
        return rng.normal(size=y.shape) * np.median(abs(y - np.median(y)))
    if family == "labels":
        return rng.normal(size=(len(y), count) if count > 2 else len(y))
    return np.log(rng.uniform(0.01, 1, len(y))) * pick(rng, {1: 5, 4: 1}) + pick(
        rng, [0, 5]
    )


def _folds(y, family):
    """Three folds that deal out each class's rows in turn."""
    order = np.argsort(y if family == "labels" else np.zeros(len(y)), kind="stable")
    fold = np.argsort(order) % 3
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]


def size_of(seed):
    return pick(np.random.default_rng([seed, 0]), SIZES)


def draw(seed, plain=False):
    """The case of this seed. A second stream, which `plain` shuts off, may change it."""
    rng, size = np.random.default_rng([seed, 1]), size_of(seed)
    more = np.random.default_rng([seed, 6])
    source = models if plain or more.random() > 0.3 else composed
    name, params, family, count = source.choose(rng)
    kind = pick(rng, KINDS)
    n, p = shape(rng, size, kind)
    if name == "LogisticRegression" and size == "large":
        p = p if count == 2 else p // 2  # a softmax has unknowns for every class
    n, p = np.minimum((n, p), composed.largest(name, family, count, size)).tolist()
    values, hidden = features(rng, kind, max(n, 7 * count), p)
    n, p = values.shape
    storage = pick(rng, _STORAGES)
    if kind in SPARSE_KINDS and (rng.random() < 0.4 or n * p > 1.2e6):
        storage = pick(rng, ["CSR", "CSR", "CSC"])
    if storage == "integer":
        values = dense(values).round()
        storage = storage if abs(values).max() < 2**53 else "C"
    y, twist = target(rng, family, values, hidden, count)
    estimator = models.build(rng, name, params, count, y, p)
    if not plain and more.random() < 0.12 and "standardize" in estimator.get_params():
        estimator.standardize = True
    fit_args = {}
    if rng.random() < 0.25:
        fit_args["sample_weight"] = draw_weights(rng, y, family)
    if (
        rng.random() < (0.35 if family.endswith("counts") else 0.08)
        and "link" not in params
    ):
        fit_args["offset"] = draw_offset(rng, y, family, count)
    if estimator.dtype == "float32" and abs(values).max() > 1e15:
        estimator.dtype = "float64"  # the squares would overflow
    if estimator.dtype == "float32" or storage in ("float32", "JAX"):
        values = single(values)
    if estimator.dtype == "float32":
        y = y if family == "labels" else single(y)
        fit_args = {key: single(value) for key, value in fit_args.items()}
    if getattr(estimator, "cv", None):
        estimator.cv = _folds(y, family)
    chunks = None
    if name == "Incremental":
        edges = [0, *sorted(rng.choice(np.arange(4, n), 2, replace=False)), n]
        chunks = [slice(*pair) for pair in zip(edges, edges[1:], strict=False)]
    grid = models.grid(rng, estimator)
    kind = f"{kind}, {twist}" + (
        f", {count} classes"
        if family == "labels"
        else f", {count} targets" * (count > 1)
    )
    X = _stored(values, storage)
    return Case(
        seed, size, kind, storage, X, values, y, estimator, fit_args, grid, chunks
    )
