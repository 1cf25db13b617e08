"""The workloads and their goals, as ratios against the fastest peer."""

from dataclasses import replace

from benchmarks.data import Data
from benchmarks.problem import Workload as W

TALL = Data(200_000, 200)
TALL_BINARY = Data(200_000, 200, "binary")
WIDE = Data(1_000, 20_000)
SPARSE = Data(100_000, 50_000, source="sparse")
BATCHES = Data(1_000_000, 10)
MEDIUM = Data(50_000, 100)
MEDIUM_BINARY = Data(50_000, 100, "binary")
CORRELATED = Data(20_000, 100, correlation=0.999)
DIABETES = Data(442, 10, source="diabetes")
CANCER = Data(569, 30, "binary", source="breast_cancer")
DIGITS = Data(1_797, 2_144, "classes", 10, source="digits")
HUGE = Data(2_000_000, 256)
HUGE_BINARY = Data(2_000_000, 256, "binary")

LOGISTIC = "LogisticRegression"
INTEL = ("sklearn", "intelex")
LASSO = ("sklearn", "adelie", "glmnet", "celer", "skglm")
LASSO_ADELIE_FIRST = ("adelie", "glmnet", "celer", "sklearn", "skglm")
SEED = {"random_state": 0}
GLM = {"alpha": 1e-4}

# fmt: off
MAIN = [
    W("ols", TALL, "LinearRegression", 1.5, peers=("intelex", "sklearn")),
    W("ridge", TALL, "Ridge", 1.5, peers=INTEL),
    W("ridge-sweep", TALL, "Ridge", 3, peers=INTEL, call="sweep", n_alphas=50),
    W("ridge-cv", Data(100_000, 200), "RidgeCV", 15, n_alphas=50),
    W("lasso-tall", TALL, "Lasso", 2, peers=LASSO, shrink=0.05),
    W("lasso-wide", WIDE, "Lasso", 3, peers=LASSO, shrink=0.05),
    W("lasso-path", WIDE, "Lasso", 2, peers=LASSO_ADELIE_FIRST, call="sweep",
      shrink=0.01, n_alphas=100),
    W("lasso-cv", TALL, "LassoCV", 8, {"cv": 5}, shrink=0.01, n_alphas=100),
    W("logistic", TALL_BINARY, LOGISTIC, 3, peers=(*INTEL, "glum")),
    W("logistic-l1", TALL_BINARY, LOGISTIC, 3, {"l1_ratio": 1.0}, shrink=0.05,
      peers=("glum", "adelie", "glmnet", "skglm", "sklearn")),
    W("multinomial", Data(50_000, 100, "classes", 10), LOGISTIC, 4, peers=INTEL),
    W("svc", TALL_BINARY, "LinearSVC", 15),
    W("huber", Data(200_000, 100, "outliers"), "HuberRegressor", 10),
    W("logistic-sparse", replace(SPARSE, target="binary"), LOGISTIC, 2),
    W("lasso-sparse", SPARSE, "Lasso", 2, peers=LASSO_ADELIE_FIRST, shrink=0.05),
    W("sgd", Data(200_000, 100), "SGDRegressor", 2, SEED),
    W("vmap-ridge", BATCHES, "Ridge", 100, call="vmap"),
    W("vmap-lasso", BATCHES, "Lasso", 30, call="vmap", shrink=0.05),
    W("poisson", Data(200_000, 200, "counts"), "PoissonRegressor", 2, GLM,
      peers=("sklearn", "glum")),
    W("quantile", Data(20_000, 50, "outliers"), "QuantileRegressor", 20, GLM),
]

ESTIMATORS = [
    W("elastic-net", MEDIUM, "ElasticNet", 1, {"l1_ratio": 0.5}, shrink=0.05),
    W("svr", Data(5_000, 50), "LinearSVR", 1, {"C": 0.1, "epsilon": 0.1}),
    W("svc-hinge", Data(10_000, 50, "binary"), "LinearSVC", 1,
      {"C": 0.1, "loss": "hinge"}),
    W("ridge-classifier", Data(50_000, 100, "classes", 10), "RidgeClassifier"),
    W("sgd-classifier", MEDIUM_BINARY, "SGDClassifier", 1, SEED),
    W("elastic-net-cv", MEDIUM, "ElasticNetCV", 1, {"cv": 5, "l1_ratio": 0.5},
      shrink=0.01, n_alphas=100),
    W("logistic-cv", Data(20_000, 50, "binary"), "LogisticRegressionCV", 1,
      {"cv": 5, "Cs": 10, "scoring": "neg_log_loss"}),
    W("gamma", Data(50_000, 100, "positive"), "GammaRegressor", 1, GLM),
    W("tweedie", Data(50_000, 100, "claims"), "TweedieRegressor", 1,
      {**GLM, "power": 1.5}),
]

SMALL = [
    W("diabetes-ols", DIABETES, "LinearRegression", first_fit_goal=3),
    W("diabetes-ridge", DIABETES, "Ridge", first_fit_goal=3),
    W("diabetes-lasso", DIABETES, "Lasso", 1, {"alpha": 0.1}, first_fit_goal=3),
    W("cancer-logistic", CANCER, LOGISTIC, first_fit_goal=5),
    W("cancer-svc", CANCER, "LinearSVC", first_fit_goal=5),
    W("predict-row", DIABETES, "Ridge", call="predict-row"),
]

