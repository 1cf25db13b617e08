"""Seeded data sets, cached on disk so that every process sees the same bytes."""

import getpass
import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

CACHE = Path(tempfile.gettempdir()) / f"jaxlin-benchmarks-{getpass.getuser()}"
GENERATOR = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]


@dataclass(frozen=True)
class Data:
    """A recipe. `source` is dense, sparse, one-hot, or a data set of scikit-learn's."""

    rows: int
    columns: int
    target: str = "real"
    outputs: int = 1
    source: str = "dense"
    correlation: float = 0.6

    @property
    def generated(self) -> bool:
        return self.source in FEATURES

    def cache(self) -> Path:
        """Generate the data unless it is on disk, and return its directory."""
        key = hashlib.sha256(f"{GENERATOR}{self}".encode()).hexdigest()[:16]
        folder = CACHE / key
        if not folder.exists():
            CACHE.mkdir(mode=0o700, exist_ok=True)
            X, y = _generate(self) if self.generated else _bundled(self.source)
            partial = Path(tempfile.mkdtemp(dir=CACHE))
            try:
                np.save(partial / "y.npy", y)
                if sparse.issparse(X):
                    sparse.save_npz(partial / "X.npz", X, compressed=False)
                else:
                    np.save(partial / "X.npy", np.ascontiguousarray(X))
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return folder


def load(folder: Path) -> tuple[Any, np.ndarray]:
    y = np.load(folder / "y.npy")
    if (folder / "X.npz").exists():
        return sparse.load_npz(folder / "X.npz"), y
    return np.load(folder / "X.npy"), y


def _generate(data: Data) -> tuple[Any, np.ndarray]:
    rng = np.random.default_rng(0)
    X = FEATURES[data.source](data, rng)
    # An effect on a rare word would be invisible, so effects go on common ones.
    eligible = min(data.columns, 1000) if data.source == "sparse" else X.shape[1]
    support = rng.choice(eligible, min(50, eligible), replace=False)
    coef = np.zeros((X.shape[1], data.outputs))
    coef[support] = rng.standard_normal((len(support), data.outputs))
    z = X @ coef
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    return X, target(data.target, z[:, 0] if data.outputs == 1 else z, rng)


def _dense(data: Data, rng: np.random.Generator) -> np.ndarray:
    X = rng.standard_normal((data.rows, data.columns))
    rho = data.correlation
    for start in range(0, data.rows, 2048):  # Row blocks keep the columns in cache.
        block = X[start : start + 2048]
        for j in range(1, data.columns):
            block[:, j] = rho * block[:, j - 1] + np.sqrt(1 - rho**2) * block[:, j]
    X += rng.uniform(-1, 1, data.columns)
    return X


def _sparse(data: Data, rng: np.random.Generator) -> sparse.csr_matrix:
    from sklearn.feature_extraction.text import TfidfTransformer

    draws = 52  # Repeated words leave about 45 entries in a row.
    zipf = 1 / np.arange(1, data.columns + 1)
    words = rng.choice(data.columns, data.rows * draws, p=zipf / zipf.sum())
    rows = np.repeat(np.arange(data.rows), draws)
    shape = (data.rows, data.columns)
    counts = sparse.csr_matrix((np.ones(len(words)), (rows, words)), shape=shape)
    return sparse.csr_matrix(TfidfTransformer().fit_transform(counts))


def _one_hot(data: Data, rng: np.random.Generator) -> sparse.csr_matrix:
    levels = np.maximum(data.columns * np.array([7, 2, 1]) // 10, 2)
    blocks = [
        sparse.eye(count, format="csr")[rng.integers(count, size=data.rows)]
        for count in levels
    ]
    return sparse.hstack(blocks, format="csr")


FEATURES = {"dense": _dense, "sparse": _sparse, "one-hot": _one_hot}


def target(kind: str, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    match kind:
        case "real":
            return 1 + z + 0.5 * rng.standard_normal(z.shape)
        case "outliers":
            return 1 + z + 0.5 * rng.standard_t(3, z.shape)
        case "binary":
            return (2 * z + rng.logistic(size=z.shape) > 0).astype(int)
        case "classes":
            return np.argmax(2 * z + rng.gumbel(size=z.shape), axis=1)
        case "counts":
            return rng.poisson(np.exp(0.5 * z)).astype(float)
        case "positive":
            return rng.gamma(2, np.exp(0.5 * z) / 2)
        case "claims":
            return rng.gamma(2 * rng.poisson(np.exp(0.5 * z)), 0.5)
    raise ValueError(f"unknown target {kind!r}")


def _bundled(name: str) -> tuple[np.ndarray, np.ndarray]:
    from sklearn import datasets, preprocessing

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    if name == "breast_cancer":
        X = preprocessing.scale(X)
    if name == "digits":
        X = preprocessing.PolynomialFeatures(include_bias=False).fit_transform(X / 16)
    return X, y
