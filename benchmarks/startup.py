"""Time from the start of a process to its first draw, with a cold and a warm disk cache.

    python benchmarks/startup.py ALIGNMENT [ALIGNMENT ...]

The model is the README's: HKY with gamma rates.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

FIRST_DRAW = """
import sys
import numpyro
import numpyro.distributions as dist
import numpyro_phylo as phylo
from jax import numpy as jnp, random
from numpyro.infer import MCMC

numpyro.enable_x64()

def model(alignment):
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, dist.Exponential(10.0)))
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
    freqs = numpyro.sample("freqs", dist.Dirichlet(jnp.ones(4)))
    rates = phylo.GammaRates(numpyro.sample("shape", dist.Exponential(1.0)), 4)
    sites = phylo.PhyloCTMC(tree, phylo.HKY(kappa, freqs), alignment.num_sites, rates)
    numpyro.sample("alignment", sites, obs=alignment)

mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=0, num_samples=1)
mcmc.run(random.key(0), phylo.read_alignment(sys.argv[1]))
mcmc.get_samples()["tree"][0].to_newick()
"""


def seconds_to_first_draw(alignment: str, cache: str) -> float:
    start = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    command = [sys.executable, "-c", FIRST_DRAW, alignment]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alignments", nargs="+")
    print("| Alignment | Cold cache (s) | Warm cache (s, median of 3) |\n| --- | --- | --- |")
    for alignment in parser.parse_args().alignments:
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (seconds_to_first_draw(alignment, cache) for _ in range(4))
        print(f"| {os.path.basename(alignment)} | {cold:.1f} | {statistics.median(warm):.1f} |")


if __name__ == "__main__":
    main()
