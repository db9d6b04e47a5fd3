"""The embedding guide: its parts against independent values, and whole fits."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpy.testing import assert_allclose
from numpyro.infer import SVI, Trace_ELBO
from scipy.spatial.distance import pdist, squareform

import numpyro_phylo as phylo
from numpyro_phylo.vi.embedding.clouds import Cloud
from numpyro_phylo.vi.embedding.embedding import Embedding, Settings
from numpyro_phylo.vi.embedding.geometries import Euclidean, Hyperbolic
from numpyro_phylo.vi.tree_guide import until_allowed
from tests import reference
from tests.mcmc import dated_models, small_models
from tests.mcmc.enumeration import assert_agrees, enumerated_means


def fit(model, num_steps, **options):
    guide = phylo.EmbeddingGuide(model, **options)
    svi = SVI(model, guide, numpyro.optim.Adam(0.05), guide.loss)
    return guide, svi.run(random.key(0), num_steps, progress_bar=False)


@pytest.mark.parametrize("covariance", ["diagonal", "constant", "low_rank", "distance"])
def test_the_entropy_follows_the_covariance_and_the_flows(covariance):
    rng, flows = np.random.default_rng(0), () if covariance == "low_rank" else ("radial", "planar")
    centres = rng.normal(size=(5, 2))
    cloud = Cloud(centres, squareform(pdist(centres)), covariance, 2, flows)
    noise = random.normal(random.key(0), cloud.noise_shape)

    @jax.jit
    def excess(params):
        slopes = jax.jacfwd(lambda x: cloud.points(params, x)[0])(noise).reshape(10, -1)
        return cloud.points(params, noise)[1] - jnp.linalg.slogdet(slopes @ slopes.T)[1] / 2

    moved = jax.tree.map(lambda x: x + rng.normal(size=x.shape), cloud.params)
    assert_allclose(excess(moved), excess(cloud.params), atol=1e-8)


@pytest.mark.parametrize("geometry", [Euclidean(), Hyperbolic(2.0)])
def test_points_are_recovered_from_their_distances(geometry):
    points = np.random.default_rng(0).normal(size=(160, 2))
    distances = geometry.distances(np.vstack([points, -points]))  # Strain needs them centred.
    assert_allclose(geometry.distances(geometry.place(distances, 2)), distances, atol=1e-3)
    assert_allclose(Hyperbolic(2.0).distances(np.array([[0.0], [2 * np.sinh(1.5)]]))[0, 1], 3.0)


@pytest.mark.parametrize("is_dated", [False, True])
def test_the_first_mean_decodes_to_the_first_tree(is_dated):
    tips = phylo.TipDates(reference.names(12), np.arange(12) / 10)
    prior = phylo.Coalescent(tips, 1.0) if is_dated else phylo.UniformTree(tips.taxa)
    start = prior.sample(random.key(0))
    embedding = Embedding(start, 1e7, Settings(2, "hyperbolic", 1.0, "constant", 1, ("planar",)))
    parent, times, *_ = jax.jit(embedding.decode)(embedding.params, np.zeros((12, 2)))
    assert phylo.branch_score(type(start)(parent, times, tips.taxa), start) < 1e-6


def test_a_fit_mends_a_poor_start_and_learns_the_other_sites():
    truth = phylo.UniformTree(reference.names(14), dist.Gamma(4.0, 60.0)).sample(random.key(1))
    sites = phylo.PhyloCTMC(truth, phylo.HKY(6.0, reference.FREQS), 2000)
    alignment = phylo.Alignment(truth.taxa, sites.sample(random.key(2)))

    def model():
        tree = numpyro.sample("tree", phylo.UniformTree(truth.taxa))
        kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
        freqs = jnp.where(numpyro.sample("is_uneven", dist.Bernoulli(0.1)), reference.FREQS, 0.25)
        small_models.observe(tree, phylo.HKY(kappa, freqs), alignment)

    def distances(data):
        return 1000 * phylo.pairwise_distances(data.select_sites(slice(60)))

    start = phylo.neighbor_joining(distances(alignment), truth.taxa)
    assert phylo.robinson_foulds(start, truth) > 0
    guide, result = fit(model, 1500, distances=distances)
    draws = guide.sample_posterior(random.key(1), result.params, sample_shape=(50,), refine=False)
    assert not phylo.robinson_foulds(draws["tree"], truth).any()
    assert phylo.branch_score(draws["tree"], truth).mean() < 0.06
    assert abs(draws["kappa"].mean() - 6) < 0.6 and draws["is_uneven"].mean() > 0.9
    with pytest.raises(TypeError, match="no density over trees"):
        SVI(model, guide, numpyro.optim.Adam(0.05), Trace_ELBO()).run(random.key(0), 1)
    with pytest.raises(TypeError, match="no density over trees"):
        phylo.reweight(random.key(0), guide, result.params)


def quartet():
    rows = {"a": "ACGTAGAA", "b": "ACGTAGCA", "c": "ACGTCTAA", "d": "ACGTCTCG"}
    tree = numpyro.sample("tree", phylo.UniformTree(list(rows)))
    small_models.observe(tree, phylo.JC69(), phylo.Alignment.from_sequences(rows))
    return tree


def test_the_bound_is_just_below_the_evidence():
    """The quartet's evidence has a closed form."""
    losses = fit(quartet, 1500, objective="bound", num_particles=8)[1].losses
    assert -32.554889 - 1 < -losses[500:].mean() < -32.554889


