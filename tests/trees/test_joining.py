"""Neighbour joining against DendroPy's, UPGMA against SciPy's, and distances between tips."""

import io

import dendropy
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import numpyro_phylo as phylo
from tests import reference


def noisy_distances(seed, size):
    rng = np.random.default_rng(seed)
    exact = phylo.path_lengths(reference.random_tree(rng, size))
    return exact + squareform(rng.uniform(0, rng.choice([0.01, 3.0]), size * (size - 1) // 2))


@given(st.integers(0, 2**32), st.sampled_from([4, 41]))
def test_the_trees_are_those_of_other_programs(seed, size):
    distances, taxa = noisy_distances(seed, size), reference.names(size)
    text = io.StringIO(pd.DataFrame(distances, taxa, taxa).to_csv())
    theirs = phylo.from_dendropy(dendropy.PhylogeneticDistanceMatrix.from_csv(text).nj_tree())
    assert phylo.branch_score(phylo.neighbor_joining(distances, taxa), theirs) < 1e-9
    expected = hierarchy.cophenet(hierarchy.average(squareform(distances)))
    assert_allclose(phylo.path_lengths(phylo.upgma(distances, taxa)), squareform(expected))


@pytest.mark.parametrize("method", [phylo.neighbor_joining, phylo.upgma])
def test_gradients(method):
    pairs, weights = np.triu_indices(9, 1), np.random.default_rng(0).normal(size=16)

    def total(upper):
        matrix = jnp.zeros((9, 9)).at[pairs].set(upper)
        lengths = method(matrix + matrix.T, reference.names(9)).branch_lengths
        return lengths**2 @ weights[: len(lengths)]

    reference.assert_gradient(total, noisy_distances(1, 9)[pairs])


def test_ties_and_two_taxa():
    assert phylo.neighbor_joining([[0, 3], [3, 0]], ["a", "b"]).total_length == 3
    distances = squareform(pdist(np.arange(41)[:, None] % 3))
    tree = phylo.neighbor_joining(distances, reference.names(41))
    assert_allclose(phylo.path_lengths(tree), distances, atol=1e-12)


def test_a_table_is_matched_by_name():
    taxa = list(reference.names(4))
    table = pd.DataFrame(noisy_distances(0, 4), taxa, taxa)
    trees = phylo.neighbor_joining(table), phylo.neighbor_joining(table.iloc[::-1, [1, 0, 3, 2]])
    assert phylo.branch_score(*trees) < 1e-12


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, 1], [2, 0]], "symmetric"),
        ([[0, np.nan], [1, 0]], "finite"),
        ([[0, 1]], "square"),
        ([[1, 0.2], [0.2, 1]], "itself"),
    ],
)
def test_refusals(matrix, message):
    with pytest.raises(phylo.InputError, match=message):
        phylo.neighbor_joining(matrix, ["a", "b"])


def test_distances_between_sequences():
    sequences = {"a": "ACGTACGTAC??", "b": "ACGTACGTTT??", "c": "??????????AA", "d": "CATGCATGCA-R"}
    found = phylo.pairwise_distances(phylo.Alignment.from_sequences(sequences))
    assert_allclose(found[0, 1], -0.75 * np.log(1 - 0.2 / 0.75))
    assert found[0, 1] < found[0, 2] < found[0, 3] < 2 and (found == found.T).all()
