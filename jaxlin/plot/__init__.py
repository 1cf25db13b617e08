"""Pictures of fits. Each function draws on `ax`, or on a new figure, and returns the axes.

matplotlib, from the `plot` extra, is imported only when a figure is needed.
"""

from jaxlin.plot.coefs import coefficients, paths
from jaxlin.plot.curves import loss_curve, scores
from jaxlin.plot.predictions import boundaries, fitted_line

__all__ = ["boundaries", "coefficients", "fitted_line", "loss_curve", "paths", "scores"]
