"""A penalty that is known only by its value and its proximal map, such as a user's.

Its map takes one step for all the coefficients. But where it treats blocks of them apart,
each block can take the map's answer for a step that suits its columns' units.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import (
    Array,
    LinearMap,
    Namespace,
    bounded_jit,
    fetch,
    namespace,
    put,
)
from jaxlin.design import Design
from jaxlin.linalg.conjugate_gradients import conjugate_gradients
from jaxlin.penalties import Penalty
from jaxlin.problem.hessian import Hessian
from jaxlin.problem.regulariser import Regulariser, Tangent, spread

_TIERS = 8  # different steps
_PROBE = 1e6  # the size of coefficients that no block leaves at zero


class ByProx(Regulariser):
    penalty: Any = None
    multiple: Array = 1.0  # that `scaled` has made of it
    units: Array = 1.0  # it sees the coefficients times these
    tiers: Array = None  # shaped like the coefficients; those of one tier share a step
    places: Array = None  # theirs among all the unknowns
    #: If it is restricted, the places of its own unknowns, and the values of them all.
    index: Array = None
    around: Array = None

    separable = closed_form = False
    selects = True

    @property
    def smooth(self) -> bool:
        return False

    def strength(self) -> float:
        return float(self.multiple)

    def over(self, design: Design, squares: Any) -> Self:
        places = design.unflatten(np.arange(design.size)).T[: design.matrix.shape[1]]
        units = spread(design, self.units, 1.0)
        squares = squares()[places % design.width] / units[places] ** 2
        tiers = fetch(_tiers(self.penalty, squares))
        return self.replace(l2=0 * units, units=units, tiers=tiers, places=places)

    def with_numbers_of(self, other: Self, design: Design) -> Self:
        """`other` laid over the design, without probing it again."""
        units = spread(design, other.units, 1.0)
        return self.replace(penalty=other.penalty, units=units)

    def weighted(self, factor: Array, units: Array) -> Self:
        return self.replace(units=units)

    def scaled(self, factor: Array) -> Self:
        penalty = self.penalty.scaled(factor)
        return self.replace(penalty=penalty, multiple=factor * self.multiple)

    def restricted(self, index: Array, theta: Array) -> Self:
        return self.replace(l2=self.l2[index], index=index, around=theta)

    def _whole(self, own: Array, others: Array = None) -> Array:
        if self.index is None:
            return own
        return put(
            self.around if others is None else 0 * self.around + others, self.index, own
        )

    def _own(self, whole: Array) -> Array:
        whole = fetch(whole)
        return whole if self.index is None else whole[self.index]

    def _seen(self, own: Array, others: Array = None) -> Array:
        return self._whole(own, others) * self.units

    def __call__(self, theta: Array) -> Array:
        return fetch(_value(self.penalty, self._seen(theta)[self.places]))

    def rough_change(self, old: Array, new: Array) -> Array:
        return self(new) - self(old)

    def _steps(self, step: Array) -> Array:
        step = self._whole(step, np.inf) * self.units**2
        return _least(self.tiers, step[self.places])

    def common_step(self, step: Array) -> Array:
        shared = fetch(self._steps(step))[self.tiers] / self.units[self.places] ** 2
        return self._own(put(self._whole(step), self.places, shared))

    def tangent(self, theta: Array, gradient: Array, diagonal: Array) -> Tangent:
        """Where to linearise the map, for a Hessian with this `diagonal`.

        A short step picks the face. Rounding would hide a faint curvature from it, so the
        same face is then reached by a longer one, along the subgradient that it found.
        """
        xp = namespace(diagonal)
        diagonal = xp.where(diagonal > 0, diagonal, diagonal.max() + 1e-300)
        short = self.common_step(1 / diagonal)
        point = theta - short * gradient
        near, signs = self.prox(point, short), _signs(xp, len(theta))
        # Past the inverse of the penalty's curvature, the Jacobian is badly conditioned.
        kept = self._jacobian(point, short)(signs)
        bend = (kept != 0) * abs(signs - kept) / short
        longest = xp.maximum(1e4 * short, 1e-10 / self.common_step(diagonal))
        step = xp.maximum(self.common_step(1 / (bend + 1 / longest)), short)
        point = near - step * (gradient + (near - theta) / short)
        reached = self.prox(point, step)
        return Tangent(
            point, step, reached - theta, (reached - point) / step - gradient
        )

    def prox(self, theta: Array, step: Array) -> Array:
        return self.prox_for(step)(theta)

    def prox_for(self, step: Array) -> LinearMap:
        prox = functools.partial(
            _prox, self.penalty, self.tiers, self.places, self._steps(step)
        )
        units = self._own(self.units)
        return lambda theta: self._own(prox(self._seen(theta))) / units

    def feasible(self, theta: Array) -> Array:
        return self.undivided().prox(
            theta, 0 * theta + np.finfo(theta.dtype).tiny ** 0.5
        )

    def undivided(self) -> Self:
        """With one step for all, which is right whatever the blocks are."""
        return self.replace(tiers=0 * self.tiers)

    def residual(
        self, theta: Array, gradient: Array, diagonal: Array, index: Any = slice(None)
    ) -> Array:
        step = self.common_step(1 / diagonal)
        return ((theta - self.prox(theta - step * gradient, step)) / step)[index]

    def excess(self, theta: Array, gradient: Array, diagonal: Array) -> Array:
        return abs(self.residual(theta, gradient, diagonal))

    def unheld(self) -> Array:
        return (
            put(self.l2 == 0, self.places, False) if self.index is None else self.l2 < 0
        )

    def _jacobian(self, point: Array, step: Array) -> LinearMap:
        """That of the map, in the coefficients that the penalty sees."""
        at = (
            self.penalty,
            self.tiers,
            self.places,
            self._steps(step),
            self._seen(point),
        )
        return lambda v: self._own(_follow(*at, self._whole(v, 0.0)))

    def face_inverse(
        self,
        tangent: Tangent,
        hessian: Hessian,
        invert: Callable[[Array, Array], LinearMap],
        tol: float,
        jitter: float = 1e-21,
    ) -> Callable[[Array], tuple[Array, Array]]:
        """From a pull on θ = prox(point) to the move that it causes, and if that was found.

        With D the map's Jacobian and H the Hessian, the move is
        D·u for (D·H·D + D·(1 − D)/step)·u = D·pull: semismooth Newton (Qi and Sun, 1993).
        `invert(ridge, free)` approximates the inverse of H plus a ridge.
        """
        point, step = tangent[:2]
        xp, eps = namespace(point), np.finfo(point.dtype).eps
        follow, units = self._jacobian(point, step), self._own(self.units)
        step = step * units**2

        def held_back(u: Array, move: Array) -> Array:
            """Its rounding errors would hide the directions in which columns cancel."""
            return (u - move) * (abs(u - move) > 8 * eps * abs(u))

        def system(u: Array) -> Array:
            move = follow(u)
            felt = hessian.dot(move / units) / units
            return follow(felt + (held_back(u, move) + jitter * u) / step)

        # For a separable penalty, these are the diagonals of D and 1 − D.
        probes = [(v, follow(v)) for v in (_signs(xp, len(step), k) for k in (0, 1))]
        share = xp.minimum(sum(abs(move) for _, move in probes) / 2, 1)
        held = sum(abs(held_back(v, move)) for v, move in probes) / 2
        free, share = share > 0, xp.maximum(share, eps)
        inverse = invert(units**2 * (held + jitter) / (share * step), free)
        share = share / units

        def respond(pull: Array) -> tuple[Array, Array]:
            u, found = conjugate_gradients(
                system,
                lambda r: free * inverse(free * r / share) / share,
                follow(pull / units),
                tol,
                min(3 * len(step) + 200, 2000),
            )
            return follow(u) / units, found

        return respond


def _signs(xp: Namespace, count: int, seed: int = 0) -> Array:
    return xp.sign(xp.cos((xp.arange(count) + 0.3 * seed) ** 2.0))


@bounded_jit
def _value(penalty: Penalty, coef: Array) -> Array:
    return jnp.asarray(penalty(coef), coef.dtype)


@bounded_jit
def _least(tiers: Array, step: Array) -> Array:
    within = tiers.reshape(-1) == jnp.arange(_TIERS)[:, None]
    least = jnp.where(within, step.reshape(-1), np.inf).min(axis=1)
    return jnp.where(least < np.inf, least, least.min())


@bounded_jit
def _prox(
    penalty: Penalty, tiers: Array, places: Array, steps: Array, theta: Array
) -> Array:
    answers = jax.vmap(penalty.prox, (None, 0))(theta[places], steps)
    own = jnp.take_along_axis(answers, tiers[None], axis=0)[0]
    return theta.at[places].set(own.astype(theta.dtype))


@bounded_jit
def _follow(*arguments: Any) -> Array:
    *fixed, point, move = arguments
    return jax.jvp(functools.partial(_prox, *fixed), (point,), (move,))[1]


@bounded_jit
def _tiers(penalty: Penalty, squares: Array) -> Array:
    """Each block's tier, by the largest of its columns; one tier if no blocks show."""
    penalty, squares = jax.lax.stop_gradient((penalty, squares))
    level = jnp.log(jnp.where(squares > 0, squares, squares.max() + 1e-30))
    width = jnp.maximum((level.max() - level.min()) / _TIERS, 1.0)
    tiers = jnp.minimum((level.max() - level) // width, _TIERS - 1).astype("int32")
    place = jnp.arange(tiers.size, dtype=squares.dtype).reshape(tiers.shape)
    point, other = (_PROBE * jnp.tan(place**2 + k) for k in (1, 2))
    step = 1e-3 * jnp.minimum(
        abs(point).min(), point.size * _PROBE**2 / abs(penalty(point))
    )
    step = jnp.where(step > 0, step, 1.0)

    def look(tier: Array) -> tuple[Array, Array]:
        """What this tier and those above it reach, and whether the rest ignores that."""
        pushed = (tiers <= tier) * jnp.sin(place + 1)
        moved = jax.jvp(lambda w: penalty.prox(w, step), (point,), (pushed,))[1]
        reached = (moved != 0) | (tiers <= tier)
        apart = True
        for w in point, -point:
            whole = penalty.prox(w, step)
            for side in reached, ~reached:
                again = penalty.prox(jnp.where(side, w, other), step)
                apart &= (abs(again - whole) * side <= 1e-12 * abs(w)).all()
        return reached, apart

    reached, apart = jax.vmap(look)(jnp.arange(_TIERS - 1))
    return (~reached.T & apart).sum(axis=-1, dtype="int32").T
