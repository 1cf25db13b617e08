"""The one matrix interface that every solver uses, and the storages behind it."""

from jaxlin.design.blocks import SMALL
from jaxlin.design.design import Design
from jaxlin.design.finite import require_finite
from jaxlin.design.matrix import EVERY, Matrix
from jaxlin.design.sampling import draw_rows
from jaxlin.design.sparse import Sparse
from jaxlin.design.storage import accelerated, coded, for_trace, store, traceable
from jaxlin.design.widened import widened

__all__ = [
    "EVERY",
    "SMALL",
    "Design",
    "Matrix",
    "Sparse",
    "accelerated",
    "coded",
    "draw_rows",
    "for_trace",
    "require_finite",
    "store",
    "traceable",
    "widened",
]
