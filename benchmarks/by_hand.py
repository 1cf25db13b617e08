"""Time jaxlin beside the few lines that a JAX user would write instead.

    python -m benchmarks.by_hand [JOB ...]

Both are jitted, in float32, on arrays that are already on the device.
"""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import cho_factor, cho_solve

import jaxlin as jl
from jaxlin import losses, penalties

rng = np.random.default_rng(0)


class Job(NamedTuple):
    own: Callable[..., Any]
    by_hand: Callable[..., Any]
    arguments: tuple[Any, ...]
    goal: float


def normal(*shape: int) -> Any:
    return jnp.asarray(rng.normal(size=shape), "float32")


def fista(gradient: Any, prox: Any, start: Any, step: Any, count: int) -> Any:
    def advance(state: Any, k: Any) -> Any:
        last, ahead = state
        new = prox(ahead - step * gradient(ahead), step)
        return (new, new + k / (k + 3) * (new - last)), None

    return jax.lax.scan(advance, (start, start), jnp.arange(count))[0][0]


def ridge_heads() -> Job:
    def own(X: Any, y: Any) -> Any:
        return jl.solve(X, y, penalty=penalties.L2(0.1), fit_intercept=False).coef

    def by_hand(X: Any, y: Any) -> Any:
        return X.T @ jnp.linalg.solve(X @ X.T + 0.1 * len(X) * jnp.eye(len(X)), y)

    def gradient(head: Any) -> Any:
        return jax.grad(lambda X, y: (jax.vmap(head)(X, y) ** 2).sum())

    return Job(
        gradient(own), gradient(by_hand), (normal(64, 25, 640), normal(64, 25, 5)), 0.4
    )


def ridge_alphas() -> Job:
    def own(X: Any, y: Any, alphas: Any) -> Any:
        return jax.vmap(lambda a: jl.solve(X, y, penalty=penalties.L2(a)).coef)(alphas)

    def by_hand(X: Any, y: Any, alphas: Any) -> Any:
        X = X - X.mean(axis=0)
        gram, cross, identity = X.T @ X / len(X), y @ X / len(X), jnp.eye(X.shape[1])
        return jax.lax.map(
            lambda a: cho_solve(cho_factor(gram + a * identity), cross), alphas
        )

    X = normal(20_000, 500)
    return Job(
        own,
        by_hand,
        (X, X @ normal(500) + normal(20_000), jnp.geomspace(1e-3, 10, 100)),
        1.5,
    )


def sparse_coding() -> Job:
    lasso = penalties.L1(0.1)

    def own(X: Any, y: Any) -> Any:
        return jl.solve(X, y, penalty=lasso, fit_intercept=False).coef

    def by_hand(X: Any, y: Any) -> Any:
        step, start = len(X) / jnp.linalg.norm(X, 2) ** 2, jnp.zeros((256, 2000))
        return fista(lambda w: X.T @ (X @ w - y) / len(X), lasso.prox, start, step, 300)

    X, codes = normal(64, 256), normal(256, 2000) * (rng.random((256, 2000)) < 0.03)
    return Job(own, by_hand, (X, X @ codes + 0.1 * normal(64, 2000)), 1)


def softmax_probe() -> Job:
    def own(X: Any, y: Any) -> Any:
        return jl.solve(
            X, y, loss=losses.Multinomial(100), penalty=penalties.L2(1e-3)
        ).coef

    def by_hand(X: Any, y: Any) -> Any:
        def value(w: Any) -> Any:
            rows = optax.softmax_cross_entropy_with_integer_labels(X @ w[1:] + w[0], y)
            return rows.mean() + 1e-3 / 2 * (w[1:] ** 2).sum()

        def step(carry: Any) -> Any:
            w, state, _ = carry
            now, slope = optax.value_and_grad_from_state(value)(w, state=state)
            move, state = lbfgs.update(
                slope, state, w, value=now, grad=slope, value_fn=value
            )
            return w + move, state, jnp.linalg.norm(slope)

        lbfgs, w = optax.lbfgs(), jnp.zeros((257, 100))
        first = w, lbfgs.init(w), 1.0
        return jax.lax.while_loop(lambda carry: carry[2] > 1e-4, step, first)[0][1:]

    y = jnp.arange(2000) % 100
    return Job(own, by_hand, (normal(2000, 256) + 0.3 * normal(100, 256)[y], y), 0.5)


class Rows(penalties.Penalty):
    alpha: float

    def __call__(self, w: Any) -> Any:
        return self.alpha * jnp.sqrt((w * w).sum(axis=1) + 1e-30).sum()

    def prox(self, w: Any, step: Any) -> Any:
        norms = jnp.sqrt((w * w).sum(axis=1, keepdims=True) + 1e-30)
        return w * (1 - step * self.alpha / jnp.maximum(norms, step * self.alpha))


def own_penalty() -> Job:
    def own(X: Any, y: Any) -> Any:
        return jl.solve(X, y, penalty=Rows(0.3), fit_intercept=False).coef

    def by_hand(X: Any, y: Any) -> Any:
        gram, cross = X.T @ X / len(X), X.T @ y / len(X)
        return fista(lambda w: gram @ w - cross, Rows(0.3).prox, 0 * cross, 0.4, 100)

    def gradient(fit: Any) -> Any:
        return jax.grad(lambda X, y: (fit(X, y) ** 2).sum())

    X = normal(1000, 256)
    y = X[:, :30] @ normal(30, 20) + normal(1000, 20)
    return Job(gradient(own), gradient(by_hand), (X, y), 1)


JOBS = {
    job.__name__: job
    for job in (ridge_heads, ridge_alphas, sparse_coding, softmax_probe, own_penalty)
}


def timed(
    function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, float, float]:
    """The result, the first call's seconds, and the best later call's."""
    compiled, seconds = jax.jit(function), list[float]()
    while len(seconds) < 2 or (len(seconds) < 20 and sum(seconds[1:]) < 1):
        start = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        seconds.append(time.perf_counter() - start)
    return result, seconds[0], min(seconds[1:])


def main(names: list[str]) -> None:
    print("| Job | First | Later | By hand | Ratio | Goal | Answers differ by |")
    print("| --- " * 7 + "|")
    for name in names or JOBS:
        job = JOBS[name]()
        (own, first, later), (other, _, peer) = (
            timed(f, job.arguments) for f in job[:2]
        )
        apart = float(jnp.linalg.norm(own - other) / jnp.linalg.norm(own))
        times = f"{first:.1f} s | {later:.3g} s | {peer:.3g} s"
        print(
            f"| {name} | {times} | {peer / later:.2g}× | {job.goal}× | {apart:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
