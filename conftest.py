import gc
import os
from pathlib import Path

import numpyro
import pytest
from hypothesis import settings

# The tests spend most of their time compiling, and these shorten it.
flags = (
    "backend_optimization_level=0",
    "llvm_disable_expensive_passes",
    "cpu_parallel_codegen_split_count=1",
)
os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in flags))
gc.set_threshold(200_000)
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
