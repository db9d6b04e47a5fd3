import itertools

import jax
import numpy as np
import pytest
from jax import random
from numpy.testing import assert_allclose, assert_array_equal

import numpyro_phylo as phylo
from tests import reference
from tests.reference import FREQS, RATES, sum_over_ancestors, with_lengths

TREE, GTR = reference.quartet(), phylo.GTR(RATES, FREQS)
MIXTURE = phylo.InvariantSites(0.3, phylo.GammaRates(0.7, 3))
ALIGNMENT = reference.random_alignment(TREE.taxa, 21)
VARIABLE = ALIGNMENT.select_sites(ALIGNMENT.is_variable())
EVERY_SITE = np.array(list(itertools.product(range(4), repeat=4)))
CONSTANT = phylo.Alignment(TREE.taxa, np.tile(np.arange(4), (4, 1)).T)
CYCLE = np.roll(np.eye(4), 1, axis=1) + 0.1


def test_codes_mean_the_same_in_an_alignment_an_array_and_a_tracer():
    sites = phylo.PhyloCTMC(TREE, GTR, 21)
    expected, codes = sum_over_ancestors(TREE, ALIGNMENT, GTR), np.asarray(ALIGNMENT)
    assert (sites.batch_shape, sites.event_shape) == ((21,), (4,))
    through_jit = jax.jit(phylo.PhyloCTMC.log_prob)
    for value in ALIGNMENT, codes, codes.astype(int):
        assert_allclose(sites.log_prob(value), expected)
        assert_allclose(through_jit(sites, value), expected)


def test_a_traced_code_outside_the_alphabet_is_impossible():
    codes = np.array([[0, 1, 2, 3], [0, 1, 2, -1], [0, 15, 2, 3], [256, 1, 2, 3]])
    values = jax.jit(phylo.PhyloCTMC(TREE, GTR, 4).log_prob)(codes)
    assert np.isfinite(values[0]) and np.isneginf(values[1:]).all()


def test_a_clock_multiplies_the_lengths():
    for rate in 0.3, RATES[:5]:
        expected = sum_over_ancestors(
            with_lengths(TREE, rate * TREE.branch_lengths), ALIGNMENT, GTR
        )
        assert_allclose(phylo.PhyloCTMC(TREE, GTR, 21, None, rate).log_prob(ALIGNMENT), expected)


def test_conditioning_on_variable_sites():
    sites = phylo.PhyloCTMC(TREE, GTR, VARIABLE.num_sites, MIXTURE, variable_only=True)
    chance = 1 - np.exp(sum_over_ancestors(TREE, CONSTANT, GTR, MIXTURE)).sum()
    expected = sum_over_ancestors(TREE, VARIABLE, GTR, MIXTURE) - np.log(chance)
    assert_allclose(sites.log_prob(VARIABLE), expected, rtol=1e-10)


def test_a_traced_site_that_may_be_constant_is_impossible_given_variation():
    sites = phylo.PhyloCTMC(TREE, GTR, 21, variable_only=True)
    values = jax.jit(sites.log_prob)(np.asarray(ALIGNMENT))
    assert_array_equal(np.isneginf(values), ~ALIGNMENT.is_variable())


def test_conditioning_never_makes_a_tiny_tree_likely():
    def value(rate):
        sites = phylo.PhyloCTMC(TREE, GTR, 1, clock_rate=rate, variable_only=True)
        return float(sites.log_prob(np.array([[0, 0, 1, 1]]))[0])

    limit = value(1e-7)
    assert value(1e-10) == pytest.approx(limit, abs=1e-4)
    assert all(value(rate) < limit + 1e-3 for rate in (1e-13, 1e-16, 1e-18, 1e-100, 0.0))


def test_constant_counts_stand_for_the_sites_left_out():
    counts = np.array([7, 0, 12, 30])
    sites = phylo.PhyloCTMC(TREE, GTR, VARIABLE.num_sites, MIXTURE, constant_counts=counts)
    seen, constant = (sum_over_ancestors(TREE, x, GTR, MIXTURE) for x in (VARIABLE, CONSTANT))
    assert_allclose(sites.log_prob(VARIABLE).sum(), seen.sum() + counts @ constant)


