"""Both back ends against slow references."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from numpyro_phylo.data.alphabet import default_alphabet
from tests import reference
from tests.reference import BACKENDS, FREQS, RATES, random_alignment, tree_of, with_lengths

GTR, GAMMA = phylo.GTR(RATES, FREQS), phylo.GammaRates(0.7, 3)
MIXTURE = phylo.InvariantSites(0.2, GAMMA)


def log_prob(tree, alignment, substitution, site_rates=None, backend=None):
    sites = phylo.PhyloCTMC(tree, substitution, alignment.num_sites, site_rates, backend=backend)
    return sites.log_prob(alignment)


def assert_both_match(oracle, *case):
    expected = oracle(*case)
    for backend in BACKENDS:
        found = jax.jit(partial(log_prob, *case, backend=backend))()
        assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def gradient(tree, *rest, backend=None):
    def total(lengths):
        return log_prob(with_lengths(tree, lengths), *rest, backend=backend).sum()

    return jax.jit(jax.grad(total))(tree.branch_lengths)


def random_model(num_states):
    rng = np.random.default_rng(num_states)
    rates = rng.lognormal(size=num_states * (num_states - 1) // 2)
    return phylo.GTR(rates, rng.dirichlet(np.full(num_states, 5.0)))


@pytest.mark.parametrize("num_states", [2, 3, 4, 5, 20, 61])
def test_any_number_of_states(num_states):
    tree = reference.quartet()
    alignment = random_alignment(tree.taxa, 21, default_alphabet(num_states))
    case = tree, alignment, random_model(num_states), GAMMA
    assert_both_match(reference.sum_over_ancestors, *case)
    assert_allclose(gradient(*case), gradient(*case, backend="jax"), rtol=1e-9)


SHAPES = {
    "two taxa": ([1, -1], 2),
    "two taxa, rooted": ([2, 2, -1], 2),
    "star": ([6, 6, 6, 6, 6, 6, -1], 6),
    "two polytomies": ([7, 8, 7, 8, 7, 8, 7, 8, -1], 7),
    "unary nodes": ([3, 4, 5, 4, 6, 6, 7, -1], 3),
    "parents numbered before children": ([6, 6, 5, 7, 7, 7, 5, -1], 5),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_shape_of_tree(shape):
    tree = tree_of(*SHAPES[shape])
    case = tree, random_alignment(tree.taxa, 21), GTR, MIXTURE
    assert_both_match(reference.sum_over_ancestors, *case)
    oracle = reference.sum_over_ancestors if tree.num_nodes == 2 else reference.prune_in_logs
    expected = reference.finite_differences(
        lambda lengths: oracle(with_lengths(tree, lengths), *case[1:]).sum(), tree.branch_lengths
    )
    assert_allclose(gradient(*case), expected, rtol=1e-6, atol=1e-6)


def test_a_rooted_tree_under_a_matrix_that_is_not_reversible():
    tree = tree_of([4, 4, 5, 6, 5, 6, -1], 4)
    matrix = np.random.default_rng(0).lognormal(size=(4, 4))
    model = phylo.RateMatrix(matrix, freqs=[0.7, 0.0, 0.1, 0.2], normalize=False)
    assert_both_match(reference.sum_over_ancestors, tree, random_alignment(tree.taxa, 21), model)


def test_a_root_state_of_probability_zero_is_impossible():
    model = phylo.RateMatrix([[0, 1], [0, 0]], freqs=[0, 1], normalize=False)
    sites = phylo.PhyloCTMC(tree_of([2, 2, -1], 2), model, 2)
    assert_allclose(sites.log_prob(np.array([[0, 0], [1, 1]])), [-np.inf, 0], atol=1e-15)


TAXA = reference.names(9)
ALIGNMENT = random_alignment(TAXA, 30)


@jax.jit(static_argnums=1)
def value_and_gradient(tree, backend):
    def each(lengths):
        return log_prob(with_lengths(tree, lengths), ALIGNMENT, GTR, MIXTURE, backend)

    lengths = tree.branch_lengths
    return each(lengths), jax.grad(lambda lengths: each(lengths).sum())(lengths)


@given(st.integers(0, 10_000), st.sampled_from([1e-9, 1e-3, 1.0, 100.0]))
def test_random_trees_in_a_padded_batch(seed, stretch):
    tree = reference.random_tree(np.random.default_rng(seed), len(TAXA), (1, 2, 2, 3, 5))
    tree.branch_lengths *= stretch
    largest = tree_of([9] * 9 + list(range(10, 40)) + [-1], 9)
    padded = jax.tree.map(lambda array: array[0], phylo.stack_trees([tree, largest]))
    compiled, plain = (value_and_gradient(padded, backend) for backend in BACKENDS)
    expected = reference.prune_in_logs(tree, ALIGNMENT, GTR, MIXTURE)
    assert_allclose(compiled[0], expected, rtol=1e-10)
    assert_allclose(plain[0], expected, rtol=1e-10)
    assert_allclose(compiled[1], plain[1], rtol=1e-7, atol=1e-9 * abs(plain[1]).max() + 1e-11)


@pytest.mark.parametrize(
    "texts",
    [
        ["(t0:.1,t1:.2,t2:.3,t3:.4);", "((t3:.1,t1:.2):.2,(t2:.3,t0:.4):.1);"],
        ["(t0:.1,t1:.2);", "((t1:.3):.2,t0:.4);"],
    ],
)
def test_a_batch_of_trees_of_different_sizes(texts):
    trees = list(map(phylo.parse_newick, texts))
    trees.append(phylo.UniformTree(trees[0].taxa[::-1]).sample(jax.random.key(0)))
    alignment = random_alignment(trees[0].taxa, 21)
    expected = [reference.sum_over_ancestors(tree, alignment, GTR) for tree in trees]
    assert_allclose(log_prob(phylo.stack_trees(trees), alignment, GTR), expected, rtol=1e-10)


def test_taxa_are_matched_by_name():
    tree = reference.quartet()
    alignment = random_alignment(["t2", "t0", "t3", "t1"], 21)
    assert_both_match(reference.sum_over_ancestors, tree, alignment, GTR, GAMMA)


def test_more_than_256_codes():
    sets = itertools.chain(*(itertools.combinations("012345678", size) for size in range(2, 6)))
    alphabet = phylo.Alphabet("012345678", {"{" + "".join(each) + "}": each for each in sets})
    codes = np.random.default_rng(0).permutation(len(alphabet.symbols))[:380].reshape(-1, 4)
    assert codes.max() > 256
    tree = reference.quartet()
    case = tree, phylo.Alignment(tree.taxa, codes, alphabet), random_model(9)
    assert_both_match(reference.sum_over_ancestors, *case)
    assert_allclose(gradient(*case), gradient(*case, backend="jax"), rtol=1e-9)


@pytest.mark.parametrize("num_sites", [1, 2500])
def test_one_pattern_and_many_blocks_of_them(num_sites):
    tree = reference.random_tree(np.random.default_rng(0), 9)
    case = tree, random_alignment(tree.taxa, num_sites), GTR, MIXTURE
    assert_allclose(log_prob(*case), reference.prune_in_logs(*case), rtol=1e-10)
    assert_allclose(gradient(*case), gradient(*case, backend="jax"), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_parent_array_that_is_no_tree_gives_nan(backend):
    alignment = random_alignment(reference.names(4), 21)
    for parent in [
        [5, 5, 4, -1, 5, -1],  # A tip hangs from nothing,
        [5, 5, 4, 99, 5, -1],  # from a node that does not exist,
        [5, 5, 4, 2, 5, -1],  # from a tip,
        [5, 5, 4, 4, 4, -1],  # or from a cycle.
    ]:
        assert np.isnan(log_prob(tree_of(parent, 4), alignment, GTR, GAMMA, backend)).all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("zeros", [[4], [2, 3], [0, 1, 2, 3, 4]])
def test_branches_of_length_zero(backend, zeros):
    tree = reference.quartet()
    tree.branch_lengths[zeros] = 0.0
    identical = len(zeros) == 5
    rows = ["ACGT-", "ACGTA"] if identical else ["ACGT-", "CCATA"]
    alignment = phylo.Alignment.from_sequences(dict.fromkeys(tree.taxa, rows[1]) | {"t0": rows[0]})

    def exact(lengths):
        return reference.sum_over_ancestors(with_lengths(tree, lengths), alignment, GTR, MIXTURE)

    values = log_prob(tree, alignment, GTR, MIXTURE, backend)
    assert_allclose(values, exact(tree.branch_lengths), rtol=1e-12)
    expected = reference.finite_differences(lambda x: exact(x).sum(), tree.branch_lengths)
    assert_allclose(gradient(tree, alignment, GTR, MIXTURE, backend=backend), expected, rtol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_impossible_site_leaves_the_others_and_their_gradient_alone(backend):
    tree = reference.quartet()
    tree.branch_lengths[[2, 3]] = 0.0
    alignment = phylo.Alignment(tree.taxa, [[0, 1, 2, 3], [0, 1, 2, 2]])
    alone = alignment.select_sites([1])

    def second(lengths):
        values = log_prob(with_lengths(tree, lengths), alignment, GTR, backend=backend)
        return values[1], values

    slopes, values = jax.jit(jax.grad(second, has_aux=True))(tree.branch_lengths)
    assert_allclose(values, [-np.inf, *reference.sum_over_ancestors(tree, alone, GTR)])
    assert_allclose(slopes, gradient(tree, alone, GTR))


PRIMATES = (
    "((((human:0.024003,(chimp:0.010772,bonobo:0.010772):0.013231):0.012035,gorilla:0.036038)"
    ":0.033087,orangutan:0.069125):0.030457,siamang:0.099582);"
)
EMPIRICAL = np.array([1550, 1127, 700, 1194]) / 4571
EQUAL_GTR = phylo.GTR(np.ones(6), EMPIRICAL)


# From BEAST 2's TreeLikelihoodTest, which asserts them to 1e-6.
@pytest.mark.parametrize(
    ("substitution", "shape", "proportion", "expected"),
    [
        (phylo.JC69(), None, None, -1992.2056440317247),
        (phylo.K80(27.40259), None, None, -1856.303048876734),
        (phylo.HKY(29.739445, EMPIRICAL), None, None, -1825.2131708068507),
        (phylo.HKY(38.82974, EMPIRICAL), 0.137064, None, -1789.7593576610134),
        (phylo.HKY(38.564672, EMPIRICAL), None, 0.701211, -1789.912401996943),
        (phylo.HKY(39.464538, EMPIRICAL), 0.587649, 0.486548, -1789.639227747059),
        (EQUAL_GTR, None, None, -1969.145839307625),
        (EQUAL_GTR, None, 0.5, -1948.8417455357564),
        (EQUAL_GTR, 0.5, None, -1949.0360143622),
        (EQUAL_GTR, 0.5, 0.5, -1947.5829396144961),
    ],
)
def test_the_values_that_beast_pins(shared_data, substitution, shape, proportion, expected):
    alignment = phylo.read_alignment(shared_data / "timetree/reference/primates6.fasta")
    rates = shape and phylo.GammaRates(shape, 4, median=True)
    rates = phylo.InvariantSites(proportion, rates) if proportion else rates
    for backend in BACKENDS:
        found = log_prob(phylo.parse_newick(PRIMATES), alignment, substitution, rates, backend)
        assert found.sum() == pytest.approx(expected, abs=1e-6)


def test_the_value_that_torchtree_pins_for_a_dated_tree(shared_data):
    alignment = phylo.read_alignment(shared_data / "timetree/fluA/alignment.fasta")
    tree = phylo.read_tree(shared_data / "timetree/fluA/tree.nwk")
    weibull = phylo.FreeRates((-np.log(1 - np.arange(1, 8, 2) / 8)) ** 10, np.full(4, 0.25))
    sites = phylo.PhyloCTMC(tree, phylo.JC69(), alignment.num_sites, weibull, clock_rate=0.001)
    as_missing = np.minimum(np.asarray(alignment.select_taxa(tree.taxa)), 4)
    assert sites.log_prob(as_missing).sum() == pytest.approx(-4618.2062529058, abs=1e-6)
