"""What each parameter may be and what it means, written once for all estimators."""

import dataclasses
import inspect
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.backend import is_traced, is_tracer, on_device


class Rule(NamedTuple):
    allows: Callable[[Any], bool]
    wording: str
    numeric: bool = False  # whether `sweep` may vary it
    #: If it may be traced: the numbers of axes that it may have, and its valid entries.
    axes: tuple[int, ...] = ()
    inside: Any = None

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.allows(value) or other.allows(value),
            f"{self.wording} or {other.wording}",
            self.numeric or other.numeric,
            self.axes + other.axes,
            self.inside or other.inside,
        )

    def means(self, text: str) -> "Parameter":
        return Parameter(self, text)


class Parameter(NamedTuple):
    rule: Rule
    text: str


def number(low: float = 0, high: float = math.inf, ends: str = "[)") -> Rule:
    def inside(value: Any) -> Any:
        above = value >= low if ends[0] == "[" else value > low
        return above & (value <= high if ends[1] == "]" else value < high)

    def allows(value: Any) -> bool:
        return (type(value) is float or isinstance(value, Real)) and inside(value)

    wording = f"a float in the range {ends[0]}{low}, {high}{ends[1]}"
    return Rule(allows, wording, True, (0,), inside)


def integer(low: float = 1) -> Rule:
    def allows(value: Any) -> bool:
        return (type(value) is int or isinstance(value, Integral)) and int(value) >= low

    return Rule(
        allows, "an int" if low == -math.inf else f"an int of at least {low}", True
    )


def one_of(*options: str) -> Rule:
    wording = (
        "one of " + ", ".join(map(repr, options)) if options[1:] else repr(options[0])
    )
    return Rule(lambda value: isinstance(value, str) and value in options, wording)


def array_of(entry: Rule) -> Rule:
    def allows(value: Any) -> bool:
        if (
            isinstance(value, str | dict)
            or not hasattr(value, "__len__")
            or is_traced(value)
            or np.ma.is_masked(value)
        ):
            return False
        values = np.asarray(value)
        if values.dtype.kind not in "iuf" or values.ndim != 1 or not values.size:
            return False
        return entry.allows(float(values.min())) and entry.allows(float(values.max()))

    return Rule(
        allows,
        f"an array in which each value is {entry.wording}",
        False,
        (1,),
        entry.inside,
    )


def dict_of(entry: Rule) -> Rule:
    def allows(value: Any) -> bool:
        return isinstance(value, Mapping) and all(
            is_tracer(each) or entry.allows(each) for each in value.values()
        )

    return Rule(allows, f"a dict that gives names {entry.wording}")


def pair_of(side: Rule) -> Rule:
    def allows(value: Any) -> bool:
        return (
            isinstance(value, tuple | list)
            and len(value) == 2
            and all(is_tracer(each) or side.allows(each) for each in value)
        )

    return Rule(allows, "a pair (lower, upper)")


def instance(kind: Any, wording: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), wording)


NONE = Rule(lambda value: value is None, "None")
BOOL = instance((bool, np.bool_), "a bool")
SHARE = number(0, 1, "[]")
POSITIVE = number(ends="()")
FUNCTION = Rule(callable, "a callable")
_EDGE = number(-math.inf, math.inf, "[]")
_BOUNDS = pair_of(NONE | _EDGE | array_of(_EDGE) | dict_of(_EDGE))
_FACTOR = number(ends="[]")
_SPLITTER = Rule(
    lambda cv: (
        not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))
    ),
    "a splitter or a list of (train, test) indices",
)
_COLUMN = Rule(
    lambda column: isinstance(column, str | Integral) and not isinstance(column, bool),
    "a column's name or position",
)
#: scikit-learn's `get_params` gives these for defaults that are about to change or go.
_PLACEHOLDERS = "deprecated", "warn"
_SOLVERS = (
    "auto", "svd", "cholesky", "sparse_cg", "lsqr", "lbfgs", "newton-cg",
    "newton-cholesky", "newton-cd", "newton-cd-gram", "sag", "saga", "liblinear",
)  # fmt: skip
NO_EFFECT = "Accepted for scikit-learn's sake. It has no effect on the optimum."

