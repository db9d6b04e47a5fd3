import dendropy
import numpy as np
import numpyro.distributions as dist
import pytest
from Bio import Phylo
from hypothesis import given
from hypothesis import strategies as st
from jax import random

import numpyro_phylo as phylo
from numpyro_phylo.diagnostics import consensus
from tests import reference

TAXA = ["a b", "c_d", "it's", "(x,y)", "1", "ñ", "g", "h"]


@pytest.fixture(scope="module")
def pool():
    return phylo.UniformTree(TAXA, branch_length=dist.Exponential(1.0)).sample(random.key(0), (50,))


def some_trees(pool, seed):
    """An odd number, mostly of a few topologies."""
    rng = np.random.default_rng(seed)
    trees = pool[rng.choice(rng.choice(50, 4), 21, p=rng.dirichlet(np.ones(4)))]
    return phylo.Tree(trees.parent, rng.random(trees.branch_lengths.shape), trees.taxa)


def branches(tree, support):
    tree.encode_bipartitions()
    edges = [edge for edge in tree.edges() if edge.tail_node]
    lengths = {edge.split_bitmask: edge.length for edge in edges}
    return lengths, {e.split_bitmask: support(e.head_node) for e in edges if e.is_internal()}


@given(st.integers(0, 2**32), st.sampled_from([0.5, 0.7, 1.0]))
def test_agrees_with_dendropy(pool, seed, threshold):
    trees = some_trees(pool, seed)
    options = {"schema": "newick", "rooting": "force-unrooted"}
    options["taxon_namespace"] = dendropy.TaxonNamespace(TAXA)
    theirs = dendropy.TreeList.get(data="".join(tree.to_newick() for tree in trees), **options)
    theirs = theirs.consensus(min_freq=threshold, set_edge_lengths="mean-length")
    ours = dendropy.Tree.get(data=phylo.consensus(trees, threshold).to_newick(), **options)

    lengths, support = branches(ours, lambda node: float(node.label))
    their_lengths, their_support = branches(theirs, lambda node: node.support)
    assert lengths == pytest.approx(their_lengths)
    assert support == pytest.approx(their_support, abs=5e-5)


@given(st.integers(0, 2**32), st.booleans())
def test_the_greedy_consensus_refuses_a_split_only_for_one_as_frequent(seed, rooted):
    rng = np.random.default_rng(seed)
    trees = [reference.random_tree(rng, 7, (2, 2, 3)) for _ in range(30)]
    frequencies = phylo.clade_frequencies if rooted else phylo.split_frequencies
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(consensus, "_COMPARED_AT_ONCE", 3)
        patch.setattr(consensus, "_SIDES_AT_ONCE", 6)
        taken, shares = frequencies(phylo.consensus(trees, 0, rooted=rooted)), frequencies(trees)
    assert taken.keys() <= shares.keys()
    for side in shares.keys() - taken.keys():
        rivals = [x for x in taken if x & side and not (x <= side or side <= x)]
        assert max(map(shares.get, rivals)) >= shares[side]


def test_a_tie_is_left_out():
    trees = [phylo.parse_newick(text) for text in ["(a,b,(c,d));", "(a,c,(b,d));"]]
    assert phylo.consensus(trees).to_newick() == "(a,b,c,d);"


def test_the_branches_at_a_root_are_one():
    trees = [phylo.parse_newick("((a:1,b:1):2,(c:1,d:1):3);")]
    trees.append(phylo.parse_newick("(d:2,(c:1,(a:1,b:1):1):3);"))
    assert phylo.consensus(trees).to_newick() == "(a:1.0,b:1.0,(c:1.0,d:3.0)1.0:3.0);"


@pytest.mark.parametrize("text", ["(a:1,b:2);", "(a:1,b:2,c:3);"])
def test_the_smallest_trees(text):
    tree = phylo.parse_newick(text)
    assert phylo.consensus(tree).total_length == tree.total_length


def test_files_show_support(pool, tmp_path):
    tree = phylo.consensus(pool[np.array([0, 0, 1])])
    expected = sorted(value for value in tree.annotations["label"] if value is not None)
    phylo.write_trees(tree, tmp_path / "tree.nex")
    phylo.write_trees(tree, tmp_path / "tree.nwk")

    nexus = dendropy.Tree.get(path=tmp_path / "tree.nex", schema="nexus")
    assert sorted(float(node.label) for node in nexus if node.label) == expected
    assert {taxon.label for taxon in nexus.taxon_namespace} == set(TAXA)
    with open(tmp_path / "tree.nwk", encoding="utf-8") as file:
        clades = Phylo.read(file, "newick").get_nonterminals()
    assert sorted(clade.confidence for clade in clades[1:]) == expected


@pytest.mark.parametrize("threshold", [-0.3, 50, float("nan")])
def test_refuses_other_thresholds(pool, threshold):
    with pytest.raises(ValueError, match="threshold"):
        phylo.consensus(pool, threshold)
