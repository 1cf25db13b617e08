"""A loss and a penalty of your own. Both get the solvers, `path` and gradients."""

import jax.numpy as jnp
import numpy as np

import jaxlin as jl
from jaxlin import losses, penalties


class LogCosh(losses.Loss):
    """Quadratic for residuals below `scale` and linear above, so outliers pull little."""

    scale: float = 1.0

    def __call__(self, z, y):
        r = (y - z) / self.scale
        return self.scale**2 * (jnp.logaddexp(r, -r) - jnp.log(2.0))


class GroupLasso(penalties.Penalty):
    """Keeps or drops each run of five coefficients as a whole."""

    alpha: float = 1.0

    def __call__(self, w):
        return self.alpha * jnp.linalg.norm(w.reshape(-1, 5), axis=1).sum()

    def prox(self, w, step):
        groups = w.reshape(-1, 5)
        norms = jnp.linalg.norm(groups, axis=1, keepdims=True)
        cut = step * self.alpha
        return (groups * (1 - cut / jnp.maximum(norms, cut))).ravel()


rng = np.random.default_rng(0)
truth = np.r_[rng.choice([-1.0, 1.0], 10), np.zeros(190)]


def distance(fit, truth):
    """From the true coefficients; along a path, the least."""
    assert fit.converged.all()
    return jnp.linalg.norm(fit.coef - truth, axis=-1).min()


X = rng.normal(size=(300, 10))
y = X @ truth[:10] + rng.normal(0, 0.5, 300)
y[:30] += rng.normal(0, 30, 30)
print("Error of the coefficients, when a tenth of the targets are wild")
for name, loss in {"squared loss": losses.Squared(), "log-cosh": LogCosh()}.items():
    print(f"  {name}: {distance(jl.solve(X, y, loss=loss), truth[:10]):.3f}")

X = rng.normal(size=(60, 200))
y = X @ truth + rng.normal(0, 0.5, 60)
alphas = np.geomspace(1, 0.03, 12)
print("Error of the coefficients, when 2 of 40 groups matter, at the best alpha")
for name, penalty in {"lasso": penalties.L1(), "group lasso": GroupLasso()}.items():
    print(f"  {name}: {distance(jl.path(X, y, alphas, penalty=penalty), truth):.3f}")
