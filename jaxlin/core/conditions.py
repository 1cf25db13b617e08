"""The conditions that hold at an optimum, and solves with their Jacobian.

The free unknowns balance the gradient, the others keep their zeros or follow their bounds,
and rows on a kink stay on it while their slopes change.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, LinearMap, loop, only_if, ratio
from jaxlin.core.linear_solve import linear_solve
from jaxlin.judge.typical import null_loss
from jaxlin.linalg.cholesky import checked_cholesky
from jaxlin.problem.accurate import accurate_inverse, factored_inverse
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Explicit, Operator
from jaxlin.problem.problem import Problem, stack_kinks

#: θ, and the slopes of the rows' kinks or None; or anything shaped like those.
Unknowns = tuple[Array, Array]

_ROUNDS = 25


class _Round(NamedTuple):
    move: Array
    slopes: Array
    pull: Array  # what is left unbalanced
    miss: Array  # how far the rows are from their kinks, times their weights
    going: Array
    count: Array


class Conditions:
    """At the optimum of `fixed`, which has no derivatives. `gram` may be its Hessian."""

    def __init__(
        self,
        fixed: Problem,
        gram: Explicit | None,
        theta: Array,
        slopes: Array,
        valid: Array,
    ) -> None:
        self.fixed, self.gram, self.theta, self.valid = fixed, gram, theta, valid
        design = fixed.design
        penalty: Any = fixed.penalty
        low, high = penalty.face(theta)
        self.free = (low < theta) & (theta < high)
        z = fixed.predict(theta)
        local = fixed.evaluate(z)
        self.bending = self.curvature = local.curvature.precise()
        slope = local.slope
        if slopes is not None:
            # A row has room in its slope or distance from its kink, and only traces of both.
            at, left, right = stack_kinks(fixed.y, fixed.loss)
            room = jnp.minimum(slopes - left, right - slopes) / (right - left)
            usual = jnp.mean(null_loss(fixed.response, fixed.weight, fixed.loss))
            self.on_kink = (room * usual > abs(z - at) + 1e-9 * usual) & (
                fixed.weight > 0
            )
            self.rightward, slope = (
                2 * slopes > left + right,
                fixed.weight * slopes.sum(axis=0),
            )
            self.width = self._width(usual)
            self.curvature = Curvature(
                fixed.weight * self.on_kink.sum(axis=0) / self.width
            )
        if not penalty.separable:
            typical = (slope**2 / (fixed.weight + (fixed.weight == 0))).sum() / (
                local.value + 1e-300
            )
            diagonal = design.squares(
                self.bending.diagonal() + 1e-3 * typical * fixed.weight
            )
            step = penalty.newton_step(diagonal)
            self.step = jnp.where(valid, step, 1)
            self.point = theta - step * design.tdot(slope)

    def _width(self, usual: Array) -> Array:
        """Over which to round the kinks, so that they are stiff beside the ridge."""
        fixed, theta = self.fixed, self.theta
        l2, squares = (
            fixed.penalty.l2,
            jnp.tile(fixed.moment("squares"), fixed.design.outputs or 1),
        )
        if not fixed.penalty.separable:
            l2 = fixed.penalty(theta) / (theta @ theta + 1e-300) + 0 * l2
        # θ itself shows how much the columns cancel.
        own = ratio((fixed.design.dot(theta) ** 2 @ fixed.weight).sum(), l2 @ theta**2)
        each = jnp.append(ratio(squares, l2), own)
        softest = jnp.where(each > 0, each, np.inf).min()
        # Wide ones blur the unknowns that the kinks pin, and narrow ones hide the ridge.
        width = jnp.minimum(
            1e-4 * softest, jnp.maximum(usual + (usual == 0), 1e-14 * each.max())
        )
        return width / fixed.design.n_rows

    def _residual(self, problem: Problem, unknowns: Unknowns) -> Unknowns:
        (theta, slopes), penalty, away = unknowns, problem.penalty, None
        z = problem.predict(theta)
        if slopes is None:
            slope = problem.loss.derivatives(z, problem.y)[1]
        else:
            at, left, right = stack_kinks(problem.y, problem.loss)
            slope = jnp.where(
                self.on_kink, slopes, jnp.where(self.rightward, right, left)
            ).sum(axis=0)
            away = jnp.where(self.on_kink, problem.weight * (z - at), slopes)
        gradient = problem.design.tdot(problem.weight * slope)
        if not penalty.separable:
            return theta - penalty.prox(theta - self.step * gradient, self.step), away
        held = theta
        for bound in penalty.lower, penalty.upper:
            held = (
                held
                if bound is None
                else jnp.where(self.theta == bound, theta - bound, held)
            )
        return jnp.where(self.free, gradient + penalty.slope(theta), held), away

    def _inverse(self) -> LinearMap:
        """Of the Hessian, with the kinks rounded, on the penalty's face."""
        fixed, free = self.fixed, self.free
        design, curvature, l2 = fixed.design, self.curvature, fixed.penalty.l2
        penalty: Any = fixed.penalty
        if not penalty.separable:
            hessian = Operator(design, curvature, None)

            def invert(ridge: Array, free: Array) -> LinearMap:
                return factored_inverse(design, curvature, ridge, free)

            respond = penalty.face_inverse(
                self.point, self.step, hessian.dot, invert, 1e-12
            )
            return lambda pull: respond(pull)[0]
        if self.gram is None:
            return accurate_inverse(design, curvature, l2, free)
        # Least squares reads the data again only if it is badly conditioned.
        matrix, eps = self.gram.matrix, self.gram.eps
        factor = checked_cholesky(
            matrix if penalty.smooth else matrix * jnp.outer(free, free), l2
        )
        doubtful = self.valid & ~(factor.condition**2 < eps**-0.3)
        return lambda pull: only_if(
            doubtful,
            lambda: accurate_inverse(design, curvature, l2, free)(pull),
            factor.solve_normal(free * pull),
        )

    def _respond(self, pull: Array, miss: Array) -> Unknowns:
        """The symmetric part of a solve. Kinks take the augmented Lagrangian method."""
        fixed, inverse = self.fixed, self._inverse()
        if miss is None:
            return inverse(pull), None
        design, weight, on_kink = fixed.design, fixed.weight, self.on_kink

        def again(last: _Round) -> _Round:
            step = inverse(last.pull + design.tdot(last.miss.sum(axis=0)) / self.width)
            rest = last.miss - on_kink * weight * design.dot(step)
            change = -ratio(rest, weight) / self.width
            move, slopes = last.move + step, last.slopes + change
            left = 0 * pull
            if (
                fixed.penalty.separable
            ):  # which takes back the errors of the stiff solve
                left = (
                    pull
                    - fixed.penalty.l2 * move
                    - design.tdot(weight * slopes.sum(axis=0))
                )
            unsettled = abs(change).max() > 1e-8 * abs(slopes).max()
            shrinking = (
                abs(move).max() < 0.1 * abs(last.move).max()
            )  # as it does if pinned
            going = (unsettled | shrinking) & (last.count < _ROUNDS)
            return _Round(move, slopes, left, rest, going, last.count + 1)

        first = _Round(0 * pull, 0 * miss, pull, on_kink * miss, True, 1)
        end = loop(jnp, lambda last: last.going, again, first)
        return end.move, jnp.where(on_kink, end.slopes, miss)

    def _solve(
        self,
        transposed: bool,
        respond: Callable[..., Unknowns],
        sides: Unknowns,
    ) -> Unknowns:
        """Some of a side moves θ directly, and some pulls on it."""
        (side, miss), fixed = sides, self.fixed
        design, penalty = fixed.design, fixed.penalty
        direct, pulling = ~self.free, self.free
        if not penalty.separable:
            direct, pulling = 1.0, 1 / self.step
        unmoved = penalty.separable and penalty.lower is None and penalty.upper is None
        if unmoved:
            solved = respond(side, miss)
        elif transposed:
            move, slopes = respond(side, miss)
            felt = self.bending.times(design.dot(move))
            if slopes is not None:
                felt = fixed.weight * (self.on_kink * slopes).sum(axis=0)
            solved = direct * (side - design.tdot(felt)) + pulling * move, slopes
        else:
            shift = design.dot(direct * side)
            miss = None if miss is None else miss - self.on_kink * fixed.weight * shift
            move, slopes = respond(
                pulling * side - design.tdot(self.bending.times(shift)), miss
            )
            solved = direct * side + move, slopes
        return jax.tree.map(lambda a: jnp.where(self.valid, a, 0), solved)

    def tangents(
        self, pose: Callable[[Any], Problem], values: Any, moves: Any, *unknowns: Array
    ) -> Unknowns:
        """Those of the `unknowns`, as the `values` that `pose` the problem move."""
        push = jax.jvp(
            lambda values: self._residual(pose(values), unknowns), (values,), (moves,)
        )[1]
        problem, respond = pose(values), jax.jit(self._respond)
        return linear_solve(
            lambda move: jax.jvp(
                lambda at: self._residual(problem, at), (unknowns,), (move,)
            )[1],
            jax.tree.map(jnp.negative, push),
            functools.partial(self._solve, False, respond),
            functools.partial(self._solve, True, respond),
        )
