"""The trees of a small DAG, listed one by one from its named edges."""

import itertools

import numpy as np

import numpyro_phylo as phylo
from tests import reference
from tests.subsplits.by_enumeration import all_trees, as_trees, clade, forks

TAXA = tuple("abcdef")


def random_dag(seed, estimator="ccd1", rooted=False, num_taxa=6, num_trees=5):
    everything = all_trees(TAXA[:num_taxa], rooted)
    rng = np.random.default_rng(seed)
    sample = [everything[i] for i in rng.integers(len(everything), size=num_trees)]
    trees = phylo.stack_trees(x.with_taxa(TAXA[:num_taxa]) for x in as_trees(sample))
    weights = rng.uniform(0.2, 1, num_trees)
    return phylo.SubsplitDAG.from_trees(trees, weights, estimator=estimator, rooted=rooted)


def branches(tree):
    """Each subtree but the whole, with its parent and its edge."""
    for fork, _ in forks(tree):
        for child, sister in itertools.permutations(fork):
            parts = frozenset(() if isinstance(child, str) else map(clade, child))
            yield child, fork, (clade(child), clade(sister), parts)


class Listed:
    """A rooted tree of the DAG. `edges` has -1 for the half of an unrooted root's branch."""

    def __init__(self, nested, dag, edges):
        self.nested, self.taxa, self.edges = nested, dag.taxa, np.array(edges)
        nodes = [*dag.taxa, *reversed([fork for fork, _ in forks(nested)])]
        self._order = np.argsort([nodes.index(child) for child, _, _ in branches(nested)])
        above = np.array([nodes.index(fork) for _, fork, _ in branches(nested)])
        self._parent = np.append(above[self._order], -1).astype(np.int32)

    def with_lengths(self, lengths):
        own = np.append(lengths, 0.0)[self.edges[self._order]]
        return phylo.Tree(self._parent, own, self.taxa)

    def log_likelihoods(self, lengths, *data_and_model):
        return reference.prune_in_logs(self.with_lengths(lengths), *data_and_model)


def listed(dag):
    """The trees of a DAG with one rooting for each, and their probabilities."""
    numbers = {edge: i for i, edge in enumerate(dag.edges())}
    everything = all_trees(dag.taxa, dag.rooted)
    probabilities = np.exp(dag.log_prob(as_trees(everything)))
    trees = [
        Listed(tree, dag, [numbers.get(edge, -1) for _, _, edge in branches(tree)])
        for tree, probability in zip(everything, probabilities, strict=True)
        if probability > 0
    ]
    assert all((tree.edges < 0).sum() == (not dag.rooted) for tree in trees)
    assert {*np.concatenate([tree.edges for tree in trees])} - {-1} == {*range(dag.num_edges)}
    return trees, probabilities[probabilities > 0]


def site_log_likelihoods(trees, probabilities, lengths, *data_and_model):
    terms = [tree.log_likelihoods(lengths, *data_and_model) for tree in trees]
    shares = np.log(probabilities / np.sum(probabilities))
    return np.logaddexp.reduce(terms + shares[:, None], axis=0)


def edge_log_likelihood(edge, trees, probabilities, *rest):
    has = np.array([edge in tree.edges for tree in trees])
    return site_log_likelihoods(itertools.compress(trees, has), probabilities[has], *rest).sum()
