"""Look for cliffs: time ordinary problems beside scikit-learn, and again ten times as large."""

import time
import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn import linear_model, svm

import jaxlin as jl
from benchmarks import data
from benchmarks.objectives import score
from benchmarks.problem import Problem

_BRIEF = 0.01  # seconds: a quicker fit is no cliff
_WORK = 4e6  # the most entries in X, or in the targets
#: The estimator, its settings, the kind of target, and whether it may have several.
_MODELS = [
    ("LinearRegression", {}, "real", True),
    ("LinearRegression", {"positive": True}, "real", False),
    ("Ridge", {}, "real", True),
    ("RidgeCV", {}, "real", True),
    ("RidgeClassifier", {}, "classes", True),
    ("Lasso", {}, "real", True),
    ("ElasticNet", {}, "real", True),
    ("LassoCV", {"cv": 3}, "real", False),
    ("LogisticRegression", {}, "classes", True),
    ("LinearSVC", {}, "classes", True),
    ("LinearSVC", {"loss": "hinge"}, "classes", True),
    ("LinearSVR", {}, "real", False),
    ("HuberRegressor", {}, "outliers", False),
    ("PoissonRegressor", {"alpha": 1e-3}, "counts", False),
    ("SGDRegressor", {"random_state": 0}, "real", False),
    ("SGDClassifier", {"random_state": 0}, "classes", True),
]


@dataclass(frozen=True)
class Job:
    name: str
    settings: dict
    target: str
    storage: str
    rows: int
    columns: int
    outputs: int  # targets or classes
    alphas: int

    def __str__(self):
        shape = f"{self.rows}x{self.columns} {self.storage}, {self.outputs} outputs"
        alphas = f", {self.alphas} alphas" if self.name.endswith("CV") else ""
        return f"{self.name}({self.settings or ''}) {shape}{alphas}"

    @property
    def is_modest(self):
        per_row = self.columns if self.storage == "dense" else 45
        if self.name == "RidgeCV" or self.settings.get(
            "positive"
        ):  # the peer densifies
            per_row = max(self.columns, min(self.rows, self.columns) ** 2 / 500)
        work = self.rows * max(per_row * self.outputs**0.5, self.outputs)
        return work <= _WORK and self.outputs * self.columns <= _WORK

    def problem(self):
        rng = np.random.default_rng(self.rows + self.columns)
        X = data.FEATURES[self.storage](data.Data(self.rows, self.columns), rng)
        coef = rng.normal(size=(X.shape[1], self.outputs))
        z = X @ (coef * (np.arange(len(coef)) < 50)[:, None])
        z = (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-9)
        y = data.target(self.target, z[:, 0] if self.outputs == 1 else z, rng)
        settings = dict(self.settings)
        if self.target == "classes":
            y = np.unique(y, return_inverse=True)[1]
        if self.name in ("Lasso", "ElasticNet"):
            settings["alpha"] = 0.1 * abs(X.T @ (y - y.mean(axis=0))).max() / self.rows
        if self.name.endswith("CV"):
            ridges = np.geomspace(1e-2, 1e4, self.alphas)
            settings["alphas"] = ridges if self.name == "RidgeCV" else self.alphas
        return Problem(X, y, None, self.name, settings, None, "fit", False, False)


def draw(seed):
    """A job, and the same with one of its sizes ten times as large."""
    rng = np.random.default_rng(seed)
    while True:
        name, settings, target, several = _MODELS[rng.integers(len(_MODELS))]
        storage = rng.choice(["dense", "dense", "sparse", "one-hot"])
        least = 1 if storage == "dense" else 2
        rows, columns = (int(10 ** rng.uniform(low, 4.5)) for low in (2, least))
        outputs = (
            int(10 ** rng.uniform(0, 1.5)) if several and rng.random() < 0.4 else 1
        )
        outputs = max(outputs, 2) if target == "classes" else outputs
        job = Job(name, settings, target, storage, rows, columns, outputs, 10)
        sizes = ["rows", "columns", *["outputs"] * several]
        size = rng.choice(sizes + ["alphas"] * name.endswith("CV"))
        larger = replace(job, **{size: 10 * getattr(job, size)})
        allowed = storage == "dense" or not settings.get("positive")
        if allowed and larger.is_modest and larger.rows > 3 * larger.outputs:
            return job, larger


def _timed(library, problem, **more):
    """The quickest of a few fits, without time that other processes took."""
    times = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 0.2):
        model = getattr(library, problem.estimator)(**problem.params, **more)
        wall, busy = time.perf_counter(), time.process_time()
        model.fit(problem.X, problem.y)
        times.append(min(time.perf_counter() - wall, time.process_time() - busy))
        if times[-1] > 2 and "SGD" not in problem.estimator:
            break
    return min(times), model


@dataclass
class Timing:
    seed: int
    job: Job
    seconds: float
    peer: float  # at the same accuracy, or else as far as was worth trying
    route: str
    growth: float = 0.0

    def __str__(self):
        times = f"{self.seconds:.3f} s against {self.peer:.3f} s"
        growth = f", {self.growth:.0f} times the smaller" if self.growth > 11 else ""
        ratio = self.peer / self.seconds
        return (
            f"{ratio:.2f} seed {self.seed}: {self.job}; {self.route}; {times}{growth}"
        )

    @property
    def is_cliff(self):
        return self.seconds > max(_BRIEF, 2 * self.peer)


def _compare(seed, job):
    problem = job.problem()
    seconds, model = _timed(jl, problem)
    timing = Timing(seed, job, seconds, np.inf, getattr(model, "solver_", ""))
    if seconds <= _BRIEF:
        return timing
    library = svm if job.name.startswith("LinearSV") else linear_model
    timing.peer, theirs = _timed(library, problem)
    if job.name.endswith("CV"):
        return timing
    goal, start = score(problem, model)[0], 0.5 * np.var(problem.y)
    goal += 1e-2 * goal if "SGD" in job.name else 1e-4 * goal + 1e-9 * start
    for tol in 1e-5, 1e-7, 1e-9:
        if not timing.is_cliff or score(problem, theirs)[0] <= goal:
            break
        timing.peer, theirs = _timed(library, problem, tol=tol, **_more_steps(theirs))
    if score(problem, theirs)[0] > goal:
        timing.peer = max(timing.peer, seconds / 2)
    return timing


def _more_steps(model):
    return {"max_iter": 10_000} if "max_iter" in model.get_params() else {}


def main(seeds, only=""):
    """Prints each cliff as it is found, and then the worst. Returns whether there was one."""
    timings = []
    with warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            if only in str((jobs := draw(seed))[1]):
                small, large = (_compare(seed, job) for job in jobs)
                if small.seconds > _BRIEF:
                    large.growth = large.seconds / small.seconds
                timings += small, large
                for timing in small, large:
                    if timing.is_cliff or timing.growth > 11 or len(seeds) == 1:
                        print(timing, flush=True)
    cliffs = [timing for timing in timings if timing.is_cliff]
    print(f"\n{len(cliffs)} of {len(timings)} fits took over twice the peer's time.")
    for timing in sorted(cliffs, key=lambda t: t.peer / t.seconds)[:10]:
        print(timing)
    return bool(cliffs)
