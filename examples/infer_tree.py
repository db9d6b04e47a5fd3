"""Infer a tree from DNA, protein or standard characters, and print diagnostics and a consensus."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo

MODELS = {"DNA": "GTR+Γ4", "protein": "LG+Γ4", "standard": "Mk+Γ4 on the variable characters"}


def model(alignment: phylo.Alignment) -> None:
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, phylo.GammaDirichlet()))
    kind = alignment.alphabet.name
    if kind == "DNA":
        rates = numpyro.sample("rates", dist.Dirichlet(np.ones(6)))
        freqs = numpyro.sample("freqs", dist.Dirichlet(np.ones(4)))
        substitution = phylo.GTR(rates, freqs)
    elif kind == "protein":
        substitution = phylo.LG()
    else:
        substitution = phylo.Mk(alignment.alphabet.num_states)
    shape = numpyro.sample("shape", dist.Exponential(1.0))
    sites = phylo.PhyloCTMC(
        tree,
        substitution,
        num_sites=alignment.num_sites,
        site_rates=phylo.GammaRates(shape, 4),
        variable_only=kind == "standard",
    )
    numpyro.sample("alignment", sites, obs=alignment)


def read(path: Path) -> phylo.Alignment:
    alignment = phylo.read_alignment(path)
    if alignment.alphabet.name != "standard":
        return alignment
    # People seldom record characters that do not vary, so the model must not rely on their number.
    if not alignment.is_variable().any():
        raise phylo.InputError(f"{path}: no character varies, so there is nothing to infer from.")
    return alignment.select_sites(alignment.is_variable())


def largest_split_difference(trees_by_chain: phylo.Tree) -> float:
    """Parameters can look settled while the chains still hold different topologies."""
    chains = [phylo.split_frequencies(trees) for trees in trees_by_chain]
    spreads = (np.ptp([chain.get(split, 0) for chain in chains]) for split in set().union(*chains))
    return max(spreads, default=0.0)


def report(mcmc: MCMC) -> None:
    mcmc.print_summary()
    trees = mcmc.get_samples(group_by_chain=True)["tree"]
    difference = largest_split_difference(trees)
    print(f"Largest difference in split frequency between chains: {difference:.3f}")
    print("Run for longer (--draws) if that is over 0.1, or any r_hat is over 1.02.")
    summary = phylo.consensus(trees)
    print("\nMajority-rule consensus (unrooted), with the probability of each split:\n")
    print(phylo.draw_tree(summary))


def save(mcmc: MCMC, folder: Path) -> None:
    trees = mcmc.get_samples()["tree"]
    phylo.write_trees(trees, folder / "trees.nex")
    phylo.write_trees(phylo.consensus(trees), folder / "summary.nex")
    phylo.to_arviz(mcmc, log_likelihood=False).to_netcdf(folder / "posterior.nc")
    print(f"\nWrote trees.nex, summary.nex and posterior.nc in {folder}")


def parse_options() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    bundled = Path(__file__).with_name("simulated.fasta")
    add("file", nargs="?", type=Path, default=bundled, help="FASTA, PHYLIP, NEXUS or Clustal")
    add("--draws", type=int, default=1000, help="for each chain, after half as many for warm-up")
    add("--chains", type=int, default=max(cores, 2), help="by default, one for each core")
    add("--seed", type=int, default=0)
    add("--out", type=Path, help="a new folder for the trees, the consensus and the posterior")
    options = parser.parse_args()
    if options.chains < 2 or options.draws < 10:
        parser.error("the diagnostics need at least 2 chains of 10 draws")
    return options


def main() -> None:
    options = parse_options()
    numpyro.enable_x64()
    numpyro.set_host_device_count(options.chains)

    alignment = read(options.file)
    if options.out:
        options.out.mkdir(parents=True)  # Fail now, and not after the run, if it is taken.
    print(f"{options.file.name}: {alignment}, with {MODELS[alignment.alphabet.name]}", flush=True)
    mcmc = MCMC(
        phylo.TreeNUTS(model),
        num_warmup=options.draws // 2,
        num_samples=options.draws,
        num_chains=options.chains,
        progress_bar=sys.stderr.isatty(),
    )
    mcmc.run(random.key(options.seed), alignment)
    report(mcmc)
    if options.out:
        save(mcmc, options.out)


if __name__ == "__main__":
    try:
        main()
    except (phylo.InputError, OSError) as error:
        sys.exit(f"Error: {error}")
