import itertools
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numpyro_phylo as phylo
from tests import reference
from tests.reference import splits

TREES = [reference.random_tree(np.random.default_rng(seed), 5, (1, 2, 3)) for seed in range(6)]
BATCH = phylo.stack_trees(TREES)


def test_a_tree_passes_for_an_array():
    assert BATCH.shape == np.shape(BATCH) == (6, max(tree.num_nodes for tree in TREES), 2)
    assert (BATCH.ndim, BATCH.dtype) == (3, np.float64)
    assert_array_equal(np.asarray(BATCH)[..., 0], BATCH.parent)
    assert_array_equal(np.asarray(BATCH)[:, :-1, 1], BATCH.branch_lengths)


def test_a_tree_survives_jit_and_pickle():
    for copy in jax.jit(lambda tree: tree)(BATCH), pickle.loads(pickle.dumps(BATCH)):
        assert copy.taxa == BATCH.taxa
        assert_array_equal(copy, BATCH)


def test_a_batch_gives_back_its_trees():
    assert len({tree.num_nodes for tree in TREES}) > 1
    for found, expected in zip(BATCH, TREES, strict=True):
        assert_array_equal(found, expected)
    assert_allclose(BATCH.total_length, [tree.branch_lengths.sum() for tree in TREES])
    assert list(map(splits, BATCH[[4, 1]])) == [splits(TREES[4]), splits(TREES[1])]
    assert splits(jax.jit(lambda batch, i: batch[i])(BATCH, 2)) == splits(TREES[2])


def test_a_batch_of_chains():
    chains = jax.tree.map(lambda array: array.reshape(2, 3, -1), BATCH)
    assert_array_equal(chains[1, 0], TREES[3])
    assert_array_equal(chains[..., 2][1], TREES[5])
    assert_array_equal(phylo.stack_trees(chains), BATCH)


def test_has_clade_for_every_set_of_taxa():
    taxa, known = frozenset(BATCH.taxa), list(map(splits, TREES))
    for size in range(1, 5):
        for clade in map(frozenset, itertools.combinations(BATCH.taxa, size)):
            expected = [clade in each or taxa - clade in each for each in known]
            assert_array_equal(BATCH.has_clade(clade), expected)


def test_reordering_the_taxa_keeps_the_tree():
    order = ["t3", "t0", "t4", "t1", "t2"]
    assert BATCH.with_taxa(order).taxa == tuple(order)
    assert list(map(splits, BATCH.with_taxa(order))) == list(map(splits, TREES))
    assert splits(phylo.stack_trees([TREES[0], TREES[1].with_taxa(order)])[1]) == splits(TREES[1])


@pytest.mark.parametrize("parent", [[1, -1], [2, 2, -1]])
def test_annotations_follow_their_taxa(parent):
    tree = reference.tree_of(parent, 2)
    tree.annotations["host"] = np.array(["bat", "pig", None][: len(parent)], object)
    swapped = tree.with_taxa(["t1", "t0"])
    assert list(swapped.annotations["host"][:2]) == ["pig", "bat"]
    assert splits(swapped) == splits(tree)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: len(TREES[0]), TypeError, "A single tree has no len"),
        (lambda: TREES[0][0], TypeError, "cannot be indexed"),
        (lambda: BATCH.to_newick(), ValueError, r"trees\[0\].to_newick"),
        (lambda: BATCH.has_clade(["t0", "T1"]), phylo.InputError, "T1.*t1"),
        (lambda: BATCH.with_taxa(BATCH.taxa[:4]), phylo.InputError, "t4"),
        (lambda: phylo.stack_trees([]), phylo.InputError, "at least one tree"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
