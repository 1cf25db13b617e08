"""A quadratic plus a non-smooth penalty, solved exactly.

Each step takes some accelerated proximal-gradient steps, which choose a face, and then
minimises on that face by linear solves. Leading axes of θ are separate problems that
share the Hessian, so their products are one matrix product.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, LinearMap, Namespace, inner, loop, namespace, pick
from jaxlin.problem.hessian import Explicit
from jaxlin.problem.problem import Problem
from jaxlin.problem.quadratic import Quadratic
from jaxlin.solvers.base import Result, Solver, State, Step, iterate
from jaxlin.solvers.block_pivoting import BlockPivots
from jaxlin.solvers.proximal.face import settle, settle_by_prox, settle_curved
from jaxlin.solvers.proximal.spectral import quick_product

_FACE_FOUND = 1e-4  # at this optimality the signs have all but settled


def patience(xp: Namespace, most: int) -> int:
    """The steps to allow. On the host a stronger method takes over from a slow fit."""
    return min(most, 15) if xp is np else most


def _lipschitz(q: Quadratic, product: LinearMap, metric: Array) -> Array:
    """The Hessian's largest eigenvalue in the metric: a bound, or else an estimate."""
    xp, root = namespace(metric), metric**-0.5
    if isinstance(q.hessian, Explicit) and len(metric) <= 64:
        return xp.maximum((root * (abs(q.hessian.matrix) @ root)).max(), 0.1)

    def power(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        image = root * product(root * state[0])
        norm = xp.sqrt(image @ image)
        return image / (norm + (norm == 0)), norm, state[2] + 1

    first = (0.3 + xp.cos(xp.arange(len(metric), dtype=metric.dtype) ** 2)) * (
        metric > 1e-18
    )
    norm = loop(xp, lambda s: s[2] < 6, power, (first, 0 * metric[0], 0))[1]
    return xp.maximum(1.2 * norm, 0.1)


def _step_budget(theta: Array, slope: Array, q: Quadratic) -> int:
    """How many gradient steps take as long, on the host, as a few solves on the face."""
    size, lanes = theta.shape[-1], theta.size // theta.shape[-1]
    free = size
    if q.penalty.l1 is not None:
        free = (
            (np.count_nonzero(theta) + np.count_nonzero(abs(slope) > q.penalty.l1))
            / 2
            / lanes
        )
    step = 15 + 0.01 * theta.size + 1e-4 * size**2 * (1 + 0.3 * lanes)  # microseconds
    factors = min(lanes, 3) if size > 200 else lanes
    solve = 30 + 20 * lanes + factors * (3e-3 * free**2 + 1e-5 * free**3)
    return int(min(max((5 if size > 200 else 2) * solve / step, 4), 400))


class _Momentum(NamedTuple):
    theta: Array
    downhill: Array  # a plain gradient step from θ
    ahead: Array  # the same, from the extrapolated point
    gain: Array
    age: Array
    left: Array


def _accelerate(
    q: Quadratic,
    product: LinearMap,
    theta: Array,
    slope: Array,
    length: Array,
    count: int,
    enough: Array,
) -> Array:
    """FISTA with restarts. It stops early once a step's squared size is `enough`."""
    xp, prox, metric = namespace(theta), q.penalty.prox_for(length), 1 / length

    def step(s: _Momentum) -> _Momentum:
        theta = prox(s.ahead)
        gain = theta - s.theta
        # A gradient step is affine in its starting point, so it can be extrapolated.
        shift = gain - length * product(gain)
        downhill = s.downhill + shift
        pull = metric * (gain - s.gain)
        age = (s.age + 1) * (inner(pull, gain) > 0)
        push = age / (age + 3)
        left = s.left - 1
        if xp is np and left % 8 == 0 and (inner(pull, gain - s.gain) <= enough).all():
            left = 0
        return _Momentum(
            theta, downhill, downhill + push * shift, push * gain, age, left
        )

    downhill = theta - length * slope
    first = _Momentum(
        theta, downhill, downhill, 0 * theta, 0 * inner(theta, theta), count
    )
    return loop(xp, lambda s: s.left > 0, step, first).theta


class _Carry(NamedTuple):
    slope: Array
    lipschitz: Array
    damping: Array


def _start(
    q: Quadratic, theta: Array, tol: Array, shrink: Array, enough: Array
) -> tuple[Step, State]:
    xp, penalty, hessian = namespace(theta), q.penalty, q.hessian
    eps, lanes = hessian.eps, theta.ndim > 1
    has_matrix, by_prox = isinstance(hessian, Explicit), not penalty.separable
    has_faces = penalty.separable or penalty.selects
    exact = has_matrix or hessian.matrix is not None
    metric = xp.maximum(hessian.diagonal, np.finfo(theta.dtype).tiny ** 0.5)
    metric = 1 / penalty.common_step(1 / metric.astype(theta.dtype))
    slope = q.slope(theta)
    zero = 0 * inner(theta, theta)
    # With a factorisation, go on to rounding level: in a badly conditioned problem a
    # tiny violation can hide a large gain.
    aim = tol * (1e-8 if exact else 1e-3)
    # Along weak directions, even one below rounding level can. There the gain decides.
    by_gain = hessian.resolves_weak_directions()
    first = 1 + zero[..., 0] if lanes else 1 + zero
    if not (exact or by_prox):
        aim = xp.maximum(aim, shrink * q.optimality(theta, slope))
    rough = xp is np and enough > 0
    if xp is np and has_matrix and not (by_prox or lanes):
        guess, solved = BlockPivots.of(q, len(theta)).solve(penalty, theta)
        if solved:
            # Newton's step is a difference from the anchor, and needs all its digits.
            guess = settle(q, guess, zero, np.True_, 1)[0]
            carry = _Carry(q.slope(guess), zero, zero)
            end = State(guess, q.optimality(guess, carry.slope), np.True_, carry)
            if end.optimality <= aim:
                return lambda _: end, State(theta, first, first < 0, carry)
    product = quick_product(q)

    def step(state: State) -> State:
        old, (old_slope, lipschitz, damping) = state.theta, state.work
        value = abs(q.objective(old, old_slope))
        count = _step_budget(old, old_slope, q) if xp is np and has_matrix else 30
        goal = (
            enough if rough else xp.minimum(_FACE_FOUND, 1e-2 * state.optimality.max())
        )
        length = 1 / (lipschitz * metric)
        small = 2 * value * goal**2 / lipschitz
        theta = old
        if has_faces:
            theta = _accelerate(q, product, old, old_slope, length, count, small)
        if has_faces and not (has_matrix and len(metric) <= 64):
            # A rise shows that the estimate of the Lipschitz constant was too low.
            rose = ~(
                q.gain(old, old_slope, theta, q.slope(theta)) >= -(eps**0.5) * value
            )
            theta, lipschitz = (
                xp.where(rose, old, theta),
                pick(rose.any(), 2, 1) * lipschitz,
            )
        if rough:
            slope = q.slope(theta)
            optimality = q.optimality(theta, slope)
            if (optimality <= 3 * enough).all():
                return State(
                    theta,
                    optimality,
                    optimality >= 0,
                    _Carry(slope, lipschitz, damping),
                )
        violation = None
        if by_prox and penalty.closed_form:
            theta, damping = settle_curved(q, theta, damping, 10 if exact else 3)
        elif by_prox:
            theta, violation = settle_by_prox(q, theta, 1 / (lipschitz * metric))
        else:
            wanted = ~state.done[:, None] if lanes else ~state.done
            theta = xp.where(wanted, theta, old) if lanes else theta
            rounds = 50 if exact else 3
            theta, damping = settle(q, theta, damping, wanted, rounds)
        slope = q.slope(theta)
        optimality = q.optimality(theta, slope, violation)
        done = optimality <= xp.maximum(aim, enough)
        if xp is not np or by_gain or not done.all():
            gain = q.gain(old, old_slope, theta, slope)
            steady = (state.work.damping <= eps) & (lipschitz == state.work.lipschitz)
            stuck = steady & (gain <= 0.01 * eps * value)
            settled = steady & (gain <= xp.maximum(0.01 * tol**2, eps) * value)
            if lanes:
                stuck, settled = stuck[:, 0], settled[:, 0]
            done = (done & settled if by_gain else done) | state.done | stuck
        return State(theta, optimality, done, _Carry(slope, lipschitz, damping))

    carry = _Carry(slope, _lipschitz(q, product, metric), zero)
    return step, State(theta, first, first < 0, carry)


def minimise(
    q: Quadratic, theta: Array, tol: Array, max_iter: Array, shrink: Array = 0.0
) -> Result:
    """Without a factorisation, stop early once the violation has shrunk by `shrink`."""
    return iterate(*_start(q, theta, tol, shrink, 0.0), tol, max_iter, q.hessian.eps)


class ProximalGradient(Solver):
    """For the squared loss with any penalty. Finishes with solves on the support.

    It skips those if it reaches an optimality that is `enough`.
    """

    enough: Array = 0.0

    def check(self, problem: Problem) -> None:
        self.require(problem.least_squares, "the squared loss")

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        return _start(Quadratic.of(problem, theta), theta, self.tol, 0.0, self.enough)
