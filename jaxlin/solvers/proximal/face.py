"""Linear solves on a face: the points with the same signs and the same active bounds."""

from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array, branch, clip, inner, loop, namespace, stack_map
from jaxlin.problem.quadratic import Quadratic

_TRIALS = 5  # step lengths tried between a full step and the first kink


class _Face(NamedTuple):
    theta: Array
    damping: Array
    open: Array
    rounds: Array


def settle(
    q: Quadratic, theta: Array, damping: Array, wanted: Array, rounds: int
) -> tuple[Array, Array]:
    """Minimise on θ's face, dropping coordinates as they reach its edges.

    A nearly singular face gives a long step that is cut short at its first kink. Damping
    then shortens the next one, so that it can drop many coordinates at once.
    """
    xp, penalty, hessian = namespace(theta), q.penalty, q.hessian
    # Damping hides weak directions, so a damped step does not finish such a face.
    undamped = hessian.resolves_weak_directions()

    def damping_of(s: _Face) -> Array:
        # Large problems share one value, so that they can share a factorisation.
        return (s.damping * s.open).max() if theta.shape[-1] > 200 else s.damping

    def step(s: _Face) -> _Face:
        theta, slope = s.theta, q.slope(s.theta)
        low, high = penalty.face(theta)
        free = (low < theta) & (theta < high) & s.open
        ridge = penalty.l2 + damping_of(s) * hessian.diagonal
        move = hessian.solve(-slope - penalty.slope(theta), ridge, free, 0.02)
        target = theta + move
        beyond = (target < low) | (target > high)

        unfinished = s.open & undamped & (s.damping > hessian.eps)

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
            damping = xp.where(cut, damping, s.damping / 100)
            return _Face(new, damping, cut | unfinished, s.rounds + 1)

        def arrive() -> _Face:
            return _Face(target, s.damping / 100, unfinished, s.rounds + 1)

        # Under a trace the search alone is cheaper: it accepts a full step at once.
        return branch(xp, xp is not np or bool(beyond.any()), search, arrive)

    def going(s: _Face) -> Array:
        return s.open.any() & (s.rounds < rounds)

    end = loop(xp, going, step, _Face(theta, damping, wanted, 0))
    return end.theta, end.damping


def settle_curved(
    q: Quadratic, theta: Array, damping: Array, rounds: int
) -> tuple[Array, Array]:
    """As `settle`, by Newton's method, for a penalty that bends on its faces."""
    xp, hessian = namespace(theta), q.hessian
    penalty: Any = q.penalty
    accuracy = 1e-2 if hessian.matrix is None and penalty.selects else 1e-6

    fine = hessian.resolves_weak_directions() or not penalty.selects

    def step(s: _Face) -> _Face:
        theta, slope = s.theta, q.slope(s.theta)
        tangent = penalty.at_face(theta, slope, hessian.diagonal)
        jitter = s.damping + hessian.eps ** (1.3 if fine else 0.85)
        respond = penalty.face_inverse(
            tangent, hessian, hessian.inverse, accuracy, jitter
        )
        move = respond(tangent.pull)[0]
        room = penalty.room(theta, move)
        kink, noise = room.min(), hessian.eps * abs(q.value)

        def trial(last: tuple[Array, ...]) -> tuple[Array, ...]:
            tries = last[3]
            # Down to the first kink, and then by thirds.
            length = xp.minimum(kink, 1e-2) ** (tries / _TRIALS)
            length = xp.where(tries > _TRIALS, last[1] / 3, length)
            length = xp.where((length < kink) & (kink < last[1]), kink, length)
            new = xp.where(room > length, theta + length * move, 0)
            mean_slope = slope + 0.5 * hessian.dot(new - theta)
            rise = inner(new - theta, mean_slope) + penalty.change(theta, new)
            return new, length, rise, tries + 1

        first = theta, 1 + 0 * kink.clip(max=1), np.inf + 0 * noise, 0 * noise
        new, length, rise, _ = loop(
            xp, lambda t: ~(t[2] <= noise) & (t[3] <= 2 * _TRIALS), trial, first
        )
        more = xp.maximum(s.damping, hessian.eps) * clip(0.05 / length, 3, 1e3)
        damping = xp.where(length < 0.05, xp.minimum(more, 1), s.damping)
        damping = xp.where(length == 1, s.damping / 100, damping)
        taken = rise <= noise
        unfinished = taken & ((kink <= length) | (length < 1))
        return _Face(xp.where(taken, new, theta), damping, unfinished, s.rounds + 1)

    first = _Face(theta, damping, xp.asarray(True), 0)
    end = loop(xp, lambda s: s.open & (s.rounds < rounds), step, first)
    return end.theta, end.damping


def settle_by_prox(q: Quadratic, theta: Array, length: Array) -> tuple[Array, Array]:
    """A Newton step on the fixed point of the proximal map, for a penalty with no faces.

    Returns the new θ and a subgradient of the objective there.
    """
    xp, hessian = namespace(theta), q.hessian
    penalty: Any = q.penalty
    prox, tangent = (
        penalty.prox_for(length),
        penalty.tangent(theta, q.slope(theta), hessian.diagonal),
    )
    accuracy = 1e-8 if hessian.matrix is not None else 1e-2
    respond = penalty.face_inverse(
        tangent, hessian, hessian.inverse, accuracy, hessian.eps**0.85
    )
    move = tangent.move + respond(tangent.pull - hessian.dot(tangent.move))[0]

    def trial(share: Array) -> Array:
        start = theta + xp.where(share > 0, share * move, 0)
        new = prox(start - length * q.slope(start))
        subgradient = (start - new) / length + hessian.dot(new - start)
        return xp.stack([new, subgradient, 0 * new + q.objective(new, q.slope(new))])

    trials = stack_map(
        xp, trial, xp.asarray([1, 0.5, 0.2, 0.05, 0.01, 1e-3, 0], theta.dtype)
    )
    values = trials[:, 2, 0]
    best = trials[
        (values <= xp.nanmin(values) + 8 * hessian.eps * abs(q.value)).argmax()
    ]
    return best[0], best[1]
