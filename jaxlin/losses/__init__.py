"""Losses: `loss(z, y)` is one value per row, for linear predictions `z`.

Class labels are 0/1; for `Multinomial`, 0..K-1 or a row of probabilities.
"""

from jaxlin.losses.base import Derivatives as Derivatives
from jaxlin.losses.base import Loss
from jaxlin.losses.base import OfResidual as OfResidual
from jaxlin.losses.base import PiecewiseLinear as PiecewiseLinear
from jaxlin.losses.classification import (
    Hinge,
    Logistic,
    ModifiedHuber,
    Multinomial,
    Perceptron,
    SquaredHinge,
)
from jaxlin.losses.classification import SoftLabels as SoftLabels
from jaxlin.losses.cox import Cox
from jaxlin.losses.cox import RiskSets as RiskSets
from jaxlin.losses.deviances import Gamma, Poisson, Tweedie
from jaxlin.losses.negative_binomial import NegativeBinomial
from jaxlin.losses.regression import (
    EpsilonInsensitive,
    Huber,
    Quantile,
    Squared,
    SquaredEpsilonInsensitive,
)

__all__ = [
    "Cox",
    "EpsilonInsensitive",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "ModifiedHuber",
    "Multinomial",
    "NegativeBinomial",
    "Perceptron",
    "Poisson",
    "Quantile",
    "Squared",
    "SquaredEpsilonInsensitive",
    "SquaredHinge",
    "Tweedie",
]
