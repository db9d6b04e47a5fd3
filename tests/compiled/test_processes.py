"""What shows only in a fresh process: other CPUs, the disk cache, and what an import does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import numpyro_phylo
from numpyro_phylo.compiled.language import TARGET

# Enough taxa to rescale, two tiles of states, and more codes than one vector holds.
LIKELIHOOD = """
import jax, numpy as np, numpyro, numpyro_phylo as phylo
numpyro.enable_x64()
rng, taxa = np.random.default_rng(0), list(map(str, range(150)))
parent = np.append(150 + np.arange(298) // 2, -1).astype(np.int32)
alphabet = phylo.Alphabet("01234", {"a": "01", "b": "24", "c": "134", "d": "03"})
alignment = phylo.Alignment(taxa, rng.integers(10, size=(150, 150)), alphabet)
model, rates = phylo.F81([0.1, 0.15, 0.2, 0.25, 0.3]), phylo.GammaRates(0.5, 2)

def total(lengths):
    sites = phylo.PhyloCTMC(phylo.Tree(parent, lengths, taxa), model, 150, rates, backend=BACKEND)
    return sites.log_prob(alignment).sum()

result = np.hstack(jax.jit(jax.value_and_grad(total))(rng.exponential(0.01, 298))).tolist()
"""
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
GENERIC = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
needs_avx2 = pytest.mark.skipif("+avx2" not in TARGET[2].split(","), reason="The CPU lacks AVX2.")


def run(code, folder, **variables):
    """Run Python on the copy of the package in this folder."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "JAX_"))}
    environment = inherited | {"PYTHONPATH": str(folder)} | variables
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_likelihood(folder, **variables):
    """The value and gradient, and Numba's log of its cache."""
    code = f"BACKEND = 'compiled'\n{LIKELIHOOD}\nprint(result)"
    *log, result = run(code, folder, NUMBA_DEBUG_CACHE="1", **variables).splitlines()
    return json.loads(result), "\n".join(log)


@pytest.fixture
def installed(tmp_path):
    source, ignore = Path(numpyro_phylo.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, tmp_path / "numpyro_phylo", ignore=ignore)
    return tmp_path


@pytest.fixture(scope="module")
def expected():
    variables = {"BACKEND": "jax"}
    exec(LIKELIHOOD, variables)
    return variables["result"]


def test_a_generic_cpu_with_nowhere_to_write(installed, expected):
    # Files in place of the folders stop even the superuser, whom permissions would not.
    blocked = installed / "numpyro_phylo/compiled/__pycache__"
    blocked.touch()
    homes = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    result, log = run_likelihood(installed, **GENERIC, **homes)
    assert_allclose(result, expected, rtol=1e-8)
    assert "saved" not in log


def test_the_disk_cache_is_reused(installed, expected):
    """Where the CPU allows, this also checks the code for AVX2."""
    cpu = {} if needs_avx2.args[0] else AVX2
    (cold, cold_log), (warm, warm_log) = (run_likelihood(installed, **cpu) for _ in range(2))
    assert_allclose(cold, expected, rtol=1e-8)
    assert warm == cold
    assert "data saved" in cold_log
    assert "data loaded" in warm_log and "saved" not in warm_log


def test_editing_any_compiled_source_changes_the_key_of_the_cache(installed):
    code = """
from numpyro_phylo.compiled.ffi import build_identity
for name in "compiled/vectors", "pruning/blocks", "pruning/kernel", "pruning/schedule":
    print(build_identity.__wrapped__())
    with open(f"numpyro_phylo/{name}.py", "a") as file:
        file.write("\\n")
print(build_identity.__wrapped__())
"""
    assert len(set(run(code, installed).split())) == 5


@needs_avx2
def test_the_32_bit_primitives_for_avx2(installed):
    """They have instructions of their own, which the 64-bit likelihood does not reach."""
    shutil.copy(Path(__file__).with_name("test_vectors.py"), installed)
    code = "import pytest; exit(pytest.main(['test_vectors.py', '-k', 'float32']))"
    assert " passed" in run(code, installed, **AVX2)


def test_importing_loads_nothing_heavy_and_leaves_jax_alone(installed):
    code = """
import sys, jax, numpyro_phylo
print(jax.config.jax_enable_x64, *{"numba", "llvmlite", "arviz", "matplotlib"} & set(sys.modules))
"""
    assert run(code, installed).split() == ["False"]
