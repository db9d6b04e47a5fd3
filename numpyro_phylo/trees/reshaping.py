"""Removing the root of a known tree, and resolving its polytomies."""

import itertools

import numpy as np

from numpyro_phylo.trees.traversal import canonical_numbering
from numpyro_phylo.trees.tree import Tree

_Neighbours = dict[int, dict[int, float]]  # The length of the branch to each neighbour of a node.


def unrooted(tree: Tree, binary: bool = False) -> Tree:
    """The same unrooted tree, hung beside its first taxon, with no node of under three branches.

    With `binary`, branches of length zero resolve the polytomies, and nodes are numbered as in a
    sampled tree.
    """
    if tree.batch_shape:
        raise ValueError(f"Expected one tree, found a batch of shape {tree.batch_shape}.")
    num_taxa = len(tree.taxa)
    neighbours: _Neighbours = {node: {} for node in range(tree.num_nodes)}
    branches = zip(tree.parent.tolist(), tree.branch_lengths.tolist(), strict=False)
    for node, (above, length) in enumerate(branches):
        if above >= 0:
            _link(neighbours, node, above, length)
    for node in range(num_taxa, tree.num_nodes):
        _bypass(neighbours, node, num_taxa)
    if binary:
        _resolve(neighbours, itertools.count(tree.num_nodes))

    (root,) = neighbours[0]
    above_of, order = {root: -1}, [root]
    for node in order:
        children = [child for child in neighbours[node] if child != above_of[node]]
        above_of |= dict.fromkeys(children, node)
        order += children
    old = [*range(num_taxa), *(node for node in reversed(order) if node >= num_taxa)]
    new = {node: number for number, node in enumerate(old)}
    parent = np.array([new.get(above_of[node], -1) for node in old], dtype=np.int32)
    lengths = np.array([neighbours[node][above_of[node]] for node in old[:-1]])
    if binary:
        parent, lengths = map(np.asarray, canonical_numbering(parent, lengths))
    return Tree(parent, lengths, tree.taxa, source=tree.source)


def _link(neighbours: _Neighbours, one: int, other: int, length: float) -> None:
    neighbours[one][other] = neighbours[other][one] = length


def _bypass(neighbours: _Neighbours, node: int, num_taxa: int) -> None:
    """Remove an inner node at which nothing branches, and any other that this leaves so."""
    while node >= num_taxa and 0 < len(neighbours[node]) < 3:
        ends, neighbours[node] = neighbours[node], {}
        for end in ends:
            del neighbours[end][node]
        node, *other = ends
        if other:
            _link(neighbours, node, other[0], sum(ends.values()))


def _resolve(neighbours: _Neighbours, new_nodes: "itertools.count[int]") -> None:
    for node, around in list(neighbours.items()):
        while len(around) > 3:
            joint = next(new_nodes)
            neighbours[joint] = {}
            for end in list(itertools.islice(around, 2)):
                del neighbours[end][node]
                _link(neighbours, joint, end, around.pop(end))
            _link(neighbours, joint, node, 0.0)
