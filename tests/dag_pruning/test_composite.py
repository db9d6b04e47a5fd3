"""Generalized pruning against the explicit sum over every tree."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS

import numpyro_phylo as phylo
from numpyro_phylo.dag_pruning import composite, plain
from tests import reference
from tests.dag_pruning import every_tree
from tests.dag_pruning.every_tree import TAXA, listed, random_dag
from tests.reference import FREQS, RATES, random_alignment

GTR = phylo.GTR(RATES, FREQS)
ONE_WAY = phylo.RateMatrix(np.random.default_rng(0).uniform(0.1, 2, (4, 4)), FREQS)


def lengths_for(dag):
    return np.random.default_rng(1).uniform(0.02, 0.5, dag.num_edges)


def test_five_equally_likely_trees():
    five = "(((A,B),C),D),E", "(A,(B,C)),(D,E)", "A,(B,(C,(D,E)))", "((A,B),C),(D,E)"
    trees = [phylo.parse_newick(f"({text});") for text in (*five, "((A,(B,C)),D),E")]
    dag = phylo.SubsplitDAG.from_trees(trees, estimator="ccd1", rooted=True)
    sequences = dict(zip("ABCDE", ["AAA", "AAC", "ACC", "ACG", "ACG"], strict=True))
    sites = phylo.CompositeCTMC(dag, 0.1, phylo.JC69(), 3)
    found = np.exp(sites.log_prob(phylo.Alignment.from_sequences(sequences)))
    np.testing.assert_allclose(found, [0.11434281, 0.00274735, 0.00039794], atol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "rooted", "substitution", "site_rates", "alphabet"),
    [
        ("ccd0", False, GTR, phylo.InvariantSites(0.3, phylo.GammaRates(0.5, 2)), phylo.DNA),
        ("ccd2", True, ONE_WAY, None, phylo.DNA),
        ("ccd1", False, phylo.Mk(5), None, phylo.Alphabet("01234")),
    ],
)
def test_sites_and_edges_equal_sums_over_trees(
    estimator, rooted, substitution, site_rates, alphabet
):
    dag = random_dag(3, estimator, rooted, num_trees=8)
    # Enough patterns for two blocks, and taxa in another order.
    alignment, lengths = random_alignment(TAXA[::-1], 600, alphabet), lengths_for(dag)
    trees, probabilities = listed(dag)
    rest = lengths, alignment, substitution, site_rates
    by_tree = np.array([tree.log_likelihoods(*rest) for tree in trees])

    def mixed(weights):
        with np.errstate(divide="ignore"):
            return np.logaddexp.reduce(by_tree + np.log(weights / weights.sum())[:, None], axis=0)

    has = np.array([[edge in tree.edges for tree in trees] for edge in range(dag.num_edges)])
    sites = phylo.CompositeCTMC(dag, lengths, substitution, 600, site_rates)
    np.testing.assert_allclose(sites.log_prob(alignment), mixed(probabilities), rtol=1e-10)
    expected = [mixed(probabilities * row).sum() for row in has]
    np.testing.assert_allclose(sites.edge_log_likelihoods(alignment), expected, rtol=1e-10)


def test_gradients_equal_those_of_the_sum_over_trees():
    dag, alignment = random_dag(0, num_taxa=5, num_trees=4), random_alignment(TAXA[:5], 30)
    trees, weights = listed(dag)[0], np.linspace(0.5, 2, 30)
    topologies = phylo.stack_trees(tree.with_lengths(lengths_for(dag)) for tree in trees)
    point, unravel = ravel_pytree((dag.log_probs, lengths_for(dag), RATES, 0.7))

    def parts(x):
        logits, lengths, rates, shape = unravel(x)
        return dag.with_logits(logits), lengths, phylo.GTR(rates, FREQS), phylo.GammaRates(shape, 2)

    def ours(x):
        own, lengths, substitution, site_rates = parts(x)
        sites = phylo.CompositeCTMC(own, lengths, substitution, 30, site_rates)
        values = sites.log_prob(alignment)
        return jnp.array([values.sum(), values @ weights, sites.edge_log_likelihoods(alignment)[7]])

    def explicit(x):
        own, lengths, substitution, site_rates = jax.device_get(parts(x))
        rest = np.exp(own.log_prob(topologies)), lengths, alignment, substitution, site_rates
        values = every_tree.site_log_likelihoods(trees, *rest)
        return np.array(
            [values.sum(), values @ weights, every_tree.edge_log_likelihood(7, trees, *rest)]
        )

    expected = reference.finite_differences(explicit, point)
    np.testing.assert_allclose(jax.jit(jax.jacrev(ours))(point), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("estimator", "num_taxa"), [("sa", 500), ("ccd2", 2)])
def test_one_tree_equals_phylo_ctmc_and_nothing_underflows(estimator, num_taxa):
    tree = phylo.unrooted(reference.random_tree(np.random.default_rng(0), num_taxa))
    alignment, rates = random_alignment(tree.taxa, 12), phylo.GammaRates(0.05, 3)
    dag, everything = phylo.SubsplitDAG.from_trees(tree, estimator=estimator), frozenset(tree.taxa)
    known = reference.splits(tree)
    lengths = [known.get(edge.clade) or known[everything - edge.clade] for edge in dag.edges()]
    sites = phylo.CompositeCTMC(dag, np.array(lengths), GTR, 12, rates)
    expected = phylo.PhyloCTMC(tree, GTR, 12, rates).log_prob(alignment)
    assert num_taxa == 2 or expected.min() < np.log(1e-308)
    np.testing.assert_allclose(sites.log_prob(alignment), expected, rtol=1e-10)
    np.testing.assert_allclose(sites.edge_log_likelihoods(alignment), expected.sum(), rtol=1e-10)


def test_sums_over_trees_of_500_taxa(monkeypatch):
    """Two unrelated trees, whose likelihoods at a site differ by more than a float can hold."""
    rng = np.random.default_rng(0)
    trees = [reference.random_tree(rng, 500) for _ in range(2)]
    trees = [reference.with_lengths(tree, np.full(998, 1e-4)) for tree in trees]
    sides = [max(reference.splits(tree), key=lambda x: -abs(len(x) - 250)) for tree in trees]
    codes = [[taxon in side for taxon in trees[0].taxa] for side in sides]
    alignment = phylo.Alignment(trees[0].taxa, np.array(codes, int), phylo.DNA)
    dag = phylo.SubsplitDAG.from_trees(trees, estimator="ccd2", rooted=True)
    terms = np.array([reference.prune_in_logs(tree, alignment, GTR) for tree in trees])
    assert dag.num_topologies() == 2 and abs(terms[0] - terms[1]).min() > 745
    process = composite.Composite(dag, np.full(dag.num_edges, 1e-4), GTR, phylo.GammaRates(1.0, 1))

    def total(lengths):
        return (
            process._replace(branch_lengths=lengths).site_log_likelihoods(alignment.patterns).sum()
        )

    value, gradient = jax.jit(jax.value_and_grad(total))(process.branch_lengths)
    np.testing.assert_allclose(value, (np.logaddexp(*terms) - np.log(2)).sum(), rtol=1e-10)
    monkeypatch.setattr(composite, "_backend", lambda: plain)
    in_jax = jax.jit(jax.value_and_grad(lambda x: total(x)))(process.branch_lengths)
    np.testing.assert_allclose(in_jax[0], value, rtol=1e-10)
    np.testing.assert_allclose(in_jax[1], gradient, rtol=1e-6, atol=1e-8)


def test_draws_follow_log_prob():
    dag = random_dag(1, "sa", num_taxa=4)
    model = phylo.F81(np.array([0.3, 0.7])), 16, phylo.GammaRates(0.5, 2)
    sites = phylo.CompositeCTMC(dag, lengths_for(dag), *model)
    draws = np.asarray(sites.sample(random.key(0), (3000,)))
    assert draws.shape == (3000, 16, 4)
    columns = np.array([*itertools.product(range(2), repeat=4)])
    counts = np.bincount((draws @ [8, 4, 2, 1]).ravel())
    reference.assert_frequencies(counts, np.exp(sites.log_prob(columns)))


def test_as_an_observed_site_under_nuts():
    dag, alignment = random_dag(0, num_taxa=5), random_alignment(TAXA[:5], 30)
    trees, probabilities = listed(dag)

    def model():
        length = numpyro.sample("length", dist.Exponential(5.0))
        numpyro.sample("sites", phylo.CompositeCTMC(dag, length, GTR, 30), obs=alignment)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=3000, progress_bar=False)
    mcmc.run(random.key(0))
    grid = np.linspace(0.05, 1.5, 40)
    data = [(np.full(dag.num_edges, x), alignment, GTR) for x in grid]
    logs = [
        every_tree.site_log_likelihoods(trees, probabilities, *x).sum() for x in data
    ] - 5 * grid
    mean = np.average(grid, weights=np.exp(logs - logs.max()))
    np.testing.assert_allclose(mcmc.get_samples()["length"].mean(), mean, rtol=0.03)


def test_refusals():
    dag, alignment = random_dag(0), random_alignment(TAXA, 10)
    with pytest.raises(ValueError, match=f"has {dag.num_edges} edges"):
        phylo.CompositeCTMC(dag, np.ones(3), GTR, 10)
    with pytest.raises(ValueError, match="not reversible"):
        phylo.CompositeCTMC(dag, 0.1, ONE_WAY, 10)
    with pytest.raises(ValueError, match="one set of parameters"):
        phylo.CompositeCTMC(dag, 0.1, phylo.K80(np.ones(2)), 10)
    with pytest.raises(phylo.InputError, match="num_sites is 9"):
        phylo.CompositeCTMC(dag, 0.1, GTR, 9).log_prob(alignment)
    with pytest.raises(phylo.InputError, match="the DAG"):
        phylo.CompositeCTMC(dag, 0.1, GTR, 10).log_prob(alignment.select_taxa(TAXA[1:]))
