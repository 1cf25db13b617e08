"""Tune one ridge penalty for each feature, by gradient descent on validation error.

No grid could search forty penalties, but one gradient through the fit covers them all.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlin as jl
from jaxlin import penalties

rng = np.random.default_rng(0)
truth = np.r_[2.0, -2.0, 1.5, -1.0, np.zeros(36)]  # only four features matter


def draw(n_rows):
    X = rng.normal(size=(n_rows, len(truth)))
    return X, X @ truth + rng.normal(size=n_rows)


train, validation, test = draw(60), draw(200), draw(5000)


def error(log_alpha, X, y):
    fit = jl.solve(*train, penalty=penalties.L2(jnp.exp(log_alpha)))
    return jnp.mean((fit.predict(X) - y) ** 2)


# The baseline, and the starting point: the best penalty that all features share.
grid = jnp.linspace(-8, 2, 41)
shared = grid[jax.vmap(lambda a: error(a, *validation))(grid).argmin()]
start = log_alpha = jnp.full(len(truth), shared)
optimizer = optax.adam(0.2)
state = optimizer.init(log_alpha)


@jax.jit
def step(log_alpha, state):
    updates, state = optimizer.update(jax.grad(error)(log_alpha, *validation), state)
    return optax.apply_updates(log_alpha, updates), state


for _ in range(60):
    log_alpha, state = step(log_alpha, state)

alpha = np.exp(log_alpha)
print("Mean squared test error (the noise alone gives 1)")
print(f"  best shared penalty: {error(start, *test):.3f}")
print(f"  one for each feature: {error(log_alpha, *test):.3f}")
print("Median tuned penalty")
print(f"  useful features: {np.median(alpha[truth != 0]):.3f}")
print(f"  noise features: {np.median(alpha[truth == 0]):.3f}")
