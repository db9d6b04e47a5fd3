import numpy as np
import pytest
from jax import random

import numpyro_phylo as phylo
from benchmarks.race_report import read_reference
from numpyro_phylo.dag_pruning import scorer
from numpyro_phylo.dag_pruning.graph import Graph
from numpyro_phylo.dag_pruning.inputs import Problem
from numpyro_phylo.dag_search.interchanges import InterchangeSearch
from tests import reference
from tests.dag_pruning.every_tree import TAXA
from tests.subsplits.by_enumeration import all_trees, as_trees

JC = phylo.JC69()
TRUTH = phylo.parse_newick("((a:.1,b:.2):.03,(c:.1,d:.3):.02,(e:.2,f:.1):.04);")
FAR = phylo.parse_newick("((a,d),(b,e),(c,f));")


@pytest.fixture(scope="module")
def alignment():
    return phylo.Alignment(TAXA, phylo.PhyloCTMC(TRUTH, JC, 200).sample(random.key(0)), phylo.DNA)


@pytest.fixture(scope="module")
def ranked(alignment):
    """Every topology, and how far its maximum likelihood is below the best."""
    trees = as_trees(all_trees(TAXA, False))
    dags = (phylo.SubsplitDAG.from_trees(tree, estimator="ccd1") for tree in trees)
    scores = np.array([phylo.top_pruning(x, alignment, JC).edge_log_likelihoods[0] for x in dags])
    return trees, scores.max() - scores


@pytest.mark.parametrize("start", [None, FAR], ids=["scouts", "far"])
def test_top_pruning_finds_the_trees_near_the_best_and_leaves_the_rest(alignment, ranked, start):
    (trees, gaps), dag = ranked, phylo.search_dag(alignment, JC, start=start, depth=4)
    log_probs = np.asarray(dag.log_prob(trees))
    assert (gaps < 3).sum() > 2 and np.isfinite(log_probs[gaps < 3]).all()
    assert np.isfinite(log_probs).sum() == dag.num_topologies() < 105
    assert gaps[log_probs.argmax()] < 0.01
    assert np.exp(log_probs).sum() == pytest.approx(1)


@pytest.mark.parametrize("score", ["top", "generalized"])
def test_a_deep_search_reaches_every_topology(alignment, score):
    dag = phylo.search_dag(alignment, JC, score=score, start=FAR, depth=np.inf)
    assert dag.num_topologies() == 105


def test_generalized_pruning_climbs_to_the_best_tree(alignment, ranked):
    (trees, gaps), options = ranked, {"score": "generalized", "start": FAR, "depth": 1}
    dag = phylo.search_dag(alignment, JC, **options)
    assert np.isfinite(dag.log_prob(trees[gaps.argmin()])) and dag.num_topologies() < 105


def test_a_neighbour_is_scored_as_the_tree_that_it_makes(alignment):
    start = phylo.SubsplitDAG.from_trees(TRUTH, estimator="ccd1")
    graph = Graph.spanning(TAXA, Graph.of(start).weights)
    search = InterchangeSearch(graph, Problem.of(alignment, JC, None, start), True, np.inf, 1000)
    search._renew()
    lengths = dict(reference.splits(phylo.top_pruning(start, alignment, JC).tree()))
    assert len(search._queue) == 6
    for minus_score, upper, lower, length in search._queue:
        pairs = {x: 1.0 for x in graph.nodes if sum(x) != sum(upper)} | {upper: 1.0, lower: 1.0}
        made = Graph.spanning(TAXA, pairs)
        tree = made.to_dag(np.zeros(len(made.edges))).most_probable_tree()
        own = {frozenset(TAXA) - x if "a" in x else x: i for x, i in reference.clades(tree).items()}
        values = [lengths.get(side, length) for side in sorted(own, key=own.get)[:-1]]
        expected = reference.prune_in_logs(reference.with_lengths(tree, values), alignment, JC)
        assert -minus_score == pytest.approx(expected.sum(), abs=0.01)


def test_three_taxa_have_one_tree(alignment):
    assert phylo.search_dag(alignment.select_taxa(TAXA[:3]), JC).num_topologies() == 1


def test_new_edges_score_between_their_neighbour_and_a_whole_fit(alignment):
    start = phylo.SubsplitDAG.from_trees(FAR, estimator="ccd1")
    graph = Graph.spanning(TAXA, Graph.of(start).weights)
    search = InterchangeSearch(graph, Problem.of(alignment, JC, None, start), True, np.inf, 1000)
    search._renew()
    promised, first = -search._queue[0].minus_score, len(graph.edges)
    search._add_best()
    added = search._scorer.edges.scores[first:]
    best = phylo.top_pruning(graph.to_dag(np.zeros(len(graph.edges))), alignment, JC)
    assert promised - 1e-6 <= added.min() <= added.max() <= best.edge_log_likelihoods.max() + 1e-6


def test_limits_stop_the_search_with_a_warning(monkeypatch):
    tree = reference.random_tree(np.random.default_rng(0), 20)
    noise = reference.random_alignment(tree.taxa, 8)
    with pytest.warns(UserWarning, match="by max_edges"):
        assert phylo.search_dag(noise, JC, max_edges=300, num_scouts=3).num_edges < 400
    with pytest.warns(UserWarning, match="by max_edges"):  # Here only the scouts' finds are cut.
        assert phylo.search_dag(noise, JC, depth=1e-9, max_edges=300, num_scouts=3).num_edges < 300
    monkeypatch.setattr(scorer, "MAX_BYTES", 100_000)
    with pytest.warns(UserWarning, match="limit on memory"):
        phylo.search_dag(noise, JC, start=tree)


def test_refusals(alignment):
    with pytest.raises(ValueError, match="score must be"):
        phylo.search_dag(alignment, JC, score="tp")
    with pytest.raises(ValueError, match="depth must be positive"):
        phylo.search_dag(alignment, JC, depth=np.nan)
    with pytest.raises(phylo.InputError, match="three taxa"):
        phylo.search_dag(alignment.select_taxa(TAXA[:2]), JC)


def test_the_defaults_find_the_credible_splits_of_all_peaks(shared_data):
    alignment = phylo.read_alignment(shared_data / "unrooted/alignments/DS1.fasta")
    known = read_reference(shared_data / "unrooted/reference/DS1.splits.tsv")
    found = phylo.search_dag(alignment, JC).split_probabilities(min_probability=1e-3)
    assert {split for split, probability in known.items() if probability >= 0.05} <= found.keys()
