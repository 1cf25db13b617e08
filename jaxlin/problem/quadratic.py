"""A quadratic plus a penalty: a least-squares problem, or the model of a Newton step."""

import numpy as np

from jaxlin.backend import Array, Frozen, fetch, inner, kernel, namespace
from jaxlin.design import Design
from jaxlin.problem.curvature import Curvature
from jaxlin.problem.hessian import Explicit, Hessian, Operator, cheaper_form
from jaxlin.problem.problem import Problem, advance
from jaxlin.problem.regulariser import Regulariser

_inner = kernel(inner)


class Quadratic(Frozen):
    """A quadratic loss, known by its value and gradient at `anchor`, plus a penalty."""

    hessian: Hessian
    anchor: Array
    value: Array
    gradient: Array
    penalty: Regulariser

    @classmethod
    def of(cls, problem: Problem, theta: Array) -> "Quadratic":
        """The problem itself, if its loss is squared."""
        design, sums = problem.design, problem.sums
        hessian: Hessian
        if (sums and sums.by_gram) or cheaper_form(design) == "matrix":
            hessian = Explicit(problem.moment("gram").astype(theta.dtype), design.eps)
        else:
            hessian = Operator.of(design, Curvature(problem.weight))
        return cls(
            hessian, theta, *squared_error(problem, theta, design), problem.penalty
        )

    @property
    def noise(self) -> Array:
        """The least error in a gradient, for a column of unit length."""
        return 8 * self.hessian.eps * (2 * abs(self.value)) ** 0.5

    def slope(self, theta: Array) -> Array:
        return self.gradient + self.hessian.dot(theta - self.anchor)

    def objective(self, theta: Array, slope: Array) -> Array:
        rise = 0.5 * inner(theta - self.anchor, slope + self.gradient)
        return self.value + rise + self.penalty(theta)

    def gain(self, old: Array, old_slope: Array, new: Array, slope: Array) -> Array:
        """The fall in the objective from `old` to `new`."""
        return 0.5 * inner(old - new, slope + old_slope) - self.penalty.change(old, new)

    def optimality(self, theta: Array, slope: Array, violation: Array = None) -> Array:
        """The largest violation, free of units."""
        penalty, eps = self.penalty, self.hessian.eps
        violation = penalty.violation(theta, slope) if violation is None else violation
        value = abs(self.objective(theta, slope)) + eps * abs(self.value)
        least = np.finfo(theta.dtype).tiny ** 0.5
        own = namespace(theta).maximum(self.hessian.diagonal, least).astype(theta.dtype)
        return violation_size(violation, theta, own + penalty.l2, value, eps).max(
            axis=-1
        )


def squared_error(problem: Problem, theta: Array, wrt: Design) -> tuple[Array, Array]:
    """The squared loss at each θ, and its gradient in the unknowns of `wrt`."""
    error = advance(problem.predict(theta), -1.0, problem.y)
    pull = Curvature(problem.weight).times(error)
    value = namespace(theta).asarray(0.5 * fetch(_inner(pull, error)), theta.dtype)
    return value, wrt.tdot(pull)


def violation_size(
    violation: Array, theta: Array, diagonal: Array, objective: Array, eps: float
) -> Array:
    """Each coordinate's violation, free of units and of what rounding explains."""
    xp = namespace(violation)
    noise = 8 * eps * xp.sqrt(inner(diagonal * theta, theta) + 2 * abs(objective))
    excess = xp.maximum(abs(violation) / xp.sqrt(diagonal) - noise, 0)
    return excess / (xp.sqrt(2 * abs(objective)) + noise + (noise == 0))
