"""A quadratic plus a penalty: a least-squares problem, or the model of a Newton step."""

from jaxlin.backend import Array, Frozen, fetch, inner, kernel, namespace
from jaxlin.design import Design
from jaxlin.solvers.curvature import Curvature
from jaxlin.solvers.hessian import Explicit, Hessian, Operator, cheaper_form
from jaxlin.solvers.problem import Problem, advance
from jaxlin.solvers.regulariser import Regulariser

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
        if problem.summary is not None:
            return problem.summary.replace(penalty=problem.penalty)
        design, weight = problem.design, problem.weight
        hessian: Hessian
        if "gram" in (problem.known or {}) or cheaper_form(design) == "matrix":
            hessian = Explicit(problem.moment("gram").astype(theta.dtype), design.eps)
        else:
            hessian = Operator.of(design, Curvature(weight))
        return cls(
            hessian, theta, *squared_error(problem, theta, design), problem.penalty
        )

    def slope(self, theta: Array) -> Array:
        return self.gradient + self.hessian.dot(theta - self.anchor)

    def objective(self, theta: Array, slope: Array) -> Array:
        rise = 0.5 * inner(theta - self.anchor, slope + self.gradient)
        return self.value + rise + self.penalty(theta)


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
