"""What `plot.scores` draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import jaxlin as jl
from jaxlin import plot

from .test_plot import ALPHAS, PETALS, SPECIES, X, Y, close_figures, drawn, legend

__all__ = ["close_figures"]


@pytest.mark.parametrize(
    ("model", "table", "chosen"),
    [
        (jl.LassoCV(alphas=8), lambda m: m.mse_path_.T, lambda m: m.alpha_),
        (
            jl.SweepCV(jl.Lasso(), n_alphas=8),
            lambda m: m.scores_,
            lambda m: m.best_params_["alpha"],
        ),
    ],
)
def test_the_standard_error_both_choices_and_the_counts(model, table, chosen):
    best = chosen(model.set_params(rule="best").fit(X, Y))
    simpler = chosen(model.set_params(rule="one_se").fit(X, Y))
    ax, folds = plot.scores(make_pipeline(model)), table(model)[:, ::-1]
    mean, error = folds.mean(axis=0), folds.std(axis=0, ddof=1) / 5**0.5
    assert_allclose(ax.lines[0].get_ydata(), mean)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.sort(np.r_[mean - error, mean + error]))
    assert drawn(ax, "alpha=").get_xdata()[0] == best < simpler
    assert drawn(ax, "chosen alpha").get_xdata()[0] == simpler
    (top,) = ax.child_axes
    assert_allclose(top.get_xticks(), ax.lines[0].get_xdata())
    counts = [int(label.get_text()) for label in top.get_xticklabels()]
    assert counts == np.median(model.n_nonzero_, axis=0)[::-1].tolist()


@pytest.mark.parametrize("alphas", [4, ALPHAS])
def test_a_line_for_each_l1_ratio(alphas):
    model = jl.ElasticNetCV(l1_ratio=[0.5, 0.9], alphas=alphas, cv=3).fit(X, Y)
    ax = plot.scores(model)
    line = drawn(ax, "l1_ratio=0.9")
    assert_allclose(line.get_ydata()[::-1], model.mse_path_[1].mean(axis=1))
    assert_allclose(line.get_xdata()[::-1], np.atleast_2d(model.alphas_)[-1])
    assert drawn(ax, "chosen").get_xdata()[0] == model.alpha_


@pytest.mark.parametrize(
    ("cv", "rule"), [(None, "best"), (None, "one_se"), (3, "best")]
)
def test_ridge(cv, rule):
    model = jl.RidgeCV(ALPHAS, cv=cv, rule=rule).fit(X, Y)
    ax = plot.scores(model)
    x, score = ax.lines[0].get_data()
    assert_allclose(score[x == model.alpha_], abs(model.best_score_))
    assert drawn(ax, "chosen").get_xdata()[0] == model.alpha_
    assert len(ax.collections) == (cv is not None or rule == "one_se")
    assert ax.get_ylabel() == ("R²" if cv else "leave-one-out mean squared error")


@pytest.mark.parametrize("ratios", [None, [0, 1]])
@pytest.mark.parametrize("spelling", ["Cs", "alphas"])
def test_logistic_regression_in_either_layout(spelling, ratios):
    settings = {spelling: [0.01, 1, 5], "l1_ratios": ratios, "cv": 4}
    for legacy in (False, True):
        model = jl.LogisticRegressionCV(**settings, use_legacy_attributes=legacy)
        ax = plot.scores(model.fit(PETALS, SPECIES))
        if not legacy:
            expected = model.scores_.mean(axis=0)
        assert_allclose([line.get_ydata() for line in ax.lines[:-2]], expected)
        assert ax.get_xlabel() == spelling[:-1]
        chosen = getattr(model, spelling[:-1] + "_")
        assert_allclose(drawn(ax, "chosen").get_xdata()[0], chosen)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_a_sweep(scoring):
    grid = jl.sweep(jl.ElasticNet(), X, Y, l1_ratio=[0.5, 0.9], alpha=ALPHAS)
    ax, scores = (
        plot.scores(grid, X, Y, scoring=scoring),
        grid.score(X, Y, scoring=scoring),
    )
    assert_allclose(drawn(ax, "l1_ratio=0.9").get_ydata(), scores[[4, 5, 3]])
    assert legend(ax)[-1] == "chosen alpha=0.01"
    assert ax.get_ylabel() == (scoring or "R²")
