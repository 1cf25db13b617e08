"""A quadratic plus a non-smooth penalty, solved exactly.

Each step takes some accelerated proximal-gradient steps, which choose a face (the signs
and the active bounds), and then minimises on that face by linear solves. Leading axes of
θ are separate problems that share the Hessian, so their products are one matrix product.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxlin.backend import (
    Array,
    Frozen,
    branch,
    clip,
    fetch,
    inner,
    kernel,
    loop,
    namespace,
)
from jaxlin.design import Design
from jaxlin.solvers.base import Result, Solver, State, Step, iterate
from jaxlin.solvers.curvature import Curvature
from jaxlin.solvers.hessian import Explicit, Hessian, Operator, cheaper_form
from jaxlin.solvers.problem import Problem, advance
from jaxlin.solvers.regulariser import Regulariser, UserRegulariser

_TRIALS = 5  # step lengths tried between a full step and the first kink
_inner = kernel(inner)


class Quadratic(Frozen):
    """A quadratic loss, known by its value and gradient at `anchor`, plus a penalty."""

    hessian: Hessian
    anchor: Array
    value: Array
    gradient: Array
    penalty: Regulariser

    @classmethod
    def of(cls, problem: Problem, theta: Array) -> "Quadratic":
        """The problem itself, if its loss is squared."""
        if problem.summary is not None:
            return problem.summary.replace(penalty=problem.penalty)
        design, weight = problem.design, problem.weight
        hessian: Hessian
        if cheaper_form(design) == "matrix":
            hessian = Explicit(problem.moment("gram").astype(theta.dtype), design.eps)
        else:
            hessian = Operator.of(design, Curvature(weight))
        return cls(
            hessian, theta, *squared_error(problem, theta, design), problem.penalty
        )

    def slope(self, theta: Array) -> Array:
        return self.gradient + self.hessian.dot(theta - self.anchor)

    def objective(self, theta: Array, slope: Array) -> Array:
        rise = 0.5 * inner(theta - self.anchor, slope + self.gradient)
        return self.value + rise + self.penalty(theta)


def squared_error(problem: Problem, theta: Array, wrt: Design) -> tuple[Array, Array]:
    """The squared loss at each θ, and its gradient in the unknowns of `wrt`."""
    error = advance(problem.predict(theta), -1.0, problem.y)
    pull = Curvature(problem.weight).times(error)
    value = namespace(theta).asarray(0.5 * fetch(_inner(pull, error)), theta.dtype)
    return value, wrt.tdot(pull)


def violation_size(
    violation: Array, theta: Array, diagonal: Array, objective: Array, eps: float
) -> Array:
    """Each coordinate's violation, free of units and of what rounding explains."""
    xp = namespace(violation)
    noise = 8 * eps * xp.sqrt(inner(diagonal * theta, theta) + 2 * abs(objective))
    excess = xp.maximum(abs(violation) / xp.sqrt(diagonal) - noise, 0)
    return excess / (xp.sqrt(2 * abs(objective)) + noise + (noise == 0))


class _Point(NamedTuple):
    theta: Array
    slope: Array


class _Momentum(NamedTuple):
    at: _Point
    ahead: _Point
    age: Array
    lipschitz: Array
    left: Array


def _accelerate(
    q: Quadratic, at: _Point, metric: Array, lipschitz: Array, count: int
) -> tuple[Array, Array]:
    """FISTA in a diagonal metric, with restarts. It learns the Lipschitz constant."""
    xp = namespace(at.theta)

    def step(s: _Momentum) -> _Momentum:
        length = 1 / (s.lipschitz * metric)
        theta = q.penalty.prox(s.ahead.theta - length * s.ahead.slope, length)
        move = theta - s.ahead.theta
        image = q.hessian.dot(move)
        stretched = metric * move
        bend, reach = inner(move, image).sum(), inner(move, stretched).sum()

        def shorten() -> _Momentum:
            lipschitz = xp.maximum(1.3 * s.lipschitz, 1.1 * bend / reach)
            return s._replace(lipschitz=lipschitz, left=s.left - 0.25)

        def accept() -> _Momentum:
            slope, gain = s.ahead.slope + image, theta - s.at.theta
            age = (s.age + 1) * (inner(stretched, gain) > 0)
            push = age / (age + 3)
            ahead = _Point(theta + push * gain, slope + push * (slope - s.at.slope))
            return _Momentum(_Point(theta, slope), ahead, age, s.lipschitz, s.left - 1)

        return branch(xp, bend > s.lipschitz * reach, shorten, accept)

    age = 0 * inner(at.theta, at.theta)
    first = _Momentum(at, at, age, lipschitz, 0 * lipschitz + count)
    end = loop(xp, lambda s: s.left > 0, step, first)
    return end.at.theta, end.lipschitz


