"""The solver protocol, and the one loop that runs every solver."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxlin.backend import Array, Frozen, loop, namespace, resolution
from jaxlin.problem.problem import Problem


class State(NamedTuple):
    """Where an iteration stands. `work` is the solver's own."""

    theta: Array
    optimality: Array
    done: Array
    work: Any = None


class Result(NamedTuple):
    """Where it ended. An infinite `optimality` says that no finite optimum exists."""

    theta: Array
    optimality: Array
    converged: Array
    n_iter: Array
    work: Any = None


Step = Callable[[State], State]


class Solver(Frozen):
    """Settings of an algorithm. `tol` bounds a scale-free measure of optimality."""

    tol: Array = 1e-4
    max_iter: Array = 1000

    def check(self, problem: Problem) -> None:
        """Raise ValueError if the algorithm does not apply; called before compiling."""

    def start(self, problem: Problem, theta: Array) -> tuple[Step, State]:
        """The pure step function and the first state.

        What does not change between steps belongs in the closure: under `vmap`,
        everything in the state is copied for each member of the batch.
        """
        raise NotImplementedError

    def run(self, problem: Problem, theta: Array) -> Result:
        step, *first = self.start(problem, theta)
        return iterate(step, first.pop(), self.tol, self.max_iter, problem.design.eps)

    def require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(
                f"solvers.{type(self).__name__} needs {what}. "
                "Leave solver=None to have one chosen."
            )


def first_state(theta: Array, work: Any = None) -> State:
    xp = namespace(theta)
    return State(theta, xp.asarray(1e30, theta.dtype)[()], xp.asarray(False)[()], work)


def iterate(
    step: Step, state: State, tol: Array, max_iter: Array, eps: float
) -> Result:
    """Step until the solver is done, meets a NaN or runs out of iterations."""
    xp = namespace(state.theta)

    def going(carry: tuple[State, Array]) -> Array:
        state, count = carry
        alive = state.optimality == state.optimality
        return (count < max_iter) & (alive & ~state.done).any()

    first = [(state, 0)]
    del state  # a state can hold several numbers for each row
    state, count = loop(xp, going, lambda c: (step(c[0]), c[1] + 1), first.pop())
    close = state.optimality <= xp.maximum(tol, resolution(eps))
    converged = close & xp.isfinite(state.theta).all(axis=-1)
    return Result(state.theta, state.optimality, converged, count, state.work)
