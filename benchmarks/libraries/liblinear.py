"""LIBLINEAR's multi-core build, with its primal and dual solvers for SVMs."""

import os
from functools import partial

import numpy as np
from liblinear.liblinearutil import train

from benchmarks.libraries import LADDER, Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    def fit(solver: int, tol: float) -> Fitted:
        C, threads = p.params.get("C", 1.0), os.cpu_count()
        options = f"-s {solver} -c {C} -e {tol} -B 1 -m {threads} -q"
        model = train(p.y.astype(float), p.X, options)
        labels = model.get_labels()
        runs = 1 if len(labels) == 2 else len(labels)
        w = np.ctypeslib.as_array(model.w, (p.X.shape[1] + 1, runs)).T
        # Its classes are in the order in which they first appear.
        w = w * (2 * labels[0] - 1) if runs == 1 else w[np.argsort(labels)]
        return Fitted(w[:, :-1], w[:, -1])

    solvers = [3] if p.params.get("loss") == "hinge" else [1, 2]
    return {f"-s {s}": Setting(partial(fit, s), LADDER) for s in solvers}
