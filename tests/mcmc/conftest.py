import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def release_compiled_samplers():
    """Each maps many regions of memory, and Linux allows a process only 65,530."""
    jax.clear_caches()
    yield
    jax.clear_caches()
