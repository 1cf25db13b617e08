"""Separation: a direction along which the objective falls for ever.

A fit that has all but converged has gone far along any such direction, and the rows that
it moves have next to no loss left. So the candidate is the part of θ that changes no
other row's prediction. Where that moves some of them the wrong way it is turned, by least
squares.

Under Cox's loss, where this is called a monotone likelihood, pairs of rows take the place
of rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, fetch, loop, namespace, only_if, put
from jaxlin.design import Design
from jaxlin.losses import Multinomial, Poisson, RiskSets
from jaxlin.problem.accurate import accurate_inverse, on_columns
from jaxlin.problem.contrasts import Paired
from jaxlin.problem.curvature import Curvature, curvature_type
from jaxlin.problem.problem import Problem

_SPENT = 1e-7  # a row's weighted slope, as a share of a typical loss
_STILL = 1e-5  # a change of a prediction that is put down to rounding
_FAR = 700.0  # down a tail: nothing is left of the loss, and nothing overflows
_NUDGES, _ROUNDS = 4, 20


def _unseen(design: Design, curvature: Curvature, theta: Array, free: Array) -> Array:
    """The part of θ, on the `free` unknowns, that rows with `curvature` do not feel."""
    xp, weight = namespace(theta), curvature.diagonal()
    moving = free
    if design.intercept:
        # A column that is constant on those rows must not stand in for the intercept.
        squares, sums = (
            design.unflatten(f(weight)) for f in (design.squares, design.tdot)
        )
        constant = sums**2 >= (1 - 1e-9) * squares * squares[..., -1:]
        column = np.arange(design.width) < design.width - 1
        moving = free & ~((constant & column).reshape(-1) & free[-1])
    part, index = on_columns(design, free)
    inverse = accurate_inverse(part, curvature, 0 * theta[index], moving[index])

    def project(state: tuple[Array, int]) -> tuple[Array, int]:
        rest, count = state
        return rest - inverse(part.tdot(curvature.times(part.dot(rest)))), count + 1

    own = (theta * free)[index]
    # The second time is for what rounding left.
    rest = loop(xp, lambda state: state[1] < 2, project, (own, 0))[0]
    return put(0 * theta, index, xp.where(abs(rest) > 1e-12 * abs(own), rest, 0))


class _Round(NamedTuple):
    spent: Array
    free: Array
    direction: Array
    found: Array
    going: Array
    count: Array


def spent_rows(problem: Problem, slope: Array, typical: Array) -> Array:
    """The predictions that are far down a tail of the loss, whose weighted `slope` this is."""
    if problem.loss.couples_rows:  # only a search can tell
        return problem.weight > 0
    small = abs(slope) <= typical * namespace(slope).minimum(
        _SPENT, 1e-2 * problem.weight
    )
    return small & problem.loss.tails(problem.y) & (problem.weight > 0)


def uphill_side(problem: Problem) -> Array:
    """The sign of a move that goes up a tail."""
    y = problem.y
    return (
        1.0
        if isinstance(problem.loss, Multinomial)
        else namespace(y).sign(problem.loss.wrong_way(1 + 0 * y, y))
    )


def at_infinity(problem: Problem, z: Array, slope: Array, typical: Array) -> Array:
    """The predictions, with those that are spent at the end of their tails."""
    if not problem.loss.has_tails or problem.loss.couples_rows:
        return z
    return z - _FAR * spent_rows(problem, slope, typical) * uphill_side(problem)


def _has_unheld_columns(problem: Problem) -> Array:
    if problem.penalty.holds:
        return False
    design = problem.design
    return design.unflatten(problem.penalty.unheld())[
        ..., : design.matrix.shape[1]
    ].any()


def _may_lack_class(problem: Problem, slope: Array, typical: Array) -> Array:
    """Intercepts alone escape only if some class, or every count, is missing."""
    some = slope[..., ::7] if namespace(slope) is np else slope  # no gather of shards
    least = fetch(abs(some).sum(axis=-1).min())
    return (problem.penalty.unheld().any() & problem.design.intercept) & (
        least <= 10 * _SPENT * typical
    )


def may_escape(problem: Problem, slope: Array, typical: Array) -> Array:
    return _has_unheld_columns(problem) | _may_lack_class(problem, slope, typical)


def _of_intercepts(problem: Problem, theta: Array) -> Array:
    """One on those that lower every row's loss, all in the same direction."""
    design, ignored = problem.design, problem.weight == 0
    side = uphill_side(problem) * problem.loss.tails(problem.y)
    endless = ((side > 0) | ignored).all(axis=-1) | ((side < 0) | ignored).all(axis=-1)
    ends = put(design.unflatten(0 * theta), design.width - 1, fetch(endless))
    return ends.reshape(-1) * (problem.penalty.unheld() & design.intercept)


