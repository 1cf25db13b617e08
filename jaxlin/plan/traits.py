"""All that the choice of a route may depend on. No value of X or y is among it."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlin.design import Design, Matrix
from jaxlin.losses import Loss, PiecewiseLinear, Squared
from jaxlin.problem.accurate import is_wide
from jaxlin.problem.data import Data
from jaxlin.problem.hessian import cheaper_form
from jaxlin.problem.problem import Problem
from jaxlin.problem.regulariser import Regulariser
from jaxlin.problem.task import Task


class Traits(NamedTuple):
    rows: int
    columns: int
    intercept: bool
    entries: int
    sparse: bool
    picks_rows: bool  # a few rows are cheap to get
    #: "blocks" is a large host array, and "accelerator" one that is sent there in blocks.
    place: Literal["host", "blocks", "accelerator", "file", "device", "trace"]
    double: bool  # the products are in float64
    cheap_hessian: bool  # as a matrix, it costs less than an iterative solve
    cheap_kernel: bool  # a trace can go through a rows × rows matrix
    loss: Literal["squared", "smooth", "kinked", "concomitant"]
    edge: bool  # the optimum may lie on the edge of the loss's domain
    penalty: Literal["l2", "l1", "bounds", "user"]  # its roughest part
    #: The rest is what estimators may add.
    method: str = "auto"  # scikit-learn's name for a solver
    centred: bool = True  # no penalty on the intercept forbids centring
    fits: int = 1
    apart: bool = False  # there are several targets, with one penalty each
    needs_sums: bool = False  # a spectrum or other fits want them in float64
    unpenalised: bool = False
    boxed: bool = False  # the loss's dual is a quadratic over a box
    #: Of the penalty, for both front ends.
    selects: bool = (
        True  # unless smooth or only bounds, it may leave few columns in use
    )
    convex: bool = True
    closed_form: bool = True

    @classmethod
    def of_problem(cls, problem: Problem) -> "Traits":
        return cls._of(problem.design, problem.loss, problem.penalty)

    @classmethod
    def of_tasks(cls, data: Data, tasks: list[Task]) -> "Traits":
        """For tasks of one `kind`."""
        first = tasks[0]
        design = data.design_for(first.loss, first.target)
        stack = len(first.target) if isinstance(first.target, range) else 1
        distinct = len(tasks) > 4 and len({task.target for task in tasks}) == len(tasks)
        plain = not (first.joint_scale or design.outputs or first.loss.is_users)
        traits = cls._of(
            design,
            first.loss,
            first.penalty,
            method=first.method,
            centred=data.centre,
            fits=len(tasks) * stack,
            apart=distinct or stack > len(tasks) == 1,
            needs_sums=data.shared or (first.spectrum and not design.matrix.sparse),
            unpenalised=first.spectrum,
            boxed=plain and first.loss.kink_width is not None,
        )
        return traits._replace(loss="concomitant") if first.joint_scale else traits

    @classmethod
    def _of(
        cls, design: Design, loss: Loss, penalty: Regulariser, **more: Any
    ) -> "Traits":
        matrix, place = design.matrix, _place(design.matrix)
        return cls(
            *matrix.shape,
            design.intercept,
            matrix.entries,
            matrix.sparse,
            matrix.picks_rows,
            place,
            matrix.dtype == np.float64,
            cheaper_form(design) == "matrix",
            is_wide(design) and not matrix.sparse,
            _loss(loss, design),
            loss.has_edge,
            _penalty(penalty),
            **more,
            selects=penalty.selects,
            convex=penalty.convex,
            closed_form=penalty.closed_form,
        )


def kind(task: Task) -> tuple[object, ...]:
    """Tasks of one kind share a plan, and their penalties can be stacked."""
    p = task.penalty
    absent = type(p), p.l1 is None, p.lower is None, p.upper is None
    return type(task.loss), task.loss.has_edge, absent, task.method, task.max_iter


def _place(matrix: Matrix) -> Any:
    if matrix.blocked:
        if matrix.streamed:
            return "file"
        return "accelerator" if matrix.accelerated else "blocks"
    if matrix.traced:
        return "trace"
    return "host" if matrix.device_array is None else "device"


def _loss(loss: Loss, design: Design) -> Any:
    if isinstance(loss, Squared) and not design.outputs:
        return "squared"
    return "kinked" if isinstance(loss, PiecewiseLinear) else "smooth"


def _penalty(penalty: Regulariser) -> Any:
    if not penalty.separable:
        return "user"
    return "l2" if penalty.smooth else "bounds" if penalty.l1 is None else "l1"
