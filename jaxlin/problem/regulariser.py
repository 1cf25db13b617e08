"""A penalty as solvers see it: laid out over a design's unknowns θ, intercept included."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from jaxlin.backend import Array, LinearMap, clip, inner, namespace, static
from jaxlin.design import Design
from jaxlin.penalties import Penalty, shrink


def spread(design: Design, value: Array, last: Array) -> Array:
    """A scalar or one value for each feature, and the intercept's, for every unknown."""
    if value is None:
        return None
    xp, p = design.namespace(), design.matrix.shape[1]
    if xp is np:
        run = np.empty(design.width)
        run[:p], run[p:] = value, last
    else:
        parts = xp.full(p, value), xp.full(design.width - p, last)
        run = xp.concatenate(parts, dtype=design.matrix.dtype)
    return xp.tile(run, design.outputs) if design.outputs else run


class Tangent(NamedTuple):
    """A proximal step takes θ to θ + `move`, where `pull` is left of the loss's gradient."""

    point: Array  # at which the penalty is linearised
    step: Array
    move: Array
    pull: Array


class Regulariser(Penalty):
    """½·l2·θ² plus a rough part: l1·|θ| within bounds. An absent term is None.

    Until it is laid `over` a design, its numbers are scalars or one for each feature.
    After that, leading axes hold several penalties, to be solved at once.
    """

    l2: Array = 0.0
    l1: Array = None
    lower: Array = None
    upper: Array = None
    on_intercept: tuple[Array, Array] | None = None  # its own l1 and l2
    #: Known to hold every coefficient back from infinity, so a trace need not look.
    holds: bool = static(default=False)

    #: Each unknown has its own terms, which pivots and the interior point rely on.
    separable: ClassVar[bool] = True
    #: It has a `face` and a `slope`. Otherwise only its value and its map are known.
    closed_form: ClassVar[bool] = True
    convex: ClassVar[bool] = True

    @property
    def is_plain(self) -> bool:
        """Whether it has no terms but these."""
        return type(self) is Regulariser

    @property
    def selects(self) -> bool:
        """Whether it may leave few columns in use."""
        return self.l1 is not None

    @property
    def smooth(self) -> bool:
        return self.l1 is None and self.lower is None and self.upper is None

    def strength(self) -> float:
        total = self.l2 if self.l1 is None else self.l1 + self.l2
        return float(total.sum() if isinstance(total, np.ndarray) else total)

    def over(
        self, design: Design, squares: Callable[[], Array] | None
    ) -> "Regulariser":
        """`squares` gives the columns' mean squares, should the steps need them."""
        own_l1, own_l2 = self.on_intercept or (0.0, 0.0)
        return self.replace(
            l2=spread(design, self.l2, own_l2),
            l1=spread(design, self.l1, own_l1),
            lower=spread(design, self.lower, -np.inf),
            upper=spread(design, self.upper, np.inf),
            on_intercept=None,
        )

    def weighted(self, factor: Array, units: Array) -> Self:
        """With a `factor` on each feature's strength, and applied to w·`units`."""
        l1 = None if self.l1 is None else self.l1 * factor * units
        return self.replace(l2=self.l2 * factor * units**2, l1=l1)

    def majorant(self, theta: Array) -> "Regulariser":
        """A convex penalty that touches this one at θ, but for a constant."""
        return self

    def scaled(self, factor: Array) -> Self:
        l1 = None if self.l1 is None else factor * self.l1
        return self.replace(l2=factor * self.l2, l1=l1)

    @staticmethod
    def stack(penalties: list["Regulariser"]) -> "Regulariser":
        terms = zip(*((p.l2, p.l1, p.lower, p.upper) for p in penalties), strict=True)
        arrays: list[Any] = [None if t[0] is None else np.array(t) for t in terms]
        return Regulariser(*arrays)

    def at(self, index: Any) -> "Regulariser":
        """Each of the arrays at `index`."""
        l2, *rest = self.l2, self.l1, self.lower, self.upper
        l1, lower, upper = (a if a is None else a[index] for a in rest)
        return Regulariser(l2[index], l1, lower, upper)

    def restricted(self, index: Array, theta: Array) -> "Regulariser":
        """On the unknowns at `index`, with the others held as they are in θ."""
        return self.at((..., index))

    def __call__(self, theta: Array) -> Array:
        half = 0.5 * self.l2 * theta
        if self.l1 is not None:
            half = half + self.l1 * namespace(theta).sign(theta)
        return inner(half, theta)

    def rough_change(self, old: Array, new: Array) -> Array:
        if self.l1 is None:
            return 0.0
        return inner(abs(new) - abs(old), self.l1)

    def change(self, old: Array, new: Array) -> Array:
        """The difference in value, free of the cancellation of subtracting the two."""
        return 0.5 * inner(self.l2 * (new + old), new - old) + self.rough_change(
            old, new
        )

    def prox(self, theta: Array, step: Array) -> Array:
        l1 = 0.0 if self.l1 is None else step * self.l1
        return shrink(theta, l1, step * self.l2, self.lower, self.upper)

    def common_step(self, step: Array) -> Array:
        """The longest steps up to these that `prox` can take."""
        return step

    def prox_for(self, step: Array) -> Callable[[Array], Array]:
        """`prox` with its thresholds worked out once, for use in a loop."""
        xp = namespace(step, self.l2)
        if xp is not np or self.l1 is None or not self.replace(l1=None).smooth:
            return lambda theta: self.prox(theta, step)
        high, keep = step * self.l1, 1 / (1 + step * self.l2)
        low = -high
        return lambda theta: (theta - np.minimum(np.maximum(theta, low), high)) * keep

    def feasible(self, theta: Array) -> Array:
        if self.lower is None and self.upper is None:
            return theta
        return shrink(theta, 0.0, 0.0, self.lower, self.upper)

    def face(self, theta: Array) -> tuple[Array, Array]:
        """Bounds of the box around θ within which the penalty is smooth.

        A coordinate is free if it lies strictly between them.
        """
        xp = namespace(theta)
        low = -np.inf if self.lower is None else self.lower
        high = np.inf if self.upper is None else self.upper
        if self.l1 is None:
            return low + 0 * theta, high + 0 * theta
        kinked = self.l1 > 0
        return (
            xp.where(kinked & (theta >= 0), xp.maximum(low, 0), low),
            xp.where(kinked & (theta <= 0), xp.minimum(high, 0), high),
        )

    def slope(self, theta: Array) -> Array:
        """The gradient on θ's face."""
        if self.l1 is None:
            return self.l2 * theta
        return self.l2 * theta + self.l1 * namespace(theta).sign(theta)

    def bend(self, theta: Array) -> LinearMap:
        """Products with its Hessian on θ's face."""
        return lambda v: self.l2 * v

    def one_sided_slopes(self, theta: Array = None) -> tuple[Array, Array]:
        """The rough part's slopes on either side of θ, or of zero; infinite at a bound."""
        l1 = np.zeros_like(self.l2) if self.l1 is None else self.l1
        down, up = -l1, l1
        if theta is None:
            theta = 0.0
        else:
            down, up = np.where(theta > 0, up, down), np.where(theta < 0, down, up)
        if self.lower is not None:
            down = np.where(theta <= self.lower, -np.inf, down)
        if self.upper is not None:
            up = np.where(theta >= self.upper, np.inf, up)
        return down, up

    def violation(self, theta: Array, gradient: Array) -> Array:
        """The smallest subgradient of the objective, given the loss's gradient."""
        xp = namespace(theta, gradient)
        gradient = gradient + self.slope(theta)
        if self.l1 is not None:
            gradient = gradient - (theta == 0) * clip(gradient, -self.l1, self.l1)
        if self.lower is not None:
            gradient = xp.where(theta <= self.lower, xp.minimum(gradient, 0), gradient)
        if self.upper is not None:
            gradient = xp.where(theta >= self.upper, xp.maximum(gradient, 0), gradient)
        return gradient

    def residual(
        self, theta: Array, gradient: Array, diagonal: Array, index: Any = slice(None)
    ) -> Array:
        """`violation` at `index`, or what stands for it on a Hessian with this `diagonal`."""
        at = ..., index
        return self.at(at).violation(theta[at], gradient[at])

    def excess(self, theta: Array, gradient: Array, diagonal: Array) -> Array:
        """Positive where an unknown at zero may have to move; higher if it is nearer that."""
        return abs(gradient) - self.l1

    def room(self, theta: Array, move: Array) -> Array:
        """The share of `move` at which each unknown comes to a kink at zero."""
        xp = namespace(theta)
        falls = (theta * move < 0) & (self.l1 is not None and self.l1 > 0)
        return xp.where(falls, -theta / xp.where(falls, move, 1), np.inf)

    def give(self, theta: Array) -> Array:
        """The inverse of the curvature that it has, on average, around θ."""
        return 1 / (self.l2 + self.l1 / (100 * abs(theta) + (self.l1 == 0)))

    def block_size(self) -> float:
        """How many columns enter together, on average."""
        return 1.0

    def by_group(self, values: Array) -> Array:
        """The largest of the `values` among the unknowns that enter together."""
        return values

    def pressure(self, gradient: Array) -> Array:
        """How hard an unknown at zero is pushed, as a share of what it can bear."""
        down = gradient if self.lower is None else gradient * (self.lower < 0)
        up = gradient if self.upper is None else gradient * (self.upper > 0)
        return namespace(down).maximum(down, -up) / (self.l1 + 1e-300)

    def unheld(self) -> Array:
        """The unknowns that nothing holds back from infinity, on one side at least."""
        free = self.l2 == 0 if self.l1 is None else self.l2 + self.l1 == 0
        if self.lower is not None and self.upper is not None:
            free = free & ~namespace(free).isfinite(self.upper - self.lower)
        return free
