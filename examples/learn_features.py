"""Solve a network's last layer exactly inside each optax step.

The hidden layer learns through the ridge fit, so it always sees its best head. The
baseline trains both layers by Adam; each method gets its best of four learning rates.
"""

import jax
import jax.numpy as jnp
import optax

import jaxlin as jl
from jaxlin import penalties

STEPS, WIDTH, RATES = 200, 32, jnp.array([0.003, 0.01, 0.03, 0.1])
PENALTY = penalties.L2(1e-4)
keys = jax.random.split(jax.random.key(0), 4)

X = jax.random.normal(keys[0], (3000, 6))
y = jnp.sin(2 * X[:, 0] + X[:, 1]) + X[:, 2] * jnp.tanh(X[:, 3])
y += 0.05 * jax.random.normal(keys[1], y.shape)
train, validation, test = zip(jnp.split(X, 3), jnp.split(y, 3), strict=True)
hidden = {
    "weight": 0.4 * jax.random.normal(keys[2], (6, WIDTH)),
    "bias": 0.5 * jax.random.normal(keys[3], (WIDTH,)),
}


def features(params, X):
    return jnp.tanh(X @ params["weight"] + params["bias"])


def solved_head(params):
    fit = jl.solve(features(params, train[0]), train[1], penalty=PENALTY)
    return fit.coef, fit.intercept


def trained_head(params):
    return params["coef"], params["intercept"]


def error(params, head, X, y):
    coef, intercept = head(params)
    return jnp.mean((features(params, X) @ coef + intercept - y) ** 2)


def best_test_error(start, head):
    def run(rate):
        optimizer = optax.adam(rate)

        def step(carry, _):
            params, state = carry
            gradient = jax.grad(error)(params, head, *train)
            updates, state = optimizer.update(gradient, state)
            return (optax.apply_updates(params, updates), state), None

        (params, _), _ = jax.lax.scan(
            step, (start, optimizer.init(start)), length=STEPS
        )
        return jax.vmap(lambda X, y: error(params, head, X, y))(*held_out)

    held_out = jax.tree.map(lambda *parts: jnp.stack(parts), validation, test)
    on_validation, on_test = jax.lax.map(run, RATES).T
    return on_test[jnp.nanargmin(on_validation)]


both = {**hidden, "coef": jnp.zeros(WIDTH), "intercept": 0.0}
print(f"Mean squared test error after {STEPS} steps (the noise alone gives 0.0025)")
print(f"  ridge on untrained features: {error(hidden, solved_head, *test):.4f}")
print(f"  head trained by Adam: {best_test_error(both, trained_head):.4f}")
print(f"  head solved in each step: {best_test_error(hidden, solved_head):.4f}")
