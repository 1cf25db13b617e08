"""A large Gram matrix, a tile at a time, so that no thread needs a copy of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.threads import add_up

_TILE = 1300  # columns
_DEPTH = 1300  # rows in one product
_WORTH_SHARING = 2e7  # multiplications

#: Maps spans of rows and of columns to that block of a matrix.
Reader = Callable[[slice, slice], Array]


def tiled_gram(read: Reader, shape: tuple[int, int], dtype: Any) -> Array:
    """BᵀB, for the matrix B of this shape."""
    n, p = shape
    width = -(-p // -(-p // _TILE)) if p > _TILE else p
    # Rows that fit in one product would be left to one thread.
    depth = min(_DEPTH, n - 1) if n * width**2 > _WORTH_SHARING else _DEPTH

    def tile(left: slice, right: slice) -> Array:
        def product(rows: slice) -> Array:
            block = read(rows, left)
            return block.T @ (block if left == right else read(rows, right))

        return add_up(product, n, depth)

    if p <= _TILE:
        return tile(slice(0, p), slice(0, p)).astype(dtype, copy=False)
    spans = [slice(start, min(start + width, p)) for start in range(0, p, width)]
    gram = np.empty((p, p), dtype)
    for i, left in enumerate(spans):
        for right in spans[: i + 1]:
            gram[left, right] = tile(left, right)
            if left != right:
                gram[right, left] = gram[left, right].T
    return gram
