"""Arrays of other libraries and layouts fit as plain NumPy arrays do."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxlin as jl
from jaxlin import devices

from .common import ALL, STOCHASTIC, assert_same_fit, each, make_data, make_weights

FEW = [jl.Ridge(), jl.LogisticRegression(), jl.LassoCV(alphas=3), jl.Incremental()]


def arguments(model):
    return *make_data(model), make_weights(), np.linspace(-0.3, 0.3, 60)


def assert_fits_alike(model, given, plain):
    expected = clone(model).fit(*plain)
    assert_same_fit(model.fit(*given), expected)
    predicted = model.predict(given[0], given[3])
    assert_allclose(predicted, expected.predict(plain[0], plain[3]), 1e-6)
    assert model.score(*given) == pytest.approx(expected.score(*plain))
    return predicted


@pytest.mark.parametrize("chunked", [False, True])
@each(ALL + STOCHASTIC)
def test_arrow(model, chunked):
    pa = pytest.importorskip("pyarrow")

    def column(values, **options):
        array = pa.array(values, **options)
        return pa.chunked_array([array[:25], array[25:]]) if chunked else array

    def table(X, **options):
        return pa.table([column(x, **options) for x in X.T], list("abcd"))

    X, *vectors = plain = arguments(model)
    given = [table(X), *map(column, vectors)]
    assert_fits_alike(model, given, plain)
    mask = np.arange(60) == 30
    for k, spoilt in enumerate(
        [table(X, mask=mask), *(column(v, mask=mask) for v in vectors)]
    ):
        for call in model.fit, model.score:
            with pytest.raises(ValueError, match="contains (NaN|nulls)"):
                call(*given[:k], spoilt, *given[k + 1 :])


def test_nulls_among_an_arrow_tables_categories():
    pa = pytest.importorskip("pyarrow")
    levels = pa.array([1, 2, None, 2]).dictionary_encode()
    with pytest.raises(ValueError, match="'level' of X has missing values"):
        jl.Ridge().fit(pa.table({"level": levels}), np.arange(4))


def test_arrow_labels():
    pa = pytest.importorskip("pyarrow")
    X, y = make_data(jl.LinearSVC())
    expected, words = jl.LinearSVC().fit(X, y), pa.array(np.array(["no", "yes"])[y])
    for labels in pa.array(y > 0), words, words.dictionary_encode():
        model = jl.LinearSVC().fit(X, labels)
        assert_same_fit(model, expected)
        assert model.score(X, labels) == expected.score(X, y)


@each(FEW)
def test_torch_subclasses_views_and_bfloat16(model):
    torch = pytest.importorskip("torch")

    class Tagged(torch.Tensor):
        pass

    plain = [np.round(a * 8) / 8 for a in arguments(model)]  # exact in bfloat16
    for hold in [
        lambda a: torch.tensor(a).as_subclass(Tagged),
        lambda a: torch.nn.Parameter(torch.tensor(a)),
        lambda a: torch.tensor(a.repeat(2, axis=-1))[..., ::2],
        lambda a: torch.tensor(a).bfloat16(),
    ]:
        predicted = assert_fits_alike(model, list(map(hold, plain)), plain)
        assert isinstance(predicted, torch.Tensor)


class Exported:
    """An array that offers only DLPack, from the kind of memory that it names."""

    def __init__(self, values, memory):
        self.values, self.memory, self.dtype = values, memory, values.dtype
        self.flags = values.flags

    def __dlpack__(self, stream=None, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.memory, 0

    def copy(self):
        return Exported(self.values.copy(), self.memory)


def strided(values):
    return values.repeat(2, axis=-1)[..., ::2]


@pytest.mark.parametrize("memory", [1, 3, 11], ids=["plain", "cuda", "rocm"])
@each(FEW)
def test_pinned_and_strided_dlpack(model, memory):
    plain = arguments(model)
    assert_fits_alike(model, [Exported(strided(a), memory) for a in plain], plain)


def test_a_strided_array_on_a_device_is_made_compact(monkeypatch):
    monkeypatch.setattr(devices, "_HOST", ())
    X = make_data()[0]
    assert_array_equal(devices.adopt(Exported(strided(X), 1)), X)


@each([*ALL, *STOCHASTIC, jl.LogisticRegression(solver="saga", random_state=0)])
def test_big_endian(model):
    plain = arguments(model)
    given = [a.astype(a.dtype.newbyteorder(">")) for a in plain]
    assert_fits_alike(model, given, plain)
    assert_allclose(model.predict(jnp.asarray(plain[0]), 0), model.predict(given[0], 0))


def test_predictions_have_the_type_that_jax_allows(float32):
    X, y = make_data()
    X, y = jnp.asarray(X), y + 1e9
    model = jl.Ridge().fit(X, y)
    assert model.predict(X).dtype == np.float32
    assert model.score(X, y) == pytest.approx(model.score(np.asarray(X), y))
    labels = 1 * (y > np.median(y))
    model = jl.LogisticRegression().fit(X, labels)
    assert model.predict(X).dtype == np.int32
    assert model.predict_proba(X).dtype == np.float32
    for large in labels + 2**32, labels + 2.0**30:  # which 32 bits would change
        assert_array_equal(model.fit(X, large).predict(X), model.predict(np.asarray(X)))
