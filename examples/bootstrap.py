"""Bootstrap intervals from one vmap: a resample is a vector of row weights.

The noise here grows with the feature, which makes the classical interval too narrow.
A second vmap, over data sets, measures how often each interval holds the true slope.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlin as jl

SLOPE, ROWS, RESAMPLES, DATA_SETS = 2.0, 200, 400, 200
rng = np.random.default_rng(0)
Xs = rng.normal(size=(DATA_SETS, ROWS, 1))
ys = SLOPE * Xs[..., 0] + Xs[..., 0] ** 2 * rng.normal(size=(DATA_SETS, ROWS))
counts = rng.multinomial(ROWS, np.full(ROWS, 1 / ROWS), RESAMPLES)


def bootstrap(X, y):
    fits = jax.vmap(lambda weight: jl.solve(X, y, sample_weight=weight))(counts)
    return jnp.percentile(fits.coef[:, 0], jnp.array([2.5, 97.5]))


def classical(X, y):
    return jl.summary(jl.LinearRegression().fit(X, y), X, y).interval[1]


intervals = {
    "classical": np.array(list(map(classical, Xs, ys, strict=False))),
    "bootstrap": jax.lax.map(lambda data: bootstrap(*data), (Xs, ys), batch_size=20),
}
print(f"95% intervals for a slope of {SLOPE}, on the first data set")
for name, ((low, high), *_) in intervals.items():
    print(f"  {name}: {low:.2f} to {high:.2f}")
print(f"Share of {DATA_SETS} intervals that hold it ({DATA_SETS * RESAMPLES:,} fits)")
for name, ends in intervals.items():
    held = (ends[:, 0] < SLOPE) & (ends[:, 1] > SLOPE)
    print(f"  {name} coverage: {held.mean():.3f}")
