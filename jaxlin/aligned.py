"""Host buffers that JAX on a CPU adopts without copying them."""

import math
from typing import Any

import numpy as np

from jaxlin.backend import Array

ALIGNMENT = 64  # bytes


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