SHARED = {
    "alpha": number().means("The strength of the penalty."),
    "bounds": (NONE | _BOUNDS | dict_of(pair_of(NONE | _EDGE))).means(
        "Limits on the coefficients. Each side is None, a scalar, one value for each "
        "column or coefficient, or a dict by name."
    ),
    "C": POSITIVE.means("The weight of the loss against the penalty."),
    "class_weight": (NONE | one_of("balanced") | instance(dict, "a dict")).means(
        "A factor on the weight of each class's rows. 'balanced' makes the totals equal."
    ),
    "copy_X": BOOL.means("No effect: X is never modified."),
    "cv": (NONE | integer(2)._replace(numeric=False) | _SPLITTER).means(
        "The folds, as in scikit-learn. None means five."
    ),
    "dtype": Rule(
        lambda value: value in ("float64", "float32", np.float64, np.float32),
        "'float64' or 'float32'",
    ).means("The precision of the passes over X and of the results."),
    "dual": (BOOL | one_of("auto")).means(NO_EFFECT),
    "fit_intercept": BOOL.means("Whether to fit an intercept b."),
    "intercept_scaling": POSITIVE.means(
        "Where the intercept is penalised, the penalty applies to b / intercept_scaling."
    ),
    "l1_ratio": SHARE.means("The L1 share of the penalty: 0 is ridge and 1 is lasso."),
    "max_iter": (NONE | integer()).means("The most solver steps. Each gains a lot."),
    "n_jobs": (NONE | integer(-math.inf)._replace(numeric=False)).means(
        "No effect: a fit uses as many threads as BLAS is allowed."
    ),
    "normalize": BOOL.means(
        "Penalise as if each centred column had unit L2 norm. Needs an intercept."
    ),
    "offset_column": (NONE | _COLUMN).means(
        "The column of X that holds the offset. It is not a feature, so it has no place "
        "in `coef_`, `bounds` or `penalty_factor`."
    ),
    "penalty_factor": (NONE | array_of(_FACTOR) | dict_of(_FACTOR)).means(
        "A factor on the penalty of each column or coefficient; 1 for those that a dict "
        "omits. Zero leaves a feature unpenalised, and infinity leaves it out."
    ),
    "positive": BOOL.means("Keep the coefficients non-negative."),
    "precompute": (BOOL | one_of("auto") | instance(np.ndarray, "a Gram matrix")).means(
        NO_EFFECT
    ),
    "random_state": (
        NONE
        | integer(0)._replace(numeric=False)
        | instance(np.random.RandomState | jax.Array, "a RandomState or a PRNG key")
    ).means("Seeds the stochastic solvers. The others use no randomness."),
    "rule": one_of("best", "one_se").means(
        "'one_se' picks the strongest penalty within one standard error of the best score."
    ),
    "scoring": (NONE | instance(str, "a scorer's name") | FUNCTION).means(
        "The scikit-learn scorer to maximise."
    ),
    "selection": one_of("cyclic", "random").means(NO_EFFECT),
    "solver": one_of(*_SOLVERS).means(
        "The algorithm. Where it does not apply the automatic choice runs; see `solver_`."
    ),
    "standardize": BOOL.means(
        "Penalise each coefficient times its column's weighted standard deviation in the "
        "training rows (1 if that is zero). `coef_` stays in the original units."
    ),
    "tol": number().means("The bound on `optimality_`."),
    "verbose": (BOOL | integer(0)._replace(numeric=False)).means(
        "Show a progress bar on sweeps, cross-validation, SGD and streamed fits. "
        "From 2, also print the plan and each verdict."
    ),
    "warm_start": BOOL.means("Start from the last fit."),
}


@dataclass_transform(eq_default=False)
def estimator[T: type](cls: T) -> T:
    """Build `__init__` from the annotated fields, and list them in the docstring.

    A class describes the parameters that are its own in `_parameters`.
    """
    summary = inspect.cleandoc(cls.__doc__ or "")
    dataclasses.dataclass(eq=False, repr=False)(cls)  # in place
    table = dict(SHARED)
    for base in reversed(cls.__mro__):
        table.update(vars(base).get("_parameters", {}))
    fields = inspect.signature(cls).parameters
    cls._table = {name: table[name] for name in fields}  # type: ignore[attr-defined]
    entries = [
        f"{name} : {table[name].rule.wording}, default={field.default!r}\n"
        + textwrap.fill(
            table[name].text, 84, initial_indent="    ", subsequent_indent="    "
        )
        for name, field in fields.items()
    ]
    head, marker, tail = summary.partition("\n\nAttributes\n")
    cls.__doc__ = (
        "\n".join([head, "", "Parameters", "----------", *entries]) + marker + tail
    )
    return cls


def check_parameters(model: Any, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Also puts working values in place of some, and returns those as they were given.

    A placeholder becomes the default, and a traced number that is out of range NaN.
    """
    kind, settings, given = type(model), vars(model), {}
    for name in names or model._table:
        default = getattr(kind, name)
        value = settings.get(name, default)
        if value is default:
            continue
        rule = model._table[name].rule
        if type(value) is str and value in _PLACEHOLDERS and name != "offset_column":
            given[name], settings[name] = value, default
        elif rule.allows(value):
            continue
        elif is_traced(value):
            numbers = jnp.asarray(value) if rule.axes else None
            if numbers is None or numbers.ndim not in rule.axes:
                raise ValueError(
                    f"The {name!r} parameter of {kind.__name__} must be {rule.wording}, "
                    f"which the traced {value!r} cannot be. Make it a static argument."
                )
            given[name], settings[name] = (
                value,
                jnp.where(rule.inside(numbers), numbers, np.nan),
            )
        elif on_device(value) and not value.ndim and rule.allows(value.item()):
            given[name], settings[name] = value, value.item()
        else:
            raise ValueError(
                f"The {name!r} parameter of {kind.__name__} must be {rule.wording}. "
                f"Got {value!r} instead."
            )
    return given
