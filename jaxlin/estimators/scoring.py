"""Scores of many models on the same rows, from one product with them."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object

from jaxlin.backend import Array
from jaxlin.devices import full_precision, to_host
from jaxlin.estimators.inputs import traced_error
from jaxlin.estimators.warn import warn

Scorer = Callable[..., float]
_BATCH = 2**23  # predictions that are held at a time


def linear_predictions(
    models: Sequence[Any],
    product: Callable[[Array, Array], Array],
    n_rows: int,
    offset: Array,
) -> Iterator[Array]:
    """Each model's, rows first. `product(coef, intercept)` has a row for each output."""
    shape = models[0]._linear_map()[1].shape
    size = max(1, _BATCH // (n_rows * int(np.prod(shape))))
    for start in range(0, len(models), size):
        maps = [model._linear_map() for model in models[start : start + size]]
        coef, intercept = map(np.array, zip(*maps, strict=True))
        with full_precision():
            z = product(coef.reshape(-1, coef.shape[-1]), intercept.ravel())
            z = z.reshape(len(maps), *shape, -1)
        for k in range(len(maps)):  # an array on several hosts has no iter
            yield (z[k] if offset is None else z[k] + offset).T


def echoing(model: Any) -> Any:
    """A copy that takes its linear predictions in place of X."""
    return model._copy(_answer=lambda z, offset, finish: finish(z))


def is_ours(model: Any) -> bool:
    """A user's subclass may predict or score in a way of its own."""
    return type(model).__module__.startswith("jaxlin.")


def reads_features(scorer: Scorer, model: Any) -> bool:
    """Whether the scorer may need more of X than the model's predictions."""
    module = getattr(scorer, "__module__", "")
    return not (module.startswith(("sklearn.metrics.", "jaxlin.")) and is_ours(model))


def score_each(
    scorer: Scorer, pairs: Iterable[tuple[Any, Any]], y: Array, weight: Array
) -> Array:
    """`pairs` holds each model and what it takes for X."""
    weighted = weighting(scorer, weight)
    return np.array([scorer(model, X, y, **weighted) for model, X in pairs], float)


def score_by(
    scoring: Any, model: Any, X: Any, y: Any, weight: Any, offset: Any
) -> float:
    """One fitted model's score, by a scorer or its name."""
    refuse_traced(model, X, y, weight, offset)
    y, weight = model._read_truth(y, weight)
    # A scorer calls `predict(X)`, so the model carries the offset for it.
    pair = model if offset is None else model._copy(_scoring_offset=offset), X
    return float(score_each(scorer_for(scoring, model), [pair], y, weight)[0])


def refuse_traced(model: Any, *arguments: Any) -> None:
    if model._is_traced(vars(model).get("coef_"), *arguments):
        raise traced_error(
            "A scikit-learn scorer", "Compute the score from the predictions there."
        )


def scorer_for(scoring: Any, model: Any, every_class: bool = False) -> Scorer:
    """The scorer, told of any classes, since the rows that it scores may lack some.

    Only a metric of probabilities is told them all, unless `every_class` is set.
    """
    scorer: Any = own_score if scoring is None else get_scorer(scoring)
    classes = vars(model).get("classes_")
    if classes is None or not hasattr(scorer, "_kwargs"):
        return scorer
    known = {"pos_label": classes[1]} if len(classes) == 2 else {}
    if every_class or scorer._response_method != "predict":
        known["labels"] = classes
    accepted = _metric_parameters(scorer)
    scorer = copy.copy(scorer)
    scorer._kwargs = {k: v for k, v in known.items() if k in accepted} | scorer._kwargs
    return scorer


def _metric_parameters(scorer: Scorer) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def weighting(scorer: Scorer, weight: Array) -> dict[str, Array]:
    """The keyword that hands a scorer the rows' weights, if it takes them."""
    if weight is None:
        return {}
    request = getattr(get_routing_for_object(scorer), "score", None)
    if request is not None and request.requests.get("sample_weight") is False:
        return {}
    accepted = _metric_parameters(scorer)
    if "sample_weight" in accepted or any(
        each.kind is each.VAR_KEYWORD for each in accepted.values()
    ):
        return {"sample_weight": weight}
    warn(f"The scoring {scorer} does not support sample_weight, so it is unweighted.")
    return {}


def own_score(model: Any, X: Any, y: Array, sample_weight: Array = None) -> float:
    return model.score(X, y, sample_weight=sample_weight)


def _accuracy(model: Any, X: Any, y: Array, sample_weight: Array = None) -> float:
    right = to_host(model.predict(X)) == y
    return np.average(right.reshape(len(y), -1).all(axis=1), weights=sample_weight)


def _neg_log_loss(model: Any, X: Any, y: Array, sample_weight: Array = None) -> float:
    """With probabilities clipped as scikit-learn's are."""
    each = to_host(model.predict_proba(X))
    own = each[np.arange(len(y)), model.classes_.searchsorted(y)]
    eps = np.finfo(each.dtype).eps
    return np.average(np.log(own.clip(eps, 1 - eps)), weights=sample_weight)


#: For validated labels. Checking them again would cost more than a small fit.
UNCHECKED: dict[str, Scorer] = {"accuracy": _accuracy, "neg_log_loss": _neg_log_loss}
