"""The fits inside cross-validation, against separate fits to the same rows."""

import numpy as np
from scipy import linalg

import jaxlin as jl
from tests.fuzz import reading
from tests.fuzz.basis import FACTORED, Basis
from tests.fuzz.checks import Verdict, gap_to_best
from tests.fuzz.goal import TOLERANCE
from tests.fuzz.separation import has_optimum


def judge_folds(case, model):
    """Verdicts on a sample of the folds' fits, for a search that gave no warning."""
    if not type(model).__name__.endswith("CV") or model.dtype != "float64":
        return []
    rng = np.random.default_rng([case.seed, 2])
    check = _logistic_fold if hasattr(model, "Cs_") else _least_squares_fold
    count = 3 if case.size == "small" else 1
    places = rng.integers(0, [3, len(model.alphas_)], (count, 2))
    verdicts = [check(case, model, fold, candidate) for fold, candidate in places]
    return [verdict for verdict in verdicts if verdict]


def _goals(case, name, params, rows):
    arguments = case.arguments_for(rows)
    return reading.goals(name, params, case.values[rows], case.y[rows], **arguments)


def _logistic_fold(case, model, fold, candidate):
    name, params = reading.plain_model(model)
    params["alpha"] = model.alphas_[candidate]
    goals = _goals(case, name, params, model.cv[fold][0])
    where = f"fold {fold} at C={model.Cs_[candidate]:g}"
    if any(has_optimum(goal) is False for goal in goals):
        return Verdict("miss", f"{where} has no finite optimum, silently")
    thetas = np.split(model.coefs_paths_[fold, 0, candidate].T, len(goals), axis=1)
    gap = max(map(gap_to_best, goals, thetas, strict=False))
    return Verdict("miss", f"{where} beaten", gap) if gap > TOLERANCE else Verdict("ok")


def _leeway(goal, theta, held_out, share):
    """How far the held-out predictions of two fits within tolerance can lie apart."""
    basis = Basis(goal, np.arange(len(theta)))
    if not basis.small:
        return np.inf
    curvature = np.vstack(
        [
            np.sqrt(goal.share)[:, None] * basis.rows,
            np.sqrt(goal.l2) * basis.unknowns,
            1e-15 * np.eye(len(theta)),
        ]
    )
    rows = np.sqrt(share)[:, None] * (held_out @ basis.unknowns)
    reach = linalg.solve_triangular(np.linalg.qr(curvature, "r"), rows.T, "T")
    return 2 * np.sqrt(2 * TOLERANCE * goal.size(theta)) * np.linalg.norm(reach, 2)


def _least_squares_fold(case, model, fold, candidate):
    weight = case.fit_args.get("sample_weight", np.ones(len(case.y)))
    if model.cv is None:
        if model.standardize:  # one row leaves the fit, but not the columns' deviations
            return None
        fold = np.flatnonzero(weight)[-fold]
        train, test = np.delete(np.arange(len(weight)), fold), np.array([fold])
        reported = model.cv_results_[fold, candidate] / weight[fold]
    else:
        train, test = model.cv[fold]
        by_score = isinstance(model, jl.RidgeCV)
        reported = (-model.scores_ if by_score else model.mse_path_.T)[fold, candidate]
    if case.values.shape[1] >= FACTORED or not weight[test].any():
        return None
    name, params = reading.plain_model(model)
    params["alpha"] = model.alphas_[candidate]
    separate = getattr(jl, name)()
    separate.set_params(**{k: params[k] for k in separate.get_params() if k in params})
    separate.fit(case.values[train], case.y[train], **case.arguments_for(train))
    if not separate.converged_:
        return None
    goal, held = (_goals(case, name, params, rows)[0] for rows in (train, test))
    theta = reading.answers(separate, [goal])[0]
    error = float(np.sqrt(held.share @ (held.predict(theta)[:, 0] - held.y) ** 2))
    leeway = _leeway(goal, theta, held.design, held.share) + 10 * held.blur(theta).max()
    apart = abs(np.sqrt(reported) - error)
    if apart <= leeway + TOLERANCE * error:
        return Verdict("ok")
    where = f"fold {fold} at alpha={params['alpha']:g}"
    return Verdict("miss", f"{where} differs from its separate fit", apart / error)
