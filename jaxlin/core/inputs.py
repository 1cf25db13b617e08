"""From what callers pass to a `Problem`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import Array, Frozen, is_traced, static
from jaxlin.core.arrays import as_floats, as_matrix, refuse_lossy_float32, staged
from jaxlin.core.own_loss import as_loss
from jaxlin.design import Design, Matrix, widened
from jaxlin.losses import Loss, PiecewiseLinear, SoftLabels, Squared
from jaxlin.losses.cox import (
    RiskSets,
    ranked,
    require_events,
    require_survival,
    row_losses,
)
from jaxlin.penalties import Penalty, Separable
from jaxlin.problem.as_regulariser import known_to_hold, regulariser
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.sums import Sums
from jaxlin.solvers import Solver


def as_penalty(penalty: Any, n_features: int) -> Penalty | None:
    if not (penalty is None or isinstance(penalty, Penalty)):
        raise ValueError(
            f"penalty must be None or a penalties.Penalty, like penalties.L1(0.1), "
            f"but is {penalty!r}."
        )
    if not isinstance(penalty, Separable):
        return penalty and penalty.checked(n_features)
    numbers = {k: as_floats(v, k) for k, v in vars(penalty).items() if v is not None}
    for name, value in numbers.items():
        if value.shape not in ((), (n_features,)):
            raise ValueError(
                f"The penalty's {name} must be a scalar or hold one value for each of "
                f"the {n_features} features, but has shape {value.shape}."
            )
    return penalty.replace(**numbers)


class Inputs(Frozen):
    """The arguments of a fit, checked and ready to pass through `jit`."""

    matrix: Matrix
    y: Array
    weight: Array
    offset: Array
    loss: Loss
    penalty: Penalty | None
    intercept_penalty: Array  # None where it is known to be zero
    alphas: Array  # of a path
    solver: Solver | None
    start: tuple[Array, Array] | None  # coefficients and intercept
    fit_intercept: bool = static()
    #: Whether every coefficient is known to be penalised, and whether in some fit none is.
    holds: bool = static()
    least_norm: bool = static()
    #: What estimators ask of the automatic choice.
    tol: Array = Solver.tol
    max_iter: int | None = static(default=None)

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        loss: Any,
        penalty: Any,
        sample_weight: Any,
        offset: Any,
        fit_intercept: bool,
        intercept_penalty: Any,
        alphas: Array = None,
        solver: Any = None,
        init: Any = None,
        **limits: Any,
    ) -> "Inputs":
        raw = not isinstance(
            loss, RiskSets
        )  # else y is ranked, which float32 could spoil
        matrix, y = as_matrix(X), as_floats(y, "y") if raw else y
        n, p = matrix.shape
        if not n or not p:
            raise ValueError(
                f"X needs a row and a column, but has shape {matrix.shape}."
            )
        if y.shape[:1] != (n,) or y.ndim > 2:
            raise ValueError(
                f"y must hold one value, label or row for each of the {n} rows of X, "
                f"but has shape {y.shape}."
            )
        loss = as_loss(loss, y.shape)
        if loss.couples_rows:
            y, fit_intercept = _ranked(y, sample_weight) if raw else y, False
        if loss.is_open:
            raise ValueError(
                "solve needs a number for the dispersion. NegativeBinomialRegressor fits it."
            )
        if not (solver is None or isinstance(solver, Solver)):
            raise ValueError(
                f"solver must be None or like solvers.Newton(), not {solver!r}."
            )
        refuse_lossy_float32(X if matrix.array is None else matrix.array, "X")
        refuse_lossy_float32(y, "y")
        outputs = (n, loss.n_outputs) if loss.n_outputs else y.shape
        if init is not None and np.shape(init.coef) != (p, *outputs[1:]):
            raise ValueError(
                f"init.coef has shape {np.shape(init.coef)}, not {(p, *outputs[1:])}."
            )
        penalty = as_penalty(penalty, p)
        known = not is_traced(intercept_penalty)
        if penalty is None or not fit_intercept or (known and not intercept_penalty):
            intercept_penalty = None
        elif not isinstance(penalty, Separable):
            raise ValueError("intercept_penalty needs an L1, L2 or ElasticNet penalty.")
        if np.ndim(sample_weight) == 2 and not _are_apart(y, loss, penalty):
            raise ValueError(
                "sample_weight can differ by output only where y has several, and neither "
                f"the loss nor the penalty joins them. It has shape {np.shape(sample_weight)}."
            )
        holds, vanishes = _known_strength(penalty, alphas)
        inputs = cls(
            matrix,
            y,
            _per_row(sample_weight, "sample_weight", {(), (n,), y.shape}),
            _per_row(offset, "offset", {(), (n,), outputs}),
            loss,
            penalty,
            intercept_penalty,
            alphas,
            solver,
            None if init is None else (init.coef, init.intercept),
            bool(fit_intercept),
            holds,
            vanishes and not isinstance(loss, PiecewiseLinear),
            **limits,
        )
        return jax.tree.map(staged, inputs)

    @property
    def dtype(self) -> Any:
        """That of the results."""
        return self.matrix.dtype

    @property
    def tolerance(self) -> Array:
        return jnp.asarray(self.tol if self.solver is None else self.solver.tol, float)

    @property
    def centred(self) -> bool:
        free = self.fit_intercept and self.intercept_penalty is None
        return free or self.loss.couples_rows

    @property
    def counts(self) -> tuple[int | None, int | None]:
        """The outputs that are fitted apart, and the alphas."""
        apart = _are_apart(self.y, self.loss, self.penalty)
        alphas = None if self.alphas is None else len(self.alphas)
        return self.y.shape[1] if apart else None, alphas

    def member(self, output: Array, alpha: Array = None) -> "Inputs":
        """Those of the output and the alpha at these places; None leaves all."""
        inputs = self
        if output is not None:
            y, weight, offset = (
                a[:, output] if np.ndim(a) == 2 else a
                for a in (self.y, self.weight, self.offset)
            )
            start = jax.tree.map(lambda a: a[..., output], self.start)
            inputs = inputs.replace(y=y, weight=weight, offset=offset, start=start)
        if alpha is None or self.penalty is None:
            return inputs
        penalty = jax.tree.map(_widened, self.penalty).scaled(self.alphas[alpha])
        return inputs.replace(penalty=penalty, alphas=None)

    def shares(self, dtype: Any) -> Array:
        """The row weights, scaled to sum to one along the last axis."""
        if self.weight is None:
            return jnp.full(len(self.y), 1 / len(self.y), dtype)
        weight = jnp.zeros(len(self.y), dtype) + jnp.asarray(self.weight, dtype).T
        return jnp.where(weight >= 0, weight, jnp.nan) / weight.sum(
            axis=-1, keepdims=True
        )

    def targets(self, shares: Array) -> Array:
        """Outputs first. Any outside the loss's domain are NaN, if they have weight."""
        y = self.y.T
        stand_in = 1 / len(y) if isinstance(self.loss, SoftLabels) else 1
        sound = self.loss.admits(y) & jnp.isfinite(y)
        sound = (
            sound.all(axis=0) if y.ndim > shares.ndim and self.loss.n_outputs else sound
        )
        return jnp.where(sound, y, jnp.where(shares == 0, stand_in, jnp.nan))

    def mean_loss(self, z: Array) -> Array:
        shares = self.shares(z.dtype)
        y = self.targets(shares).T.astype(z.dtype)
        if not isinstance(self.loss, RiskSets):
            return (self.loss(z, y).T * shares).sum()
        weight = jnp.zeros_like(z) + (1 if self.weight is None else self.weight)
        rows = row_losses(z, y, weight, self.loss)
        return jnp.where(shares == 0, 0, rows) @ shares

    def regulariser(self) -> Regulariser:
        penalty = regulariser(self.penalty).replace(holds=self.holds)
        if self.intercept_penalty is None:
            return penalty
        own = self.penalty.on_intercept(self.intercept_penalty)  # type: ignore[union-attr]
        return penalty.replace(on_intercept=own)

    def problem(self, like: Problem | None = None) -> Problem:
        """In float64. Its design's `offsets` are what centring took from the columns.

        One that is `like` another shares its centring, and is for differentiating.
        """
        outputs = self.loss.n_outputs or (self.y.shape[1] if self.y.ndim == 2 else None)
        matrix = widened(self.matrix, float, like is not None, outputs or 1)
        given = jax.tree.map(_widened, self.replace(matrix=None))
        # XLA would take seconds to fold sums of equal weights.
        weight = jax.lax.optimization_barrier(given.shares(float))
        shift = jnp.zeros(matrix.shape[1])
        if self.centred and like is None:
            # Least squares has so few passes that it takes its shift from a few rows.
            brief = isinstance(self.loss, Squared) and self.solver is None
            even = brief and self.weight is None
            matrix, shift = matrix.centred(np.float64(1) if even else weight)
        elif self.centred and like is not None:
            shift = jnp.nan_to_num(like.design.offsets)
            matrix = matrix.centred_at(shift, like.weight)
        design = Design(matrix, self.fit_intercept, outputs, shift)
        offset = (
            None if self.offset is None else jnp.zeros(len(self.y)) + given.offset.T
        )
        y = given.targets(weight)
        # What no solver reads of these sums is not compiled.
        sums = Sums(squares=design.replace(outputs=None).squares(weight))
        penalty = given.regulariser()
        if like is None or penalty.closed_form:
            penalty = penalty.over(design, lambda: sums.squares)
        else:
            penalty = like.penalty.with_numbers_of(penalty, design)  # type: ignore[attr-defined]
        loss = given.loss.on(y, weight)
        return Problem(design, y, weight, loss, penalty, offset, sums)


