"""Simulate DNA on a known tree. By default this rewrites the alignment that the README uses."""

import argparse
from pathlib import Path

import numpyro
from jax import random

import numpyro_phylo as phylo

TRUE_TREE = """(
    (alder:0.06, birch:0.05):0.04,
    ((cedar:0.08, cypress:0.07):0.03, (fir:0.05, (larch:0.04, pine:0.06):0.003):0.05):0.12,
    ((beech:0.07, oak:0.05):0.03, (maple:0.11, (poplar:0.03, willow:0.04):0.07):0.02):0.004
);"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=Path(__file__).with_name("simulated.fasta"))
    path = parser.parse_args().file

    numpyro.enable_x64()
    tree = phylo.parse_newick(TRUE_TREE)
    substitution = phylo.HKY(kappa=4.0, freqs=[0.3, 0.2, 0.2, 0.3])
    sites = phylo.PhyloCTMC(tree, substitution, num_sites=600, site_rates=phylo.GammaRates(0.7, 4))
    phylo.write_alignment(phylo.Alignment(tree.taxa, sites.sample(random.key(0))), path)


if __name__ == "__main__":
    main()
