"""Peak memory and compile time of the log likelihood with its gradient, under GTR+Γ4.

    python benchmarks/memory.py

Each row is a process of its own, on one core. Its peak includes Python, JAX, Numba and the data.
"""

import argparse
import os
import resource
import subprocess
import sys
import time

# (taxa, patterns). The first row also fills the disk cache of compiled kernels if it is empty.
SIZES = (10, 1000), (10, 1000), (100, 1000), (1000, 1000), (10_000, 1000), (1000, 30_000)


def measure(num_taxa: int, num_patterns: int) -> None:
    import jax
    import numpy as np
    import numpyro
    from likelihood import Case, print_row

    import numpyro_phylo as phylo

    numpyro.enable_x64()
    taxa = [f"t{i}" for i in range(num_taxa)]
    tree = jax.device_get(phylo.UniformTree(taxa).sample(jax.random.key(0)))
    # Random letters make nearly every site a pattern of its own, and need the most rescaling.
    codes = np.random.default_rng(0).integers(0, 5, (num_patterns, num_taxa), np.uint8)
    case = Case("", phylo.Alignment(taxa, codes), tree, gamma=True)
    arguments = tree.branch_lengths, case.parameters()

    start = time.perf_counter()
    lowered = jax.jit(jax.value_and_grad(case.log_likelihood, argnums=(0, 1))).lower(*arguments)
    traced = time.perf_counter()
    function = lowered.compile()
    compiled = time.perf_counter()
    results = jax.block_until_ready(function(*arguments))
    finished = time.perf_counter()
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results)):
        raise SystemExit("The value or its gradient is not finite.")
    seconds = np.diff([start, traced, compiled, finished])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print_row(num_taxa, case.alignment.num_patterns, *(f"{x:.2f}" for x in seconds), f"{peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size", type=int, nargs=2, metavar=("TAXA", "PATTERNS"), help="one row")
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if args.size:
        return measure(*args.size)
    print("| Taxa | Patterns | Trace and load kernel, s | Compile, s | Run, s | Peak RSS, MB |")
    print("| --- " * 6 + "|", flush=True)
    for size in SIZES:
        subprocess.run([sys.executable, __file__, "--size", *map(str, size)], check=True)


if __name__ == "__main__":
    main()
