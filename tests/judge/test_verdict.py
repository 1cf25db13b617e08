"""The judge by itself, on answers that no solver of the package has found."""

import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from jaxlin import losses, penalties
from jaxlin.design import Design
from jaxlin.design.dense import Dense
from jaxlin.judge import judge
from jaxlin.problem.as_regulariser import regulariser
from jaxlin.problem.problem import Problem
from tests.certificate import Objective, row_slope, value
from tests.slow import slow_but

from .truth import newton, quantile_program, with_ones

TOL = 1e-4


def judge_of(case, xp=np):
    """The only place that knows how the package poses a problem."""
    (n, _), outputs = case.X.shape, getattr(case.loss, "n_classes", None)

    def judged(X, y, weight, theta, slopes):
        matrix, shift = Dense(X).centred(weight)
        design = Design(matrix, True, outputs, case.X.mean(axis=0))
        penalty = regulariser(case.penalty).over(design, None)
        theta = design.unknowns(theta[..., :-1], theta[..., -1], shift)
        problem = Problem(design, y, weight, case.loss, penalty)
        return judge(problem, theta, TOL, None if slopes is None else slopes[None])

    run = judged if xp is np else jax.jit(judged)
    return functools.partial(run, case.X, case.y, np.full(n, 1 / n))


def verdict(case, theta, slopes=None):
    with np.errstate(all="ignore"):
        return judge_of(case)(theta, slopes)


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    loss: object
    penalty: object
    goal: Objective
    best: np.ndarray  # coefficients and then the intercept, in a row for each class
    slopes: np.ndarray = None

    def value(self, theta):
        return value(self.goal, self.X, self.y, theta[..., :-1].T, theta[..., -1])

    def nudged(self, direction, excess):
        """The point along `direction` whose objective is higher by this share."""
        aim = self.value(self.best) * (1 + excess)
        step = 1e-14
        while self.value(self.best + step * direction) < aim:
            step *= 4
        step = optimize.brentq(
            lambda t: self.value(self.best + t * direction) - aim, 0, step, xtol=1e-30
        )
        return self.best + step * direction


def signed_optimum(X, y, l1, lower):
    """Least squares with L1 and a bound, by coordinate descent."""
    A, w = X - X.mean(0), np.zeros(X.shape[1])
    gram, cross = A.T @ A / len(y), A.T @ y / len(y)
    for j in list(range(len(w))) * 200:
        pull = cross[j] - gram[j] @ w + gram[j, j] * w[j]
        w[j] = max(np.sign(pull) * max(abs(pull) - l1, 0) / gram[j, j], lower)
    return np.append(w, (y - X @ w).mean())


def softmax_optimum(X, y, l2):
    A, ridge = with_ones(X), np.append(np.full(X.shape[1], l2), 0)

    def gradient(theta):
        theta = theta.reshape(3, -1)
        slope = row_slope("multinomial", 0, A @ theta.T, y)
        shared = theta[:, -1].sum() * (ridge == 0)  # pins the intercepts' sum
        return (slope.T @ A / len(y) + ridge * theta + shared).ravel()

    return optimize.root(gradient, np.zeros(3 * len(ridge)), tol=1e-13).x.reshape(3, -1)


@functools.cache
def make(name, columns="plain"):
    """With "cancelling" columns the first two differ by 1e-7 of their size."""
    rng = np.random.default_rng(21)
    X = rng.normal(size=(140, 5)) + [0, 0, 3, -1, 0]
    z = X @ [0.6, -0.5, 0.3, 0, 0] - 0.7
    real, labels = z + rng.normal(size=140), 1.0 * (z + rng.logistic(size=140) > 0)
    counts, slopes = 1.0 * rng.poisson(np.exp(z)), None
    if name in ("squared", "logistic", "poisson"):
        y = {"squared": real, "logistic": labels, "poisson": counts}[name]
        loss = getattr(losses, name.title())()
        posed = loss, None, Objective(name), newton(name, X, y)
    elif name == "squared hinge":
        y, goal = labels, Objective("squared_hinge", l2=0.01)
        best = newton(goal.loss, X, y, 0.01)
        posed = losses.SquaredHinge(), penalties.L2(0.01), goal, best
    elif name in ("lasso", "bounded"):
        y, (l1, lower) = real, (0.15, -np.inf) if name == "lasso" else (0.0, 0.0)
        penalty = penalties.L1(l1) if l1 else penalties.L2(0.0, lower=lower)
        goal = Objective("squared", l1=l1, lower=lower)
        posed = losses.Squared(), penalty, goal, signed_optimum(X, y, l1, lower)
    elif name == "quantile":
        y, (best, slopes) = real, quantile_program(X, real, 0.3)
        posed = losses.Quantile(0.3), None, Objective("quantile", 0.3), best
    else:
        y, goal = 1.0 * np.digitize(real, [-0.5, 1]), Objective("multinomial", l2=0.02)
        best = softmax_optimum(X, y, 0.02)
        posed = losses.Multinomial(3), penalties.L2(0.02), goal, best
    case = Case(X, y, *posed, slopes)
    best = case.best.copy()
    if columns == "cancelling":
        X = np.c_[1e7 * X[:, 0], 1e7 * X[:, 0] + X[:, 1], X[:, 2:]]
        best[0] = best[0] / 1e7 - best[1]
    elif columns == "dependent":
        X, best = np.c_[X[:, 0] + X[:, 1], X], np.append(0, best)
    return case._replace(X=X, best=best)


