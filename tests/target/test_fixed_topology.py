from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from scipy import stats

import numpyro_phylo as phylo
from tests.mcmc import small_models
from tests.mcmc.enumeration import MAX_Z, mean_and_error

TREE = phylo.parse_newick("((e:1,a:1):1,((c:1,d:1):1,b:1):1);")
MODEL = handlers.reparam(partial(small_models.with_data, 5), {"tree": phylo.FixedTopology(TREE)})


@pytest.fixture(scope="module")
def posterior_lengths():
    """Their means, by weighing draws from the prior."""
    prior = Predictive(MODEL, num_samples=50_000)(random.key(0))["tree"]
    sites = phylo.PhyloCTMC(prior, phylo.HKY(3.0, small_models.FREQS), 8, phylo.GammaRates(0.8, 4))
    return jax.nn.softmax(sites.log_prob(small_models.data(5)).sum(axis=1)) @ prior.branch_lengths


def test_stock_nuts(posterior_lengths):
    mcmc = MCMC(NUTS(MODEL), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(random.key(1))
    trees = mcmc.get_samples()["tree"]
    assert trees.taxa == tuple("abcde")
    assert trees.has_clade(["a", "e"]).all()
    assert trees.has_clade(["c", "d"]).all()
    for lengths, expected in zip(trees.branch_lengths.T, posterior_lengths, strict=True):
        mean, error = mean_and_error(lengths)
        assert abs(mean - expected) < MAX_Z * error


def test_stock_autoguide(posterior_lengths):
    guide = AutoNormal(MODEL)
    svi = SVI(MODEL, guide, numpyro.optim.Adam(0.01), Trace_ELBO(8))
    params = svi.run(random.key(0), 1000, progress_bar=False).params
    trees = guide.sample_posterior(random.key(1), params, sample_shape=(2000,))["tree"]
    np.testing.assert_allclose(trees.branch_lengths.mean(axis=0), posterior_lengths, rtol=0.2)


def test_polytomies_are_kept_and_the_density_is_normalised():
    star = phylo.FixedTopology(phylo.parse_newick("(a,b,c,d);"))
    model = handlers.reparam(
        partial(small_models.sample_tree, 4, dist.Uniform(0, 2)), {"tree": star}
    )
    lengths = np.array([0.1, 0.2, 0.3, 0.4])
    value, _ = log_density(model, (), {}, {"tree_branch_lengths": lengths})
    assert value == pytest.approx(stats.uniform(0, 2).logpdf(lengths).sum())


def test_other_taxa_are_refused():
    model = handlers.reparam(
        partial(small_models.sample_tree, 4), {"tree": phylo.FixedTopology(TREE)}
    )
    with pytest.raises(phylo.InputError, match="'e'"):
        handlers.seed(model, 0)()
