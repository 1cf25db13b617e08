"""A penalty laid out over a design's unknowns θ, intercept included."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlin.backend import Array, Frozen, Namespace, clip, inner, namespace, static
from jaxlin.design import Design
from jaxlin.penalties import L2, Penalty, Separable, shrink


class Terms(NamedTuple):
    """A separable penalty's numbers: scalars or one per feature, and None if absent."""

    l2: Array = 0.0
    l1: Array = None
    lower: Array = None
    upper: Array = None
    on_intercept: tuple[Array, Array] = (0.0, 0.0)  # its own l1 and l2

    @property
    def smooth(self) -> bool:
        return self.l1 is None and self.lower is None and self.upper is None

    def strength(self) -> float:
        total = self.l2 if self.l1 is None else self.l1 + self.l2
        return float(total.sum() if isinstance(total, np.ndarray) else total)


class Regulariser(Frozen):
    """½·l2·θ² plus a rough part: l1·|θ| within bounds.

    An absent term is None. Leading axes hold several penalties, to be solved at once.
    """

    l2: Array
    l1: Array = None
    lower: Array = None
    upper: Array = None

    @property
    def smooth(self) -> bool:
        return self.l1 is None and self.lower is None and self.upper is None

    @staticmethod
    def stack(penalties: list["Regulariser"]) -> "Regulariser":
        terms = zip(*((p.l2, p.l1, p.lower, p.upper) for p in penalties), strict=True)
        return Regulariser(*(None if t[0] is None else np.array(t) for t in terms))

    def at(self, index: Any) -> "Regulariser":
        """Each of the arrays at `index`."""
        arrays = self.l2, self.l1, self.lower, self.upper
        return Regulariser(*[a if a is None else a[index] for a in arrays])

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

    def unheld(self) -> Array:
        """The unknowns that nothing holds back from infinity, on one side at least."""
        free = self.l2 == 0 if self.l1 is None else self.l2 + self.l1 == 0
        if self.lower is not None and self.upper is not None:
            free = free & ~namespace(free).isfinite(self.upper - self.lower)
        return free


class UserRegulariser(Regulariser):
    """A penalty known only by its value and its proximal map, which takes one step."""

    penalty: Any = None
    intercept: bool = static(default=True)
    outputs: int | None = static(default=None)

    @property
    def smooth(self) -> bool:
        return False

    def _coef(self, theta: Array) -> Array:
        theta = theta.reshape(self.outputs, -1).T if self.outputs else theta
        return theta[:-1] if self.intercept else theta

    def _with_coef(self, theta: Array, coef: Array) -> Array:
        theta = theta.reshape(self.outputs, -1).T if self.outputs else theta
        return theta.at[: len(coef)].set(coef.astype(theta.dtype)).T.reshape(-1)

    def __call__(self, theta: Array) -> Array:
        return namespace(theta).asarray(self.penalty(self._coef(theta)), theta.dtype)

    def rough_change(self, old: Array, new: Array) -> Array:
        return self(new) - self(old)

    def common_step(self, step: Array) -> Array:
        """Per-coordinate steps, with the smallest used for all the coefficients."""
        coef = self._coef(step)
        return self._with_coef(step, 0 * coef + coef.min())

    def prox(self, theta: Array, step: Array) -> Array:
        coef = self.penalty.prox(self._coef(theta), self._coef(step).min())
        return self._with_coef(theta, coef)

    def feasible(self, theta: Array) -> Array:
        return self.prox(theta, 0 * theta + np.finfo(theta.dtype).tiny ** 0.5)

    def unheld(self) -> Array:
        return self.l2 < 0


def lay_out(
    penalty: Penalty | None,
    design: Design,
    xp: Namespace,
    dtype: Any,
    on_intercept: tuple[Array, Array] = (0.0, 0.0),
) -> Regulariser:
    """Spread `penalty` over θ. `on_intercept` is the intercept's own (l1, l2)."""
    penalty = L2(0.0) if penalty is None else penalty
    if not isinstance(penalty, Separable):
        return UserRegulariser(
            xp.zeros(design.size, dtype),
            penalty=penalty,
            intercept=design.intercept,
            outputs=design.outputs,
        )
    l1, l2 = penalty.strengths()
    terms = Terms(l2, l1, penalty.lower, penalty.upper, on_intercept)
    return spread_out(terms, design, xp, dtype)


def spread_out(terms: Terms, design: Design, xp: Namespace, dtype: Any) -> Regulariser:
    def spread(value: Array, last: Array) -> Array:
        if value is None:
            return None
        p = design.matrix.shape[1]
        if xp is np:
            run = np.empty(design.width, dtype)
            run[:p], run[p:] = value, last
        else:
            run = xp.append(
                xp.full(p, value, dtype), xp.full(design.width - p, last, dtype)
            )
        return xp.tile(run, design.outputs) if design.outputs else run

    return Regulariser(
        spread(terms.l2, terms.on_intercept[1]),
        spread(terms.l1, terms.on_intercept[0]),
        spread(terms.lower, -np.inf),
        spread(terms.upper, np.inf),
    )
