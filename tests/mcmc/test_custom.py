"""What a user's move returns is checked, and put in the sampler's own form."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from numpyro_phylo.mcmc.custom import checked_proposal
from tests.mcmc import small_models

TREE = phylo.UniformTree(list("abcdefg")).sample(random.key(0))
MOVE = phylo.CustomMove(lambda key, tree: (tree, 0.0))
tidy = jax.jit(lambda result: checked_proposal(MOVE, result, TREE)[0])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(7, 11), st.permutations(range(7, 11)))
def test_any_root_and_numbering_of_a_tree_give_the_same_arrays(root, numbers):
    parent, lengths = TREE.parent.tolist(), [*TREE.branch_lengths.tolist(), 0.0]
    node, below, length = root, -1, 0.0
    while node >= 0:
        above = parent[node]
        parent[node], lengths[node], length = below, length, lengths[node]
        node, below = above, node
    new = np.insert([*range(7), *numbers], root, 11)
    old = np.argsort(new)
    shuffled = np.append(new[np.array(parent)[old[:-1]]], -1), np.array(lengths)[old[:-1]]
    np.testing.assert_array_equal(tidy((phylo.Tree(*shuffled, TREE.taxa), 0.0)), TREE)


@pytest.mark.parametrize(
    "parent",
    [
        [11, 7, 7, 8, 8, 9, 10, 9, 10, 99, 11, -1],
        [11, 7, 7, 7, 8, 9, 10, 8, 9, 10, 11, -1],
        [11, 11, 11, 7, 8, 9, 10, 8, 9, 10, 7, -1],
        [11, 0, 7, 8, 8, 9, 10, 9, 10, 11, 11, -1],
    ],
    ids=["out of range", "polytomy", "cycle", "below a tip"],
)
def test_a_faulty_tree_never_reaches_compiled_code(parent):
    with pytest.raises(Exception, match="no binary tree"):
        jax.block_until_ready(tidy((phylo.Tree(jnp.array(parent), jnp.ones(11), TREE.taxa), 0.0)))


def test_a_move_that_forgets_its_ratio_is_named():
    def forgetful(rng_key, tree):
        return tree

    kernel = phylo.TreeNUTS(partial(small_models.no_data, 4), [phylo.CustomMove(forgetful)])
    with pytest.raises(TypeError, match=r"'forgetful' must return \(tree, log_ratio\)"):
        MCMC(kernel, num_warmup=1, num_samples=1, progress_bar=False).run(random.key(0))
