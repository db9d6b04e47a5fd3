from tests.mcmc.conftest import release_compiled_samplers  # noqa: F401