def test_the_taylor_objective_is_near_the_sampled_one():
    rises = []
    for objective in "sampled", "taylor":
        guide = phylo.EmbeddingGuide(quartet, objective=objective, num_particles=2000)
        svi = SVI(quartet, guide, numpyro.optim.Adam(0.05), guide.loss)
        params = svi.get_params(svi.init(random.key(0)))
        loss = jax.jit(lambda x, guide=guide: guide.loss.loss(random.key(1), x, quartet, guide))
        narrow = {name: x | {"log_scale": x["log_scale"] - 5} for name, x in params.items()}
        entropy = 5 * 20 * guide.family.trees["tree"].entropy_weight
        rises.append(loss(params) - loss(narrow) + entropy)
    assert rises[0] > 0.01
    assert_allclose(*rises, rtol=0.3)


@pytest.mark.slow
def test_refined_draws_are_exact():
    model = lambda: small_models.with_data(5)  # noqa: E731
    guide, result = fit(model, 50)
    draws = guide.sample_posterior(random.key(1), result.params, sample_shape=(6000,))
    assert_agrees({"tree": draws["tree"]}, enumerated_means(model, tuple("abcde"), 4000))


def test_dated_trees_keep_to_their_calibrations():
    guide, result = fit(dated_models.calibrated, 300)
    draws = guide.sample_posterior(random.key(1), result.params, sample_shape=(40,), refine=False)
    trees = draws["tree"]
    assert trees.has_clade(["a", "b", "d"]).all() and (trees.branch_lengths > 0).all()
    assert (abs(trees.mrca_height(["a", "c"]) - 2.1) < 0.9).all() and trees.root_height.std() > 0.01


def test_a_start_that_the_model_forbids_is_refused():
    def model():
        tree = quartet()
        numpyro.factor("apart", jnp.where(tree.total_length > 0, -jnp.inf, 0.0))

    with pytest.raises(RuntimeError, match="'apart'"):
        fit(model, 1)


def test_draws_that_are_never_allowed_are_refused():
    with pytest.raises(Exception, match="ruled out 1,000"):
        jax.block_until_ready(until_allowed(lambda _: ({"x": jnp.ones(2)}, jnp.arange(2) > 0)))


@pytest.mark.parametrize(
    "options", [{"geometry": "flat"}, {"flows": ["x"]}, {"rank": 0}, {"curvature": 0}]
)
def test_refusals(options):
    with pytest.raises(ValueError, match="must be"):
        phylo.EmbeddingGuide(quartet, **options)
