"""QR under a trace, of a tall matrix whose rows may be spread over devices."""

import math

import jax
import jax.numpy as jnp

from jaxlin.backend import Array
from jaxlin.batching import batched_on_cpu


def shard_count(array: Array) -> int:
    """How many devices may share the array. A trace knows its mesh, but not its axes."""
    mesh = jax.typeof(array).sharding.mesh
    return math.prod(
        n for axis, n in mesh.shape.items() if axis not in mesh.manual_axes
    )


@batched_on_cpu
def qr(A: Array) -> tuple[Array, Array]:
    """Each device factors its own rows, and only the triangles are brought together."""
    (n, p), shards = A.shape, shard_count(A)
    if shards == 1 or n % shards or n <= shards * p:
        return jnp.linalg.qr(A)
    local, triangles = jnp.linalg.qr(A.reshape(shards, -1, p))
    joint, r = jnp.linalg.qr(triangles.reshape(-1, p))
    return (local @ joint.reshape(shards, p, p)).reshape(n, p), r
