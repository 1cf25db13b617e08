"""The support vector machines under the module name that scikit-learn gives them."""

from jaxlin.estimators.functions import l1_min_c
from jaxlin.estimators.svm import LinearSVC, LinearSVR

__all__ = [
    "LinearSVC",
    "LinearSVR",
    "l1_min_c",
]
