"""Solvers: frozen settings, one class per algorithm. Pass one as `solve(solver=...)`."""

from jaxlin.solvers.base import Solver
from jaxlin.solvers.direct import SVD, Cholesky, ConjugateGradient
from jaxlin.solvers.lagrangian import AugmentedLagrangian
from jaxlin.solvers.lbfgs import LBFGS
from jaxlin.solvers.newton import Newton, NewtonCG
from jaxlin.solvers.proximal import ProximalGradient
from jaxlin.solvers.sag import SAG, SAGA
from jaxlin.solvers.sgd import SGD
from jaxlin.solvers.working_set import WorkingSet

__all__ = [
    "LBFGS",
    "SAG",
    "SAGA",
    "SGD",
    "SVD",
    "AugmentedLagrangian",
    "Cholesky",
    "ConjugateGradient",
    "Newton",
    "NewtonCG",
    "ProximalGradient",
    "Solver",
    "WorkingSet",
]
