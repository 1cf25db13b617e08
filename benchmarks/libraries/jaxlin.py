"""jaxlin, always at its default settings."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlin as jl
from benchmarks.libraries import Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    traced = p.call in ("vmap", "solve", "path", "grad")
    run = _function(p) if traced else estimator(p)
    return {"default": Setting(lambda _: run())}


def estimator(p: Problem) -> Callable[[], Any]:
    cls, X, y = getattr(jl, p.estimator), p.X, p.y
    if p.on_device:
        with jax.enable_x64(True):
            X, y = jax.block_until_ready(jax.device_put((X, y)))
    if p.call in ("sweep", "path"):
        return lambda: jl.sweep(cls(**p.params), X, y, alpha=p.alphas)
    if p.call in ("fit", "solve"):
        return lambda: cls(**p.params).fit(X, y, **p.fit_params)
    model = cls(**p.params).fit(X, y)
    rows = X if p.call == "predict" else X[:1]
    return lambda: model.predict(rows)


def _loss(p: Problem) -> jl.losses.Loss:
    if p.estimator == "LinearSVC":
        hinge = p.params.get("loss") == "hinge"
        return jl.losses.Hinge() if hinge else jl.losses.SquaredHinge()
    if p.estimator == "LogisticRegression":
        classes = int(p.y.max()) + 1
        return jl.losses.Multinomial(classes) if classes > 2 else jl.losses.Logistic()
    return jl.losses.Squared()


def _function(p: Problem) -> Callable[[], Any]:
    penalty = jl.penalties.L1 if p.l1_ratio else jl.penalties.L2
    model = {"loss": _loss(p), "intercept_penalty": float(p.estimator == "LinearSVC")}
    data = p.X, p.y
    if p.single:
        data = jax.block_until_ready([jnp.array(a, jnp.float32) for a in data])

    def solve(X: jax.Array, y: jax.Array) -> Any:
        return jl.solve(X, y, penalty=penalty(p.alpha), **model)

    def path(X: jax.Array, y: jax.Array) -> Any:
        return jl.path(X, y, p.alphas, penalty=penalty(1.0))

    def grad(X: jax.Array, y: jax.Array) -> jax.Array:
        def error(log_alpha: jax.Array) -> jax.Array:
            fit = jl.solve(X, y, penalty=penalty(jnp.exp(log_alpha)))
            return jnp.mean((fit.predict(X) - y) ** 2)

        return jax.grad(error)(jnp.log(p.alpha))

    functions = {"vmap": jax.vmap(solve), "solve": solve, "path": path, "grad": grad}
    compiled = jax.jit(functions[p.call])

    def run() -> Any:
        with jax.enable_x64(not p.single):
            out = compiled(*data)
            if p.call == "grad":
                return float(out)
            coef = np.asarray(out.coef)
            return Fitted(
                coef.T if p.call == "solve" else coef, np.asarray(out.intercept)
            )

    return run


def count_recompilations(p: Problem) -> int:
    """Compilations caused by new parameters, nearby row counts and `predict`."""
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )
    model = getattr(jl, p.estimator)(**p.params)
    for name, value in {"alpha": 0.3, "C": 0.3, "tol": 1e-5, "max_iter": 777}.items():
        # LogisticRegression has both C and alpha, and takes only one of them.
        twin = name == "alpha" and "C" in model.get_params()
        if name in model.get_params() and not twin:
            model.set_params(**{name: value}).fit(p.X, p.y)
    for dropped in (1, 2, 3):
        model.fit(p.X[dropped:], p.y[dropped:]).predict(p.X[:dropped])
    return sum(event.endswith("backend_compile_duration") for event in events)