def separable():
    """Rows with the flag are all zeros, and the fit has gone far down that tail."""
    case, flag = make("poisson"), np.arange(140) < 12
    X, y = np.c_[flag, case.X], case.y * ~flag
    rest = newton("poisson", case.X[~flag], y[~flag])
    return case._replace(X=X, y=y, best=np.append(-30, rest))


FREE = ["squared", "logistic", "poisson", "quantile"]
NAMES = [*FREE, "squared hinge", "lasso", "bounded", "softmax"]
CASES = [(name, "plain") for name in NAMES]
CASES += [(name, kind) for name in FREE for kind in ("cancelling", "dependent")]


def directions(case):
    """Each unknown alone, and a few mixtures. Upwards, so that bounds hold."""
    size, rng = case.best.size, np.random.default_rng(1)
    found = np.vstack([np.eye(size), rng.random((3, size))])
    return found.reshape(-1, *case.best.shape)


def check_rejected(case, theta, slopes):
    found = verdict(case, theta, slopes)
    assert found.optimality > TOL
    assert_allclose(found.objective, case.value(theta), 1e-7)
    return found


@pytest.mark.parametrize("name, columns", CASES)
def test_the_optimum_is_accepted(name, columns):
    case = make(name, columns)
    found = verdict(case, case.best, case.slopes)
    assert found.optimality <= TOL
    assert not found.blurred and not found.escape.any()
    assert_allclose(found.objective, case.value(case.best), 1e-8)


@pytest.mark.parametrize("excess", [1e-6, 1e-5])
@pytest.mark.parametrize("name, columns", CASES)
def test_an_answer_just_above_the_optimum_is_rejected(name, columns, excess):
    case = make(name, columns)
    for direction in directions(case):
        check_rejected(case, case.nudged(direction, excess), case.slopes)


@pytest.mark.parametrize("name", FREE)
def test_a_miss_along_cancelling_columns_is_rejected(name):
    case = make(name, "cancelling")
    for excess in 1e-6, 1e-5, 1e-2:
        theta = case.nudged(np.array([1.0, -1, 0, 0, 0, 0]), excess)
        check_rejected(case, theta, case.slopes)


@pytest.mark.parametrize("name, columns", CASES)
def test_the_gap_of_an_accepted_answer_bounds_the_true_one(name, columns):
    case = make(name, columns)
    for direction in directions(case):
        theta = case.nudged(direction, 2e-9)
        found = verdict(case, theta, case.slopes)
        true = case.value(theta) - case.value(case.best)
        blur = 1e-9 * found.objective * (columns == "cancelling")
        assert found.gap >= 0.99 * true - blur


@pytest.mark.parametrize("columns", ["plain", "cancelling"])
@pytest.mark.parametrize("hint", ["none", "own", "reversed", "shuffled", "too steep"])
def test_wrong_slopes_cannot_vouch_for_a_miss(hint, columns):
    case = make("quantile", columns)
    for direction in [*directions(case), np.array([1.0, -1, 0, 0, 0, 0])]:
        theta = case.nudged(direction, 2e-6)
        slopes = {
            "none": None,
            "own": row_slope("quantile", 0.3, with_ones(case.X) @ theta, case.y),
            "reversed": -case.slopes,
            "shuffled": np.random.default_rng(0).permutation(case.slopes),
            "too steep": 50 * case.slopes,
        }[hint]
        found = check_rejected(case, theta, slopes)
        assert found.gap >= 0.99 * (case.value(theta) - case.value(case.best))


@pytest.mark.parametrize("name", FREE)
def test_huge_coefficients_along_a_null_direction_excuse_nothing(name):
    case, null = make(name, "dependent"), np.array([1.0, -1, -1, 0, 0, 0, 0])
    miss = case.nudged(np.eye(7)[3], 1e-5)
    for size in 10.0 ** np.arange(3, 20, 2):
        assert not verdict(case, miss + size * null, case.slopes).optimality <= TOL
    found = verdict(case, case.best + 1e14 * null, case.slopes)
    assert found.blurred and found.optimality > TOL


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("name", NAMES)
def test_coefficients_that_overflow_are_rejected(name, bad):
    case = make(name)
    theta = case.best.copy()
    theta.flat[0] = bad
    assert not verdict(case, theta, case.slopes).optimality <= TOL


def test_an_escape_is_put_down_to_its_column():
    case = separable()
    found = verdict(case, case.best)
    assert np.flatnonzero(found.escape[:-1] > 1e-3).tolist() == [0]
    assert found.optimality <= TOL  # of the other rows
    assert verdict(case, case.nudged(np.eye(7)[1], 1e-4)).optimality > TOL


@pytest.mark.parametrize(
    "name", ["logistic", "lasso", "quantile", "softmax", "separable"]
)
@slow_but("lasso", "quantile", "separable")
def test_the_verdict_is_the_same_under_jit(name):
    case = separable() if name == "separable" else make(name)
    miss = case.nudged(directions(case)[-1], 1e-5)
    compiled = judge_of(case, jax.numpy)
    for theta in case.best, miss:
        host, traced = verdict(case, theta, case.slopes), compiled(theta, case.slopes)
        assert (traced.optimality <= TOL) == (theta is case.best)
        assert_allclose(traced.optimality**2, host.optimality**2, 2e-3, 1e-10)
        assert_allclose(traced.objective, host.objective, 1e-12)
        assert_allclose(traced.escape, host.escape, 1e-4, 1e-6)
        assert (traced.blurred, traced.coarse) == (host.blurred, host.coarse)
