import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro import handlers
from scipy import stats

import numpyro_phylo as phylo
from numpyro_phylo.target.model import Model
from numpyro_phylo.target.surrogate import _poisson, find_partitions
from tests.mcmc import small_models
from tests.mcmc.small_models import observe, sample_tree


def repeated_and_stretched():
    tree = sample_tree(5)
    with numpyro.plate("copies", 3, dim=-2):
        observe(phylo.Tree(tree.parent, 2 * tree.branch_lengths, tree.taxa))


def mixture_of_twins():
    sites = phylo.PhyloCTMC(sample_tree(5), phylo.JC69(), 8)
    mixture = dist.MixtureGeneral(dist.Categorical(np.array([0.3, 0.7])), [sites, sites])
    numpyro.sample("x", mixture, obs=small_models.data(5))


def masked_as_one_event():
    sites = phylo.PhyloCTMC(sample_tree(5), phylo.JC69(), 8, constant_counts=[1, 2, 3, 4])
    with handlers.scale(scale=0.3):
        numpyro.sample("x", sites.mask(np.arange(8) > 2).to_event(), obs=small_models.data(5))


@pytest.mark.parametrize(
    "model",
    [
        lambda: small_models.scaled_and_masked_partitions(5),
        repeated_and_stretched,
        masked_as_one_event,
        mixture_of_twins,
    ],
)
def test_partitions_add_up_to_the_models_likelihood(model):
    """TreeNUTS would stay exact if they did not, but would mix slowly."""
    trace = Model(model, (), {}).trace_with(random.key(0), lambda site: None)
    observed = [site for site in trace.values() if site.get("is_observed")]
    expected = sum((s["scale"] or 1) * s["fn"].log_prob(s["value"]).sum() for s in observed)
    total = 0.0
    for evolution, patterns, weights, *_ in find_partitions(trace, "tree"):
        each_once = patterns._replace(pattern_of_site=np.arange(len(weights), dtype=np.int32))
        total += float(weights @ evolution.log_likelihoods(each_once))
    assert total == pytest.approx(float(expected), rel=1e-10)


@pytest.mark.parametrize("mean", [0.0, 0.3, 40.0, 3e9])
def test_poisson_counts(mean):
    counts = np.asarray(_poisson(random.key(0), np.full(20_000, mean)))
    # Spread each count evenly over its step of the distribution function.
    uniform = np.random.default_rng(0).random(len(counts))
    ranks = stats.poisson.cdf(counts - 1, mean) + uniform * stats.poisson.pmf(counts, mean)
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3
