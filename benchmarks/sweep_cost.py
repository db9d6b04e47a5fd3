"""Time a sweep of the default moves on simulated alignments of more and more taxa.

taskset -c 0 python -m benchmarks.sweep_cost
"""

import time

import jax
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from benchmarks.cases import jukes_cantor

NUM_SITES, NUM_ITERATIONS = 300, 128


def seconds_for_a_sweep(num_taxa):
    """With its share of the rest of an iteration."""
    prior = phylo.UniformTree([f"t{i}" for i in range(num_taxa)], dist.Exponential(30.0))
    sites = phylo.PhyloCTMC(prior.sample(random.key(0)), phylo.JC69(), NUM_SITES)
    genes = [phylo.Alignment(prior.taxa, sites.sample(random.key(1)))]
    kernel = phylo.TreeNUTS(jukes_cantor)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=1, progress_bar=False)
    mcmc.run(random.key(2), genes)

    def run(state):
        step = lambda _, state: kernel.sample(state, (genes,), {})  # noqa: E731
        return jax.lax.fori_loop(0, NUM_ITERATIONS, step, state)

    state = jax.block_until_ready(mcmc.last_state)
    compiled, start = jax.jit(run).lower(state).compile(), time.perf_counter()
    jax.block_until_ready(compiled(state))
    return (time.perf_counter() - start) / NUM_ITERATIONS / float(state.split.sweeps)


def main() -> None:
    numpyro.enable_x64()
    print("| Taxa | Sweep, ms | For each taxon, µs |\n| --- | --- | --- |")
    for num_taxa in 125, 250, 500, 1000, 2000:
        seconds = seconds_for_a_sweep(num_taxa)
        print(f"| {num_taxa} | {1e3 * seconds:.2f} | {1e6 * seconds / num_taxa:.1f} |", flush=True)


if __name__ == "__main__":
    main()
