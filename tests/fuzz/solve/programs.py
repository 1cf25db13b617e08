"""All that decides what is compiled: the shape, the model and the transformation."""

from dataclasses import dataclass

import numpy as np

from jaxlin import losses
from tests.fuzz.features import pick
from tests.fuzz.models import draw_bounds

#: name -> odds, the goal's name for it, family of target, settings (exact in float32).
LOSSES = {
    "Squared": (10, "squared", "real", [None]),
    "Huber": (2, "fixed_huber", "real", [0.125, 1.0]),
    "Quantile": (2, "quantile", "real", [0.5, 0.125, 0.75]),
    "EpsilonInsensitive": (1.5, "epsilon", "real", [0.0, 0.125, 1.0]),
    "SquaredEpsilonInsensitive": (1, "squared_epsilon", "real", [0.125, 1.0]),
    "Logistic": (5, "logistic", "labels", [None]),
    "Multinomial": (3, "multinomial", "labels", [3, 3, 5]),
    "Hinge": (2, "hinge", "labels", [None]),
    "SquaredHinge": (1.5, "squared_hinge", "labels", [None]),
    "ModifiedHuber": (1, "modified_huber", "labels", [None]),
    "Perceptron": (0.7, "hinge", "labels", [None]),
    "Poisson": (2, "tweedie", "counts", [None]),
    "Gamma": (1, "tweedie", "amounts", [None]),
    "Tweedie": (1.5, "tweedie", "counts", [1.25, 1.5, 1.875]),
    "IdentityPoisson": (0.7, "additive_poisson", "counts", [None]),
    "NegativeBinomial": (0, "negative_binomial", "spread counts", [2.0**-12, 0.5, 8.0]),
    "Cox": (0, "cox", "times", ["efron", "breslow"]),
}
_PENALTIES = {None: 3, "L2": 5, "L1": 4, "ElasticNet": 2, "GroupLasso": 2}
_SIZES = {"small": 0.72, "few-shot": 0.08, "medium": 0.11, "tall": 0.05, "large": 0.04}


@dataclass(frozen=True)
class Program:
    """`batch` names the arguments that differ between the fits of a `vmap` or a path."""

    seed: int
    size: str
    shape: tuple
    loss: str
    setting: float | None = None
    outputs: int = 1
    penalty: str | None = None
    l1_ratio: float = 0.0
    group_width: int = 1
    per_feature: bool = False
    bounds: tuple = (None, None)
    fit_intercept: bool = True
    intercept_penalty: float = 0.0
    weighted: bool = False
    offset: bool = False
    sparse: bool = False
    path: bool = False
    transform: str = "jit"
    batch: tuple = ()
    differentiated: bool = True

    @property
    def family(self):
        return LOSSES[self.loss][2]

    @property
    def grouped(self):
        """ "GroupLasso" is a user's own penalty, and "Group" is jaxlin's."""
        return self.penalty in ("GroupLasso", "Group")

    @property
    def data_sets(self):
        return 4 if self.size in ("tall", "large") else 10

    @property
    def variables(self):
        """The arguments that it is differentiated by."""
        present = {
            "X": not self.sparse,
            "y": self.family not in ("labels", "times"),
            "sample_weight": self.weighted,
            "offset": self.offset,
            "alpha": self.penalty,
            "factor": self.per_feature,
        }
        return [
            name for name, there in present.items() if there and self.differentiated
        ]

    def built_loss(self):
        if self.loss == "IdentityPoisson":
            return losses.Tweedie(1.0, link="identity")
        return getattr(losses, self.loss)(*[self.setting] * (self.setting is not None))

    def __str__(self):
        call = "path" if self.path else "solve"
        if self.transform == "vmap":
            call += f" over {'+'.join(self.batch)}"
        flags = {
            f"l1_ratio={self.l1_ratio}": self.penalty == "ElasticNet",
            f"groups of {self.group_width}": self.grouped,
            f"{self.outputs} outputs": self.outputs > 1,
            "per-feature": self.per_feature,
            "bounds": any(side is not None for side in self.bounds),
            "no intercept": not self.fit_intercept,
            f"intercept_penalty={self.intercept_penalty}": self.intercept_penalty,
            "weights": self.weighted,
            "offset": self.offset,
            "sparse": self.sparse,
        }
        loss = f"{self.loss}({'' if self.setting is None else self.setting})"
        model = [loss, str(self.penalty), *(text for text, on in flags.items() if on)]
        return (
            f"{self.transform} {'grad ' * bool(self.variables)}{call} | "
            f"{', '.join(model)} | {self.shape[0]}x{self.shape[1]}"
        )


