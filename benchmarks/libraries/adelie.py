"""adelie: pathwise coordinate descent."""

import os
from functools import partial

import adelie
import numpy as np
from scipy.sparse import issparse

from benchmarks.libraries import SQUARED_LADDER, Fitted, Setting
from benchmarks.problem import Problem


def settings(p: Problem) -> dict[str, Setting]:
    family = adelie.glm.gaussian if p.estimator == "Lasso" else adelie.glm.binomial
    sweep = p.call == "sweep"

    def run(steps: int, threads: int, tol: float) -> Fitted:
        if issparse(p.X):
            X = adelie.matrix.sparse(p.X.tocsc(), n_threads=threads)
        else:
            X = adelie.matrix.dense(np.asfortranarray(p.X), n_threads=threads)
        state = adelie.grpnet(
            X,
            family(p.y.astype(float)),
            # A short path to a single alpha lets the screening rules work.
            lmda_path=p.alphas if sweep else p.alpha * np.geomspace(1, 10, steps)[::-1],
            tol=tol,
            irls_tol=tol,
            early_exit=False,
            progress_bar=False,
            n_threads=threads,
        )
        keep = slice(None) if sweep else slice(-1, None)
        return Fitted(state.betas[keep].toarray(), state.intercepts[keep])

    return {
        f"steps={steps}, threads={threads}": Setting(
            partial(run, steps, threads), SQUARED_LADDER
        )
        for steps in ([len(p.alphas)] if sweep else [1, 5])
        for threads in (os.cpu_count() or 1, 1)
    }
