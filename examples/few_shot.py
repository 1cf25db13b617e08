"""Learn features on which a ridge head, fitted to five rows of each class, does well."""

import jax
import jax.numpy as jnp
import optax

import jaxlin as jl

WAYS, SHOTS, WIDTH, USEFUL = 5, 5, 32, 4
LABELS = jnp.arange(WAYS * SHOTS) % WAYS
MIXING = jax.random.orthogonal(jax.random.key(0), WIDTH)


def episode(key):
    """Rows to fit and rows to test, of new classes that differ in a few directions."""
    for_centres, for_noise = jax.random.split(key)
    useful = jnp.arange(WIDTH) < USEFUL
    centres = 2 * useful * jax.random.normal(for_centres, (WAYS, WIDTH))
    noise = jax.random.normal(for_noise, (2, len(LABELS), WIDTH))
    return (centres[LABELS] + noise * jnp.where(useful, 0.5, 3)) @ MIXING


def query_loss(weights, key):
    fitted, tested = episode(key) @ weights
    head = jl.RidgeClassifier(alpha=10.0).fit(fitted, LABELS, classes=range(WAYS))
    logits = 5 * head.decision_function(tested)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()
    return loss, head.score(tested, LABELS)


def on_batch(weights, key):
    each = jax.vmap(query_loss, (None, 0))(weights, jax.random.split(key, 16))
    return jax.tree.map(jnp.mean, each)


@jax.jit
def step(weights, state, key):
    gradient, accuracy = jax.grad(on_batch, has_aux=True)(weights, key)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(weights, updates), state, accuracy


optimizer, weights = optax.adam(0.02), jnp.eye(WIDTH, 8)
state, accuracies = optimizer.init(weights), []
for key in jax.random.split(jax.random.key(1), 300):
    weights, state, accuracy = step(weights, state, key)
    accuracies.append(float(accuracy))
print("Accuracy on classes that were never seen before")
print(f"  untrained features: {accuracies[0]:.2f}")
print(f"  trained through the head: {sum(accuracies[-20:]) / 20:.2f}")
