from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numpyro_phylo as phylo
from numpyro_phylo.trees import clades, splits
from numpyro_phylo.trees.splits import Splits
from tests import reference


def any_tree(rng, num_taxa):
    """With polytomies, unary nodes, and its taxa and inner nodes in any order."""
    parent, tops = [-1] * num_taxa, list(range(num_taxa))
    while len(tops) > 1 or rng.random() < 0.2:
        rng.shuffle(tops)
        for _ in range(min(rng.choice([1, 2, 2, 2, 3]), len(tops))):
            parent[tops.pop()] = len(parent)
        tops.append(len(parent))
        parent.append(-1)
    inner = rng.permutation(np.arange(num_taxa, len(parent) - 1))
    new = np.array([*range(num_taxa), *inner, len(parent) - 1, -1])
    parent = new[parent][np.argsort(new[:-1])]
    taxa = [f"t{number}" for number in rng.permutation(num_taxa)]
    return phylo.Tree(parent, rng.random(len(parent) - 1), taxa)


def lengths_by_split(tree, first):
    below = [set() for _ in tree.parent]
    for node, name in enumerate(tree.taxa):
        while node >= 0:
            below[node].add(name)
            node = tree.parent[node]
    lengths = Counter()
    for clade, length in zip(below, tree.branch_lengths, strict=False):
        lengths[frozenset(set(tree.taxa) - clade if first in clade else clade)] += length
    del lengths[frozenset()]
    return lengths


@given(st.integers(0, 2**32), st.integers(2, 12), st.sampled_from([1, 3, 150]))
def test_agrees_with_sets(seed, num_taxa, num_trees):
    rng = np.random.default_rng(seed)
    trees = [any_tree(rng, num_taxa) for _ in range(num_trees)]
    taxa = trees[0].taxa
    each = [lengths_by_split(tree, taxa[0]) for tree in trees]
    counts = Counter(side for lengths in each for side in lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clades, "_NODES_AT_ONCE", 1)
        found, index = phylo.split_frequencies(trees), Splits(trees)

    assert found == {s: n / num_trees for s, n in counts.items() if 1 < len(s) < num_taxa - 1}
    assert list(found.values()) == sorted(found.values(), reverse=True)
    sides = [frozenset(taxa[i] for i in side) for side in index.sides(np.arange(len(counts)))]
    assert dict(zip(sides, index.counts, strict=True)) == counts
    nodes = index.branches(np.arange(len(sides)))
    lengths = np.where(nodes < 0, 0.0, np.take_along_axis(index.lengths(), nodes, axis=1))
    np.testing.assert_allclose(lengths, [[tree[side] for side in sides] for tree in each])


@given(st.integers(0, 2**32), st.integers(2, 9))
def test_clades_agree_with_sets(seed, num_taxa):
    rng = np.random.default_rng(seed)
    trees = [any_tree(rng, num_taxa) for _ in range(20)]
    counts = Counter(clade for tree in trees for clade in reference.clades(tree))
    expected = {clade: n / 20 for clade, n in counts.items() if 1 < len(clade) < num_taxa}
    assert phylo.clade_frequencies(trees) == expected


def test_batches_of_any_shape():
    rng = np.random.default_rng(0)
    flat = phylo.stack_trees(any_tree(rng, 7) for _ in range(12))
    chains = flat[np.arange(12).reshape(3, 4)]
    assert phylo.split_frequencies(chains) == phylo.split_frequencies(list(flat))
    assert phylo.split_frequencies(chains[1, 2]) == phylo.split_frequencies([flat[6]])


def test_min_frequency():
    trees = [phylo.parse_newick(text) for text in ["(a,b,(c,d));"] * 3 + ["(a,c,(b,d));"]]
    assert phylo.split_frequencies(trees, min_frequency=0.75) == {frozenset("cd"): 0.75}
    with pytest.raises(ValueError, match="from 0 to 1"):
        phylo.split_frequencies(trees, min_frequency=10)


def test_keys_that_share_a_word_stay_apart():
    keys = np.array([[4, 4, 4, 2, 4], [1, 7, 1, 7, 7]], dtype=np.uint64)
    first, numbers = splits._distinct(keys)
    assert len(first) == 3
    np.testing.assert_array_equal(keys[:, first[numbers]], keys)


def test_one_branch_has_only_a_trivial_split():
    tree = phylo.Tree(np.array([1, -1]), np.array([0.3]), "ab")
    assert phylo.split_frequencies(tree) == {}
    assert Splits(tree).lengths().tolist() == [[0.3]]


def test_refuses_what_is_no_tree():
    with pytest.raises(ValueError, match="not a tree"):
        phylo.split_frequencies(phylo.Tree(np.array([5, 3, 4, 4, 3, -1]), np.ones(5), "abc"))
    with pytest.raises(ValueError, match="at least one tree"):
        phylo.split_frequencies(phylo.stack_trees(phylo.parse_newick("(a,b,c);"))[:0])
