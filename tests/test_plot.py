"""What each plot draws."""

import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import jaxlin as jl
from jaxlin import penalties, plot

matplotlib.use("agg")

X, Y = load_diabetes(return_X_y=True, as_frame=True)
IRIS = load_iris(as_frame=True)
PETALS, SPECIES = IRIS.data.iloc[:, 2:], IRIS.target_names[IRIS.target]
ALPHAS = np.array([1.0, 0.01, 0.1])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def drawn(ax, label):
    (artist,) = (a for a in ax.get_children() if str(a.get_label()).startswith(label))
    return artist


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_importing_jaxlin_does_not_import_matplotlib():
    code = (
        "import sys, jaxlin; jaxlin.plot.paths; sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"jaxlin\[plot\]"):
        plot.coefficients(jl.Ridge().fit(X, Y))


def test_each_plot_uses_the_axes_that_it_is_given():
    grid = jl.sweep(jl.Lasso(), X, Y, alpha=ALPHAS)
    calls = {
        plot.paths: (grid,),
        plot.scores: (grid, X, Y),
        plot.coefficients: (grid,),
        plot.fitted_line: (grid[0], X, Y),
        plot.boundaries: (jl.LinearSVC().fit(PETALS, SPECIES), PETALS, SPECIES),
        plot.actual_vs_expected: (grid[0], X, Y),
        plot.estimates: (jl.summary(jl.LinearRegression().fit(X, Y), X, Y),),
        plot.loss_curve: (jl.SGDRegressor().fit(X, Y),),
    }
    figure, axes = pyplot.subplots(len(plot.__all__))
    for ax, (function, args) in zip(axes, calls.items(), strict=True):
        assert function(*args, ax=ax) is ax
        assert ax.has_data() and ax.get_xlabel()
    assert pyplot.get_fignums() == [figure.number]


def test_paths_of_a_sweep():
    grid = jl.sweep(jl.Lasso(), X, Y, alpha=ALPHAS)
    ax = plot.paths(grid)
    assert sorted(legend(ax)) == sorted(X.columns)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("alpha", "log")
    expected = np.c_[ALPHAS, grid.coef_[:, 2]][[1, 2, 0]]
    assert_allclose(drawn(ax, "bmi").get_xydata(), expected)


def test_paths_of_a_solution_with_two_targets_and_a_zero_alpha():
    alphas = np.array([0, 0.01, 1])
    fits = jl.path(X, np.c_[Y, -Y], alphas, penalty=penalties.L2())
    ax = plot.paths(fits, alphas, feature_names=X.columns, output=1)
    assert_allclose(drawn(ax, "bmi").get_ydata(), fits.coef[:, 2, 1])
    assert ax.get_xscale() == "symlog"
    with pytest.raises(ValueError, match="3 alphas"):
        plot.paths(fits)


def test_paths_name_only_the_largest():
    ax = plot.paths(jl.sweep(jl.Ridge(), X, Y, alpha=ALPHAS), top=2)
    assert legend(ax) == ["bmi", "s5"]
    assert len(ax.lines) == 10
    assert ax.get_legend().get_title().get_text() == "largest 2 of 10"


def test_paths_of_several_classes():
    grid = jl.sweep(jl.LogisticRegression(), PETALS, SPECIES, C=[0.1, 1])
    line = drawn(plot.paths(grid), "petal width (cm) (class virginica)")
    assert_allclose(line.get_ydata(), grid.coef_[:, 2, 1])
    ax = plot.paths(grid, output="setosa")
    assert_allclose(drawn(ax, "petal length").get_ydata(), grid.coef_[:, 0, 0])
    assert ax.get_xlabel() == "C"


def test_coefficients_side_by_side():
    models = {"ridge": jl.Ridge().fit(X, Y), "lasso": jl.Lasso().fit(X, Y)}
    ax = plot.coefficients(models, top=4)
    assert legend(ax) == list(models)
    assert ax.get_ylabel() == "largest 4 of 10"
    for bars, model in zip(ax.containers, models.values(), strict=True):
        expected = model.coef_[X.columns.get_indexer(ticks(ax))]
        assert_allclose([bar.get_width() for bar in bars], expected)
        assert [round(bar.get_center()[1]) for bar in bars] == [0, 1, 2, 3]


def test_names_are_shown_as_they_are():
    frame = X[["bmi", "bp"]].set_axis(["$^_$", "_private"], axis=1)
    ax = plot.paths(jl.sweep(jl.Ridge(), frame, Y, alpha=ALPHAS))
    ax.figure.canvas.draw()
    assert legend(ax) == [r"\$^_\$", "_private"]


def test_fitted_line_of_one_feature():
    bmi = X[["bmi"]]
    model = jl.PoissonRegressor(alpha=0).fit(bmi, Y)
    ax = plot.fitted_line(model, bmi, Y)
    x, line = drawn(ax, "fit").get_data()
    assert_allclose(line, np.exp(model.intercept_ + model.coef_ * x))
    assert_allclose(drawn(ax, "data").get_offsets(), np.c_[bmi, Y])
    ends = np.array(drawn(ax, "residual").get_segments())[..., 1]
    assert_allclose(ends, np.c_[model.predict(bmi), Y])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("bmi", "target")


@pytest.mark.parametrize("feature", [None, 2, "x2"])
def test_fitted_line_of_several_features_keeps_the_residuals(feature):
    values, offset = sparse.csr_array(X), np.arange(len(X)) % 7.0
    model = jl.Ridge().fit(values, Y, offset=offset)
    ax = plot.fitted_line(model, values, Y, feature=feature, offset=offset)
    predicted = model.predict(values, offset)
    start, end = np.array(drawn(ax, "residual").get_segments()).swapaxes(0, 1)
    assert_allclose(end[:, 1] - start[:, 1], Y - predicted)
    assert_allclose(start[:, 0], predicted if feature is None else X["bmi"])
    assert_allclose(start[:, 1], np.interp(start[:, 0], *drawn(ax, "fit").get_data()))


def test_many_rows_are_sampled():
    x = np.arange(50_000.0)[:, None]
    ax = plot.fitted_line(jl.Ridge().fit(x, x[:, 0]), x, x[:, 0])
    assert len(drawn(ax, "data").get_offsets()) == 2000


@pytest.mark.parametrize(
    "model",
    [jl.LogisticRegression(), make_pipeline(PolynomialFeatures(), jl.LinearSVC())],
)
def test_each_region_holds_the_rows_predicted_as_its_class(model):
    predicted = model.fit(PETALS, SPECIES).predict(PETALS)
    ax = plot.boundaries(model, PETALS, SPECIES)
    assert legend(ax) == list(IRIS.target_names)
    assert [ax.get_xlabel(), ax.get_ylabel()] == list(PETALS.columns)
    for region, label in zip(ax.collections[::2], IRIS.target_names, strict=True):
        inside = region.get_paths()[0].contains_points(PETALS)
        assert (inside == (predicted == label)).mean() > 0.98
        assert len(drawn(ax, label).get_offsets()) == 50


def test_loss_curves():
    grid = jl.sweep(jl.SGDRegressor(), X, Y, eta0=[0.003, 0.01])
    ax = plot.loss_curve(grid)
    assert legend(ax) == ["eta0=0.003", "eta0=0.01"]
    for line, model in zip(ax.lines, grid, strict=True):
        assert_allclose(line.get_ydata(), model.loss_curve_)
        assert line.get_xdata()[0] == 1


def test_mistakes_are_explained_and_leave_no_figure():
    ridge, flowers = (
        jl.Ridge().fit(X, Y),
        jl.LogisticRegression().fit(IRIS.data, SPECIES),
    )
    grid = jl.sweep(jl.ElasticNet(), X, Y, alpha=ALPHAS, l1_ratio=[0.5, 0.9])
    reversed_columns = jl.Ridge().fit(X.iloc[:, ::-1], Y)
    for call, reason in (
        (lambda: plot.paths(ridge), "sweep"),
        (lambda: plot.paths(grid), "one parameter"),
        (lambda: plot.scores(grid), "X and y"),
        (lambda: plot.scores(jl.RidgeCV()), "not fitted"),
        (lambda: plot.coefficients([ridge, reversed_columns]), "same features"),
        (lambda: plot.coefficients(ridge, feature_names=["a"]), "10 features"),
        (lambda: plot.coefficients(flowers, output="rose"), "setosa"),
        (lambda: plot.fitted_line(ridge, X, Y, feature="height"), "bmi"),
        (lambda: plot.fitted_line(flowers, IRIS.data, SPECIES), "regressor"),
        (lambda: plot.boundaries(flowers, IRIS.data, SPECIES), "two features"),
        (lambda: plot.loss_curve(ridge), "SGD"),
    ):
        with pytest.raises(ValueError, match=reason):
            call()
    assert not pyplot.get_fignums()
