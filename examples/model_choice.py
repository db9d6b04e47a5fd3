"""Choose a substitution model by its evidence, with the tree unknown."""

import argparse
from functools import partial
from pathlib import Path

import numpyro
import numpyro.distributions as dist
from jax import numpy as jnp
from jax import random
from numpyro.infer import SVI

import numpyro_phylo as phylo


def model(alignment: phylo.Alignment, hky: bool, gamma: bool) -> None:
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa))
    substitution, site_rates = phylo.JC69(), None
    if hky:
        kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
        substitution = phylo.HKY(kappa, numpyro.sample("freqs", dist.Dirichlet(jnp.ones(4))))
    if gamma:
        site_rates = phylo.GammaRates(numpyro.sample("shape", dist.Exponential(1.0)), 4)
    sites = phylo.PhyloCTMC(tree, substitution, alignment.num_sites, site_rates)
    numpyro.sample("alignment", sites, obs=alignment)


MODELS = {
    "JC69": partial(model, hky=False, gamma=False),
    "HKY": partial(model, hky=True, gamma=False),
    "HKY+G": partial(model, hky=True, gamma=True),
}


def evidence_of(name: str, alignment: phylo.Alignment, by_stones: bool) -> phylo.Evidence:
    if by_stones:
        return phylo.stepping_stone(random.key(0), MODELS[name], alignment)
    guide = phylo.SBNGuide(MODELS[name])
    svi = SVI(MODELS[name], guide, numpyro.optim.Adam(0.001), phylo.VIMCO())
    result = svi.run(random.key(0), 3000, alignment)
    return phylo.importance_sampling(random.key(1), guide, result.params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=Path(__file__).with_name("simulated.fasta"))
    parser.add_argument("--stones", action="store_true", help="use stepping-stone sampling")
    options = parser.parse_args()
    numpyro.enable_x64()
    alignment = phylo.read_alignment(options.file)
    evidence = {name: evidence_of(name, alignment, options.stones) for name in MODELS}
    best, *others = sorted(evidence, key=lambda name: -evidence[name].log_evidence)
    print(f"{best}: {evidence[best]}")
    for name in others:
        against = phylo.bayes_factor(evidence[name], evidence[best])
        print(f"{name}: {evidence[name]}; {against} against {best}")


if __name__ == "__main__":
    main()
