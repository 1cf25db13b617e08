"""The solver that a rung names, for those that `solve` and the estimators share."""

from jaxlin import solvers
from jaxlin.plan.table import Rung, plan
from jaxlin.plan.traits import Traits
from jaxlin.problem.problem import Problem

_SOLVERS: dict[str, solvers.Solver] = {
    "augmented-lagrangian": solvers.AugmentedLagrangian(),
    "cholesky": solvers.Cholesky(),
    "newton": solvers.Newton(),
    "newton-cg": solvers.NewtonCG(),
    "newton-cholesky": solvers.Newton(form="matrix"),
    "proximal-gradient": solvers.ProximalGradient(),
    "sparse_cg": solvers.ConjugateGradient(),
    "working-set": solvers.WorkingSet(),
}


def name_of(rung: Rung) -> str:
    """As `solver_` gives it."""
    own = {"working set", "screening"}.isdisjoint(rung.reductions)
    return rung.solver if own else "working-set"


def solver_of(rung: Rung) -> solvers.Solver:
    return _SOLVERS[name_of(rung)]


def choose(problem: Problem) -> solvers.Solver:
    """The solver of a traced problem, or of one whose loss is not squared."""
    return solver_of(plan(Traits.of_problem(problem)).routes[-1])
