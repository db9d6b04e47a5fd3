"""Building the tables of the choices that some trees make."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from numpyro_phylo.subsplits.layout import lay_out, take
from numpyro_phylo.subsplits.rooting import holds_first_taxon
from numpyro_phylo.subsplits.tables import Contexts, Tables
from numpyro_phylo.trees.splits import Splits, distinct_sets
from numpyro_phylo.trees.tree import Tree

_NODES_AT_ONCE = 50_000


class Census(NamedTuple):
    """The distinct topologies of a sample, and their tables."""

    tables: Tables
    parent: np.ndarray  # (topologies, nodes)
    sizes: np.ndarray  # (topologies, nodes): how many taxa lie below.
    weights: np.ndarray  # (topologies,)
    choices: np.ndarray  # (topologies, kinds × nodes), as in a Layout.

    def counts(self, weights: np.ndarray) -> np.ndarray:
        """For each choice, the sum of these weights over the places where it is made."""
        weights = np.broadcast_to(weights, self.choices.shape)
        return np.bincount(self.choices.ravel() + 1, weights.ravel())[1:]


def take_census(
    parent: np.ndarray, weights: np.ndarray, by_sister: bool, all_rootings: bool
) -> Census:
    """Count rooted binary trees. With `by_sister`, a context is a side of a subsplit."""
    clades, sizes = _number_clades(parent, all_rootings)
    num_nodes, num_clades = parent.shape[1], len(sizes)
    first, topology = distinct_sets(clades[:, :num_nodes])
    parent, clades, weights = parent[first], clades[first], np.bincount(topology, weights)
    step = max(_NODES_AT_ONCE // num_nodes, 1)
    chunks = [slice(start, start + step) for start in range(0, len(parent), step)]

    def sides(rows: slice) -> tuple[np.ndarray, ...]:
        layout = lay_out(parent[rows], all_rootings)
        left, right = take(clades[rows], layout.left), take(clades[rows], layout.right)
        return np.minimum(left, right), np.maximum(left, right), layout.left >= 0

    pairs, of_trees = _number_pairs(map(sides, chunks))
    subsplits = np.stack(pairs, axis=1)
    if by_sister:
        contexts = Contexts.of_sides(subsplits, num_clades, num_nodes // 2 + 1)
    else:
        contexts = Contexts.of_clades(subsplits, num_clades)

    def edges(rows: slice) -> tuple[np.ndarray, ...]:
        layout = lay_out(parent[rows], all_rootings)
        context = take(clades[rows], take(layout.divided, layout.chosen))
        if by_sister:
            above = 2 * take(of_trees[rows], layout.above)
            context = contexts.below.ravel()[above + (subsplits.ravel()[above] != context)]
            context[layout.above < 0] = len(contexts.clade) - 1
        return context, take(of_trees[rows], layout.chosen), layout.chosen >= 0

    pairs, choices = _number_pairs(map(edges, chunks))
    tables = Tables(sizes, subsplits, contexts, *pairs)
    return Census(tables, parent, sizes[clades[:, :num_nodes]], weights, choices)


def _number_clades(parent: np.ndarray, with_rest: bool) -> tuple[np.ndarray, np.ndarray]:
    """The clades of each tree, in the order of a Layout, and the size of each distinct one."""
    num_taxa = parent.shape[1] // 2 + 1
    lengths = np.broadcast_to(0.0, parent[:, 1:].shape)
    splits = Splits(Tree(parent, lengths, map(str, range(num_taxa))))
    # A clade is one side of a split. The root has one of its own, from nothing.
    split = np.pad(splits.of_branch, ((0, 0), (0, 1)), constant_values=len(splits.sizes))
    clades = 2 * split + holds_first_taxon(parent)
    if with_rest:
        clades = np.hstack([clades, clades[:, :-1] ^ 1])
    far_sizes = np.append(splits.sizes, 0)
    sizes = np.stack([far_sizes, num_taxa - far_sizes], axis=1).ravel()

    rank = sizes.copy()
    rank[clades[0, :num_taxa]] = np.arange(-num_taxa, 0)
    old = np.flatnonzero(np.bincount(clades.ravel()))
    old = old[np.argsort(rank[old], kind="stable")]
    new = np.zeros(len(sizes), np.int32)
    new[old] = np.arange(len(old))
    return new[clades], sizes[old]


def _number_pairs(
    chunks: Iterable[tuple[np.ndarray, ...]],
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The distinct pairs in order, and the number of each one given, or -1 where there is none."""
    found, numbers, total = [], [], 0
    for major, minor, is_pair in chunks:
        codes = major.astype(np.int64) << 32 | minor
        codes, number = np.unique(codes[is_pair], return_inverse=True)
        numbers.append(np.full(is_pair.shape, -1, np.int32))
        numbers[-1][is_pair] = number + total
        found.append(codes)
        total += len(codes)
    codes, number = np.unique(np.concatenate(found), return_inverse=True)
    pairs = (codes >> 32).astype(np.int32), codes.astype(np.int32)
    return pairs, np.append(number, -1).astype(np.int32)[np.concatenate(numbers)]
