import pytest

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa, describe_names, find_taxa, match_taxa


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a", "b", "a"], "duplicate.*'a'"), (["a", ""], "taxon 2"), ("ab", "string"), ([1], "1")],
)
def test_faulty_names(names, message):
    with pytest.raises(InputError, match=f"birds.*{message}"):
        checked_taxa(names, "birds")


def test_taxa_are_matched_by_name():
    assert list(match_taxa(["a", "b", "c"], "one", ["c", "a", "b"], "other")) == [1, 2, 0]
    assert list(find_taxa("robin", ["wren", "robin"], "birds")) == [1]


def test_a_mismatch_names_both_sources_and_the_near_match():
    with pytest.raises(InputError, match=r"a.nwk: 'Pica_pica' \(near match: 'pica pica'\).*b.fa"):
        match_taxa(["Pica_pica", "wren"], "a.nwk", ["wren", "pica pica"], "b.fa")


def test_long_lists_are_cut_short():
    assert describe_names(list("abcdefg")).endswith("'e' and 2 more")
