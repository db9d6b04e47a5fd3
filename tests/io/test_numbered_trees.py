"""The quick parser must give what the general one does, or else nothing."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numpyro_phylo as phylo
from numpyro_phylo.io.newick import parse_tree
from numpyro_phylo.io.numbered_trees import parse_numbered
from tests import reference

TABLE = dict(zip(map(str, range(1, 12)), "zebrawolfcx", strict=True))
STYLES = {
    "plain": ("{}", r":\1"),
    "BEAST 1": ("[&lnP=-3.5,posterior=-3.5] [&R] {}", r":[&rate=\1,a.b=1.0E-4]\1"),
    "BEAST 2": (" {}[&rate=1.5]:0.0", r"[&rate=\1]:\1"),
    "MrBayes": ("[&B IgrBrlens] [&R] [&clockrate=1.3e-02] {}", r":\1[&B IgrBrlens \1]"),
}


def log_texts(rng, style, num_taxa):
    whole, branch = STYLES[style]
    for _ in range(3):
        tree = reference.random_tree(rng, num_taxa)
        text = phylo.Tree(tree.parent, tree.branch_lengths, list(TABLE)[:num_taxa]).to_newick()
        yield whole.format(re.sub(r":([^,)]+)", branch, text[:-1]))


def assert_as_parsed_singly(batch, texts):
    def translate(labels):
        return [TABLE[label] for label in labels]

    expected = phylo.stack_trees(parse_tree(text, "", translate) for text in texts)
    assert batch.taxa == expected.taxa
    np.testing.assert_array_equal(batch.parent, expected.parent, strict=True)
    np.testing.assert_array_equal(batch.branch_lengths, expected.branch_lengths)
    for key in batch.annotations | expected.annotations:
        assert repr(batch.annotations[key].tolist()) == repr(expected.annotations[key].tolist())


@given(st.integers(0, 2**32), st.sampled_from(list(STYLES)), st.integers(2, 11))
def test_takes_the_logs_of_other_programs(seed, style, num_taxa):
    texts = list(log_texts(np.random.default_rng(seed), style, num_taxa))
    assert_as_parsed_singly(parse_numbered(texts, TABLE, ""), texts)


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sampled_from(list(STYLES)))
def test_a_damaged_tree_is_never_misread(seed, style):
    rng = np.random.default_rng(seed)
    texts = list(log_texts(rng, style, 4))
    for _ in range(300):
        damaged, row = list(texts), rng.integers(3)
        start = rng.integers(texts[row].index("("), len(texts[row]))
        new = rng.choice(["", "", *"(),:[]01.e- x", "[&rate=2]", "[&rate=0.5]", ":1.5"])
        damaged[row] = texts[row][:start] + new + texts[row][start + rng.integers(3) :]
        if batch := parse_numbered(damaged, TABLE, ""):
            assert_as_parsed_singly(batch, damaged)


@pytest.mark.parametrize(
    "second", ["(1:1,2:1,4:1)", "(1:1,2:1,2:1)", "(1:1,2:1,03:1)", "(1:1,2:1)"]
)
def test_other_taxa_are_left_to_be_explained(second):
    assert parse_numbered(["(1:1,2:1,3:1)", second], TABLE, "") is None
