"""Pictures of fits. Each function draws on `ax`, or on a new figure, and returns the axes.

matplotlib, from the `plot` extra, is imported only when a figure is needed.
"""

from jaxlin.plot.calibration import actual_vs_expected
from jaxlin.plot.coefs import coefficients, paths
from jaxlin.plot.curves import loss_curve, scores
from jaxlin.plot.inference import estimates
from jaxlin.plot.predictions import boundaries, fitted_line

__all__ = [
    "actual_vs_expected",
    "boundaries",
    "coefficients",
    "estimates",
    "fitted_line",
    "loss_curve",
    "paths",
    "scores",
]
