import io

import dendropy
import numpy as np
import pytest
from Bio import Phylo

import numpyro_phylo as phylo

TEXT = (
    """(('a''s <b>':1.5,'$x=1,y':0.25[&host="bat"])0.9[&hpd={1.0,2.0}]:2,A,a:3,(ñ:1,c_d:0)x:1);"""
)
PAIRS = [(phylo.to_dendropy, phylo.from_dendropy), (phylo.to_biopython, phylo.from_biopython)]


def described(tree):
    notes = {key: sorted(map(repr, values)) for key, values in tree.annotations.items()}
    return tree.taxa, notes, sorted(map(repr, tree.branch_lengths)), phylo.clade_frequencies(tree)


@pytest.mark.parametrize(("there", "back"), PAIRS)
def test_trees_come_back_whole(there, back):
    tree = phylo.parse_newick(TEXT)
    assert described(back(there(tree))) == described(tree)
    assert back(there(phylo.stack_trees([tree, tree]))).batch_shape == (2,)
    assert back(there(phylo.Tree(np.array([1, -1]), np.array([0.3]), "ab"))).total_length == 0.3
    ladder = phylo.parse_newick("(" * 1500 + "t" + "".join(f",t{i}:1):1" for i in range(1500)))
    np.testing.assert_array_equal(back(there(ladder)).parent, ladder.parent)


def test_agrees_with_their_own_readers():
    text = "((wren:1,robin:2)0.75:3,finch:4,(jay:5,owl:6)0.5:7);"
    ours = phylo.parse_newick(text)
    for found in (
        phylo.from_dendropy(dendropy.Tree.get(data=text, schema="newick")),
        phylo.from_biopython(Phylo.read(io.StringIO(text), "newick")),
    ):
        assert described(found) == described(ours)
        assert phylo.branch_score(found, ours) == 0
    theirs = dendropy.Tree.get(data="(a[&rate=1.5,id=007],b,c);", schema="newick")
    assert [x[0] for _, x in sorted(phylo.from_dendropy(theirs).annotations.items())] == [
        "007",
        1.5,
    ]
    assert phylo.to_biopython(ours).distance("wren", "owl") == 17
    assert phylo.to_biopython(ours).common_ancestor("jay", "owl").confidence == 0.5
    assert phylo.to_dendropy(ours).find_node_with_taxon_label("owl").distance_from_root() == 13
