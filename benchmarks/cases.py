"""The data sets and models on which samplers are compared, each written for both programs."""

import re
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import numpyro_phylo as phylo


def jukes_cantor(genes):
    tree = numpyro.sample("tree", phylo.UniformTree(genes[0].taxa, dist.Exponential(10.0)))
    sites = phylo.PhyloCTMC(tree, phylo.JC69(), genes[0].num_sites)
    numpyro.sample("alignment", sites, obs=genes[0])


def gtr_gamma(genes):
    """Each gene has its own parameters and relative rate, under MrBayes's default priors."""
    sizes, speed = np.array([gene.num_sites for gene in genes]), [1.0]
    tree = numpyro.sample("tree", phylo.UniformTree(genes[0].taxa, phylo.GammaDirichlet()))
    if len(genes) > 1:
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(len(genes))))
        speed = numpyro.deterministic("speed", shares * sizes.sum() / sizes)
    with numpyro.plate("genes", len(genes)):
        rates = numpyro.sample("rates", dist.Dirichlet(jnp.ones(6)))
        freqs = numpyro.sample("freqs", dist.Dirichlet(jnp.ones(4)))
        shape = numpyro.sample("shape", dist.Exponential(1.0))
    for i, gene in enumerate(genes):
        substitution, site_rates = phylo.GTR(rates[i], freqs[i]), phylo.GammaRates(shape[i], 4)
        sites = phylo.PhyloCTMC(tree, substitution, gene.num_sites, site_rates, speed[i])
        numpyro.sample(f"gene {i}", sites, obs=gene)


def wag_gamma(genes):
    tree = numpyro.sample("tree", phylo.UniformTree(genes[0].taxa, phylo.GammaDirichlet()))
    site_rates = phylo.GammaRates(numpyro.sample("shape", dist.Exponential(1.0)), 4)
    sites = phylo.PhyloCTMC(tree, phylo.WAG(), genes[0].num_sites, site_rates)
    numpyro.sample("alignment", sites, obs=genes[0])


MRBAYES_MODELS = {
    jukes_cantor: "lset nst=1; prset statefreqpr=fixed(equal) brlenspr=unconstrained:exp(10);",
    gtr_gamma: "lset applyto=(all) nst=6 rates=gamma;",
    wag_gamma: "lset rates=gamma; prset aamodelpr=fixed(wag);",
}


class Case(NamedTuple):
    file: str
    model: object = jukes_cantor
    seconds: int = 60
    partitions: str | None = None  # A file with lines such as "DNA, COI = 1-1078".
    num_taxa: int | None = None
    by_codon_position: bool = False

    @property
    def is_large(self):
        """On such a case, the race is to the plateau of the log posterior."""
        return (self.num_taxa or 0) > 500

    def genes(self, data: Path):
        alignment = phylo.read_alignment(data / self.file)
        alignment = alignment.select_taxa(alignment.taxa[: self.num_taxa])
        if self.by_codon_position:
            return [alignment.select_sites(slice(first, None, 3)) for first in range(3)]
        if self.partitions is None:
            return [alignment]
        ranges = re.findall(r"=\s*(\d+)-(\d+)", (data / self.partitions).read_text())
        return [alignment.select_sites(slice(int(a) - 1, int(b))) for a, b in ranges]


CASES = {f"DS{i}": Case(f"alignments/DS{i}.fasta") for i in range(1, 12)} | {
    "DS10-GTR": Case("alignments/DS10.fasta", gtr_gamma),
    "cynipid": Case(
        "partitioned/cynipid.fasta", gtr_gamma, partitions="partitioned/cynipid.partitions.txt"
    ),
    "rl5": Case("protein/rl5.fasta", wag_gamma),
    "flu100": Case("large/flu100.fasta.gz", seconds=90),
    "flu100-positions": Case("large/flu100.fasta.gz", gtr_gamma, 90, by_codon_position=True),
    "zilla200": Case("large/zilla500.fasta.gz", num_taxa=200),
    "acer354": Case("large/acer354.fasta.gz", seconds=180),
    "dna1000": Case("large/dna1288.fasta.gz", seconds=300, num_taxa=1000),
}
