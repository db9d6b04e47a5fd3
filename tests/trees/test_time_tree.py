import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numpyro_phylo as phylo
from tests import reference

DATES = phylo.TipDates(["d", "c", "b", "a"], [2019, 2018, 2020, 2018.9], [2019, 2018, 2020, 2019.5])
TREE = phylo.dated(phylo.parse_newick("(((a:1,b:2):1,c:1):1,d:3);"), DATES)


def test_dates_and_clades_also_under_jit_and_in_batches():
    def facts(tree):
        clades = [tree.has_clade(names) for names in ("a", ["a", "b"], ["c", "d"], tree.taxa)]
        return [*clades, tree.mrca_date(["a", "c"]), tree.root_date, tree.total_length]

    expected = [True, True, False, True, 2017, 2016, 9]
    assert TREE.taxa == DATES.taxa
    assert facts(TREE) == jax.jit(facts)(TREE) == expected
    batch = phylo.stack_trees([TREE, TREE.with_taxa(sorted(TREE.taxa))])
    np.testing.assert_array_equal(np.transpose(facts(batch)), [expected] * 2)
    np.testing.assert_array_equal(batch[1], TREE)
    assert jax.jit(lambda trees, i: trees[i].root_date)(batch, 1) == 2016


def test_a_file_keeps_the_heights(tmp_path):
    phylo.write_trees([TREE, TREE], tmp_path / "dated.nex")
    trees = phylo.dated(phylo.read_trees(tmp_path / "dated.nex"), DATES)
    assert (trees.batch_shape, trees.present) == ((2,), 2020)
    np.testing.assert_allclose(trees.heights[1], TREE.heights)


@given(st.integers(0, 10**6), st.integers(2, 12))
def test_resolving_polytomies_keeps_every_distance(seed, num_taxa):
    def distances(tree):
        paths = np.zeros((num_taxa, tree.num_nodes))
        for tip in range(num_taxa):
            node = tip
            while tree.parent[node] >= 0:
                paths[tip, node], node = tree.branch_lengths[node], tree.parent[node]
        return abs(paths[:, None] - paths).sum(axis=-1)

    tree = reference.random_tree(np.random.default_rng(seed), num_taxa, (1, 2, 3, 5))
    dated = phylo.dated(tree)
    assert (np.bincount(dated.parent[:-1])[num_taxa:] == [2] * (num_taxa - 1)).all()
    assert dated.heights.min() == 0
    np.testing.assert_allclose(distances(dated), distances(tree), atol=1e-12)


@pytest.mark.parametrize(
    ("newick", "message"),
    [
        ("(((a:.01,b:.02):.01,c:.01):.01,d:.03);", "does not fit"),
        ("(((a:1,b:2):-0.5,c:1):1,d:3);", "older than its parent"),
        ("(((a,b),c),d);", "lacks some branch lengths"),
        ("((a:1,b:2):1,c:1);", "Only in the dates: 'd'"),
    ],
)
def test_trees_that_cannot_be_dated(newick, message):
    with pytest.raises(phylo.InputError, match=message):
        phylo.dated(phylo.parse_newick(newick), DATES)


def test_the_likelihood_is_that_of_its_lengths_times_its_rates():
    alignment, rates = reference.random_alignment(TREE.taxa, 20), np.linspace(0.01, 0.1, 6)
    plain = phylo.unrooted(phylo.Tree(TREE.parent, rates * TREE.branch_lengths, TREE.taxa))
    expected = phylo.PhyloCTMC(plain, phylo.K80(3.0), 20).log_prob(alignment)
    found = jax.jit(lambda tree: phylo.PhyloCTMC(tree, phylo.K80(3.0), 20, None, rates))(TREE)
    np.testing.assert_allclose(found.log_prob(alignment), expected)
