import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numpyro_phylo as phylo
from tests import reference


def labelled(rng, num_taxa):
    """Each inner branch is labelled with its split."""
    tree = phylo.unrooted(reference.random_tree(rng, num_taxa, (2, 2, 3)))
    tree.annotations["label"] = np.full(tree.num_nodes, None)
    for clade, node in reference.clades(tree).items():
        if num_taxa <= node < tree.num_branches:
            tree.annotations["label"][node] = clade
    return tree


def depths_by_side(tree):
    """For each child of the root, the distances from the root to its tips."""
    found = {}
    for path in reference.lineages(tree)[: len(tree.taxa)]:
        branches = [node for node in path if node < tree.num_branches]
        (side,) = (node for node in branches if tree.parent[node] == tree.num_branches)
        found.setdefault(side, []).append(tree.branch_lengths[branches].sum())
    return list(found.values())


@given(st.integers(0, 2**32), st.integers(2, 10))
def test_the_midpoint_keeps_the_tree_and_its_labels(seed, num_taxa):
    tree = labelled(np.random.default_rng(seed), num_taxa)
    found = phylo.rooted(tree)
    left, right = map(max, depths_by_side(found))
    assert left == pytest.approx(right)
    assert reference.splits(found) == pytest.approx(reference.splits(tree))
    for clade, node in reference.clades(found).items():
        sides = (clade, frozenset(tree.taxa) - clade) if 1 < len(clade) < num_taxa - 1 else [None]
        assert found.annotations["label"][node] in sides


@given(st.integers(0, 2**32), st.booleans())
def test_an_outgroup_is_one_side_of_the_root(seed, flip):
    rng = np.random.default_rng(seed)
    tree = reference.random_tree(rng, 8)
    side = rng.choice(list(reference.splits(tree)))
    rest = frozenset(tree.taxa) - side
    assert {side, rest} <= reference.clades(phylo.rooted(tree, rest if flip else side)).keys()


def test_what_describes_a_node_stays_with_its_clade():
    text = "((a:1.0,b:1.0)95[&age=1]:3.0,(c:3.0,d:3.0)[&age=3]:1.0)[&age=4];"
    tree = phylo.parse_newick(text)
    assert "[&age=1]:3.0" in phylo.rooted(tree).to_newick()
    found = phylo.rooted(tree, ["a"])
    node = reference.clades(found)[frozenset("cd")]
    assert [x for x in found.annotations["age"] if x] == [found.annotations["age"][node]] == [3]
    assert found.annotations["label"][node] == "95"


def test_dates_find_the_root_of_a_clock_tree():
    tree = phylo.parse_newick("((a:1,b:3):1,((c:2,d:5):1,e:1):3);")
    dates = phylo.TipDates(list("abcde"), 2000 + 10 * np.array([2, 4, 6, 9, 4]))
    found = phylo.rooted(phylo.unrooted(tree), dates=dates)
    assert phylo.branch_score(found, tree, rooted=True) < 1e-9


@pytest.mark.parametrize(
    ("outgroup", "message"),
    [(["a", "c"], "No branch"), (["x"], "no taxon"), ([], "some of"), (None, "lengths")],
)
def test_mistakes_are_explained(outgroup, message):
    with pytest.raises(phylo.InputError, match=message):
        phylo.rooted(phylo.parse_newick("(a,b,(c,d));"), outgroup)