class _Face(NamedTuple):
    theta: Array
    damping: Array
    open: Array
    rounds: Array


def _settle(
    q: Quadratic, theta: Array, damping: Array, wanted: Array, rounds: int
) -> tuple[Array, Array]:
    """Minimise on θ's face, dropping coordinates as they reach its edges.

    A nearly singular face gives a long step that is cut short at its first kink. Damping
    then shortens the next one, so that it can drop many coordinates at once.
    """
    xp, penalty, hessian = namespace(theta), q.penalty, q.hessian

    def step(s: _Face) -> _Face:
        theta, slope = s.theta, q.slope(s.theta)
        low, high = penalty.face(theta)
        free = (low < theta) & (theta < high) & s.open
        ridge = penalty.l2 + s.damping * hessian.diagonal
        move = hessian.solve(-slope - penalty.slope(theta), ridge, free, 0.02)
        target = theta + move
        beyond = (target < low) | (target > high)

        def search() -> _Face:
            room = (xp.where(move > 0, high, low) - theta) / xp.where(beyond, move, 1)
            kink = xp.where(beyond, room, 1).min(axis=-1, keepdims=theta.ndim > 1)
            kink = kink * (1 + 4 * hessian.eps)

            def trial(last: tuple[Array, ...]) -> tuple[Array, ...]:
                best, length, failing, tries = last
                length = xp.where(failing, kink ** (tries / _TRIALS), length)
                new = clip(theta + length * move, low, high)
                mean_slope = slope + 0.5 * hessian.dot(new - theta)
                rise = inner(new - theta, mean_slope) + penalty.change(theta, new)
                return new, length, (rise > 0) & (kink < 1), tries + 1

            first = theta, kink, kink == kink, 0 * kink
            new, length, *_ = loop(
                xp, lambda t: (t[2] & (t[3] <= _TRIALS)).any(), trial, first
            )
            more = xp.maximum(s.damping, hessian.eps) * clip(0.05 / length, 3, 1e3)
            damping = xp.where(length < 0.05, xp.minimum(more, 1), s.damping)
            damping = xp.where(length == 1, s.damping / 5, damping)
            cut = kink < 1
            return _Face(
                new, xp.where(cut, damping, s.damping / 100), cut, s.rounds + 1
            )

        def arrive() -> _Face:
            return _Face(target, s.damping / 100, s.open & False, s.rounds + 1)

        # Under a trace the search alone is cheaper: it accepts a full step at once.
        return branch(xp, xp is not np or bool(beyond.any()), search, arrive)

    def going(s: _Face) -> Array:
        return s.open.any() & (s.rounds < rounds)

    end = loop(xp, going, step, _Face(theta, damping, wanted, 0))
    return end.theta, end.damping


def _settle_by_prox(q: Quadratic, theta: Array, length: Array) -> tuple[Array, Array]:
    """For a user's penalty: a Newton step on the fixed point of the proximal map.

    Returns the new θ and a subgradient of the objective there.
    """
    xp = namespace(theta)

    def forward(theta: Array) -> Array:
        return q.penalty.prox(theta - length * q.slope(theta), length)

    if isinstance(q.hessian, Explicit):
        identity = xp.eye(len(theta), dtype=theta.dtype)
        pull = jax.jacfwd(q.penalty.prox)(theta - length * q.slope(theta), length)
        matrix = q.hessian.matrix * (1 + q.hessian.eps**0.75 * identity)
        jacobian = identity - pull + pull @ (length[:, None] * matrix)
        move = xp.linalg.solve(jacobian, forward(theta) - theta)
        shares = xp.asarray([1, 0.5, 0.25, 0.1, 0.01, 1e-3], theta.dtype)
        trials = xp.concatenate([theta + shares[:, None] * move, theta[None]])
        values = jax.vmap(lambda t: q.objective(t, q.slope(t)))(
            jax.vmap(forward)(trials)
        )
        good = values <= xp.nanmin(values) + 8 * q.hessian.eps * abs(q.value)
        theta = trials[good.argmax()]
    new = forward(theta)
    return new, (theta - new) / length + q.hessian.dot(new - theta)


