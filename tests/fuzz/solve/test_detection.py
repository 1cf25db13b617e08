"""The checks pass right answers and derivatives, and catch slightly spoilt ones."""

from dataclasses import replace

import numpy as np
import pytest

import jaxlin as jl
from jaxlin.losses import Multinomial
from tests.fuzz.solve import datasets
from tests.fuzz.solve.calls import Caller
from tests.fuzz.solve.central_path import from_scratch
from tests.fuzz.solve.derivatives import judge_derivatives
from tests.fuzz.solve.estimators import estimate
from tests.fuzz.solve.fits import judge_fit
from tests.fuzz.solve.goals import goals_of
from tests.fuzz.solve.programs import LOSSES, Program
from tests.slow import slow_but

RIDGE = Program(0, "small", (60, 4), "Squared", penalty="L2", weighted=True)


def plain_data(program):
    """One of the program's data sets whose X is well conditioned."""
    drawn = (datasets.draw(program, number) for number in range(1000))
    data = next(d for d in drawn if d.description.startswith("plain, noisy"))
    return data._replace(members=[data.members[0] | {"alpha": np.array(0.0625)}])


def model(loss, **options):
    setting = LOSSES[loss][3][-1]
    outputs = setting if loss == "Multinomial" else 1
    return replace(RIDGE, loss=loss, setting=setting, outputs=outputs, **options)


@pytest.mark.parametrize("penalty", ["L2", "GroupLasso"])
@slow_but("L2")
def test_catches_a_spoilt_answer_and_a_spoilt_derivative(penalty):
    program = replace(RIDGE, penalty=penalty, group_width=2)
    data = plain_data(program)
    (theta,), (converged,), gradients = Caller(program)(data)
    goals = goals_of(program, data.members[0])
    assert judge_fit(goals, theta, converged).status == "ok"
    assert judge_fit(goals, theta * np.float32(1.005), True).reason == "beaten"
    for factor, status in (1, "ok"), (1.05, "miss"), (np.nan, "miss"):
        spoilt = {name: factor * value for name, value in gradients.items()}
        verdicts = judge_derivatives(program, data, theta, spoilt)
        assert [verdict.status for verdict in verdicts] == [status] * 4


@pytest.mark.parametrize("loss", LOSSES)
def test_the_references_agree_with_the_objective_and_each_other(loss):
    tied = float(loss != "IdentityPoisson")
    program = model(loss, offset=bool(tied), intercept_penalty=tied)
    member = plain_data(program).members[0]
    (goal,) = goals_of(program, member)
    theta, settled = from_scratch(goal)
    assert settled
    if estimated := estimate(goal, tol=1e-10):
        np.testing.assert_allclose(theta, estimated[0], rtol=1e-5, atol=1e-6)
    built, arguments = program.built_loss(), dict(member)
    own = theta if isinstance(built, Multinomial) else theta[:, 0]
    penalty = jl.penalties.L2(arguments.pop("alpha"))
    arguments |= {"loss": built, "penalty": penalty, "intercept_penalty": tied}
    value = jl.objective(own[:-1], own[-1], **arguments)
    constant = 1e6 * goal.floor
    if loss == "Cox":  # the reference leaves out each term's least value
        constant = goal.size(0 * theta) - jl.objective(0 * own[:-1], 0.0, **arguments)
    assert goal.size(theta) - constant == pytest.approx(value)


def test_groups_of_one_are_the_lasso():
    lasso = replace(RIDGE, penalty="L1", l1_ratio=1.0)
    member = plain_data(lasso).members[0]
    (grouped,) = goals_of(replace(RIDGE, penalty="GroupLasso"), member)
    expected = estimate(*goals_of(lasso, member), tol=1e-10)[0]
    np.testing.assert_allclose(from_scratch(grouped)[0], expected, atol=1e-7)


def test_catches_false_convergence_a_needless_norm_and_giving_up():
    x = np.arange(20.0) - 9.5
    member = {"X": np.c_[x, x], "y": 1.0 * (x > 0)}
    squared = Program(0, "small", (20, 2), "Squared")
    goals = goals_of(squared, member)
    theta = estimate(*goals)[0].astype(np.float32)
    assert judge_fit(goals, theta, False).status == "unconverged"
    shifted = theta + np.float32([[0.01], [-0.01], [0]])
    assert judge_fit(goals, shifted, True).reason == "not of least norm"
    goals = goals_of(replace(squared, loss="Logistic"), member)
    assert judge_fit(goals, theta, False).status == "no optimum"
    assert "no finite optimum" in judge_fit(goals, theta, True).reason


def test_skips_the_derivative_of_one_optimum_among_many():
    program = replace(RIDGE, penalty="L1", l1_ratio=1.0)
    data = plain_data(program)
    member = data.members[0]
    member["X"][:, 1:] = member["X"][:, :1]
    member["y"] = member["X"][:, 0] + np.arange(60) % 2
    theta = estimate(*goals_of(program, member))[0]
    verdicts = list(judge_derivatives(program, data, theta, {}))
    assert verdicts and all("not unique" in verdict.reason for verdict in verdicts)
