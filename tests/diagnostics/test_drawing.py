import numpy as np
import pytest

import numpyro_phylo as phylo


def test_polytomies_unary_nodes_and_missing_lengths():
    tree = phylo.parse_newick("(a,((b,c,d)0.75),e);")
    assert phylo.draw_tree(tree).split("\n") == [
        "┌── a",
        "│",
        "├── e",
        "│",
        "│   ┌── b",
        "└───┤ 0.75",
        "    ├── c",
        "    │",
        "    └── d",
    ]


@pytest.mark.parametrize("length", [0.0, 1.0])
def test_one_branch(length):
    lines = phylo.draw_tree(phylo.Tree(np.array([1, -1]), np.array([length]), "ab")).split("\n")
    assert [line[-1] for line in lines] == ["a", "│", "b"]


def test_a_name_cannot_drive_the_terminal():
    tree = phylo.Tree(np.array([3, 3, 3, -1]), np.ones(3), ["a\x1b[2J", "b", "c"])
    assert "\x1b" not in phylo.draw_tree(tree)


def test_a_ladder_deeper_than_the_stack():
    text = "(" * 1200 + "t0" + "".join(f",t{tip + 1})" for tip in range(1200)) + ";"
    assert phylo.draw_tree(phylo.parse_newick(text)).count(" t") == 1201
