"""A fitted model as scikit-learn's own, for tools that know only its classes."""

import copy
import importlib.util
import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import log_softmax
from sklearn import linear_model, svm
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelBinarizer, OneHotEncoder
from sklearn.utils.validation import check_is_fitted

from jaxlin.backend import Array
from jaxlin.estimators import inputs
from jaxlin.estimators.traced import has_tracers

_RESULTS = {"alpha_", "alphas_", "l1_ratio_", "best_score_", "mse_path_", "dual_gap_"}
_RESULTS |= {"n_iter_", "t_", "outliers_", "scale_", "rank_", "singular_"}
_RENAMED = {"log": "log_loss", "squared_loss": "squared_error"}
_PREDICTING = "predict", "predict_proba", "decision_function"


def to_sklearn(model: Any) -> Any:
    check_is_fitted(model)
    _require_exportable(model)
    source = vars(model).get("estimator_", model)._checked()
    coef, intercept = (np.array(each) for each in model._linear_map())
    if model._offset_at is not None:  # a feature whose coefficient is one
        coef = np.insert(coef, model._place(model._offset_at), 1, axis=-1)
    twin = _unfitted(source)
    for name in _RESULTS & set(vars(source)):
        setattr(twin, name, copy.deepcopy(getattr(source, name)))
    if is_classifier(model):
        twin.classes_ = np.array(model.classes_)
        if coef.ndim == 1 and hasattr(model, "_uses_softmax") and model._uses_softmax():
            coef, intercept = 2 * coef, 2 * intercept  # two classes share the log-odds
    if intercept.size == np.size(model.intercept_):
        intercept = intercept.reshape(np.shape(model.intercept_))
    twin.coef_ = coef.reshape(*np.shape(model.coef_)[:-1], -1)
    twin.intercept_ = intercept[()]
    twin.n_features_in_ = coef.shape[-1]
    _prepare(twin, model)
    if model._levels():
        return _with_encoder(twin, model)
    if hasattr(model, "feature_names_in_"):
        twin.feature_names_in_ = model.feature_names_in_.copy()
    return twin


def _require_exportable(model: Any) -> None:
    name = type(model).__name__
    if has_tracers(model.coef_):
        raise inputs.traced_error("to_sklearn", "Call it outside, on a concrete fit.")
    if model._has_offset and model._offset_at is None:
        raise ValueError(
            f"This {name} was fitted with offset=, which scikit-learn's predict does not "
            "take. Put the offset in X, name it with offset_column=, and refit."
        )
    if any(argument == "X" for argument, _ in model._time_units or ()):
        raise ValueError(
            f"This {name} counts the dates or durations in X in a unit that scikit-learn "
            "would not know. Convert those columns to numbers, and refit."
        )
    for kind in type(model).__mro__:
        own = [method for method in _PREDICTING if method in vars(kind)]
        if own and not kind.__module__.startswith("jaxlin."):
            raise ValueError(f"{name} has its own {own[0]}, which cannot be exported.")


def _unfitted(model: Any) -> Any:
    """The class of the same name, if that predicts alike; or else one that does."""
    ours = next(k for k in type(model).__mro__ if k.__module__.startswith("jaxlin."))
    kind = getattr(linear_model, ours.__name__, getattr(svm, ours.__name__, None))
    if kind is None:
        return _stand_in(model)
    settings = model.get_params(deep=False)
    if hasattr(model, "_uses_softmax"):
        if len(model.classes_) > 2 and not model._uses_softmax():
            return _stand_in(model)
        if hasattr(model, "_strength"):
            ratio = model.l1_ratio if model._strength() else 0.0
            settings |= {"alpha": model._strength(), "l1_ratio": ratio}
    if "loss" in settings:
        settings["loss"] = _RENAMED.get(settings["loss"], settings["loss"])
    twin = kind()
    for name, default in twin.get_params().items():
        value = settings.get(name, default)
        if name != "solver" and default != "deprecated" and _takes(kind, name, value):
            setattr(twin, name, copy.deepcopy(value))
    return twin


