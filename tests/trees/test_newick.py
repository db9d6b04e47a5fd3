import numpy as np
import pytest

from numpyro_phylo.trees.newick import format_newick, quote_name


def newick(parent, lengths, taxa, **annotations):
    return format_newick(np.array(parent), np.array(lengths, dtype=float), taxa, annotations)


def test_two_taxa():
    assert newick([1, -1], [0.3], "ab") == "(a:0.3,b:0.0);"
    assert newick([1, -1], [np.nan], "ab") == "(a,b);"


def test_parents_may_come_before_their_children():
    parent = [7, 7, 5, 6, 6, 7, 5, -1]
    assert newick(parent, [np.nan] * 7, "abcde") == "(a,b,(c,(d,e)));"


def test_lengths_have_the_shortest_exact_digits():
    assert newick([2, 2, -1], [0.1, 1 / 3], "ab") == "(a:0.1,b:0.3333333333333333);"


@pytest.mark.parametrize(
    ("name", "written"), [("t1.a", "t1.a"), ("a_b", "'a_b'"), ("it's", "'it''s'"), ("é", "'é'")]
)
def test_quoting(name, written):
    assert quote_name(name) == written


def test_annotations():
    notes = np.array([np.float32(0.5), "a]", None], dtype=object)
    labels = np.array([None, None, 0.95])
    written = newick([2, 2, -1], [1, 2], "ab", x=notes, label=labels)
    assert written == '(a[&x=0.5]:1.0,b[&x="a\\u005d"]:2.0)0.95;'


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="not a tree"):
        newick([3, 5, 5, 4, 3, -1], [1] * 5, "abc")
