"""What warm-up does for the sites other than trees."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from tests import reference
from tests.mcmc import small_models

SCALES = np.geomspace(1e-3, 10, 150)
COVARIANCE = np.array([[1.0, 0.0995], [0.0995, 0.01]])


@pytest.fixture(scope="module")
def run():
    """The data fix only the product of the rate and the tree's length. One site starts far away."""
    truth = reference.random_tree(np.random.default_rng(0), 8)
    codes = phylo.PhyloCTMC(truth, phylo.JC69(), 3000).sample(random.key(0))

    def model():
        tree = numpyro.sample("tree", phylo.UniformTree(truth.taxa, phylo.GammaDirichlet(4.0, 2.0)))
        rate = numpyro.sample("rate", dist.LogNormal(0.0, 0.3))
        numpyro.sample("pair", dist.MultivariateNormal(np.array([2014.0, 0.0]), COVARIANCE))
        numpyro.sample("many", dist.Normal(0.0, SCALES))
        numpyro.sample(
            "alignment", phylo.PhyloCTMC(tree, phylo.JC69(), 3000, None, rate), obs=codes
        )

    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=300, num_samples=500, progress_bar=False)
    mcmc.run(random.key(1))
    return mcmc


def test_small_sites_get_their_covariance_and_large_ones_their_variances(run):
    masses = run.last_state.adapt_state.inverse_mass_matrix
    np.testing.assert_allclose(masses[("many",)], SCALES**2, rtol=0.01)
    ratios = np.linalg.eigvals(np.linalg.solve(COVARIANCE, masses["pair", "rate"][:2, :2]))
    np.testing.assert_allclose(ratios, 1, rtol=0.2)


def test_nuts_scales_the_tree_along_a_ridge(run):
    assert run.last_state.context.units["tree"].tilts["rate"] == pytest.approx(-1, abs=0.03)
    assert run.last_state.adapt_state.step_size > 0.25
    assert effective_sample_size(run.get_samples(group_by_chain=True)["tree_length"]) > 200


def test_stiff_walled_and_flat_sites():
    def model():
        tree = numpyro.sample("tree", phylo.UniformTree(list("abcd")))
        kappa = numpyro.sample("kappa", dist.LogNormal())
        numpyro.sample("year", dist.Normal(2014.0, 0.01))
        walled = numpyro.sample("walled", dist.Normal(0.0, 1000.0))
        numpyro.factor("walls", jnp.where(abs(walled) < 2, 0.0, -jnp.inf))
        # Heated, this prior would be improper.
        free = numpyro.sample("free", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.factor("prior", dist.HalfCauchy().log_prob(free))
        small_models.observe(tree, phylo.K80(kappa))

    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=1000, num_samples=2000, progress_bar=False)
    mcmc.run(random.key(0))
    samples = mcmc.get_samples()
    spreads = samples["year"].std(), samples["walled"].std(), np.log(samples["free"]).std()
    np.testing.assert_allclose(spreads, [0.01, 4 / 12**0.5, np.pi / 2], rtol=0.2)


def test_annealing_leaves_a_low_peak_of_a_parameter():
    """Chains start at a kappa of 1, and must pass 0.6 to reach the true 8."""
    truth = reference.random_tree(np.random.default_rng(0), 4)
    codes = phylo.PhyloCTMC(truth, phylo.K80(8.0), 150).sample(random.key(0))

    def model():
        tree = numpyro.sample("tree", phylo.UniformTree(truth.taxa))
        x = numpyro.sample("x", dist.Normal(0.0, 2.0))
        kappa = 0.6 + 0.4 * jnp.exp(-((x + 1) ** 2)) + 8 * jnp.exp(-4 * (x - 2) ** 2)
        numpyro.sample("alignment", phylo.PhyloCTMC(tree, phylo.K80(kappa), 150), obs=codes)

    options = {"num_chains": 6, "chain_method": phylo.all_cores, "progress_bar": False}
    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=1000, num_samples=10, **options)
    mcmc.run(random.key(0), init_params={"x": jnp.full(6, -1.0)})
    assert (mcmc.get_samples()["x"] > 1).mean() >= 0.5  # Without annealing, none does.