def _ranked(y: Array, weight: Any) -> Array:
    """Times are put in order before float32 can tie them."""
    weight = _per_row(weight, "sample_weight", {(), (len(y),)})
    weight = weight if np.ndim(weight) else None
    require_survival(y, weight)
    require_events(y[:, 1], weight)
    return ranked(y)


def _widened(value: Array) -> Array:
    return value.astype(float) if jnp.issubdtype(value.dtype, jnp.floating) else value


def _are_apart(y: Array, loss: Loss, penalty: Penalty | None) -> bool:
    """Whether there are several outputs, each of which is a problem of its own."""
    joined = loss.n_outputs or (penalty is not None and penalty.joins_outputs)
    return y.ndim == 2 and not joined


def _known_strength(penalty: Penalty | None, alphas: Array) -> tuple[bool, bool]:
    if not isinstance(penalty, Separable):
        return known_to_hold(penalty, alphas), penalty is None
    unbounded = penalty.replace(lower=None, upper=None)
    if is_traced(unbounded, alphas):
        return False, False
    l1, l2 = jax.tree.map(np.asarray, unbounded).strengths()
    positive = (
        np.outer(1 if alphas is None else alphas, l2 if l1 is None else l1 + l2) > 0
    )
    smooth = l1 is None and penalty.lower is None and penalty.upper is None
    return bool(positive.all()), smooth and not positive.any(axis=1).all()


def _per_row(values: Any, name: str, shapes: set[tuple[int, ...]]) -> Array:
    if values is None:
        return None
    values = as_floats(values, name)
    if values.shape not in shapes:
        allowed = " or ".join(map(str, sorted(shapes)))
        raise ValueError(f"{name} must have shape {allowed}, not {values.shape}.")
    return values