def _in_pairs(problem: Problem, theta: Array) -> tuple[Problem, Array, Array]:
    """Like a count of zero, a row can fall for ever below an event that it outlives.

    Returns the problem with such counts, their slopes, and each row's event.
    """
    assert isinstance(problem.loss, RiskSets)
    (leader, tied), z = problem.loss.leaders(), problem.predict(theta)
    slope = problem.weight * namespace(z).exp(z - z[leader])
    return problem.replace(loss=Poisson(), y=1.0 * tied), slope, leader


def escape(
    problem: Problem,
    theta: Array,
    slope: Array,
    typical: Array,
    samples: Iterator[Array],
) -> Array:
    """Each unknown's effect on the rows that it can push for ever; zero if there are none.

    `slope` is that of the weighted loss at θ. `samples` may list a few rows to try first.
    """
    leader = None
    if problem.loss.couples_rows:
        if namespace(theta) is np and not _has_unheld_columns(problem):
            return 0 * theta
        problem, slope, leader = _in_pairs(problem, theta)
    xp, design, penalty, loss = (
        namespace(theta),
        problem.design,
        problem.penalty,
        problem.loss,
    )
    weight, y, unheld = problem.weight, problem.y, penalty.unheld()
    # Softmax can add the same to every class, which takes a column clear of one bound.
    bounds = (
        []
        if isinstance(loss, Multinomial)
        else [(penalty.lower, -1), (penalty.upper, 1)]
    )

    def curvature(live: Array) -> Curvature:
        share = live * (weight > 0) / design.n_rows
        if leader is None:
            return curvature_type(loss).like(share)
        return Paired.between(leader, share)

    def nudged(last: _Round, uphill: Array) -> Array:
        """Turn the candidate so that the rows it moves least go down the right way."""
        short = last.spent & (uphill > -1)
        soft = curvature(~last.spent + 1e-7 * short + 1e-11 * last.spent)
        move = short * uphill_side(problem) * (uphill + 2)
        pull = design.tdot(
            soft.pulled(move) if isinstance(soft, Paired) else soft.times(move)
        )
        return last.direction - accurate_inverse(design, soft, 0 * theta, last.free)(
            pull
        )

    def again(last: _Round) -> _Round:
        direction = _unseen(design, curvature(~last.spent), last.direction, last.free)
        move = design.dot(direction) * (weight > 0)
        uphill = loss.wrong_way(move if leader is None else move - move[leader], y)
        wrong, blocked = uphill > _STILL, direction != direction
        for bound, side in bounds:
            if bound is not None:
                blocked = blocked | (
                    xp.isfinite(bound) & (side * direction > 1e-7 * abs(theta))
                )
        far, free = fetch((uphill * last.spent).min()) < -1, last.free & ~blocked
        found = far & ~fetch(wrong.any()) & ~blocked.any()
        going = far & (fetch((wrong & last.spent).any()) | blocked.any())
        # Rows that nudges cannot turn are not among those that escape.
        pins = (last.count % (_NUDGES + 1) == _NUDGES) & ~blocked.any()
        now = _Round(
            last.spent & ~(wrong & pins), free, direction, found, going, last.count + 1
        )
        turns = going & ~pins & ~blocked.any()
        return now._replace(
            direction=only_if(turns, lambda: nudged(now, uphill), direction)
        )

    def search() -> Array:
        spent = spent_rows(problem, slope, typical)
        going = fetch(spent.any())
        sample = next(samples, None) if xp is np else None
        if sample is not None and going:  # mostly a few rows pin every direction
            some = curvature_type(loss).like(1.0 * ~spent[..., sample])
            rest = _unseen(design.gathered(sample), some, theta, unheld)
            going = (abs(rest) > 1e-7 * abs(theta)).any()
        first = _Round(spent, unheld, theta, going & ~going, going, 0)
        end = loop(xp, lambda r: r.going & (r.count < _ROUNDS), again, first)

        def effects() -> Array:
            share = end.spent / end.spent.sum()
            felt = share if leader is None else Paired.between(leader, share).diagonal()
            # A column that is zero on those rows only seems to move them once it is centred.
            shift, squares = design.offset_of_unknowns(), design.squares(felt)
            total = xp.repeat(fetch(share.sum(axis=-1)).ravel(), design.width)
            raw = design.squares(share) + shift * (
                2 * design.tdot(share) + shift * total
            )
            squares = xp.clip(raw, 1e-12 * squares, squares)
            return abs(end.direction) * xp.sqrt(squares)

        return only_if(end.found, effects, 0 * theta)

    lacking = _may_lack_class(problem, slope, typical)
    alone = only_if(lacking, lambda: _of_intercepts(problem, theta), 0 * theta)
    return only_if(_has_unheld_columns(problem), search, alone)
