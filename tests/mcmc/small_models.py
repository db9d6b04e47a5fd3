"""Models small enough to enumerate, shared by the tests and the longer validation."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

import numpyro_phylo as phylo

FREQS = np.array([0.4, 0.1, 0.2, 0.3])
SEQUENCES = {
    "a": "ACGTAAGT",
    "b": "ACGTAGGT",
    "c": "ACGCARG-",
    "d": "ACGCAAGT",
    "e": "ATGCAGGT",
    "f": "ATGTAAGA",
}


def data(num_taxa):
    return phylo.Alignment.from_sequences(dict(list(SEQUENCES.items())[:num_taxa]))


def sample_tree(num_taxa, branch_length=None, name="tree"):
    # Under an exponential prior, a regraft's prior ratio would be constant, and so untested.
    branch_length = branch_length or dist.Gamma(2.0, 15.0)
    return numpyro.sample(name, phylo.UniformTree(data(num_taxa).taxa, branch_length))


def observe(tree, substitution=None, alignment=None, name="alignment", **options):
    alignment = alignment or data(len(tree.taxa))
    substitution = substitution or phylo.HKY(3.0, FREQS)
    sites = phylo.PhyloCTMC(tree, substitution, alignment.num_sites, **options)
    numpyro.sample(name, sites, obs=alignment)


def no_data(num_taxa):
    sample_tree(num_taxa, phylo.GammaDirichlet(6.0, 5.0, concentration=3.0, inner_ratio=0.4))


def with_data(num_taxa):
    observe(sample_tree(num_taxa), site_rates=phylo.GammaRates(0.8, 4))


def clade_factor(num_taxa):
    tree = sample_tree(num_taxa)
    numpyro.factor("belief", 2.5 * tree.has_clade(["a", "d"]) - 4 * tree.branch_lengths[-1])
    observe(tree)


def parameter_depends_on_tree(num_taxa):
    """Both the value and the support of the substitution parameter do."""
    tree = sample_tree(num_taxa)
    kappa = numpyro.sample("kappa", dist.Uniform(0.0, 10 * tree.total_length))
    factor = jnp.where(tree.has_clade(["a", "b"]), 0.1, 3.0)
    observe(tree, phylo.HKY(kappa * factor, FREQS), clock_rate=factor)


def latent_scale(num_taxa):
    """The lengths lie along a ridge with it, so their unit is tilted."""
    scale = numpyro.sample("scale", dist.LogNormal(-2.7, 0.8))
    observe(sample_tree(num_taxa, dist.Gamma(2.0, 1 / scale)))


def bounded_lengths(num_taxa):
    longest = numpyro.sample("longest_allowed", dist.Uniform(0.1, 0.5))
    observe(sample_tree(num_taxa, dist.Uniform(0.02, longest)))


def scaled_and_masked_partitions(num_taxa):
    tree = sample_tree(num_taxa)
    with numpyro.plate("genes", 2, dim=-2):
        rate = numpyro.sample("rate", dist.LogNormal(0.0, 0.4))
        genes = np.asarray(data(num_taxa)).reshape(2, 4, num_taxa)
        with numpyro.plate("sites", 4), handlers.mask(mask=np.arange(4) != 2):
            numpyro.sample(
                "genes_seen", phylo.PhyloCTMC(tree, phylo.JC69(), 4, None, rate), obs=genes
            )
    traits = phylo.Alignment(tree.taxa, [[0, 0, 1, 0, 1, 1][:num_taxa]], phylo.Alphabet("01"))
    with handlers.scale(scale=0.6):
        observe(tree, phylo.Mk(2), traits, name="traits")


def variable_sites_only(num_taxa):
    alignment = data(num_taxa)
    variable = alignment.select_sites(alignment.is_variable())
    observe(sample_tree(num_taxa), alignment=variable, variable_only=True)


def discrete_site(num_taxa):
    speed = numpyro.sample("speed", dist.DiscreteUniform(1, 3))
    tree = sample_tree(num_taxa)
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 0.5))
    observe(tree, phylo.HKY(kappa, FREQS), clock_rate=0.4 * speed)


def two_trees(num_taxa):
    other = sample_tree(4, name="other")
    tree = sample_tree(num_taxa)
    numpyro.factor("agreement", 1.5 * (tree.has_clade(["a", "c"]) == other.has_clade(["a", "c"])))
    observe(tree)
    observe(other, alignment=data(4).select_sites(slice(3, 6)), name="other_alignment")


def switched_bound(num_taxa):
    """The support of a continuous site depends on a discrete one."""
    switch = numpyro.sample("switch", dist.Bernoulli(0.5))
    rate = numpyro.sample("rate", dist.Uniform(0.0, 1.0 + switch))
    observe(sample_tree(num_taxa), clock_rate=rate)


def no_data_from_zero(num_taxa):
    """Paths need a prior with density at length zero, which this and the next have."""
    sample_tree(num_taxa, phylo.GammaDirichlet(6.0, 5.0))


def data_from_zero(num_taxa):
    tree = sample_tree(num_taxa, dist.Exponential(8.0))
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 0.5))
    numpyro.factor("belief", 1.5 * tree.has_clade(["a", "d"]))
    observe(tree, phylo.HKY(kappa, FREQS), site_rates=phylo.GammaRates(0.8, 4))
