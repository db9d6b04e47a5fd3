import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import random
from numpy.testing import assert_allclose, assert_array_equal

import numpyro_phylo as phylo
from numpyro_phylo.trees.reshaping import unrooted
from tests import reference


@given(st.integers(0, 10_000), st.sampled_from([2, 3, 9]), st.booleans())
def test_splits_keep_their_lengths(seed, num_taxa, binary):
    tree = reference.random_tree(np.random.default_rng(seed), num_taxa, (1, 2, 3, 6))
    result = unrooted(tree, binary)
    found = {side: length for side, length in reference.splits(result).items() if length}
    assert found == pytest.approx(reference.splits(tree))
    assert result.num_branches == (2 * num_taxa - 3 if binary else len(found))
    assert result.parent[0] == result.num_branches


def test_a_stem_and_padding_are_dropped():
    stem = phylo.parse_newick("(((a:1,b:2):3,c:4):5);")
    batch = phylo.stack_trees([stem, phylo.parse_newick("((((a:1):1):1,(b:1):1):1,c:1);")])
    padded = phylo.Tree(batch.parent[0], batch.branch_lengths[0], batch.taxa)
    for tree in stem, padded:
        assert_array_equal(unrooted(tree).branch_lengths, [1, 2, 7])


def test_a_sampled_tree_gets_its_numbering_back():
    tree = phylo.UniformTree(reference.names(9)).sample(random.key(0))
    result = unrooted(phylo.parse_newick(tree.to_newick()), binary=True)
    assert_allclose(result, tree)


def test_a_batch_is_refused():
    with pytest.raises(ValueError, match=r"one tree, found a batch of shape \(2,\)"):
        unrooted(phylo.stack_trees([reference.quartet()] * 2))
