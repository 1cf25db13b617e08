"""The statsmodels table of docs/other-libraries.md."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlin as jl

N, A, R = 120, 0.08, 0.5
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3)) * [1, 2, 0.5]
Z, z = sm.add_constant(X), X @ [0.7, -0.3, 0.1] + 0.5
REAL, LABEL = z + rng.normal(size=N), 1.0 * (z + rng.logistic(size=N) > 0)
COUNT = rng.negative_binomial(2, 1 / (1 + np.exp(z) / 2))
TIMES = np.c_[np.ceil(4 * rng.exponential(np.exp(-z))), rng.random(N) < 0.8]
ALPHAS = np.array([0, A, A, A])
NET = {"alpha": ALPHAS, "L1_wt": R, "cnvrg_tol": 1e-10, "maxiter": 500}
LASSO = {"alpha": ALPHAS * 50, "acc": 1e-12, "disp": 0, "qc_tol": 1}
families = sm.families


def glm(y, family):
    return lambda: sm.GLM(y, Z, family).fit_regularized(**NET)


ROWS = {
    "net": (
        lambda: sm.OLS(REAL, Z).fit_regularized(**NET),
        jl.ElasticNet(A, l1_ratio=R),
        REAL,
    ),
    "ridge": (
        lambda: sm.OLS(REAL, Z).fit_regularized(alpha=ALPHAS, L1_wt=0),
        jl.Ridge(A * N),
        REAL,
    ),
    "poisson": (
        glm(COUNT, families.Poisson()),
        jl.PoissonRegressor(alpha=A, l1_ratio=R),
        COUNT,
    ),
    "negative binomial": (
        glm(COUNT, families.NegativeBinomial(alpha=0.4)),
        jl.NegativeBinomialRegressor(A, l1_ratio=R, dispersion=0.4),
        COUNT,
    ),
    "binomial": (
        glm(LABEL, families.Binomial()),
        jl.LogisticRegression(alpha=A * N, l1_ratio=R),
        LABEL,
    ),
    "Logit": (
        lambda: sm.Logit(LABEL, Z).fit_regularized(**LASSO),
        jl.LogisticRegression(alpha=50 * A, l1_ratio=1),
        LABEL,
    ),
    "Poisson": (
        lambda: sm.Poisson(COUNT, Z).fit_regularized(**LASSO),
        jl.PoissonRegressor(alpha=50 * A / N, l1_ratio=1),
        COUNT,
    ),
    "NegativeBinomial": (
        lambda: sm.NegativeBinomial(COUNT, Z).fit(disp=0),
        jl.NegativeBinomialRegressor(0),
        COUNT,
    ),
    "PHReg": (
        lambda: sm.PHReg(TIMES[:, 0], X, TIMES[:, 1]).fit_regularized(alpha=A, L1_wt=R),
        jl.CoxRegressor(A, R, ties="breslow"),
        TIMES,
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_the_same_coefficients(name):
    peer, model, y = ROWS[name]
    expected = peer().params[name != "PHReg" :][:3]
    assert_allclose(np.ravel(model.fit(X, y).coef_), expected, atol=2e-4)
