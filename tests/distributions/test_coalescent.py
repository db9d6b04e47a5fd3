import jax
import jax.numpy as jnp
import msprime
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import MCMC, NUTS

import numpyro_phylo as phylo
from tests.dated_trees import assert_same_distribution
from tests.mcmc.enumeration import MAX_Z, mean_and_error

# The values are those of BEAST and torchtree.
A, B, C, D = map(
    phylo.parse_newick,
    [
        "((a:1,b:1):1,c:2);",
        "(((a:2,b:2):4,c:6):6,d:12);",
        "(((a:2,b:2):1,c:2):1,d:3);",
        "((((A:1.5,B:0.5):2.5,C:2):2,D:3):10,E:4);",
    ],
)
SIZES, LOG_SIZES = np.array([3.0, 10, 4, 2, 3]), np.array([1.0, 3, 6, 8, 9])


@pytest.mark.parametrize(
    ("tree", "size", "expected"),
    [
        (A, 10000.0, -4 / 10000 - 2 * np.log(10000)),
        (B, 3.0, -13.295836866),
        (B, phylo.Skyline(SIZES[:3]), -11.487491742782),
        (C, phylo.Skyline(SIZES[:3]), -7.67082507611538),
        (B, phylo.Skygrid(SIZES, 10.0), -11.8751856),
        (B, phylo.PiecewiseLinear(np.linspace(0, 10, 5), SIZES), -11.081856777767),
        (D, phylo.Skygrid(np.exp(LOG_SIZES), [2.5, 5, 7.5, 10]), -19.594893640219844),
        (D, phylo.Skygrid(np.exp(LOG_SIZES), 18.0), -14.918634593243764),
        (D, phylo.ExponentialGrowth(10.0, 0.1), -9.034567020648257),
        (D, phylo.ExponentialGrowth(10.0, -0.05), -11.3272248803709),
        (D, lambda t: 10 * jnp.exp(-0.1 * t), -9.034567020648257),
        (D, phylo.Skyline([3.0, 8.0], [2, 2]), -8.60610766069589),
    ],
)
def test_reference_values(tree, size, expected):
    found = jax.jit(lambda: phylo.Coalescent(tree, size).log_prob(tree))()
    assert found == pytest.approx(expected, abs=1e-7)


TIPS = phylo.TipDates(list("abcde"), [2020, 2019.6, 2020, 2018, 2019.9])


@pytest.mark.parametrize(
    ("curve", "changes"),
    [
        (phylo.ExponentialGrowth(2.0, 0.5), [(0, 2.0, 0.5)]),
        (phylo.Skygrid([3.0, 0.3, 2.0], [0.5, 1.0]), [(0, 3.0, 0), (0.5, 0.3, 0), (1.0, 2.0, 0)]),
    ],
)
def test_draws_match_msprime(curve, changes):
    demography = msprime.Demography.isolated_model([1.0])
    for time, size, growth in changes:
        demography.add_population_parameters_change(time, initial_size=size, growth_rate=growth)
    samples = [msprime.SampleSet(1, time=TIPS.present - date) for date in TIPS.latest]
    options = {"ploidy": 1, "num_replicates": 3000, "random_seed": 1}
    simulated = [
        (each.first().parent_array[:-1].copy(), each.nodes_time.copy())
        for each in msprime.sim_ancestry(samples, demography=demography, **options)
    ]
    theirs = phylo.TimeTree(*map(np.array, zip(*simulated, strict=True)), TIPS.taxa)
    draw = jax.jit(lambda key: phylo.Coalescent(TIPS, curve).sample(key, (3000,)))
    assert_same_distribution(draw(random.key(0)), theirs)


def test_densities_are_normalised_and_match_their_draws():
    """The mean of p / q over draws from q is one only if both are."""
    vague = phylo.TipDates(TIPS.taxa, TIPS.earliest - [0, 0.5, 0, 0.2, 0], TIPS.latest)

    @jax.jit
    def ratios(key):
        drawn = phylo.Coalescent(vague, phylo.Skyline([0.8, 2.0]))
        trees = drawn.sample(key, (20_000,))
        other = phylo.Coalescent(vague, phylo.LogisticGrowth(1.0, 1.0, 4.0))
        return jnp.exp(other.log_prob(trees) - drawn.log_prob(trees))

    mean, error = mean_and_error(ratios(random.key(0)))
    assert abs(mean - 1) < MAX_Z * error < 0.05


def test_an_uncertain_date_is_uniform_and_an_inverted_tree_is_impossible():
    exact, vague = (phylo.Coalescent({"a": 0, "b": date}, 2.0) for date in (-1, (-4, 0)))
    tree = phylo.TimeTree(np.array([2, 2, -1]), np.array([0.0, 1, 3]), ["a", "b"])
    assert exact.log_prob(tree) == pytest.approx(-1 - np.log(2))
    assert vague.log_prob(tree) == pytest.approx(-1 - np.log(2) - np.log(4))
    tree.heights[2] = 0.5
    assert exact.log_prob(tree) == -np.inf


@pytest.mark.filterwarnings("ignore:Out-of-support")
def test_stock_nuts_fits_an_observed_tree_with_a_polytomy():
    tree = phylo.dated(phylo.parse_newick("((a:1,b:1,c:0.5):2,d:3);"))

    def model():
        size = numpyro.sample("size", dist.InverseGamma(3.0, 2.0))
        numpyro.sample("tree", phylo.Coalescent(tree, size), obs=tree)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=5000, progress_bar=False)
    mcmc.run(random.key(0))
    mean, error = mean_and_error(1 / mcmc.get_samples()["size"])
    assert abs(mean - (3 + 3) / (2 + 3 * 0.5 + 6 * 0.5 + 2)) < MAX_Z * error
    assert phylo.to_arviz(mcmc).log_likelihood["tree"].shape == (1, 5000)


def test_lineages_may_never_meet_in_a_population_that_was_larger():
    prior = phylo.Coalescent(["a", "b"], lambda t: 10 * jnp.exp(0.05 * t))
    heights = jax.jit(lambda key: prior.sample(key, (4000,)))(random.key(0)).root_height
    assert np.isinf(heights).mean() == pytest.approx(np.exp(-2), abs=0.02)


def test_a_tree_as_the_tips_keeps_its_own_present():
    vague = phylo.TipDates(list("abc"), [2020] * 3, [2021] * 3)
    tree, curve = phylo.dated(A, vague), phylo.ExponentialGrowth(1.0, 1.0)
    assert tree.heights[0] == 0.5
    assert phylo.Coalescent(tree, curve).log_prob(tree) == phylo.Coalescent(vague, curve).log_prob(
        A
    )
