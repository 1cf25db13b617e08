"""The objective as solvers see it."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxlin.backend import Array, Frozen, clip, fetch, kernel, namespace, put
from jaxlin.design import SMALL, Design, draw_rows
from jaxlin.losses import Loss, Multinomial, OfResidual, RiskSets, Squared
from jaxlin.problem.contrasts import AtRisk
from jaxlin.problem.curvature import Curvature, advance, curvature_type
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.sums import Sums


class Local(NamedTuple):
    """The weighted loss at some predictions, and its derivatives in them."""

    value: Array
    slope: Array
    curvature: Curvature


class Trial(NamedTuple):
    """A point some `length` along a step. Its gradient may not be known yet."""

    length: Array
    z: Array
    local: Local
    gradient: Array = None


class Problem(Frozen):
    """Minimise Σ weight·loss(design·θ + offset, y) + penalty(θ); weights sum to one.

    `sums` remembers sums over the weighted design, for problems that share those.
    """

    design: Design
    y: Array
    weight: Array
    loss: Loss
    penalty: Regulariser
    offset: Array = None
    sums: Sums | None = None

    def moment(self, kind: Literal["gram", "squares"]) -> Array:
        """The design's weighted Gram matrix or its diagonal, for a single output."""
        sums = self.sums or Sums()
        found = getattr(sums, kind)
        if found is None:
            found = getattr(self.design.replace(outputs=None), kind)(self.weight)
            if namespace(found) is np:  # a tracer might outlive its loop
                setattr(sums, kind, found)
        return found

    def rough_squares(self) -> Array:
        """The Gram matrix's diagonal, to set units by. A few dense rows will do."""
        design, sums = self.design.replace(outputs=None), self.sums
        matrix, sums = design.matrix, sums or Sums()
        large = matrix.entries > SMALL and matrix.picks_rows
        if not large or (sums.squares is not None and not matrix.traced):
            return self.moment("squares")
        squares = sums.rough_squares
        if squares is None:
            rows = design.rows(draw_rows(np.float64(1), design.n_rows, 32))
            squares = rows.squares(np.full(32, 1 / 32))
            sums.rough_squares = None if matrix.traced else squares
        return squares

    @property
    def least_squares(self) -> bool:
        return isinstance(self.loss, Squared) and not self.design.outputs

    @property
    def response(self) -> Array:
        """The targets, less the offset where that is in their units."""
        linear = self.offset is not None and isinstance(self.loss, OfResidual)
        return self.y - self.offset if linear else self.y

    def predict(self, theta: Array) -> Array:
        z = self.design.dot(theta)
        return z if self.offset is None else advance(z, 1.0, self.offset)

    def evaluate(self, z: Array) -> Local:
        value, slope, curvature = local_at(z, self.y, self.weight, self.loss)
        return Local(fetch(value), slope, curvature)

    def slopes(self, stack: Array) -> Array:
        """On the host: those of `evaluate`, for several fits' predictions."""
        loss = self.loss
        if isinstance(loss, RiskSets) and np.ptp(stack) < 400:
            return loss.slopes(stack, self.weight)
        if loss.couples_rows or loss.n_outputs or loss.is_users:
            return np.array([self.evaluate(z).slope for z in stack])
        return self.evaluate(stack).slope

    def rows(self, index: Array) -> "Problem":
        """The terms of some rows, with their weights as they are."""
        y, weight, offset = jax.tree.map(
            lambda a: a[..., index], (self.y, self.weight, self.offset)
        )
        design = self.design.rows(index)
        return self.replace(design=design, y=y, weight=weight, offset=offset, sums=None)

    def columns(self, columns: Array, theta: Array) -> tuple["Problem", Array]:
        """The problem on some columns, and its unknowns' places. θ is zero on the rest."""
        design, xp = self.design, namespace(theta)
        index = xp.append(columns, design.width - 1) if design.intercept else columns
        index = (design.width * np.arange(design.outputs or 1)[:, None] + index).ravel()
        penalty = self.penalty.restricted(index, theta)
        part = self.replace(
            design=design.columns(columns), penalty=penalty, sums=Sums()
        )
        return part, index

    def objective(self, theta: Array) -> Array:
        return self.evaluate(self.predict(theta)).value + self.penalty(theta)

    def probe(self, z: Array, direction: Array) -> tuple[Array, Trial]:
        """A direction's change to the predictions `z`, and the trial of all of it.

        Storage that is read by blocks gives the gradient there too, in the same pass.
        """
        one = namespace(direction).ones((), direction.dtype)[()]

        def on(part: Problem, z: Array) -> tuple[Array, Array, Local]:
            move = part.design.dot(direction)
            z = move if z is None else advance(z, 1.0, move)
            return move, z, part.evaluate(z)

        by_blocks = self.design.by_blocks
        if by_blocks is None or self.loss.couples_rows:
            move, z, local = on(self, z)
            return move, Trial(one, z, local)

        def block(span: slice) -> tuple[Array, Any]:
            part = self.rows(span)
            move, moved, local = on(part, None if z is None else z[..., span])
            sums = np.append(part.design.tdot(local.slope), local.value)
            return sums, (move, moved, *local[1:])

        sums, (move, z, *derivatives) = by_blocks(block, self.design.outputs or 1)
        return move, Trial(one, z, Local(sums[-1], *derivatives), sums[:-1])

    def gradient(self, trial: Trial) -> Array:
        known = trial.gradient
        return self.design.tdot(trial.local.slope) if known is None else known

    def canonical(self, theta: Array, shift: Array = None) -> Array:
        """Softmax ignores what all classes share; remove that where it is free.

        With `shift`, it is the intercepts of the uncentred data that sum to zero.
        """
        if not isinstance(self.loss, Multinomial):
            return theta
        design, penalty = self.design, self.penalty
        theta, p = design.unflatten(theta), design.matrix.shape[1]
        if penalty.smooth:
            return (theta - theta.mean(axis=0)).reshape(-1)
        free = np.arange(design.width) >= p
        if penalty.l1 is not None:
            free = free & (penalty.l1[: design.width] == 0)
        if penalty.l1 is not None and penalty.replace(l1=None).smooth:
            # An L1 term is least with a median at zero.
            middle = namespace(theta).sort(theta, axis=0)[(len(theta) - 1) // 2 :]
            pure = ((penalty.l1 > 0) & (penalty.l2 == 0))[:p]
            moved = clip(0.0, middle[0, :p], middle[1 - len(theta) % 2, :p]) * pure
            theta = put(theta, slice(p), theta[:, :p] - moved)
        shared = theta.mean(axis=0)
        level = shared[-1] if shift is None else shared[-1] - shared[:p] @ shift
        return (theta - free * level).reshape(-1)

    def origin(self) -> Array:
        """Where a fit starts: no coefficients, and a good constant prediction."""
        design, l2 = self.design, self.penalty.l2
        xp = namespace(l2)
        theta, offset = self.penalty.feasible(xp.zeros(l2.shape, l2.dtype)), self.offset
        if not design.intercept or design.outputs:
            return theta
        bounded = self.penalty.lower is not None or self.penalty.upper is not None
        if bounded and theta.ndim == 1 and (xp is not np or theta.any()):
            offset = self.predict(theta)  # the bounds may exclude zero
        level = fetch(_level(self.y, self.weight, offset, self.loss))
        last = xp.arange(design.size) == design.size - 1
        return theta + last * level.astype(l2.dtype)


@kernel
def _level(y: Array, weight: Array, offset: Array, loss: Loss) -> Array:
    return loss.level(y, weight, offset)


@kernel
def local_at(z: Array, y: Array, weight: Array, loss: Loss) -> Local:
    xp = namespace(z)
    if isinstance(loss, RiskSets):
        value, slope, diagonal, shares = loss.weighted(z, weight)
        source = (z, y, weight) if xp is np else None
        return Local(
            value, slope.astype(z.dtype, copy=False), AtRisk(diagonal, shares, source)
        )
    parts = [part.astype(z.dtype, copy=False) for part in loss.derivatives(z, y)]
    total = (parts[0] @ weight).sum()
    if xp is not np or not np.isfinite(total):
        # A row of zero weight must not count even where its loss overflows.
        parts = [xp.where(weight > 0, part, 0) for part in parts]
        total = (parts[0] @ weight).sum()
    return Local(total, parts[1] * weight, curvature_type(loss).of(parts[2], weight))


@kernel
def stack_kinks(y: Array, loss: Loss) -> tuple[Array, ...]:
    xp, kinks = namespace(y), loss.kinks(y)
    return tuple(
        xp.stack(
            [xp.broadcast_to(xp.asarray(a, y.dtype), kinks[0][0].shape) for a in part]
        )
        for part in zip(*kinks, strict=True)
    )
