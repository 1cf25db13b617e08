"""The estimators' tasks under a trace, as calls of the program that `solve` runs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlin.backend import Array
from jaxlin.core.inputs import Inputs
from jaxlin.core.solution import Solution
from jaxlin.core.solve import solution_of
from jaxlin.linalg.roots import falling_root
from jaxlin.losses import Huber, Poisson
from jaxlin.penalties import Separable
from jaxlin.problem.data import Data
from jaxlin.problem.task import Fit, Task
from jaxlin.solvers import Solver
from jaxlin.solvers.dispersion import Counts, best_level

_SETTLED = 1e-5  # the error in log σ, or the objective's slope in it


class _Strengths(Separable):
    """A task's terms as a penalty, which `alpha` multiplies."""

    l1: Array = None
    l2: Array = 0.0
    intercept_l1: Array = 0.0
    intercept_l2: Array = 0.0

    def strengths(self) -> tuple[Array, Array]:
        return None if self.l1 is None else self.alpha * self.l1, self.alpha * self.l2

    def on_intercept(self, factor: Array) -> tuple[Array, Array]:
        return self.alpha * self.intercept_l1, self.alpha * self.intercept_l2


def _one_or_stacked(values: list[Any]) -> tuple[Any, int | None]:
    """And the axis to map over. What is not mapped over, the fits share the work on."""
    if all(value is values[0] for value in values):
        return values[0], None
    return jax.tree.map(lambda *each: jnp.stack(each), *values), 0


def fit_traced(
    parts: list[tuple[Data, Task]], solver: Solver | None = None
) -> list[Fit]:
    """As one batch. The data may differ in its weights, and the tasks in their numbers."""
    (data, first), tasks = parts[0], [task for _, task in parts]
    given = isinstance(data.offset, np.ndarray | jax.Array) and data.offset.ndim == 2
    apart = first.target is not None and not first.loss.n_outputs
    offsets = data.offset if given and apart else None

    def fit(y: Array, offset: Array, weight: Array, terms: Any, start: Any) -> Any:
        penalty, own = terms, terms.on_intercept or (0.0, 0.0)
        if terms.is_plain:
            bounds = {"lower": terms.lower, "upper": terms.upper}
            penalty = _Strengths(1.0, terms.l1, terms.l2, *own, **bounds)
        init = start and Solution(start[0].T, start[1], None, None, None)
        rest = (
            weight,
            offset,
            data.intercept,
            float(not data.centre),
            None,
            solver,
            init,
        )
        inputs = Inputs.of(
            data.matrix,
            y,
            Poisson() if first.loss.is_open else first.loss,
            penalty,
            *rest,
            tol=first.tol,
            max_iter=first.max_iter,
        )
        if first.loss.is_open:
            return _with_dispersion(inputs)
        return (
            _with_scale(inputs)
            if first.joint_scale
            else (solution_of(inputs), None, None)
        )

    shared = None if data.offset is None else data.offset.T
    arguments: Any
    arguments, axes = zip(
        (data.y.T, None) if first.target is None else (data.y, 0),
        (shared, None) if offsets is None else (offsets, 0),
        _one_or_stacked([data.weight for data, _ in parts]),
        _one_or_stacked([task.penalty for task in tasks]),
        _one_or_stacked([task.start for task in tasks]),
        strict=True,
    )
    if len(tasks) == 1:
        found = [
            fit(
                *(
                    a if axis is None else a[0]
                    for a, axis in zip(arguments, axes, strict=True)
                )
            )
        ]
    else:
        stacked = jax.vmap(fit, axes)(*arguments)
        found = [jax.tree.map(lambda a, k=k: a[k], stacked) for k in range(len(tasks))]
    return [
        Fit(
            s.coef.T,
            s.intercept,
            s.converged,
            s.optimality,
            s.n_iter,
            "traced",
            slopes=slopes,
            sigma=sigma,
        )
        for s, sigma, slopes in found
    ]


def _with_scale(inputs: Inputs) -> tuple[Solution, Array, Array]:
    """Huber's fit, its σ and its slopes. σ is where the slopes' mean square is one."""
    epsilon, shares = inputs.loss.delta, inputs.shares(inputs.dtype)  # type: ignore[attr-defined]
    y = inputs.y if inputs.offset is None else inputs.y - inputs.offset
    y = jnp.where(shares > 0, y, 0)

    def at(level: Array) -> tuple[Array, tuple[Solution, Array]]:
        sigma = jnp.exp(level)
        penalty = inputs.penalty.scaled(sigma)  # type: ignore[union-attr]
        fit = solution_of(inputs.replace(loss=Huber(epsilon * sigma), penalty=penalty))
        slopes = jnp.clip((fit.predict(inputs.matrix) - y) / sigma, -epsilon, epsilon)
        return jnp.log(shares @ slopes**2 + 1e-10) / 2, (fit, slopes)

    # Exactly fitted rows send σ to zero; stop where rounding would decide.
    centre = jnp.nanmedian(jnp.where(shares > 0, y, np.nan))
    usual = jnp.nanmedian(
        jnp.where((shares > 0) & (y != centre), abs(y - centre), np.nan)
    )
    start = lax.stop_gradient(jnp.log(jnp.nan_to_num(usual, nan=1.0)))
    floor = start + np.log(float(np.finfo(inputs.dtype).eps) ** 0.7)

    def miss(level: Array) -> Array:
        return jnp.maximum(at(level)[0], floor - level)

    level, error = lax.custom_root(miss, start, _root, _divide, True)
    fit, slopes = at(level)[1]
    fit = fit.replace(converged=fit.converged & (error <= _SETTLED))
    return fit, jnp.exp(level), slopes[None]


def _root(falling: Any, start: Array) -> tuple[Array, Array]:
    root = falling_root(lambda level: (falling(level), level), start, _SETTLED)
    return root.at, root.error


def _divide(slope: Any, by: Array) -> Array:
    return by / slope(jnp.ones_like(by))


def _with_dispersion(inputs: Inputs) -> tuple[Solution, Array, None]:
    counts = Counts.of(inputs.y.astype(inputs.dtype), inputs.shares(inputs.dtype))
    counts = counts._replace(mean=lax.stop_gradient(counts.mean))
    penalty: Any = inputs.penalty

    def at(level: Array) -> tuple[Array, Array, Solution]:
        fit = solution_of(inputs.replace(loss=counts.loss(level)))
        z = fit.predict(inputs.matrix) + (0 if inputs.offset is None else inputs.offset)
        miss, value = counts.miss(level, z.astype(level.dtype))
        return miss, (value + penalty(fit.coef)).astype(level.dtype), fit

    level, error = lax.custom_root(
        lambda level: at(level)[0],
        lax.stop_gradient(counts.widest),
        lambda _, start: best_level(lambda level: at(level)[:2], start, _SETTLED),
        _divide,
        True,
    )
    fit = at(level)[2]
    fit = fit.replace(converged=fit.converged & (error <= _SETTLED))
    return fit, counts.loss(level).dispersion, None
