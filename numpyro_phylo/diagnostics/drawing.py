"""Drawing a tree as text."""

import numpy as np

from numpyro_phylo.io.trees import parse_newick
from numpyro_phylo.trees.clades import depths
from numpyro_phylo.trees.tree import Tree

# Indexed by whether a line leaves upwards (1), downwards (2), to the left (4) and to the right (8).
_JOINTS = " │││─┘┐┤─└┌├─┴┬┼"


def draw_tree(tree: Tree, width: int = 50) -> str:
    """A tree for the terminal, with the labels of its inner nodes, such as a consensus's support.

    :param width: about how many columns the longest path takes. Every branch takes at least two,
        and all take just that if a length is missing.

    >>> print(draw_tree(parse_newick("(wren:2,(robin:1,finch:3)0.9:1);"), width=12))
    ┌────── wren
    │
    │  ┌───────── finch
    └──┤ 0.9
       └─── robin
    """
    tree = parse_newick(tree.to_newick())  # This numbers children before their parents.
    num_taxa, root = len(tree.taxa), tree.num_branches
    children: list[list[int]] = [[] for _ in tree.parent]
    for node in range(root):
        children[tree.parent[node]].append(node)
    rows, columns = _rows(children, num_taxa), _columns(tree, width)

    grid = np.zeros((2 * num_taxa - 1, max(columns) + 1), dtype=np.uint8)
    for node, above in enumerate(tree.parent[:-1]):
        top, bottom = sorted((rows[node], rows[above]))
        left, right = columns[above], columns[node]
        grid[top + 1 : bottom + 1, left] |= 1
        grid[top:bottom, left] |= 2
        grid[rows[node], left + 1 : right + 1] |= 4
        grid[rows[node], left:right] |= 8
    lines = ["".join(_JOINTS[cell] for cell in row).rstrip() for row in grid.tolist()]

    labels = tree.annotations.get("label", np.full(tree.num_nodes, None))
    for node, text in enumerate([*tree.taxa, *labels[num_taxa:]]):
        if text is not None and len(children[node]) != 1:
            lines[rows[node]] += f" {text}" if text.isprintable() else f" {text!r}"
    return "\n".join(lines)


def _rows(children: list[list[int]], num_taxa: int) -> list[int]:
    """Tips take the even rows. A node takes a row between two children, so its label has room."""
    heights = [2] * num_taxa
    for below in children[num_taxa:]:
        heights.append(sum(heights[child] for child in below))
    rows = [0] * len(children)
    for node in reversed(range(num_taxa, len(children))):
        top = rows[node]
        for child in children[node]:
            rows[child], top = top, top + heights[child]
        rows[node] = rows[children[node][len(children[node]) // 2]] - 1
    for node, below in enumerate(children):
        if len(below) == 1:
            rows[node] = rows[below[0]]
    return rows


def _columns(tree: Tree, width: int) -> list[int]:
    lengths = tree.branch_lengths.clip(0)
    longest = depths(tree.parent, lengths).max()
    steps = lengths * (width / longest) if longest > 0 else np.zeros(len(lengths))
    return depths(tree.parent, steps.round().clip(2)).astype(int).tolist()
