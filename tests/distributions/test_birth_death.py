"""Reference values are those of BEAST and bdsky, whose constants differ from a labelled tree's."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random

import numpyro_phylo as phylo
from tests.dated_trees import assert_same_distribution, outbreak
from tests.mcmc.enumeration import MAX_Z, mean_and_error

PRIMATES, THREE, FOUR, T4, U4, U3 = map(
    phylo.parse_newick,
    [
        "((((human:0.024003,(chimp:0.010772,bonobo:0.010772):0.013231):0.012035,gorilla:0.036038)"
        ":0.033087,orangutan:0.069125):0.030457,siamang:0.099582);",
        "((1:1,2:1):1,3:2);",
        "((1:1,2:1):1,(3:1,4:1):1);",
        "((3:1.5,4:0.5):1,(1:2,2:1):3);",
        "((3:4,4:4):1,(1:2,2:2):3);",
        "((1:4.5,2:4.5):1,3:5.5);",
    ],
)


def test_constant_rate_reference_values():
    assert phylo.BirthDeath(PRIMATES, 2.0, 1.0).log_prob(PRIMATES) == pytest.approx(1.26613411)
    oriented = phylo.BirthDeath(THREE.taxa, 1.0, 0.5).log_prob(THREE) + np.log(6 / 4)
    assert oriented == pytest.approx(-3.534621219768513)
    times_only = phylo.Yule(FOUR.taxa, 1.0).log_prob(FOUR) + np.log(18)  # So many ranked trees.
    assert times_only == pytest.approx(-2.8219461696520542)


def oriented_density(tree, origin, birth, death, sampling, changes, rho, conditioning):
    """Rates and changes run forwards from the origin here."""
    birth, death, sampling = (np.array(x, float, ndmin=1)[::-1] for x in (birth, death, sampling))
    rate, heights = death + sampling, origin - np.array(changes)[::-1]
    arguments = birth / rate, rate, sampling / rate, origin, heights
    prior = phylo.BirthDeathSkyline(tree, *arguments, rho=rho, conditioning=conditioning)
    num_taxa = len(tree.taxa)
    constant = math.lgamma(num_taxa + 1) - (num_taxa - 1) * math.log(2)
    return jax.jit(lambda: prior.log_prob(tree))() + constant


@pytest.mark.parametrize(
    "case",
    [
        (T4, 6, 2, 1, 0.5, [], 0, "none", -19.0198),
        (T4, 6, 2, 1, 0.5, [], 0, "sampled", -18.574104165089775),
        (T4, 6, 2, 1, 0.5, [], 0.01, "sampled", -22.54937791357737),
        (T4, 6, 2, 1, 0.5, [], 0.1, "sampled", -20.74594782518312),
        (T4, 6, [3, 2], [2.5, 1], [2, 0.5], [3], 0, "none", -33.7573),
        (T4, 6, [3, 2, 4], [2.5, 1, 0.5], [2, 0.5, 1], [3, 4.5], 0, "none", -37.8056),
        (U4, 6, 2, 1.5, 0, [], 0.01, "sampled", -8.130835517289412),
        (U3, 10, 2.25, 1.5, 0, [], 0.01, "none", -8.520565),
        (U3, 10, 2.25, 1.5, 0, [], 0.01, "sampled", -7.404227),
        (T4, 10, 2.25, 1.05, 0.45, [], 0, "none", -28.184801675945913),
    ],
)
def test_skyline_reference_values(case):
    digits = min(len(str(case[-1]).split(".")[1]), 9)
    assert oriented_density(*case[:-1]) == pytest.approx(case[-1], abs=10**-digits)


def test_skyline_reference_values_on_26_tips(shared_data):
    tree = phylo.read_tree(shared_data / "timetree/reference/bd26.nwk")
    constant = oriented_density(tree, 2, 2, 0.5, 0.5, [], 1, "sampled")
    rates = [3, 2, 4], [2.5, 1, 0.5], [2, 0.5, 1]
    changing = oriented_density(tree, 2, *rates, [1, 1.5], 0.01, "none")
    assert (constant, changing) == pytest.approx((-21.42666177086957, -87.59718586549747))


@pytest.mark.parametrize("rates", [(2.0, 1.0, 0.4), (1.0, 1.0, 1.0), (0.8, 1.2, 1.0)])
def test_constant_rates_are_the_skyline_with_its_origin_summed_out(rates):
    birth, death, rho = rates
    trees = phylo.stack_trees(phylo.dated(tree) for tree in (U4, FOUR))

    def given_origin(origin):
        arguments = birth / death, death, 0.0, origin
        prior = phylo.BirthDeathSkyline(U4, *arguments, rho=rho, conditioning="none")
        return jnp.exp(prior.log_prob(trees))

    origins = np.cumsum(widths := np.where(np.arange(40_000) < 20_000, 0.001, 0.1)) - widths / 2
    sums = widths @ jax.jit(jax.vmap(given_origin))(origins)
    expected = np.exp(phylo.BirthDeath(U4, *rates).log_prob(trees))
    assert sums[0] / sums[1] == pytest.approx(expected[0] / expected[1], rel=0.01)


def skyline(tips, **options):
    return phylo.BirthDeathSkyline(tips, [0.8, 2.0], 1.5, [0.6, 0.3], 2.0, [0.7], **options)


def test_draws_match_densities_that_are_normalised():
    """The mean of p / q over draws from q is one only if both are."""
    serial = {"a": 0, "b": -0.3, "c": (-1.0, -0.5), "d": 0, "e": -1.2}

    @jax.jit
    def ratios(key):
        pairs = [
            (phylo.BirthDeath(FOUR, 1.0, 0.5, 0.7), phylo.Coalescent(FOUR, 0.8)),
            (phylo.Coalescent(FOUR, 3.0), phylo.Yule(FOUR, 0.8)),
            (phylo.Coalescent(serial, 1.0), skyline(serial, rho=0.2, conditioning="dates")),
        ]
        draws = [drawn.sample(key, (20_000,)) for drawn, _ in pairs]
        found = [p.log_prob(x) - q.log_prob(x) for (q, p), x in zip(pairs, draws, strict=True)]
        # The skyline's own draws, against those of the coalescent weighted to it.
        own = pairs[-1][1].sample(key, (20_000,))
        gaps = jnp.exp(found[-1]) * draws[-1].total_length - own.total_length
        return jnp.exp(jnp.stack(found)) - 1, gaps

    for series in np.vstack(ratios(random.key(0))):
        mean, error = mean_and_error(series)
        assert abs(mean) < MAX_Z * error < 0.5


def test_the_joint_density_gives_the_chance_of_two_samples_in_simulated_outbreaks():
    rates, rng = phylo.birth_death_rates([0.8, 2.0], 1.5, [0.6, 0.3]), np.random.default_rng(0)
    rates_at = lambda height: [rate[int(height > 0.7)] for rate in rates]  # noqa: E731
    counts = np.array([len(outbreak(rng, rates_at, 2.0, 0.0, 4.5)) for _ in range(10_000)])
    heights = rng.uniform(0, 2, (200_000, 3))
    trees = phylo.TimeTree(np.tile([2, 2, -1], (len(heights), 1)), heights, ["a", "b"])
    chance = 8 * np.exp(jax.jit(skyline({"a": (-2, 0), "b": (-2, 0)}).log_prob)(trees)).mean()
    mean, error = mean_and_error(counts[counts > 0] == 2)
    assert abs(mean - chance) < MAX_Z * error < 0.03


def test_one_epoch_cut_in_three_draws_the_same_trees():
    tips = {"a": 0, "b": -0.3, "c": -0.9, "d": -1.0}
    whole, cut = (phylo.BirthDeathSkyline(tips, 2.0, 1.5, 0.3, 3.0, x) for x in ([], [0.5, 2.0]))
    draws = jax.jit(lambda: [x.sample(random.key(i), (3000,)) for i, x in enumerate([whole, cut])])
    assert_same_distribution(*draws())


@pytest.mark.parametrize("conditioning", ["sampled", "dates"])
def test_gradients_where_formulas_are_delicate(conditioning):
    """A critical epoch with no sampling, and rates so fast that q underflows."""

    @jax.jit
    def density(x):
        arguments = x[:3], x[3], jnp.array([0.2, 0.5, 0.0]), x[4], jnp.array([1.7, x[5]])
        return phylo.BirthDeathSkyline(T4, *arguments, conditioning=conditioning).log_prob(T4)

    slopes = jax.jit(jax.grad(density))
    for x in np.array([[1.2, 0.7, 1.0, 1.0, 6.0, 4.7], [1.2, 2.0, 1.1, 300.0, 6.0, 4.7]]):
        differences = [(density(x + h) - density(x - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
        np.testing.assert_allclose(slopes(x), differences, rtol=1e-4, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: phylo.Yule(T4, 1.0), "BirthDeathSkyline"),
        (lambda: phylo.BirthDeath(FOUR, 1.0, 0.5, 1.5), "at most one"),
        (lambda: phylo.Yule(T4.taxa, 1.0).log_prob(phylo.dated(T4)), "does not fit"),
        (lambda: phylo.BirthDeathSkyline(T4, [2, 1], 1.0, 0.5, 9.0), "need 1 change_times"),
        (lambda: phylo.BirthDeathSkyline(T4, [2, 1], [1, 2, 3], 0.5, 9.0, 1.0), "each epoch"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
