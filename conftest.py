import os
from pathlib import Path

import jax
import numpyro
import pytest
from hypothesis import settings

# The tests spend most of their time compiling, and these halve it. Later versions lack the second.
flags = "--xla_backend_optimization_level=0"
flags += " --xla_cpu_use_fusion_emitters=false" * jax.__version__.startswith("0.10.")
os.environ.setdefault("XLA_FLAGS", flags)
numpyro.enable_x64()
numpyro.set_host_device_count(2)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets, which are kept beside the project and not in it."""
    folder = Path(__file__).parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
