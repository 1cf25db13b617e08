"""The group lasso's penalty (Yuan and Lin, 2006), over a design's unknowns."""

from typing import Any, Self

import numpy as np

from jaxlin.backend import Array, LinearMap, add_at, inner, loop, namespace, ratio
from jaxlin.design import Design
from jaxlin.penalties import group_codes, safe_sqrt
from jaxlin.problem.curved import Curved, Inverter
from jaxlin.problem.hessian import Hessian
from jaxlin.problem.regulariser import Tangent, spread

_ROOT_STEPS = 60
_TURNED = 1e-2  # half the square of the angle
_ALIKE = 3.0  # steps within this factor of their group's mean may as well be equal


class GroupNorm(Curved):
    """alpha·Σ ‖scale_g·θ_g‖ + ½·l2·θ². A scale of zero leaves an unknown unpenalised.

    Once it is laid over a design, `group` has a code for each unknown of one output.
    """

    alpha: Array = 1.0
    group: Array = None
    scale: Array = 1.0

    separable = False
    selects = True

    def strength(self) -> float:
        return float(self.alpha + np.sum(self.l2))

    def scaled(self, factor: Array) -> Self:
        return self.replace(alpha=factor * self.alpha, l2=factor * self.l2)

    def weighted(self, factor: Array, units: Array) -> Self:
        return super().weighted(factor, units).replace(scale=factor * units)

    def over(self, design: Design, squares: Any) -> Self:
        xp, p = design.namespace(), design.matrix.shape[1]
        group, scale = xp.arange(design.width), self.scale
        if self.group is not None:
            group = xp.concatenate([group_codes(self.group), group[p:]])
            sizes = add_at(group[:p], xp.ones(p) * self.kept, p)
            scale = scale * xp.sqrt(sizes)[group[:p]]
        laid: Any = super().over(design, squares)
        return laid.replace(group=group, scale=spread(design, scale, 0.0) * laid.kept)

    def restricted(self, index: Array, theta: Array) -> Self:
        """The unknowns that are left out of a group count as zero."""
        outputs = len(self.scale) // len(self.group)
        return self.replace(
            **vars(super().restricted(index, theta)) | {"holds": self.holds},
            group=group_codes(self.group[index[: len(index) // outputs]]),
            scale=self.scale[index],
        )

    def _by_code(self, values: Array) -> Array:
        """The sum over each group, at its code. Leading axes are for the host only."""
        width = len(self.group)
        runs = values.reshape(*values.shape[:-1], -1, width)
        runs = runs.sum(axis=-2) if runs.shape[-2] > 1 else runs[..., 0, :]
        if runs.ndim == 1:
            return add_at(self.group, runs, width)
        return np.array([add_at(self.group, run, width) for run in runs])

    def _spread(self, by_code: Array) -> Array:
        run, outputs = by_code.take(self.group, -1), len(self.scale) // len(self.group)
        return run if outputs == 1 else namespace(run).tile(run, outputs)

    def _sums(self, values: Array) -> Array:
        """For each unknown, the sum over its group."""
        return self._spread(self._by_code(values))

    def by_group(self, values: Array) -> Array:
        xp, width = namespace(values), len(self.group)
        own, most = values.reshape(-1, width).max(axis=0), xp.full(width, -np.inf)
        if xp is not np:
            return self._spread(most.at[self.group].max(own))
        np.maximum.at(most, self.group, own)
        return self._spread(most)

    def block_size(self) -> float:
        return len(self.group) / np.count_nonzero(np.bincount(self.group))

    def give(self, theta: Array) -> Array:
        """It is flat along θ, which matters less the more other directions there are."""
        reach = self.norms(theta) * (2 + 100 / self._sums(1.0 + 0 * theta) ** 3)
        return 1 / (self.l2 + self.alpha * self.scale**2 / (reach + ~self._held))

    @property
    def _held(self) -> Array:
        return self.alpha * self.scale > 0

    def norms(self, theta: Array) -> Array:
        return safe_sqrt(self._sums((self.scale * theta) ** 2))

    def _direction(self, theta: Array) -> tuple[Array, Array]:
        """The gradient of the norms, and their inverses."""
        norms = self.norms(theta)
        inverse = (norms > 0) / (norms + (norms == 0))
        return self.scale**2 * theta * inverse, inverse

    def __call__(self, theta: Array) -> Array:
        rough = self.alpha * self._direction(theta)[0]
        return inner(rough + 0.5 * self.l2 * theta, theta)

    def rough_change(self, old: Array, new: Array) -> Array:
        rise = self.scale**2 * (new - old) * (new + old)
        return self.alpha * ratio(rise, self.norms(new) + self.norms(old)).sum()

    def slope(self, theta: Array) -> Array:
        return self.l2 * theta + self.alpha * self._direction(theta)[0]

    def face(self, theta: Array) -> tuple[Array, Array]:
        free = self.kept & ((self.norms(theta) > 0) | ~self._held)
        high = namespace(theta).where(free, np.inf, 0.0)
        return -high, high

    def room(self, theta: Array, move: Array) -> Array:
        """A group has reached zero when nothing is left of it along its direction."""
        fall = -self._sums(self._direction(theta)[0] * move)
        xp, falls = namespace(theta), (fall > 0) & self._held
        return xp.where(falls, self.norms(theta) / xp.where(falls, fall, 1), np.inf)

    def pressure(self, gradient: Array) -> Array:
        xp, width = namespace(gradient), len(self.group)
        scale = self.scale[:width]
        runs = gradient.reshape(*gradient.shape[:-1], -1, width)
        squares, held = (
            xp.einsum("...kj,...kj->...j", runs, runs),
            self.alpha * scale > 0,
        )
        push = self._by_code(squares * ratio(1.0, scale**2)).take(self.group, -1)
        kept = self.kept if self.lower is None else self.kept[:width]
        run = xp.sqrt(xp.where(held, push, squares)) * (
            kept / (held * self.alpha + 1e-300)
        )
        return run if len(self.scale) == width else xp.tile(run, runs.shape[-2])

    def excess(self, theta: Array, gradient: Array, diagonal: Array) -> Array:
        bears = self.alpha * self.scale + 1e-300
        return namespace(theta).where(
            self.kept, (self.pressure(gradient) - 1) * bears, -1e300
        )

    def violation(self, theta: Array, gradient: Array) -> Array:
        xp = namespace(theta, gradient)
        left = 1 - 1 / xp.maximum(self.pressure(gradient), 1)
        return xp.where(self.free(theta), gradient + self.slope(theta), left * gradient)

    def unheld(self) -> Array:
        return super().unheld() & ~self._held

    def common_step(self, step: Array) -> Array:
        """Steps that are alike within a group become equal, so the map needs no search."""
        xp, held = namespace(step), self.scale > 0
        weight = ratio(1 / step, self.scale**2)
        mean = ratio(self._sums(weight), self._sums(1.0 * held))
        odd = held & ((weight > _ALIKE * mean) | (_ALIKE * weight < mean))
        alike = held & (self._sums(1.0 * odd) == 0)
        return xp.where(alike, 1 / xp.where(alike, mean * self.scale**2, 1), step)

    def prox(self, theta: Array, step: Array) -> Array:
        return self.prox_for(step)(theta)

    def prox_for(self, step: Array) -> LinearMap:
        """Exact for any steps. A group's new norm t has Σ (y / (t + cut))² = 1."""
        xp, held = namespace(step, self.scale, self.alpha), self._held
        keep = self.kept / (1 + step * self.l2)
        cut = xp.where(held, self.alpha * self.scale**2 * step * keep, 0)
        seen, pole = held * self.scale * keep, cut + (cut == 0)

        def shrunk(theta: Array, norms: Array) -> Array:
            return theta * keep * (norms + ~held) / (norms + ~held + cut)

        if xp is np:
            shared = ratio(self._by_code(cut), self._by_code(held + 0 * cut))
            even = (abs(self._spread(shared) * held - cut) <= 1e-13 * cut).all()
            if even:
                return lambda theta: self._in_one_step(theta * keep, shared, held)

        def prox(theta: Array) -> Array:
            # Newton's steps on the inverse of that sum's root rise to t (Moré, Sorensen).
            def rise(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                norms, _, count = state
                terms = (y / (norms + pole)) ** 2
                total, slope = self._sums(terms), self._sums(terms / (norms + pole))
                more = xp.maximum(xp.sqrt(total) - 1, 0) * ratio(total, slope)
                return norms + more, (more > close * (norms + more)).any(), count + 1

            y, close = seen * theta, np.finfo(theta.dtype).eps ** 0.6
            first = 0 * y, xp.asarray(True), 0
            end = loop(xp, lambda s: s[1] & (s[2] < _ROOT_STEPS), rise, first)
            return shrunk(theta, end[0])

        return prox

    def _in_one_step(self, theta: Array, cut: Array, held: Array) -> Array:
        norms = np.sqrt(self._by_code(np.square(self.scale * theta)))
        left = self._spread(np.fmax(1 - cut / norms, 0))
        return theta * np.maximum(left, ~held, out=left)

    def bend(self, theta: Array) -> LinearMap:
        along, inverse = self._direction(theta)
        stiffness, squares = self.alpha * inverse, self.scale**2
        return lambda v: (
            self.l2 * v + stiffness * (squares * v - along * self._sums(along * v))
        )

    def preconditioner(
        self, tangent: Tangent, hessian: Hessian, invert: Inverter, ridge: Array
    ) -> LinearMap:
        """A ridge stands for the norm's curvature, which spares the ray through θ."""
        theta, (along, inverse) = tangent.point, self._direction(tangent.point)
        own = (
            self.alpha * inverse * namespace(theta).maximum(self.scale**2 - along**2, 0)
        )
        across = invert(self.l2 + ridge + own, self.free(theta))
        ray = theta * self._held * inverse
        soft = self._sums(ray**2 * (1 / tangent.step + self.l2 + ridge))
        stiff = self._sums(ray**2 * own)
        give = ray * ratio(ratio(stiff, soft + stiff), soft)
        return lambda r: across(r) + give * self._sums(ray * r)

    def _overload(self, gradient: Array, among: Array) -> Array:
        """By how much the penalty must be raised to bear this gradient."""
        return (among * self._held * (self.pressure(gradient) - 1)).max(initial=0)

    def unseen_gain(self, tangent: Tangent, gradient: Array, objective: Array) -> Array:
        """What may be gained off the face, if this is the gradient at its best point."""
        # A group so short that the step turns it has far less curvature than it seemed to.
        pull = gradient + self.l2 * tangent.point
        turned = self.pressure(pull) > 1 + _TURNED
        return objective * self._overload(pull, turned | ~self.free(tangent.point))

    def gap(
        self, theta: Array, gradient: Array, granted: Array, objective: Array
    ) -> Array:
        """As `penalty_gap`. The optimum's penalty is at most the objective."""
        pull, loose = gradient + self.l2 * theta, self.kept & ~self._held
        bend = namespace(theta).maximum(self.l2 + granted, 1e-200)
        slack = inner(self._held * theta, gradient + self.slope(theta))
        overload = self._overload(pull, True)
        return abs(slack) + overload * objective + (loose * pull**2 / bend).sum() / 2
