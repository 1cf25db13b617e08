"""The conditions that hold at an optimum, and solves with their Jacobian.

The free unknowns balance the gradient, and the others keep their zeros or follow their
bounds. On kinks and on wide data, the rows' slopes are unknowns too.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlin.backend import Array, LinearMap, loop, only_if
from jaxlin.core.linear_solve import linear_solve
from jaxlin.core.row_conditions import Bending, OnKinks, at_edge, weighted_slope
from jaxlin.linalg.ridges import solve_with_ridge
from jaxlin.problem.accurate import accurate_inverse, factored_inverse
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Explicit, Operator
from jaxlin.problem.problem import Problem

#: θ, and the rows' slopes or None; or anything shaped like those.
Unknowns = tuple[Array, Array]

_ROUNDS = 25
_FAINT = 1e-9  # a ridge, as a share of its column, that one solve does not resolve


class _Round(NamedTuple):
    move: Array
    slopes: Array
    pull: Array  # what is left unbalanced
    miss: Array  # and what is left of the rows' residual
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
        # What does not depend on θ, the members of a batch can share a factor for.
        self.free = (
            jnp.ones(design.size, bool)
            if penalty.smooth
            else (low < theta) & (theta < high)
        )
        z = fixed.predict(theta)
        local = fixed.evaluate(z)
        # A row without weight may lie where its loss has no derivatives.
        own = [z] if fixed.loss.couples_rows else fixed.loss.derivatives(z, fixed.y)[:2]
        self.astray = (fixed.weight == 0) & ~jnp.isfinite(sum(own))
        self.bending, slope = local.curvature.precise(), local.slope
        if fixed.least_squares:
            self.bending = Curvature(fixed.weight)
        self.rows: Any = None
        if slopes is not None:
            self.rows = OnKinks(fixed, theta, z, slopes)
            slope = fixed.weight * slopes.sum(axis=0)
        elif penalty.closed_form and (
            2 * design.width > design.n_rows or fixed.loss.has_edge
        ):
            self.rows = Bending(fixed, z, self.bending)
        elif (
            fixed.loss.has_edge
        ):  # a proximal map cannot tell the edge's force from its own
            self.valid = valid = valid & ~at_edge(fixed, z).any()
        self.curvature = self.rows.curvature if self.rows else self.bending
        self.squares = jnp.tile(fixed.moment("squares"), design.outputs or 1)
        self.slope = slope
        self.spread = (slope**2 / (fixed.weight + (fixed.weight == 0))).sum()
        if not penalty.is_plain:
            typical = self.spread / (abs(local.value) + 1e-300) * fixed.weight
            least = typical * (1e-3 if slopes is None else 1)
            diagonal, gradient = (
                design.squares(self.bending.diagonal() + least),
                design.tdot(slope),
            )
            linearised = penalty.at_face if penalty.closed_form else penalty.tangent
            tangent = linearised(theta, gradient, diagonal)
            self.tangent = tangent._replace(step=jnp.where(valid, tangent.step, 1))
            self.step = self.tangent.step
            self.nudge = jnp.where(
                valid, tangent.point - theta + self.step * gradient, 0
            )

    def _predict(self, problem: Problem, theta: Array) -> Array:
        return jnp.where(self.astray, 1, problem.predict(theta))

    def _residual(self, problem: Problem, unknowns: Unknowns) -> Unknowns:
        (theta, slopes), penalty = unknowns, problem.penalty
        z = self._predict(problem, theta)
        slope, away = (
            self.rows.residual(problem, z, slopes)
            if self.rows
            else (weighted_slope(problem, z), None)
        )
        gradient = problem.design.tdot(slope)
        if not penalty.closed_form:
            point = theta - self.step * gradient + self.nudge
            return theta - penalty.prox(point, self.step), away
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
        gauge = curvature.gauge(design, free & penalty.unheld())
        l2 = l2 + gauge
        if not penalty.is_plain:
            hessian = Operator(design, curvature, None, gauge)

            def invert(ridge: Array, free: Array) -> LinearMap:
                return factored_inverse(design, curvature, ridge + gauge, free)

            respond = penalty.face_inverse(self.tangent, hessian, invert, 1e-12)
            return lambda pull: respond(pull)[0]
        if self.gram is None:
            return accurate_inverse(
                design, curvature, l2, free, refined=bool(self.rows)
            )
        # Least squares reads the data again only if it is badly conditioned.
        matrix, eps = self.gram.matrix, self.gram.eps
        matrix = matrix if penalty.smooth else matrix * jnp.outer(free, free)

        def respond_by_gram(pull: Array) -> Array:
            move, condition = solve_with_ridge(matrix, l2, free * pull)
            doubtful = self.valid & ~(condition**2 < eps**-0.3)
            return only_if(
                doubtful,
                lambda: accurate_inverse(design, curvature, l2, free)(pull),
                move,
            )

        return respond_by_gram

    def _respond(self, transposed: Array, pull: Array, miss: Array) -> Unknowns:
        """A solve on the free unknowns. With slopes among them, it is refined in rounds."""
        inverse, rows = self._inverse(), self.rows
        if rows is None:
            return inverse(pull), None
        design, penalty, unit = (
            self.fixed.design,
            self.fixed.penalty,
            jnp.sqrt(self.squares),
        )
        faint = self.free & (penalty.l2 > 0) & (penalty.l2 < _FAINT * self.squares)
        refines = self.valid & (isinstance(rows, OnKinks) | faint.any())

        def force(slopes: Array) -> Array:
            return design.tdot(rows.pulled(slopes, transposed))

        def again(last: _Round) -> _Round:
            step = inverse(last.pull - force(rows.answer(last.miss)[0]))
            change, rest = rows.answer(
                last.miss - rows.sensed(design.dot(step), transposed)
            )
            move, slopes = last.move + step, last.slopes + change
            unsettled = abs(change).max() > 1e-8 * abs(slopes).max()
            # As it does if kinks pin it, or if it was mostly rounding.
            shrinking = abs(unit * move).max() < 0.7 * abs(unit * last.move).max()
            going = refines & (unsettled | shrinking) & (last.count < _ROUNDS)
            left = 0 * pull
            if penalty.closed_form:  # this takes back the errors of a stiff solve
                bend = penalty.bend(self.theta)
                left = only_if(going, lambda: pull - bend(move) - force(slopes), left)
            return _Round(move, slopes, left, rest, going, last.count + 1)

        first = _Round(0 * pull, 0 * miss, pull, miss, True, 1)
        end = loop(jnp, lambda last: last.going, again, first)
        return end.move, rows.moving(end.slopes, miss)

    def _solve(
        self, transposed: bool, respond: Callable[..., Unknowns], sides: Unknowns
    ) -> Unknowns:
        """Some of a side moves θ directly, and some pulls on it."""
        (side, miss), rows = sides, self.rows
        design, penalty = self.fixed.design, self.fixed.penalty
        direct, pulling = ~self.free, self.free
        if not penalty.closed_form:
            direct, pulling = 1.0, 1 / self.step
        if penalty.closed_form and penalty.lower is None and penalty.upper is None:
            solved = respond(transposed, side, miss)
        elif transposed:
            move, slopes = respond(True, side, miss)
            felt = (
                rows.pulled(slopes, True)
                if rows
                else self.bending.times(design.dot(move))
            )
            solved = direct * (side - design.tdot(felt)) + pulling * move, slopes
        else:
            shift, pull = design.dot(direct * side), pulling * side
            if rows:
                miss -= rows.sensed(shift, False)
            else:
                pull -= design.tdot(self.bending.times(shift))
            move, slopes = respond(False, pull, miss)
            solved = direct * side + move, slopes
        return jax.tree.map(lambda a: jnp.where(self.valid, a, 0), solved)

    def _polish(self, respond: Callable[..., Unknowns]) -> Unknowns:
        """A Newton step, if the slopes do not balance the penalty to their own precision."""
        fixed, none = self.fixed, jax.tree.map(jnp.zeros_like, (self.theta, self.slope))
        pull = -(
            self.free
            * (fixed.design.tdot(self.slope) + fixed.penalty.slope(self.theta))
        )
        felt = self.valid & (pull**2 > 1e-14 * self.squares * self.spread).any()
        return only_if(felt, lambda: respond(False, pull, none[1]), none)

    def tangents(
        self,
        pose: Callable[[Any], Problem],
        values: Any,
        moves: Any,
        theta: Array,
        kinks: Array,
    ) -> Unknowns:
        """Those of θ and the `kinks`' slopes, as the `values` that `pose` the problem move."""
        problem, respond, slopes = pose(values), jax.jit(self._respond), kinks
        if isinstance(self.rows, Bending):
            move, change = self._polish(respond)
            slopes = weighted_slope(problem, self._predict(problem, theta)) + change
            theta = theta + self.fixed.canonical(move)
        unknowns = theta, slopes
        push = jax.jvp(
            lambda values: self._residual(pose(values), unknowns), (values,), (moves,)
        )[1]
        d_theta, d_slopes = linear_solve(
            lambda move: jax.jvp(
                lambda at: self._residual(problem, at), (unknowns,), (move,)
            )[1],
            jax.tree.map(jnp.negative, push),
            functools.partial(self._solve, False, respond),
            functools.partial(self._solve, True, respond),
        )
        return d_theta, None if kinks is None else d_slopes
