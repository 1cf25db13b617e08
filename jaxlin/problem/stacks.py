"""Several θ for one problem, along a leading axis, which share each pass over X."""

import numpy as np

from jaxlin.backend import Array, namespace
from jaxlin.design import Design
from jaxlin.problem.problem import Problem


def predictions(problem: Problem, thetas: Array) -> Array:
    """For a stack of θ."""
    design = problem.design
    z = design.replace(outputs=None).dot(thetas.reshape(-1, design.width))
    z = z.reshape(len(thetas), -1, design.n_rows) if design.outputs else z
    return z if problem.offset is None else z + problem.offset


def gradients(problem: Problem, slopes: Array) -> Array:
    """For a stack of the rows' slopes."""
    single = problem.design.replace(outputs=None)
    return single.tdot(slopes.reshape(-1, single.n_rows)).reshape(len(slopes), -1)


def by_column(design: Design, values: Array) -> Array:
    """The largest of each column's values, over the outputs and any leading axes."""
    return values.reshape(-1, design.width).max(axis=0)[: design.matrix.shape[1]]


def places(design: Design, columns: Array) -> Array:
    """Those of the unknowns of some columns, and of the intercepts."""
    xp = namespace(columns)
    index = xp.append(columns, design.width - 1) if design.intercept else columns
    return (design.width * np.arange(design.outputs or 1)[:, None] + index).ravel()
