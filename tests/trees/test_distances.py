import dendropy
import numpy as np
import pytest
from dendropy.calculate import treecompare
from hypothesis import given
from hypothesis import strategies as st

import numpyro_phylo as phylo
from tests import reference


@given(st.integers(0, 2**32), st.integers(4, 9), st.booleans())
def test_agrees_with_dendropy(seed, num_taxa, rooted):
    rng = np.random.default_rng(seed)
    trees = [reference.random_tree(rng, num_taxa, (2, 2, 3)) for _ in range(4)]
    texts = [(tree if rooted else phylo.unrooted(tree)).to_newick() for tree in trees]
    rooting = "force-rooted" if rooted else "force-unrooted"
    theirs = dendropy.TreeList.get(data="".join(texts), schema="newick", rooting=rooting)
    batch = phylo.stack_trees(trees)
    for ours, peer in [
        (phylo.robinson_foulds, treecompare.symmetric_difference),
        (phylo.branch_score, treecompare.euclidean_distance),
    ]:
        found = ours(batch[:, None], batch.with_taxa(batch.taxa[::-1]), rooted)
        expected = [[peer(one, other) for other in theirs] for one in theirs]
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_roots_count_between_dated_trees():
    one, other = map(phylo.parse_newick, ["((a:1,b:1):1,c:2);", "((a:1,c:1):1,b:2);"])
    assert phylo.robinson_foulds(one, other) == 0
    assert phylo.robinson_foulds(phylo.dated(one), phylo.dated(other)) == 2
    with pytest.raises(phylo.InputError, match="taxa"):
        phylo.robinson_foulds(one, phylo.parse_newick("(a,b,d);"))