def _takes(kind: type, name: str, value: Any) -> bool:
    """Whether the setting is valid there, and is data: an object could lead back here."""
    items = [*value, *value.values()] if isinstance(value, dict) else [value]
    if isinstance(value, list | tuple | np.ndarray):
        items = list(value) if np.iterable(value) else []
    if not all(item is None or np.isscalar(item) for item in items):
        return False
    try:
        kind(**{name: value})._validate_params()
    except ValueError:
        return False
    return True


def _stand_in(model: Any) -> Any:
    """A class that turns linear predictions into the same answers."""
    outputs = model._linear_map()[1].shape
    z = np.linspace(-1, 2, 2 * math.prod(outputs)).reshape(2, *outputs)
    if not is_classifier(model):
        if np.array_equal(model._mean(z), z):
            return linear_model.LinearRegression()
        if np.array_equal(model._mean(z), np.exp(z)) and not outputs:
            return linear_model.PoissonRegressor()
        raise ValueError(
            f"No scikit-learn regressor has the link of this {type(model).__name__}. Use "
            "coef_ and intercept_."
        )
    if not hasattr(model, "predict_proba"):
        return svm.LinearSVC()
    if not outputs or np.allclose(model._log_probability(z), log_softmax(z, axis=1)):
        return linear_model.LogisticRegression()
    return linear_model.SGDClassifier("log_loss")  # each class against the rest


def _prepare(twin: Any, model: Any) -> None:
    """The private state that scikit-learn's `predict` reads."""
    if hasattr(twin, "_get_loss"):
        twin._base_loss = twin._get_loss()
    if isinstance(twin, linear_model.RidgeClassifier | linear_model.RidgeClassifierCV):
        several = vars(model).get("_multilabel")
        labels = np.eye(len(twin.classes_), dtype=int) if several else twin.classes_
        twin._label_binarizer = LabelBinarizer(neg_label=-1).fit(labels)


def _with_encoder(twin: Any, model: Any) -> Pipeline:
    """The encoder puts each column's sorted levels first, and then the numbers."""
    levels, count = model._levels(), model.n_features_in_
    names = list(getattr(model, "feature_names_in_", range(count)))
    # Levels that the encoder could not sort or match are compared as they print.
    printed = [j for j, own in levels.items() if len(set(map(type, own))) > 1]
    printed += vars(model).get("_printed", [])
    levels = {j: own.astype(str) if j in printed else own for j, own in levels.items()}
    height = max(map(len, levels.values()))
    example = {
        name: np.resize(levels.get(j, 1.0), height) for j, name in enumerate(names)
    }
    numbers = [j for j in range(count) if j not in levels]
    parts = [(f"levels{j}", _one_hot(j in printed), [names[j]]) for j in levels]
    parts += [("numbers", "passthrough", [names[j] for j in numbers])] * bool(numbers)
    encoder = ColumnTransformer(parts, verbose_feature_names_out=False)
    encoder.fit(_frame(example))
    order = []
    for j, own in levels.items():
        place = {level: model._place(j) + i for i, level in enumerate(own.tolist())}
        step = encoder.named_transformers_[f"levels{j}"]
        (found,) = (step[-1] if j in printed else step).categories_
        order += [place[level] for level in found.tolist()]
    twin.coef_ = twin.coef_[..., order + [model._place(j) for j in numbers]]
    return Pipeline([("encoder", encoder), ("model", twin)])


def _one_hot(printed: bool) -> Any:
    as_text = FunctionTransformer(np.vectorize(str), feature_names_out="one-to-one")
    return make_pipeline(as_text, OneHotEncoder()) if printed else OneHotEncoder()


def _frame(columns: dict[Any, Array]) -> Any:
    """Of any library that is installed, as one is wherever there are frames to predict."""
    found = filter(importlib.util.find_spec, ["pandas", "polars"])
    backend: Any = next(found, "pyarrow")
    lists = {name: values.tolist() for name, values in columns.items()}
    return nw.from_dict(lists, backend=backend).to_native()
