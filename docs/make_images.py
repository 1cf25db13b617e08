"""Redraw the pictures in docs/images: python docs/make_images.py"""

import contextlib
import runpy
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_diabetes, load_iris

import jaxlin as jl

IMAGES = Path(__file__).resolve().parent / "images"
EXAMPLE = IMAGES.parents[1] / "examples" / "doctor_visits.py"

X, y = load_diabetes(return_X_y=True, as_frame=True)
ax = jl.plot.paths(jl.sweep(jl.Lasso(), X, y, alpha=np.geomspace(0.002, 3, 200)))
ax.set_title("Lasso on the diabetes data")
ax.figure.savefig(IMAGES / "paths.png", dpi=100)

figure, axes = pyplot.subplots(2, 2, figsize=(10, 7), layout="constrained")
chosen, ols = jl.LassoCV().fit(X, y), jl.LinearRegression().fit(X, y)
jl.plot.scores(chosen, ax=axes[0, 0]).set_title("scores")
models = [ols, jl.Ridge(0.3).fit(X, y), jl.Lasso(0.3).fit(X, y)]
jl.plot.coefficients(models, ax=axes[0, 1]).set_title("coefficients")
jl.plot.fitted_line(ols, X[:80], y[:80], feature="bmi", ax=axes[1, 0])
axes[1, 0].set_title("fitted_line")
iris = load_iris(as_frame=True)
X, y = iris.data.iloc[:, :2], iris.target_names[iris.target]
jl.plot.boundaries(jl.LogisticRegression().fit(X, y), X, y, ax=axes[1, 1])
axes[1, 1].set_title("boundaries")
figure.savefig(IMAGES / "gallery.png", dpi=80)

with contextlib.chdir(IMAGES):
    runpy.run_path(str(EXAMPLE))
