"""From a penalty to the form in which solvers see it."""

from typing import Any

import numpy as np

from jaxlin.backend import Array, is_traced
from jaxlin.penalties import MCP, SCAD, Group, Quadratic, Separable
from jaxlin.problem.by_prox import ByProx
from jaxlin.problem.concave import Concave
from jaxlin.problem.group_norm import GroupNorm
from jaxlin.problem.quadratic_form import QuadraticForm
from jaxlin.problem.regulariser import Regulariser


def regulariser(penalty: Any) -> Regulariser:
    """For None or a `checked` penalty. A subclass may have changed what it inherits."""
    if penalty is None or isinstance(penalty, Regulariser):
        return penalty or Regulariser()
    if isinstance(penalty, Separable):
        l1, l2 = penalty.strengths()
        return Regulariser(l2, l1, penalty.lower, penalty.upper)
    if type(penalty) is Group:
        return GroupNorm(alpha=penalty.alpha, group=penalty.groups)
    if type(penalty) is Quadratic:
        return QuadraticForm(alpha=penalty.alpha, matrix=penalty.matrix)
    if type(penalty) in (MCP, SCAD):
        reach, taper = penalty.shape()
        return Concave(l1=penalty.alpha, reach=reach, taper=taper)
    return ByProx(penalty=penalty, holds=True)


def known_to_hold(penalty: Any, alphas: Array) -> bool:
    """Whether one that is not `Separable` surely holds every coefficient back."""
    if type(penalty) is not Group:
        return not regulariser(penalty).closed_form
    strengths = penalty.alpha, 1 if alphas is None else alphas
    return not is_traced(strengths) and bool((np.outer(*strengths) > 0).all())