@pytest.mark.parametrize("shape", [(3,), (3, 1)], ids=["plain", "as under a plate"])
def test_every_part_may_have_a_batch(shape):
    rng = np.random.default_rng(0)
    trees = phylo.stack_trees([reference.random_tree(rng, 4) for _ in range(3)])
    kappas, shapes, clocks = rng.uniform(1, 3, 3), rng.uniform(0.3, 2, 3), rng.random((3, 6))
    alignments = [reference.random_alignment(TREE.taxa, 21, seed=seed) for seed in range(3)]
    expected = [
        sum_over_ancestors(
            with_lengths(trees[i], trees[i].branch_lengths * clocks[i]),
            alignments[i],
            phylo.HKY(kappas[i], FREQS),
            phylo.InvariantSites(0.2, phylo.GammaRates(shapes[i])),
        )
        for i in range(3)
    ]
    sites = phylo.PhyloCTMC(
        jax.tree.map(lambda array: array.reshape(*shape, -1), trees),
        phylo.HKY(kappas.reshape(shape), FREQS),
        21,
        phylo.InvariantSites(0.2, phylo.GammaRates(shapes.reshape(shape))),
        clock_rate=clocks.reshape(*shape, -1),
    )
    assert sites.batch_shape == (3, 21)
    assert_allclose(sites.log_prob(np.stack(alignments)), expected)
    parts = sites.parts(np.stack(alignments))
    assert_allclose([evolution.log_likelihoods(data) for evolution, data in parts], expected)


def test_batches_broadcast():
    kappas, clocks = np.array([1.0, 2.0, 5.0]), np.array([0.5, 2.0])
    sites = phylo.PhyloCTMC(TREE, phylo.K80(kappas[:, None]), 21, None, clocks[:, None, None])
    trees = [with_lengths(TREE, TREE.branch_lengths * clock) for clock in clocks]
    expected = [[sum_over_ancestors(t, ALIGNMENT, phylo.K80(k)) for k in kappas] for t in trees]
    assert_allclose(sites.log_prob(ALIGNMENT), expected)


def assert_drawn_from(codes, sites):
    """Compare the count of every possible site with the likelihood."""
    counts = np.bincount(np.asarray(codes, int).reshape(-1, 4) @ [64, 16, 4, 1], minlength=256)
    possible = np.ptp(EVERY_SITE, axis=1) >= sites.variable_only
    assert not counts[~possible].any()
    reference.assert_frequencies(counts[possible], np.exp(sites.log_prob(EVERY_SITE[possible])))


@pytest.mark.parametrize(
    "sites",
    [
        lambda: phylo.PhyloCTMC(TREE, GTR, 1, MIXTURE, clock_rate=RATES[:5]),
        lambda: phylo.PhyloCTMC(TREE, GTR, 1, MIXTURE, variable_only=True),
        lambda: phylo.PhyloCTMC(
            reference.tree_of([5, 5, 4, 6, 6, 4, -1], 4), phylo.RateMatrix(CYCLE, FREQS), 1
        ),
    ],
    ids=["mixture", "variable only", "not reversible"],
)
def test_simulation_follows_the_likelihood(sites):
    codes = sites().sample(random.key(0), (50_000,))
    assert codes.shape == (50_000, 1, 4)
    assert_drawn_from(codes, sites())


def test_each_member_of_a_batch_is_simulated_by_its_own_model():
    kappas = np.array([0.2, 8.0])
    codes = phylo.PhyloCTMC(TREE, phylo.K80(kappas), 5000).sample(random.key(0), (3,))
    assert codes.shape == (3, 2, 5000, 4)
    for member, kappa in enumerate(kappas):
        assert_drawn_from(codes[:, member], phylo.PhyloCTMC(TREE, phylo.K80(kappa), 1))


def test_simulation_on_two_taxa_and_with_many_states():
    tree = reference.tree_of([1, -1], 2)
    codes = np.asarray(phylo.PhyloCTMC(tree, phylo.Mk(300), 20_000).sample(random.key(0)))
    reference.assert_frequencies(np.bincount(codes[:, 0], minlength=300), np.full(300, 1 / 300))
    change = 299 / 300 * -np.expm1(-300 / 299 * tree.branch_lengths[0])
    reference.assert_frequencies(np.bincount(codes[:, 0] == codes[:, 1]), [change, 1 - change])