SHAPES = [
    W("square-ridge", Data(5_000, 5_000), "Ridge"),
    W("square-lasso", Data(5_000, 5_000), "Lasso", shrink=0.05),
    W("narrow-ridge", Data(5_000_000, 5), "Ridge"),
    W("narrow-logistic", Data(5_000_000, 5, "binary"), LOGISTIC),
    W("wide-ridge", Data(500, 50_000), "Ridge"),
    W("wide-logistic", Data(500, 50_000, "binary"), LOGISTIC),
    W("100-classes", Data(10_000, 50, "classes", 100), LOGISTIC),
    W("100-targets", Data(50_000, 100, outputs=100), "Ridge"),
    *(W(f"{form}-{name}", data, estimator, form=form)
      for form in ("float32", "fortran", "frame", "weighted")
      for name, data, estimator in [("ridge", MEDIUM, "Ridge"),
                                    ("logistic", MEDIUM_BINARY, LOGISTIC)]),
    W("tiny-alpha", MEDIUM, "Lasso", shrink=1e-6),
    W("tiny-alpha-wide", Data(200, 2_000), "Lasso", shrink=1e-3),
    W("correlated-lasso", CORRELATED, "Lasso", shrink=0.01),
    W("correlated-logistic", replace(CORRELATED, target="binary"), LOGISTIC),
    W("digits-polynomial", DIGITS, LOGISTIC),
    W("predict", TALL, "Ridge", call="predict"),
    W("jit-ridge", MEDIUM, "Ridge", call="solve"),
    W("jit-lasso", MEDIUM, "Lasso", call="solve", shrink=0.05),
    W("jit-logistic", MEDIUM_BINARY, LOGISTIC, call="solve"),
    W("jit-path", MEDIUM, "Lasso", call="path", shrink=0.01, n_alphas=100),
    W("jit-grad", MEDIUM, "Ridge", 1, {"alpha": 5_000.0}, call="grad"),
]

TEXT, TOPICS = replace(SPARSE, target="binary"), Data(20_000, 50_000, "classes", 20, "sparse")
ONE_HOT = Data(20_000, 2_000, source="one-hot")
HINGE, MACHINES = {"loss": "hinge"}, ("sklearn", "liblinear")
SPECIALISTS = [
    W("tall-hinge", Data(100_000, 100, "binary"), "LinearSVC", 51, HINGE, ("rehline",)),
    W("tall-quantile", Data(100_000, 100, "outliers"), "QuantileRegressor", 270,
      {**GLM, "l1_ratio": 0.0}, ("rehline",)),
    W("text-svc", TEXT, "LinearSVC", 3, peers=MACHINES),
    W("text-hinge", TEXT, "LinearSVC", 1.5, HINGE, MACHINES),
    W("text-classes", TOPICS, "LinearSVC", 1.5, peers=MACHINES),
    W("text-softmax", TOPICS, LOGISTIC, 3, {"C": 10.0}),
    W("text-logistic-l1", TEXT, LOGISTIC, 2, {"l1_ratio": 1.0}, ("skglm",), shrink=0.02),
    W("text-lasso", Data(70_000, 120_000, source="sparse"), "Lasso", 2,
      peers=("skglm",), shrink=0.05),
    W("text-sgd", TOPICS, "SGDClassifier", 2, SEED),
    W("ridge-cv-targets", Data(3_000, 1_000, outputs=2_000), "RidgeCV", 2,
      {"alpha_per_target": True}, n_alphas=20),
    W("one-hot-ols", ONE_HOT, "LinearRegression"),
    W("one-hot-ridge", ONE_HOT, "Ridge"),
    W("30000-targets", Data(300, 30, outputs=30_000), "Ridge"),
    W("narrow-classes", Data(20_000, 2, "classes", 100), LOGISTIC),
]

SOLVE = [
    W(f"solve-{name}", data, estimator, 0.8, peers=("estimator",), form="single",
      **{"call": "solve", **options})
    for name, data, estimator, options in [
        ("ridge", TALL, "Ridge", {}),
        ("lasso-tall", TALL, "Lasso", {"shrink": 0.05}),
        ("logistic", TALL_BINARY, LOGISTIC, {}),
        ("logistic-l1", TALL_BINARY, LOGISTIC,
         {"params": {"l1_ratio": 1.0}, "shrink": 0.05}),
        ("softmax", Data(50_000, 100, "classes", 10), LOGISTIC, {}),
        ("lasso-small", Data(300, 1_200), "Lasso", {"shrink": 0.05}),
        ("lasso-wide", WIDE, "Lasso", {"shrink": 0.05}),
        ("lasso-path", WIDE, "Lasso", {"call": "path", "shrink": 0.01, "n_alphas": 100}),
        ("hinge", Data(100_000, 100, "binary"), "LinearSVC",
         {"params": {"loss": "hinge"}}),
    ]
]

GPU = [
    W("gpu-ridge", HUGE, "Ridge", 2, peers=("sklearn_gpu",), form="device"),
    W("gpu-logistic", HUGE_BINARY, LOGISTIC, 2, peers=("sklearn_gpu",), form="device"),
    W("gpu-ridge-vs-cpu", HUGE, "Ridge", 30, form="device"),
    W("gpu-logistic-vs-cpu", HUGE_BINARY, LOGISTIC, 30, form="device"),
    W("gpu-ridge-10m", Data(10_000_000, 256), "Ridge", form="device", seconds_goal=0.1),
]
# fmt: on

GROUPS = {
    "main": MAIN,
    "estimators": ESTIMATORS,
    "small": SMALL,
    "shapes": SHAPES,
    "specialists": SPECIALISTS,
    "solve": SOLVE,
    "gpu": GPU,
}
WORKLOADS = {w.name: w for group in GROUPS.values() for w in group}
