import numpy as np
import pytest

from jaxlin.linalg.tiled_gram import tiled_gram


@pytest.mark.parametrize("shape", [(5, 0), (1, 3), (900, 200), (2700, 9), (60, 1401)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiles_add_up_to_the_product(shape, dtype):
    B = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    gram = tiled_gram(lambda rows, columns: B[rows, columns], shape, dtype)
    np.testing.assert_array_equal(gram, B.T @ B, strict=True)
