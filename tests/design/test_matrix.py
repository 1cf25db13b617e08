"""The contract of `Matrix`, for every storage, and for one that jaxlin has never seen."""

import ast
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier

import jaxlin as jl
from jaxlin import losses, penalties
from jaxlin.backend import Array
from jaxlin.design import EVERY, Matrix, coded, store
from jaxlin.design.blocks import Blocks
from jaxlin.devices import full_precision, to_host
from tests.slow import slow_but


class Factored(Matrix):
    """left·right, which is never multiplied out for a product."""

    left: Array
    right: Array

    @property
    def shape(self):
        return len(self.left), self.right.shape[1]

    @property
    def dtype(self):
        return self.left.dtype

    def dot(self, w):
        return w @ self.right.T @ self.left.T

    def tdot(self, r):
        return r @ self.left @ self.right

    def rows(self, index):
        return self.replace(left=self.left[index])

    def columns(self, index):
        return self.replace(right=self.right[:, index])

    def toarray(self):
        return self.left @ self.right


def factored(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return Factored(
        1 + rng.normal(size=(n, p + 3)), rng.normal(size=(p + 3, p)) / p**0.5
    )


RNG = np.random.default_rng(0)
A = RNG.normal(size=(40, 6)) * (RNG.random((40, 6)) < 0.6)
A[:, 2] = 0.1
A[:, 3:5] = np.eye(3)[RNG.integers(3, size=40), :2]  # two of three levels
WEIGHT = RNG.integers(0, 4, 40) / 60


def with_codes(X):
    codes = np.where(X[:, 3:5].any(axis=1), X[:, 4], 2)
    return coded([*X.T[:3], codes, X[:, 5]], {3: 3}).columns(
        np.array([0, 1, 2, 3, 4, 6])
    )


STORAGES = {
    "numbers and codes": with_codes,
    "dense": lambda X: store(X, float),
    "blocks": lambda X: Blocks(X, np.zeros(6)),
    "blocks in fortran order": lambda X: Blocks(np.asfortranarray(X), np.zeros(6)),
    "some rows of blocks": lambda X: Blocks(X[::-1], np.zeros(6)).rows(
        39 - np.arange(40)
    ),
    "csr": lambda X: store(sparse.csr_array(X), float),
    "resident": lambda X: store(jnp.asarray(X), float),
    "a test's own": lambda X: Factored(X[:, ::-1], np.eye(6)[::-1]),
}


@pytest.fixture(params=STORAGES)
def stored(request):
    with full_precision():
        yield STORAGES[request.param]


@pytest.fixture(params=["raw", "centred", "shifted"])
def pair(request, stored):
    """A matrix, and the array that it stands for."""
    matrix, shift = stored(A), 0
    if request.param != "raw":
        matrix, shift = matrix.centred(WEIGHT)
    if request.param == "shifted":
        matrix, shift = matrix.shifted(np.arange(6.0)), shift + np.arange(6.0)
    return matrix, A - to_host(shift)


def same(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(to_host(found), expected, atol=1e-12)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_products(pair, batch):
    matrix, X = pair
    w, r = RNG.normal(size=(*batch, 6)), RNG.normal(size=(*batch, 40))
    same(matrix.dot(w), w @ X.T)
    same(matrix.tdot(r), r @ X)
    same(matrix.squares(r**2), r**2 @ X**2)


@pytest.mark.parametrize("ones", [False, True])
def test_gram_matrices(pair, ones):
    matrix, X = pair
    extra, scale = RNG.normal(size=(2, 40)), RNG.random(6)
    table = np.c_[X, np.ones((40, int(ones))), extra.T]
    same(matrix.gram(WEIGHT, ones, extra), table.T * WEIGHT @ table)
    same(matrix.gram(np.float64(0.5), False), 0.5 * X.T @ X)
    same(np.tril(matrix.row_gram(scale)), np.tril(X * scale**2 @ X.T))
    same(matrix.row_squares(scale, scale), (X - scale) ** 2 @ scale)


def test_subsets_and_pieces(pair):
    matrix, X = pair
    rows, columns = np.array([7, 0, 7, 39]), np.array([5, 1])
    same(matrix.toarray(), X)
    for index in rows, slice(3, 9):
        same(matrix.rows(index).toarray(), X[index])
        same(matrix.piece(index, columns), X[index][:, columns])
    same(matrix.gathered(rows).toarray(), X[rows])
    same(matrix.columns(columns).toarray(), X[:, columns])
    same(matrix.some_columns(columns)(slice(1, 2)), X.T[[1]])
    matrix.piece(EVERY)[:] = 0  # a piece is the caller's own
    same(matrix.toarray(), X)


@pytest.mark.parametrize("chosen", [range(11), [0, 2, 3, 5, 8], [4], [6, 7], [9, 1]])
def test_several_categories_in_many_blocks(chosen):
    n, chosen = 70_000, np.array(chosen)
    a, b, c = RNG.integers([4, 5, 1], size=(n, 3)).T
    x, weight = RNG.normal(size=n), RNG.random(n) / n
    matrix = coded([a, x, b, c], {0: 4, 2: 5, 3: 1}).columns(chosen)
    X = np.c_[np.eye(4)[a], x, np.eye(5)[b], c + 1][:, chosen]
    for _ in range(2):  # then a subset of the subset
        w = RNG.normal(size=(2, X.shape[1]))
        same(matrix.dot(w), w @ X.T)
        same(matrix.squares(weight), weight @ X**2)
        same(matrix.gram(weight, False), X.T * weight @ X)
        same(matrix.piece(slice(9)), X[:9])
        centred = matrix.centred(weight)[0]
        for group in centred.cancelling():
            same(centred.columns(group).dot(np.ones(len(group))), np.zeros(n))
        matrix, X = matrix.columns(np.arange(0, X.shape[1], 2)), X[:, ::2]


def test_float32(pair):
    matrix, X = pair
    single = matrix.astype(np.float32)
    assert single.dtype == single.dot(np.ones(6, np.float32)).dtype == np.float32
    assert_allclose(to_host(single.toarray()), X, atol=1e-5)


def test_centring_leaves_nothing_of_a_constant_column(stored):
    matrix, shift = stored(A).centred(WEIGHT)
    assert not matrix.piece(EVERY)[:, 2].any()
    assert_allclose(shift, WEIGHT @ A / WEIGHT.sum(), atol=0.2)


def test_a_sample_has_only_rows_with_weight(stored):
    sample, share = stored(A).sample(np.r_[0.0, 0.5, np.zeros(38)], 8)
    same(sample.tdot(share * np.ones(sample.shape[0])), 0.5 * A[1])


@pytest.mark.parametrize("bad, name", [(np.nan, "NaN"), (np.inf, "NaN|infinity")])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_values_that_are_not_finite_are_named(stored, bad, name):
    stored(A).require_finite()
    with pytest.raises(ValueError, match=name):
        stored(np.where(A.max() == A, bad, A)).require_finite()


NAMES = [name for name in jl.linear_model.__all__ + jl.svm.__all__ if name[0].isupper()]
ESTIMATORS = [getattr(jl, name)() for name in NAMES]
ESTIMATORS += [
    jl.Lasso(0.02),
    jl.LogisticRegression(l1_ratio=1),
    jl.LogisticRegression(solver="saga", random_state=0),
    jl.PoissonRegressor(offset_column=1),
    jl.QuantileRegressor(alpha=0.02),
    jl.RidgeCV(cv=3, scoring="neg_mean_absolute_error"),
    jl.Incremental(),
]


@pytest.mark.parametrize("shape", [(90, 5), (30, 240)], ids=["tall", "wide"])
@pytest.mark.parametrize("model", ESTIMATORS, ids=str)
@pytest.mark.filterwarnings("ignore:SGD")
def test_a_new_storage_fits_through_every_estimator(model, shape):
    matrix = factored(*shape)
    X = matrix.toarray()
    y = np.exp(0.3 * X[:, 0] + 0.3 * np.cos(np.arange(len(X))))
    y = y > np.median(y) if is_classifier(model) else y
    if not model.__sklearn_tags__().target_tags.single_output:
        y = np.c_[y, y**2]
    if "random_state" in model.get_params():
        model = clone(model).set_params(random_state=0)
    found, expected = clone(model).fit(matrix, y), clone(model).fit(X, y)
    assert_allclose(found.coef_, expected.coef_, atol=2e-4)
    assert found.score(matrix, y) == pytest.approx(expected.score(X, y), abs=1e-4)


@pytest.mark.parametrize("shape", [(90, 5), (30, 240)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "loss, penalty",
    [
        (losses.Squared(), penalties.L2),
        (losses.Squared(), penalties.L1),
        (losses.Logistic(), penalties.L2),
        (losses.Hinge(), penalties.L2),
    ],
    ids=["ridge", "lasso", "logistic", "hinge"],
)
@slow_but("hinge-wide")
def test_a_new_storage_fits_through_solve(loss, penalty, shape):
    matrix = factored(*shape)
    y = 1.0 * (matrix.toarray()[:, 0] + np.cos(np.arange(shape[0])) > 0)

    def size(alpha, X):
        fit = jl.solve(X, y, loss=loss, penalty=penalty(alpha))
        return fit.coef @ fit.coef

    with_slope = jax.jit(jax.value_and_grad(size))
    assert_allclose(
        with_slope(0.05, matrix), with_slope(0.05, matrix.toarray()), 1e-3, 1e-9
    )


def test_an_estimator_names_the_storage_that_is_made_for_solve():
    with pytest.raises(TypeError, match="made for solve"):
        jl.Ridge().fit(jl.design.Sparse.of(sparse.csr_array(A)), A[:, 0])


def test_nothing_outside_design_names_a_storage():
    root = Path(jl.__file__).parent
    storages = {"Blocks", "Coded", "CSR", "Dense", "Resident", "Shifted", "Tiled"}
    for path in set(root.rglob("*.py")) - set(root.glob("design/*.py")):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        assert storages.isdisjoint(n.name for n in nodes if isinstance(n, ast.alias)), (
            path
        )
