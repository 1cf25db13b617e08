"""The solver that a rung names, for those that `solve` and the estimators share."""

from jaxlin import solvers
from jaxlin.backend import Array
from jaxlin.plan.table import Rung
from jaxlin.reductions.near_kinks import NearKinks
from jaxlin.reductions.reweighting import Reweighted
from jaxlin.solvers.interior import InteriorPoint

_SOLVERS: dict[str, solvers.Solver] = {
    "augmented-lagrangian": solvers.AugmentedLagrangian(),
    "cholesky": solvers.Cholesky(),
    "interior-point": InteriorPoint(),
    "newton": solvers.Newton(),
    "newton-cg": solvers.NewtonCG(),
    "newton-cholesky": solvers.Newton(form="matrix"),
    "proximal-gradient": solvers.ProximalGradient(),
    "sparse_cg": solvers.ConjugateGradient(),
    "working-set": solvers.WorkingSet(),
}
#: Steps after which slow progress is put down to the data's conditioning.
_PATIENCE = {
    "augmented-lagrangian": 75,
    "newton": 50,
    "newton-cg": 50,
    "newton-cholesky": 50,
    "sparse_cg": 1000,
}


def name_of(rung: Rung) -> str:
    """As `solver_` gives it."""
    own = {"working set", "screening"}.isdisjoint(rung.reductions)
    return rung.solver if own else "working-set"


def solver_of(
    rung: Rung, tol: Array, max_iter: int | None, has_repairs: bool
) -> solvers.Solver:
    solver = _SOLVERS[name_of(rung)]
    most = max_iter or solver.max_iter
    most = min(most, _PATIENCE.get(name_of(rung), most)) if has_repairs else most
    most = min(most, rung.patience or most)
    if "near kinks" in rung.reductions:
        solver = NearKinks(inner=solver)
    solver = solver.replace(tol=tol, max_iter=most)
    if "reweighting" in rung.reductions:
        return Reweighted(tol, max_iter or Reweighted.max_iter, solver)
    return solver
