"""Removing the root of a known tree, and resolving its polytomies."""

import itertools

import numpy as np

from numpyro_phylo.trees.traversal import canonical_numbering
from numpyro_phylo.trees.tree import Tree

Neighbours = dict[int, dict[int, float]]  # The length of the branch to each neighbour of a node.


def unrooted(tree: Tree, binary: bool = False) -> Tree:
    """The same unrooted tree, hung beside its first taxon, with no node of under three branches.

    With `binary`, branches of length zero resolve the polytomies, and nodes are numbered as in a
    sampled tree.
    """
    neighbours = neighbours_in(tree)
    if binary:
        _resolve(neighbours, itertools.count(tree.num_nodes))
    (top,) = neighbours[0]
    parent, lengths = hung_from(top, neighbours, len(tree.taxa))
    if binary:
        parent, lengths = map(np.asarray, canonical_numbering(parent, lengths))
    return Tree(parent, lengths, tree.taxa, source=tree.source)


def neighbours_in(tree: Tree) -> Neighbours:
    """The tree without its root, or any other node of under three branches."""
    if tree.batch_shape:
        raise ValueError(f"Expected one tree, found a batch of shape {tree.batch_shape}.")
    neighbours: Neighbours = {node: {} for node in range(tree.num_nodes)}
    branches = zip(tree.parent.tolist(), tree.branch_lengths.tolist(), strict=False)
    for node, (above, length) in enumerate(branches):
        if above >= 0:
            link(neighbours, node, above, length)
    for node in range(len(tree.taxa), tree.num_nodes):
        _bypass(neighbours, node, len(tree.taxa))
    return neighbours


def hung_from(top: int, neighbours: Neighbours, num_taxa: int) -> tuple[np.ndarray, np.ndarray]:
    """Parents and lengths, with children numbered before their parents."""
    above_of, order = {top: -1}, [top]
    for node in order:
        children = [child for child in neighbours[node] if child != above_of[node]]
        above_of |= dict.fromkeys(children, node)
        order += children
    old = [*range(num_taxa), *(node for node in reversed(order) if node >= num_taxa)]
    new = {node: number for number, node in enumerate(old)}
    parent = np.array([new.get(above_of[node], -1) for node in old], dtype=np.int32)
    return parent, np.array([neighbours[node][above_of[node]] for node in old[:-1]])


def link(neighbours: Neighbours, one: int, other: int, length: float) -> None:
    neighbours[one][other] = neighbours[other][one] = length


def _bypass(neighbours: Neighbours, node: int, num_taxa: int) -> None:
    """Remove an inner node at which nothing branches, and any other that this leaves so."""
    while node >= num_taxa and 0 < len(neighbours[node]) < 3:
        ends, neighbours[node] = neighbours[node], {}
        for end in ends:
            del neighbours[end][node]
        node, *other = ends
        if other:
            link(neighbours, node, other[0], sum(ends.values()))


def _resolve(neighbours: Neighbours, new_nodes: itertools.count[int]) -> None:
    for node, around in list(neighbours.items()):
        while len(around) > 3:
            joint = next(new_nodes)
            neighbours[joint] = {}
            for end in list(itertools.islice(around, 2)):
                del neighbours[end][node]
                link(neighbours, joint, end, around.pop(end))
            link(neighbours, joint, node, 0.0)
