import math

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import random
from numpy.testing import assert_allclose
from scipy import stats

import numpyro_phylo as phylo
from tests import reference
from tests.reference import names, with_lengths

GAMMA_DIRICHLET = phylo.GammaDirichlet(shape=3.0, rate=2.0, concentration=1.5, inner_ratio=0.6)


@pytest.mark.parametrize(("num_taxa", "count"), [(2, 1), (3, 1), (4, 3), (6, 105)])
def test_topologies_are_uniform_and_each_has_one_numbering(num_taxa, count):
    prior = phylo.UniformTree(names(num_taxa))
    trees = prior.sample(random.key(0), (10_000,))
    _, first, counts = np.unique(trees.parent, axis=0, return_index=True, return_counts=True)
    topologies = {frozenset(reference.splits(trees[i])) for i in first}
    assert len(first) == len(topologies) == count
    assert {len(each) for each in topologies} == {2 * num_taxa - 3}
    if count > 1:
        reference.assert_frequencies(counts, np.full(count, 1 / count))
    lengths = stats.expon(scale=0.1)
    assert stats.kstest(trees.branch_lengths[:, -1], lengths.cdf).pvalue > 1e-4
    expected = lengths.logpdf(trees.branch_lengths).sum(axis=1) - math.log(count)
    assert_allclose(prior.log_prob(trees), expected, atol=1e-12)


def test_the_density_ignores_the_root_and_the_order_of_the_taxa():
    prior = phylo.UniformTree(["d", "c", "b", "a"], GAMMA_DIRICHLET)
    rooted = phylo.parse_newick("((a:1,b:2):0.25,(c:3,d:4):0.25);")
    unrooted = phylo.parse_newick("(a:1,b:2,(d:4,c:3):0.5);")
    assert_allclose(prior.log_prob(rooted), prior.log_prob(unrooted))


def test_the_gamma_dirichlet_density_is_that_of_a_total_and_its_shares():
    tree = reference.quartet()
    total, alphas = tree.total_length, [1.5] * 4 + [0.9]
    expected = stats.gamma.logpdf(total, 3.0, scale=0.5) - 4 * np.log(total) - np.log(3)
    expected += stats.dirichlet.logpdf(tree.branch_lengths / total, alphas)
    assert_allclose(phylo.UniformTree(tree.taxa, GAMMA_DIRICHLET).log_prob(tree), expected)


def test_the_gamma_dirichlet_density_integrates_to_one():
    trees = phylo.UniformTree(names(4), proposal := dist.Exponential(3.0))
    trees = trees.sample(random.key(0), (100_000,))
    log_density = phylo.UniformTree(names(4), GAMMA_DIRICHLET).log_prob(trees) + np.log(3)
    weights = np.exp(log_density - proposal.log_prob(trees.branch_lengths).sum(axis=1))
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.02


def test_gamma_dirichlet_draws():
    trees = phylo.UniformTree(names(4), GAMMA_DIRICHLET).sample(random.key(0), (10_000,))
    shares = trees.branch_lengths / trees.total_length[:, None]
    for values, expected in [
        (trees.total_length, stats.gamma(3.0, scale=0.5)),
        (shares[:, 3], stats.beta(1.5, 5.4)),
        (shares[:, 4], stats.beta(0.9, 6.0)),
    ]:
        assert stats.kstest(values, expected.cdf).pvalue > 1e-4


@pytest.mark.parametrize("lengths", [GAMMA_DIRICHLET, dist.LogNormal(-2.0, 0.5)])
def test_the_terms_for_the_moves_add_up_to_the_density(lengths):
    prior, differences = phylo.UniformTree(names(4), lengths), []
    for seed in range(3):
        tree = reference.tree_of(reference.quartet().parent, 4, seed)
        terms = prior.length_terms(np.append(tree.branch_lengths, tree.total_length))
        total = terms.tip[:4].sum() + terms.inner[4] + terms.total[5]
        differences.append(prior.log_prob(tree) - total)
    assert_allclose(differences, differences[0])


def test_the_parameters_may_be_latent():
    tree = reference.quartet()

    def density(x):
        priors = dist.Gamma(x[0], x[1]), phylo.GammaDirichlet(*x[2:6])
        each = [phylo.UniformTree(tree.taxa, p).log_prob(with_lengths(tree, x[6:])) for p in priors]
        return sum(each)

    reference.assert_gradient(density, np.r_[2.0, 9.0, 3.0, 2.0, 1.5, 0.6, tree.branch_lengths])


@pytest.mark.parametrize(
    ("lengths", "outside"),
    [(dist.Exponential(1.0), -0.1), (dist.Uniform(0.0, 0.5), 0.6), (GAMMA_DIRICHLET, -0.1)],
)
def test_a_length_outside_the_support_is_impossible(lengths, outside):
    tree = reference.quartet()
    tree.branch_lengths[2] = outside
    assert jax.jit(phylo.UniformTree(tree.taxa, lengths).log_prob)(tree) == -np.inf


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: phylo.UniformTree(["a"]), "at least two taxa"),
        (lambda: phylo.UniformTree(["a", "b", "a"]), "'a'"),
        (lambda: phylo.UniformTree(names(4), 0.1), "distribution of one number"),
        (lambda: phylo.UniformTree(names(4), dist.Exponential(np.ones(5))), "of one number"),
        (lambda: phylo.UniformTree(names(4), dist.Normal()), "on positive numbers.*Normal"),
        (lambda: phylo.UniformTree(names(4), dist.Poisson(1.0)), "continuous"),
        (lambda: phylo.GammaDirichlet(rate=0.0), "rate must be one positive number"),
        (lambda: phylo.UniformTree(names(4)).log_prob(reference.tree_of([4] * 4 + [-1], 4)), "bin"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_polytomy_is_refused_even_if_a_root_makes_up_the_number_of_nodes():
    with pytest.raises(phylo.InputError, match="polytomy"):
        phylo.UniformTree(list("abcd")).log_prob(phylo.parse_newick("((a:1,b:1,c:1):1,d:1);"))
