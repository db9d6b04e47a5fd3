import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import numpyro_phylo as phylo
from numpyro_phylo.trees import traversal
from numpyro_phylo.trees.reshaping import unrooted
from tests import reference

NUM_NODES = 33
rngs = st.integers(0, 10_000).map(np.random.default_rng)
reduce_subtrees = jax.jit(traversal.reduce_subtrees, static_argnums=2)
postorder, depth_first = jax.jit(traversal.postorder), jax.jit(traversal.depth_first)


@st.composite
def any_trees(draw):
    """From a path, the deepest of all, to a bush. Nodes are in no order, but the root is last."""
    rng, reach = draw(rngs), draw(st.sampled_from([1, 3, NUM_NODES]))
    order, parent = np.append(rng.permutation(NUM_NODES - 1), NUM_NODES - 1), np.full(NUM_NODES, -1)
    for i, node in enumerate(order[:-1]):
        parent[node] = rng.choice(order[i + 1 : i + 1 + reach])
    return reference.tree_of(parent, 0)


@given(any_trees())
def test_reducing_subtrees(tree):
    values, paths = np.random.default_rng(0).integers(100, size=NUM_NODES), reference.lineages(tree)
    below = [values[[node in path for path in paths]] for node in range(NUM_NODES)]
    assert_array_equal(reduce_subtrees(tree.parent, values, "add"), list(map(sum, below)))
    assert_array_equal(reduce_subtrees(tree.parent, values, "min"), list(map(min, below)))


@given(any_trees())
def test_children_come_before_their_parents(tree):
    order = [*postorder(tree.parent).tolist(), NUM_NODES - 1]
    assert sorted(order) == list(range(NUM_NODES))
    assert all(order.index(node) < order.index(tree.parent[node]) for node in order[:-1])


@given(any_trees())
def test_a_short_stack_gathers_each_subtree(tree):
    stack, paths = [set() for _ in range(NUM_NODES.bit_length())], reference.lineages(tree)
    visits = zip(*jax.device_get(depth_first(tree.parent)), strict=True)
    for node, slot, is_first, is_leaf, is_used in visits:
        below = {node} if is_leaf else stack[slot] | {node}
        assert is_used and below == {path[0] for path in paths if node in path}
        if is_first:
            stack[slot] = below
        else:
            stack[slot - 1] = stack[slot - 1] | below
    assert stack[0] == set(range(NUM_NODES - 1))


@given(rngs)
def test_the_canonical_numbering_depends_on_the_topology_alone(rng):
    tree = unrooted(reference.random_tree(rng, 12))
    old = np.r_[:12, 12 + rng.permutation(9), 21]
    parent = np.append(np.argsort(old)[tree.parent[old[:-1]]], -1).astype(np.int32)
    one = traversal.canonical_numbering(tree.parent, tree.branch_lengths)
    other = traversal.canonical_numbering(parent, tree.branch_lengths[old[:-1]])
    jax.tree.map(assert_array_equal, one, other)
    assert reference.splits(phylo.Tree(*jax.device_get(one), tree.taxa)) == reference.splits(tree)
