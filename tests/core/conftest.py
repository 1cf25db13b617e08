import jax
import pytest


@pytest.fixture(autouse=True)
def strict_promotion():
    """As in a project that forbids implicit broadcasts and changes of type."""
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield
