"""Fit three regressions, sweep alpha in one call and under `jit`, and classify."""

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import train_test_split

import jaxlin as jl

X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=1)
print("Diabetes, R² on held-out rows")
for model in (jl.LinearRegression(), jl.Ridge(alpha=0.1), jl.Lasso(alpha=0.1)):
    print(f"  {type(model).__name__}: {model.fit(X, y).score(X_test, y_test):.3f}")

alphas = np.geomspace(0.003, 3, 7)
grid = jl.sweep(jl.Lasso(), X, y, alpha=alphas)
print("Lasso, every alpha from one call")
for fit, score in zip(grid, grid.score(X_test, y_test), strict=True):
    used = np.count_nonzero(fit.coef_)
    print(f"  alpha {fit.alpha:5.3f}, {used:2} features: {score:6.3f}")


@jax.jit
def scores(X, y, X_test, y_test):
    """The same call, compiled, with `vmap` over the alphas."""
    return jl.sweep(jl.Ridge(), X, y, alpha=alphas).score(X_test, y_test)


print("Ridge, under jit")
print(f"  best R² of the sweep: {scores(X, y, X_test, y_test).max():.3f}")

# The columns' scales run from 0.003 to 570, and need no scaler.
cancer = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(*cancer, random_state=1)
model = jl.LogisticRegression().fit(X, y)
print("Breast cancer, raw columns")
print(f"  accuracy on held-out rows: {model.score(X_test, y_test):.3f}")
print(f"  distance from the optimum: {model.optimality_:.0e}")
