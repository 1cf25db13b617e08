"""A large Gram matrix, a tile at a time, so that no thread needs a copy of it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.threads import add_up

_TILE = 1300  # columns
_DEPTH = 1300  # rows in one product

#: Maps spans of rows and of columns to that block of a matrix.
Reader = Callable[[slice, slice], Array]


def tiled_gram(read: Reader, shape: tuple[int, int], dtype: Any) -> Array:
    """BᵀB, for the matrix B of this shape."""
    n, p = shape
    width = -(-p // -(-p // _TILE))
    spans = [slice(start, min(start + width, p)) for start in range(0, p, width)]

    def product(left: slice, right: slice, rows: slice) -> Array:
        block = read(rows, left)
        return np.dot(block.T, block if left == right else read(rows, right))

    gram = np.empty((p, p), dtype)
    for i, left in enumerate(spans):
        for right in spans[: i + 1]:
            gram[left, right] = add_up(
                functools.partial(product, left, right), n, _DEPTH
            )
            if left != right:
                gram[right, left] = gram[left, right].T
    return gram
