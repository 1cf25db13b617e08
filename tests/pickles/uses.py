"""What is done with each stored object, both when it is stored and when it is opened.

Pickles name `Shrunk` by this module's path, so neither can move.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxlin as jl
from jaxlin import losses, penalties, solvers


class Shrunk(penalties.Penalty):
    """A user's penalty: alpha times the length of all the coefficients."""

    alpha: float = 1.0

    def __call__(self, w):
        return self.alpha * jnp.linalg.norm(w)

    def prox(self, w, step):
        return w * jnp.maximum(1 - step * self.alpha / (jnp.linalg.norm(w) + 1e-30), 0)


def fields(thing):
    """Its settings, by name. One that was added since must have a default."""
    return {f.name: getattr(thing, f.name) for f in dataclasses.fields(thing)}


def _loss(loss, X, y):
    z = X if isinstance(loss, losses.Multinomial) else np.exp(X[:, 0] / 2)
    target = 1.0 * (y > 1) if loss.admits(np.zeros(1)).all() else np.exp(y / 3)
    return {
        "values": loss(z, target),
        "traced": jax.jit(type(loss).__call__)(loss, z, target),
    }


def _penalty(penalty, X, y):
    w = jnp.array([0.4, -0.05, 0.3])
    found = {"value": penalty(w), "prox": penalty.prox(5 * w, 0.7)}
    found["scaled"] = jax.jit(lambda p: p.scaled(3.0).prox(w, 0.1))(penalty)
    if not isinstance(penalty, penalties.Separable):
        found["coef"] = jl.solve(X, y, penalty=penalty).coef
    return found


def _solver(solver, X, y):
    sparse = isinstance(solver, solvers.ProximalGradient | solvers.WorkingSet)
    kinked = isinstance(solver, solvers.AugmentedLagrangian)
    fit = jl.solve(
        X,
        y,
        loss=losses.Quantile() if kinked else losses.Squared(),
        penalty=(penalties.L1 if sparse else penalties.L2)(0.1),
        solver=solver,
    )
    return {"coef": fit.coef, "intercept": fit.intercept, "converged": fit.converged}


def _sweep(grid, X, y):
    target = y > 1 if hasattr(grid[0], "classes_") else y
    return {
        "text": repr(grid) + repr(grid.params),
        "coef": grid.coef_,
        "converged": grid.converged_,
        "predictions": grid.predict(X),
        "scores": grid.score(X, target),
        "last": grid[-1].predict(X),
    }


def _summary(table, X, y):
    names = "estimate", "std_error", "statistic", "p_value", "interval"
    found = {name: getattr(table, name) for name in names}
    return found | {"names": table.names, "frame": table.to_frame().to_numpy(float)}


def _solution(fit, X, y):
    traced = jax.jit(jl.Solution.predict)(fit, X)
    return fields(fit) | {"predictions": fit.predict(X), "traced": traced}


def _sparse(matrix, X, y):
    fit = jax.jit(jl.solve)(matrix, y)
    return {"shape": matrix.shape, "coef": fit.coef, "predictions": fit.predict(matrix)}


def _resumed(model, X, y):
    """Two more chunks, so that what the first leaves behind counts too."""
    classes = len(getattr(model, "classes_", ()))
    target = np.digitize(y, [1, 2][: classes - 1]) if classes else y
    for rows in slice(30, 45), slice(45, 60):
        model.partial_fit(X[rows], target[rows], sample_weight=1 + abs(X[rows, 2]))
    names = "coef_", "intercept_", "t_", "n_samples_seen_"
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


USES = {
    "loss": _loss,
    "penalty": _penalty,
    "solver": _solver,
    "sweep": _sweep,
    "summary": _summary,
    "solution": _solution,
    "sparse": _sparse,
    "resumed": _resumed,
}
