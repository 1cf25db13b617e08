"""Print the unit of compilation time: the first call of a small jitted solver."""

import time

import jax
import jax.numpy as jnp
import numpy as np

State = tuple[jax.Array, jax.Array]


@jax.jit
def proximal_gradient(gram: jax.Array, target: jax.Array) -> jax.Array:
    def step(state: State) -> State:
        w = state[0]
        moved = w - 0.5 * (gram @ w - target)
        new = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - 0.05, 0)
        return new, jnp.max(jnp.abs(new - w))

    start = (jnp.zeros_like(target), jnp.ones((), target.dtype))
    return jax.lax.while_loop(lambda state: state[1] > 1e-5, step, start)[0]


if __name__ == "__main__":
    begin = time.perf_counter()
    proximal_gradient(np.eye(16), np.ones(16)).block_until_ready()
    print(time.perf_counter() - begin)