def test_simulation_gives_missing_data_where_no_site_can_vary():
    only_a_stem = phylo.parse_newick("((a:0,b:0):1);")
    sites = phylo.PhyloCTMC(only_a_stem, phylo.JC69(), 3, variable_only=True)
    assert (sites.sample(random.key(0)) == phylo.DNA.codes["?"]).all()


@pytest.mark.parametrize(
    "parts",
    [
        lambda x: (with_lengths(TREE, x * TREE.branch_lengths), GTR, 21),
        lambda x: (TREE, phylo.K80(x), 21),
        lambda x: (TREE, phylo.GTR(np.ones(6) + (x - 1) * np.eye(6)[0], FREQS), 21),
        lambda x: (TREE, GTR, 21, phylo.GammaRates(x)),
        lambda x: (TREE, GTR, 21, phylo.InvariantSites(1 - x)),
    ],
    ids=["length", "kappa", "rates", "shape", "proportion"],
)
def test_a_traced_parameter_out_of_range_gives_no_plausible_result(parts):
    sites = jax.jit(lambda x: phylo.PhyloCTMC(*parts(x)))(-0.01)
    inside = jax.jit(lambda x: phylo.PhyloCTMC(*parts(x)).log_prob(ALIGNMENT))(-0.01)
    assert np.isnan(inside).all()
    assert (jax.jit(phylo.PhyloCTMC.sample)(sites, random.key(0)) == phylo.DNA.codes["?"]).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"tree": "(a,b,c);"}, TypeError, "Expected a Tree"),
        ({"substitution": phylo.JC69}, TypeError, r"such as JC69\(\)"),
        ({"site_rates": 0.5}, TypeError, "such as GammaRates"),
        ({"num_sites": 0}, ValueError, "num_sites must be at least 1"),
        ({"tree": with_lengths(TREE, np.ones(4))}, phylo.InputError, r"5 branches.*\(4,\)"),
        ({"tree": phylo.parse_newick("(a:1,b,c:1);")}, phylo.InputError, "'b' has length nan"),
        ({"tree": with_lengths(TREE, np.r_[1, 1, 1, 1, -2.0])}, phylo.InputError, "node 4.*-2"),
        ({"clock_rate": -1.0}, ValueError, "clock_rate must be finite and not negative"),
        ({"clock_rate": np.ones(3)}, ValueError, r"shape \(3,\), but the tree has 5"),
        ({"constant_counts": [1, 2]}, ValueError, "one count for each of 4"),
        ({"constant_counts": [1] * 4, "variable_only": True}, ValueError, "not both"),
        ({"substitution": phylo.K80(np.ones(21))}, ValueError, "21 sets of parameters"),
        ({"substitution": phylo.RateMatrix(CYCLE)}, ValueError, "not reversible"),
        ({"substitution": phylo.LG()}, phylo.InputError, r"4 states \(DNA\).*has 20"),
        ({"num_sites": 20}, phylo.InputError, "has 21 sites, but num_sites is 20"),
        ({"variable_only": True}, phylo.InputError, "site 2 may be constant"),
        ({"backend": "gpu"}, ValueError, "'compiled', .* 'jax'.*found 'gpu'"),
        ({"tree": phylo.parse_newick("(t0:1,t1:1,t2:1,T3:1);")}, phylo.InputError, "T3"),
    ],
)
def test_mistakes_are_explained(changes, error, message):
    arguments = {"tree": TREE, "substitution": GTR, "num_sites": 21} | changes
    with pytest.raises(error, match=message):
        phylo.PhyloCTMC(**arguments).log_prob(ALIGNMENT)


def test_a_bad_array_of_codes_is_explained():
    sites = phylo.PhyloCTMC(TREE, GTR, 21)
    with pytest.raises(phylo.InputError, match=r"\(sites, taxa\) = \(21, 4\), not \(4, 21\)"):
        sites.log_prob(np.asarray(ALIGNMENT).T)
    with pytest.raises(phylo.InputError, match="integers from 0 to 14"):
        sites.log_prob(np.full((21, 4), 15))


def test_32_bit_floats_are_refused():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="enable_x64"):
        phylo.PhyloCTMC(TREE, GTR, 21)
