"""Estimators under `jit`, `vmap` and `grad`, in JAX's default precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import jaxlin as jl
from tests.slow import slow_but

pytestmark = pytest.mark.usefixtures("float32")

rng = np.random.default_rng(0)
X = (rng.normal(size=(90, 4)) * [1, 10, 0.1, 1] + [0, 30, 0, 2]).astype("f")
Z = X[:, 0] - X[:, 3] / 2 + 1 + rng.normal(size=90) / 2
REAL, COUNTS = Z.astype("f"), rng.poisson(np.exp(Z / 2)).astype("f")
TWO, THREE = np.where(Z > 0, 7, -1), np.digitize(Z, [-0.5, 0.5])
WEIGHT, OFFSET = rng.uniform(0.5, 2, 90).astype("f"), rng.normal(0, 0.1, 90).astype("f")

#: A model, its y, and the parameter to trace.
MODELS = [
    (jl.LinearRegression(), np.c_[REAL, COUNTS], None),
    (jl.Ridge(np.array([1.0, 30.0]), normalize=True), np.c_[REAL, COUNTS], "alpha"),
    (jl.RidgeClassifier(class_weight="balanced"), THREE, "alpha"),
    (jl.Lasso(0.05, penalty_factor=[1, 0, 1, 2]), REAL, "alpha"),
    (jl.ElasticNet(0.05, bounds=(-0.2, None)), REAL, "l1_ratio"),
    (jl.LogisticRegression(C=2.0), THREE, "C"),
    (
        jl.LogisticRegression(alpha=1.0, solver="liblinear", intercept_scaling=3),
        TWO,
        "alpha",
    ),
    (jl.LinearSVC(class_weight={0: 2, 1: 1, 2: 0.5}), THREE, "C"),
    (jl.LinearSVR(epsilon=0.1), REAL, "epsilon"),
    (jl.HuberRegressor(alpha=0.5), REAL + 20 * (COUNTS > 3), "epsilon"),
    (jl.QuantileRegressor(alpha=0.01, quantile=0.3), REAL, "alpha"),
    (jl.PoissonRegressor(alpha=0.1), COUNTS, "alpha"),
    (jl.GammaRegressor(alpha=0.1), COUNTS + 1, "alpha"),
    (jl.TweedieRegressor(power=1.5, link="log"), COUNTS, "power"),
]
each_model = pytest.mark.parametrize(
    ("model", "y", "name"), MODELS, ids=[type(m).__name__ for m, _, _ in MODELS]
)


def fitted(model, name, value, X, y, weight, classes):
    model = clone(model).set_params(**{name: value} if name else {})
    more = {"classes": classes} if is_classifier(model) else {}
    return model.fit(X, y, weight, OFFSET, **more)


@each_model
@slow_but("Ridge", "LogisticRegression0", "LinearSVC", "TweedieRegressor")
def test_a_traced_fit_and_its_gradient_are_the_host_s(model, y, name):
    value = 1.0 * np.asarray(getattr(model, name)) if name else np.array(0.0)
    probe = np.cos(np.arange(4.0)) * [1, 10, 0.1, 1]

    def summary(value, X, y, weight, classes=np.unique(y)):
        fit = fitted(model, name, value, X, y, weight, classes)
        shown = fit.coef_, fit.intercept_, fit.score(X, y, weight, OFFSET)
        return (fit.coef_ @ probe).ravel()[0], (shown, fit.converged_)

    def on_host(step):
        moved = (value + step)[()], X.astype(float), y, WEIGHT + step * np.sin(REAL)
        return summary(*moved)

    # A batch of one traces all the data, yet compiles no repairs unless they are needed.
    slopes, (shown, converged) = jax.vmap(jax.grad(summary, (0, 3), has_aux=True))(
        *(jnp.asarray(a)[None] for a in (value, X, y, WEIGHT))
    )
    assert converged.all()
    for got, want in zip(shown, on_host(0.0)[1][0], strict=True):
        assert got.dtype == "float32" and got.shape[1:] == np.shape(want)
        assert_allclose(got[0], want, 2e-3, 2e-4)
    model = clone(model).set_params(tol=1e-8)
    want = (on_host(1e-4)[0] - on_host(-1e-4)[0]) / 2e-4
    assert_allclose(slopes[0].sum() + slopes[1][0] @ np.sin(REAL), want, 5e-3, 1e-4)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.SGDRegressor(random_state=0), REAL),
        (jl.SGDClassifier("log_loss", alpha=0.01, random_state=0), THREE),
    ],
)
def test_sgd_gets_as_near_as_on_the_host(model, y):
    def score(X, key):
        fit = clone(model).set_params(random_state=key).fit(X, y, WEIGHT)
        return fit.score(X, y), fit.converged_

    got, converged = jax.jit(score)(X, jax.random.key(0))
    assert converged and abs(got - score(X, jax.random.key(0))[0]) < 0.06


def test_a_sweep_is_one_program_that_lowers_for_a_gpu_without_transfers():
    alphas = np.array([0.1, 10.0, 1000.0])

    @jax.jit
    def run(X, y):
        grid = jl.sweep(jl.Ridge(), X[:60], y[:60], alpha=alphas)
        scores = grid.score(X[60:], y[60:])
        return scores, grid.predict(X), grid[scores.argmax()].coef_, grid[-1].intercept_

    grid = jl.sweep(jl.Ridge(), X[:60], REAL[:60], alpha=alphas)
    scores = grid.score(X[60:], REAL[60:])
    want = scores, grid.predict(X), grid[scores.argmax()].coef_, grid[-1].intercept_
    for got, expected in zip(run(X, REAL), want, strict=True):
        assert_allclose(got, expected, 1e-4, 1e-5)
    assert_allclose(jax.jit(grid.score)(X[60:], REAL[60:]), scores, 1e-4)
    text = jax.export.export(run, platforms=["cuda"])(X, REAL).mlir_module()
    assert "callback" not in text and "HIGHEST" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"),
    [row[:2] for row in MODELS] + [(jl.SGDRegressor(), REAL), (jl.Perceptron(), TWO)],
    ids=lambda value: type(value).__name__,
)
def test_each_estimator_lowers_for_a_gpu_without_transfers(model, y):
    known = {"classes": np.unique(y)} if is_classifier(model) else {}
    run = jax.jit(lambda X, y: clone(model).fit(X, y, **known).predict(X))
    text = jax.export.export(run, platforms=["cuda"])(X, y).mlir_module()
    assert "callback" not in text and "feed" not in text and "HIGHEST" in text


def test_a_fitted_model_predicts_under_a_trace():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = jl.LogisticRegression(offset_column="c").fit(frame, TWO)
    with pytest.warns(UserWarning, match="feature names"):
        labels, shares = jax.jit(lambda X: (model.predict(X), model.predict_proba(X)))(
            X
        )
    assert_array_equal(labels, model.predict(frame))
    assert_allclose(shares, model.predict_proba(frame), atol=1e-5)
    words = jl.RidgeClassifier().fit(X, np.where(TWO > 0, "yes", "no"))
    with pytest.raises(ValueError, match="labels must be numbers"):
        jax.jit(words.predict)(X)


def test_a_cross_validated_model_scores_under_a_trace():
    model = jl.LogisticRegressionCV(Cs=2, cv=2).fit(X, TWO)
    assert_allclose(jax.jit(model.score)(X, TWO), model.score(X, TWO), 1e-6)
    with pytest.raises(ValueError, match="scorer needs concrete"):
        jax.jit(model.set_params(scoring="roc_auc").score)(X, TWO)


def test_a_concrete_fit_inside_a_trace_stays_on_the_host():
    def score(scale):
        model = jl.SGDRegressor(random_state=0).fit(X, REAL)
        assert type(model.coef_) is np.ndarray
        return model.score(scale * X, REAL)

    assert_allclose(jax.jit(score)(1.0), score(1.0), 1e-5)


def test_bad_values_show_in_converged():
    def converged(alpha, y):
        return jl.RidgeClassifier(alpha).fit(X, y, classes=[-1, 7]).converged_

    ys = np.stack([TWO, TWO, np.r_[3, TWO[1:]]])
    assert_array_equal(jax.vmap(converged)(jnp.array([1.0, -1.0, 1.0]), ys), [1, 0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: jl.LassoCV().fit(X, y), r"sweep\(Lasso"),
        (
            lambda X, y: jl.LogisticRegressionCV().fit(X, TWO),
            r"sweep\(LogisticRegression",
        ),
        (lambda X, y: jl.Incremental().partial_fit(X, y), "Running"),
        (lambda X, y: jl.SGDRegressor().partial_fit(X, y), "warm_start"),
        (lambda X, y: jl.LinearSVC().fit(X, y > 0), "classes="),
        (lambda X, y: jl.Lasso(y).fit(X, y), "'alpha'"),
        (lambda X, y: jl.Lasso(max_iter=y.argmax()).fit(X, y), "static"),
        (lambda X, y: jl.Ridge().fit(X, y[1:]), "inconsistent"),
        (lambda X, y: jl.Ridge().fit(X[0], y), "rows, features"),
        (lambda X, y: jl.Ridge().fit(X, REAL * np.nan), "NaN"),
        (lambda X, y: jl.summary(jl.Ridge(0).fit(X, y), X, y), "concrete"),
    ],
)
def test_what_a_trace_cannot_do_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call, X, REAL)


def test_classes_that_y_must_keep_to():
    with pytest.raises(ValueError, match="not in classes"):
        jl.LinearSVC().fit(X, THREE, classes=[0, 1])
    model = jl.RidgeClassifier().fit(X, THREE, classes=[0, 1, 2, 3])
    assert_allclose(model.coef_[:3], jl.RidgeClassifier().fit(X, THREE).coef_)


def test_a_jax_scalar_is_a_number():
    alpha = jnp.float32(0.5)
    model = jl.Lasso(alpha).fit(X, REAL)
    assert model.alpha is alpha
    assert_array_equal(model.coef_, jl.Lasso(0.5).fit(X, REAL).coef_)
