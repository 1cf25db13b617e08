"""The table of routes, and fits by plans that a test hands in."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlin as jl
from jaxlin import losses
from jaxlin.design import store
from jaxlin.plan.table import Plan, Rung, plan
from jaxlin.plan.traits import Traits
from jaxlin.problem.data import Data
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Task
from jaxlin.runtime.fit import fit_all


def traits(rows, columns, loss="squared", penalty="l2", **rest):
    usual = Traits(
        rows,
        columns,
        True,
        rows * columns,
        False,
        True,
        "host",
        True,
        True,
        False,
        loss,
        False,
        penalty,
    )
    return usual._replace(**rest)


@pytest.mark.parametrize(
    "given, routes",
    [
        (traits(1000, 10), "normal-equations"),
        (traits(1000, 400, place="blocks"), "mixed-precision, else normal-equations"),
        (traits(1000, 399, place="blocks"), "normal-equations"),
        (traits(50, 201), "row space > normal-equations, else normal-equations"),
        (traits(9000, 2001, sparse=True, cheap_hessian=False), "sparse_cg"),
        (traits(4000, 1000, penalty="l1", fits=2), "gram > active-set"),
        (traits(3999, 1000, penalty="l1", fits=2), "screening > active-set"),
        (traits(100, 900, penalty="bounds"), "screening > active-set"),
        (traits(100, 900, penalty="bounds", intercept=False), "gram > active-set"),
        (traits(4000, 200, penalty="l1"), "gram > active-set"),
        (traits(4000, 201, penalty="l1"), "screening > active-set"),
        (
            traits(20_000, 2000, sparse=True, entries=60_000),
            "sparse_cg (up to 444 steps), else normal-equations",
        ),
        (
            traits(10**4, 2000, "kinked", sparse=True, boxed=True, picks_rows=False),
            "dual-gradient (up to 1500 steps), else interior-point",
        ),
        (traits(100, 10, penalty="l1", apart=True), "gram > proximal-gradient"),
        (traits(100, 300, "smooth", "l1"), "working set > newton"),
        (traits(10**6, 9, "smooth", place="file"), "newton (started by row sample)"),
        (traits(100, 10, "smooth", method="sag"), "newton (started by sag)"),
        (traits(100, 10, "smooth", "l1", method="sag"), "newton"),
        (traits(100, 10, place="trace"), "gram > cholesky"),
        (traits(100, 10, "kinked", place="trace"), "interior-point"),
        (traits(10**4, 10, "kinked"), "near kinks > interior-point"),
        (traits(100, 400, "kinked", "l1"), "working set > interior-point"),
        (traits(100, 10, "kinked", "user"), "augmented-lagrangian"),
        (
            traits(100, 300, penalty="user", closed_form=False),
            "working set > proximal-gradient",
        ),
        (
            traits(25, 640, place="trace", cheap_kernel=True),
            "row space > gram > cholesky",
        ),
    ],
)
def test_the_table(given, routes):
    assert str(Plan(plan(given).routes)) == routes


RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 90)) * np.geomspace(0.3, 3, 90) + 2
Y = X[:, :3].sum(axis=1) + RNG.normal(size=40)
PROBLEMS = {
    "ridge": (losses.Squared(), Regulariser(0.3), Y),
    "lasso": (losses.Squared(), Regulariser(0.0, 0.2), Y),
    "logistic": (losses.Logistic(), Regulariser(0.1), 1.0 * (Y > 6)),
    "l1 logistic": (losses.Logistic(), Regulariser(0.0, 0.05), 1.0 * (Y > 6)),
    "hinge": (losses.Hinge(), Regulariser(0.1), 1.0 * (Y > 6)),
}


def fit(name, given=None, storage=np.asarray, **settings):
    loss, terms, y = PROBLEMS[name]
    data = Data(store(storage(X), float), y[None])
    return fit_all(data, [Task(loss, terms, tol=1e-6, **settings)], plan=given)[0]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "name, rung",
    [
        ("ridge", Rung("normal-equations", ("row space",))),
        ("ridge", Rung("sparse_cg")),
        ("ridge", Rung("newton-cg", ("row space",))),
        ("lasso", Rung("active-set", ("screening",))),
        ("lasso", Rung("proximal-gradient", ("gram",))),
        ("lasso", Rung("proximal-gradient", ("working set",))),
        ("logistic", Rung("newton", ("row space",))),
        ("logistic", Rung("newton-cg")),
        ("l1 logistic", Rung("newton", ("working set",))),
        ("hinge", Rung("augmented-lagrangian", ("row space",))),
    ],
    ids=str,
)
def test_each_route_reaches_the_optimum_without_repairs(name, rung, storage):
    found, usual = fit(name, Plan((rung,)), storage), fit(name)
    assert found.converged and usual.converged
    assert_allclose(found.coef, usual.coef, atol=1e-4)


def test_a_plan_without_repairs_reports_what_its_route_left():
    found = fit("logistic", Plan((Rung("newton"),)), max_iter=1)
    assert not found.converged and found.n_iter == 1


def test_verbose_prints_the_plan_and_the_verdicts(capsys):
    jl.LogisticRegression(verbose=1).fit(X, Y > 6)
    assert not capsys.readouterr().out
    jl.LogisticRegression(verbose=2).fit(X, Y > 6)
    first, verdict = capsys.readouterr().out.splitlines()
    assert first == "plan: newton; then row space > accurate; then accurate"
    assert verdict.startswith("  newton: accepted, optimality")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_free_columns_join_the_row_space(storage, intercept, capsys):
    wide = RNG.normal(size=(30, 2100)) + 3
    y, factor = wide[:, 7] + RNG.normal(size=30), RNG.uniform(1, 2, 2100)
    factor[[7, 900]] = 0
    settings = {"penalty_factor": factor, "fit_intercept": intercept, "verbose": 2}
    model = jl.Ridge(5.0, **settings).fit(storage(wide), y)
    assert "  row space > normal-equations: accepted" in capsys.readouterr().out
    miss = y - model.predict(wide)
    assert_allclose(miss @ wide, 5 * factor * model.coef_, atol=1e-9)
    assert not intercept or abs(miss.sum()) < 1e-9