class _Carry(NamedTuple):
    slope: Array
    lipschitz: Array
    damping: Array


def _start(q: Quadratic, theta: Array, tol: Array, shrink: Array) -> tuple[Step, State]:
    xp, penalty, hessian = namespace(theta), q.penalty, q.hessian
    eps, exact = (
        hessian.eps,
        isinstance(hessian, Explicit) or hessian.matrix is not None,
    )
    tiny = np.finfo(theta.dtype).tiny ** 0.5
    metric = xp.maximum(hessian.diagonal, tiny)
    diagonal = metric + penalty.l2
    if isinstance(penalty, UserRegulariser):
        metric = 1 / penalty.common_step(1 / metric)
    # Spend about as long on gradient steps as on a solve.
    count = min(4 + theta.shape[-1] // 16, 40) if xp is np and exact else 30
    lanes = theta.ndim > 1

    def measure(theta: Array, slope: Array, violation: Array) -> tuple[Array, Array]:
        value = abs(q.objective(theta, slope)) + eps * abs(q.value)
        sizes = violation_size(violation, theta, diagonal, value, eps)
        return sizes.max(axis=-1), value

    slope = q.slope(theta)
    zero = 0 * inner(theta, theta)
    # With a factorisation, go on to rounding level: in a badly conditioned problem a
    # tiny violation can hide a large gain.
    aim = tol * (1e-8 if exact else 1e-3)
    first = 1e30 + zero[..., 0] if lanes else 1e30 + zero
    if not (exact or isinstance(penalty, UserRegulariser)):
        first = measure(theta, slope, penalty.violation(theta, slope))[0]
        aim = xp.maximum(aim, shrink * first)

    def step(state: State) -> State:
        old, carry = state.theta, state.work
        at = _Point(old, carry.slope)
        theta, lipschitz = _accelerate(q, at, metric, carry.lipschitz, count)
        damping = carry.damping
        if isinstance(penalty, UserRegulariser):
            theta, violation = _settle_by_prox(q, theta, 1 / (lipschitz * metric))
            slope = q.slope(theta)
        else:
            wanted = ~state.done[:, None] if lanes else ~state.done
            theta = xp.where(wanted, theta, old) if lanes else theta
            theta, damping = _settle(q, theta, damping, wanted, 50 if exact else 3)
            slope = q.slope(theta)
            violation = penalty.violation(theta, slope)
        optimality, value = measure(theta, slope, violation)
        done = optimality <= aim
        if xp is not np or not done.all():
            gain = 0.5 * inner(old - theta, slope + carry.slope) - penalty.change(
                old, theta
            )
            stuck = (gain <= 0.01 * eps * value) & (carry.damping <= eps)
            done = done | state.done | (stuck[:, 0] if lanes else stuck)
        return State(theta, optimality, done, _Carry(slope, lipschitz, damping))

    lipschitz = xp.ones((), theta.dtype)[()]
    return step, State(theta, first, first < 0, _Carry(slope, lipschitz, zero))


def minimise(
    q: Quadratic, theta: Array, tol: Array, max_iter: Array, shrink: Array = 0.0
) -> Result:
    """Without a factorisation, stop early once the violation has shrunk by `shrink`."""
    return iterate(*_start(q, theta, tol, shrink), tol, max_iter, q.hessian.eps)


class ProximalGradient(Solver):
    """For the squared loss with any penalty. Finishes with solves on the support."""

    def check(self, problem: Problem) -> None:
        self.require(problem.least_squares, "the squared loss")

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        return _start(Quadratic.of(problem, theta), theta, self.tol, 0.0)
