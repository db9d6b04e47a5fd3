"""Fitted lengths, probabilities and top trees against enumeration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import random
from scipy import optimize

import numpyro_phylo as phylo
from numpyro_phylo.dag_pruning import scorer
from tests import reference
from tests.dag_pruning import every_tree
from tests.dag_pruning.every_tree import TAXA, listed, random_dag
from tests.reference import FREQS, RATES

GTR, MIXED = phylo.GTR(RATES, FREQS), phylo.FreeRates(np.array([0.3, 2.0]), np.array([0.6, 0.4]))
TRUTH = phylo.parse_newick("((a:.1,b:.2):.05,(c:.1,d:.3):.04,(e:.2,f:.1):.08);")


@pytest.fixture(scope="module")
def alignment():
    codes = phylo.PhyloCTMC(TRUTH, GTR, 300, MIXED).sample(random.key(0))
    return phylo.Alignment(TRUTH.taxa, codes, phylo.DNA).select_taxa(TAXA[::-1])


@pytest.mark.parametrize("rooted", [False, True])
def test_generalized_pruning_maximises_each_edge_and_weighs_it(alignment, rooted):
    fit = phylo.generalized_pruning(random_dag(2, "ccd0", rooted), alignment, GTR, MIXED)
    trees, edges = listed(fit.dag)[0], fit.dag.edges()
    assert edges == random_dag(2, "ccd0", rooted).edges()
    equal, counts = (
        np.ones(len(trees)),
        [sum(e in x.edges for x in trees) for e in range(len(edges))],
    )

    def score(edge, length):
        lengths = np.where(np.arange(len(edges)) == edge, length, fit.branch_lengths)
        return every_tree.edge_log_likelihood(edge, trees, equal, lengths, alignment, GTR, MIXED)

    for edge, length in enumerate(fit.branch_lengths):
        np.testing.assert_allclose(fit.edge_log_likelihoods[edge], score(edge, length), rtol=1e-9)
        nearby = length * 1.02 + 1e-4, max(length * 0.98 - 1e-4, 1e-6)
        is_at_root = rooted and len(edges[edge].clade | edges[edge].sister) == 6  # Not identified.
        gain = max(score(edge, x) for x in nearby) - fit.edge_log_likelihoods[edge]
        assert is_at_root or gain < 1e-3

    if not rooted:
        logits = fit.edge_log_likelihoods + np.log(counts)
        is_rival = np.array([[one[:2] == other[:2] for other in edges] for one in edges])
        log_probs = logits - np.logaddexp.reduce(np.where(is_rival, logits, -np.inf), axis=1)
        expected = [np.append(log_probs, 0.0)[tree.edges].sum() for tree in trees]
        np.testing.assert_allclose(np.log(listed(fit.dag)[1]), expected, atol=1e-6)


@pytest.mark.parametrize("method", [phylo.generalized_pruning, phylo.top_pruning])
def test_one_tree_gets_its_maximum_likelihood_lengths(alignment, method):
    fit = method(phylo.SubsplitDAG.from_trees(TRUTH), alignment, GTR)

    def loss(lengths):
        return -reference.prune_in_logs(
            reference.with_lengths(TRUTH, lengths), alignment, GTR
        ).sum()

    best = optimize.minimize(loss, TRUTH.branch_lengths, bounds=[(1e-6, 1)] * 9, tol=1e-12)
    expected = reference.splits(reference.with_lengths(TRUTH, best.x))
    assert reference.splits(fit.with_lengths(TRUTH)) == pytest.approx(expected, abs=5e-4)
    np.testing.assert_allclose(fit.edge_log_likelihoods, -best.fun, atol=1e-3)


@given(st.integers(0, 1000), st.sampled_from(["ccd0", "ccd2", "sa"]), st.booleans())
def test_each_top_tree_has_its_edge_and_its_score(alignment, seed, estimator, rooted):
    fit = phylo.top_pruning(random_dag(seed, estimator, rooted, num_trees=4), alignment, GTR)
    for edge, named in list(enumerate(fit.dag.edges()))[seed % 5 :: 5]:
        tree = fit.tree(edge)
        assert all(tree.has_clade(x) for x in (named.clade, named.sister, *named.parts))
        np.testing.assert_array_equal(fit.with_lengths(tree).branch_lengths, tree.branch_lengths)
        found = reference.prune_in_logs(tree, alignment, GTR).sum()
        np.testing.assert_allclose(fit.edge_log_likelihoods[edge], found, rtol=1e-9)


def test_top_trees_are_nearly_the_best_of_all_105(alignment):
    fit = phylo.top_pruning(random_dag(0, "ccd0", num_trees=300), alignment, GTR, MIXED)
    trees = listed(fit.dag)[0]
    scores = [x.log_likelihoods(fit.branch_lengths, alignment, GTR, MIXED).sum() for x in trees]
    has = np.array([[edge in x.edges for x in trees] for edge in range(fit.dag.num_edges)])
    gaps = np.where(has, scores, -np.inf).max(axis=1) - fit.edge_log_likelihoods
    assert len(trees) == 105 and gaps.min() > -1e-7 and (gaps < 1e-5).mean() > 0.9
    assert fit.edge_log_likelihoods.max() == pytest.approx(max(scores), abs=1e-7)
    assert phylo.robinson_foulds(fit.tree(), TRUTH) == 0
    assert phylo.robinson_foulds(fit.dag.most_probable_tree(), TRUTH) == 0


@pytest.mark.parametrize("method", [phylo.generalized_pruning, phylo.top_pruning])
def test_nothing_underflows_at_500_taxa(method):
    tree = reference.random_tree(np.random.default_rng(0), 500)
    model = phylo.LG(), phylo.InvariantSites(0.2, phylo.GammaRates(1.0, 1))
    codes = phylo.PhyloCTMC(tree, model[0], 40, model[1]).sample(random.key(0))
    # Sites with one change are all but certain in the invariant category, on either side of it.
    half = min(reference.splits(tree), key=lambda side: abs(len(side) - 250))
    changes = [[taxon in side for taxon in tree.taxa] for side in (half, tree.taxa[7:8])]
    alignment = phylo.Alignment(tree.taxa, np.vstack([codes, changes]), phylo.PROTEIN)
    fit = method(phylo.SubsplitDAG.from_trees(tree, estimator="ccd2"), alignment, *model)
    expected = reference.prune_in_logs(fit.with_lengths(tree), alignment, *model)
    assert expected.min() < np.log(1e-308)
    assert expected.sum() > reference.prune_in_logs(tree, alignment, *model).sum()
    np.testing.assert_allclose(fit.edge_log_likelihoods, expected.sum(), rtol=1e-9)


def test_refusals(alignment, monkeypatch):
    dag = phylo.SubsplitDAG.from_trees(TRUTH)
    with pytest.raises(ValueError, match="reversible"):
        phylo.top_pruning(dag, alignment, phylo.RateMatrix(np.arange(16.0).reshape(4, 4)))
    with pytest.raises(phylo.InputError, match="not in the fitted DAG"):
        phylo.top_pruning(dag, alignment, GTR).with_lengths(
            phylo.parse_newick("((a,c),(b,d),(e,f));")
        )
    monkeypatch.setattr(scorer, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="partial likelihoods"):
        phylo.generalized_pruning(dag, alignment, GTR)
