"""A concave penalty as a run of weighted L1 penalties (Zou and Li, 2008).

Each lies above the penalty and touches it at the last fit, so the objective falls. The
strength comes down by stages from where the first coefficient enters, which picks the
stationary point that lies on the path.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array, loop, namespace, only_if, pick, put, stack_map
from jaxlin.losses import PiecewiseLinear
from jaxlin.problem.hessian import Operator
from jaxlin.problem.problem import Problem, stack_kinks
from jaxlin.solvers import SGD, Newton, Solver
from jaxlin.solvers.base import Result
from jaxlin.solvers.lagrangian import Multipliers

_FALL = 0.85  # of the strength, from one stage to the next
_ON_PATH = 1e-4  # a relative gain that is small enough to go on to the next stage
#: How far to try along Newton's step, and along the last round's.
_LEAPS = (0, 0), (1, 0), (0.3, 0), (0, 1), (0, 4), (0, 20)


class _Round(NamedTuple):
    result: Result
    start: Array  # of the next round
    multiple: Array  # of the strength
    going: Array


class Reweighted(Solver):
    """`max_iter` counts the rounds, each of which runs `inner`."""

    inner: Solver = Newton()

    def run(self, problem: Problem, theta: Array) -> Result:
        xp, kinked = namespace(theta), isinstance(problem.loss, PiecewiseLinear)
        penalty: Any = problem.penalty
        exact = xp.maximum(1e-6 * self.tol**2, problem.design.eps)
        if isinstance(self.inner, SGD):  # it only gets close
            exact = _ON_PATH

        def next_stage(theta: Array, gradient: Array, multiple: Array) -> Array:
            """Just below where another coefficient enters."""
            waiting = (theta == 0) & (penalty.l1 > 0)
            entry = xp.where(waiting, penalty.pressure(gradient), 0).max()
            return xp.maximum(_FALL * xp.minimum(multiple, entry), 1)

        def again(last: _Round) -> _Round:
            stage = problem.replace(penalty=penalty.scaled(last.multiple))
            convex = stage.replace(penalty=stage.penalty.majorant(last.start))
            result = self.inner.run(convex, last.start)
            theta, hinted = result.theta, isinstance(result.work, Multipliers)
            local = stage.evaluate(stage.predict(theta))
            slopes = result.work.slope if hinted else last.result.work.slope
            slope = slopes.sum(axis=0) * stage.weight if hinted else local.slope
            gradient = stage.design.tdot(slope)
            value = abs(local.value) + stage.penalty(theta)
            # What the weights of this fit would add to its gain, to first order.
            moved = stage.penalty.majorant(theta).l1 - convex.penalty.l1
            drift = abs(moved) @ abs(theta - last.start)
            settled = drift <= pick(last.multiple > 1, _ON_PATH, exact) * value
            multiple = pick(
                settled, next_stage(theta, gradient, last.multiple), last.multiple
            )
            going = ~(settled & (last.multiple == 1)) & xp.isfinite(value)
            start = only_if(
                going & ~settled & (not kinked),
                lambda: _leap(stage, theta, last.start, local, gradient),
                theta,
            )
            count = last.result.n_iter + 1
            result = Result(
                theta,
                result.optimality,
                result.converged & ~going,
                count,
                Multipliers(slopes),
            )
            return _Round(result, start, multiple, going & (count < self.max_iter))

        # Rows on a kink count half for each side, so that rounding does not pick the path.
        sides = (1 - 1e-6, 1 + 1e-6) if kinked else (1.0,)
        slope = sum(problem.evaluate(problem.predict(a * theta)).slope for a in sides)
        gradient = problem.design.tdot(slope) / len(sides)
        slopes = 0 * stack_kinks(problem.y, problem.loss)[0] if kinked else None
        unset = Result(theta, np.inf + 0 * theta[0], np.False_, 0, Multipliers(slopes))
        first = _Round(unset, theta, next_stage(theta, gradient, np.inf), np.True_)
        result = loop(xp, lambda last: last.going, again, first).result
        return result if kinked else result._replace(work=None)


def _leap(
    whole: Problem, theta: Array, old: Array, local: Any, gradient: Array
) -> Array:
    """Reweighting alone creeps where the penalty all but cancels the loss's curvature."""
    xp, problem, index = namespace(theta), whole, slice(None)
    if xp is np:
        used = (theta != 0).reshape(-1, whole.design.width).any(axis=0)
        used[0] = True
        columns = np.flatnonzero(used[: whole.design.matrix.shape[1]])
        if 2 * len(columns) < len(used):
            problem, index = whole.columns(columns, theta)
    penalty: Any = problem.penalty
    own, hessian = theta[index], Operator.of(problem.design, local.curvature)
    tangent = penalty.at_face(own, gradient[index], hessian.diagonal)
    respond = penalty.face_inverse(tangent, hessian, hessian.inverse, 1e-6, 1e-12)
    newton, last = respond(tangent.pull)[0], (own - old[index]) * (own != 0)

    def reached(shares: Array) -> Array:
        move = shares[0] * newton + shares[1] * last
        return penalty.feasible(xp.where(penalty.room(own, move) > 1, own + move, 0))

    leaps = xp.asarray(_LEAPS, theta.dtype)
    values = stack_map(xp, lambda shares: problem.objective(reached(shares)), leaps)
    # Newton's step may gain less than rounding shows.
    values = values - 8 * problem.design.eps * abs(values) * (
        np.arange(len(leaps)) == 1
    )
    best = reached(leaps[xp.where(values == values, values, np.inf).argmin()])
    return put(theta, index, best)