def _shape(rng, size, outputs):
    if size == "small":
        p = int(np.exp(rng.uniform(0, np.log(60))))
        rows = p * pick(rng, {0.4: 2, 1: 1, 2: 2, 6: 4, 25: 3})
        return int(np.clip(rows, rng.integers(14, 90 if rows > p else 20), 600)), p
    if size == "few-shot":
        return pick(rng, [25, 40]), pick(rng, [64, 160, 640])
    if size == "tall":
        return 20_000, int(rng.integers(4, 40))
    unknowns = (200 if size == "medium" else 1500) * pick(rng, [0.9, 0.98, 1.02, 1.15])
    p = int(unknowns / outputs)
    return int(p * pick(rng, [0.15, 0.6, 1.2, 4 if size == "medium" else 0.1])), p


def draw(seed):
    """The program of this seed."""
    rng = np.random.default_rng([seed, 2])

    def chance(odds):
        return bool(rng.random() < odds)

    size, penalty = pick(rng, _SIZES), pick(rng, _PENALTIES)
    loss = pick(rng, {name: entry[0] for name, entry in LOSSES.items()})
    if size == "few-shot":
        loss = pick(rng, {"Squared": 3, "Multinomial": 2, loss: 2})
        penalty = pick(rng, ["L2", penalty])
    # A stream of their own leaves the other seeds' programs as they are.
    more = np.random.default_rng([seed, 6])
    loss = pick(more, {loss: 10, "Cox": 2, "NegativeBinomial": 1})
    if loss == "Cox" and size in ("tall", "large"):
        size = "medium"  # its reference holds every pair of rows
    setting, outputs = pick(rng, LOSSES[loss][3]), 1
    if loss == "Multinomial":
        outputs = setting
    elif (
        chance(0.7 if size == "few-shot" else 0.15)
        and size != "large"
        and loss != "Cox"
    ):
        outputs = 5 if size == "few-shot" else pick(rng, [2, 3])
    if penalty == "GroupLasso" and size in ("few-shot", "large"):
        size = "medium"  # its reference factors all the outputs' unknowns together
    coupled = loss == "Multinomial" or penalty == "GroupLasso"
    n, p = _shape(rng, size, outputs if coupled else 1)
    n = max(n, 7 * outputs * (loss == "Multinomial"), 14)
    separable = penalty in ("L1", "L2", "ElasticNet")
    free = loss != "IdentityPoisson"  # its means must be able to stay positive
    options = {
        "l1_ratio": {"L1": 1.0, "ElasticNet": pick(rng, [0.125, 0.5, 0.9375])}.get(
            penalty, 0.0
        ),
        "group_width": pick(rng, [1, 2, 5]),
        "per_feature": separable and chance(0.25),
        "fit_intercept": not (free and chance(0.2)),
        "weighted": chance(0.4),
        "offset": free and chance(0.8 if loss == "Perceptron" else 0.2),
        "sparse": size != "few-shot" and chance(0.2),
        "path": penalty is not None and chance(0.2),
        "transform": pick(rng, {"direct": 2, "jit": 4, "vmap": 2.5}),
        "differentiated": chance(0.75),
    }
    if separable and free and chance(0.2):
        options["bounds"] = draw_bounds(rng, p)
    if separable and free and options["fit_intercept"] and chance(0.2):
        options["intercept_penalty"] = pick(rng, [1.0, 1.0, 2.0**-6])
    if options["path"]:
        options["batch"] = ("alpha",)
        options["transform"] = options["transform"].replace("vmap", "jit")
    elif options["transform"] == "vmap":
        batches = [("y",), *[("X", "y")] * (not options["sparse"])]
        batches += [("alpha",)] * (penalty is not None)
        batches += [("sample_weight",)] * options["weighted"]
        options["batch"] = pick(rng, batches)
    if loss == "Cox":
        options |= {"fit_intercept": True, "intercept_penalty": 0.0}
    if penalty == "GroupLasso":
        penalty = pick(more, ["GroupLasso", "Group"])
    return Program(seed, size, (n, p), loss, setting, outputs, penalty, **options)
