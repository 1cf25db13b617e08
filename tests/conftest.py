import os

import jax
import pytest

from tests.slow import mark_slow_cases

# Compilation is most of the suite's time, and its tiny problems need no fast code.
QUICK = (
    "--xla_backend_optimization_level=0 --xla_backend_extra_options="
    "xla_cpu_disable_tiled_emitter=true,xla_cpu_disable_loop_unrolling=true"
)
os.environ.setdefault("XLA_FLAGS", QUICK)
jax.config.update("jax_enable_x64", True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    mark_slow_cases(items)


@pytest.fixture
def float32():
    """JAX as it comes: without 64-bit mode."""
    with jax.enable_x64(False):
        yield


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Hundreds of compiled programs would exhaust a process's memory mappings."""
    yield
    jax.clear_caches()


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    seen = []

    def listen(event, *_, **__):
        if "backend_compile" in event:
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
