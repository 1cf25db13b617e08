"""What is costly to learn about a weighted design, kept for the problems that share it."""

import dataclasses

import jax

from jaxlin.backend import Array
from jaxlin.design import Matrix


@jax.tree_util.register_dataclass
@dataclasses.dataclass(eq=False, slots=True)
class Sums:
    """Each field is filled when it is first needed, which changes no route."""

    gram: Array = None
    squares: Array = None  # the Gram matrix's diagonal
    rough_squares: Array = None  # the same, from a few rows
    root: Array = None  # R with RᵀR equal to the Gram matrix
    condition: Array = None  # of the design with unit columns
    null: Array = None  # directions that change no prediction, as rows
    single: Matrix | None = None  # a float32 copy
    #: Whoever made these sums has formed `gram`, and least squares is to go through it.
    by_gram: bool = dataclasses.field(default=False, metadata={"static": True})
