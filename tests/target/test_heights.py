"""Dated trees on a fixed topology."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

import numpyro_phylo as phylo
from numpyro_phylo.target.heights import HeightCoordinates
from tests.mcmc import small_models
from tests.mcmc.enumeration import MAX_Z, mean_and_error

TIPS = phylo.TipDates(list("abcd"), [2020, 2018.5, 2019.7, 2019.9], [2020, 2019.8, 2019.7, 2019.9])
PARENT = np.array([4, 4, 5, 6, 5, 6, -1])
STEPPED = [
    phylo.Coalescent(TIPS, phylo.Skygrid([0.5, 4.0, 1.0], [0.6, 1.5])),
    phylo.BirthDeathSkyline(TIPS, [3.0, 0.5, 2.0], 1.0, 0.4, 2.5, [0.6, 1.5]),
]


@pytest.mark.parametrize("prior", [phylo.Coalescent(TIPS, 1.0), *STEPPED])
def test_the_jacobian_and_the_continuity_of_the_density(prior):
    coordinates = HeightCoordinates(prior, PARENT)

    @jax.jit
    @jax.vmap
    def measure(x):
        heights, log_jacobian = coordinates.heights(x)
        slopes = jax.jacfwd(lambda x: coordinates.heights(x)[0][np.array([4, 5, 6, 1])])(x)
        density = prior.log_prob(phylo.TimeTree(PARENT, heights, TIPS.taxa, TIPS.present))
        return log_jacobian - jnp.linalg.slogdet(slopes)[1], density, density + log_jacobian

    path = np.linspace([-2, -1, -2, 1], [2, 2, 2, -1], 2000)
    errors, of_heights, of_coordinates = measure(path)
    np.testing.assert_allclose(errors, 0, atol=1e-9)
    assert abs(np.diff(of_coordinates, 2)).max() < 0.05
    assert (abs(np.diff(of_heights, 2)).max() > 1) == (prior in STEPPED)


def model():
    sizes = numpyro.sample("sizes", dist.LogNormal(0.0, 1.0).expand([3]))
    rate = numpyro.sample("rate", dist.LogNormal(-2.0, 0.5))
    tree = numpyro.sample("tree", phylo.Coalescent(TIPS, phylo.Skygrid(sizes, [0.6, 1.5])))
    small_models.observe(tree, clock_rate=rate)


def test_stock_nuts_matches_weighted_draws_from_the_prior_and_is_stored(tmp_path):
    def features(values):
        tree = values["tree"]
        heights = tree.root_height, tree.heights[..., 1], tree.mrca_height(["a", "b"])
        return jnp.log(jnp.stack([*heights, values["rate"], *values["sizes"].T], axis=-1))

    def draw(key):
        trace = handlers.trace(handlers.seed(model, key)).get_trace()
        values, sites = {name: site["value"] for name, site in trace.items()}, trace["alignment"]
        fits = values["tree"].has_clade(["a", "b"]) & values["tree"].has_clade(["a", "b", "c"])
        return features(values), fits * jnp.exp(sites["fn"].log_prob(sites["value"]).sum())

    drawn, weights = jax.lax.map(draw, random.split(random.key(0), 100_000), batch_size=1000)
    weights /= weights.sum()
    expected = weights @ drawn
    own_errors = np.sqrt(weights**2 @ (drawn - expected) ** 2)

    fixed = phylo.FixedTopology(phylo.parse_newick("(d,(c,(b,a)));"))
    kernel = NUTS(handlers.reparam(model, {"tree": fixed}))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=5000, progress_bar=False)
    mcmc.run(random.key(1))
    means, errors = np.transpose([mean_and_error(x) for x in features(mcmc.get_samples()).T])
    assert (abs(means - expected) < MAX_Z * np.hypot(errors, own_errors)).all()
    assert mcmc.last_state.adapt_state.step_size > 0.05  # With jumps it would be 0.001.

    phylo.to_arviz(mcmc, log_likelihood=False).to_netcdf(tmp_path / "dated.nc")
    stored = phylo.from_arviz(tmp_path / "dated.nc")
    np.testing.assert_array_equal(stored["tree"].dates, mcmc.get_samples()["tree"].dates)
    np.testing.assert_array_equal(stored["tree_root_date"], stored["tree"].root_date)


def test_polytomies_are_resolved_and_an_unrooted_tree_is_refused():
    def tree_on(newick):
        fixed = phylo.FixedTopology(phylo.parse_newick(newick))
        site = lambda: numpyro.sample("tree", phylo.Coalescent(TIPS, 1.0))  # noqa: E731
        values = {"tree_coordinates": np.zeros(4)}
        return handlers.substitute(handlers.reparam(site, {"tree": fixed}), values)()

    tree = tree_on("((a,b,c),d);")
    assert tree.has_clade(["a", "b", "c"])
    assert (tree.branch_lengths > 0).all()
    with pytest.raises(phylo.InputError, match="Root it"):
        tree_on("((a,b),c,d);")
