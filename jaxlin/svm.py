"""The support vector machines under the module name that scikit-learn gives them."""

from jaxlin.estimators.svm import LinearSVC, LinearSVR

__all__ = ["LinearSVC", "LinearSVR"]
